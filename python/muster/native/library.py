"""Loading the library, and the calling conventions that all of its functions share."""

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

# In the order of muster_type.
TYPES = (torch.float32, torch.bfloat16, torch.float16)


class Error(RuntimeError):
    """Something that muster refuses or cannot do. The message names the cause."""

    __module__ = "muster"


class _Message(ctypes.Structure):
    c_name = "muster_error"
    _fields_ = (("message", ctypes.c_char * 1024),)


@functools.cache
def _library() -> ctypes.CDLL:
    path = Path(__file__).with_name("libmuster.so")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        is_too_new = "GLIBC_" in str(error)
        fix = "for an older system, use `make dist`" if is_too_new else "install muster with pip"
        raise Error(f"cannot load muster's library ({error}); {fix}") from None


class Function:
    """A C function, looked up at its first call."""

    def __init__(self, name: str, result: Any, *arguments: Any) -> None:
        self._name = name
        self._prototype = ctypes.CFUNCTYPE(result, *arguments)

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        return self._prototype((self._name, _library()))

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)


class Fallible(Function):
    """One that takes a muster_error last, and returns a negative number when it has filled it."""

    def __init__(self, name: str, *arguments: Any, result: Any = ctypes.c_int) -> None:
        super().__init__(name, result, *arguments, ctypes.POINTER(_Message))

    def __call__(self, *arguments: Any) -> Any:
        failure = _Message()
        result = self._function(*arguments, failure)
        if result < 0:
            raise Error(failure.message.decode(errors="replace"))
        return result


# The type of an argument through which C hands over an object or a string.
OUT = ctypes.POINTER(ctypes.c_void_p)

_version = Function("muster_version_get", ctypes.c_char_p)
_free_string = Function("muster_string_free", None, ctypes.c_void_p)


def counts(names: str) -> list[tuple[str, Any]]:
    """A structure's int64_t fields, from their names with spaces between."""
    return [(name, ctypes.c_int64) for name in names.split()]


def version() -> str:
    return str(_version().decode())


def encode(string: str) -> bytes:
    """A C string, which a NUL inside would silently cut short."""
    if "\0" in string:
        raise Error(f"{string[:200]!r} holds a NUL character")
    return string.encode(errors="surrogateescape")


def strings(items: Sequence[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(items))(*map(encode, items))


def integers(items: Sequence[int]) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * len(items))(*items)


def take_string(pointer: ctypes.c_void_p) -> str:
    string = ctypes.string_at(pointer).decode(errors="surrogateescape")
    _free_string(pointer)
    return string


def fetch_string(function: Fallible, *arguments: Any) -> str:
    """Calls a function whose last argument receives a string."""
    pointer = ctypes.c_void_p()
    function(*arguments, pointer)
    return take_string(pointer)


def create(owner: object, function: Fallible, free: Function, *arguments: Any) -> ctypes.c_void_p:
    """Calls a function whose last argument receives an object, which lives as long as ``owner``."""
    handle = ctypes.c_void_p()
    function(*arguments, handle)
    # Not at exit, when the user's own handlers may still be training.
    weakref.finalize(owner, free, handle).atexit = False
    return handle
