"""What one part hands to the next: a tensor, or a tuple of tensors, numbers and Nones."""

import enum
import struct
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from muster.native.library import Error
from muster.native.store import DTYPES

HEADER_WORDS = 256
_DTYPES = list(DTYPES.values())


class _Kind(enum.IntEnum):
    LOST = 0  # an earlier stage has failed
    SINGLE = 1
    TUPLE = 2
    NONE = 3
    BOOL = 4
    INT = 5
    FLOAT = 6
    TENSOR = 7


def _describe(item: Any) -> list[int]:
    if item is None:
        return [_Kind.NONE]
    if isinstance(item, int):
        return [_Kind.BOOL if isinstance(item, bool) else _Kind.INT, item]
    if isinstance(item, float):
        return [_Kind.FLOAT, *struct.unpack("q", struct.pack("d", item))]
    if isinstance(item, Tensor) and item.layout is torch.strided and item.dtype in _DTYPES:
        facts = _DTYPES.index(item.dtype), item.requires_grad, item.dim()
        return [_Kind.TENSOR, *facts, *item.shape]
    found = f"{item.layout} {item.dtype}" if isinstance(item, Tensor) else type(item).__name__
    raise Error(
        f"its result holds a {found}, which cannot go to another stage; return a dense tensor, or "
        "a flat tuple of such tensors, numbers and None"
    )


class _Arrival(torch.autograd.Function):
    """A received tensor as the start of a graph. Unlike a leaf, it may be changed in place."""

    @staticmethod
    def forward(ctx: Any, _anchor: Tensor, box: list[Tensor]) -> Tensor:
        ctx.box = box
        return box.pop()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, None]:
        ctx.box.append(grads[0] + ctx.box.pop() if ctx.box else grads[0])
        return None, None


class Parcel:
    """``tensors`` travel after ``header``, from which the receiver has made room for them."""

    def __init__(self, header: list[int], tensors: list[Tensor]) -> None:
        self.header = header
        self.tensors = tensors
        self.is_lost = header[0] == _Kind.LOST
        self._wanted: list[tuple[list[Tensor], torch.Size, torch.dtype, torch.device]] = []

    @staticmethod
    def lost() -> "Parcel":
        return Parcel([_Kind.LOST, 0], [])

    @staticmethod
    def pack(value: Any, device: torch.device) -> "Parcel":
        is_tuple = isinstance(value, tuple | list)
        items = value if is_tuple else [value]
        header = [_Kind.TUPLE if is_tuple else _Kind.SINGLE, len(items)]
        header += (int(word) for item in items for word in _describe(item))
        if len(header) > HEADER_WORDS or not all(abs(word + 0.5) < 2**63 for word in header):
            raise Error(f"its result of {len(items)} items is more than a header can describe")
        return Parcel(header, [item.to(device) for item in items if isinstance(item, Tensor)])

    @staticmethod
    def make_room(header: list[int], device: torch.device) -> "Parcel":
        specs = (item for item in _read(header) if isinstance(item, tuple))
        tensors = [torch.empty(shape, dtype=dtype, device=device) for dtype, _, shape in specs]
        return Parcel(header, tensors)

    def unpack(self) -> Any:
        """Once the tensors have arrived. The parcel then keeps only what their gradients need."""
        tensors, self.tensors = iter(self.tensors), []
        items = [
            self._admit(next(tensors).detach(), item[1]) if isinstance(item, tuple) else item
            for item in _read(self.header)
        ]
        return tuple(items) if self.header[0] == _Kind.TUPLE else next(iter(items), None)

    def _admit(self, tensor: Tensor, needs_grad: bool) -> Tensor:
        if not needs_grad:
            return tensor
        box = [tensor]
        self._wanted.append((box, tensor.shape, tensor.dtype, tensor.device))
        anchor = tensor.new_empty(0).requires_grad_()
        admitted: Tensor = _Arrival.apply(anchor, box)
        return admitted

    def collect_grads(self) -> list[Tensor]:
        """One for each tensor that needs one. Its sender expects it whether it was used or not."""
        return [
            box.pop() if box else torch.zeros(shape, dtype=dtype, device=device)
            for box, shape, dtype, device in self._wanted
        ]

    def describe(self) -> str:
        return ", ".join(
            f"{str(item[0]).removeprefix('torch.')}{item[2]}" if type(item) is tuple else repr(item)
            for item in _read(self.header)
        )


def _read(header: list[int]) -> Iterator[Any]:
    """A tensor comes as its type, whether it needs a gradient, and its shape."""
    words = iter(header[2:])
    for _ in range(header[1]):
        kind = next(words)
        if kind == _Kind.TENSOR:
            dtype, needs_grad = _DTYPES[next(words)], bool(next(words))
            yield dtype, needs_grad, [next(words) for _ in range(next(words))]
        elif kind == _Kind.FLOAT:
            yield struct.unpack("d", struct.pack("q", next(words)))[0]
        else:
            yield None if kind == _Kind.NONE else (bool if kind == _Kind.BOOL else int)(next(words))
