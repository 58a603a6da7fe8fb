"""``muster.zero.Init``: sharding a model's parameters as fast as its constructors make them."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules.module import register_module_parameter_registration_hook

from muster import mesh as meshes
from muster.mesh import Mesh
from muster.native.config import Config, Source
from muster.native.library import TYPES, Error
from muster.zero.portion import (
    Portion,
    can_shard,
    find_portion,
    is_absent,
    portion_of,
    quietly,
)

_PRECISIONS = {"bf16": TYPES[1], "fp16": TYPES[2]}
_SAME_MODEL = "inside muster.zero.Init all must build and initialise the same model"


class Init:
    """Parameters made inside it are sharded among the ranks, with rank 0's values.

    The configuration, under either of its names, gives the precision, ``offload_param`` and the
    size below which a parameter stays whole. ``dtype`` and ``remote_device`` win over it."""

    def __init__(
        self,
        *,
        config: Source | None = None,
        config_dict_or_path: Source | None = None,
        dtype: torch.dtype | None = None,
        remote_device: str | None = None,
        enabled: bool = True,
    ) -> None:
        if remote_device not in (None, "none", "cpu"):
            raise Error(f"remote_device is {remote_device!r}; use 'cpu' or None")
        if dtype not in (None, *TYPES):
            raise Error(f"dtype is {dtype!r}; use torch.float32, bfloat16 or float16")
        self._source = config_dict_or_path if config is None else config
        self._dtype = dtype
        self._remote_device = remote_device
        self._is_enabled = enabled
        self._exits: list[contextlib.ExitStack] = []

    def __enter__(self) -> "Init":
        with contextlib.ExitStack() as stack:
            if self._is_enabled and _Builder.current is None:
                self._start(stack)
            self._exits.append(stack.pop_all())
        return self

    def _start(self, stack: contextlib.ExitStack) -> None:
        mesh = meshes.join(())
        with mesh.together():
            source = {"zero_optimization": {"stage": 3}} if self._source is None else self._source
            settings = Config.load_draft(source, mesh.n_ranks).settings
        wants_host = self._remote_device == "cpu" or (
            self._remote_device is None and settings.offloads_params
        )
        offloads = wants_host and not mesh.device.is_host
        if settings.stage == 3 and (mesh.n_ranks > 1 or offloads):
            dtype = self._dtype or _PRECISIONS.get(settings.precision)
            _Builder(mesh, dtype, offloads, settings.persistence_elems).start(stack)

    def __exit__(self, *failure: Any) -> None:
        self._exits.pop().__exit__(*failure)


class _Builder:
    """Only the parameters that were made or used last are whole."""

    current: "_Builder | None" = None

    def __init__(self, mesh: Mesh, dtype: torch.dtype | None, offloads: bool, small: int) -> None:
        self._mesh = mesh
        self._dtype = dtype
        self._offloads = offloads
        self._small_elems = small
        self._whole: dict[Tensor, str] = {}

    def start(self, stack: contextlib.ExitStack) -> None:
        stack.push(self._finish)
        stack.enter_context(register_module_parameter_registration_hook(self._take_registered))
        # Copies of layers, as nn.TransformerEncoder makes, are never registered.
        copy = Parameter.__deepcopy__
        stack.callback(setattr, Parameter, "__deepcopy__", copy)
        setattr(Parameter, "__deepcopy__", self._watch_copies(copy))  # noqa: B010
        if self._mesh.device.torch_device.type != "cpu":
            stack.enter_context(self._mesh.device.torch_device)
        _Builder.current = self

    def _finish(self, kind: Any, *_: Any) -> None:
        _Builder.current = None
        if kind is None:
            self._shard_all_but((), waits_for_views=False)

    def _take_registered(self, module: Module, name: str, param: Parameter | None) -> None:
        if param is not None:
            self._take(param, f"{type(module).__name__}.{name}")

    def _watch_copies(self, copy: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def watched(param: Tensor, memo: Any) -> Tensor:
            return self._take(copy(param, memo), self._whole.get(param, "copy of a parameter"))

        return watched

    def _take(self, param: Tensor, name: str) -> Tensor:
        is_new = param not in self._whole and not find_portion(param)
        if is_new and can_shard(param) and param.numel() > self._small_elems:
            self._shard_all_but(())
            self._whole[param] = name
        return param

    def _shard_all_but(self, kept: Sequence[Tensor], waits_for_views: bool = True) -> None:
        spared = set(kept)
        params = [p for p in self._whole if p not in spared]
        if not params:
            return
        lines = (f"a new parameter\t{self._whole[p]} {list(p.shape)}\n" for p in params)
        self._mesh.require_same("".join(lines), _SAME_MODEL)
        # A constructor may yet write through a view that it holds.
        views = self._mesh.total([waits_for_views and _has_views(param) for param in params])
        with quietly():
            for param, n_views in zip(params, views, strict=True):
                if not n_views:
                    self._shard(param, self._whole.pop(param))

    def _shard(self, param: Tensor, name: str) -> None:
        mesh = self._mesh
        param.data = param.data.to(mesh.device.torch_device, self._dtype).contiguous()
        mesh.broadcast(param.data)
        start, end = (param.numel() * r // mesh.n_ranks for r in (mesh.rank, mesh.rank + 1))
        allocate = mesh.device.allocate_host if self._offloads else mesh.device.allocate
        part = allocate(end - start, param.dtype).copy_(param.data.view(-1)[start:end])
        portion = Portion(name, param, [(start, part)], mesh)
        portion.keeper = self
        portion.hide(param)

    def summon(self, operands: Sequence[Tensor]) -> None:
        builder = _Builder.current
        if builder is None:
            return
        absent = [p for p in operands if is_absent(p) and portion_of(p).keeper is self]
        self._mesh.require_same("".join(portion_of(p).describe() for p in absent), _SAME_MODEL)
        builder._shard_all_but(operands)
        with quietly():
            for param in absent:
                portion = portion_of(param)
                portion.dissolve(param, portion.read())
                builder._whole[param] = portion.name

    def is_running(self) -> bool:
        return False

    def note_loan(self, change: int) -> None:
        """It keeps no count."""

    def note_change(self) -> None:
        """It keeps no copy."""

    def retire(self) -> None:
        """It has no hooks."""


def _has_views(param: Tensor) -> bool:
    # One use is the parameter's, and one that of the object which is asked.
    return bool(torch._C._storage_Use_Count(param.untyped_storage()._cdata) > 2)
