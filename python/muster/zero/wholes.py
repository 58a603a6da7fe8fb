"""One parameter's master, state or gradient, put together from the ranks' spans or dealt out to
them. All ranks call each method, with the same arguments."""

from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch import Tensor

from muster.mesh import Mesh
from muster.native.library import Error
from muster.zero.executor import Executor
from muster.zero.gathered import GatheredParameters
from muster.zero.gradients import Gradients
from muster.zero.portion import SAME_PARAMS, quietly
from muster.zero.updaters import RuleUpdater


class Wholes:
    def __init__(self, executor: Executor, mesh: Mesh) -> None:
        self._executor = executor
        self._mesh = mesh
        self._spans = executor.layout.spans
        params = executor.weights.params
        self._names: dict[Tensor, str] = dict(zip(params, executor.weights.names, strict=True))
        self._spans_of: dict[Tensor, list[int]] = {param: [] for param in params}
        for index, span in enumerate(self._spans):
            self._spans_of[params[span.param]].append(index)

    def __contains__(self, param: Tensor) -> bool:
        return param in self._names

    def _begin(self, param: Tensor, part: str) -> None:
        self._mesh.require_same(f"what is wanted\t{part} of {self._names[param]}\n", SAME_PARAMS)
        self._mesh.device.synchronize()

    @quietly()
    def _join(self, param: Tensor, read: Callable[[int], Tensor]) -> Tensor:
        device = self._mesh.device.torch_device
        whole = torch.zeros(param.shape, dtype=torch.float32, device=device)
        for index in self._spans_of[param]:
            self._spans[index].of(whole).copy_(read(index))
        if self._executor.layout.n_shards > 1:
            dist.all_reduce(whole, group=self._mesh.group)
        return whole

    def _cut(self, param: Tensor, value: Tensor) -> Iterator[tuple[int, Tensor]]:
        if value.numel() != param.numel():
            raise Error(
                f"parameter {self._names[param]} has shape {tuple(param.shape)}, "
                f"but the value for it has {tuple(value.shape)}"
            )
        whole = value.detach().float().contiguous()
        return ((index, self._spans[index].of(whole)) for index in self._spans_of[param])

    def read_master(self, param: Tensor) -> Tensor:
        self._begin(param, "the master")
        self._executor.absorb_edits()
        return self._join(param, self._executor.updater.read_master)

    def write_master(self, param: Tensor, value: Tensor) -> None:
        self._begin(param, "a new master")
        parts = self._cut(param, value)
        with GatheredParameters(param), quietly():
            param.copy_(value.reshape(param.shape))
        with quietly():
            for index, part in parts:
                self._executor.updater.write_master(index, part)

    def _find_arrays(self, param: Tensor, key: str) -> dict[int, Tensor]:
        """The state of an optimizer that runs its own step, by span."""
        handover = self._executor.handover
        masters = {index: handover.masters[index] for index in self._spans_of[param]}
        arrays = {i: handover.optimizer.state.get(m, {}).get(key) for i, m in masters.items()}
        for index, array in arrays.items():
            is_array = isinstance(array, Tensor) and array.is_floating_point()
            if not is_array or array.shape != masters[index].shape:
                raise self._lack(param, key)
        return {index: array.view(-1) for index, array in arrays.items()}

    def _lack(self, param: Tensor, key: str) -> Error:
        name = self._names[param]
        return Error(f"the optimizer keeps no {key!r} with a number for each element of {name}")

    def _reach_state(
        self, param: Tensor, key: str
    ) -> tuple[Callable[[int], Tensor], Callable[[int, Tensor], object]]:
        self._begin(param, repr(key))
        updater = self._executor.updater
        if not isinstance(updater, RuleUpdater):
            with self._mesh.together():
                arrays = self._find_arrays(param, key)
            return arrays.__getitem__, lambda index, part: arrays[index].copy_(part)
        updater.refresh()
        state = updater.state
        if key not in state.keys:
            raise self._lack(param, key)
        return lambda index: state.read(index, key), lambda i, part: state.write(i, key, part)

    def read_state(self, param: Tensor, key: str) -> Tensor:
        return self._join(param, self._reach_state(param, key)[0])

    @quietly()
    def write_state(self, param: Tensor, key: str, value: Tensor) -> None:
        _, write = self._reach_state(param, key)
        for index, part in self._cut(param, value):
            write(index, part)

    def _settle(self, param: Tensor) -> Gradients:
        self._begin(param, "the gradient")
        if (gradients := self._executor.settle_early()) is None:
            raise Error("there are gradients only after backward() and before the update")
        return gradients

    def read_gradient(self, param: Tensor) -> Tensor:
        """Averaged over ranks, and still multiplied by the loss scale."""
        shards = self._settle(param).shards
        return self._join(param, lambda index: self._spans[index].within(shards))

    @quietly()
    def write_gradient(self, param: Tensor, value: Tensor) -> None:
        gradients = self._settle(param)
        for index, part in self._cut(param, value):
            self._spans[index].within(gradients.shards).copy_(part)
            gradients.note_edit(self._spans[index].bucket)
