"""``muster.zero.GatheredParameters``: whole weights on loan, to read or to edit."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import increment_version

from muster import mesh as meshes
from muster.mesh import Mesh
from muster.native.library import Error
from muster.zero.portion import SAME_PARAMS, Portion, find_portion, is_absent, portion_of, quietly


class GatheredParameters:
    """Inside it the parameters are whole. Every rank enters it, with the same parameters.

    Edits are kept: those of ``modifier_rank``, or if that is None, those that all ranks make alike.
    ``fwd_module`` is DeepSpeed's, and is not needed."""

    def __init__(
        self,
        params: Tensor | Iterable[Tensor | None] | None,
        modifier_rank: int | None = None,
        fwd_module: Any = None,
        enabled: bool = True,
    ) -> None:
        listed = [params] if params is None or isinstance(params, Tensor) else params
        self._params = [p for p in dict.fromkeys(listed if enabled else ()) if p is not None]
        for param in self._params:
            if not isinstance(param, Tensor):
                raise Error(f"GatheredParameters needs parameters, not a {type(param).__name__}")
        n_ranks = dist.get_world_size() if dist.is_initialized() else 1
        if self._params and modifier_rank is not None and not 0 <= modifier_rank < n_ranks:
            raise Error(f"modifier_rank is {modifier_rank}; use None, or 0 to {n_ranks - 1}")
        self._source = modifier_rank if n_ranks > 1 else None
        self._is_edit = modifier_rank is not None
        self._borrowed: list[Tensor] = []

    def __enter__(self) -> None:
        absent = [param for param in self._params if is_absent(param)]
        for param in absent:
            # In a forward, autograd needs the weights again later, and the engine sees to that.
            if (keeper := portion_of(param).keeper) and keeper.is_running():
                keeper.summon([param])
        wanted = [param for param in self._params if self._can_borrow(param)]
        if wanted:
            description = "".join(portion_of(param).describe() for param in wanted)
            portion_of(wanted[0]).mesh.require_same(description, SAME_PARAMS)
        with quietly():
            for param in wanted:
                portion_of(param).lend(param)
                self._borrowed.append(param)

    @staticmethod
    def _can_borrow(param: Tensor) -> bool:
        portion = find_portion(param)
        if portion is None or portion.is_lent:
            return False
        return not (portion.keeper and portion.keeper.is_running())

    def __exit__(self, kind: Any, *_: Any) -> None:
        borrowed, self._borrowed = self._borrowed, []
        try:
            # After an exception the other ranks may never come to a broadcast.
            if kind is None:
                with quietly():
                    self._keep_edits(borrowed)
        finally:
            for param in borrowed:
                portion_of(param).take_back(param)

    def _keep_edits(self, borrowed: list[Tensor]) -> None:
        if self._source is not None and self._params:
            self._share_edits(self._source)
        portions = [portion_of(param) for param in borrowed]
        for param, portion in zip(borrowed, portions, strict=True):
            portion.require_same_kind(param)
        edited = self._params if self._is_edit else _find_edited(borrowed, portions)
        for param in edited:
            if found := find_portion(param):
                found.keep(param)
            # An edit through .data would be invisible, and the fp32 masters would undo it.
            increment_version(param)
        for keeper in {p.keeper: None for p in map(find_portion, edited) if p}:
            if keeper:
                keeper.note_change()

    def _share_edits(self, source: int) -> None:
        portion = next(filter(None, map(find_portion, self._params)), None)
        mesh: Mesh = portion.mesh if portion else meshes.join(self._params)
        shapes = "".join(f"an edited parameter\tof shape {list(p.shape)}\n" for p in self._params)
        mesh.require_same(shapes, "all must give GatheredParameters the same, and resize none")
        for param in self._params:
            there = param.data.to(mesh.device.torch_device)
            mesh.broadcast(there, source)
            param.data.copy_(there)


def _find_edited(params: list[Tensor], portions: list[Portion]) -> list[Tensor]:
    """Merely to read must not look like an edit, which would spoil a graph that awaits backward."""
    if not params:
        return []
    flags = [portion.differs_from(param) for param, portion in zip(params, portions, strict=True)]
    totals = portions[0].mesh.combine(torch.tensor(flags, dtype=torch.int32, device="cpu")).tolist()
    return [param for param, total in zip(params, totals, strict=True) if total]
