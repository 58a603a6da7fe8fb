"""A pipeline's training step, beside DeepSpeed's engine and torch.distributed.pipelining.

On CPUs: 2 Gloo ranks of 1 thread. That measures the engines' overhead, and does not predict a GPU.
"""

import argparse
import importlib.util
import statistics
import sys

from step import ON_CPUS, run_ranks
from table import print_table, verdict

TARGET = 1.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--micro-batches", default="4")
    args = parser.parse_args()
    contenders = [(name, s) for name in ("muster", "torch") for s in ("1f1b", "zero-bubble")]
    contenders += [("deepspeed", "1f1b")] if importlib.util.find_spec("deepspeed") else []
    rounds = []
    for index in range(args.rounds):
        print(f"round {index + 1} of {args.rounds}", file=sys.stderr)
        rounds.append(
            {
                c: run_ranks("pipeline_rank.py", 2, [*c, args.micro_batches], ON_CPUS)
                for c in contenders
            }
        )
    times = {c: statistics.median(found[c]["ms"] for found in rounds) for c in contenders}
    best = min(ms for (name, _), ms in times.items() if name != "muster")
    rows = []
    for (name, schedule), ms in times.items():
        goal = [f"{best / ms:.2f}x", f"{TARGET}x", verdict(best / ms >= TARGET)]
        loss = f"{rounds[0][name, schedule]['loss']:.4f}"
        rows.append([name, schedule, f"{ms:.0f}", loss, *(goal if name == "muster" else [""] * 3)])
    header = ["Engine", "Schedule", "ms", "Last loss", "Over the fastest peer", "Target", ""]
    print_table(f"Pipeline step, 2 stages, {args.micro_batches} micro-batches", header, rows)


if __name__ == "__main__":
    main()
