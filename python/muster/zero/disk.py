"""A built-in rule whose state is on disk."""

import os

import torch
from torch import Tensor

from muster.native.disk import MASTERS, DiskSpan, DiskState
from muster.native.kernels import Rule
from muster.native.library import Error
from muster.optim.recipe import Recipe
from muster.share import Share
from muster.zero.handover import Handover
from muster.zero.shards import Shards
from muster.zero.state import RuleState
from muster.zero.updaters import RuleUpdater


class _DiskRuleState(RuleState):
    """``optimizer.state`` shows only the counters."""

    def __init__(self, handover: Handover, recipe: Recipe, shards: Shards, folder: str) -> None:
        super().__init__(handover, recipe)
        self.keys = self._find_keys()
        weights, grads = shards.copies or shards.masters, shards.grads
        spans = [
            DiskSpan(span.within(weights), span.within(grads), group)
            for span, group in zip(shards.layout.spans, handover.groups, strict=True)
        ]
        buckets = [bucket.spans.of(spans) for bucket in shards.layout.buckets]
        path = os.path.expanduser(folder)
        self.file = DiskState(path, buckets, len(self.keys), has_masters=not shards.masters)
        self._sizes = [span.n_elems for span in shards.layout.spans]
        self._is_new = True
        self.refresh()
        self._is_new = False

    def _add(self, key: str) -> None:
        raise Error(
            f"the optimizer now needs {key!r}, which has no place on disk; initialize again"
        )

    def _array(self, key: str | None) -> int:
        return MASTERS if key is None else self.keys.index(key)

    def read(self, span: int, key: str | None) -> Tensor:
        values = torch.empty(self._sizes[span], dtype=torch.float32, device="cpu")
        return self.file.read(span, self._array(key), values)

    def write(self, span: int, key: str | None, values: Tensor) -> None:
        flat = values.detach().to("cpu", torch.float32).reshape(-1).contiguous()
        self.file.write(span, self._array(key), flat)

    def fill(self, span: int, key: str, value: float) -> None:
        self.write(span, key, torch.full((self._sizes[span],), value, device="cpu"))

    def _adopt_array(self, span: int, key: str, entry: dict[str, Tensor], initial: float) -> None:
        """A state dict of its own has no moments, and loading one must leave them as they are."""
        if entry.get(key) is not None:
            self.write(span, key, entry.pop(key))
        elif initial if self._is_new else "step" not in entry:
            self.fill(span, key, initial)


class DiskUpdater(RuleUpdater):
    """The kernels' fused pass, between reads and writes that overlap it."""

    def __init__(
        self, shards: Shards, handover: Handover, recipe: Recipe, share: Share, folder: str
    ) -> None:
        self._on_disk = _DiskRuleState(handover, recipe, shards, folder)
        self._file = self._on_disk.file
        super().__init__(shards, handover, recipe, share, self._on_disk)
        self.description = (
            f"muster's kernels, with {'direct' if self._file.is_direct else 'buffered'} I/O"
        )

    def read_master(self, span: int) -> Tensor:
        return super().read_master(span) if self._shards.masters else self._on_disk.read(span, None)

    def write_master(self, span: int, values: Tensor) -> None:
        if self._shards.masters:
            super().write_master(span, values)
        else:
            self._on_disk.write(span, None, values)

    def anticipate(self) -> None:
        self._file.prefetch()

    def _connect(self) -> None:
        """The file has had the spans from the start."""

    def _lamb_measure(self, bucket: int) -> list[float]:
        return self._file.lamb_measure(bucket, self._groups, self._grad_scale)

    def update(self, bucket: int) -> None:
        if self.recipe.rule is Rule.LAMB:
            self._file.lamb_apply(bucket, self._groups, self._lamb_sums[bucket])
        else:
            self._file.step(bucket, self._groups, self._grad_scale)
