"""Timing the phases of a step, and writing what C makes of them. Only rank 0 writes."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from torch import Tensor

from muster.device import Device
from muster.monitor import Monitor
from muster.native.engine import Ledger, Phase, Window
from muster.native.library import Error

# Forward alone may be called without end, with no update to collect its marks.
_MOST_MARKS = 4096


def open_report_file(name: str | None) -> Path | None:
    if name is None:
        return None
    path = Path(name).expanduser().absolute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
    except OSError as error:
        raise Error(f"cannot write muster.report_file {name!r}: {error.strerror}") from None
    return path


class Progress:
    def __init__(
        self, ledger: Ledger, device: Device, speaks: bool, file: Path | None, monitor: Monitor
    ) -> None:
        self.monitor = monitor
        self.latest_loss = math.nan
        self._ledger = ledger
        self._device = device
        self._speaks = speaks
        self._file = file
        self._window = Window()
        self._marks: list[tuple[Phase, Any, Any]] = []
        self._loss_sum: Tensor | float = 0.0
        self._n_losses = 0

    @contextlib.contextmanager
    def timing(self, phase: Phase) -> Iterator[None]:
        """On the device's clock, which the host may be far ahead of."""
        self._window.started_s = self._window.started_s or time.perf_counter()
        start = self._device.mark_time()
        yield
        self._marks.append((phase, start, self._device.mark_time()))
        if len(self._marks) > _MOST_MARKS:
            self._collect_marks()

    def _collect_marks(self) -> None:
        for phase, start, end in self._marks:
            self._window.phase_s[phase] += self._device.seconds_between(start, end)
        self._marks.clear()

    def restart(self) -> None:
        """After a load has set the ledger's counts."""
        self._window = Window()
        self._window.first_update = self._ledger.n_updates
        self._window.first_sample = self._ledger.n_samples
        self._marks.clear()
        self.take_losses()

    def add_loss(self, loss: Tensor) -> None:
        self._loss_sum = self._loss_sum + loss.detach()
        self._n_losses += 1

    def take_losses(self) -> list[Tensor | float]:
        """This rank's share of what ``add_totals`` wants."""
        mine = [self._loss_sum, float(self._n_losses)]
        self._loss_sum, self._n_losses = 0.0, 0
        return mine

    def add_totals(self, loss_sum: float, n_losses: float) -> None:
        """After the verdict. The device has just caught up, so reading its marks costs no wait."""
        self.latest_loss = loss_sum / (n_losses or math.nan)
        # A skipped update is reported on its own, and need not spoil the mean of the others.
        if math.isfinite(loss_sum) or not self._ledger.overflowed:
            self._window.loss_sum += loss_sum
            self._window.n_losses += n_losses
        self._collect_marks()

    def _log(self, next_lr: float) -> None:
        figures = {"train_loss": self.latest_loss, "lr": next_lr}
        if self._ledger.config.settings.precision == "fp16":
            figures["loss_scale"] = self._ledger.scaling.scale
        step = self._ledger.n_samples
        self.monitor.write_events((f"Train/Samples/{k}", v, step) for k, v in figures.items())

    def report(self, lr: float, next_lr: float) -> None:
        """After every update."""
        if self.monitor.enabled:
            self._log(next_lr)
        if self._speaks and self._ledger.overflowed:
            self._write(sys.stderr, *self._ledger.report_skip())
        if self._speaks and self._ledger.report_is_due():
            self._collect_marks()
            now_s, peak_bytes = time.perf_counter(), self._device.peak_bytes()
            self._write(sys.stdout, *self._window.report(self._ledger, now_s, lr, peak_bytes))

    def _write(self, stream: TextIO, line: str, record: str) -> None:
        print(line, end="", file=stream, flush=True)
        if self._file is None:
            return
        try:
            with self._file.open("a") as file:
                file.write(record)
        except OSError as error:
            # A full disk is no reason to lose the run.
            print(f"muster: warning: a report is not in its file: {error}", file=sys.stderr)
