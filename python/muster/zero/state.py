"""The state of a built-in rule: flat arrays, which ``optimizer.state`` shows span by span."""

from collections.abc import Callable

import torch
from torch import Tensor

from muster.device import split
from muster.native.library import Error
from muster.optim.recipe import Recipe
from muster.zero.handover import Handover


class RuleState:
    """``spans[i]`` holds span i's state, in the rule's order."""

    def __init__(
        self,
        handover: Handover,
        recipe: Recipe,
        shard_sizes: list[int],
        allocate: Callable[[int, torch.dtype], Tensor],
    ) -> None:
        self._handover = handover
        self._recipe = recipe
        self._sizes = shard_sizes
        self._allocate = allocate
        self._views: dict[str, list[Tensor]] = {}
        self._shown: object = None
        self._counters = torch.zeros(len(handover.masters), dtype=torch.float32, device="cpu")
        self.n_steps = 0
        self.spans: list[list[Tensor]] = []
        self.refresh()

    def refresh(self) -> bool:
        """Follows the user, who may have loaded a state dict or given SGD a momentum.
        Returns whether ``spans`` has changed."""
        optimizer = self._handover.optimizer
        needed = (key for group in optimizer.param_groups for key in self._recipe.keys_for(group))
        missing = [key for key in dict.fromkeys(needed) if key not in self._views]
        entries = [optimizer.state.get(master) for master in self._handover.masters[:1]]
        if not missing and self._shown is optimizer.state and all(entries):
            return False
        for key in missing:
            array = self._allocate(sum(self._sizes), torch.float32)
            self._views[key] = self._handover.views(split(array, self._sizes))
        self._shown = optimizer.state
        self.n_steps = 0
        self.spans = [self._adopt(span) for span in range(len(self._counters))]
        self._counters.fill_(self.n_steps)
        return True

    def _adopt(self, span: int) -> list[Tensor]:
        """Moves what the optimizer has for a span into the arrays, and shows it those instead."""
        optimizer = self._handover.optimizer
        group = optimizer.param_groups[self._handover.groups[span]]
        entry = optimizer.state[self._handover.masters[span]]
        # torch's SGD has no counter, but a buffer only once it has stepped.
        has_stepped = entry.get("momentum_buffer") is not None
        self.n_steps = max(self.n_steps, int(entry.get("step", has_stepped)))
        entry["step"] = self._counters[span]
        for key, views in self._views.items():
            if (found := entry.get(key)) is None:
                views[span].fill_(self._recipe.initial_state(group))
            elif found.shape == views[span].shape:
                views[span].copy_(found)
            else:
                raise Error(
                    f"the optimizer's state {key!r} has shape {tuple(found.shape)} where "
                    f"{tuple(views[span].shape)} is needed; was it saved by another rank or stage?"
                )
            entry[key] = views[span]
        return [views[span] for views in self._views.values()]

    def advance(self) -> int:
        self.n_steps += 1
        self._counters.fill_(self.n_steps)
        return self.n_steps
