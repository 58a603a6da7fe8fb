"""Runs the engine's cases on real GPUs. It needs only torch and muster.

Where there are fewer GPUs than ranks, the ranks share them over Gloo, since NCCL will not.
"""

import sys

import torch

from cases import CASES
from support.ranks import RankError, Ranks


def main():
    n_gpus = torch.cuda.device_count()
    print(f"torch {torch.__version__}, {n_gpus} x {torch.cuda.get_device_name()}")
    n_failed = 0
    for n_ranks in sorted({case.n_ranks for case in CASES}):
        job = Ranks(n_ranks, backend="" if n_ranks <= n_gpus else "gloo")
        for case in (case for case in CASES if case.n_ranks == n_ranks):
            try:
                job.run(case.run)
                print(f"ok      {case}", flush=True)
            except (RankError, EOFError) as error:
                n_failed += 1
                print(f"FAILED  {case}\n{error}", flush=True)
        job.close()
    print(f"{len(CASES) - n_failed} passed, {n_failed} failed")
    return int(n_failed > 0)


if __name__ == "__main__":
    sys.exit(main())
