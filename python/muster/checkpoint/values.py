"""Python values as JSON and bytes, which come back exactly, and without running any code.

An array is a list. An object is ``{kind: content}``; docs/checkpoint-format.md lists the kinds.
"""

import argparse
import collections
import json
import math
import pathlib
import pickle
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from muster.checkpoint import unpickling
from muster.native.library import Error

_SEQUENCES = {"tuple": tuple, "set": set, "frozenset": frozenset, "size": torch.Size}
_MAPPINGS = {"dict": dict, "ordered": collections.OrderedDict, "counter": collections.Counter}
_STRINGS = {"path": pathlib.PosixPath, "pure_path": pathlib.PurePosixPath, "device": torch.device}
_BYTES = {"bytes": bytes, "bytearray": bytearray}
_KINDS = {t: k for table in (_SEQUENCES, _MAPPINGS, _STRINGS, _BYTES) for k, t in table.items()}
# Beyond this, a reader that has only doubles would round.
_LARGEST_PLAIN_INT = 2**53


def name_dtype(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _find_dtype(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise Error(f"this torch has no type {name!r}")
    return dtype


def is_dense(value: Any) -> bool:
    return (
        type(value) in (Tensor, torch.nn.Parameter)
        and value.layout is torch.strided
        and not (value.is_quantized or value.is_meta or value.is_nested)
    )


def pack(value: Any, place: str) -> tuple[bytes, list[str]]:
    """A line of JSON, then the bytes that it refers to; and the places that will need leave to be
    unpickled."""
    encoder = _Encoder()
    try:
        line = json.dumps(encoder.encode(value, place), separators=(",", ":"))
    except RecursionError:
        raise Error(f"{place} contains itself, or is nested too deeply to be saved") from None
    return f"{line}\n".encode() + encoder.data, encoder.pickled


def unpack(packed: bytes, place: str, allows_pickle: bool) -> Any:
    try:
        end = packed.index(b"\n")
        return _Decoder(memoryview(packed)[end + 1 :], allows_pickle).decode(
            json.loads(packed[:end])
        )
    except Exception as error:
        raise Error(f"cannot load {place}: {error}") from None


class _Encoder:
    def __init__(self) -> None:
        self.data = bytearray()
        self.pickled: list[str] = []

    def _put(self, data: bytes | bytearray) -> list[int]:
        self.data += data
        return [len(self.data) - len(data), len(self.data)]

    def encode(self, value: Any, place: str) -> Any:
        # By exact type, since a subclass would not come back as itself.
        cls, kind = type(value), _KINDS.get(type(value))
        if value is None or cls in (bool, str):
            return value
        if cls is int:
            return value if abs(value) <= _LARGEST_PLAIN_INT else {"int": hex(value)}
        if cls is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if cls is list or kind in _SEQUENCES:
            items = [self.encode(item, f"{place}[{i}]") for i, item in enumerate(value)]
            return {kind: items} if kind else items
        if kind in _MAPPINGS:
            pairs = ((pair, f"{place}[{pair[0]!r}]") for pair in value.items())
            return {kind: [[self.encode(half, inner) for half in pair] for pair, inner in pairs]}
        if kind:
            return {kind: str(value) if kind in _STRINGS else self._put(value)}
        return self._encode_object(value, place)

    def _encode_object(self, value: Any, place: str) -> Any:
        cls, numpy = type(value), sys.modules.get("numpy")
        if cls is argparse.Namespace:
            return {"namespace": self.encode(vars(value), place)}
        if cls is torch.dtype:
            return {"dtype": name_dtype(value)}
        if is_dense(value):
            data = bytearray(value.nbytes)
            if data:
                torch.frombuffer(data, dtype=value.dtype).view(value.shape).copy_(value.detach())
            return {"tensor": [name_dtype(value.dtype), list(value.shape), self._put(data)]}
        is_numpy = numpy and (cls is numpy.ndarray or isinstance(value, numpy.generic))
        if is_numpy and value.dtype.kind in "biufcmMSU" and value.itemsize:
            content = [value.dtype.str, list(value.shape), self._put(value.tobytes())]
            return {"ndarray" if cls.__name__ == "ndarray" else "numpy_scalar": content}
        what = f"{place}, of type {cls.__qualname__}"
        try:
            pickled = pickle.dumps(value, protocol=4)
        except Exception as error:
            raise Error(f"{what}, cannot be saved: {error}") from None
        try:
            unpickling.loads(pickled, allows_all=False)
        except Exception:
            self.pickled.append(what)
        return {"pickle": [what, self._put(pickled)]}


class _Decoder:
    def __init__(self, data: memoryview, allows_pickle: bool) -> None:
        self._data = data
        self._allows_pickle = allows_pickle

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](self.decode(content))
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](dict(self.decode(content)))
        if kind in _STRINGS:
            return _STRINGS[kind](content)
        if kind in _BYTES:
            return _BYTES[kind](self._get(content))
        if kind not in _OTHERS:
            raise Error(f"it holds a value of the kind {kind!r}, which needs a newer muster")
        return _OTHERS[kind](self, content)

    def _get(self, extent: list[int]) -> bytearray:
        return bytearray(self._data[extent[0] : extent[1]])

    def _tensor(self, dtype: str, shape: list[int], extent: list[int]) -> Tensor:
        if not (data := self._get(extent)):
            return torch.empty(0, dtype=_find_dtype(dtype), device="cpu").view(shape)
        return torch.frombuffer(data, dtype=_find_dtype(dtype)).view(shape).clone()

    def _array(self, dtype: str, shape: list[int], extent: list[int]) -> Any:
        import numpy

        return numpy.frombuffer(self._get(extent), dtype).reshape(shape)

    def _unpickle(self, what: str, extent: list[int]) -> Any:
        try:
            return unpickling.loads(self._get(extent), self._allows_pickle)
        except Error as error:
            raise Error(f"{ascii(what)[1:-1]}, is pickled: {error}") from None


_OTHERS: dict[str, Callable[[_Decoder, Any], Any]] = {
    "int": lambda _, content: int(content, 16),
    "float": lambda _, content: float(content),
    "dtype": lambda _, content: _find_dtype(content),
    "namespace": lambda self, content: argparse.Namespace(**self.decode(content)),
    "tensor": lambda self, content: self._tensor(*content),
    "ndarray": lambda self, content: self._array(*content),
    "numpy_scalar": lambda self, content: self._array(*content)[()],
    "pickle": lambda self, content: self._unpickle(*content),
}
