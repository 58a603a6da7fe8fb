"""Backward in two halves. A linear layer's weight gradient is one product, which nothing waits for.
It is left out of autograd, to be added straight to the engine's sum, at once or later. All other
gradients come with the first half."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module

from muster.zero.executor import Executor


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, is_flipped: bool, take: Any
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.is_flipped, ctx.take = is_flipped, take
        y = torch.nn.functional.linear(x, weight.T if is_flipped else weight, bias)
        # It may be a view, which autograd would not let anyone change in place.
        return y.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
        x, weight = ctx.saved_tensors
        rows, grad = x.reshape(-1, x.shape[-1]), grads[0].reshape(-1, grads[0].shape[-1])
        left, right = (rows.T, grad) if ctx.is_flipped else (grad.T, rows)
        weight_grad = None if ctx.take(left, right) else left @ right
        needs_x, _, needs_bias, *_ = ctx.needs_input_grad
        x_grad = (
            (grad @ (weight.T if ctx.is_flipped else weight)).view(x.shape) if needs_x else None
        )
        return x_grad, weight_grad, grad.sum(0) if needs_bias else None, None, None


def _is_flipped(module: Module) -> bool | None:
    """Whether its weight is [in, out], as in GPT-2. None if it is no linear layer that we know."""
    forward = type(module).forward
    if "forward" in vars(module):
        return None
    if (forward.__module__, forward.__qualname__) == (
        "transformers.pytorch_utils",
        "Conv1D.forward",
    ):
        return True
    return False if forward is Linear.forward else None


class Halves:
    def __init__(self, model: Module, executor: Executor) -> None:
        self._model, self._executor = model, executor
        self._indices = {param: index for index, param in enumerate(executor.weights.params)}
        self._later: list[tuple[int, Tensor, Tensor]] | None = None
        self._is_taking = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Inside it the linear layers are ours, also when they are recomputed."""
        layers = {m: f for m in self._model.modules() if (f := _is_flipped(m)) is not None}
        for module, is_flipped in layers.items():
            vars(module)["forward"] = functools.partial(self._forward, module, is_flipped)
        try:
            yield
        finally:
            for module in layers:
                del vars(module)["forward"]

    def _forward(self, module: Any, is_flipped: bool, *args: Any, **kwargs: Any) -> Any:
        weight = None if torch.compiler.is_compiling() else module._parameters.get("weight")
        if weight is None or len(args) != 1 or not self._is_plain(weight, args[0]):
            return type(module).forward(module, *args, **kwargs)
        take = functools.partial(self._take, self._indices[weight])
        return _Product.apply(args[0], weight, module.bias, is_flipped, take)

    def _is_plain(self, weight: Tensor, x: Any) -> bool:
        """Hooks of the user's want to see the gradient, and autocast has types of its own."""
        if type(x) is not Tensor or x.layout is not torch.strided or not x.numel():
            return False
        is_hooked = weight._backward_hooks or len(weight._post_accumulate_grad_hooks or ()) > 1
        is_cast = torch._C._is_any_autocast_enabled()
        return weight in self._indices and weight.requires_grad and not (is_hooked or is_cast)

    def _take(self, index: int, left: Tensor, right: Tensor) -> bool:
        """Not from a backward of the model's own, as for a penalty on a gradient."""
        if not self._is_taking or torch.is_grad_enabled():
            return False
        if self._later is None:
            self._executor.add_product(index, left, right)
        else:
            self._later.append((index, left.detach(), right.detach()))
        return True

    @contextlib.contextmanager
    def putting_off(self, is_on: bool) -> Iterator[Callable[[], None]]:
        """Gives the function that adds what a backward inside it has left."""
        later: list[tuple[int, Tensor, Tensor]] = []

        def finish() -> None:
            while later:
                self._executor.add_product(*later.pop())

        self._later, self._is_taking = later if is_on else None, True
        try:
            yield finish
        finally:
            self._later, self._is_taking = None, False
