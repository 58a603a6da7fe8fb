"""What this rank holds of the weights and the optimizer's state, whatever the stage and offload.

Call ``prepare`` before reading or writing, and ``finish_load`` after writing; all ranks do both.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from muster.mesh import Mesh
from muster.model import Roster
from muster.native.blocks import Coded
from muster.zero import blockwise
from muster.zero.executor import Executor
from muster.zero.fetcher import Fetcher
from muster.zero.portion import find_portion
from muster.zero.updaters import RuleUpdater


class Holding(NamedTuple):
    """Elements [offset, offset + n_elems) of a tensor shaped like ``param``. Over all ranks the
    holdings cover it once; but if ``is_shared``, every rank has this very one."""

    param: Tensor
    name: str
    key: str | None  # of the optimizer's state; None for the weights
    dtype: torch.dtype
    offset: int
    n_elems: int
    is_shared: bool
    read: Callable[[], Tensor]  # flat, on the host or the device, and not to be changed
    write: Callable[[Tensor], object]  # takes a flat host tensor of ``dtype``, and is done with it


class Holdings:
    """``trained`` and ``others`` list all parameters by name, also those with no holding here."""

    def __init__(
        self, roster: Roster, executor: Executor | None, fetcher: Fetcher | None, mesh: Mesh
    ) -> None:
        self.trained, self.others = roster.trained, roster.others
        self.suffix = roster.share.suffix
        self.tensor = roster.share.tensor
        self.members = roster.groups  # the optimizer's parameters in its order, frozen ones too
        self.group_of = {name: roster.groups[param] for name, param in roster.trained.items()}
        self._executor = executor
        self._fetcher = fetcher
        self._mesh = mesh

    def prepare(self) -> None:
        """Takes in the user's edits, and waits until the host may touch its own memory."""
        if self._fetcher:
            self._fetcher.prepare_to_save_or_load()
        if self._executor:
            self._executor.absorb_edits()
            if isinstance(updater := self._executor.updater, RuleUpdater):
                updater.refresh()
        self._mesh.device.synchronize()

    def _of_span(self, index: int, key: str | None, dtype: torch.dtype, *access: Any) -> Holding:
        assert self._executor
        weights = self._executor.weights
        span, is_shared = weights.layout.spans[index], weights.layout.n_shards == 1
        place = weights.params[span.param], weights.names[span.param], key
        return Holding(*place, dtype, span.param_offset, span.n_elems, is_shared, *access)

    def _spans(self) -> range:
        return range(len(self._executor.layout.spans) if self._executor else 0)

    def weights(self) -> Iterator[Holding]:
        """Trained ones as their fp32 masters, the others in their own type."""
        if executor := self._executor:
            for span in self._spans():
                read = functools.partial(executor.updater.read_master, span)
                write = functools.partial(executor.write_span, span)
                yield self._of_span(span, None, torch.float32, read, write)
        for name, param in self.others.items():
            portion = find_portion(param)
            for offset, part in portion.parts if portion else [(0, param.data)]:
                place = offset, part.numel(), portion is None
                yield Holding(param, name, None, param.dtype, *place, *_access(part))

    def state_keys(self) -> list[str] | None:
        """The arrays that a built-in rule can have; None for any other optimizer."""
        updater = self._executor.updater if self._executor else None
        return list(updater.recipe.state_keys) if isinstance(updater, RuleUpdater) else None

    def state(self) -> Iterator[Holding]:
        """The optimizer's state that has an element for each of a parameter's."""
        if not self._executor:
            return
        updater = self._executor.updater
        for span in self._spans():
            if isinstance(updater, RuleUpdater):
                for key in updater.state.keys:
                    read = functools.partial(updater.state.read, span, key)
                    write = functools.partial(updater.state.write, span, key)
                    yield self._of_span(span, key, torch.float32, read, write)
            else:
                for key, value in self._split_entry(span)[0].items():
                    if isinstance(value, Coded):
                        yield self._of_span(span, key, torch.float32, value.read, value.write)
                    else:
                        yield self._of_span(span, key, value.dtype, *_access(value))

    def _split_entry(self, span: int) -> tuple[dict[str, Any], dict[str, Any]]:
        assert self._executor
        master = self._executor.handover.masters[span]
        entry = self._executor.handover.optimizer.state.get(master, {})
        if blockwise.is_blockwise(self._executor.handover.optimizer):
            return blockwise.split(entry, master.dim())
        arrays = {
            key: value
            for key, value in entry.items()
            if isinstance(value, Tensor) and value.shape == master.shape and key != "step"
        }
        return arrays, {key: value for key, value in entry.items() if key not in arrays}

    def _name_of(self, span: int) -> str:
        assert self._executor
        return self._executor.weights.names[int(self._executor.layout.spans[span].param)]

    def state_extras(self) -> Iterator[tuple[Holding, dict[str, Any]]]:
        """The rest of its state, such as "step", with each holding of a trained weight."""
        for span, held in zip(self._spans(), self.weights(), strict=False):
            yield held, self._split_entry(span)[1]

    def reset_state(
        self,
        arrays: Mapping[str, Mapping[str, torch.dtype]],
        extras: Mapping[str, Mapping[str, Any]],
    ) -> None:
        """Gives each parameter, by name, these arrays and extras and no others; the caller then
        writes the arrays through ``state``. Load the groups' settings first. A built-in rule keeps
        its own arrays, and starts afresh those that are not named."""
        if not self._executor:
            return
        updater, handover = self._executor.updater, self._executor.handover
        if isinstance(updater, RuleUpdater):
            updater.refresh()
            steps = (int(extra["step"]) for extra in extras.values() if "step" in extra)
            updater.state.count_from(max(steps, default=int(any(arrays.values()))))
            for span in self._spans():
                for key in set(updater.state.keys) - set(arrays.get(self._name_of(span), ())):
                    updater.state.fill(span, key, updater.state.initial_value(span))
            return
        if blockwise.is_blockwise(handover.optimizer):
            names = zip(handover.masters, map(self._name_of, self._spans()), strict=True)
            stepped = {master: extras.get(name, {}) for master, name in names if arrays.get(name)}
            blockwise.start_state(handover.optimizer, stepped)
            return
        for span, master in enumerate(handover.masters):
            group = handover.optimizer.param_groups[handover.groups[span]]
            saved = extras.get(self._name_of(span), {})
            entry = {key: _own_copy(key, value, master, group) for key, value in saved.items()}
            for key, dtype in arrays.get(self._name_of(span), {}).items():
                entry[key] = torch.empty_like(master, dtype=dtype)
            handover.optimizer.state[master] = entry

    def bucket_order(self) -> list[int]:
        return self._executor.sequencer.get_order() if self._executor else []

    def finish_load(self, bucket_order: Sequence[int] = ()) -> None:
        """Brings the model in line with what was written, and drops any gradients."""
        if self._executor:
            self._executor.share_weights()
            self._executor.sequencer.set_order(bucket_order)


def _access(tensor: Tensor) -> tuple[Callable[[], Tensor], Callable[[Tensor], object]]:
    data = tensor.detach()
    return lambda: data.reshape(-1), lambda values: data.copy_(values.view(data.shape))


def _own_copy(key: str, value: Any, master: Tensor, group: Mapping[str, Any]) -> Any:
    """Two spans of one parameter must not count on one tensor. It goes where torch would put it."""
    stays = key == "step" and not (group.get("fused") or group.get("capturable"))
    return tree_map_only(
        Tensor, lambda t: t.to("cpu" if stays else master.device, copy=True), value
    )
