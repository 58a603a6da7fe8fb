"""The shim on two nodes, each of which has to make a folder of its own for it."""

import json
import re
import sys

import pytest

from cluster import FIRST, NODES, SECOND
from launcher_jobs import write_script

TELL = """
import importlib.metadata, json, shutil
names = "CROSS_RANK LOCAL_SIZE WORLD_SIZE FROM_FILE DISPLAY".split()
say(json.dumps({
    "rank": RANK, "host": os.uname().nodename, "words": sys.argv[1:],
    "version": importlib.metadata.version("deepspeed"), "command": shutil.which("deepspeed"),
    **{name: os.environ.get(name) for name in names},
}))
"""
# Each host has its own /run.
APART = {"MUSTER_HOME": "/run/muster"}


def read_ranks(output, hosts):
    found = map(json.loads, re.findall(r"^\[rank \d\] (\{.*)", output, re.MULTILINE))
    ranks = sorted(found, key=lambda rank: rank["rank"])
    assert [rank["host"] for rank in ranks] == hosts, output
    for rank in ranks:
        assert rank["version"].endswith("+muster")
        assert rank["command"].startswith("/run/muster/muster-shim-")
    return ranks


def column(ranks, name):
    return [rank[name] for rank in ranks]


@pytest.fixture
def script(tmp_path):
    (tmp_path / "hosts").write_text(f"{SECOND} slots=2\n{FIRST} slots=1\n")
    (tmp_path / ".deepspeed_env").write_text("FROM_FILE=yes\nPATH=/bin\nPYTHONPATH=/none\n")
    return write_script(tmp_path, TELL)


def test_the_runners_main_over_ssh(cluster, needs, tmp_path, script):
    needs("sshd")
    deepy = (
        "import deepspeed.launcher.runner as runner\n"
        "runner.EXPORT_ENVS.append('DISPLAY')\n"
        f"runner.main(['--hostfile', 'hosts', {script!r}, 'a b'])"
    )
    words = ["muster", "shim", sys.executable, "-c", deepy]
    status, lines, errors = cluster.run(tmp_path, *words, DISPLAY=":9", **APART)
    assert status == 0, errors
    ranks = read_ranks("\n".join(lines), [SECOND, SECOND, FIRST])
    assert column(ranks, "words") == [[f"--local_rank={local}", "a b"] for local in (0, 1, 0)]
    assert column(ranks, "CROSS_RANK") == ["0", "0", "1"]
    assert column(ranks, "LOCAL_SIZE") == ["2", "2", "1"]
    assert (ranks[2]["FROM_FILE"], ranks[2]["DISPLAY"]) == ("yes", ":9")


def test_torchrun_keeps_the_shim_on_whatever_the_variables_say(cluster, needs, tmp_path, script):
    needs("sshd")
    words = ["muster", "shim", "torchrun", "--hostfile", "hosts", "-n", 1, script]
    status, lines, errors = cluster.run(tmp_path, *words, **APART)
    assert status == 0, errors
    assert column(read_ranks("\n".join(lines), [SECOND, FIRST]), "words") == [[], []]


def test_the_slurm_launcher_takes_the_hostfiles_slots(cluster, tmp_path, script):
    flags = "-H hosts --launcher slurm --launcher_args=--job-name=step --comment neox"
    status, log = cluster.batch(tmp_path, f"muster deepspeed {flags} {script}", **APART)
    assert status == 0, log
    ranks = read_ranks(log, [FIRST, SECOND, SECOND])
    assert column(ranks, "words") == [[]] * 3
    assert column(ranks, "FROM_FILE") == ["yes"] * 3


def test_nodes_without_ssh_meet_at_the_hostfiles_first(cluster, tmp_path, script):
    def start(host):
        flags = ["-H", "hosts", "--no_ssh", "--node_rank", 1 - NODES.index(host)]
        changes = {"host": host, "MUSTER_SECRET": "0123456789abcdef", **APART}
        return cluster.start(tmp_path, "muster", "deepspeed", *flags, script, **changes)

    with start(FIRST) as first, start(SECOND) as second:
        endings = [first.finish(), second.finish()]
    assert [ending[0] for ending in endings] == [0, 0], endings
    ranks = read_ranks("\n".join(endings[0][1] + endings[1][1]), [SECOND, SECOND, FIRST])
    assert column(ranks, "WORLD_SIZE") == ["3"] * 3
