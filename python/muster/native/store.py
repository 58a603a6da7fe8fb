"""Checkpoints on disk: src/store, whose save.h and load.h give the order of the calls.

Tensors given to C are contiguous and in host memory. Every call releases the GIL.
"""

import ctypes
import enum
import json
import math
import os
from collections.abc import Mapping, Sequence
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int, c_int64, c_void_p
from dataclasses import dataclass

import torch

from muster.native.library import (
    OUT,
    Error,
    Fallible,
    Function,
    counts,
    create,
    encode,
    fetch_string,
    strings,
)

Folder = str | os.PathLike[str]

_TORCH_NAMES = {
    "F32": "float32",
    "BF16": "bfloat16",
    "F16": "float16",
    "F64": "float64",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "C64": "complex64",
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
}
# Those that this version of torch has.
DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, known) for name, known in _TORCH_NAMES.items() if hasattr(torch, known)
}
_DTYPE_NAMES = {dtype: name.encode() for name, dtype in DTYPES.items()}


class Role(enum.IntEnum):
    WEIGHT = 0
    FROZEN = 1
    BUFFER = 2
    OPTIMIZER = 3  # the name is a parameter's, and the key the state's
    RANK = 4  # the key is the rank's number
    STATE = 5  # the bytes of a record: see Entry.of_bytes
    FILE = 6  # the bytes of config.json or generation_config.json, for an export


@dataclass(frozen=True, slots=True)
class Entry:
    """A whole tensor of a checkpoint, which is known by its role, name and key."""

    role: Role
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    key: str = ""
    model_dtype: torch.dtype | None = None  # what the model held it in, if that is not dtype

    @property
    def n_elems(self) -> int:
        return math.prod(self.shape)

    @staticmethod
    def of_bytes(role: Role, name: str, content: bytes, key: str = "") -> "Entry":
        return Entry(role, name, torch.uint8, (len(content),), key)


class _Spec(Structure):
    c_name = "tensor_spec"
    _fields_ = (
        ("role", c_int),
        *((name, c_char_p) for name in ("name", "key", "dtype", "model_dtype")),
        ("n_dims", c_int64),
        ("shape", POINTER(c_int64)),
    )


class _Options(Structure):
    c_name = "save_options"
    _fields_ = (
        *counts("step stage n_kept timeout_ms"),
        ("moves_latest", c_bool),
        ("omits_frozen", c_bool),
        ("n_aliases", c_int64),
        ("aliases", POINTER(c_char_p)),
    )


class _Listing(Structure):
    c_name = "tensor_listing"
    _fields_ = (
        ("path", c_char_p),
        ("tensors", POINTER(_Spec)),
        ("n_tensors", c_int64),
        ("aliases", POINTER(c_char_p)),
        ("n_aliases", c_int64),
        ("omits_frozen", c_bool),
    )


_MODEL = POINTER(_Spec), c_int64, c_bool, POINTER(c_int64)
_RANGE = c_void_p, c_int64, c_int64, c_int64
_prepare = Fallible("muster_save_prepare", c_char_p, c_char_p, OUT)
_open_save = Fallible("muster_save_open", c_char_p, c_char_p, c_char_p, c_int64, c_int64, OUT)
_declare = Fallible("muster_save_declare", c_void_p, POINTER(_Spec), c_int64, c_int64)
_write = Fallible("muster_save_write", c_void_p, c_void_p, c_int64)
_finish = Fallible("muster_save_finish", c_void_p)
_abandon = Function("muster_save_abandon", None, c_void_p, c_char_p)
_commit = Fallible("muster_save_commit", c_void_p, POINTER(_Options), OUT)
_cancel = Function("muster_save_cancel", None, c_void_p)
_free_save = Function("muster_save_free", None, c_void_p)
_find = Fallible("muster_checkpoint_find", c_char_p, c_char_p, OUT)
_advise = Fallible("muster_checkpoint_advise", c_char_p, OUT)
_open = Fallible("muster_checkpoint_open", c_char_p, OUT)
_free = Function("muster_checkpoint_free", None, c_void_p)
_manifest = Function("muster_checkpoint_manifest", c_char_p, c_void_p)
_match = Fallible("muster_checkpoint_match", c_void_p, *_MODEL)
_match_listing = Fallible("muster_listing_match", POINTER(_Listing), *_MODEL)
_recognise = Fallible("muster_deepspeed_recognise", c_char_p)
_survey = Fallible("muster_checkpoint_survey", c_void_p, c_int64, c_int64)
_verify = Fallible("muster_checkpoint_verify", *_RANGE)
_read = Fallible("muster_checkpoint_read", *_RANGE, c_char_p, c_void_p)


def _dtype_name(dtype: torch.dtype, owner: str) -> bytes:
    if dtype not in _DTYPE_NAMES:
        raise Error(f"{owner!r} is of type {dtype}, which a checkpoint cannot hold")
    return _DTYPE_NAMES[dtype]


def _dtype(name: str, owner: str) -> torch.dtype:
    if name not in DTYPES:
        raise Error(f"{owner!r} is of type {name}, which needs a newer torch")
    return DTYPES[name]


def _spec(entry: Entry) -> _Spec:
    return _Spec(
        entry.role,
        encode(entry.name),
        encode(entry.key),
        _dtype_name(entry.dtype, entry.name),
        _dtype_name(entry.model_dtype or entry.dtype, entry.name),
        len(entry.shape),
        (c_int64 * len(entry.shape))(*entry.shape),
    )


def _specs(entries: Sequence[Entry]) -> "ctypes.Array[_Spec]":
    return (_Spec * len(entries))(*map(_spec, entries))


def _address(tensor: torch.Tensor) -> int:
    is_plain = tensor.layout == torch.strided and not (tensor.is_conj() or tensor.is_neg())
    if not (is_plain and tensor.device.type == "cpu" and tensor.is_contiguous()):
        raise Error("a checkpoint's bytes must pass through a contiguous tensor in host memory")
    if tensor.numel() and not tensor.data_ptr():
        raise Error("a checkpoint's bytes cannot pass through a tensor that has no memory")
    return tensor.data_ptr()


def _path(folder: Folder) -> bytes:
    return encode(os.fspath(folder))


def prepare(folder: Folder, tag: str) -> str:
    """Rank 0 begins a save. Returns the id that every rank's Save needs."""
    return fetch_string(_prepare, _path(folder), encode(tag))


class Save:
    """One rank's part: declare every piece, write them in that order, finish; rank 0 commits."""

    def __init__(self, folder: Folder, tag: str, save_id: str, rank: int, n_ranks: int) -> None:
        arguments = _path(folder), encode(tag), encode(save_id), rank, n_ranks
        self._handle = create(self, _open_save, _free_save, *arguments)

    def declare(self, entry: Entry, start: int = 0, n_elems: int | None = None) -> None:
        """A run of the flattened tensor's elements; by default, up to its end."""
        n_elems = entry.n_elems - start if n_elems is None else n_elems
        _declare(self._handle, _spec(entry), start, n_elems)

    def write(self, data: torch.Tensor | bytes) -> None:
        """The next piece, or any part of it, in its declared type. It is copied at once."""
        if isinstance(data, bytes):
            _write(self._handle, data, len(data))
        else:
            _write(self._handle, _address(data), data.numel() * data.element_size())

    def finish(self) -> None:
        _finish(self._handle)

    def abandon(self, reason: str) -> None:
        """After any failure, here or on another rank. Never raises."""
        _abandon(self._handle, reason.replace("\0", " ").encode(errors="replace"))

    def commit(
        self,
        *,
        step: int,
        stage: int,
        aliases: Mapping[str, str] | None = None,
        moves_latest: bool = True,
        n_kept: int = 0,
        omits_frozen: bool = False,
        timeout_s: float = 1800,
    ) -> str:
        """Waits for the other ranks' files. Returns a warning for the user, or "".

        ``aliases`` maps each other name of a tied tensor to the name that it was declared by.
        """
        names = [encode(name) for pair in (aliases or {}).items() for name in pair]
        options = _Options(step, stage, n_kept, round(timeout_s * 1000), moves_latest, omits_frozen)
        options.n_aliases, options.aliases = len(names) // 2, (c_char_p * len(names))(*names)
        return fetch_string(_commit, self._handle, options)

    def cancel(self) -> None:
        """From any thread: ends a commit's wait for a rank that is known to have failed."""
        _cancel(self._handle)


def find(folder: Folder, tag: str | None = None) -> str | None:
    """The folder of the tag, or of ``latest``. None only if nothing was ever saved there."""
    return fetch_string(_find, _path(folder), None if tag is None else encode(tag)) or None


def advise(folder: Folder) -> str:
    """A sentence that names the newest sound checkpoint. Slow: one rank should ask."""
    return fetch_string(_advise, _path(folder))


def is_deepspeeds(path: Folder) -> bool:
    """Of a tag's folder. Raises for the kinds of DeepSpeed's checkpoints that cannot be loaded."""
    return bool(_recognise(_path(path)))


def match(
    path: Folder,
    saved: Sequence[Entry],
    aliases: Mapping[str, str],
    omits_frozen: bool,
    model: Sequence[Entry],
    strict: bool,
) -> list[Entry | None]:
    """As ``Checkpoint.match``, for a checkpoint that has no manifest."""
    pairs = strings([name for pair in aliases.items() for name in pair])
    listing = _Listing(_path(path), _specs(saved), len(saved), pairs, len(aliases), omits_frozen)
    found = (c_int64 * len(model))()
    _match_listing(listing, _specs(model), len(model), strict, found)
    return [None if index < 0 else saved[index] for index in found]


class Checkpoint:
    """A tag's folder, as find() gave it. Ranks that have opened the same save have the same id."""

    def __init__(self, path: Folder) -> None:
        self._handle = create(self, _open, _free, _path(path))
        manifest = json.loads(_manifest(self._handle))
        self.id: str = manifest["id"]
        self.step: int = manifest["step"]
        self.stage: int = manifest["stage"]
        self.n_ranks: int = manifest["ranks"]
        self.omits_frozen: bool = manifest["omits_frozen"]
        self.aliases: dict[str, str] = manifest["aliases"]
        self.entries: list[Entry] = [
            Entry(
                Role[t["role"].upper()],
                t["name"],
                _dtype(t["dtype"], t["name"]),
                tuple(t["shape"]),
                t.get("key", ""),
                _dtype(t["model_dtype"], t["name"]) if "model_dtype" in t else None,
            )
            for t in manifest["tensors"]
        ]
        self._indices = {(e.role, e.name, e.key): i for i, e in enumerate(self.entries)}

    def get(self, role: Role, name: str, key: str = "") -> Entry | None:
        index = self._indices.get((role, name, key))
        return None if index is None else self.entries[index]

    def match(self, model: Sequence[Entry], strict: bool) -> list[Entry | None]:
        """What holds each of a model's weights and buffers. Give a tied one only once."""
        found = (c_int64 * len(model))()
        _match(self._handle, _specs(model), len(model), strict, found)
        return [None if index < 0 else self.entries[index] for index in found]

    def survey(self, rank: int, n_ranks: int) -> None:
        """Checks that this rank's share of the shards is there, and of this save."""
        _survey(self._handle, rank, n_ranks)

    def verify(self, entry: Entry, start: int = 0, n_elems: int | None = None) -> None:
        n_elems = entry.n_elems - start if n_elems is None else n_elems
        _verify(self._handle, self._index(entry), start, n_elems)

    def read_into(self, out: torch.Tensor, entry: Entry, start: int = 0) -> None:
        """Fills ``out`` from that element on, casting among fp32, bf16 and fp16 if need be."""
        dtype = _dtype_name(out.dtype, entry.name)
        _read(self._handle, self._index(entry), start, out.numel(), dtype, _address(out))

    def read(self, entry: Entry, dtype: torch.dtype | None = None) -> torch.Tensor:
        out = torch.empty(entry.shape, dtype=dtype or entry.dtype, device="cpu")
        self.read_into(out, entry)
        return out

    def read_bytes(self, entry: Entry) -> bytes:
        out = ctypes.create_string_buffer(entry.n_elems)
        _read(self._handle, self._index(entry), 0, entry.n_elems, b"U8", out)
        return out.raw

    def _index(self, entry: Entry) -> int:
        return self._indices[entry.role, entry.name, entry.key]
