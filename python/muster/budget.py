"""Refusing, before it is allocated, state that cannot fit in a host's memory or disk."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from ctypes import c_char_p, c_int64

import torch
from torch import Tensor
from torch.optim import Optimizer

from muster.mesh import Mesh
from muster.model import Roster
from muster.native import estimate
from muster.native.config import Config
from muster.native.library import encode
from muster.native.plan import Storage
from muster.optim.classes import find_recipe
from muster.zero.portion import find_portion

# Of an optimizer with a step of its own. A guess never counts towards a refusal.
_USUAL_MOMENTS = 2


def require_room(
    roster: Roster,
    leaves: Sequence[str],
    optimizer: Optimizer | None,
    config: Config,
    storage: Storage,
    mesh: Mesh,
) -> None:
    """All ranks call it, and all raise if any has no room. src/estimate/budget.h has the rule."""
    if not config.settings.checks_memory:
        return
    replaced = _list_replaced([*roster.trained.values(), *roster.others.values()], optimizer)
    returned_bytes = sum(t.nbytes for t in replaced if t.is_cpu and t.layout is torch.strided)
    own = torch.tensor(estimate.take_record(config, returned_bytes), device="cpu")
    records = own.new_zeros(mesh.n_ranks, len(own))
    records[mesh.rank] = own
    everyones = mesh.combine(records).flatten().tolist()
    with mesh.together():
        job = _describe_job(roster, leaves, optimizer, storage, mesh)
        warning = estimate.judge(config, job, everyones, mesh.rank)
    if warning:
        print(f"muster: warning: {warning}", file=sys.stderr)


def _list_replaced(params: Iterable[Tensor], optimizer: Optimizer | None) -> Iterator[Tensor]:
    """What this rank holds now that the engine's state takes the place of."""
    for param in params:
        portion = find_portion(param)
        yield from (part for _, part in portion.parts) if portion else [param]
        if param.grad is not None:
            yield param.grad
    for entry in optimizer.state.values() if optimizer else ():
        values = entry.values() if isinstance(entry, dict) else [entry]
        yield from (value for value in values if isinstance(value, Tensor))


def _describe_job(
    roster: Roster, leaves: Sequence[str], optimizer: Optimizer | None, storage: Storage, mesh: Mesh
) -> estimate.Job:
    params = roster.trained | roster.others
    frozen_bytes = [0] * len(roster.trained) + [p.element_size() for p in roster.others.values()]
    job = estimate.Job(
        names=(c_char_p * len(params))(*map(encode, params)),
        sizes=(c_int64 * len(params))(*(param.numel() for param in params.values())),
        frozen_bytes=(c_int64 * len(params))(*frozen_bytes),
        n_params=len(params),
        leaves=(c_char_p * len(leaves))(*map(encode, leaves)),
        n_leaves=len(leaves),
        n_moments=_USUAL_MOMENTS,
        own_type=storage.weight_type,
        has_device=not mesh.device.is_host,
    )
    if optimizer and (recipe := find_recipe(optimizer)):
        job.is_builtin = True
        job.n_moments = max(len(recipe.keys_for(group)) for group in optimizer.param_groups)
    return job
