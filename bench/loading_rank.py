"""One rank of the jobs in loading.py. It leaves its figures in the given folder."""

import ctypes
import gc
import json
import sys
from pathlib import Path
from typing import Any

import torch.distributed as dist

import muster
from plan_rank import read_status


def measure(folder: Path, dtype: str) -> list[Any]:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    # Forgets the peak so far.
    Path("/proc/self/clear_refs").write_text("5")
    before = read_status("VmRSS")
    pipe = muster.pipeline.from_pretrained(folder, dtype=dtype)
    figures = {
        "dtype": dtype,
        "rank": dist.get_rank(),
        "growth_bytes": read_status("VmHWM") - before,
        "own_bytes": sum(param.nbytes for param in pipe.parameters()),
    }
    everyones = [None] * dist.get_world_size()
    dist.all_gather_object(everyones, figures)
    return everyones


def main(folder: Path) -> None:
    muster.pipeline.from_pretrained(folder / "tiny")
    measured = [row for dtype in ("bfloat16", "float32") for row in measure(folder / "wide", dtype)]
    if dist.get_rank() == 0:
        (folder / "measured.json").write_text(json.dumps(measured))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
