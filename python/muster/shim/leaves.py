"""Marking modules as leaves, which stage 3 gathers as one block."""

from collections.abc import Sequence

from torch.nn import Module

from muster.zero.blocks import LEAF_MARK

__all__ = [
    "get_z3_leaf_modules",
    "set_z3_leaf_module",
    "set_z3_leaf_modules",
    "unset_z3_leaf_modules",
    "z3_leaf_module",
]

# DeepSpeed makes leaves of these unasked, so their users' configurations do not name them.
_KNOWN_ROUTERS = ("MixtralSparseMoeBlock", "Qwen2MoeSparseMoeBlock", "Qwen3MoeSparseMoeBlock")

Classes = Sequence[type | str]


def z3_leaf_module(model: Module) -> bool:
    return bool(vars(model).get(LEAF_MARK))


def set_z3_leaf_module(model: Module, flag: bool) -> None:
    vars(model)[LEAF_MARK] = flag


def get_z3_leaf_modules(model: Module) -> list[Module]:
    return list(filter(z3_leaf_module, model.modules()))


def _is_among(module: Module, classes: Classes) -> bool:
    kinds = type(module).__mro__
    spellings = {s for k in kinds for s in (k, k.__name__, f"{k.__module__}.{k.__qualname__}")}
    return not spellings.isdisjoint(classes)


def _mark(model: Module, classes: Classes, flag: bool, must_find: bool) -> list[Module]:
    found = [module for module in model.modules() if _is_among(module, classes)]
    if must_find and not found:
        raise ValueError(f"the model has no module of the classes {list(classes)}")
    for module in found:
        set_z3_leaf_module(module, flag)
    return found


def set_z3_leaf_modules(
    model: Module, leaf_module_classes: Classes, raise_if_not_found: bool = True
) -> list[Module]:
    return _mark(model, leaf_module_classes, True, raise_if_not_found)


def unset_z3_leaf_modules(
    model: Module, leaf_module_classes: Classes, raise_if_not_found: bool = True
) -> list[Module]:
    return _mark(model, leaf_module_classes, False, raise_if_not_found)


def mark_known_routers(model: Module) -> None:
    _mark(model, _KNOWN_ROUTERS, True, must_find=False)
