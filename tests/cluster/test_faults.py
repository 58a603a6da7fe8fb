"""Deaths and stalls on the second node, and what is left afterwards."""

import json
import os
import re
import signal

import pytest

import faults
from cluster import FIRST, SECOND, assert_none_left, find_process, processes_in
from launcher_jobs import eventually, write_script

# A rank with a daemon that has left its session and ignores SIGTERM.
STAY = """
subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 600 & wait"], start_new_session=True)
say("up"); stay()
"""
WAYS = {
    "salloc": "salloc -N2 muster run",
    "srun": "srun -N2 muster run",
    "ssh": "muster run --hostfile HOSTFILE",
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return faults.build_library(tmp_path_factory.mktemp("library"))


def launch(cluster, way, *flags):
    words = WAYS[way].replace("HOSTFILE", str(cluster.hostfile)).split()
    return [*words, "-n", 2, "--report", "report.json", *flags]


def read_root_cause(folder):
    root = json.loads((folder / "report.json").read_text())["findings"][0]
    return root["cause"], root.get("rank"), root.get("host")


def test_an_exception_is_the_last_word_and_the_peers_errors_are_not_shown(cluster, tmp_path):
    line = ["muster", "run", "--report", "report.json", faults.__file__, "exception", 1, "--gloo"]
    status, log = cluster.batch(tmp_path, line)
    assert status == 1
    assert (log.count("Traceback"), log.count("Connection")) == (1, 0), log
    assert f"rank 1 on {SECOND} raised ValueError: injected fault" in "".join(log.splitlines()[-3:])
    assert read_root_cause(tmp_path) == ("user-exception", 1, SECOND)


@pytest.mark.parametrize(
    ("way", "fault", "cause", "status", "words"),
    [
        ("salloc", "sigill", "illegal-instruction", 132, faults.missing_extension()[0]),
        ("srun", "sigsegv", "native-crash", 139, "libfaults.so (fault_sigsegv+"),
        ("ssh", "sigbus", "native-crash", 135, "libfaults.so (fault_sigbus+"),
        ("srun", "sigkill", "unknown", 137, "SIGKILL"),
    ],
)
def test_a_crash_is_named(cluster, needs, library, tmp_path, way, fault, cause, status, words):
    needs("sshd")
    job = launch(cluster, way, faults.__file__, fault, 3, "--library", library)
    returned, _, errors = cluster.run(tmp_path, *job)
    assert returned == status, errors
    assert words in errors
    assert fault == "sigkill" or re.search(r"from \S*faults.py:\d+ in call_native", errors)
    assert read_root_cause(tmp_path) == (cause, 3, SECOND)
    assert not processes_in(tmp_path)


def test_the_oom_killer_is_named(cluster, tmp_path):
    with faults.memory_limit(200 << 20) as cgroup:
        task = f'[ $SLURM_PROCID = 0 ] || echo $$ >{cgroup}/cgroup.procs; exec "$@"'
        words = ["muster", "run", "-n", 2, "--report", "report.json", faults.__file__, "oom", 2]
        status, _, errors = cluster.run(tmp_path, "srun", "-N2", "sh", "-c", task, "sh", *words)
        assert_none_left(tmp_path)
    assert status == 137, errors
    assert "200" in errors
    assert read_root_cause(tmp_path) == ("host-oom", 2, SECOND)


@pytest.mark.parametrize("victim", ["rank-supervisor", "muster"])
@pytest.mark.parametrize("way", WAYS)
def test_a_killed_part_of_muster_is_named(cluster, needs, tmp_path, way, victim):
    needs("sshd")
    words = launch(cluster, way, "--shutdown-timeout=1", write_script(tmp_path, STAY))
    with cluster.start(tmp_path, *words) as job:
        job.output.lines(4)
        os.kill(find_process(tmp_path, victim, SECOND), signal.SIGKILL)
        status, _, errors = job.finish()
    assert status != 0
    assert "with ranks 2-3" in errors
    assert read_root_cause(tmp_path) == ("node-failure", 2, SECOND)


@pytest.mark.parametrize(("way", "host"), [("salloc", "login"), ("srun", FIRST), ("ssh", "login")])
def test_nothing_outlives_the_leaders_sigkill(cluster, needs, tmp_path, way, host):
    needs("sshd")
    with cluster.start(tmp_path, *launch(cluster, way, write_script(tmp_path, STAY))) as job:
        job.output.lines(4)
        os.kill(find_process(tmp_path, "muster", host), signal.SIGKILL)
        job.finish()
    assert_none_left(tmp_path)


def test_all_nodes_restart_after_a_failure(cluster, tmp_path):
    body = """
    attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
    if attempt == "0":
        assert RANK != 3, "once"
        stay()
    say("attempt", attempt)
    """
    words = launch(cluster, "salloc", "--max-restarts=2", write_script(tmp_path, body))
    status, lines, errors = cluster.run(tmp_path, *words)
    assert (status, sorted(lines)) == (0, [f"[rank {rank}] attempt 1" for rank in range(4)])
    assert "restart 1 of 2" in errors
    assert read_root_cause(tmp_path) == ("user-exception", 3, SECOND)


def test_a_stall_is_reported_and_shown_by_job_id_and_the_job_goes_on(cluster, tmp_path):
    body = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.all_reduce(torch.ones(1)); touch("joined")
    if RANK == 1: stay()
    dist.all_reduce(torch.ones(1)); say("through")
    dist.destroy_process_group()
    """
    line = f"muster run --stall-report 2.5 --report report.json {write_script(tmp_path, body)}"
    job_id = cluster.submit(tmp_path, line)

    def is_seen_stalled():
        status, lines, _ = cluster.run(tmp_path, "muster", "status", job_id, "--json")
        seen = json.loads(lines[0]) if status == 0 else {"findings": []}
        named = [(finding.get("rank"), finding.get("host")) for finding in seen["findings"]]
        return named == [(1, SECOND)] and "all_reduce" in (seen["ranks"][0]["waits_in"] or "")

    eventually((tmp_path / "joined").exists)
    eventually(is_seen_stalled, pause_s=0.5)
    eventually(lambda: re.search(r"warning.*all_reduce", (tmp_path / "log").read_text()))
    (tmp_path / "release").touch()
    status, log = cluster.finish(tmp_path, job_id)
    assert (status, log.count("through")) == (0, 2), log


def test_a_slow_reader_loses_no_line_of_any_node(cluster, needs, tmp_path):
    needs("sshd")
    script = write_script(tmp_path, "for i in range(20000): print(i, 'x' * 100)")
    line = " ".join(map(str, launch(cluster, "ssh", script))) + " | (sleep 2; cat)"
    status, lines, _ = cluster.run(tmp_path, "sh", "-c", line)
    assert status == 0
    for rank in range(4):
        own = [line for line in lines if line.startswith(f"[rank {rank}] ")]
        assert own == [f"[rank {rank}] {i} {'x' * 100}" for i in range(20000)]


def test_a_node_that_falls_silent_is_named_and_ends_its_own_ranks(cluster, tmp_path):
    def link(state):
        assert cluster.run(tmp_path, "ip", "link", "set", SECOND, state)[0] == 0

    script = write_script(tmp_path, STAY)
    words = f"muster run -n 2 --shutdown-timeout=1 --nnodes=2 --rdzv-endpoint={FIRST}:2952".split()
    with (
        cluster.start(tmp_path, *words, "--report", "report.json", script, host=FIRST) as first,
        cluster.start(tmp_path, *words, script, host=SECOND) as second,
    ):
        first.output.lines(2), second.output.lines(2)
        link("down")
        try:
            here, there = first.finish(), second.finish()
        finally:
            link("up")
    assert (here[0], there[0]) == (1, 1)
    assert "has lost the muster that leads the job" in there[2]
    assert read_root_cause(tmp_path) == ("node-failure", 2, SECOND)
