"""Stage 3's decisions: src/plan/blocks.h and gatherer.h, which define the words."""

import enum
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int, c_int64, c_void_p

from muster.native.config import Config
from muster.native.library import (
    OUT,
    Fallible,
    Function,
    counts,
    create,
    fetch_string,
    integers,
    strings,
)
from muster.native.plan import Layout, Storage


class Choice(Structure):
    c_name = "block_choice"
    _fields_ = (*counts("block name_bytes"), ("is_whole", c_bool))


class Move(enum.IntEnum):
    ENTER = 0
    ENTER_PLAIN = 1
    LEAVE = 2
    TOUCH = 3
    REVISIT = 4
    BEGIN = 5
    END = 6
    ABORT = 7
    SETTLE = 8
    UNPIN = 9


class Task(enum.IntEnum):
    FETCH = 0
    SHOW = 1
    HIDE = 2
    EVICT = 3
    REDUCE = 4
    MIME_FETCH = 5
    MIME_REDUCE = 6
    CHECK = 7


class Order(Structure):
    c_name = "gatherer_order"
    _fields_ = (("op", c_int), ("subject", c_int64))


class _Slab(Structure):
    c_name = "gatherer_slab"
    _fields_ = (("n_elems", c_int64), ("is_trained", c_bool))


class _Answer(Structure):
    c_name = "gatherer_answer"
    _fields_ = (("orders", POINTER(Order)), *counts("n_orders site"))


_NAMES, _INTEGERS = POINTER(c_char_p), POINTER(c_int64)
_choose = Fallible(
    "muster_blocks_choose",
    *(c_void_p, POINTER(Storage), _NAMES, _INTEGERS, c_int64, _NAMES, c_int64, POINTER(Choice)),
)
_create = Fallible(
    "muster_gatherer_create",
    *(c_void_p, c_int64, POINTER(_Slab), c_int64, c_int64, _INTEGERS, c_int64, OUT),
)
_free = Function("muster_gatherer_free", None, c_void_p)
_advance = Fallible("muster_gatherer_advance", c_void_p, c_int, c_int64, POINTER(_Answer))
_describe = Fallible("muster_gatherer_describe", c_void_p, _NAMES, _NAMES, OUT)


def choose_blocks(
    config: Config, storage: Storage, sizes: dict[str, int], leaves: Sequence[str]
) -> list[Choice]:
    choices = (Choice * len(sizes))()
    params = strings(list(sizes)), integers(list(sizes.values())), len(sizes)
    _choose(config.handle, storage, *params, strings(leaves), len(leaves), choices)
    return list(choices)


class Gatherer:
    """Slabs count on through the layouts, of which the first n_trained hold trained weights.
    ``needs`` lists each block's slabs."""

    def __init__(
        self, config: Config, layouts: Sequence[Layout], n_trained: int, needs: list[list[int]]
    ) -> None:
        slabs = [
            _Slab(slab.n_elems, index < n_trained)
            for index, layout in enumerate(layouts)
            for slab in layout.slabs
        ]
        pairs = [n for block, own in enumerate(needs) for slab in own for n in (block, slab)]
        self._handle = create(
            *(self, _create, _free, config.handle),
            max(layout.max_bucket_elems for layout in layouts),
            *((_Slab * len(slabs))(*slabs), len(slabs)),
            *(len(needs), integers(pairs), len(pairs) // 2),
        )
        self._answer = _Answer()

    def advance(self, move: Move, subject: int) -> tuple[Sequence[Order], int]:
        """The orders, which the next move overwrites, and the site."""
        answer = self._answer
        _advance(self._handle, move, subject, answer)
        return answer.orders[: answer.n_orders] if answer.n_orders else (), answer.site

    def describe(self, blocks: Sequence[str], slabs: Sequence[str]) -> str:
        return fetch_string(_describe, self._handle, strings(blocks), strings(slabs))
