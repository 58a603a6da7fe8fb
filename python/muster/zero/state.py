"""The state of a built-in rule: flat arrays, which ``optimizer.state`` shows span by span."""

import abc
from typing import Any

import torch
from torch import Tensor

from muster.device import split
from muster.native.library import Error
from muster.optim.recipe import Recipe
from muster.zero.handover import Handover
from muster.zero.shards import Shards


class RuleState(abc.ABC):
    """``keys`` names the arrays, in the rule's order."""

    def __init__(self, handover: Handover, recipe: Recipe) -> None:
        self._handover = handover
        self._recipe = recipe
        self._shown: object = None
        self._counters = torch.zeros(len(handover.masters), dtype=torch.float32, device="cpu")
        self.keys: list[str] = []
        self.n_steps = 0

    @abc.abstractmethod
    def _add(self, key: str) -> None: ...

    @abc.abstractmethod
    def read(self, span: int, key: str) -> Tensor:
        """Flat, and not to be changed."""

    @abc.abstractmethod
    def write(self, span: int, key: str, values: Tensor) -> None: ...

    @abc.abstractmethod
    def fill(self, span: int, key: str, value: float) -> None: ...

    @abc.abstractmethod
    def _adopt_array(self, span: int, key: str, entry: dict[str, Any], initial: float) -> None:
        """Moves what the optimizer has for a span into the array."""

    def _find_keys(self) -> list[str]:
        groups = self._handover.optimizer.param_groups
        return list(dict.fromkeys(key for group in groups for key in self._recipe.keys_for(group)))

    def refresh(self) -> bool:
        """Follows the user, who may have loaded a state dict or given SGD a momentum.
        Returns whether there was anything to follow."""
        optimizer = self._handover.optimizer
        missing = [key for key in self._find_keys() if key not in self.keys]
        entries = [optimizer.state.get(master) for master in self._handover.masters[:1]]
        if not missing and self._shown is optimizer.state and all(entries):
            return False
        for key in missing:
            self._add(key)
        self._shown = optimizer.state
        self.count_from(max(map(self._adopt, range(len(self._counters))), default=self.n_steps))
        return True

    def initial_value(self, span: int) -> float:
        groups = self._handover.optimizer.param_groups
        return self._recipe.initial_state(groups[self._handover.groups[span]])

    def _adopt(self, span: int) -> int:
        """Returns how many steps the optimizer says that the span has had."""
        master = self._handover.masters[span]
        entry = self._handover.optimizer.state[master]
        # torch's SGD has no counter, but a buffer only once it has stepped.
        n_steps = int(entry.get("step", entry.get("momentum_buffer") is not None))
        for key in self.keys:
            if (found := entry.get(key)) is not None and found.shape != master.shape:
                raise Error(
                    f"the optimizer's state {key!r} has shape {tuple(found.shape)} where "
                    f"{tuple(master.shape)} is needed; was it saved by another rank or stage?"
                )
            self._adopt_array(span, key, entry, self.initial_value(span))
        entry["step"] = self._counters[span]
        return n_steps

    def count_from(self, n_steps: int) -> None:
        self.n_steps = n_steps
        self._counters.fill_(n_steps)

    def advance(self) -> int:
        self.count_from(self.n_steps + 1)
        return self.n_steps


class MemoryState(RuleState):
    def __init__(self, handover: Handover, recipe: Recipe, shards: Shards) -> None:
        super().__init__(handover, recipe)
        self._shards = shards
        self._views: dict[str, list[Tensor]] = {}
        self.refresh()

    def list_spans(self) -> list[list[Tensor]]:
        """Each span's state, in the rule's order."""
        return [[self._views[key][i] for key in self.keys] for i in range(len(self._counters))]

    def _add(self, key: str) -> None:
        sizes = self._shards.layout.shard_sizes
        array = self._shards.allocate(sum(sizes), torch.float32)
        self._views[key] = self._handover.views(split(array, sizes))
        self.keys.append(key)

    def read(self, span: int, key: str) -> Tensor:
        return self._views[key][span].view(-1)

    def write(self, span: int, key: str, values: Tensor) -> None:
        self.read(span, key).copy_(values.reshape(-1))

    def fill(self, span: int, key: str, value: float) -> None:
        self._views[key][span].fill_(value)

    def _adopt_array(self, span: int, key: str, entry: dict[str, Any], initial: float) -> None:
        if (found := entry.get(key)) is None:
            self.fill(span, key, initial)
        else:
            self.write(span, key, found)
        entry[key] = self._views[key][span]
