"""Copying and moving the tensors in nested lists and dicts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only


def clone_tensors_for_torch_save(item: Any, device: torch.device | str = "cpu") -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.detach().to(device, copy=True), item)


def move_to_device(
    item: Any, device: torch.device | str, criterion_func: Callable[[Any], bool] | None = None
) -> Any:
    is_chosen = criterion_func or torch.is_tensor
    return tree_map_only(Tensor, lambda t: t.to(device) if is_chosen(t) else t, item)
