"""The ``safe_*_full_*`` functions: one parameter's master, state or gradient, whole and in fp32.
Every rank calls them. For a parameter that no engine trains, getters give None."""

import weakref
from typing import TYPE_CHECKING

from torch import Tensor

from muster.native.library import Error
from muster.zero.wholes import Wholes

if TYPE_CHECKING:
    from muster.engine import Engine

__all__ = [
    "safe_get_full_fp32_param",
    "safe_get_full_grad",
    "safe_get_full_optimizer_state",
    "safe_set_full_fp32_param",
    "safe_set_full_grad",
    "safe_set_full_optimizer_state",
]

_engines: "weakref.WeakKeyDictionary[Engine, Wholes]" = weakref.WeakKeyDictionary()


def register(engine: "Engine") -> None:
    assert engine._executor, "only an engine that trains has masters"
    _engines[engine] = Wholes(engine._executor, engine._mesh)


def _find(param: Tensor) -> Wholes | None:
    """The newest engine's, if there were several."""
    return next((wholes for wholes in reversed(list(_engines.values())) if param in wholes), None)


def _require(param: Tensor) -> Wholes:
    if (wholes := _find(param)) is None:
        raise Error("no engine trains this parameter, so it has no master, state or gradient")
    return wholes


def safe_get_full_fp32_param(param: Tensor) -> Tensor | None:
    return wholes.read_master(param) if (wholes := _find(param)) else None


def safe_get_full_optimizer_state(param: Tensor, optim_state_key: str) -> Tensor | None:
    return wholes.read_state(param, optim_state_key) if (wholes := _find(param)) else None


def safe_get_full_grad(param: Tensor) -> Tensor | None:
    return wholes.read_gradient(param) if (wholes := _find(param)) else param.grad


def safe_set_full_fp32_param(param: Tensor, value: Tensor) -> None:
    _require(param).write_master(param, value)


def safe_set_full_optimizer_state(param: Tensor, value: Tensor, optim_state_key: str) -> None:
    _require(param).write_state(param, optim_state_key, value)


def safe_set_full_grad(param: Tensor, value: Tensor) -> None:
    _require(param).write_gradient(param, value)
