"""The model's trained weights, as views of slabs, and this rank's fp32 masters of them."""

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.nn import Parameter

from muster.device import split
from muster.mesh import Mesh
from muster.native.library import Error
from muster.native.plan import Layout, Storage


def isolate(view: Tensor) -> Tensor:
    """The same memory, as a storage of its own. Otherwise torch.save writes a whole slab for one
    tensor, and safetensors takes neighbours for tied weights."""
    if view.numel() == 0:
        return view.clone()
    start = int(view.storage_offset()) * view.itemsize
    storage = view.untyped_storage()[start : start + view.nbytes]
    return view.new_empty(0).set_(storage, 0, view.shape, view.stride())


class Weights:
    """``wholes``, ``shards`` and ``masters`` hold one tensor for each bucket."""

    def __init__(
        self, params: dict[str, Parameter], layout: Layout, storage: Storage, mesh: Mesh
    ) -> None:
        self._names = list(params)
        self.params = list(params.values())
        self._layout = layout
        self._views: list[Tensor] = []
        slabs = [self._fill_slab(index, storage, mesh) for index in range(len(layout.slabs))]
        mesh.device.release_cache()
        self.wholes = [slabs[b.slab].narrow(0, b.offset, b.n_elems) for b in layout.buckets]
        self.shards = [b.shard_of(w) for b, w in zip(layout.buckets, self.wholes, strict=True)]
        self.are_masters = storage.weight_dtype is torch.float32 and not storage.is_offloaded
        self.masters = self.shards if self.are_masters else self._copy_masters(storage, mesh)
        self._addresses = [view.data_ptr() for view in self._views]
        self._versions = [param._version for param in self.params]

    def _fill_slab(self, index: int, storage: Storage, mesh: Mesh) -> Tensor:
        """A slab at a time, so that the model never exists twice."""
        slab = self._layout.slabs[index]
        array = mesh.device.allocate(slab.n_elems, storage.weight_dtype).zero_()
        places = slab.params.of(self._layout.params)
        for param, place in zip(slab.params.of(self.params), places, strict=True):
            view = isolate(array.narrow(0, place.offset, place.n_elems).view(param.shape))
            param.data = view.copy_(param.detach())
            param.grad = None
            self._views.append(view)
        mesh.broadcast(array)
        return array

    def _copy_masters(self, storage: Storage, mesh: Mesh) -> list[Tensor]:
        sizes, device = self._layout.shard_sizes, mesh.device
        if not storage.is_offloaded:
            masters = split(device.allocate(sum(sizes), torch.float32), sizes)
        elif storage.weight_dtype is torch.float32:
            masters = [device.allocate_pinned(size, torch.float32) for size in sizes]
        else:
            masters = split(device.allocate_host(sum(sizes), torch.float32), sizes)
        for master, shard in zip(masters, self.shards, strict=True):
            master.copy_(shard)
        return masters

    def name(self, param: int) -> str:
        return self._names[param]

    def absorb_edits(self) -> None:
        """Takes in what the user has done to the weights since the last update, as through
        ``load_state_dict`` or ``param.data = ...``. The masters would otherwise undo it."""
        edited = set()
        for index, param in enumerate(self.params):
            if param.data_ptr() != self._addresses[index] and param.numel():
                self.require_same_kind(index)
                param.data = self._views[index].copy_(param.detach())
                edited.add(index)
            elif param._version != self._versions[index]:
                edited.add(index)
        if self.are_masters or not edited:
            return
        for span in self._layout.spans:
            if span.param in edited:
                master = span.within(self.masters)
                weights = torch.empty_like(master).copy_(span.within(self.shards))
                # An element that was left alone keeps the precision that only its master has.
                is_same = master.to(self.shards[0].dtype) == weights
                master.copy_(torch.where(is_same, master, weights))

    def note_update(self) -> None:
        """So that autograd refuses a graph that was built on the old weights."""
        for index, param in enumerate(self.params):
            increment_version(param)
            self._versions[index] = param._version

    def require_same_kind(self, index: int) -> None:
        param, view = self.params[index], self._views[index]
        if (param.shape, param.dtype, param.device) != (view.shape, view.dtype, view.device):
            raise Error(
                f"parameter {self.name(index)} has become {tuple(param.shape)} {param.dtype} on "
                f"{param.device}; resize, cast or move the model before muster.initialize"
            )
