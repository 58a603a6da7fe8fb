"""The kernels: include/muster.h and src/kernel. Every tensor is checked here before C sees it."""

import array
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
_spare = Function("muster_memory_spare", c_int64, c_int64)
_place = Function("muster_memory_place", c_int64, c_void_p, c_int64)
trim_memory = Function("muster_memory_trim", None)
keep_little_memory = Function("muster_memory_keep_little", None)

_FP32 = TYPES[:1]
_PLAIN = (Tensor, torch.nn.Parameter)


def _accepts(tensor: Tensor, shape: torch.Size, types: Sequence[torch.dtype]) -> bool:
    """Whether C may treat the tensor as an array. A subclass may have no memory of its own, and
    offloading tools shrink the storage under a plain one."""
    return (
        type(tensor) in _PLAIN
        and tensor.is_cpu
        and tensor.dtype in types
        and tensor.layout is torch.strided
        and tensor.shape == shape
        and tensor.is_contiguous()
        and not tensor.is_neg()
        and tensor.untyped_storage().nbytes()
        >= tensor.nbytes + tensor.storage_offset() * tensor.itemsize * (tensor.nbytes > 0)
    )


def accepts(span: Span) -> bool:
    shape = span.weights.shape
    arrays = (span.weights, *span.state)
    return _accepts(span.grads, shape, TYPES) and all(_accepts(a, shape, _FP32) for a in arrays)


def _address(tensor: Tensor, shape: torch.Size, types: Sequence[torch.dtype] = _FP32) -> int:
    if not _accepts(tensor, shape, types):
        raise Error(
            f"the kernels need contiguous {' or '.join(map(str, types))} of shape {tuple(shape)} "
            f"in host memory, not this {type(tensor).__name__}: {tuple(tensor.shape)} "
            f"{tensor.dtype} ({tensor.layout}) on {tensor.device}"
        )
    return tensor.data_ptr()


def _pack(span: Span) -> bytes:
    weights, grads, state, group, copy = span
    shape = weights.shape
    return SPAN.pack(
        weights.numel(),
        _address(weights, shape),
        _address(state[0], shape) if state else 0,
        _address(state[1], shape) if len(state) > 1 else 0,
        _address(grads, shape, TYPES),
        0 if copy is None else _address(copy, shape, TYPES[1:]),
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


class Template:
    """Checked spans without their gradients, so that a later step need check only those."""

    _GRADS_COLUMN = slice(4, None, SPAN.size // 8)

    def __init__(self, checked: HostSpans) -> None:
        self._words = array.array("q", checked._table[0])
        self._shapes = [span.grads.shape for span in checked.spans]
        self._types = [(span.grads.dtype,) for span in checked.spans]
        self._tensors = [tensor for span in checked.spans for tensor in (span.weights, *span.state)]
        self._addresses = list(map(Tensor.data_ptr, self._tensors))
        # Held, so that nothing else can come to have those addresses.
        self._storages = list(map(Tensor.untyped_storage, self._tensors))

    def try_step(self, grads: Sequence[Tensor], groups: Sequence[Group]) -> bool:
        """Does nothing, and returns False, if a tensor has moved or a gradient is unlike before."""
        if not (
            len(grads) == len(self._shapes)
            and all(map(_accepts, grads, self._shapes, self._types))
            and list(map(Tensor.data_ptr, self._tensors)) == self._addresses
            and all(map(Tensor.is_contiguous, self._tensors))
        ):
            return False
        self._words[self._GRADS_COLUMN] = array.array("q", map(Tensor.data_ptr, grads))
        _step(self._words.tobytes(), len(grads), *_table(groups), 1.0)
        return True


def check_groups(groups: Sequence[Group]) -> None:
    """A step over no spans, so that C's ranges are the only ones, whoever is to use the groups."""
    HostSpans([]).step(groups)


def sum_squares(arrays: Sequence[Tensor]) -> float:
    """Finite exactly when every element is."""
    table = b"".join(
        SPAN.pack(a.numel(), 0, 0, 0, _address(a, a.shape, TYPES), 0, TYPES.index(a.dtype), 0, 0)
        for a in arrays
    )
    total = c_double()
    _measure(table, len(arrays), total)
    return total.value


def cast(source: Tensor, destination: Tensor) -> None:
    _cast(
        _address(source, source.shape, TYPES),
        TYPES.index(source.dtype),
        _address(destination, source.shape, TYPES),
        TYPES.index(destination.dtype),
        source.numel(),
    )


def allocate(n_elems: int, dtype: torch.dtype) -> Tensor:
    """Uninitialised host memory, placed as src/base/memory.h says."""
    n_bytes = n_elems * dtype.itemsize
    block = torch.empty(n_elems + _spare(n_bytes) // dtype.itemsize, dtype=dtype, device="cpu")
    return block.narrow(0, _place(block.data_ptr(), n_bytes) // dtype.itemsize, n_elems)


def ask_for_huge_pages(array: Tensor) -> None:
    """For fresh memory that cannot be placed: they take far fewer faults to fill."""
    _place(array.data_ptr(), array.nbytes)
