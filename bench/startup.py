"""What it costs to import muster and to start a job with it, beside torchrun and DeepSpeed.

Contenders take turns within each round, and each figure is the median over the rounds.
"""

import argparse
import importlib.util
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from table import print_table, verdict

N_RANKS = 2
ENVIRONMENT = {
    **os.environ,
    "PYTHON_EXEC": sys.executable,
    # Without these, DeepSpeed looks for a GPU, and starts one rank per NUMA node.
    "DS_ACCELERATOR": "cpu",
    "LOCAL_SIZE": str(N_RANKS),
}
HAS_DEEPSPEED = importlib.util.find_spec("deepspeed") is not None

# A rank that says who it is, and stays until its input ends.
WAITING_RANK = "import os\nos.write(1, b'rank-pid %d\\n' % os.getpid())\nos.read(0, 1)\n"


def free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def launch_command(launcher: str, script: Path) -> list[str]:
    n = str(N_RANKS)
    if launcher == "muster run":
        return ["muster", "run", "-n", n, str(script)]
    meeting = ["--master_addr", "127.0.0.1", "--master_port", free_port(), str(script)]
    if launcher == "torchrun":
        return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", n, *meeting]
    runner = "from deepspeed.launcher.runner import main; main()"
    return [sys.executable, "-c", runner, "--num_accelerators", n, *meeting]


def time_together(commands: list[list[str]]) -> float:
    start = time.perf_counter()
    processes = [
        subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        for command in commands
    ]
    for process in processes:
        output, _ = process.communicate()
        if process.returncode:
            sys.exit(f"{process.args!r} failed:\n{output.decode(errors='replace')}")
    return time.perf_counter() - start


def time_launch(launcher: str, script: Path) -> float:
    return time_together([launch_command(launcher, script)])


def time_import(statement: str) -> float:
    code = (
        f"import time, torch\nt = time.perf_counter()\n{statement}\nprint(time.perf_counter() - t)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=ENVIRONMENT, stderr=subprocess.DEVNULL
    )
    return float(output.split()[-1])


def read_status(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"\n{field}:")[1].split()[0])


def measure_memory(launcher: str, script: Path) -> float:
    """The sum of the peak resident MiB of every process that stands above the ranks."""
    with subprocess.Popen(
        launch_command(launcher, script),
        env=ENVIRONMENT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        assert process.stdout
        ranks = (int(line.split()[-1]) for line in process.stdout if b"rank-pid" in line)
        above = set()
        for _ in range(N_RANKS):
            pid = next(ranks)
            while pid != process.pid:
                pid = read_status(pid, "PPid")
                above.add(pid)
        kib = sum(read_status(pid, "VmHWM") for pid in above)
        process.communicate()
    return kib / 1024


def medians(contenders: dict[str, Callable[[], float]], n_rounds: int) -> dict[str, float]:
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(n_rounds)]
    return {name: statistics.median(figures[name] for figures in rounds) for name in contenders}


def report_imports(n_rounds: int) -> None:
    statements = ["import muster"] + ["import deepspeed"] * HAS_DEEPSPEED
    seconds = medians({each: partial(time_import, each) for each in statements}, n_rounds)
    rows = [
        [f"`{each}`", f"{s:.3f}", *(("0.1", verdict(s <= 0.1)) if "muster" in each else ("", ""))]
        for each, s in seconds.items()
    ]
    print_table("Import, beyond torch's", ["Statement", "Seconds", "Target", ""], rows)


def report_launchers(folder: Path, n_rounds: int) -> None:
    empty, waiting = folder / "empty.py", folder / "waiting.py"
    empty.touch()
    waiting.write_text(WAITING_RANK)
    launchers = ["muster run", "torchrun"] + ["deepspeed"] * HAS_DEEPSPEED

    bare = partial(time_together, [[sys.executable, "-u", str(empty)]] * N_RANKS)
    timers = {name: partial(time_launch, name, empty) for name in launchers}
    seconds = medians({"bare": bare, **timers}, n_rounds)
    ms = {name: 1000 * (seconds[name] - seconds["bare"]) for name in launchers}
    mib = medians({name: partial(measure_memory, name, waiting) for name in launchers}, 1)

    rows = [
        [title, *(f"{figures[name]:.1f}" for name in launchers), target, verdict(ok)]
        for title, figures, target, ok in [
            ("Time beyond the script, ms", ms, 50, ms["muster run"] <= 50),
            ("Memory of the launcher's processes, MiB", mib, 5, mib["muster run"] <= 5),
        ]
    ]
    title = f"Starting {N_RANKS} ranks of an empty script ({1000 * seconds['bare']:.0f} ms bare)"
    print_table(title, ["", *launchers, "Target", ""], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    n_rounds = parser.parse_args().rounds
    report_imports(n_rounds)
    with tempfile.TemporaryDirectory() as folder:
        report_launchers(Path(folder), n_rounds)


if __name__ == "__main__":
    main()
