"""The launcher at work: its cost to a step, a dry run of 2,048 nodes, and jobs under real Slurm.

The last need root, for tests/test-cluster, whose nodes all share this machine's cores.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from startup import ENVIRONMENT, free_port, medians, time_together
from table import print_table, verdict

HERE = Path(__file__).resolve().parent
TEST_CLUSTER = HERE.parent / "tests/test-cluster"
N_STEPS = 150
RANKS_PER_NODE = 16
WAITING_RANK = """
import os, time
print("up")
while not os.path.exists("release"): time.sleep(1)
"""


def train(is_watched: bool, folder: Path) -> dict[str, float]:
    words = [str(HERE / "watched_rank.py"), str(N_STEPS), str(folder / "result")]
    shared = ["env", "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo", "CUDA_VISIBLE_DEVICES="]
    meeting = ["WORLD_SIZE=2", "MASTER_ADDR=127.0.0.1", f"MASTER_PORT={free_port()}"]
    bare = [[*shared, *meeting, f"RANK={rank}", sys.executable, "-u", *words] for rank in (0, 1)]
    time_together([[*shared, "muster", "run", "-n", "2", *words]] if is_watched else bare)
    return dict(json.loads((folder / "result").read_text()))


def report_step(folder: Path) -> None:
    rounds = [(train(True, folder), train(False, folder)) for _ in range(5)]
    share = statistics.median(watched["share"] for watched, _ in rounds)
    ratios = sorted(watched["step_s"] / bare["step_s"] for watched, bare in rounds)
    step_ms = 1000 * statistics.median(bare["step_s"] for _, bare in rounds)
    spread = f"{ratios[2]:.3f} ({ratios[0]:.3f} to {ratios[-1]:.3f})"
    rows = [
        ["CPU time of muster's threads and processes", f"{share:.2%}", "1%", verdict(share < 0.01)],
        [
            "Step under muster / bare ranks",
            spread,
            "",
            "",
        ],
    ]
    print_table(f"Supervising a step of {step_ms:.0f} ms", ["", "Figure", "Target", ""], rows)


def report_dry_run(script: Path) -> None:
    job = ["SLURM_JOB_ID=1", "SLURM_JOB_NODELIST=nid[000001-002048]", "SLURM_GPUS_ON_NODE=8"]
    command = ["env", *job, "muster", "run", "--dry-run", str(script)]
    seconds = statistics.median(time_together([command]) for _ in range(5))
    row = ["2,048 nodes of 8 ranks", f"{seconds:.2f}", "1", verdict(seconds < 1)]
    print_table("--dry-run", ["", "Seconds", "Target", ""], [row])


@contextmanager
def start_cluster(folder: Path) -> Iterator[list[str]]:
    """Gives the words that run a command on its login host."""
    size = {**os.environ, "TEST_CLUSTER_NODES": "16"}
    subprocess.run([TEST_CLUSTER, "up", folder], env=size, check=True)
    try:
        yield [str(folder / "bin/on-node"), "login"]
    finally:
        subprocess.run([TEST_CLUSTER, "down", folder], check=True)


def time_in_allocation(login: list[str], n_nodes: int, command: list[str]) -> float:
    """Less the time that Slurm takes to grant it."""
    timed = 'start=$(date +%s.%N); "$@" >&2; echo $start $(date +%s.%N)'
    salloc = [*login, "salloc", "--quiet", f"-N{n_nodes}", "--exclusive", "sh", "-c", timed, "sh"]
    job = subprocess.run([*salloc, *command], env=ENVIRONMENT, capture_output=True, check=True)
    start, end = map(float, job.stdout.split())
    return end - start


def report_two_nodes(login: list[str], folder: Path) -> None:
    # Without -K, torchrun would leave the other node running.
    torchrun = ["srun", "-K", "-n2", sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=nid000001", "--nproc-per-node=2"]
    failing = "import os, time\nassert os.environ['RANK'] != '3'\ntime.sleep(600)\n"
    rows = []
    for title, code in [("An empty script", ""), ("One rank fails at once", failing)]:
        script = folder / "job.py"
        script.write_text(code)
        commands = {"muster": ["muster", "run", "-n", "2"], "torchrun": torchrun}
        timers = {
            name: partial(time_in_allocation, login, 2, [*words, str(script)])
            for name, words in commands.items()
        }
        ours, theirs = medians(dict(timers), 3).values()
        ratio = theirs / ours
        rows.append([title, f"{ours:.2f}", f"{theirs:.2f}", f"{ratio:.0f}x", verdict(ratio >= 10)])
    header = ["", "muster, s", "srun torchrun, s", "Speed", "10x"]
    print_table("From start to exit, 2 nodes of 2 ranks", header, rows)


def measure_peaks(folder: Path) -> list[float]:
    """In MiB, of muster's processes that work in the folder."""
    peaks = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            name = (process / "comm").read_text().strip()
            if name in ("muster", "rank-supervisor") and (process / "cwd").readlink() == folder:
                peaks.append(int((process / "status").read_text().split("VmHWM:")[1].split()[0]))
    return [kib / 1024 for kib in peaks]


def measure_memory(login: list[str], n_nodes: int, folder: Path) -> list[float]:
    (folder / "waiting.py").write_text(WAITING_RANK)
    (folder / "release").unlink(missing_ok=True)
    words = f"salloc --quiet -N{n_nodes} muster run -n {RANKS_PER_NODE} waiting.py".split()
    with subprocess.Popen(
        [*login, *words], cwd=folder, env=ENVIRONMENT, stdout=subprocess.PIPE
    ) as job:
        assert job.stdout
        for _ in range(n_nodes * RANKS_PER_NODE):
            job.stdout.readline()
        time.sleep(2)
        peaks = measure_peaks(folder)
        (folder / "release").touch()
    return peaks


def report_scale(login: list[str], empty: Path) -> None:
    rows = []
    for n_nodes in (2, 4, 8, 16):
        n_ranks = n_nodes * RANKS_PER_NODE
        command = ["muster", "run", "-n", str(RANKS_PER_NODE), str(empty)]
        seconds = statistics.median(time_in_allocation(login, n_nodes, command) for _ in range(3))
        peaks = measure_memory(login, n_nodes, empty.parent)
        figures = [seconds, 1000 * seconds / n_ranks, sum(peaks), sum(peaks) / n_ranks, max(peaks)]
        rows.append([str(n_nodes), str(n_ranks), *(f"{figure:.2f}" for figure in figures)])
    header = ["Nodes", "Ranks", "Seconds", "ms a rank", "MiB in all", "MiB a rank", "Largest, MiB"]
    print_table("An empty script under Slurm; the memory is muster's own", header, rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        empty = folder / "empty.py"
        empty.touch()
        report_step(folder)
        report_dry_run(empty)
        if os.geteuid() != 0 or not shutil.which("srun"):
            print("\nThe jobs under Slurm need root, and what `make test-cluster` installs.")
            return
        with start_cluster(folder / "cluster") as login:
            report_two_nodes(login, folder)
            report_scale(login, empty)


if __name__ == "__main__":
    main()
