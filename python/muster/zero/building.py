"""``muster.zero.Init``: sharding a model's parameters as fast as its constructors make them."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import Module, Parameter
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.weak import WeakIdKeyDictionary

from muster import mesh as meshes
from muster.mesh import Mesh
from muster.native.config import Config, Settings, Source
from muster.native.library import TYPES, Error
from muster.zero.portion import (
    Keeper,
    Portion,
    can_shard,
    find_portion,
    is_absent,
    is_stand_in,
    portion_of,
    quietly,
)

PRECISIONS = {"bf16": TYPES[1], "fp16": TYPES[2]}
# Without it, transformers reads all of a model's weights before it hands the first one over.
_LOAD_IN_TURN = "HF_DEACTIVATE_ASYNC_LOAD"
_SAME_MODEL = "inside muster.zero.Init all must build and initialise the same model"


class Init:
    """Parameters made inside it are sharded among the ranks, with rank 0's values.

    The configuration, under either of its names, gives the precision, ``offload_param`` and the
    size below which a parameter stays whole. ``dtype`` and ``remote_device`` win over it."""

    _stands_in = False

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
            if self._is_enabled and Builder.current is None:
                self._start(stack)
            self._exits.append(stack.pop_all())
        return self

    def _start(self, stack: contextlib.ExitStack) -> None:
        mesh = meshes.join(())
        with mesh.together():
            source = {"zero_optimization": {"stage": 3}} if self._source is None else self._source
            settings = Config.load_draft(source, mesh.n_ranks, self._stands_in).settings
        wants_host = self._remote_device == "cpu" or (
            self._remote_device is None and settings.offloads_params
        )
        offloads = wants_host and not mesh.device.is_host
        if builder := self._make_builder(mesh, settings, offloads):
            builder.start(stack)

    def _make_builder(self, mesh: Mesh, settings: Settings, offloads: bool) -> "Builder | None":
        if settings.stage < 3 or (mesh.n_ranks == 1 and not offloads):
            return None
        dtype = self._dtype or PRECISIONS.get(settings.precision)
        return Builder(mesh, dtype, offloads, settings.persistence_elems)

    def __exit__(self, *failure: Any) -> None:
        self._exits.pop().__exit__(*failure)


class Builder(Keeper):
    """Only the parameters that were made or used last are whole. Until the end they keep the type
    and the device that they were made with, so that constructors see nothing unusual."""

    current: "Builder | None" = None

    def __init__(self, mesh: Mesh, dtype: torch.dtype | None, offloads: bool, small: int) -> None:
        self._mesh = mesh
        self._dtype = dtype
        self._offloads = offloads
        self._small_elems = small
        # Weakly, since constructors drop some of what they make.
        self._seen = WeakIdKeyDictionary()
        self._whole = WeakIdKeyDictionary()  # with their names

    def start(self, stack: contextlib.ExitStack) -> None:
        stack.push(self._finish)
        hook: Callable[..., Any] = self._take_registered
        stack.enter_context(register_module_parameter_registration_hook(hook))
        # Copies of layers, as nn.TransformerEncoder makes, are never registered.
        copy = Parameter.__deepcopy__
        stack.callback(setattr, Parameter, "__deepcopy__", copy)
        setattr(Parameter, "__deepcopy__", self._watch_copies(copy))  # noqa: B010
        if _LOAD_IN_TURN not in os.environ:
            os.environ[_LOAD_IN_TURN] = "1"
            stack.callback(os.environ.pop, _LOAD_IN_TURN, None)
        Builder.current = self

    def _finish(self, kind: Any, *_: Any) -> None:
        Builder.current = None
        if kind is not None:
            return
        self._shard_all_but((), waits_for_views=False)
        for param in list(self._seen) if self._dtype else ():
            param.data = param.data.to(self._dtype)

    def _take_registered(self, module: Module, name: str, param: Tensor | None) -> Tensor | None:
        if param is None:
            return None
        # Parameter(w.data) of an absent w is no parameter yet, but only w's stand-in.
        if is_stand_in(param):
            param = Parameter(param.clone(), param.requires_grad)
        return self._take(param, f"{type(module).__name__}.{name}")

    def _watch_copies(self, copy: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def watched(param: Tensor, memo: Any) -> Tensor:
            return self._take(copy(param, memo), self._whole.get(param, "copy of a parameter"))

        return watched

    def _take(self, param: Tensor, name: str) -> Tensor:
        if param not in self._seen and can_shard(param) and not find_portion(param):
            self._seen[param] = None
            self.notice(param)
            if param.numel() > self._small_elems:
                self._shard_all_but(())
                self._whole[param] = name
        return param

    def notice(self, param: Tensor) -> None:
        """Called once for each new parameter."""

    def _shard_all_but(self, kept: Sequence[Tensor], waits_for_views: bool = True) -> None:
        spared = set(kept)
        params = [param for param in self._whole if param not in spared]
        if not params:
            return
        lines = (f"a new parameter\t{self._whole[p]} {list(p.shape)}\n" for p in params)
        self._mesh.require_same("".join(lines), _SAME_MODEL)
        with quietly():
            # A constructor may yet write through a view that it holds.
            views = self._mesh.total([waits_for_views and _has_views(param) for param in params])
            for param, n_views in zip(params, views, strict=True):
                if not n_views:
                    self._shard(param, self._whole.pop(param))

    def _shard(self, param: Tensor, name: str) -> None:
        mesh = self._mesh
        whole = param.data.to(mesh.device.torch_device, self._dtype).reshape(-1)
        mesh.broadcast(whole)
        start, end = (len(whole) * r // mesh.n_ranks for r in (mesh.rank, mesh.rank + 1))
        allocate = mesh.device.allocate_host if self._offloads else mesh.device.allocate
        part = allocate(end - start, whole.dtype).copy_(whole[start:end])
        Portion(name, param, [(start, part)], whole.dtype, mesh).keeper = self

    def can_convert(self) -> bool:
        return True

    def summon(self, operands: Sequence[Tensor]) -> None:
        builder = Builder.current
        if builder is None:
            return
        absent = [p for p in operands if is_absent(p) and portion_of(p).keeper is self]
        self._mesh.require_same("".join(portion_of(p).describe() for p in absent), _SAME_MODEL)
        builder._shard_all_but(operands)
        with quietly():
            for param in absent:
                builder._whole[param] = portion_of(param).name
                portion_of(param).dissolve(param)


def _has_views(param: Tensor) -> bool:
    """Gives the parameter a copy of its memory, and sees whether the old outlives that."""
    old = StorageWeakRef(param.untyped_storage())
    place = param.storage_offset(), param.shape, param.stride()
    param.data = param.data.clone()
    if old.expired():
        return False
    param.data = param.new_empty(0).set_(torch.UntypedStorage._new_with_weak_ptr(old.cdata), *place)
    return True
