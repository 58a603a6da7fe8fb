"""Ranks that outlive a test, since each takes seconds to import torch.

The test process sends every rank a function and its arguments, and collects the results.
"""

import contextlib
import io
import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from multiprocessing.connection import Client, Listener, wait
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
DEADLINE_S = 300


class RankError(AssertionError):
    pass


def rank_environment():
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, "PYTHON_EXEC": sys.executable}
    return environment | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


class Ranks:
    """Started by `muster run`; started afresh after a failure, which may have left them apart."""

    def __init__(self, n_ranks, backend="gloo"):
        self.n_ranks = n_ranks
        self._backend = backend
        self._launcher = None
        self._links = []

    def _start(self):
        with tempfile.TemporaryDirectory() as folder, Listener(f"{folder}/socket") as listener:
            listener._listener._socket.settimeout(DEADLINE_S)
            self._launcher = self._launch(listener.address)
            links = [listener.accept() for _ in range(self.n_ranks)]
        self._links = sorted(links, key=lambda link: link.recv())

    def _launch(self, address):
        command = ["muster", "run", "-n", str(self.n_ranks), "--share-gpus"]
        command += ["-m", "support.ranks", address, self._backend]
        return subprocess.Popen(command, env=rank_environment(), stdin=subprocess.DEVNULL)

    def run(self, function, *args, **kwargs):
        """Each rank's result."""
        try:
            if self._launcher is None:
                self._start()
            for link in self._links:
                link.send((function, args, kwargs))
            return self._collect()
        except BaseException:
            self.close(gently=False)
            raise

    def _collect(self):
        results = {}
        while len(results) < self.n_ranks:
            ready = wait([link for link in self._links if link not in results], DEADLINE_S)
            if not ready:
                raise RankError(f"no answer from a rank in {DEADLINE_S} s")
            for link in ready:
                failure, results[link] = link.recv()
                if failure:
                    raise RankError(f"on rank {self._links.index(link)}:\n{failure}")
        return [results[link] for link in self._links]

    def close(self, gently=True):
        if self._launcher is None:
            return
        if not gently:
            self._launcher.kill()
        for link in self._links:
            link.close()
        status = self._launcher.wait(DEADLINE_S)
        self._launcher, self._links = None, []
        assert status == 0 or not gently, f"the ranks ended with status {status}"


def serve(address, backend, meeting=None):
    import torch.distributed as dist

    link = Client(address)
    link.send(int(os.environ["RANK"]))
    # With no backend named, muster starts the group.
    if backend:
        place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
        dist.init_process_group(backend, meeting, **place)
    while True:
        try:
            function, args, kwargs = link.recv()
        except EOFError:
            break
        output = io.StringIO()
        try:
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                # send() would hand a tensor over as shared memory, which strangers cannot take.
                link.send_bytes(pickle.dumps((None, function(*args, **kwargs))))
        except Exception:
            link.send((output.getvalue()[-2000:] + traceback.format_exc(), None))
    if backend:
        dist.destroy_process_group()


if __name__ == "__main__":
    serve(*sys.argv[1:])
