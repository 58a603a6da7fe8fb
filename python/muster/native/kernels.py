"""The kernels: include/muster.h and src/kernel. Every tensor is checked here before C sees it."""

import enum
import struct
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_char_p, c_double, c_int, c_int64, c_uint32, c_void_p
from typing import NamedTuple

import torch
from torch import Tensor

from muster.native.library import TYPES, Error, Fallible, Function


class Rule(enum.IntEnum):
    ADAM = 0
    ADAGRAD = 1
    LION = 2
    LAMB = 3
    SGD = 4


class Flag(enum.IntEnum):
    DECOUPLED_DECAY = 1
    NO_BIAS_CORRECTION = 2
    NESTEROV = 4
    MAXIMIZE = 8


class Group(Structure):
    c_name = "muster_group"
    _fields_ = (
        ("rule", c_int),
        ("flags", c_uint32),
        ("step", c_int64),
        *((name, c_double) for name in ("lr", "weight_decay", "beta1", "beta2", "eps")),
        *((name, c_double) for name in ("momentum", "dampening", "lr_decay")),
        *((name, c_double) for name in ("min_trust", "max_trust")),
    )


class Span(NamedTuple):
    """Tensors of one shape, and the index of the Group that updates them."""

    weights: Tensor
    grads: Tensor
    state: Sequence[Tensor]
    group: int
    copy: Tensor | None = None


# muster_span. Packing is several times faster than a ctypes structure, which many spans notice.
SPAN = struct.Struct("q5P2iq")

_SPANS, _GROUPS, _SUMS = (c_char_p, c_int64), (POINTER(Group), c_int64), POINTER(c_double)
_step = Fallible("muster_optimizer_step", *_SPANS, *_GROUPS, c_double)
_measure = Fallible("muster_gradient_measure", *_SPANS, _SUMS)
_lamb_measure = Fallible("muster_lamb_measure", *_SPANS, *_GROUPS, c_double, _SUMS)
_lamb_apply = Fallible("muster_lamb_apply", *_SPANS, *_GROUPS, _SUMS)
_cast = Fallible("muster_array_cast", c_void_p, c_int, c_void_p, c_int, c_int64)
_advise = Function("muster_memory_advise", None, c_void_p, c_int64)

_FP32 = TYPES[:1]
_PLAIN = (Tensor, torch.nn.Parameter)


def accepts(tensor: Tensor, n_elems: int, types: Sequence[torch.dtype] = _FP32) -> bool:
    """Whether C may treat the tensor as an array. A subclass may have no memory of its own."""
    return (
        type(tensor) in _PLAIN
        and tensor.is_cpu
        and tensor.dtype in types
        and tensor.layout is torch.strided
        and tensor.is_contiguous()
        and tensor.numel() == n_elems
        and not tensor.is_neg()
    )


def _address(tensor: Tensor, n_elems: int, types: Sequence[torch.dtype] = _FP32) -> int:
    if not accepts(tensor, n_elems, types):
        raise Error(
            f"the kernels need {n_elems} contiguous elements of {' or '.join(map(str, types))} in "
            f"host memory, not a {type(tensor).__name__} of {tensor.numel()} {tensor.dtype} "
            f"({tensor.layout}) on {tensor.device}"
        )
    return tensor.data_ptr()


def _pack(span: Span) -> bytes:
    weights, grads, state, group, copy = span
    n_elems = weights.numel()
    return SPAN.pack(
        n_elems,
        _address(weights, n_elems),
        _address(state[0], n_elems) if state else 0,
        _address(state[1], n_elems) if len(state) > 1 else 0,
        _address(grads, n_elems, TYPES),
        0 if copy is None else _address(copy, n_elems, TYPES[1:]),
        TYPES.index(grads.dtype),
        0 if copy is None else TYPES.index(copy.dtype),
        group,
    )


def _table(groups: Sequence[Group]) -> tuple[object, int]:
    return (Group * len(groups))(*groups), len(groups)


class HostSpans:
    """Spans in host memory, checked once and updated in one call. It keeps their tensors alive."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        self._table = b"".join(map(_pack, spans)), len(spans)

    def step(self, groups: Sequence[Group], grad_scale: float = 1.0) -> None:
        _step(*self._table, *_table(groups), grad_scale)

    def lamb_measure(self, groups: Sequence[Group], grad_scale: float = 1.0) -> list[float]:
        """Updates the moments. Returns each span's squared norms of its weights and its update."""
        sums = (c_double * (2 * len(self.spans)))()
        _lamb_measure(*self._table, *_table(groups), grad_scale, sums)
        return list(sums)

    def lamb_apply(self, groups: Sequence[Group], sums: Sequence[float]) -> None:
        """Updates the weights, given those norms for each span's whole tensor."""
        _lamb_apply(*self._table, *_table(groups), (c_double * (2 * len(self.spans)))(*sums))


def sum_squares(arrays: Sequence[Tensor]) -> float:
    """Finite exactly when every element is."""
    table = b"".join(
        SPAN.pack(a.numel(), 0, 0, 0, _address(a, a.numel(), TYPES), 0, TYPES.index(a.dtype), 0, 0)
        for a in arrays
    )
    total = c_double()
    _measure(table, len(arrays), total)
    return total.value


def cast(source: Tensor, destination: Tensor) -> None:
    n_elems = source.numel()
    _cast(
        _address(source, n_elems, TYPES),
        TYPES.index(source.dtype),
        _address(destination, n_elems, TYPES),
        TYPES.index(destination.dtype),
        n_elems,
    )


def allocate(n_elems: int, dtype: torch.dtype) -> Tensor:
    """Uninitialised host memory, in huge pages where the kernel has them."""
    array = torch.empty(n_elems, dtype=dtype, device="cpu")
    _advise(_address(array, n_elems, TYPES), array.nbytes)
    return array
