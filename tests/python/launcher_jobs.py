"""Starting real jobs with the installed program, and watching their processes."""

import os
import select
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PATIENCE_S = 120
MUSTER = shutil.which("muster", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")

# What every rank's script starts with. One write per line keeps the ranks' lines apart.
PRELUDE = """\
import os, signal, subprocess, sys, time
RANK = int(os.environ["RANK"])
def say(*words): os.write(1, (" ".join(map(str, words)) + "\\n").encode())
def wait_for(name):
    while not os.path.exists(name): time.sleep(0.01)
def touch(name): open(name, "w").close()
def stay(): wait_for("release")
"""


def write_script(folder, body):
    (folder / "job.py").write_text(PRELUDE + textwrap.dedent(body))
    return "job.py"


def environment(**changes):
    """The tests' environment and interpreter; a change to None removes the variable."""
    variables = {**os.environ, "PYTHON_EXEC": sys.executable, **changes}
    return {name: str(value) for name, value in variables.items() if value is not None}


def muster(*words, program=MUSTER, env=None, **options):
    return subprocess.run(
        [program, *map(str, words)],
        env=env or environment(),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        **options,
    )


def unless(labels):
    return [] if labels else ["--no-label"]


def run(folder, body, *flags, n=2, labels=False, **options):
    words = ["run", "-n", n, *unless(labels), *flags, write_script(folder, body)]
    return muster(*words, cwd=folder, **options)


class Reader:
    """Reads a pipe or a terminal, and fails rather than hangs."""

    def __init__(self, fd):
        self.fd = fd
        self.unread = ""

    def until(self, mark):
        while mark not in self.unread:
            assert select.select([self.fd], [], [], PATIENCE_S)[0], f"no {mark!r}: {self.unread!r}"
            more = os.read(self.fd, 4096)
            assert more, f"ended before {mark!r}: {self.unread!r}"
            self.unread += more.decode()
        before, _, self.unread = self.unread.partition(mark)
        return before

    def lines(self, n):
        return sorted(self.until("\n").strip() for _ in range(n))

    def pids(self, n_lines):
        return [int(word) for line in self.lines(n_lines) for word in line.split()]


class Job(subprocess.Popen):
    def __init__(self, *args, **options):
        super().__init__(*args, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        self.output = Reader(self.stdout.fileno())

    def finish(self):
        """The exit status, the lines of output not yet read, and standard error."""
        out, err = self.communicate(timeout=PATIENCE_S)
        return self.returncode, (self.output.unread + out.decode()).splitlines(), err.decode()


@contextmanager
def start(folder, body, *flags, n=2, labels=False, env=None, **options):
    """A running job, in a process group of its own."""
    words = ["run", "-n", n, *unless(labels), *flags, write_script(folder, body)]
    command = [MUSTER, *map(str, words)]
    with Job(
        command, cwd=folder, env=env or environment(), start_new_session=True, **options
    ) as job:
        try:
            yield job
        finally:
            job.kill()


def state(pid):
    """The kernel's letter for the process's state; a process that is gone counts as dead, Z."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return "Z"


def eventually(condition, pause_s=0.01):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause_s)


def assert_gone(pids):
    survivors = [pid for pid in pids if state(pid) != "Z"]
    for pid in survivors:
        os.kill(pid, signal.SIGKILL)
    assert not survivors
