"""``deepspeed.runtime.pipe.topology``: ranks on a grid with named axes, the last the fastest."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

__all__ = ["PipeDataParallelTopology", "PipeModelDataParallelTopology", "ProcessTopology"]


class ProcessTopology:
    def __init__(self, axes: Sequence[str], dims: Sequence[int]) -> None:
        self.axes, self.dims = list(axes), list(dims)
        self.ProcessCoord: Any = collections.namedtuple("ProcessCoord", self.axes)  # type: ignore[misc]
        self._coords: list[Any] = list(
            itertools.starmap(self.ProcessCoord, itertools.product(*map(range, dims)))
        )
        self.mapping = {coord: rank for rank, coord in enumerate(self._coords)}

    def world_size(self) -> int:
        return len(self._coords)

    def get_axis_names(self) -> list[str]:
        return self.axes

    def get_dim(self, axis: str) -> int:
        return self.dims[self.axes.index(axis)] if axis in self.axes else 0

    def get_coord(self, rank: int) -> Any:
        if not 0 <= rank < len(self._coords):
            raise ValueError(f"rank {rank} is not among the topology's {len(self._coords)}")
        return self._coords[rank]

    def get_rank(self, **coord: int) -> int:
        if len(found := self.filter_match(**coord)) != 1:
            raise ValueError(f"{len(found)} ranks are at {coord}; give a place on each axis")
        return found[0]

    def filter_match(self, **wanted: int) -> list[int]:
        fits = (all(getattr(c, axis) == at for axis, at in wanted.items()) for c in self._coords)
        return list(itertools.compress(itertools.count(), fits))

    def get_axis_list(self, axis: str, idx: int) -> list[int]:
        return self.filter_match(**{axis: idx})

    def get_axis_comm_lists(self, axis: str) -> list[list[int]]:
        """The sets of ranks that differ in that axis alone."""
        lines: dict[Any, list[int]] = collections.defaultdict(list)
        for rank, coord in enumerate(self._coords if axis in self.axes else []):
            lines[coord._replace(**{axis: 0})].append(rank)
        return list(lines.values())

    def __str__(self) -> str:
        return str(self.mapping)


class PipeDataParallelTopology(ProcessTopology):
    def __init__(self, num_pp: int, num_dp: int) -> None:
        super().__init__(["pipe", "data"], [num_pp, num_dp])


class PipeModelDataParallelTopology(ProcessTopology):
    def __init__(self, num_pp: int, num_mp: int, num_dp: int) -> None:
        super().__init__(["pipe", "data", "model"], [num_pp, num_dp, num_mp])
