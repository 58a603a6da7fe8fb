"""The update of optimizer state on disk, beside the best plain loop over as many bytes."""

import argparse
import contextlib
import ctypes
import functools
import itertools
import mmap
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from muster.native.disk import MASTERS, DiskSpan, DiskState
from muster.optim.recipe import ADAMW
from table import print_table, verdict

MIB = 1 << 20
SETTINGS = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01}
# A transformer's layer of width 1024, in one bucket: weights, biases and norms.
LAYER = [1024, 1024, 3 * MIB, 3072, MIB, 1024, 1024, 1024, 4 * MIB, 4096, 4 * MIB, 1024]
THREAD_COUNTS = (1, 2, 4, 8, 16, 32)
BLOCK_MIBS = (1, 4, 16)
N_FINALISTS = 3
TARGET = 0.8
Pass = Callable[[], object]


def race(passes: dict[str, Pass], n_rounds: int) -> dict[str, float]:
    """Median seconds. Rounds are interleaved, because a disk's speed drifts."""
    times: dict[str, list[float]] = {name: [] for name in passes}
    for _ in range(n_rounds):
        for name, run in passes.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(found) for name, found in times.items()}


def load_limit() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("disk_limit.c"), f"{folder}/limit.so"
        flags = ["-O2", "-shared", "-fPIC", "-pthread"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
        return ctypes.CDLL(library)


def plain_loops(folder: Path, n_bytes: int) -> dict[str, Pass]:
    """Over a file of noise, and from huge pages, which is how a disk is fastest."""
    fd, path = tempfile.mkstemp(dir=folder)
    os.close(fd)
    try:
        fd = os.open(path, os.O_RDWR | os.O_DIRECT)
    finally:
        os.unlink(path)
    os.posix_fallocate(fd, 0, n_bytes)
    memory = mmap.mmap(-1, max(THREAD_COUNTS) * max(BLOCK_MIBS) * MIB, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    torch.frombuffer(memory, dtype=torch.int64).random_()
    for offset in range(0, n_bytes, len(memory)):
        os.pwrite(fd, memoryview(memory)[: n_bytes - offset], offset)
    rewrite = load_limit().rewrite

    def run(n_threads: int, block_mib: int) -> None:
        sizes = map(ctypes.c_int64, (n_bytes, block_mib * MIB))
        if rewrite(fd, *sizes, n_threads, ctypes.byref(ctypes.c_char.from_buffer(memory))):
            raise OSError(f"the plain loop failed in {folder}")

    return {
        f"{n_threads} x {block_mib} MiB": functools.partial(run, n_threads, block_mib)
        for n_threads, block_mib in itertools.product(THREAD_COUNTS, BLOCK_MIBS)
    }


def adamw_update(folder: Path, n_layers: int, is_buffered: bool) -> Pass:
    """A bf16 model's, with its last writes: the engine would not wait for those."""
    layers = [(torch.randn(sum(LAYER)) * 0.02).bfloat16().split(LAYER) for _ in range(n_layers)]
    buckets = [[DiskSpan(grads, grads, 0) for grads in layer] for layer in layers]
    state = DiskState(folder, buckets, n_moments=2, has_masters=True, is_buffered=is_buffered)
    if not (is_buffered or state.is_direct):
        raise SystemExit(f"{folder} does not allow O_DIRECT; choose another --folder")
    for span, values in enumerate(itertools.chain(*layers)):
        state.write(span, MASTERS, values.float())
    groups = [ADAMW.describe(SETTINGS, 10)]

    def update() -> None:
        for bucket in range(n_layers):
            state.step(bucket, groups, 0.999)
        state.drain()

    # The first reads no moments.
    update()
    return update


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build"), help="on the disk to measure")
    parser.add_argument("--layers", type=int, default=8, help="each has 144 MiB of state")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    n_bytes = 12 * args.layers * sum(LAYER)
    updates = {
        "O_DIRECT": adamw_update(args.folder, args.layers, is_buffered=False),
        "Buffered, as a fallback": adamw_update(args.folder, args.layers, is_buffered=True),
    }
    loops = plain_loops(args.folder, n_bytes)
    heats = race(loops, 2)
    finalists = {name: loops[name] for name in sorted(heats, key=heats.__getitem__)[:N_FINALISTS]}
    seconds = race(updates | finalists, args.rounds)
    best = min(finalists, key=seconds.__getitem__)

    def row(name: str, target: float | None = None) -> list[str]:
        share = seconds[best] / seconds[name]
        figures = [f"{1e3 * seconds[name]:.0f}", f"{2e-9 * n_bytes / seconds[name]:.2f}"]
        judged = [f"{target:.0%}", verdict(share >= target)] if target else ["", ""]
        return [*figures, f"{share:.0%}", *judged]

    direct, buffered = updates
    rows = [
        [f"Best plain loop, threads x block: {best}", *row(best)],
        [direct, *row(direct, TARGET)],
        [buffered, *row(buffered)],
    ]
    title = f"AdamW update on disk, {n_bytes / MIB:.0f} MiB read and written back"
    print_table(title, ["Work", "ms", "GB/s, both ways", "Of the best", "Target", ""], rows)


if __name__ == "__main__":
    main()
