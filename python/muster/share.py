"""This rank's share of a model that is divided among ranks, by stage or by tensor."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor

from muster.mesh import Mesh
from muster.native.library import Error

# Megatron's word, and those of its older relatives. To Megatron the last means more.
_TENSOR_GROUPS = (
    "get_tensor_model_parallel_group",
    "get_slice_parallel_group",
    "get_model_parallel_group",
)


@dataclass(frozen=True, slots=True)
class Share:
    """``replicas`` have the same share. The ranks of ``tensor`` each have a cut of every split
    parameter, and a copy of the others. ``borrowed`` are tied, and an earlier stage has them."""

    replicas: Mesh
    tensor: Mesh | None = None
    suffix: str = ""  # tells its names, in a checkpoint, from the same ones of other cuts
    borrowed: frozenset[Tensor] = frozenset()

    def is_repeat(self, param: Tensor) -> bool:
        """Whether another share counts it, as towards the norm."""
        is_copy = self.tensor is not None and self.tensor.rank > 0 and not is_split(param)
        # Megatron's own pipelines mark their second copy of a tied embedding so.
        is_marked = self.replicas.is_part and getattr(param, "shared", False) is True
        return is_copy or is_marked or param in self.borrowed

    def list_warnings(self, params: Iterable[Tensor]) -> list[str]:
        if self.tensor is None or any(map(is_split, params)):
            return []
        return [
            "no parameter has the attribute tensor_model_parallel, so the norm takes each for the "
            "same on all tensor-parallel ranks; set it to True on those that are split"
        ]


def is_split(param: Tensor) -> bool:
    return any(getattr(param, name, False) for name in ("tensor_model_parallel", "model_parallel"))


def name_cut(index: int, count: int) -> str:
    return f":cut{index}of{count}" if count > 1 else ""


def _ask(mpu: Any, *spellings: str) -> Any:
    for name in spellings:
        if hasattr(mpu, name):
            return getattr(mpu, name)()
    raise Error(f"mpu has no {spellings[0]}(), which must return this rank's process group")


def list_tensor_ranks(mpu: Any) -> list[int]:
    return dist.get_process_group_ranks(_ask(mpu, *_TENSOR_GROUPS) or dist.group.WORLD)


def follow_mpu(mpu: Any, whole: Mesh) -> Share:
    """For a model that its client has divided. All ranks call it."""
    with whole.together():
        replicas = whole.narrow(_ask(mpu, "get_data_parallel_group"))
        tensor = whole.narrow(_ask(mpu, *_TENSOR_GROUPS))
        if len(common := set(replicas.members) & set(tensor.members)) > 1:
            raise Error(f"mpu has ranks {sorted(common)} as both data- and tensor-parallel")
    whole.require_same(f"the size of mpu's data-parallel group\t{replicas.n_ranks}\n")
    firsts = sorted(set(whole.list_all(replicas.members[0])))
    suffix = name_cut(firsts.index(replicas.members[0]), len(firsts))
    return Share(replicas, tensor if tensor.n_ranks > 1 else None, suffix)
