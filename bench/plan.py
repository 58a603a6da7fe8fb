"""`muster plan` beside what a job really takes, at each stage and offload.

Two CPU ranks train a Llama on 8 tokens, so that activations are next to nothing. What is measured
is how far a rank's resident memory peaks, in training, above where it was before the model. The
state is that figure when glibc returns what is freed. By default it keeps some, which the plan
does not count, so that figure is shown too.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from table import print_table, verdict

TARGET = 0.1
N_RANKS = 2
EAGER_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(128 << 10)}


def list_configs(folder: str) -> dict[str, dict[str, Any]]:
    on_disk = {"offload_optimizer": {"device": "nvme", "nvme_path": folder}}
    # On a CPU these change nothing, which the plan must know.
    in_host = {"offload_optimizer": {"device": "cpu"}, "offload_param": {"device": "cpu"}}
    rows = [("fp32", stage, "", {}) for stage in range(4)]
    rows += [("bf16", stage, "", {}) for stage in range(4)]
    rows += [("bf16", 3, ", offload to host", in_host), ("fp32", 3, ", disk", on_disk)]
    rows += [("bf16", stage, ", disk", on_disk) for stage in range(4)]
    return {
        f"{precision}, stage {stage}{label}": {
            "train_micro_batch_size_per_gpu": 1,
            "bf16": {"enabled": precision == "bf16"},
            "optimizer": {"type": "AdamW"},
            "zero_optimization": {"stage": stage, **offload},
        }
        for precision, stage, label, offload in rows
    }


def run(*words: object, **variables: str) -> str:
    environment = {**os.environ, "PYTHON_EXEC": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    environment |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", **variables}
    job = subprocess.run(list(map(str, words)), env=environment, capture_output=True, text=True)
    if job.returncode:
        raise SystemExit(f"{' '.join(map(str, words))} failed:\n{job.stdout}{job.stderr}")
    return job.stdout


def measure(configs: list[dict[str, Any]], folder: str, **variables: str) -> list[dict[str, int]]:
    script = Path(__file__).with_name("plan_rank.py")
    run("muster", "run", "-n", N_RANKS, script, folder, json.dumps(configs), **variables)
    return json.loads(Path(folder, "measured.json").read_text())


def plan(config: dict[str, Any], folder: str) -> dict[str, int]:
    flags = "--ranks", N_RANKS, "--model", folder, "--device", "cpu", "--json"
    return json.loads(run("muster", "plan", json.dumps(config), *flags))["per_rank"]


def compare(planned: dict[str, int], state: dict[str, int], default: dict[str, int]) -> list[str]:
    def error(found: dict[str, int], key: str) -> float:
        return planned[key] / found[key] - 1 if found[key] else float(planned[key] > 0)

    def show(found: dict[str, int], key: str) -> str:
        return f"{found[key] >> 20} ({error(found, key):+.1%})" if found[key] else ""

    host, disk = "host_bytes", "disk_bytes"
    is_met = max(abs(error(state, host)), abs(error(state, disk))) <= TARGET
    on_disk = str(planned[disk] >> 20 or ""), show(state, disk)
    return [
        str(planned[host] >> 20),
        show(state, host),
        *on_disk,
        verdict(is_met),
        show(default, host),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the rows whose names have this in them")
    parser.add_argument("--folder", default=".", help="on a disk, for the optimizer's state")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        jobs = {name: config for name, config in list_configs(folder).items() if args.only in name}
        configs = list(jobs.values())
        states, defaults = measure(configs, folder, **EAGER_MALLOC), measure(configs, folder)
        rows = [
            [name, *compare(plan(config, folder), state, default)]
            for name, config, state, default in zip(jobs, configs, states, defaults, strict=True)
        ]
    header = ["Job", "Memory, planned", "State (plan's error)", "Disk, planned", "Measured"]
    title = f"The plan for 82M parameters, in MiB per rank, {N_RANKS} ranks on cpu"
    print_table(title, [*header, f"Within {TARGET:.0%}", "Memory, default malloc"], rows)


if __name__ == "__main__":
    main()
