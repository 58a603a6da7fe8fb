"""The micro-batches of one step, for those of a stage's parts that read them."""

import contextlib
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
        self._n_drawn = 0
        # In GPT-NeoX one tensor-parallel rank reads, and its batch function tells the others.
        self._is_told = source is None and prepare is not None and pipe._grid.tensor.n_ranks > 1

    @contextlib.contextmanager
    def keeping_step(self, count: int) -> Iterator[None]:
        """A failure finds the stages at different micro-batches. Each spends the rest of the
        step's, or the next step would pair inputs with the labels of others."""
        try:
            yield
        except Exception:
            for _ in range(count - self._n_drawn if self._readers else 0):
                with contextlib.suppress(Exception):
                    next(self._source)
            raise

    def take(self, part: int, job: int) -> Any:
        """Each part takes the jobs in order, and none before the part before it has."""
        if part not in self._readers:
            return None
        if part == self._readers[0]:
            self._held[job] = self._fetch(job)
        return self._held.pop(job) if part == self._readers[-1] else self._held[job]

    def _draw(self, job: int) -> Any:
        if not isinstance(self._source, Iterator):
            found = "no data" if self._source is None else f"a {type(self._source).__name__}"
            raise Error(f"this stage reads data, but was given {found}; pass iter(loader)")
        self._n_drawn += 1
        try:
            return next(self._source)
        except StopIteration:
            raise Error(f"the data ran out after {job} of this step's micro-batches") from None

    def _fetch(self, job: int) -> Any:
        batch = None if self._is_told else self._draw(job)
        batch = self._prepare(batch) if self._prepare else batch
        # A tokenizer's result is a mapping that torch does not look into.
        return tree_map_only(
            Tensor, self._move, dict(batch) if isinstance(batch, Mapping) else batch
        )

    def _move(self, tensor: Tensor) -> Tensor:
        dtype = torch.float16 if self._casts and tensor.is_floating_point() else None
        return tensor.detach().to(self._device, dtype)
