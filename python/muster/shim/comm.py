"""``deepspeed.comm``: torch.distributed, under DeepSpeed's names."""

import sys
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from muster import mesh as meshes
from muster.native.engine import Identity
from muster.native.library import Error
from muster.shim.absent import STANDING_IN

TORCH_DISTRIBUTED_DEFAULT_PORT = 29500

_TORCH_NAMES = """
    ReduceOp all_gather all_gather_into_tensor all_gather_object all_reduce all_to_all
    all_to_all_single barrier broadcast broadcast_object_list destroy_process_group gather get_rank
    get_world_size irecv is_available isend monitored_barrier new_group recv reduce reduce_scatter
    reduce_scatter_tensor scatter send
"""
_OWN_NAMES = """
    get_all_ranks_from_group get_global_rank get_local_rank get_world_group init_distributed
    is_initialized mpi_discovery
"""
__all__ = _TORCH_NAMES.split() + _OWN_NAMES.split()

_was_asked_to_start = False


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(dist, name)


def is_initialized() -> bool:
    """A group of the script's own does not count: OpenFold asks whether an engine runs it."""
    _tell_accelerate_of_cpu_ranks()
    return _was_asked_to_start and dist.is_initialized()


def init_distributed(
    dist_backend: str | None = None,
    auto_mpi_discovery: bool = True,
    distributed_port: int = TORCH_DISTRIBUTED_DEFAULT_PORT,
    verbose: bool = True,
    timeout: timedelta | None = None,
    init_method: str | None = None,
    dist_init_required: bool | None = None,
    config: Any = None,
    rank: int = -1,
    world_size: int = -1,
) -> None:
    global _was_asked_to_start
    if auto_mpi_discovery and not dist.is_initialized() and init_method is None:
        mpi_discovery()
    # Scripts name NCCL out of habit, and should still run where there is no GPU.
    backend = None if dist_backend == "nccl" and not torch.cuda.is_available() else dist_backend
    wishes = meshes.Wishes(backend, timeout, init_method, rank, world_size)
    if not dist.is_initialized():
        meshes.join((), dist_init_required is not False, distributed_port, wishes)
    _was_asked_to_start = True


def mpi_discovery(
    distributed_port: int = TORCH_DISTRIBUTED_DEFAULT_PORT, verbose: bool = True
) -> None:
    """muster's launcher has done its work, wherever there is more than one task."""
    if n_tasks := Identity().n_unaware_tasks:
        raise Error(
            f"{n_tasks} tasks were started without RANK and WORLD_SIZE. {STANDING_IN}, and does "
            "not have its discovery through mpi4py; put `muster deepspeed` in place of `python`"
        )


def _tell_accelerate_of_cpu_ranks() -> None:
    """Without a GPU Accelerate chooses no backend, and so takes each rank for a whole job. Its
    state is half made when it asks ``is_initialized``, and the choice can still be put right."""
    module = sys.modules.get("accelerate.state")
    state = getattr(getattr(module, "PartialState", None), "_shared_state", {})
    if state.get("backend", "") is None and "num_processes" not in state:
        state["backend"] = "gloo"


def get_local_rank() -> int:
    return int(Identity().local_rank)


def get_world_group() -> Any:
    return dist.group.WORLD


def get_all_ranks_from_group(group: Any = None) -> list[int]:
    return dist.get_process_group_ranks(group or dist.group.WORLD)


def get_global_rank(group: Any = None, group_rank: int = 0) -> int:
    return get_all_ranks_from_group(group)[group_rank]
