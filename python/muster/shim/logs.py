"""DeepSpeed's logger, which clients set the level of and scripts write to."""

import logging
import sys
from collections.abc import Container

import torch.distributed as dist

from muster.shim.accelerator import get_accelerator

logger = logging.getLogger("DeepSpeed")
logger.setLevel(logging.WARNING)
logger.propagate = False
logger.addHandler(logging.StreamHandler(sys.stdout))


def _get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else -1


def log_dist(message: str, ranks: Container[int] | None = None, level: int = logging.INFO) -> None:
    """-1 stands for every rank. Before the ranks have met, every process speaks."""
    if (rank := _get_rank()) < 0 or (ranks and (rank in ranks or -1 in ranks)):
        logger.log(level, "[Rank %d] %s", rank, message)


def see_memory_usage(message: str, force: bool = False) -> None:
    if force and _get_rank() <= 0:
        device = get_accelerator()
        now, peak = device.memory_allocated() / 2**30, device.max_memory_allocated() / 2**30
        print(f"{message}: {now:.2f} GiB on {device.current_device_name()}, {peak:.2f} at most")
