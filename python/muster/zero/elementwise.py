"""Whether an optimizer gives the same result on flat shards as on whole tensors."""

import copy
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from muster.native.library import Error

_KNOWN = ("ASGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop")
# Large enough that optimizers which factor or project only large matrices do so.
_SHAPE = (160, 136)
# On the edge of a block, for optimizers that quantise their state in blocks.
_CUT = 8192
# Far apart, to set off any rule that clips by a tensor's norm.
_GRADIENT_SIZES = (1.0, 1e-3, 30.0)


def _make_twin(optimizer: Optimizer, group: dict[str, Any], param: Tensor) -> Optimizer:
    """A copy of the optimizer, with one group of one parameter and no state."""
    kind = type(optimizer)
    # A destructor would free what the twin only borrows, such as an extension's state.
    harmless: Any = type(kind.__name__, (kind,), {"__del__": lambda _: None})
    twin: Optimizer = object.__new__(harmless)
    for key, value in vars(optimizer).items():
        # Hooks, and a step that a scheduler has wrapped, belong to the real optimizer.
        if key != "step" and not key.startswith("_optimizer_"):
            vars(twin)[key] = copy.copy(value) if isinstance(value, list | dict | set) else value
    # A warm-up may have the rate at zero just now.
    group = {**group, "params": [param], **({} if group.get("lr") is None else {"lr": 1e-2})}
    Optimizer.__setstate__(twin, {"state": defaultdict(dict), "param_groups": [group]})
    return twin


def _try_on(optimizer: Optimizer, group: dict[str, Any], device: torch.device, cut: bool) -> Tensor:
    """How the optimizer moves a made-up matrix: whole, or as two ranks would, each on its own."""
    generator = torch.Generator().manual_seed(0)

    def draw(size: float) -> list[Tensor]:
        values = torch.randn(_SHAPE, generator=generator, dtype=torch.float32, device="cpu") * size
        values.view(-1)[:_CUT] *= 4
        parts = values.view(-1).tensor_split([_CUT]) if cut else [values]
        return [part.to(device, copy=True) for part in parts]

    params = [part.requires_grad_() for part in draw(0.1)]
    start = torch.cat([param.detach().flatten() for param in params])
    twins = [_make_twin(optimizer, group, param) for param in params]
    for size in _GRADIENT_SIZES:
        for twin, param, grad in zip(twins, params, draw(size), strict=True):
            param.grad = grad
            twin.step()
    return torch.cat([param.detach().flatten() for param in params]) - start


def require_elementwise(optimizer: Optimizer, device: torch.device, allows_untested: bool) -> None:
    if any(type(optimizer) is getattr(torch.optim, known) for known in _KNOWN):
        return
    name = type(optimizer).__name__
    refusal = f"{name} is not element-wise, so it cannot run on shards; use ZeRO stage 0"
    for group in optimizer.param_groups:
        try:
            whole = _try_on(optimizer, group, device, cut=False)
            if not whole.any():
                raise RuntimeError("it left a trial tensor unchanged")
        except Exception as error:
            if allows_untested:
                continue
            raise Error(
                f"cannot tell whether {name} is element-wise, as it must be to run on shards "
                f"({error}); use ZeRO stage 0, or vouch for it with zero_allow_untested_optimizer"
            ) from error
        try:
            difference = (_try_on(optimizer, group, device, cut=True) - whole).norm()
        except Exception as error:
            raise Error(refusal) from error
        if not difference <= 1e-3 * whole.norm():
            raise Error(refusal)
