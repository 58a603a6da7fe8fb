"""The state of bitsandbytes' optimizers, as arrays of values that can be cut anywhere.

Theirs is 8-bit codes with a scale for each block, or fp32 for a small tensor, so its form depends
on how a parameter is cut.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from muster.native.blocks import Coded

_ARRAYS = ("state1", "state2")
# The last is scratch space.
_KEYS = (*_ARRAYS, "absmax1", "absmax2", "qmap1", "qmap2", "unorm_vec")
# Their state_dict() moves those keys below this one.
_WRAPPER = "__bnb_optimizer_quant_state__"


def is_blockwise(optimizer: object) -> bool:
    return any(kind.__module__.startswith("bitsandbytes.") for kind in type(optimizer).__mro__)


def is_its_key(key: str) -> bool:
    return key.partition(".")[0] in _ARRAYS


def find_coding(key: str, entry: Mapping[str, Any]) -> tuple[Tensor, Tensor] | None:
    """The scales and the map that go with an array of codes."""
    scales, codes = (entry.get(key.replace("state", name)) for name in ("absmax", "qmap"))
    return None if key not in _ARRAYS or scales is None or codes is None else (scales, codes)


def _list_rows(key: str, entry: Mapping[str, Any], n_dims: int) -> Iterator[tuple[str, Any]]:
    array, coding = entry[key], find_coding(key, entry)
    # AdEMAMix stacks two moments in one tensor.
    rows = range(len(array)) if array.dim() > n_dims else [...]
    for row in rows:
        name = key if row is ... else f"{key}.{row}"
        yield name, Coded(array[row], coding[0][row], coding[1]) if coding else array[row]


def split(entry: Mapping[str, Any], n_dims: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays of one tensor's state, each a Tensor or a Coded; and the rest of it. ``n_dims`` is
    that tensor's."""
    entry = {**entry, **entry.get(_WRAPPER, {})}
    arrays = dict(row for key in _ARRAYS if key in entry for row in _list_rows(key, entry, n_dims))
    return arrays, {k: v for k, v in entry.items() if not (arrays and k in (*_KEYS, _WRAPPER))}


def start_state(optimizer: Any, saved: Mapping[Tensor, Mapping[str, Any]]) -> None:
    """Has the optimizer make arrays for these tensors, and gives them the rest of their state."""
    optimizer.state.clear()
    # Which tensors keep 32 bits; it would otherwise find out at its first step.
    optimizer.check_overrides()
    for index, group in enumerate(optimizer.param_groups):
        for position, master in enumerate(group["params"]):
            if master in saved:
                optimizer.init_state(group, master, index, position)
                rest = {key: value for key, value in saved[master].items() if key not in _KEYS}
                optimizer.state[master].update(rest)
