"""What all of muster's optimizers do in ``step``."""

import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.autograd.graph import increment_version

from muster.native import kernels
from muster.native.kernels import Group, HostSpans, Rule, Span, Template
from muster.native.library import Error
from muster.optim.operators import DeviceSpans
from muster.optim.recipe import Recipe

_CHOOSES_A_KERNEL = ("foreach", "fused")
_MUST_BE_OFF = ("amsgrad", "capturable", "differentiable")

# Parameters that share a Group: the index of their param group, and the number of their update.
Cohort = tuple[int, int]


@dataclass(slots=True)
class _LastStep:
    """With hundreds of tensors, gathering and checking them takes a tenth of a step. So while the
    same tensors have gradients and state, the last step's spans are used again."""

    members: list[Any]
    template: Template
    cohorts: list[Cohort]
    counters: list[Tensor]
    counts: list[float]


class KernelOptimizer(torch.optim.Optimizer):
    _recipe: ClassVar[Recipe]
    _last_step: _LastStep | None = None

    def __init__(self, params: Any, defaults: dict[str, Any], hints: dict[str, Any]) -> None:
        """``hints`` are torch's keywords that muster has no use for, but can safely accept."""
        for key, value in hints.items():
            if key not in _CHOOSES_A_KERNEL and key not in _MUST_BE_OFF:
                raise TypeError(f"{type(self).__name__} has no argument {key!r}")
            if value and key in _MUST_BE_OFF:
                raise ValueError(f"{type(self).__name__}: {key} is on; use torch.optim for that")
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self._check({**self.defaults, **param_group})
        super().add_param_group(param_group)

    def _check(self, group: dict[str, Any]) -> None:
        try:
            self._recipe.initial_state(group)
            kernels.check_groups([self._recipe.describe(group, 1)])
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
        start = self._recipe.initial_state(group)
        state = {key: _empty_like(param).fill_(start) for key in self._recipe.keys_for(group)}
        return state if self._recipe.rule is Rule.SGD else {"step": _counter(0), **state}

    def _prepare(self, param: Tensor, group: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        """The number of this parameter's coming update, and its state, which may be new."""
        state = self.state.get(param, {})
        if self._recipe.rule is not Rule.SGD:
            state = state or self._create_state(param, group)
            return int(state["step"].item()) + 1, state
        # torch's SGD counts no steps: all that matters is whether this is the buffer's first.
        if group["momentum"] and state.get("momentum_buffer") is None:
            return 1, self._create_state(param, group)
        return 2, state

    def _collect(self) -> tuple[list[Span], list[Cohort], list[dict[str, Any]]]:
        """The spans that have gradients, their cohorts, and their states."""
        spans, states = [], []
        cohorts: dict[Cohort, int] = {}
        for index, group in enumerate(self.param_groups):
            keys = self._recipe.keys_for(group)
            for param in (param for param in group["params"] if param.grad is not None):
                step, state = self._prepare(param, group)
                cohort = cohorts.setdefault((index, step), len(cohorts))
                spans.append(Span(param, param.grad, [state[key] for key in keys], cohort))
                states.append(state)
        return spans, list(cohorts), states

    def _survey(self) -> tuple[list[Any], list[Any]]:
        """The parameters that have gradients, and every object that their spans depend on."""
        params: list[Tensor] = []
        members: list[Any] = []
        for group in self.param_groups:
            found = [param for param in group["params"] if param.grad is not None]
            params += found
            members += self._recipe.keys_for(group), *found
            members += [value for param in found for value in self.state.get(param, {}).values()]
        return params, members

    def _describe(self, cohorts: list[Cohort]) -> list[Group]:
        return [self._recipe.describe(self.param_groups[index], step) for index, step in cohorts]

    def _step_again(self, last: _LastStep, params: list[Any], members: list[Any]) -> bool:
        cohorts = [(index, step + 1) for index, step in last.cohorts]
        if not (
            len(members) == len(last.members)
            and all(map(operator.is_, members, last.members))
            and list(map(Tensor.item, last.counters)) == last.counts
            and last.template.try_step([param.grad for param in params], self._describe(cohorts))
        ):
            return False
        last.cohorts, last.counts = cohorts, [count + 1 for count in last.counts]
        _count_step(last.counters)
        return True

    def _step_afresh(self) -> None:
        self._last_step = None
        try:
            spans, cohorts, states = self._collect()
        except KeyError as key:
            raise Error(f"{type(self).__name__} lacks {key}; is its state another's?") from None
        groups = self._describe(cohorts)
        on_host, others = _divide(spans)
        # The host's spans go first, even if there are none, since C checks the groups.
        on_host.step(groups)
        for batch in others:
            batch.step(groups)
        self.state.update((span.weights, s) for span, s in zip(spans, states, strict=True) if s)
        counters = [state["step"] for state in states if "step" in state]
        _count_step(counters)
        if not others:
            members, counts = self._survey()[1], list(map(Tensor.item, counters))
            self._last_step = _LastStep(members, Template(on_host), cohorts, counters, counts)

    @_disable_dynamo
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient. A step that is refused changes nothing."""
        with torch.enable_grad():
            loss = closure() if closure else None
        params, members = self._survey()
        with torch.no_grad():
            if not (self._last_step and self._step_again(self._last_step, params, members)):
                self._step_afresh()
        # C writes behind autograd's back, which would hide a stale graph.
        for param in params:
            increment_version(param)
        return loss


def _count_step(counters: list[Tensor]) -> None:
    if counters:
        torch._foreach_add_(counters, _counter(1), alpha=1.0)


def _empty_like(param: Tensor) -> Tensor:
    if kernels.accepts(Span(param, param, (), 0)):
        return kernels.allocate(param.numel(), param.dtype).view(param.shape)
    return torch.empty_like(param)


def _counter(value: float) -> Tensor:
    return torch.tensor(value, dtype=torch.float32, device="cpu")


def _divide(spans: list[Span]) -> tuple[HostSpans, list[DeviceSpans]]:
    """Checks all spans before any is updated."""
    on_host = []
    others = defaultdict(list)
    for span in spans:
        if kernels.accepts(span):
            on_host.append(span)
        else:
            others[span.weights.device, span.weights.dtype].append(span)
    return HostSpans(on_host), [DeviceSpans(alike) for alike in others.values()]
