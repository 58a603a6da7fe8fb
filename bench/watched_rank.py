"""watched_rank.py STEPS RESULT: a small DDP job that prints a line at each step."""

import itertools
import json
import os
import statistics
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist


def count_watching_s() -> float:
    """CPU time of muster's thread in this rank, and on rank 0 of muster's two processes too."""
    if "MUSTER_RUN" not in os.environ:
        return 0
    (thread,) = set(sys._current_frames()) - {t.ident for t in threading.enumerate()}
    seconds = time.clock_gettime(time.pthread_getcpuclockid(thread))
    supervisor = Path(f"/proc/{os.getppid()}")
    front = Path("/proc", (supervisor / "stat").read_text().rpartition(")")[2].split()[1])
    for process in (supervisor, front) if dist.get_rank() == 0 else ():
        for task in process.glob("task/*/schedstat"):
            seconds += int(task.read_text().split()[0]) / 1e9
    return seconds


def main() -> None:
    dist.init_process_group("gloo")
    layers = [torch.nn.Linear(1024, 1024) for _ in range(4)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    marks, first_s = [], 0.0
    for step in range(int(sys.argv[1])):
        first_s = count_watching_s() if step == 10 else first_s
        optimizer.zero_grad()
        loss = model(torch.randn(128, 1024)).square().mean()
        loss.backward()
        optimizer.step()
        print("step", step, "loss", loss.item())
        marks.append(time.perf_counter())
    watching = torch.tensor(count_watching_s() - first_s)
    dist.all_reduce(watching)
    if dist.get_rank() == 0:
        step_s = statistics.median(b - a for a, b in itertools.pairwise(marks[9:]))
        share = watching.item() / (marks[-1] - marks[9]) / dist.get_world_size()
        Path(sys.argv[2]).write_text(json.dumps({"step_s": step_s, "share": share}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
