"""Optimizer state on disk: src/disk/disk.h, which states the contract."""

import os
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_bool, c_char_p, c_double, c_int64, c_void_p
from typing import NamedTuple

from torch import Tensor

from muster.native.kernels import SPAN, Group, _address, _table
from muster.native.library import OUT, TYPES, Error, Fallible, Function, create, encode

# An array is this, or a moment's index.
MASTERS = -1


class _Options(Structure):
    c_name = "disk_options"
    _fields_ = (("n_moments", c_int64), ("has_masters", c_bool), ("is_buffered", c_bool))


class DiskSpan(NamedTuple):
    """Host tensors of one shape. ``weights`` gets the new weights. With the masters on disk it is
    of any type, and may be ``grads`` itself; otherwise it is fp32, and is the masters."""

    weights: Tensor
    grads: Tensor
    group: int


_BUCKET, _SUMS = (c_void_p, c_int64, POINTER(Group), c_int64), POINTER(c_double)
_PART = (c_void_p, c_int64, c_int64, c_int64, c_int64, c_void_p)
_window_bytes = Function("muster_disk_window_bytes", c_int64, c_int64, c_int64)
_file_bytes = Function("muster_disk_file_bytes", c_int64, c_int64, c_int64)
_create = Fallible(
    "muster_disk_create", c_char_p, POINTER(_Options), c_char_p, POINTER(c_int64), c_int64, OUT
)
_free = Function("muster_disk_free", None, c_void_p)
_is_direct = Function("muster_disk_is_direct", c_bool, c_void_p)
_prefetch = Fallible("muster_disk_prefetch", c_void_p)
_drain = Fallible("muster_disk_drain", c_void_p)
_step = Fallible("muster_disk_step", *_BUCKET, c_double)
_lamb_measure = Fallible("muster_disk_lamb_measure", *_BUCKET, c_double, _SUMS)
_lamb_apply = Fallible("muster_disk_lamb_apply", *_BUCKET, _SUMS)
_read = Fallible("muster_disk_read", *_PART)
_write = Fallible("muster_disk_write", *_PART)
_fill = Fallible("muster_disk_fill", c_void_p, c_int64, c_double)


def _pack(span: DiskSpan, has_masters: bool) -> bytes:
    weights, grads, group = span
    address = _address(weights, weights.shape, TYPES if has_masters else TYPES[:1])
    return SPAN.pack(
        weights.numel(),
        0 if has_masters else address,
        0,
        0,
        _address(grads, weights.shape, TYPES),
        address if has_masters else 0,
        TYPES.index(grads.dtype),
        TYPES.index(weights.dtype),
        group,
    )


class DiskState:
    """``n_moments`` moments of every span, and its masters if ``has_masters``, all zero at first.
    It keeps the spans' tensors alive, and its file goes when it does."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        buckets: Sequence[Sequence[DiskSpan]],
        n_moments: int,
        has_masters: bool,
        is_buffered: bool = False,
    ) -> None:
        self._spans = [span for bucket in buckets for span in bucket]
        self._sizes = [len(bucket) for bucket in buckets]
        self._handle = create(
            self,
            _create,
            _free,
            encode(os.fspath(folder)),
            _Options(n_moments, has_masters, is_buffered),
            b"".join(_pack(span, has_masters) for span in self._spans),
            (c_int64 * len(buckets))(*self._sizes),
            len(buckets),
        )
        shape = sum(span.weights.numel() for span in self._spans), n_moments + has_masters
        self.window_bytes: int = _window_bytes(*shape)
        self.file_bytes: int = _file_bytes(*shape)

    @property
    def is_direct(self) -> bool:
        return bool(_is_direct(self._handle))

    def prefetch(self) -> None:
        """A hint that an update is coming."""
        _prefetch(self._handle)

    def drain(self) -> None:
        """Waits for the writes that an update has left behind."""
        _drain(self._handle)

    def step(self, bucket: int, groups: Sequence[Group], grad_scale: float = 1.0) -> None:
        _step(self._handle, bucket, *_table(groups), grad_scale)

    def lamb_measure(
        self, bucket: int, groups: Sequence[Group], grad_scale: float = 1.0
    ) -> list[float]:
        """Updates the moments. Returns each span's squared norms of its weights and its update."""
        sums = (c_double * (2 * self._sizes[bucket]))()
        _lamb_measure(self._handle, bucket, *_table(groups), grad_scale, sums)
        return list(sums)

    def lamb_apply(self, bucket: int, groups: Sequence[Group], sums: Sequence[float]) -> None:
        """Updates the weights, given those norms for each span's whole tensor."""
        if len(sums) != 2 * self._sizes[bucket]:
            raise Error(f"bucket {bucket} needs {2 * self._sizes[bucket]} sums, not {len(sums)}")
        _lamb_apply(self._handle, bucket, *_table(groups), (c_double * len(sums))(*sums))

    def read(self, span: int, array: int, out: Tensor, start: int = 0) -> Tensor:
        """Fills ``out``, fp32 in host memory, from the span's element ``start`` on. Spans count
        across all buckets."""
        _read(self._handle, span, array, start, out.numel(), _address(out, out.shape))
        return out

    def write(self, span: int, array: int, values: Tensor, start: int = 0) -> None:
        """The reverse of ``read``. New masters do not reach the span's ``weights``."""
        _write(self._handle, span, array, start, values.numel(), _address(values, values.shape))

    def fill(self, array: int, value: float) -> None:
        """In every span."""
        _fill(self._handle, array, value)
