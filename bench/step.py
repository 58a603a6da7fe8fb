"""A training step and its peak memory, beside DDP, FSDP2 and DeepSpeed.

On CPUs: 2 Gloo ranks of 1 thread. That measures the engines' overhead, and does not predict a GPU.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from table import print_table, verdict

Figures = dict[str, float]
# Stops glibc from returning memory that the next step would fault in again.
TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
ON_CPUS = {
    "DS_ACCELERATOR": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "MUSTER_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def list_contenders(device: str, numbers: list[int]) -> dict[str, list[str]]:
    stages = {f"stage {stage}": [f"--stage={stage}"] for stage in numbers}
    if device == "cuda":
        stages |= {f"stage {n}, offload": [f"--stage={n}", "--offload"] for n in numbers if n > 1}
    libraries = ["muster", "DeepSpeed"] if importlib.util.find_spec("deepspeed") else ["muster"]
    contenders = {"DDP, fused AdamW": ["ddp"]} if min(numbers) < 3 else {}
    contenders |= {"FSDP2, fused AdamW": ["fsdp"]} if 3 in numbers else {}
    for library in libraries:
        contenders |= {f"{library} {name}": [library.lower(), *f] for name, f in stages.items()}
    return contenders


def run_ranks(script: str, n_ranks: int, words: list[str], variables: dict[str, str]) -> Figures:
    """The script gets the first word, the file for its figures, and the other words."""
    environment = {**os.environ, "PYTHON_EXEC": sys.executable, "LOCAL_SIZE": str(n_ranks)}
    with tempfile.TemporaryDirectory() as folder:
        result, path = Path(folder, "result"), Path(__file__).with_name(script)
        command = ["muster", "run", "-n", str(n_ranks), path, words[0], result, *words[1:]]
        job = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
        if job.returncode:
            raise SystemExit(f"{' '.join(words)} failed:\n{job.stdout}{job.stderr}")
        return json.loads(result.read_text())


def run_once(words: list[str], args: argparse.Namespace) -> Figures:
    variables = ON_CPUS if args.device == "cpu" else {}
    variables = variables | (TUNED_MALLOC if args.tuned_malloc else {})
    return run_ranks("step_rank.py", args.ranks, [*words, f"--device={args.device}"], variables)


def measure(args: argparse.Namespace) -> dict[str, Figures]:
    """Medians over rounds, which are interleaved because the machine's speed drifts."""
    contenders = list_contenders(args.device, args.stages)
    rounds = []
    for index in range(args.rounds):
        print(f"round {index + 1} of {args.rounds}", file=sys.stderr)
        rounds.append({name: run_once(words, args) for name, words in contenders.items()})
    return {
        name: {key: statistics.median(r[name][key] for r in rounds) for key in rounds[0][name]}
        for name in contenders
    }


def judge(found: dict[str, Figures]) -> list[list[str]]:
    rows = []
    for stage in ("stage 1", "stage 2"):
        if f"muster {stage}" not in found:
            continue
        ours, theirs = found[f"muster {stage}"], found.get(f"DeepSpeed {stage}")
        share = ours["ms"] / found["DDP, fused AdamW"]["ms"]
        rows.append([f"Time of {stage} / DDP's", share, "at most 1.1x", share <= 1.1])
        if theirs:
            speed = theirs["ms"] / ours["ms"]
            rows.append([f"Speed of {stage} / DeepSpeed's", speed, "2x", speed >= 2])
        if theirs and stage == "stage 2":
            share = ours["mib"] / theirs["mib"]
            rows.append([f"Peak of {stage} / DeepSpeed's", share, "at most 0.8x", share <= 0.8])
    if ours := found.get("muster stage 3", {}):
        speed = found["FSDP2, fused AdamW"]["ms"] / ours["ms"]
        rows.append(["Speed of stage 3 / FSDP2's", speed, "over 1x", speed > 1])
    if theirs := found.get("DeepSpeed stage 3"):
        speed, share = theirs["ms"] / ours["ms"], ours["mib"] / theirs["mib"]
        rows.append(["Speed of stage 3 / DeepSpeed's", speed, "1.5x", speed >= 1.5])
        rows.append(["Peak of stage 3 / DeepSpeed's", share, "at most 0.7x", share <= 0.7])
    return [[name, f"{ratio:.2f}x", target, verdict(ok)] for name, ratio, target, ok in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--ranks", type=int, help="default: 2, or one on a lone GPU")
    parser.add_argument("--stages", type=int, nargs="+", choices=[1, 2, 3], default=[1, 2, 3])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tuned-malloc", action="store_true", help="for every contender")
    args = parser.parse_args()
    if args.ranks is None:
        import torch

        args.ranks = min(2, torch.cuda.device_count()) if args.device == "cuda" else 2
    found = measure(args)
    memory = "Peak RSS, MiB" if args.device == "cpu" else "Peak device memory, MiB"
    rows = [[name, f"{f['ms']:.1f}", f["mib"], f"{f['loss']:.4f}"] for name, f in found.items()]
    title = f"Training step, 33.7M parameters, {args.ranks} ranks on {args.device}"
    print_table(title, ["Engine", "ms", memory, "Last loss"], rows)
    print_table("Its ratios", ["Ratio", "Figure", "Target", ""], judge(found))


if __name__ == "__main__":
    main()
