"""A pipeline's training step, beside DeepSpeed's engine and torch.distributed.pipelining.

On CPUs: 2 Gloo ranks of 1 thread. That measures the engines' overhead, and does not predict a GPU.
Contenders take turns step by step, and a ratio is the median of those within a round.
"""

import argparse
import statistics

from step import ON_CPUS, run_ranks
from table import print_table, verdict

TARGET = 1.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", default="15")
    parser.add_argument("--micro-batches", default="4")
    args = parser.parse_args()
    found = run_ranks("pipeline_rank.py", 2, [args.micro_batches, args.rounds], ON_CPUS)
    medians = {name: statistics.median(figures["ms"]) for name, figures in found.items()}
    best = min((name for name in found if "muster" not in name), key=medians.get)
    rows = []
    for name, figures in found.items():
        pairs = zip(found[best]["ms"], figures["ms"], strict=True)
        speed = statistics.median(theirs / ours for theirs, ours in pairs)
        goal = [f"{TARGET}x", verdict(speed >= TARGET)] if "muster" in name else ["", ""]
        rows.append(
            [name, f"{medians[name]:.0f}", f"{figures['loss']:.4f}", f"{speed:.2f}x", *goal]
        )
    header = ["Engine", "ms", "Last loss", "Over the fastest peer", "Target", ""]
    print_table(f"Pipeline step, 2 stages, {args.micro_batches} micro-batches", header, rows)


if __name__ == "__main__":
    main()
