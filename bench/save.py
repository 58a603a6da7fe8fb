"""Saving a checkpoint, beside DeepSpeed and torch.distributed.checkpoint; the memory of `export`.

2 Gloo ranks of 1 thread save a GPT-2 of 33.7M parameters with AdamW's state.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from table import print_table, verdict

Figures = dict[str, float]
ENVIRONMENT = {
    **os.environ,
    "PYTHON_EXEC": sys.executable,
    "LOCAL_SIZE": "2",
    "DS_ACCELERATOR": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "MUSTER_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}
# One tensor, so that `export` cannot get by with holding a tensor at a time.
SAVE_LARGE_MODEL = """
import sys, torch, muster
model = torch.nn.Embedding(int(sys.argv[2]), 1 << 18)
muster.initialize(model=model, config={"train_batch_size": 1})[0].save_checkpoint(sys.argv[1])
"""


def run(*command: object) -> None:
    words = list(map(str, command))
    job = subprocess.run(words, env=ENVIRONMENT, capture_output=True, text=True)
    if job.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{job.stdout}{job.stderr}")


def save_once(words: list[str], home: Path | None) -> Figures:
    with tempfile.TemporaryDirectory(dir=home) as folder:
        script = Path(__file__).with_name("save_rank.py")
        run("muster", "run", "-n", 2, script, words[0], folder, *words[1:])
        return json.loads(Path(folder, "result").read_text())


def measure_saves(args: argparse.Namespace) -> dict[str, Figures]:
    """Medians over rounds, which are interleaved because the disk's speed drifts."""
    contenders = {
        "muster": ["muster"],
        "muster, background": ["muster", "--background"],
        "torch.distributed.checkpoint": ["dcp"],
    }
    if importlib.util.find_spec("deepspeed"):
        contenders["DeepSpeed"] = ["deepspeed"]
    rounds = []
    for index in range(args.rounds):
        print(f"round {index + 1} of {args.rounds}", file=sys.stderr)
        rounds.append({name: save_once(words, args.folder) for name, words in contenders.items()})
    return {
        name: {key: statistics.median(r[name][key] for r in rounds) for key in rounds[0][name]}
        for name in contenders
    }


def measure_export(args: argparse.Namespace) -> tuple[float, float]:
    """Seconds, and peak MiB. The peak is at least this script's own, from which it is forked."""
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        run(sys.executable, "-c", SAVE_LARGE_MODEL, f"{folder}/in", args.export_mib)
        start = time.perf_counter()
        command = ["muster", "checkpoint", "export", f"{folder}/in", f"{folder}/out"]
        job = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, job.returncode, usage = os.wait4(job.pid, 0)
        if job.returncode:
            raise SystemExit(f"the export failed with status {job.returncode}")
        return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="on the disk to measure; default: TMPDIR")
    parser.add_argument("--export-mib", type=int, default=2048)
    args = parser.parse_args()
    found = measure_saves(args)
    rows = [[n, f"{f['synced_s']:.3f}", f"{f['pause_s']:.3f}", f["mib"]] for n, f in found.items()]
    header = ["Saver", "Until synced, s", "Until the call returns, s", "MiB"]
    print_table("Saving 33.7M parameters with AdamW's state, 2 ranks", header, rows)

    peer_s = min(f["synced_s"] for name, f in found.items() if not name.startswith("muster"))
    speed = peer_s / found["muster"]["synced_s"]
    export_s, peak_mib = measure_export(args)
    export = f"Peak of exporting {args.export_mib} MiB, in {export_s:.1f} s"
    rows = [
        [
            "Speed of a synced save / the faster peer's",
            f"{speed:.2f}x",
            "1.5x",
            verdict(speed >= 1.5),
        ],
        [export, f"{peak_mib:.0f} MiB", "under 200 MiB", verdict(peak_mib < 200)],
    ]
    print_table("Its targets", ["Measure", "Figure", "Target", ""], rows)


if __name__ == "__main__":
    main()
