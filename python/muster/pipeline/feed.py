"""The micro-batches of one step, for those of a stage's parts that read them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from muster.native.library import Error
from muster.pipeline.base import Pipeline


class Feed:
    def __init__(
        self, pipe: Pipeline, source: Any, prepare: Callable[[Any], Any] | None, casts: bool
    ) -> None:
        self._readers = list(filter(pipe._reads_batch, pipe._own_parts))
        self._device = pipe._grid.whole.device.torch_device
        self._source, self._prepare, self._casts = source, prepare, casts
        self._held: dict[int, Any] = {}

    def take(self, part: int, job: int) -> Any:
        """Each part takes the jobs in order, and none before the part before it has."""
        if part not in self._readers:
            return None
        if part == self._readers[0]:
            self._held[job] = self._fetch(job)
        return self._held.pop(job) if part == self._readers[-1] else self._held[job]

    def _fetch(self, job: int) -> Any:
        if not isinstance(self._source, Iterator):
            found = "no data" if self._source is None else f"a {type(self._source).__name__}"
            raise Error(f"this stage reads data, but was given {found}; pass iter(loader)")
        try:
            batch = next(self._source)
        except StopIteration:
            raise Error(f"the data ran out after {job} of this step's micro-batches") from None
        batch = self._prepare(batch) if self._prepare else batch
        # A tokenizer's result is a mapping that torch does not look into.
        return tree_map_only(
            Tensor, self._move, dict(batch) if isinstance(batch, Mapping) else batch
        )

    def _move(self, tensor: Tensor) -> Tensor:
        dtype = torch.float16 if self._casts and tensor.is_floating_point() else None
        return tensor.detach().to(self._device, dtype)
