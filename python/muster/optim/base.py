"""What all of muster's optimizers do in ``step``."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from muster.native import kernels
from muster.native.kernels import Group, HostSpans, Rule, Span
from muster.native.library import Error
from muster.optim.operators import DeviceSpans
from muster.optim.recipe import Recipe


class KernelOptimizer(torch.optim.Optimizer):
    _recipe: ClassVar[Recipe]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self._check({**self.defaults, **param_group})
        super().add_param_group(param_group)

    def _check(self, group: dict[str, Any]) -> None:
        """A step over no spans, so that C's ranges are the only ones."""
        try:
            HostSpans([]).step([self._recipe.describe(group, 1)])
        except Error as error:
            raise ValueError(f"{type(self).__name__}: {error}") from None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            for key, value in self.defaults.items():
                group.setdefault(key, value)
        # Older torch saved a number here, and its fused optimizers a tensor on the device.
        for entry in self.state.values():
            if "step" in entry:
                entry["step"] = _counter(float(entry["step"]))

    def _create_state(self, param: Tensor, group: dict[str, Any]) -> dict[str, Any]:
        state: dict[str, Any] = self.state[param]
        for key in self._recipe.keys_for(group):
            if state.get(key) is None:
                state[key] = torch.full_like(param, self._recipe.initial_state(group))
        if self._recipe.rule is not Rule.SGD and "step" not in state:
            state["step"] = _counter(0)
        return state

    def _prepare(self, param: Tensor, group: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        """The number of this parameter's coming update, and its state."""
        state = self.state.get(param, {})
        if self._recipe.rule is not Rule.SGD:
            state = state or self._create_state(param, group)
            return int(state["step"].item()) + 1, state
        # torch's SGD counts no steps: all that matters is whether this is the buffer's first.
        if group["momentum"] and state.get("momentum_buffer") is None:
            return 1, self._create_state(param, group)
        return 2, state

    def _collect(self) -> tuple[list[Span], list[Group], list[Tensor]]:
        """The spans that have gradients, their groups, and their step counters."""
        spans: list[Span] = []
        groups: list[Group] = []
        counters: list[Tensor] = []
        for group in self.param_groups:
            keys = self._recipe.keys_for(group)
            by_step: dict[int, int] = {}
            for param in group["params"]:
                if (grads := param.grad) is None:
                    continue
                step, state = self._prepare(param, group)
                if step not in by_step:
                    by_step[step] = len(groups)
                    groups.append(self._recipe.describe(group, step))
                spans.append(Span(param, grads, [state[key] for key in keys], by_step[step]))
                if "step" in state:
                    counters.append(state["step"])
        return spans, groups, counters

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient."""
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            spans, groups, counters = self._collect()
            for batch in _divide(spans):
                batch.step(groups)
            if counters:
                torch._foreach_add_(counters, _counter(1), alpha=1.0)
        # C writes behind autograd's back, which would hide a stale graph.
        for span in spans:
            increment_version(span.weights)
        return loss


def _counter(value: float) -> Tensor:
    return torch.tensor(value, dtype=torch.float32, device="cpu")


def _divide(spans: list[Span]) -> list[HostSpans | DeviceSpans]:
    """Checks all spans before any is updated. The host's batch is first, since C checks groups."""
    try:
        return [HostSpans(spans)]
    except Error:
        pass
    on_host = []
    others = defaultdict(list)
    for span in spans:
        n_elems = span.weights.numel()
        if all(kernels.accepts(t, n_elems) for t in (span.weights, span.grads, *span.state)):
            on_host.append(span)
        else:
            others[span.weights.device, span.weights.dtype].append(span)
    return [HostSpans(on_host), *map(DeviceSpans, others.values())]
