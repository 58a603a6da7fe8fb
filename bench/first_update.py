"""The time from a `deepspeed` command to a Trainer script's first update, with muster and without.

Cold is with no compiled extensions and no folder of the shim yet, as on a new node. Python's
bytecode and the page cache are warm for all. The cold run is made once, and fills the caches for
the warm ones, in which contenders take turns and figures are medians.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from startup import ENVIRONMENT, N_RANKS, free_port, medians
from table import print_table, verdict

TARGET = 3
SCRIPT = Path(__file__).with_name("first_update_rank.py")
CACHES = ("TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "MUSTER_HOME")
CONFIG = {
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
    "optimizer": {"type": "AdamW", "params": {"lr": "auto"}},
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}},
}


def make_command(contender: str, folder: Path) -> list[str]:
    script = [str(SCRIPT), str(folder / "out")]
    if contender == "no engine":
        return ["muster", "run", "-n", str(N_RANKS), *script]
    program = ["muster", "deepspeed"] if contender == "muster" else ["deepspeed"]
    flags = ["--num_gpus", str(N_RANKS), "--master_port", free_port()]
    return [*program, *flags, *script, "--deepspeed", str(folder / "config.json")]


def time_first_update(contender: str, folder: Path) -> float:
    environment = ENVIRONMENT | {name: str(folder / name) for name in CACHES}
    command, start = make_command(contender, folder), time.perf_counter()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        assert process.stdout
        lines = [(line, time.perf_counter() - start) for line in process.stdout]
    times = [seconds for line, seconds in lines if b"first-update" in line]
    if process.returncode or len(times) != N_RANKS:
        output = b"".join(line for line, _ in lines).decode(errors="replace")
        sys.exit(f"{command!r} failed:\n{output}")
    return max(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    n_rounds = parser.parse_args().rounds
    contenders, rows = ["muster", "DeepSpeed", "no engine"], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(CONFIG))
        time_first_update("no engine", folder)
        timers = {each: partial(time_first_update, each, folder) for each in contenders}
        for is_cold in (True, False):
            seconds = medians(timers, 1 if is_cold else n_rounds)
            ratio = seconds["DeepSpeed"] / seconds["muster"]
            goal = ["", ""] if is_cold else [f"{TARGET}x", verdict(ratio >= TARGET)]
            figures = [f"{seconds[each]:.1f}" for each in contenders]
            rows.append(["Cold" if is_cold else "Warm", *figures, f"{ratio:.2f}x", *goal])
    title = f"Seconds to Trainer's first update, {N_RANKS} ranks, stage 2 with offload"
    print_table(title, ["Cache", *contenders, "Sooner", "Target", ""], rows)


if __name__ == "__main__":
    main()
