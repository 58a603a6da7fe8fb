"""The optimizers' signatures. docs/kernels.md gives their equations."""

from collections.abc import Iterable
from typing import Any, TypeVar

import torch

from muster.optim import recipe
from muster.optim.base import KernelOptimizer

Params = Iterable[torch.Tensor] | Iterable[dict[str, Any]]
Betas = tuple[float, float]


class Adam(KernelOptimizer):
    """As ``torch.optim.Adam``: weight decay is added to the gradient."""

    _recipe = recipe.ADAM

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        bias_correction: bool = True,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        defaults = {"lr": lr, "betas": tuple(betas), "eps": eps, "weight_decay": weight_decay}
        super().__init__(
            params, dict(defaults, bias_correction=bias_correction, maximize=maximize), hints
        )


class AdamW(Adam):
    """As ``torch.optim.AdamW``: weight decay shrinks the weights."""

    _recipe = recipe.ADAMW

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        bias_correction: bool = True,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            bias_correction=bias_correction,
            maximize=maximize,
            **hints,
        )


class Adagrad(KernelOptimizer):
    """As ``torch.optim.Adagrad``, for dense gradients."""

    _recipe = recipe.ADAGRAD

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        defaults = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        defaults.update(initial_accumulator_value=initial_accumulator_value, maximize=maximize)
        super().__init__(params, defaults, hints)

    def state_dict(self) -> dict[str, Any]:
        # torch's Adagrad expects state for every parameter, whether or not it has had a gradient.
        for group in self.param_groups:
            for param in group["params"]:
                self.state[param] = self.state[param] or self._create_state(param, group)
        return super().state_dict()


class Lion(KernelOptimizer):
    """Steps by the sign of a blend of moment and gradient; weight decay shrinks the weights."""

    _recipe = recipe.LION

    def __init__(
        self,
        params: Params,
        lr: float = 1e-4,
        betas: Betas = (0.9, 0.99),
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults, hints)


class Lamb(KernelOptimizer):
    """Adam's direction, with each tensor's step scaled by the size of its weights."""

    _recipe = recipe.LAMB

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        bias_correction: bool = True,
        min_trust: float = 0.01,
        max_trust: float = 10.0,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        defaults = {"lr": lr, "betas": tuple(betas), "eps": eps, "weight_decay": weight_decay}
        defaults.update(bias_correction=bias_correction, maximize=maximize)
        super().__init__(params, dict(defaults, min_trust=min_trust, max_trust=max_trust), hints)


class SGD(KernelOptimizer):
    """As ``torch.optim.SGD``, for dense gradients."""

    _recipe = recipe.SGD

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        if nesterov and (not momentum or dampening):
            raise ValueError("SGD: nesterov is on; it needs a momentum above 0, and no dampening")
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
        }
        super().__init__(params, dict(defaults, nesterov=nesterov, maximize=maximize), hints)


# Exact classes only: a subclass may do anything in its step.
_RECIPES: dict[type, recipe.Recipe] = {
    **{own: own._recipe for own in (Adam, AdamW, Adagrad, Lion, Lamb, SGD)},
    torch.optim.Adam: recipe.ADAM,
    torch.optim.AdamW: recipe.ADAMW,
    torch.optim.Adagrad: recipe.ADAGRAD,
    torch.optim.SGD: recipe.SGD,
}


_Own = TypeVar("_Own", bound=type[KernelOptimizer])


def adopt(kind: _Own) -> _Own:
    """For a subclass that only spells its arguments another way."""
    _RECIPES[kind] = kind._recipe
    return kind


def name_rule(optimizer: torch.optim.Optimizer) -> str:
    """The name under which its state is saved. An adopted class goes by that of its rule."""
    kind = type(optimizer)
    if kind not in _RECIPES or not issubclass(kind, KernelOptimizer):
        return kind.__name__
    own = next(base for base in kind.__mro__ if base.__module__ == __name__)
    return "AdamW" if optimizer.defaults.get("decoupled_weight_decay") else own.__name__


def find_recipe(optimizer: torch.optim.Optimizer) -> recipe.Recipe | None:
    """The recipe that does just what this optimizer's own step would, if there is one."""
    if any(group.get("amsgrad") for group in optimizer.param_groups):
        return None
    return _RECIPES.get(type(optimizer))
