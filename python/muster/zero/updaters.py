"""What turns a bucket's gradient shard into new weights: kernels, operators or the user's own."""

import abc
from collections.abc import Callable

import torch
from torch import Tensor

from muster.device import split
from muster.native import kernels
from muster.native.kernels import Group, HostSpans, Rule, Span
from muster.optim.operators import DeviceSpans
from muster.optim.recipe import Recipe
from muster.share import Share, is_split
from muster.zero.handover import Handover
from muster.zero.shards import Shards
from muster.zero.state import MemoryState, RuleState


class Updater(abc.ABC):
    description: str

    def __init__(self, shards: Shards, handover: Handover) -> None:
        self._shards = shards
        self._handover = handover

    def read_master(self, span: int) -> Tensor:
        """Flat, and not to be changed."""
        return self._shards.layout.spans[span].within(self._shards.masters)

    def write_master(self, span: int, values: Tensor) -> None:
        self.read_master(span).copy_(values)

    def anticipate(self) -> None:  # noqa: B027
        """The last backward before an update is starting."""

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
        super().__init__(shards, handover)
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

    def __init__(
        self, shards: Shards, handover: Handover, recipe: Recipe, share: Share, state: RuleState
    ) -> None:
        super().__init__(shards, handover)
        self.recipe = recipe
        self.state = state
        self._share = share
        self._mesh = share.replicas
        self._groups: list[Group] = []
        self._grad_scale = 1.0
        self._lamb_sums: list[list[float]] = []
        self._connect()

    @abc.abstractmethod
    def _connect(self) -> None:
        """Prepares each bucket's spans for the calls below."""

    @abc.abstractmethod
    def _lamb_measure(self, bucket: int) -> list[float]: ...

    def refresh(self) -> None:
        if self.state.refresh():
            self._connect()

    def run(self, grad_scale: float, visit_buckets: Callable[[], None]) -> None:
        @torch.no_grad()
        def closure() -> None:
            self.refresh()
            groups, step = self._handover.optimizer.param_groups, self.state.advance()
            self._groups = [self.recipe.describe(group, step) for group in groups]
            kernels.check_groups(self._groups)
            self._grad_scale = grad_scale
            if self.recipe.rule is Rule.LAMB:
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
        if tensor := self._share.tensor:
            are_split = torch.tensor(list(map(is_split, self._handover.params)), device="cpu")
            totals = torch.where(are_split[:, None], tensor.combine(totals.clone()), totals)
        by_span = totals[owners].tolist()
        self._lamb_sums = [
            [v for pair in b.spans.of(by_span) for v in pair] for b in layout.buckets
        ]


class MemoryUpdater(RuleUpdater):
    def __init__(self, shards: Shards, handover: Handover, recipe: Recipe, share: Share) -> None:
        self._arrays = MemoryState(handover, recipe, shards)
        super().__init__(shards, handover, recipe, share, self._arrays)

    def _spans(self, grads: list[Tensor], copies: list[Tensor]) -> list[list[Span]]:
        """By bucket."""
        layout, views = self._shards.layout, self._handover.views
        columns = views(self._shards.masters), views(grads), self._arrays.list_spans()
        last = views(copies) if copies else [None] * len(layout.spans)
        spans = list(map(Span, *columns, self._handover.groups, last))
        return [bucket.spans.of(spans) for bucket in layout.buckets]


class KernelUpdater(MemoryUpdater):
    """One fused pass in C unscales, clips, updates and writes the copy."""

    description = "muster's kernels"

    def _connect(self) -> None:
        self._buckets = [HostSpans(s) for s in self._spans(self._shards.grads, self._shards.copies)]

    def _lamb_measure(self, bucket: int) -> list[float]:
        return self._buckets[bucket].lamb_measure(self._groups, self._grad_scale)

    def update(self, bucket: int) -> None:
        if self.recipe.rule is Rule.LAMB:
            self._buckets[bucket].lamb_apply(self._groups, self._lamb_sums[bucket])
        else:
            self._buckets[bucket].step(self._groups, self._grad_scale)


class OperatorUpdater(MemoryUpdater):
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
        if self.recipe.rule is Rule.LAMB:
            self._buckets[bucket].lamb_apply(self._groups, self._lamb_sums[bucket])
        else:
            self._shards.scale_grads(bucket, self._grad_scale, self._grads[bucket])
            self._buckets[bucket].step(self._groups)
        self._shards.write_copy(bucket)
