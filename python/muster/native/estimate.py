"""Whether a job's state fits in its hosts: src/estimate/budget.h."""

from collections.abc import Sequence
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int, c_int64, c_void_p, sizeof

from muster.native.config import Config
from muster.native.library import OUT, Fallible, Function, counts, fetch_string

_NAMES, _INTEGERS = POINTER(c_char_p), POINTER(c_int64)
_THIS_MACHINE = b""


class Job(Structure):
    c_name = "usage_job"
    _fields_ = (
        ("names", _NAMES),
        ("sizes", _INTEGERS),
        ("frozen_bytes", _INTEGERS),
        ("n_params", c_int64),
        ("leaves", _NAMES),
        *counts("n_leaves n_moments"),
        ("own_type", c_int),
        ("is_builtin", c_bool),
        ("has_device", c_bool),
    )


class _Record(Structure):
    c_name = "budget_record"
    _fields_ = (*counts("own_bytes returned_bytes n_limits"), ("ids", c_int64 * 8))


_record = Function("muster_budget_record", None, c_void_p, c_char_p, c_int64, _INTEGERS)
_judge = Fallible("muster_budget_judge", c_void_p, POINTER(Job), c_char_p, _INTEGERS, c_int64, OUT)


def take_record(config: Config, returned_bytes: int) -> list[int]:
    record = (c_int64 * (sizeof(_Record) // sizeof(c_int64)))()
    _record(config.handle, _THIS_MACHINE, returned_bytes, record)
    return list(record)


def judge(config: Config, job: Job, records: Sequence[int], rank: int) -> str:
    """Takes all ranks' records, end to end. Raises the refusal, or returns a warning or ""."""
    table = (c_int64 * len(records))(*records)
    return fetch_string(_judge, config.handle, job, _THIS_MACHINE, table, rank)
