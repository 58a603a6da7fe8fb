"""Weights of one type, as views of slabs: whole for good, or whole only while they are used."""

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.nn import Parameter

from muster.device import split
from muster.mesh import Mesh
from muster.native.library import Error
from muster.native.plan import RESIDENT, Layout
from muster.zero.collectives import choose_collectives
from muster.zero.portion import Portion, find_portion, is_absent


def isolate(view: Tensor) -> Tensor:
    """The same memory, as a storage of its own. Otherwise torch.save writes a whole slab for one
    tensor, and safetensors takes neighbours for tied weights."""
    if view.numel() == 0:
        return view.clone()
    start = int(view.storage_offset()) * view.itemsize
    storage = view.untyped_storage()[start : start + view.nbytes]
    return view.new_empty(0).set_(storage, 0, view.shape, view.stride())


def take_values(param: Tensor) -> Tensor:
    """Makes the parameter an ordinary one, if it was sharded, and returns its data."""
    if portion := find_portion(param):
        portion.dissolve(param)
    return param.data


class Weights:
    """``wholes`` and ``shards`` hold one tensor for each bucket, and ``views`` for each parameter.
    With ``offloads``, the shards of slabs that are not resident are in pinned host memory."""

    def __init__(
        self,
        params: dict[str, Parameter],
        layout: Layout,
        dtype: torch.dtype,
        mesh: Mesh,
        offloads: bool,
    ) -> None:
        self.names = list(params)
        self.params = list(params.values())
        self.layout = layout
        self.dtype = dtype
        self.collectives = choose_collectives(mesh, layout)
        self._mesh = mesh
        self.is_resident = [layout.slabs[b.slab].block == RESIDENT for b in layout.buckets]
        self.is_offloaded = [offloads and not is_resident for is_resident in self.is_resident]
        self.slabs: list[Tensor] = []
        self.views: list[Tensor] = []
        self.wholes: list[Tensor] = []
        self.shards = self._allocate_shards(offloads)
        # A slab at a time, so that the model never exists twice.
        for index in range(len(layout.slabs)):
            self._fill_slab(index)
        mesh.device.release_cache()
        self.replaced: set[int] = set()  # sharded parameters whose .data was assigned to
        self._addresses = [view.data_ptr() for view in self.views]
        self._versions = [param._version for param in self.params]

    def _allocate_shards(self, offloads: bool) -> list[Tensor]:
        """Those of resident slabs are empty for now."""
        pairs = zip(self.layout.shard_sizes, self.is_resident, strict=True)
        sizes, device = (
            [0 if is_resident else size for size, is_resident in pairs],
            self._mesh.device,
        )
        if offloads:
            return [device.allocate_pinned(size, self.dtype) for size in sizes]
        return split(device.allocate(sum(sizes), self.dtype), sizes)

    def _fill_slab(self, index: int) -> None:
        layout, device = self.layout, self._mesh.device
        slab = layout.slabs[index]
        is_resident = slab.block == RESIDENT
        allocate = device.allocate if is_resident else device.allocate_vacatable
        array = allocate(slab.n_elems, self.dtype).zero_()
        params = slab.params.of(self.params)
        is_shared = all(map(is_absent, params))
        for param, place in zip(params, slab.params.of(layout.params), strict=True):
            view = array.narrow(0, place.offset, place.n_elems).view(param.shape)
            view = isolate(view) if is_resident else view
            param.data = view.copy_(take_values(param))
            param.grad = None
            self.views.append(view)
        if not is_shared:
            self._mesh.broadcast(array)
        self.slabs.append(array)
        for number, bucket in enumerate(slab.buckets.of(layout.buckets), slab.buckets.first):
            self.wholes.append(array.narrow(0, bucket.offset, bucket.n_elems))
            own = bucket.shard_of(self.wholes[-1])
            self.shards[number] = own if is_resident else self.shards[number].copy_(own)
        if not is_resident:
            self._hide_slab(index)

    def _hide_slab(self, index: int) -> None:
        layout, slab = self.layout, self.layout.slabs[index]
        spans = [
            s for bucket in slab.buckets.of(layout.buckets) for s in bucket.spans.of(layout.spans)
        ]
        for number, param in enumerate(slab.params.of(self.params), slab.params.first):
            parts = [(s.param_offset, s.within(self.shards)) for s in spans if s.param == number]
            Portion(self.names[number], param, parts, self.dtype, self._mesh)
        self._mesh.device.vacate(self.slabs[index])

    def find_edits(self) -> set[int]:
        """The parameters that the user has changed since ``note_update``, as through
        ``load_state_dict`` or ``param.data = ...``. Their shards are brought up to date."""
        edited, self.replaced = self.replaced, set()
        for index, param in enumerate(self.params):
            is_resident = find_portion(param) is None
            if is_resident and param.data_ptr() != self._addresses[index] and param.numel():
                self.require_same_kind(index)
                param.data = self.views[index].copy_(param.detach())
                edited.add(index)
            elif param._version != self._versions[index]:
                edited.add(index)
        return edited

    def note_update(self) -> None:
        """So that autograd refuses a graph that was built on the old weights."""
        for index, param in enumerate(self.params):
            increment_version(param)
            self._versions[index] = param._version

    def require_same_kind(self, index: int) -> None:
        param, view = self.params[index], self.views[index]
        if (param.shape, param.dtype, param.device) != (view.shape, view.dtype, view.device):
            raise Error(
                f"parameter {self.names[index]} has become {tuple(param.shape)} {param.dtype} on "
                f"{param.device}; resize, cast or move the model before muster.initialize"
            )
