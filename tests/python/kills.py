"""Kills real ranks at random moments of saving, and checks what `latest` then holds.

Every weight, moment and buffer of save number N is a function of N, so a mixture of saves shows.
Ranks are forked from this process, which has imported torch and run nothing in it.
"""

import argparse
import collections
import contextlib
import itertools
import multiprocessing
import os
import random
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import torch
import torch._dynamo  # An optimizer would import it, in every rank, for a second or two.
import torch.distributed as dist

import muster

FORK = multiprocessing.get_context("fork")
N_RANKS, KEEP, DEADLINE_S = 2, 2, 120


class Scenario(NamedTuple):
    kills_all: bool
    background: bool
    tag: str | None


SCENARIOS = [Scenario(*s) for s in itertools.product((False, True), (False, True), (None, "fixed"))]


class Counter(torch.nn.Module):
    """Every gradient is -1, so SGD with a rate of 1 and a momentum of 1 counts."""

    def __init__(self):
        super().__init__()
        self.parts = torch.nn.ParameterList(torch.zeros(n) for n in (300_001, 7, 200_000))
        self.register_buffer("own", torch.tensor(0))

    def forward(self):
        self.own += 1 + dist.get_rank()
        return -sum(part.sum() for part in self.parts)


def start(rank, rendezvous):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(N_RANKS), LOCAL_RANK=str(rank))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="", MUSTER_THREADS="1")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=N_RANKS)
    model = Counter()
    config = {
        "train_batch_size": N_RANKS,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": 2},
    }
    optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=1)
    return muster.initialize(model=model, optimizer=optimizer, config=config)[0]


def resume(engine, folder):
    """The number of the save that `latest` holds, if all its values are that save's."""
    path, client_state = engine.load_checkpoint(folder)
    if path is None:
        return 0
    n = client_state["n"]
    assert (engine.global_steps, client_state["rank"]) == (n, engine.global_rank)
    assert engine.module.own == n * (1 + engine.global_rank)
    assert all((part == n * (n + 1) // 2).all() for part in engine.module.parts)
    assert all((state["momentum_buffer"] == -n).all() for state in engine.optimizer.state.values())
    return n


def run_rank(log, *arguments):
    with open(log, "a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    try:
        keep_saving(*arguments)
    except Exception:
        # A background save still waits for the dead rank. A launcher would soon end this one too.
        threading.Timer(0.2, os._exit, [1]).start()
        raise


def keep_saving(rank, folder, rendezvous, scenario, link):
    """Reports the save that it resumed from, and then each that it knows to be complete."""
    engine = start(rank, rendezvous)
    link.send(first := resume(engine, folder))
    for n in itertools.count(first + 1) if scenario else ():
        engine.backward(engine())
        engine.step()
        options = {"background": scenario.background, "keep": KEEP}
        engine.save_checkpoint(folder, scenario.tag, {"n": n, "rank": rank}, **options)
        link.send(n - 1 if scenario.background else n)


class Job:
    def __init__(self, folder, scratch, scenario):
        self._log = scratch / "log"
        rendezvous = Path(tempfile.mkdtemp(dir=scratch), "rendezvous")
        self.ranks, self._links = [], []
        for rank in range(N_RANKS):
            ours, theirs = FORK.Pipe(duplex=False)
            arguments = self._log, rank, folder, rendezvous, scenario, theirs
            self.ranks.append(FORK.Process(target=run_rank, args=arguments, daemon=True))
            self.ranks[-1].start()
            theirs.close()
            self._links.append(ours)

    def hear(self):
        try:
            assert all(link.poll(DEADLINE_S) for link in self._links), "a rank hangs"
            (n,) = {link.recv() for link in self._links}
        except EOFError:
            raise SystemExit(f"a rank failed:\n{self._log.read_text()[-3000:]}") from None
        return n

    def end(self, n_promised):
        """Survivors must end by themselves. Returns the last save that any rank called complete."""
        for rank, link in zip(self.ranks, self._links, strict=True):
            rank.join(DEADLINE_S)
            assert not rank.is_alive(), "a rank hangs after its peer's death"
            with link, contextlib.suppress(EOFError):
                while True:
                    n_promised = max(n_promised, link.recv())
        self._log.unlink()
        return n_promised


def check_resume(job, folder, n_promised):
    n = job.hear()
    assert n_promised <= n <= n_promised + 2, f"latest is save {n}, after {n_promised} was complete"
    return n


def kill_once(folder, scratch, scenario, n_promised, chance):
    job = Job(folder, scratch, scenario)
    n = check_resume(job, folder, n_promised)
    # One save gives the pace, so that the kill is spread over the next two on any disk.
    job.hear()
    started_s = time.monotonic()
    n = max(n, job.hear())
    time.sleep(chance.uniform(0, 2) * (time.monotonic() - started_s))
    for rank in job.ranks if scenario.kills_all else [chance.choice(job.ranks)]:
        rank.kill()
    n_promised = job.end(n)
    verify = subprocess.run(["muster", "checkpoint", "verify", folder], capture_output=True)
    assert verify.returncode == 0, verify
    return n_promised


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    chance, promised, n_unfinished = random.Random(args.seed), collections.Counter(), 0
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for scenario in itertools.islice(itertools.cycle(SCENARIOS), args.kills):
            folder = scratch / (scenario.tag or "new")
            promised[folder] = kill_once(folder, scratch, scenario, promised[folder], chance)
            n_unfinished += any(folder.glob(".muster-*"))
            # What one kill leaves, the next save clears.
            assert len(list(folder.rglob("*.safetensors"))) <= N_RANKS * (KEEP + 1)
        for folder, n_promised in promised.items():
            job = Job(folder, scratch, None)
            job.end(check_resume(job, folder, n_promised))
    print(
        f"{args.kills} kills with seed {args.seed}, among {sum(promised.values())} saves: "
        f"{n_unfinished} left unfinished files, and all left a whole checkpoint as latest"
    )


if __name__ == "__main__":
    main()
