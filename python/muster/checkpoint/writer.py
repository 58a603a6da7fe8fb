"""The writing of one save, at once or on a thread. Ranks agree on its fate in the caller's."""

import concurrent.futures
import contextlib
from collections.abc import Callable, Iterable, Iterator

from torch import Tensor

from muster.checkpoint.talk import warn
from muster.mesh import Mesh
from muster.native.store import Save


class Writer:
    """``commit`` returns a warning, and is called on rank 0 alone."""

    def __init__(self, save: Save, commit: Callable[[], str], place: str, mesh: Mesh) -> None:
        self._save = save
        self._commit_on_rank_0 = commit
        self._place = place
        self._mesh = mesh.whole
        self._steps: list[concurrent.futures.Future[None]] = []

    def write(self, data: Iterable[Tensor]) -> None:
        for tensor in data:
            self._save.write(tensor)

    def _finish(self, data: Iterable[Tensor]) -> None:
        self.write(data)
        self._save.finish()

    def _commit(self) -> None:
        if self._mesh.rank == 0 and (warning := self._commit_on_rank_0()):
            warn(warning)

    def run(self, data: Iterable[Tensor]) -> None:
        self._agree(lambda: self._finish(data), self._commit)

    def start(self, data: Iterable[Tensor]) -> None:
        """``wait`` must follow on all ranks, unless the program ends: that waits by itself."""
        thread = concurrent.futures.ThreadPoolExecutor(1, "muster-save")
        written = thread.submit(self._report_failure, lambda: self._finish(data))

        def commit() -> None:
            if written.exception() is None:
                self._report_failure(self._commit)

        self._steps = [written, thread.submit(commit)]
        thread.shutdown(wait=False)

    def _report_failure(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            self._save.abandon(str(error))
            warn(f"rank {self._mesh.rank}: the background save of {self._place} failed: {error}")
            raise

    def wait(self) -> None:
        self._agree(*(step.result for step in self._steps))

    def _agree(self, *steps: Callable[[], None]) -> None:
        """Apart from the writing, or the commit could wait for a rank that has failed in it."""
        with self.calling_off_on_failure():
            for step in steps:
                with self._mesh.together():
                    step()

    @contextlib.contextmanager
    def calling_off_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._save.cancel()
            concurrent.futures.wait(self._steps)
            self._save.abandon(str(error))
            raise
