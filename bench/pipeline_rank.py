"""One rank of pipeline.py, with every contender. It writes its figures to the given file."""

import argparse
import importlib.util
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from step_rank import N_WARM_UP, SETTINGS

VOCABULARY, WIDTH, N_HEADS, N_BLOCKS, LENGTH = 4096, 512, 8, 8, 128
Step = Callable[[Tensor], float]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.norms[0](x)).unflatten(-1, (3, N_HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*qkv, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(nn.functional.gelu(self.up(self.norms[1](x))))


def build_layers() -> list[nn.Module]:
    """Every contender cuts them in the middle."""
    torch.manual_seed(0)
    head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False))
    return [nn.Embedding(VOCABULARY, WIDTH), *(Block() for _ in range(N_BLOCKS)), head]


def compute_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def torch_step(schedule_name: str, n_micro_batches: int) -> Step:
    from torch.distributed import pipelining

    rank, layers = dist.get_rank(), build_layers()
    module = nn.Sequential(*layers[rank * len(layers) // 2 : (rank + 1) * len(layers) // 2])
    stage = pipelining.PipelineStage(module, rank, 2, torch.device("cpu"))
    if schedule_name == "1f1b":
        schedule = pipelining.Schedule1F1B(stage, n_micro_batches, compute_loss)
    else:
        schedule = pipelining.ScheduleInterleavedZeroBubble([stage], n_micro_batches, compute_loss)
    optimizer = torch.optim.AdamW(module.parameters(), fused=True, **SETTINGS)

    def step(tokens: Tensor) -> float:
        losses: list[Tensor] = []
        if rank == 0:
            schedule.step(tokens[:, :-1])
        else:
            schedule.step(target=tokens[:, 1:], losses=losses, return_outputs=False)
        optimizer.step()
        optimizer.zero_grad()
        return sum(loss.item() for loss in losses) / n_micro_batches

    return step


def engine_step(name: str, schedule: str, n_micro_batches: int) -> Step:
    library: Any = __import__(name)
    if name == "deepspeed":
        # An optional extension that takes minutes to build, and that a pipeline does not use.
        library.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        library.init_distributed("gloo")
    kind = library.pipeline.PipelineModule if name == "muster" else library.PipelineModule
    model = kind(build_layers(), num_stages=2, loss_fn=compute_loss, partition_method="uniform")
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": n_micro_batches,
        "gradient_clipping": 0,
        "steps_per_print": 1000,
        "pipeline": {"schedule": schedule},
    }
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, **SETTINGS)
    engine, *_ = library.initialize(model=model, optimizer=optimizer, config=config)

    def step(tokens: Tensor) -> float:
        batches = ((row[:, :-1], row[:, 1:]) for row in tokens.split(1))
        return engine.train_batch(batches).item()

    return step


def prepare(n_micro_batches: int) -> dict[str, Step]:
    steps = {}
    for schedule in ("1f1b", "zero-bubble"):
        steps[f"muster {schedule}"] = engine_step("muster", schedule, n_micro_batches)
        steps[f"torch {schedule}"] = torch_step(schedule, n_micro_batches)
    if importlib.util.find_spec("deepspeed"):
        steps["DeepSpeed 1f1b"] = engine_step("deepspeed", "1f1b", n_micro_batches)
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("micro_batches", type=int)
    parser.add_argument("result", type=Path)
    parser.add_argument("rounds", type=int)
    args = parser.parse_args()
    dist.init_process_group("gloo")
    steps = prepare(args.micro_batches)
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(VOCABULARY, (args.micro_batches, LENGTH + 1), generator=generator)
    found: dict[str, Any] = {name: {"ms": []} for name in steps}
    for index in range(-N_WARM_UP, args.rounds):
        for name, step in steps.items():
            start = time.perf_counter()
            found[name]["loss"] = step(tokens)
            dist.barrier()
            found[name]["ms"] += [1e3 * (time.perf_counter() - start)] * (index >= 0)
    if dist.get_rank() == 1:
        args.result.write_text(json.dumps(found))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
