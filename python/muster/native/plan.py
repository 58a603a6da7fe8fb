"""Storage, layout and the sequencer: src/plan, whose headers define the words."""

import ctypes
import enum
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int, c_int64, c_void_p
from typing import Any, TypeVar

import torch

from muster.native.config import Config
from muster.native.library import OUT, TYPES, Fallible, Function, counts, create, integers, strings

T = TypeVar("T")

RESIDENT = -1


class Storage(Structure):
    c_name = "storage_plan"
    _fields_ = (
        *((name, c_int) for name in ("weight_type", "accumulation_type", "communication_type")),
        *((name, c_bool) for name in ("casts_model", "is_offloaded", "offloads_weights")),
        *((name, c_bool) for name in ("is_on_disk", "has_homes")),
    )

    @property
    def weight_dtype(self) -> torch.dtype:
        return TYPES[int(self.weight_type)]

    def fit_division(self, config: Config, is_pipeline: bool) -> None:
        _fit_division(config.handle, is_pipeline, self)


class Range(Structure):
    c_name = "layout_range"
    _fields_ = counts("first count")

    def of(self, items: list[T]) -> list[T]:
        return items[self.first : self.first + self.count]


class Slab(Structure):
    c_name = "layout_slab"
    _fields_ = (*counts("n_elems block"), ("params", Range), ("buckets", Range))


class Param(Structure):
    c_name = "layout_param"
    _fields_ = (*counts("slab offset n_elems"), ("pieces", Range))


class Bucket(Structure):
    c_name = "layout_bucket"
    _fields_ = (
        *counts("slab offset n_elems shard_offset shard_elems"),
        ("pieces", Range),
        ("spans", Range),
    )

    def shard_of(self, whole: torch.Tensor) -> torch.Tensor:
        return whole.narrow(0, self.shard_offset, self.shard_elems)


class Part(Structure):
    c_name = "layout_part"
    _fields_ = counts("param param_offset bucket offset n_elems")

    def within(self, arrays: Sequence[torch.Tensor]) -> torch.Tensor:
        """A piece among whole buckets, or a span among shards."""
        array: torch.Tensor = arrays[self.bucket]
        return array.narrow(0, self.offset, self.n_elems)

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        """This part of a tensor shaped like its parameter."""
        return tensor.reshape(-1).narrow(0, self.param_offset, self.n_elems)


class _Tables(Structure):
    c_name = "muster_layout"
    _fields_ = (
        *counts("n_shards max_bucket_elems n_slabs n_params n_buckets n_pieces n_spans"),
        ("slabs", POINTER(Slab)),
        ("params", POINTER(Param)),
        ("buckets", POINTER(Bucket)),
        ("pieces", POINTER(Part)),
        ("spans", POINTER(Part)),
    )


class Event(enum.IntEnum):
    BEGIN = 0
    GRADIENT = 1
    END = 2
    SETTLE = 3
    REPEAT = 4
    UPDATE = 5
    SKIP = 6
    DISCARD = 7
    DUE = 8
    RESUME = 9


class Op(enum.IntEnum):
    COPY = 0
    ZERO = 1
    REDUCE = 2
    FOLD = 3
    RELEASE = 4
    UPDATE = 5
    GATHER = 6
    JOIN = 7


class Instruction(Structure):
    c_name = "instruction"
    _fields_ = (
        ("op", c_int),
        ("at_home", c_bool),
        ("adds", c_bool),
        *counts("bucket slot piece offset n_elems"),
    )


_NAMES, _INTEGERS = POINTER(c_char_p), POINTER(c_int64)
_plan = Fallible("muster_storage_plan", c_void_p, c_bool, _NAMES, _NAMES, c_int64, POINTER(Storage))
_fit_division = Fallible("muster_storage_fit_division", c_void_p, c_bool, POINTER(Storage))
_create_layout = Fallible("muster_layout_create", c_void_p, c_int64, *[_INTEGERS] * 2, c_int64, OUT)
_free_layout = Function("muster_layout_free", None, c_void_p)
_create_sequencer = Fallible("muster_sequencer_create", c_void_p, c_bool, c_bool, OUT)
_free_sequencer = Function("muster_sequencer_free", None, c_void_p)
_advance = Fallible("muster_sequencer_advance", c_void_p, c_int, c_int64, result=c_int64)
_instructions = Function("muster_sequencer_instructions", POINTER(Instruction), c_void_p)
_is_late = Function("muster_sequencer_is_late", c_bool, c_void_p)
_claim = Function("muster_sequencer_claim", _INTEGERS, c_void_p)
_get_order = Function("muster_sequencer_get_order", None, c_void_p, _INTEGERS)
_set_order = Function("muster_sequencer_set_order", None, c_void_p, _INTEGERS, c_int64)


def plan_storage(config: Config, has_device: bool, dtypes: dict[str, torch.dtype]) -> Storage:
    types = [str(dtype).removeprefix("torch.") for dtype in dtypes.values()]
    storage = Storage()
    _plan(config.handle, has_device, strings(list(dtypes)), strings(types), len(dtypes), storage)
    return storage


def _copy(items: Any, count: int) -> list[Any]:
    return [type(item).from_buffer_copy(item) for item in items[:count]]


class Layout:
    def __init__(
        self, config: Config, rank: int, sizes: Sequence[int], blocks: Sequence[int] | None = None
    ) -> None:
        numbers = None if blocks is None else integers(blocks)
        arguments = config.handle, rank, integers(sizes), numbers, len(sizes)
        self.handle = create(self, _create_layout, _free_layout, *arguments)
        tables = ctypes.cast(self.handle, POINTER(_Tables)).contents
        self.n_shards: int = tables.n_shards
        self.max_bucket_elems: int = tables.max_bucket_elems
        self.slabs: list[Slab] = _copy(tables.slabs, tables.n_slabs)
        self.params: list[Param] = _copy(tables.params, tables.n_params)
        self.buckets: list[Bucket] = _copy(tables.buckets, tables.n_buckets)
        self.pieces: list[Part] = _copy(tables.pieces, tables.n_pieces)
        self.spans: list[Part] = _copy(tables.spans, tables.n_spans)
        self.shard_sizes: list[int] = [bucket.shard_elems for bucket in self.buckets]


class Sequencer:
    def __init__(self, layout: Layout, has_homes: bool, is_led: bool) -> None:
        self._layout = layout
        arguments = layout.handle, has_homes, is_led
        self._handle = create(self, _create_sequencer, _free_sequencer, *arguments)
        self._instructions = _instructions(self._handle)

    def advance(self, event: Event, argument: int = 0) -> Sequence[Instruction]:
        """What to do about an event. The next event overwrites the instructions."""
        found: list[Instruction] = self._instructions[: _advance(self._handle, event, argument)]
        return found

    def get_order(self) -> list[int]:
        order = integers([0] * len(self._layout.buckets))
        _get_order(self._handle, order)
        return list(order)

    def set_order(self, order: Sequence[int]) -> None:
        _set_order(self._handle, integers(order), len(order))

    def is_late(self) -> bool:
        return bool(_is_late(self._handle))

    def claims(self) -> "ctypes.Array[c_int64]":
        """C's own array, to be overwritten with the ranks' maxima."""
        array = c_int64 * (2 * len(self._layout.buckets))
        return ctypes.cast(_claim(self._handle), POINTER(array)).contents
