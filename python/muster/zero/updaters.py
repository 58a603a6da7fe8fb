"""What turns a bucket's gradient shard into new weights: kernels, operators or the user's own."""

import abc
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from muster.device import split
from muster.mesh import Mesh
from muster.native import kernels
from muster.native.kernels import Group, HostSpans, Rule, Span
from muster.native.plan import Layout
from muster.optim.classes import find_recipe
from muster.optim.operators import DeviceSpans
from muster.optim.recipe import Recipe
from muster.zero.handover import Handover
from muster.zero.state import RuleState


@dataclass(frozen=True, slots=True)
class Shards:
    """A tensor for each bucket, all in one kind of memory."""

    layout: Layout
    grads: list[Tensor]
    masters: list[Tensor]
    copies: list[Tensor]  # the masters in 16 bits; empty for an fp32 model
    on_host: bool
    allocate: Callable[[int, torch.dtype], Tensor]

    def cast(self, source: Tensor, destination: Tensor) -> None:
        if self.on_host:
            kernels.cast(source, destination)
        else:
            destination.copy_(source)

    def scale_grads(self, bucket: int, scale: float, destination: Tensor) -> None:
        """In fp32, where unscaling cannot underflow. The destination may be the shard itself."""
        if destination is not self.grads[bucket]:
            self.cast(self.grads[bucket], destination)
        if scale != 1:
            destination.mul_(scale)

    def write_copy(self, bucket: int) -> None:
        if self.copies:
            self.cast(self.masters[bucket], self.copies[bucket])


class Updater(abc.ABC):
    description: str

    @abc.abstractmethod
    def run(self, grad_scale: float, visit_buckets: Callable[[], None]) -> None:
        """Makes one update, in the course of which ``visit_buckets`` calls ``update`` on each."""

    @abc.abstractmethod
    def update(self, bucket: int) -> None:
        """Leaves the bucket's new weights in its master and its copy."""


class OwnUpdater(Updater):
    """The optimizer's own step, over all spans at once."""

    description = "its own step"

    def __init__(self, shards: Shards, handover: Handover) -> None:
        self._shards = shards
        self._handover = handover
        self._grads = shards.grads
        if shards.grads[0].dtype is not torch.float32:
            sizes = shards.layout.shard_sizes
            self._grads = split(shards.allocate(sum(sizes), torch.float32), sizes)
        self._span_grads = handover.views(self._grads)
        self._span_masters = [master.data for master in handover.masters]

    def run(self, grad_scale: float, visit_buckets: Callable[[], None]) -> None:
        for bucket, grads in enumerate(self._grads):
            self._shards.scale_grads(bucket, grad_scale, grads)
        for master, grads in zip(self._handover.masters, self._span_grads, strict=True):
            master.grad = grads
        self._handover.step()
        for master, home in zip(self._handover.masters, self._span_masters, strict=True):
            master.grad = None
            # Some optimizers assign to .data, rather than update in place.
            if master.data_ptr() != home.data_ptr():
                master.data = home.copy_(master)
        visit_buckets()

    def update(self, bucket: int) -> None:
        self._shards.write_copy(bucket)


class RuleUpdater(Updater):
    """A built-in rule, with the optimizer as the keeper of its settings."""

    def __init__(self, shards: Shards, handover: Handover, recipe: Recipe, mesh: Mesh) -> None:
        self._shards = shards
        self._handover = handover
        self._recipe = recipe
        self._mesh = mesh
        self._state = RuleState(handover, recipe, shards.layout.shard_sizes, shards.allocate)
        self._groups: list[Group] = []
        self._grad_scale = 1.0
        self._lamb_sums: list[list[float]] = []
        self._connect()

    @abc.abstractmethod
    def _connect(self) -> None:
        """Prepares each bucket's spans for the calls below."""

    @abc.abstractmethod
    def _lamb_measure(self, bucket: int) -> list[float]: ...

    def _spans(self, grads: list[Tensor], copies: list[Tensor]) -> list[list[Span]]:
        """By bucket."""
        layout, views = self._shards.layout, self._handover.views
        columns = views(self._shards.masters), views(grads), self._state.spans
        last = views(copies) if copies else [None] * len(layout.spans)
        spans = list(map(Span, *columns, self._handover.groups, last))
        return [bucket.spans.of(spans) for bucket in layout.buckets]

    def run(self, grad_scale: float, visit_buckets: Callable[[], None]) -> None:
        @torch.no_grad()
        def closure() -> None:
            if self._state.refresh():
                self._connect()
            groups, step = self._handover.optimizer.param_groups, self._state.advance()
            self._groups = [self._recipe.describe(group, step) for group in groups]
            kernels.check_groups(self._groups)
            self._grad_scale = grad_scale
            if self._recipe.rule is Rule.LAMB:
                self._total_lamb_sums()
            visit_buckets()

        # The optimizer's own step then finds no gradients. But it has been called, which is what
        # schedulers check, and its hooks have run on either side of the update.
        self._handover.step(closure)

    def _total_lamb_sums(self) -> None:
        """LAMB needs the norms of whole tensors, which may lie in several buckets and ranks."""
        layout = self._shards.layout
        sums = [value for i in range(len(layout.buckets)) for value in self._lamb_measure(i)]
        owners = torch.tensor([span.param for span in layout.spans], device="cpu").long()
        mine = torch.tensor(sums, dtype=self._mesh.device.tally_dtype, device="cpu").view(-1, 2)
        totals = mine.new_zeros(len(layout.params), 2).index_add_(0, owners, mine)
        if layout.n_shards > 1:
            totals = self._mesh.combine(totals)
        by_span = totals[owners].tolist()
        self._lamb_sums = [
            [v for pair in b.spans.of(by_span) for v in pair] for b in layout.buckets
        ]


class KernelUpdater(RuleUpdater):
    """One fused pass in C unscales, clips, updates and writes the copy."""

    description = "muster's kernels"

    def _connect(self) -> None:
        self._buckets = [HostSpans(s) for s in self._spans(self._shards.grads, self._shards.copies)]

    def _lamb_measure(self, bucket: int) -> list[float]:
        return self._buckets[bucket].lamb_measure(self._groups, self._grad_scale)

    def update(self, bucket: int) -> None:
        if self._recipe.rule is Rule.LAMB:
            self._buckets[bucket].lamb_apply(self._groups, self._lamb_sums[bucket])
        else:
            self._buckets[bucket].step(self._groups, self._grad_scale)


class OperatorUpdater(RuleUpdater):
    """torch's operators, which want fp32 gradients: buckets take turns in one such array."""

    description = "torch's fused and foreach operators"

    def _connect(self) -> None:
        self._grads = self._shards.grads
        if self._grads[0].dtype is not torch.float32:
            sizes = self._shards.layout.shard_sizes
            array = self._shards.allocate(max(sizes), torch.float32)
            self._grads = [array[:size] for size in sizes]
        self._buckets = [DeviceSpans(spans) for spans in self._spans(self._grads, [])]

    def _lamb_measure(self, bucket: int) -> list[float]:
        self._shards.scale_grads(bucket, self._grad_scale, self._grads[bucket])
        return self._buckets[bucket].lamb_measure(self._groups)

    def update(self, bucket: int) -> None:
        if self._recipe.rule is Rule.LAMB:
            self._buckets[bucket].lamb_apply(self._groups, self._lamb_sums[bucket])
        else:
            self._shards.scale_grads(bucket, self._grad_scale, self._grads[bucket])
            self._buckets[bucket].step(self._groups)
        self._shards.write_copy(bucket)


def choose_updater(shards: Shards, handover: Handover, mesh: Mesh) -> Updater:
    if (recipe := find_recipe(handover.optimizer)) is None:
        return OwnUpdater(shards, handover)
    if shards.on_host:
        return KernelUpdater(shards, handover, recipe, mesh)
    return OperatorUpdater(shards, handover, recipe, mesh)
