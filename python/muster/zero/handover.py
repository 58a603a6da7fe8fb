"""Giving an optimizer this rank's spans in place of the model's parameters."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from muster.native.library import Error
from muster.native.plan import Part
from muster.zero.shards import Shards
from muster.zero.weights import Weights


class Handover:
    """``masters`` and ``groups`` hold, for each span, its tensor and the index of its group."""

    def __init__(
        self, optimizer: Optimizer, weights: Weights, shards: Shards, stage: int, rank: int
    ) -> None:
        layout = weights.layout
        self.optimizer = optimizer
        self._spans = layout.spans
        self.params = weights.params
        self._keeps_shapes = stage == 0
        self._n_groups = len(optimizer.param_groups)
        group_of = {p: i for i, group in enumerate(optimizer.param_groups) for p in group["params"]}
        self.groups = [group_of[weights.params[span.param]] for span in layout.spans]
        if self._keeps_shapes and shards.is_master(0):
            self.masters: list[Tensor] = [weights.params[span.param] for span in layout.spans]
            if optimizer.state:
                # Loading takes the state to the device that the parameters have moved to.
                optimizer.load_state_dict(optimizer.state_dict())
        else:
            # Masters that are on disk are stood in for by their shapes.
            nothing = torch.full((1,), torch.nan, dtype=torch.float32, device="cpu")
            arrays = shards.masters or [nothing.expand(size) for size in layout.shard_sizes]
            self.masters = [view.detach().requires_grad_() for view in self.views(arrays)]
            self._replace_params()
        # It travels in state dicts, where two ranks' shards can have the very same shapes.
        self._label = f"{rank} of {layout.n_shards}" if stage else "whole"
        optimizer.param_groups[0]["shard"] = self._label
        self._gate = _Gate()
        optimizer.register_step_pre_hook(self._gate)

    def views(self, shards: list[Tensor]) -> list[Tensor]:
        """Each span of the given shards, in the shape that the optimizer sees."""
        return [self._shape(span, span.within(shards)) for span in self._spans]

    def _shape(self, span: Part, flat: Tensor) -> Tensor:
        return flat.view(self.params[span.param].shape) if self._keeps_shapes else flat

    def _replace_params(self) -> None:
        optimizer = self.optimizer
        earlier = dict(optimizer.state)
        optimizer.state.clear()
        for group in optimizer.param_groups:
            group["params"] = []
            group.pop("param_names", None)
        for span, master, index in zip(self._spans, self.masters, self.groups, strict=True):
            optimizer.param_groups[index]["params"].append(master)
            for key, value in earlier.get(self.params[span.param], {}).items():
                optimizer.state[master][key] = self._carry(span, master, key, value)

    def _carry(self, span: Part, master: Tensor, key: str, value: Any) -> Any:
        """A span's share of the state that the optimizer already had for its parameter."""
        if not isinstance(value, Tensor):
            return value
        if key == "step" or value.shape != self.params[span.param].shape:
            return value.clone()
        return torch.empty_like(master).copy_(self._shape(span, span.of(value)))

    def divert_steps(self, update: Callable[[], None]) -> None:
        """A step that is not the engine's will call that, and then find no gradients itself."""
        self._gate.on_stray_step = update

    def step(self, *closure: Any) -> None:
        if len(self.optimizer.param_groups) != self._n_groups:
            raise Error("the optimizer's groups have changed; add all before muster.initialize")
        if (label := self.optimizer.param_groups[0].get("shard", "whole")) != self._label:
            raise Error(f"the optimizer has loaded the state of shard {label}, not {self._label}")
        self._gate.is_open = True
        try:
            self.optimizer.step(*closure)
        finally:
            self._gate.is_open = False


def _refuse_step() -> None:
    raise Error("this optimizer belongs to an engine; call engine.step(), not its step()")


class _Gate:
    """A step that is not the engine's would find no gradients, and silently do nothing."""

    def __init__(self) -> None:
        self.is_open = False
        self.on_stray_step: Callable[[], None] = _refuse_step

    def __call__(self, *_: Any) -> None:
        if not self.is_open:
            self.on_stray_step()


def is_handed_over(optimizer: Optimizer) -> bool:
    return any(isinstance(hook, _Gate) for hook in optimizer._optimizer_step_pre_hooks.values())
