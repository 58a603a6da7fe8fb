"""Which stage, replica and tensor-parallel cut each rank is, and the groups that follow."""

import itertools
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from muster.mesh import Mesh
from muster.native.library import Error
from muster.share import list_tensor_ranks


class Place(NamedTuple):
    stage: int
    replica: int
    cut: int


def _follow_topology(topology: Any, n_ranks: int) -> list[Place]:
    if topology.world_size() != n_ranks:
        raise Error(f"the topology is of {topology.world_size()} ranks, but there are {n_ranks}")
    coords = map(topology.get_coord, range(n_ranks))
    return [Place(*(getattr(c, axis, 0) for axis in ("pipe", "data", "model"))) for c in coords]


def _lay_out(firsts: list[int], n_stages: object) -> list[Place]:
    """``firsts`` has the first rank of each rank's tensor-parallel group. Replicas are neighbours,
    since they exchange far more than stages do."""
    teams = defaultdict(list)
    for rank, first in enumerate(firsts):
        teams[first].append(rank)
    if len(set(map(len, teams.values()))) > 1:
        raise Error("the tensor-parallel groups of mpu differ in size")
    n_stages = len(teams) if n_stages is None else n_stages
    if type(n_stages) is not int or n_stages < 1:
        raise Error(f"the number of stages is {n_stages!r}; use a whole number from 1")
    if len(teams) % n_stages:
        kind = "ranks" if len(teams) == len(firsts) else "tensor-parallel groups"
        fits = ", ".join(str(n) for n in range(1, len(teams) + 1) if len(teams) % n == 0)
        raise Error(
            f"{len(teams)} {kind} do not divide into {n_stages} stages; start a multiple of "
            f"{n_stages}, or use one of these numbers of stages: {fits}"
        )
    places = {
        rank: Place(*divmod(index, len(teams) // n_stages), cut)
        for index, team in enumerate(teams.values())
        for cut, rank in enumerate(team)
    }
    return [places[rank] for rank in range(len(firsts))]


class Grid:
    """All ranks make it. ``stages`` is this rank's pipeline, in order."""

    def __init__(self, whole: Mesh, n_stages: int | None, topology: Any, mpu: Any) -> None:
        with whole.together():
            first = whole.rank if mpu is None else min(list_tensor_ranks(mpu))
        firsts = whole.list_all(first)
        with whole.together():
            if topology is None:
                self._places = _lay_out(firsts, n_stages)
            else:
                self._places = _follow_topology(topology, whole.n_ranks)
        self._sizes = Place(*(max(column) + 1 for column in zip(*self._places, strict=True)))
        layout = f"the number of stages\t{self._sizes.stage}\nthe ranks' places\t{self._places}\n"
        whole.require_same(layout, "all must make the pipeline alike")
        if topology is not None and n_stages not in (None, self._sizes.stage):
            raise Error(f"num_stages is {n_stages}, but the topology has {self._sizes.stage}")
        if sorted(self._places) != list(itertools.product(*map(range, self._sizes))):
            raise Error("the topology has other axes than pipe, data and model")
        self._ranks = {place: rank for rank, place in enumerate(self._places)}
        self._place = self._places[whole.rank]
        self.whole, self.stage_id, self.n_stages = whole, self._place.stage, self._sizes.stage
        self.replicas, self.tensor = self._join("replica"), self._join("cut")
        self.stages = self._join("stage")

    def _join(self, axis: str, indices: Collection[int] | None = None) -> Any:
        """Of the ranks that differ from this one in that axis alone."""
        indices = indices or range(getattr(self._sizes, axis))
        starts = itertools.product(*map(range, self._sizes._replace(**{axis: 1})))
        lines = [
            [self._ranks[Place(*start)._replace(**{axis: index})] for index in indices]
            for start in starts
        ]
        if any(line != sorted(line) for line in lines):
            raise Error(f"the topology's ranks must rise along each axis, but one has {lines}")
        return self.whole.divide(lines)

    def join_stages(self, stages: Collection[int]) -> Mesh | None:
        """Some of this rank's pipeline, if it is among them. All ranks call it."""
        mesh: Mesh | None = self._join("stage", stages)
        return mesh

    def stage_to_global(self, stage_id: int) -> int:
        return self._ranks[self._place._replace(stage=stage_id)]

    def get_stage_id(self) -> int:
        return self.stage_id

    def get_global_rank(self) -> int:
        return self.whole.rank

    get_pipe_parallel_rank = get_stage_id

    def get_pipe_parallel_world_size(self) -> int:
        return self.n_stages

    def get_pipe_parallel_group(self) -> Any:
        return self.stages.group

    def get_data_parallel_rank(self) -> int:
        return self._place.replica

    get_data_parallel_id = get_data_parallel_rank

    def get_data_parallel_world_size(self) -> int:
        return self._sizes.replica

    def get_data_parallel_group(self) -> Any:
        return self.replicas.group

    def get_slice_parallel_rank(self) -> int:
        return self._place.cut

    def get_slice_parallel_world_size(self) -> int:
        return self._sizes.cut

    def get_slice_parallel_group(self) -> Any:
        return self.tensor.group
