"""The tensors and collectives behind each of the gatherer's orders."""

import contextlib

import torch
from torch import Tensor

from muster.device import Device
from muster.zero.collectives import Wait
from muster.zero.portion import portion_of
from muster.zero.weights import Weights


class Slab:
    """Its storage shrinks to nothing and grows again, so what autograd has saved of it, views
    included, is whole again in backward. FSDP does the same."""

    def __init__(self, weights: Weights, index: int, device: Device) -> None:
        place = weights.layout.slabs[index]
        self.params = place.params.of(weights.params)
        self.name = f"parameter {weights.names[place.params.first]}"
        self._views = place.params.of(weights.views)
        self._array = weights.slabs[index]
        self._buckets = place.buckets.of(weights.layout.buckets)
        self._wholes = place.buckets.of(weights.wholes)
        self._shards = place.buckets.of(weights.shards)
        self._is_offloaded = any(place.buckets.of(weights.is_offloaded))
        self._collectives = weights.collectives
        self._device = device
        self._waits: list[Wait] = []
        self._is_fetched = False
        # While it is shown: each parameter's version at the start.
        self._versions: dict[Tensor, int] = {}

    def fetch(self) -> None:
        self._device.occupy(self._array)
        self._is_fetched = True
        self._start_gathers(self._wholes)

    def _start_gathers(self, wholes: list[Tensor]) -> None:
        """A gather follows the stream that starts it, so to await it is to await the copy too."""
        with self._device.aside() if self._is_offloaded else contextlib.nullcontext():
            for bucket, shard, whole in zip(self._buckets, self._shards, wholes, strict=True):
                self._device.transfer(shard, bucket.shard_of(whole))
                self._waits.append(self._collectives.gather(whole))

    def _await_gathers(self) -> None:
        while self._waits:
            self._waits.pop(0)()

    def mime_fetch(self) -> None:
        wholes = [self._device.allocate(len(whole), whole.dtype) for whole in self._wholes]
        self._start_gathers(wholes)
        self._await_gathers()

    def show(self) -> None:
        self._await_gathers()
        for param, view in zip(self.params, self._views, strict=True):
            portion_of(param).offer(param, view)
            self._versions[param] = param._version

    def hide(self) -> None:
        for param, view in zip(self.params, self._views, strict=True):
            portion = portion_of(param)
            # Some modules change their weights as they run, as an embedding with max_norm does.
            if self._versions.get(param, param._version) != param._version and not portion.is_lent:
                portion.keep(view)
            portion.offer(param, None)
        self._versions.clear()

    def evict(self) -> None:
        if not self._is_fetched:
            return
        self._await_gathers()
        if self._versions:
            self.hide()
        self._device.vacate(self._array)
        self._is_fetched = False

    def owns(self, tensor: Tensor) -> bool:
        """Whether the tensor is a view of it."""
        is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
        return is_plain and tensor.untyped_storage()._cdata == self._array.untyped_storage()._cdata
