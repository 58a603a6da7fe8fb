"""One rank of one contender in save.py. It writes its figures to the file that it is given."""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn

from step_rank import SETTINGS, build_model

# Saves into a folder, and returns what waits for the rest of that.
Save = Callable[[Path], Callable[[], object] | None]


def prepare_engine(name: str, model: nn.Module, tokens: Tensor, options: dict[str, bool]) -> Save:
    library = __import__(name)
    if name == "deepspeed":
        library.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "optimizer": {"type": "AdamW", "params": dict(SETTINGS)},
        "zero_optimization": {"stage": 2},
    }
    engine, *_ = library.initialize(model=model, model_parameters=model.parameters(), config=config)
    engine.backward(engine(tokens))
    engine.step()

    def save(folder: Path) -> Callable[[], object] | None:
        engine.save_checkpoint(str(folder), **options)
        return engine.wait_for_checkpoint if options else None

    return save


def prepare_dcp(model: nn.Module, tokens: Tensor) -> Save:
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict
    from torch.distributed.fsdp import fully_shard

    for blocks in (m for m in list(model.modules()) if isinstance(m, nn.ModuleList)):
        for block in blocks:
            fully_shard(block)
    fully_shard(model)
    optimizer = torch.optim.AdamW(model.parameters(), **SETTINGS)
    model(tokens).backward()
    optimizer.step()

    def save(folder: Path) -> None:
        weights, state = get_state_dict(model, optimizer)
        dcp.save({"model": weights, "optimizer": state}, checkpoint_id=folder)

    return save


def sync_files(folder: Path) -> None:
    """DeepSpeed leaves its files in the page cache. The ranks share the work."""
    dist.barrier()
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    for path in files[dist.get_rank() :: dist.get_world_size()]:
        with path.open("rb") as file:
            os.fsync(file.fileno())


def time_save(save: Save, folder: Path, needs_sync: bool) -> tuple[float, float]:
    """Seconds until training could go on, and until all ranks' data is on disk."""
    os.sync()
    dist.barrier()
    start = time.perf_counter()
    wait = save(folder)
    pause_s = time.perf_counter() - start
    if wait:
        wait()
    if needs_sync:
        sync_files(folder)
    dist.barrier()
    return pause_s, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["dcp", "deepspeed", "muster"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--background", action="store_true")
    parser.add_argument("--saves", type=int, default=3)
    args = parser.parse_args()
    dist.init_process_group("gloo")
    model, tokens = build_model(), torch.randint(16384, (1, 64))
    if args.name == "dcp":
        save = prepare_dcp(model, tokens)
    else:
        options = {"background": True} if args.background else {}
        save = prepare_engine(args.name, model, tokens, options)
    folders = [args.folder / str(index) for index in range(args.saves)]
    times = [time_save(save, folder, args.name == "deepspeed") for folder in folders]
    if dist.get_rank() == 0:
        pause_s, synced_s = map(statistics.median, zip(*times, strict=True))
        n_bytes = sum(path.stat().st_size for path in folders[0].rglob("*") if path.is_file())
        figures = {"pause_s": pause_s, "synced_s": synced_s, "mib": n_bytes >> 20}
        (args.folder / "result").write_text(json.dumps(figures))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
