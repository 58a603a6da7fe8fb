"""The step, the throughput and this rank's own time, for ``muster status``.

Ranks keep step with each other, so the slowest is the one that waits least. Timing a wait takes two
events on a GPU, so only about two updates a second are timed.
"""

import collections
import contextlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from muster.device import Device

_EVERY_S = 0.5
_N_KEPT = 16
# Stage 3 may gather without end for an evaluation, with no update to collect the marks.
_MOST_MARKS = 4096

# The launcher's thread reads this: see src/inside/look.py. It is replaced whole.
latest: dict[str, float] = {}
# And this: the instruction that a pipeline's stage is in.
doing = ""


class _Update(NamedTuple):
    step: int
    n_samples: int
    at_s: float
    own_s: float


class Pace:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._timed: collections.deque[_Update] = collections.deque(maxlen=_N_KEPT)
        self._marks: list[tuple[Any, Any]] | None = None  # while an update is timed
        self._started_s = 0.0
        self._figures: dict[str, float] = {}

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """For other ranks. On the device's clock, since it is a GPU's stream that waits."""
        if self._marks is None:
            yield
            return
        marks, start = self._marks, self._device.mark_time()
        yield
        marks.append((start, self._device.mark_time()))
        if len(marks) > _MOST_MARKS:
            self._marks = None

    def restart(self, step: int) -> None:
        self._timed.clear()
        self._marks, self._figures = None, {}
        self._publish(step)

    def note_update(self, step: int, n_samples: int) -> None:
        """After the verdict, when the device has just caught up."""
        now_s = time.perf_counter()
        if self._marks is not None:
            waited_s = sum(self._device.seconds_between(*pair) for pair in self._marks)
            self._add(_Update(step, n_samples, now_s, now_s - self._started_s - waited_s))
            self._marks = None
        if now_s - self._started_s >= _EVERY_S:
            self._marks, self._started_s = [], now_s
        self._publish(step)

    def _add(self, last: _Update) -> None:
        self._timed.append(last)
        first = self._timed[0]
        self._figures = {
            "updates": last.step - first.step,
            "samples": last.n_samples - first.n_samples,
            "seconds": last.at_s - first.at_s,
            "own": sum(update.own_s for update in self._timed) / len(self._timed),
        }

    def _publish(self, step: int) -> None:
        global latest
        latest = {"step": step, **self._figures}
