"""Functions that scripts import from DeepSpeed's features without using the features."""

import operator
from collections.abc import Iterable
from typing import Any

Group = dict[str, Any]


def recursive_getattr(model: Any, module_name: str) -> Any:
    return operator.attrgetter(module_name)(model)


def recursive_setattr(model: Any, module_name: str, module: Any) -> None:
    parent, _, last = module_name.rpartition(".")
    setattr(recursive_getattr(model, parent) if parent else model, last, module)


def is_moe_param(param: Any) -> bool:
    """Only DeepSpeed's own layer makes one, and that is absent."""
    return False


def split_params_into_different_moe_groups_for_optimizer(
    param_groups: Group | Iterable[Group], max_group_size: float = 0
) -> list[Group]:
    return [param_groups] if isinstance(param_groups, dict) else list(param_groups)
