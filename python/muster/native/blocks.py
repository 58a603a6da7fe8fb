"""Optimizer state in 8 bits: src/store/blocks.h."""

from ctypes import POINTER, Structure, c_int64, c_void_p
from dataclasses import dataclass

import torch
from torch import Tensor

from muster.native.library import Error, Function

_BLOCK_ELEMS = _N_CODES = 256


class _Array(Structure):
    c_name = "block_array"
    _fields_ = (("codes", c_void_p), ("scales", c_void_p), ("map", c_void_p))


_decode = Function("muster_blocks_decode", None, POINTER(_Array), c_int64, c_int64, c_void_p)
_encode = Function("muster_blocks_encode", None, POINTER(_Array), c_int64, c_void_p)


def _on_host(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.detach().to("cpu", dtype).contiguous()


@dataclass(frozen=True)
class Coded:
    """Reads like a flat fp32 tensor. Its own may be on any device."""

    codes: Tensor
    scales: Tensor
    map: Tensor

    def __post_init__(self) -> None:
        if self.scales.numel() != -(-len(self) // _BLOCK_ELEMS) or self.map.numel() != _N_CODES:
            raise Error(
                f"8-bit state of {len(self)} elements has {self.scales.numel()} scales, and not "
                f"one for every {_BLOCK_ELEMS}"
            )

    def __len__(self) -> int:
        return self.codes.numel()

    def _fetch(self) -> tuple[Tensor, ...]:
        floats = (_on_host(part, torch.float32) for part in (self.scales, self.map))
        return _on_host(self.codes, torch.uint8), *floats

    def __getitem__(self, elems: slice) -> Tensor:
        parts, span = self._fetch(), range(len(self))[elems]
        values = torch.empty(len(span), dtype=torch.float32, device="cpu")
        _decode(_Array(*map(Tensor.data_ptr, parts)), span.start, len(span), values.data_ptr())
        return values

    def read(self) -> Tensor:
        return self[:]

    def write(self, values: Tensor) -> None:
        parts, values = self._fetch(), _on_host(values, torch.float32).view(len(self))
        _encode(_Array(*map(Tensor.data_ptr, parts)), len(self), values.data_ptr())
        self.codes.copy_(parts[0])
        self.scales.copy_(parts[1])
