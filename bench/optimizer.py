"""The optimizer step on the host, beside DeepSpeed's, torch's and the memory's own limit.

DeepSpeed compiles its CPU Adam at first use, which takes a minute.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import muster
from muster.native import kernels
from muster.optim.recipe import ADAMW
from table import print_table, verdict

N_ELEMS = 64 << 20
SETTINGS = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01}
GRAD_SCALE = 0.999
Step = Callable[[], object]


def race(steps: dict[str, Step], n_rounds: int) -> dict[str, float]:
    """Median milliseconds. Rounds are interleaved, because bandwidth drifts."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(2 + n_rounds):
        for name, step in steps.items():
            # OpenMP's threads spin for a while after their work, and would slow whoever is next.
            time.sleep(0.03)
            start = time.perf_counter()
            step()
            times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(found[2:]) for name, found in times.items()}


def noise(array: Tensor) -> Tensor:
    return array.view(64, -1).copy_(torch.randn(N_ELEMS // 64) * 0.02).view(-1)


def parameters(n_tensors: int) -> list[Tensor]:
    """Each in memory of its own, as a model's are."""
    params = [part.clone() for part in noise(torch.empty(N_ELEMS)).tensor_split(n_tensors)]
    for param in params:
        param.grad = param.flip(0)
    return params


def deepspeed_adam(params: list[Tensor]) -> torch.optim.Optimizer:
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    return DeepSpeedCPUAdam(params, adamw_mode=True, **SETTINGS)


def load_limit() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("limit.c"), f"{folder}/limit.so"
        flags = ["-O2", "-shared", "-fPIC", "-pthread"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
        return ctypes.CDLL(library)


def offloaded_steps(n_threads: int) -> dict[str, Step]:
    """What each does on the host of a GPU node, where the device has taken the norm. The arrays
    are allocated as each engine allocates them."""
    (master,) = parameters(1)
    optimizer, theirs = deepspeed_adam([master]), torch.zeros(N_ELEMS, dtype=torch.bfloat16)

    def deepspeed() -> None:
        master.grad.mul_(GRAD_SCALE)
        optimizer.step()
        theirs.copy_(master)

    weights, *state = (noise(kernels.allocate(N_ELEMS, torch.float32)).abs_() for _ in range(3))
    # In the engine this array is pinned, and so not ours to put in huge pages.
    grads = noise(torch.empty(N_ELEMS, dtype=torch.bfloat16))
    spans = kernels.HostSpans([kernels.Span(weights, grads, state, 0, grads)])
    groups = [ADAMW.describe(SETTINGS, 10)]
    limit = load_limit().limit_run
    addresses = [ctypes.c_void_p(array.data_ptr()) for array in (weights, *state, grads, grads)]
    return {
        "deepspeed": deepspeed,
        "muster": lambda: spans.step(groups, GRAD_SCALE),
        "with norm": lambda: (kernels.sum_squares([grads]), spans.step(groups, GRAD_SCALE)),
        "limit": lambda: limit(*addresses, 1, ctypes.c_int64(N_ELEMS), n_threads),
    }


def measure_offload(n_threads: int, n_rounds: int) -> list[list[str]]:
    ms = race(offloaded_steps(n_threads), n_rounds)

    def row(work: str, ours: str, peer: str, theirs: str, target: float) -> list[str]:
        ratio = ms[theirs] / ms[ours]
        figures = [f"{ms[ours]:.1f}", f"{peer}: {ms[theirs]:.1f}", f"{ratio:.2f}x"]
        return [work, *figures, f"{target}x", verdict(ratio >= target)]

    passes = "DeepSpeed's host passes"
    return [
        row("Offloaded bf16 update", "muster", passes, "deepspeed", 1.7),
        row("The same, and a norm pass on the host", "with norm", passes, "deepspeed", 1.7),
        row("Its fused pass", "muster", "bandwidth limit", "limit", 0.9),
    ]


def measure_fp32(n_tensors: int, n_rounds: int) -> list[str]:
    optimizers = {
        "muster": muster.optim.AdamW(parameters(n_tensors), **SETTINGS),
        "DeepSpeedCPUAdam": deepspeed_adam(parameters(n_tensors)),
        "torch fused": torch.optim.AdamW(parameters(n_tensors), fused=True, **SETTINGS),
    }
    ms = race({name: optimizer.step for name, optimizer in optimizers.items()}, n_rounds)
    ours = ms.pop("muster")
    ratio = min(ms.values()) / ours
    peers = ", ".join(f"{name}: {time_ms:.1f}" for name, time_ms in ms.items())
    work = f"fp32 AdamW, {n_tensors} tensor{'s' * (n_tensors > 1)}"
    return [work, f"{ours:.1f}", peers, f"{ratio:.2f}x", "1.1x", verdict(ratio >= 1.1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, help="default: 1, then all")
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    os.environ["DS_ACCELERATOR"] = "cpu"
    if args.threads is None:
        # OpenMP reads its thread count once, so each count gets a process.
        for n_threads in sorted({1, len(os.sched_getaffinity(0))}):
            threads = dict.fromkeys(("OMP_NUM_THREADS", "MUSTER_THREADS"), str(n_threads))
            command = [sys.executable, *sys.argv, "--threads", str(n_threads)]
            subprocess.run(command, env={**os.environ, **threads}, check=True)
        return
    os.environ["MUSTER_THREADS"] = str(args.threads)
    torch.set_num_threads(args.threads)
    rows = measure_offload(args.threads, args.rounds)
    rows += [measure_fp32(n_tensors, args.rounds) for n_tensors in (1, 300)]
    title = f"Optimizer step, 64 Mi parameters, {args.threads} thread{'s' * (args.threads > 1)}"
    print_table(title, ["Work", "muster, ms", "Peer, ms", "Speed", "Target", ""], rows)


if __name__ == "__main__":
    main()
