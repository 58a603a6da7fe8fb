"""Parameters that several stages have."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

from torch import Tensor

from muster.checkpoint.names import plain_name
from muster.checkpoint.talk import exchange
from muster.mesh import Mesh
from muster.native.library import Error
from muster.pipeline.base import Pipeline
from muster.share import Share, name_cut


class Tie(NamedTuple):
    """The last two are None on a stage that is not among them."""

    stages: tuple[int, ...]
    is_trained: bool
    param: Tensor | None
    mesh: Mesh | None


Facts = tuple[str, bool]  # a parameter's shape and type, and whether it needs a gradient


def _list_tied(params: dict[str, Any], stages: Mesh) -> dict[str, dict[int, Facts]]:
    own = {name: (f"{list(p.shape)} {p.dtype}", p.requires_grad) for name, p in params.items()}
    holders: dict[str, dict[int, Facts]] = defaultdict(dict)
    for stage, table in enumerate(exchange(stages, json.dumps(own).encode())):
        for name, (kind, is_trained) in json.loads(table).items():
            holders[name][stage] = kind, is_trained
    return {name: found for name, found in holders.items() if len(found) > 1}


def _require_alike(name: str, found: dict[int, Facts]) -> None:
    if len(set(found.values())) > 1:
        kinds = (
            f"{k}{'' if trains else ', frozen,'} on stage {s}" for s, (k, trains) in found.items()
        )
        raise Error(f"the tied parameter {name} is {' but '.join(kinds)}")


def find_ties(pipe: Pipeline) -> list[Tie]:
    """All of the model's, in one order. They get the first stage's values. All ranks call it."""
    grid = pipe._grid
    params = {plain_name(name): param for name, param in pipe.named_parameters()}
    tied = _list_tied(params, grid.stages)
    grid.whole.require_same("".join(f"parameter {n!r}\ton stages {list(tied[n])}\n" for n in tied))
    with grid.whole.together():
        for name, found in tied.items():
            _require_alike(name, found)
    ties = []
    for name, found in tied.items():
        mesh, param = grid.join_stages(list(found)), params.get(name)
        if mesh and param is not None:
            param.data = param.data.to(mesh.device.torch_device)
            mesh.broadcast(param.data)
        ties.append(Tie(tuple(found), found[min(found)][1], param, mesh))
    return ties


def find_share(pipe: Pipeline, ties: list[Tie]) -> Share:
    grid = pipe._grid
    borrowed = (t.param for t in ties if t.param is not None and t.stages[0] != pipe.stage_id)
    tensor = grid.tensor if grid.tensor.n_ranks > 1 else None
    suffix = name_cut(grid.tensor.rank, grid.tensor.n_ranks)
    return Share(grid.replicas, tensor, suffix, frozenset(borrowed))
