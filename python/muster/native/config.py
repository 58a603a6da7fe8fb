"""The checked configuration: src/config/config.h and schedule.h."""

import json
import os
from collections.abc import Mapping
from ctypes import POINTER, Structure, c_char_p, c_double, c_int, c_int64, c_void_p
from dataclasses import dataclass, fields
from typing import Any

from muster.native.library import OUT, Error, Fallible, Function, create, encode, fetch_string

Source = str | os.PathLike[str] | Mapping[str, Any]

_FROM_ARGUMENT, _FROM_DICT, _STANDS_IN = range(3)


class SchedulePoint(Structure):
    c_name = "schedule_point"
    _fields_ = (("lr", c_double), ("beta1", c_double), ("beta2", c_double))


_load = Fallible("muster_config_load", c_int, c_char_p, c_int64, OUT)
_load_draft = Fallible("muster_config_load_draft", c_int, c_char_p, c_int64, OUT)
_free = Function("muster_config_free", None, c_void_p)
_export = Fallible("muster_config_export", c_void_p, OUT)
_describe = Fallible("muster_config_describe", c_void_p, OUT)
_evaluate = Fallible(
    "muster_schedule_evaluate", c_void_p, *[c_int64] * 3, c_double, POINTER(SchedulePoint)
)


@dataclass(frozen=True, slots=True)
class Settings:
    """What Python acts on. muster_config documents the fields."""

    total_batch: int
    micro_batch: int
    n_accumulation_steps: int
    casts_inputs: bool
    precision: str
    stage: int
    disk_folder: str | None
    offloads_params: bool
    gathers_on_save: bool
    persistence_elems: int
    leaf_classes: list[str]
    leaf_names: list[str]
    leaf_suffixes: list[str]
    allows_untested_optimizer: bool
    optimizer_class: str | None
    optimizer_is_builtin: bool
    optimizer_arguments: dict[str, Any]
    optimizer_place: str
    has_schedule: bool
    scheduler_class: str | None
    scheduler_arguments: dict[str, Any]
    scheduler_place: str
    schedule: str
    recompute_interval: int
    loader_drops_last: bool
    report_file: str | None
    checks_memory: bool
    logs_to_files: bool
    wandb_arguments: dict[str, Any] | None
    max_grad_norm: float
    steps_per_print: int
    offloads_optimizer: bool
    scales_dynamically: bool
    warnings: str
    document: dict[str, Any]


def _simplify(value: object) -> object:
    """Stands in for the values of a dict that JSON has no word for."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value)


def _spell(source: Source) -> tuple[int, str]:
    if isinstance(source, str | os.PathLike):
        return _FROM_ARGUMENT, os.fsdecode(source)
    if not isinstance(source, Mapping):
        raise Error(f"config is of type {type(source).__name__}; give a path or a dict")
    try:
        return _FROM_DICT, json.dumps(source, default=_simplify)
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(f"config: the dict cannot be read as JSON: {error}") from None


class Config:
    """``stands_in`` is for a project that was written for DeepSpeed."""

    def __init__(self, load: Fallible, source: Source, n_ranks: int, stands_in: bool) -> None:
        kind, text = _spell(source)
        kind |= _STANDS_IN * stands_in
        self.handle = create(self, load, _free, kind, encode(text), n_ranks)
        exported = json.loads(fetch_string(_export, self.handle))
        self.settings = Settings(*(exported[field.name] for field in fields(Settings)))

    @classmethod
    def load(cls, source: Source, n_ranks: int, stands_in: bool = False) -> "Config":
        return cls(_load, source, n_ranks, stands_in)

    @classmethod
    def load_draft(cls, source: Source, n_ranks: int, stands_in: bool = False) -> "Config":
        """For use before a client has filled in the batch, the optimizer and the scheduler."""
        return cls(_load_draft, source, n_ranks, stands_in)

    def describe(self) -> str:
        return fetch_string(_describe, self.handle)

    def schedule_point(self, update: int, group: int, n_groups: int, lr: float) -> SchedulePoint:
        point = SchedulePoint()
        _evaluate(self.handle, update, group, n_groups, lr, point)
        return point
