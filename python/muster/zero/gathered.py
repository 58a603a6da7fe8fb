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
from muster.zero.portion import SAME_PARAMS, find_portion, is_absent, portion_of, quietly

# Autograd may have saved a parameter, for a term of the loss. Old torch cannot tell, so there every
# parameter that is gathered between a forward and its backward stays.
_CAN_COUNT = hasattr(Tensor, "_use_count")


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
        self._borrowed: dict[Tensor, int] = {}  # with how many references each had

    def __enter__(self) -> None:
        absent = [param for param in self._params if is_absent(param)]
        for param in absent:
            # In a forward, autograd needs the weights again later, and the engine sees to that.
            if (keeper := portion_of(param).keeper).is_running():
                keeper.summon([param])
        wanted = [param for param in self._params if self._can_borrow(param)]
        if wanted:
            description = "".join(portion_of(param).describe() for param in wanted)
            portion_of(wanted[0]).mesh.require_same(description, SAME_PARAMS)
        with quietly():
            for param in wanted:
                portion_of(param).lend(param)
                self._borrowed[param] = _count_references(param)

    @staticmethod
    def _can_borrow(param: Tensor) -> bool:
        portion = find_portion(param)
        return portion is not None and not (portion.is_lent or portion.keeper.is_running())

    def __exit__(self, kind: Any, *_: Any) -> None:
        borrowed, self._borrowed = self._borrowed, {}
        in_graph: list[Tensor] = []
        try:
            # After an exception the other ranks may never come to a collective.
            if kind is None:
                in_graph = _on_any_rank({p: _count_references(p) > n for p, n in borrowed.items()})
                with quietly():
                    self._keep_edits(list(borrowed))
        finally:
            for param in borrowed:
                portion_of(param).take_back(param)
        for param in in_graph:
            portion_of(param).keeper.pin(param)
        for param in () if _CAN_COUNT or kind else borrowed:
            portion_of(param).keeper.foresee(param)

    def _keep_edits(self, borrowed: list[Tensor]) -> None:
        if self._source is not None and self._params:
            self._share_edits(self._source)
        for param in borrowed:
            portion_of(param).require_same_shape(param)
        # Merely to read must not look like an edit, which would spoil a graph that awaits backward.
        edited = _on_any_rank({param: portion_of(param).differs_from(param) for param in borrowed})
        for param in edited:
            portion_of(param).keep(param)
        for keeper in dict.fromkeys(portion_of(param).keeper for param in edited):
            keeper.note_change()
        whole = [param for param in self._params if self._is_edit and not find_portion(param)]
        # An edit through .data would be invisible, and the fp32 masters would undo it.
        for param in (*edited, *whole):
            increment_version(param)

    def _share_edits(self, source: int) -> None:
        portion = next(filter(None, map(find_portion, self._params)), None)
        mesh: Mesh = portion.mesh if portion else meshes.join(self._params)
        shapes = "".join(f"an edited parameter\tof shape {list(p.shape)}\n" for p in self._params)
        mesh.require_same(shapes, "all must give GatheredParameters the same, and resize none")
        for param in self._params:
            there = param.data.to(mesh.device.torch_device)
            mesh.broadcast(there, source)
            param.data.copy_(there)


def _count_references(param: Tensor) -> int:
    return param._use_count() if _CAN_COUNT else 0


def _on_any_rank(flags: dict[Tensor, bool]) -> list[Tensor]:
    """The sharded parameters for which the flag is set on some rank."""
    if not flags:
        return []
    mine = torch.tensor(list(flags.values()), dtype=torch.int32, device="cpu")
    totals = portion_of(next(iter(flags))).mesh.combine(mine).tolist()
    return [param for param, total in zip(flags, totals, strict=True) if total]
