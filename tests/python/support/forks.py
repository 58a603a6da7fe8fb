"""Ranks that are forked from a process which has done their imports, and run nothing else."""

import contextlib
import gc
import importlib
import os
import signal
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection, Pipe

from support.ranks import DEADLINE_S, RankError, Ranks, rank_environment, serve

# An optimizer imports torch._dynamo, which takes as long as torch does.
IMPORTS = ["torch", "torch._dynamo", "muster"]


class Parent:
    """Forks a rank for each request, and is started by the first. Its ranks end with it."""

    def __init__(self):
        self._process = self._link = None

    def _start(self):
        imports = IMPORTS + ["transformers.modeling_utils"] * ("transformers" in sys.modules)
        self._link, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-u", "-m", __name__, str(theirs.fileno()), *imports]
            options = {"stdin": subprocess.DEVNULL, "pass_fds": [theirs.fileno()]}
            options |= {"env": rank_environment(), "start_new_session": True}
            self._process = subprocess.Popen(command, **options)

    def ask(self, *request):
        if self._process is None:
            self._start()
        self._link.send(request)

    def hear(self):
        if not self._link.poll(DEADLINE_S):
            os.killpg(self._process.pid, signal.SIGKILL)
            raise RankError(f"no answer from the ranks' parent in {DEADLINE_S} s")
        return self._link.recv()

    def close(self):
        if self._process is not None:
            self._link.close()
            self._process.wait(DEADLINE_S)


class Brood:
    """A job's processes, with the methods of the launcher's Popen that Ranks uses."""

    def __init__(self, parents, address, backend):
        self._folder = tempfile.TemporaryDirectory()
        meeting = f"file://{self._folder.name}/meeting"
        for rank, parent in enumerate(parents):
            variables = rank_environment()
            variables |= dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank))
            variables |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(len(parents)))
            parent.ask("fork", variables, address, backend, meeting)
        self._ranks = [(parent, parent.hear()) for parent in parents]

    def kill(self):
        for _, pid in self._ranks:
            os.kill(pid, signal.SIGKILL)

    def wait(self, _timeout_s):
        with self._folder:
            for parent, pid in self._ranks:
                parent.ask("wait", pid)
            return max((parent.hear() for parent, _ in self._ranks), key=abs)


class ForkedRanks(Ranks):
    def __init__(self, n_ranks, parents):
        super().__init__(n_ranks)
        self._parents = [parents[rank % len(parents)] for rank in range(n_ranks)]

    def _launch(self, address):
        return Brood(self._parents, address, self._backend)


def _answer(link):
    """Returns, in each new rank, what it was asked for with. The parent does not return."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            kind, *details = link.recv()
            if kind == "wait":
                link.send(os.waitstatus_to_exitcode(os.waitpid(*details, 0)[1]))
            elif pid := os.fork():
                link.send(pid)
            else:
                link.close()
                return details
    # The group is this process's own, and holds any rank that is left.
    os.killpg(os.getpid(), signal.SIGKILL)


def _main(fd, *imports):
    # The collector would walk what is imported again and again, and find no garbage there.
    gc.disable()
    for name in imports:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    variables, *arguments = _answer(Connection(int(fd)))
    os.environ.update(variables)
    # Ranks that start apart must not agree by inheritance. Python's own generator sees to that.
    sys.modules["torch"].seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    serve(*arguments)


if __name__ == "__main__":
    _main(*sys.argv[1:])
