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
        self._weights, self._first_param = weights, place.params.first
        self._array = weights.slabs[index]
        self._buckets = place.buckets.of(weights.layout.buckets)
        self._wholes = place.buckets.of(weights.wholes)
        self._shards = place.buckets.of(weights.shards)
        self._is_offloaded = any(place.buckets.of(weights.is_offloaded))
        self._collectives = weights.collectives
        self._device = device
        self._waits: list[Wait] = []
        self._is_fetched = False
        self._is_shown = False
        self._stamp: Tensor | None = None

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

    def show(self, in_forward: bool) -> None:
        self._await_gathers()
        for param, view in zip(self.params, self._views, strict=True):
            portion_of(param).offer(param, view)
        self._is_shown = True
        self._stamp = self._take_stamp() if in_forward and self._is_offloaded else None

    def _take_stamp(self) -> Tensor:
        return self._array.view(torch.int32).sum(dtype=torch.int32)

    def _keep_changes(self) -> None:
        """Some modules change their weights as they run, and through ``.data`` that leaves no
        trace. To copy them back is cheap, unless they must cross to the host."""
        owned = [
            (index, param, view)
            for index, (param, view) in enumerate(zip(self.params, self._views, strict=True))
            if not portion_of(param).is_lent
        ]
        for index, param, view in owned:
            if param.data_ptr() != view.data_ptr():
                self._weights.require_same_kind(self._first_param + index)
                self._weights.replaced.add(self._first_param + index)
                view.copy_(param.data)
        if self._stamp is None or not torch.equal(self._stamp, self._take_stamp()):
            for _, param, view in owned:
                portion_of(param).keep(view)

    def hide(self, in_forward: bool) -> None:
        was_shown, self._is_shown = self._is_shown, False
        try:
            if was_shown and in_forward:
                self._keep_changes()
        finally:
            for param in self.params if was_shown else ():
                portion_of(param).offer(param, None)

    def evict(self, in_forward: bool) -> None:
        if self._is_fetched:
            self._await_gathers()
            self.hide(in_forward)
            self._device.vacate(self._array)
            self._is_fetched = False

    def owns(self, tensor: Tensor) -> bool:
        """Whether the tensor is a view of it, other than a parameter."""
        is_plain = type(tensor) is Tensor and tensor.layout is torch.strided
        return is_plain and tensor.untyped_storage()._cdata == self._array.untyped_storage()._cdata
