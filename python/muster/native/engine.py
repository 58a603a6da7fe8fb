"""The engine's decisions and its words: src/engine."""

import enum
from ctypes import POINTER, Structure, c_bool, c_char_p, c_double, c_int, c_int64, c_void_p
from typing import Any

from muster.native.config import Config
from muster.native.library import OUT, Fallible, Function, counts, encode, fetch_string, take_string
from muster.native.plan import Storage

# How long a SIGTERM spares a script that has never read should_stop.
_GRACE_MS = 5000


class Identity(Structure):
    c_name = "rank_identity"
    _fields_ = (
        ("is_launched", c_bool),
        *counts("rank n_ranks local_rank n_unaware_tasks"),
    )

    def __init__(self) -> None:
        _read_identity(self)

    def choose_gpu(self, n_visible: int, may_share: bool) -> int:
        return int(_choose_gpu(self, n_visible, may_share))


class Boundary(enum.IntEnum):
    COUNTED = 0
    NEVER = 1
    ALWAYS = 2


class _LossScale(Structure):
    c_name = "loss_scale"
    _fields_ = (("scale", c_double), ("hysteresis_left", c_int64), ("n_clean_updates", c_int64))


class Ledger(Structure):
    c_name = "muster_ledger"
    _fields_ = (
        ("boundary", c_int),
        *counts("n_micro_steps n_updates n_samples"),
        *counts("n_skipped n_skipped_in_a_row"),
        ("scaling", _LossScale),
        ("overflowed", c_bool),
        ("grad_norm", c_double),
        ("grad_scale", c_double),
    )

    def __init__(self, config: Config) -> None:
        self.config = config
        _start(self, config.handle)

    def state_dict(self) -> dict[str, Any]:
        books = {name: getattr(self, name) for name, *_ in self._fields_}
        return books | {"scaling": {n: getattr(self.scaling, n) for n, *_ in _LossScale._fields_}}

    def resume(self, books: dict[str, Any], was_fp16: bool) -> None:
        saved = Ledger(self.config)
        for name, *_ in self._fields_:
            setattr(saved, name, _LossScale(**books[name]) if name == "scaling" else books[name])
        _resume(self, self.config.handle, saved, was_fp16)

    def is_boundary(self) -> bool:
        return bool(_is_boundary(self, self.config.handle))

    def weigh_loss(self, averages: bool) -> float:
        return float(_weigh_loss(self, self.config.handle, averages))

    def end_micro_step(self) -> None:
        _end_micro_step(self, self.config.handle)

    def judge(self, sum_of_squares: float) -> None:
        _judge(self, self.config.handle, sum_of_squares)

    def report_is_due(self) -> bool:
        return bool(_report_is_due(self.config.handle, self))

    def report_skip(self) -> tuple[str, str]:
        """A line for people, and one of JSON."""
        line, record = c_void_p(), c_void_p()
        _report_skip(self.config.handle, self, line, record)
        return take_string(line), take_string(record)


class Opening(Structure):
    c_name = "report_opening"
    _fields_ = (
        *((name, c_char_p) for name in ("device", "backend", "optimizer", "updater")),
        *counts("n_trained_elems n_untrained_elems n_buckets n_stages n_cuts"),
    )

    def report(self, config: Config, storage: Storage) -> str:
        return fetch_string(_report_opening, config.handle, storage, self)


class Phase(enum.IntEnum):
    FORWARD = 0
    BACKWARD = 1
    UPDATE = 2


class Window(Structure):
    c_name = "report_window"
    _fields_ = (
        ("loss_sum", c_double),
        ("n_losses", c_double),
        ("phase_s", c_double * len(Phase)),
        ("started_s", c_double),
        ("first_update", c_int64),
        ("first_sample", c_int64),
    )

    def report(self, ledger: Ledger, now_s: float, lr: float, peak_bytes: int) -> tuple[str, str]:
        """A line for people and one of JSON; the window starts afresh."""
        line, record = c_void_p(), c_void_p()
        _report_progress(ledger.config.handle, ledger, self, now_s, lr, peak_bytes, line, record)
        return take_string(line), take_string(record)


def compare_descriptions(first: tuple[str, str], second: tuple[str, str], advice: str) -> None:
    """Each is a description and its owner."""
    _compare(*map(encode, (*first, *second, advice)))


def listen_for_stop() -> bool:
    """Whether a signal has asked this process to stop."""
    return bool(_listen_for_stop(_GRACE_MS))


heed_stop = Function("muster_stop_heed", None)
_listen_for_stop = Function("muster_stop_listen", c_bool, c_int64)
_IDENTITY, _LEDGER, _CONFIG = POINTER(Identity), POINTER(Ledger), c_void_p
_read_identity = Fallible("muster_identity_read", _IDENTITY)
_choose_gpu = Fallible("muster_identity_choose_gpu", _IDENTITY, c_int64, c_bool, result=c_int64)
_compare = Fallible("muster_descriptions_compare", *[c_char_p] * 5)
_start = Function("muster_ledger_start", None, _LEDGER, _CONFIG)
_resume = Function("muster_ledger_resume", None, _LEDGER, _CONFIG, _LEDGER, c_bool)
_is_boundary = Function("muster_ledger_is_boundary", c_bool, _LEDGER, _CONFIG)
_weigh_loss = Function("muster_ledger_weigh_loss", c_double, _LEDGER, _CONFIG, c_bool)
_end_micro_step = Function("muster_ledger_end_micro_step", None, _LEDGER, _CONFIG)
_judge = Fallible("muster_ledger_judge", _LEDGER, _CONFIG, c_double)
_report_is_due = Function("muster_report_is_due", c_bool, _CONFIG, _LEDGER)
_report_skip = Fallible("muster_report_skip", _CONFIG, _LEDGER, OUT, OUT)
_report_opening = Fallible(
    "muster_report_opening", _CONFIG, POINTER(Storage), POINTER(Opening), OUT
)
_report_progress = Fallible(
    "muster_report_progress", _CONFIG, _LEDGER, POINTER(Window), *[c_double] * 2, c_int64, OUT, OUT
)
