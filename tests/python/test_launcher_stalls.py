"""Stalls that are really injected, as `muster run` reports them and `muster status` shows them."""

import json
import os
import re
import signal
import socket

import pytest

from launcher_jobs import (
    PATIENCE_S,
    Reader,
    assert_gone,
    environment,
    eventually,
    muster,
    run,
    start,
)

# Ranks join only when all have imported torch, which can take longer than any timeout here.
JOIN = """
import torch, torch.distributed as dist
touch(f"ready{RANK}")
for other in range(3): wait_for(f"ready{other}")
dist.init_process_group("gloo")
x = torch.ones(4)
"""

# Rank 2 holds up one all-reduce after another, each time until the test lets it go.
FAULTS = f"""{JOIN}
import ctypes, threading, muster

def read_data(): wait_for("read")

class Slow:
    def __reduce__(self):
        wait_for("saved")
        return int, ()

def hold_the_gil():
    os.mkfifo("gil")
    fd = os.open("gil", os.O_RDWR)
    ctypes.PyDLL(None).read(fd, ctypes.create_string_buffer(1), 1)

def stop(): os.kill(os.getpid(), signal.SIGSTOP)

for fault in read_data, lambda: torch.save(Slow(), "model"), hold_the_gil, stop:
    if RANK == 2: fault()
    dist.all_reduce(x)

# A callback runs on the thread that did the work, and Gloo has two: then it can move nothing.
for n in range(2):
    if RANK != 2: wait_for(f"jammed{{n}}")
    work = dist.all_reduce(x.clone(), async_op=True)
    if RANK == 2:
        work.get_future().then(lambda _, n=n: (touch(f"held{{n}}"), wait_for("unjammed")))
        touch(f"jammed{{n}}")
    wait_for(f"held{{n}}")
dist.all_reduce(x)

config = {{"train_batch_size": 6, "optimizer": {{"type": "sgd", "params": {{"lr": 0}}}}}}
config.update(zero_optimization={{"stage": 2}}, steps_per_print=10**6)
engine, *_ = muster.initialize(model=torch.nn.Linear(4, 1), config=config)
while RANK != 2 or not os.path.exists("finish"):
    if RANK == 1: time.sleep(0.3)
    engine.backward(engine(x))
    engine.step()
threading.Thread(target=stay).start()
"""


class Faults:
    def __init__(self, job, folder, env):
        self.job, self.folder, self.env = job, folder, env
        self.errors = Reader(job.stderr.fileno())

    def report(self, words):
        """The report whose summary has them. A loaded machine may cause others before it."""
        before = self.errors.until(words)
        stacks = before.rpartition("  fix  ")[2]
        return stacks + words + self.errors.until("  fix  ")

    def status(self, *flags):
        shown = muster("status", *flags, env=self.env, cwd=self.folder)
        assert shown.returncode == 0, shown.stderr
        return json.loads(shown.stdout) if flags else shown.stdout

    def release(self, name):
        (self.folder / name).write_text("!")


@pytest.fixture
def faults(tmp_path):
    env = environment(GLOO_SOCKET_IFNAME="lo", MUSTER_HOME=tmp_path / "home")
    with start(tmp_path, FAULTS, "--stall-report", 1, n=3, env=env) as job:
        yield Faults(job, tmp_path, env)


@pytest.mark.core
def test_each_kind_of_stall_is_named_and_none_ends_the_job(faults):
    culprit = f"rank 2 on {socket.gethostname()}"
    report = faults.report(f"{culprit} has not arrived while others wait in all_reduce #1 of ")
    assert re.search(r"Stack of rank 2 .*\n.*<module>\n +\S*job.py:\d+ in read_data\n", report)
    assert "c10d_logger" not in report
    assert report.count("Stack of ranks 0-1 ") == 1
    status = faults.status("--json")
    assert [rank["state"] for rank in status["ranks"]] == ["waiting", "waiting", "running"]
    assert status["step"] is None
    faults.release("read")

    faults.report(f"{culprit} is saving while others wait in all_reduce #2")
    faults.release("saved")

    report = faults.report(f"{culprit} has not arrived while others wait in all_reduce #3")
    assert "in hold_the_gil (holds the GIL)" in report
    faults.release("gil")

    report = faults.report(f"{culprit} is stopped while others wait in all_reduce #4")
    assert f"pid  {status['ranks'][2]['pid']} is rank 2" in report
    os.kill(status["ranks"][2]["pid"], signal.SIGCONT)

    report = faults.report("so the transport is stuck")
    assert "all ranks of the group have entered all_reduce" in report
    assert "ranks 0-" in faults.status()
    faults.release("unjammed")

    eventually(lambda: (faults.status("--json")["step"] or 0) > 12)
    status = faults.status("--json")
    assert status["slowest_rank"] == 1
    assert 0 < status["samples_per_second"] <= 6 / 0.29
    faults.release("finish")

    faults.report(f"{culprit} has finished while others wait in ")
    assert faults.job.poll() is None


def test_the_hang_timeout_spares_a_slow_rank_and_ends_a_mismatch(tmp_path):
    body = f"""{JOIN}
for step in range(5):
    if RANK == 1: time.sleep(1.5)
    dist.all_reduce(x)
say("trained", os.getpid())
dist.broadcast(x, 0) if RANK == 2 else dist.all_reduce(x)
"""
    flags = "--hang-timeout", 5, "--report", "report.json"
    job = run(tmp_path, body, *flags, n=3, env=environment(GLOO_SOCKET_IFNAME="lo"))
    pids = re.findall(r"trained (\d+)", job.stdout)
    assert len(pids) == 3
    assert job.returncode != 0
    assert_gone(map(int, pids))
    finding = json.loads((tmp_path / "report.json").read_text())["findings"][0]
    assert (finding["cause"], finding["severity"]) == ("collective-mismatch", "error")
    assert finding["rank"] == 2
    assert re.search(r"called broadcast #6 .* rank 0 called all_reduce #6", finding["summary"])
    assert finding["summary"] in job.stderr


PIPELINE = f"""{JOIN}
import itertools, muster

calls = itertools.count()
def nap(x):
    if next(calls) == 1: wait_for("woken")
    return x

class Napper(torch.nn.Linear):
    def forward(self, x): return nap(super().forward(x))

layers = [torch.nn.Linear(4, 4), Napper(4, 4), torch.nn.Linear(4, 4)]
pipe = muster.pipeline.PipelineModule(layers, 3, loss_fn=torch.nn.functional.mse_loss)
config = {{"train_batch_size": 4, "gradient_accumulation_steps": 4, "optimizer": {{"type": "sgd"}}}}
engine, *_ = muster.initialize(model=pipe, config=config)
engine.train_batch(itertools.repeat((x[None], x[None])))
"""


def test_a_stalled_pipeline_shows_the_instruction_of_each_stage(tmp_path):
    env = environment(GLOO_SOCKET_IFNAME="lo", MUSTER_HOME=tmp_path / "home")
    host = socket.gethostname()
    with start(tmp_path, PIPELINE, "--stall-report", 1, n=3, env=env) as job:
        faults = Faults(job, tmp_path, env)
        report = faults.report(f"  pipe stage 1: forward of micro-batch 1 (rank 1 on {host})\n")
        assert f"rank 1 on {host} has not arrived while others wait in " in report
        assert re.search(r"  pipe stage 0: .* \(rank 0 on ", report)
        assert re.search(r"  pipe stage 2: .* \(rank 2 on ", report)

        def list_states():
            return [rank["state"] for rank in faults.status("--json")["ranks"]]

        eventually(lambda: list_states() == ["waiting", "running", "waiting"])
        first, second, third = (rank["instruction"] for rank in faults.status("--json")["ranks"])
        assert re.fullmatch(r"stage 0: wait to .* stage 1", first)
        assert second == "stage 1: forward of micro-batch 1"
        assert re.fullmatch(r"stage 2: wait to .* stage 1", third)
        assert third in faults.status()
        faults.release("woken")
        assert job.wait(PATIENCE_S) == 0
