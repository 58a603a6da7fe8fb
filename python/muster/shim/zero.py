"""``deepspeed.zero``, and the attributes by which clients know a parameter of stage 3."""

import enum
import functools
import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from muster import zero
from muster.mesh import Mesh
from muster.native.config import Settings, Source
from muster.native.library import Error
from muster.shim import comm
from muster.shim.absent import refuse_given, saying_who_speaks
from muster.zero.building import PRECISIONS, Builder
from muster.zero.portion import ShardedParameter, find_portion

__all__ = [
    "GatheredParameters",
    "Init",
    "ZeroParamStatus",
    "register_external_parameter",
    "zero_wrapper_for_fp_tensor_constructor",
]

_ids = itertools.count()


class ZeroParamStatus(enum.Enum):
    AVAILABLE = 1
    NOT_AVAILABLE = 2
    INFLIGHT = 3


# A parameter has this class only while it is absent, and a property wins over its own attribute.
setattr(ShardedParameter, "ds_status", property(lambda _: ZeroParamStatus.NOT_AVAILABLE))  # noqa: B010


def _mark(param: Tensor) -> None:
    """All values can be pickled, as the parameter could before."""
    n_ranks = dist.get_world_size()
    vars(param).setdefault("ds_id", next(_ids))
    vars(param).update(
        ds_numel=param.numel(),
        ds_shape=param.shape,
        ds_status=ZeroParamStatus.AVAILABLE,
        ds_active_sub_modules=set(),
        partition_numel=functools.partial(int, (param.numel() + n_ranks - 1) // n_ranks),
    )


class _Hooks:
    """TRL takes an engine's hooks off while it has gathered all weights to generate. muster's
    stand aside by themselves then, so it is shown none."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.forward_hooks: list[Any] = []
        self.backward_hooks: list[Any] = []

    def _register_deepspeed_module(self, module: Module) -> None:
        """They never came off."""


def mark_model(model: Module, optimizer: Optimizer | None) -> None:
    for param in model.parameters():
        _mark(param)
    vars(model)["ds_external_parameters"] = tuple
    if optimizer is not None:
        vars(optimizer)["parameter_offload"] = _Hooks(model)


class _MarkingBuilder(Builder):
    def notice(self, param: Tensor) -> None:
        _mark(param)

    def gathers_for_copies(self) -> bool:
        """PEFT copies its ``modules_to_save``, and would gather them only if they looked empty."""
        return Builder.current is None


class Init(zero.Init):
    _stands_in = True

    def __init__(
        self,
        module: Module | None = None,
        data_parallel_group: Any = None,
        mem_efficient_linear: bool = True,
        remote_device: str | None = None,
        pin_memory: bool = False,
        config_dict_or_path: Source | None = None,
        config: Source | None = None,
        enabled: bool = True,
        dtype: torch.dtype | None = None,
        **others: Any,
    ) -> None:
        """``module`` stays whole until ``initialize`` shards it."""
        if enabled:
            is_part = data_parallel_group not in (None, dist.group.WORLD)
            refuse_given("deepspeed.zero.Init", data_parallel_group=is_part, **others)
        with saying_who_speaks():
            super().__init__(
                config=config,
                config_dict_or_path=config_dict_or_path,
                dtype=dtype if enabled else None,
                remote_device=remote_device if enabled else None,
                enabled=enabled,
            )

    def __enter__(self) -> "Init":
        with saying_who_speaks():
            if self._is_enabled:
                comm.init_distributed()
            super().__enter__()
        return self

    def _make_builder(self, mesh: Mesh, settings: Settings, offloads: bool) -> Builder | None:
        if settings.stage < 3:
            return None
        dtype = self._dtype or PRECISIONS.get(settings.precision)
        if dtype is None and self._source is not None:
            dtype = torch.float32
        # A lone rank gains nothing by sharding, but its parameters are cast and marked alike.
        small = settings.persistence_elems if mesh.n_ranks > 1 or offloads else sys.maxsize
        return _MarkingBuilder(mesh, dtype, offloads, small)


class GatheredParameters(zero.GatheredParameters):
    """Below stage 3 it does nothing, so there one rank may enter it alone."""

    def __init__(
        self,
        params: Tensor | Iterable[Tensor | None] | None,
        modifier_rank: int | None = None,
        fwd_module: Any = None,
        enabled: bool = True,
    ) -> None:
        listed = [params] if params is None or isinstance(params, Tensor) else params
        chosen = [p for p in (listed if enabled else ()) if isinstance(p, Tensor) and _is_ours(p)]
        # transformers gives a set, whose order differs between ranks.
        super().__init__(sorted(chosen, key=lambda p: vars(p).get("ds_id", -1)), modifier_rank)


def _is_ours(param: Tensor) -> bool:
    return "ds_id" in vars(param) or find_portion(param) is not None


def register_external_parameter(module: Module, parameter: Tensor) -> None:
    """muster gathers a parameter wherever the model uses it, and need not be told."""
    if not isinstance(parameter, torch.nn.Parameter):
        raise Error(f"an external parameter must be a Parameter, not {type(parameter).__name__}")


def zero_wrapper_for_fp_tensor_constructor(
    fn: Callable[..., Tensor], *_: Any, **__: Any
) -> Callable[..., Tensor]:
    """transformers replaces it to keep ``Init`` off ``torch.arange``. muster's wraps nothing."""
    return fn
