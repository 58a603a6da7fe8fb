"""Jobs on a real Slurm cluster with sshd, which tests/test-cluster makes of namespaces."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from launcher_jobs import MUSTER, PATIENCE_S, Job, eventually

SCRIPT = Path(__file__).parent.parent / "test-cluster"
FIRST, SECOND = NODES = ["nid000001", "nid000002"]


def refuse(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def lacks(*programs):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    return [program for program in programs if not shutil.which(program, path=path)]


class Cluster:
    """Commands run on its host `login`, in the folder that they are given."""

    def __init__(self, folder, n_nodes=2):
        self.folder = folder
        self.size = {**os.environ, "TEST_CLUSTER_NODES": str(n_nodes)}
        self.hostfile = folder / "etc/hostfile"
        self.env = {
            **{name: value for name, value in os.environ.items() if "VISIBLE" not in name},
            "PATH": f"{folder}/bin:{Path(MUSTER).parent}:{os.environ['PATH']}",
            "PYTHON_EXEC": sys.executable,
            "MUSTER_HOME": str(folder / "muster-home"),
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }

    def control(self, action):
        return subprocess.run(
            [SCRIPT, action, self.folder], env=self.size, capture_output=True, text=True
        )

    @contextmanager
    def start(self, folder, *words, host="login", **changes):
        command = [self.folder / "bin/on-node", host, *map(str, words)]
        env = {**self.env, **{name: str(value) for name, value in changes.items()}}
        options = {"cwd": folder, "stdin": subprocess.DEVNULL, "start_new_session": True}
        with Job(command, env=env, **options) as job:
            try:
                yield job
            finally:
                job.kill()

    def run(self, folder, *words, **options):
        """The exit status, the lines of output, and standard error."""
        with self.start(folder, *words, **options) as job:
            return job.finish()

    def submit(self, folder, line, *flags, **changes):
        """Returns the id of a batch job whose script is this line, or these words."""
        line = line if isinstance(line, str) else shlex.join(map(str, line))
        (folder / "job.sbatch").write_text(f"#!/bin/bash\n{line}\necho $? >status\n")
        flags = ["--parsable", "--output=log", "--open-mode=append", "--nodes=2", *flags]
        status, lines, errors = self.run(folder, "sbatch", *flags, "job.sbatch", **changes)
        assert status == 0, errors
        return lines[0]

    def finish(self, folder, job_id):
        """The line's exit status, or None if the script was ended, and the log."""
        eventually(lambda: not self.run(folder, "squeue", "-hj", job_id)[1], pause_s=0.2)
        status = folder / "status"
        return int(status.read_text()) if status.exists() else None, (folder / "log").read_text()

    def batch(self, folder, line, *flags, **changes):
        return self.finish(folder, self.submit(folder, line, *flags, **changes))

    def cancel_all(self):
        subprocess.run([self.folder / "bin/scancel", "--user=root"], timeout=PATIENCE_S)


def processes_in(folder):
    """Of any host: {this machine's pid: (name, host)} for those that work in the folder."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink() == folder:
                host = (process / "root/run/test-cluster-host").read_text().strip()
                found[int(process.name)] = (process / "comm").read_text().strip(), host
    return found


def find_process(folder, name, host):
    (pid,) = [pid for pid, found in processes_in(folder).items() if found == (name, host)]
    return pid


def assert_none_left(folder):
    eventually(lambda: not processes_in(folder))
