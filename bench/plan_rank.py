"""One rank of the jobs in plan.py. It leaves its figures and its model in the given folder."""

import contextlib
import ctypes
import gc
import json
import re
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM

import muster

N_STEPS = 3


def build_model(width: int, n_layers: int) -> LlamaForCausalLM:
    sizes = {"hidden_size": width, "intermediate_size": width * 11 // 4, "vocab_size": 8 * width}
    shape = {"num_hidden_layers": n_layers, "num_attention_heads": 8}
    return LlamaForCausalLM(LlamaConfig(**sizes, **shape, use_cache=False))


def train(engine: muster.Engine) -> None:
    tokens = torch.arange(8).view(1, -1)
    for _ in range(N_STEPS):
        engine.backward(engine(tokens, labels=tokens).loss)
        engine.step()


def read_status(key: str) -> int:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def count_disk_bytes(folder: Path) -> int:
    """The state's file has no name, but it is open."""
    sizes = {}
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if link.readlink().is_relative_to(folder):
                sizes[link.stat().st_ino] = link.stat().st_blocks * 512
    return sum(sizes.values())


def measure(folder: Path, config: dict[str, Any]) -> dict[str, int]:
    # A tiny job first, so that the code that training loads does not count as state.
    train(muster.initialize(model=build_model(64, 1), config=config)[0])
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    before = read_status("VmRSS")
    model = build_model(768, 10)
    if dist.get_rank() == 0 and not (folder / "model.safetensors").exists():
        model.save_pretrained(folder)
    engine = muster.initialize(model=model, config=config)[0]
    # Forgets the peak so far, which is that of the model as it was built.
    Path("/proc/self/clear_refs").write_text("5")
    train(engine)
    figures = torch.tensor([read_status("VmHWM") - before, count_disk_bytes(folder)])
    dist.all_reduce(figures, dist.ReduceOp.MAX)
    return dict(zip(("host_bytes", "disk_bytes"), figures.tolist(), strict=True))


def main(folder: Path, configs: list[dict[str, Any]]) -> None:
    measured = [measure(folder, config) for config in configs]
    if dist.get_rank() == 0:
        (folder / "measured.json").write_text(json.dumps(measured))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), json.loads(sys.argv[2]))
