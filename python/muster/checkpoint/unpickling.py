"""Unpickling that builds only the classes on a list, which the user can lengthen.

Any other is never imported or called. An inert object takes its place, so that the rest of a file
can be used, and ``take`` refuses a value that holds one.
"""

import copy
import enum
import fnmatch
import io
import os
import pickle
import types
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from muster.native.library import Error

_VARIABLE = "MUSTER_ALLOW_PICKLE"
_NUMPY = {"multiarray": "_reconstruct scalar", "numeric": "_frombuffer"}
_PATHS = "Path PosixPath PurePosixPath"
_LISTED = {
    "builtins": "bool bytearray bytes complex dict float frozenset int list "
    "range set slice str tuple",
    "_codecs": "encode",
    "argparse": "Namespace",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "pathlib": _PATHS,
    "pathlib._local": _PATHS,
    "types": "SimpleNamespace",
    "numpy": "dtype ndarray",
    **{f"numpy.{core}.{m}": names for core in ("core", "_core") for m, names in _NUMPY.items()},
    "torch": "Size Tensor device",
    "torch._tensor": "_rebuild_from_type_v2",
    "torch._utils": "_rebuild_parameter _rebuild_parameter_with_state _rebuild_tensor_v2 "
    "_rebuild_tensor_v3",
    "torch.nn.parameter": "Parameter",
    "torch.storage": "UntypedStorage",
    "torch.torch_version": "TorchVersion",
    "lightning.fabric.utilities.data": "AttributeDict",
    "lightning.pytorch.utilities.parsing": "AttributeDict",
    "lightning_fabric.utilities.data": "AttributeDict",
    "pytorch_lightning.utilities.parsing": "AttributeDict",
}
# Protocol 2, which torch.save uses, has Python 2's names.
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_OLD_BUILTINS = {"long": "int", "unicode": "str", "xrange": "range"}


class _Withheld:
    """Stands for a class, and for whatever the pickle goes on to make of it."""

    reason: str

    def __new__(cls, *_: Any, **__: Any) -> Any:
        # A pickle passes what it takes for the class, which is then an instance.
        return super().__new__(cls) if isinstance(cls, type) else cls

    def __call__(self, *_: Any, **__: Any) -> "_Withheld":
        return self

    __setstate__ = __setitem__ = add = append = extend = __call__

    def __deepcopy__(self, _: Any) -> NoReturn:
        raise Error(self.reason)


class _Fields:
    """One of DeepSpeed's objects, of which only the attributes matter."""


class _Stage(enum.IntEnum):
    disabled = 0
    optimizer_states = 1
    gradients = 2
    weights = 3


def _find_member(owner: Any, name: str) -> Any:
    """Some versions of Python pickle an enum's member as a call of getattr."""
    if isinstance(owner, enum.EnumMeta):
        return owner[name]
    if isinstance(owner, _Withheld):
        return owner
    raise Error(_explain("builtins.getattr"))


def _load_storage(data: bytes) -> Any:
    """torch's own would unpickle anything."""
    return torch.load(io.BytesIO(data), None, _as_module(_Unpickler), weights_only=False)


_STAND_INS: dict[str, Any] = {
    "deepspeed.runtime.fp16.loss_scaler.DynamicLossScaler": _Fields,
    "deepspeed.runtime.fp16.loss_scaler.LossScaler": _Fields,
    "deepspeed.runtime.zero.config.ZeroStageEnum": _Stage,
    "deepspeed.utils.tensor_fragment.fragment_address": _Fields,
}
_TAMED: dict[str, Any] = {
    "builtins.getattr": _find_member,
    "torch.storage._load_from_bytes": _load_storage,
}


def _explain(name: str) -> str:
    shown = ascii(name[:200])[1:-1]
    return (
        f"it needs {shown}, and unpickling that can run any code; if you trust this checkpoint, "
        f"set {_VARIABLE} to {shown} (or to 1, for any class), or pass allow_pickle=True"
    )


def _is_allowed_by_variable(name: str) -> bool:
    patterns = os.environ.get(_VARIABLE, "").replace(",", " ").split()
    return any(each == "1" or fnmatch.fnmatchcase(name, each) for each in patterns)


def _list_safe_globals() -> dict[str, Any]:
    found = {}
    for item in getattr(torch.serialization, "get_safe_globals", list)():
        value, name = item if isinstance(item, tuple) else (item, None)
        found[name or f"{value.__module__}.{value.__qualname__}"] = value
    return found


class _Unpickler(pickle._Unpickler):
    """Python's own and not the one in C, whose opcodes cannot be checked."""

    allows_all = False
    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012
    stack: list[Any]

    def load(self) -> Any:
        self.withheld: list[_Withheld] = []
        try:
            return super().load()
        except Exception:
            if self.withheld:
                raise Error(self.withheld[-1].reason) from None
            raise

    def _withhold(self, reason: str) -> _Withheld:
        stand_in: _Withheld = _Withheld()
        self.withheld.append(stand_in)
        stand_in.reason = reason
        return stand_in

    def find_class(self, module: str, name: str) -> Any:
        home = _OLD_MODULES.get(module, module)
        own = _OLD_BUILTINS.get(name, name) if home == "builtins" else name
        whole = f"{home}.{own}"
        if whole in _STAND_INS:
            return _STAND_INS[whole]
        is_dtype = home == "torch" and isinstance(vars(torch).get(own), torch.dtype)
        is_listed = is_dtype or own in _LISTED.get(home, "").split()
        if not (is_listed or self.allows_all or _is_allowed_by_variable(whole)):
            found = (_TAMED | _list_safe_globals()).get(whole)
            return self._withhold(_explain(whole)) if found is None else found
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError) as error:
            return self._withhold(f"it needs {whole[:200]!a}, which cannot be imported: {error}")

    def _build(self) -> None:
        # Its state would go into the class or function itself, for the whole process.
        if isinstance(self.stack[-2], type | types.FunctionType):
            raise Error("it is a pickle that alters a class")
        pickle._Unpickler.dispatch[pickle.BUILD[0]](self)  # type: ignore[arg-type]

    dispatch[pickle.BUILD[0]] = _build  # type: ignore[assignment]


class _Trusting(_Unpickler):
    allows_all = True


def _as_module(kind: type[_Unpickler]) -> Any:
    """What torch.load takes in place of pickle."""

    def load(file: Any, **options: Any) -> Any:
        return kind(file, **options).load()

    return types.SimpleNamespace(__name__=__name__, Unpickler=kind, load=load)


def loads(data: bytes | bytearray, allows_all: bool) -> Any:
    if allows_all:
        return pickle.loads(data)
    unpickler = _Unpickler(io.BytesIO(data))
    value = unpickler.load()
    if unpickler.withheld:
        raise Error(unpickler.withheld[0].reason)
    return value


def map_file(path: str, allows_all: bool) -> Any:
    """A file of torch.save, whose tensors are read only where they are touched."""
    open_archive: Callable[[str], Any] = torch._C.PyTorchFileReader
    # torch.load would hand such a file to TorchScript.
    if "constants.pkl" in open_archive(path).get_all_records():
        raise Error("it is a TorchScript program")
    module = _as_module(_Trusting if allows_all else _Unpickler)
    return torch.load(path, "cpu", module, weights_only=False, mmap=True)


def take(value: Any, what: str) -> Any:
    """A part of what ``map_file`` gave, as a copy that outlives the file."""
    try:
        return copy.deepcopy(value)
    except Error as error:
        raise Error(f"cannot load {what}: {error}") from None
