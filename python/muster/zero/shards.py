"""This rank's shards as an update sees them, and the masters behind the weights."""

import torch
from torch import Tensor

from muster.device import Device, split
from muster.native import kernels
from muster.native.plan import Storage
from muster.zero.weights import Weights


class Shards:
    """A tensor for each bucket, all in one kind of memory.

    ``masters`` is empty if they are on disk. ``copies`` gets the new weights in their own type,
    and is empty where the masters will do. A weights' shard serves as either if it can."""

    def __init__(
        self, weights: Weights, grads: list[Tensor], storage: Storage, device: Device
    ) -> None:
        self.layout = weights.layout
        self.grads = grads
        self.on_host: bool = storage.is_offloaded or device.is_host
        self.allocate = device.allocate_host if storage.is_offloaded else device.allocate
        self._weights = weights
        self._device = device
        self._allocate_movable = device.allocate_pinned if storage.is_offloaded else device.allocate
        is_near = [is_offloaded == storage.is_offloaded for is_offloaded in weights.is_offloaded]
        triples = list(zip(weights.shards, grads, is_near, strict=True))
        self.masters: list[Tensor] = []
        self.copies: list[Tensor] = []
        if weights.dtype is torch.float32 and not (storage.is_on_disk and storage.is_offloaded):
            self.masters = [s if near else self._like(s).copy_(s) for s, _, near in triples]
            return
        # New weights overwrite the gradients just read: no more pinned memory, and in cache.
        self.copies = [
            s if near else g if g.dtype is s.dtype else self._like(s) for s, g, near in triples
        ]
        if not storage.is_on_disk:
            sizes = self.layout.shard_sizes
            arrays = split(self.allocate(sum(sizes), torch.float32), sizes)
            self.masters = [a.copy_(s) for a, s in zip(arrays, weights.shards, strict=True)]

    def _like(self, shard: Tensor) -> Tensor:
        return self._allocate_movable(len(shard), shard.dtype)

    def is_master(self, bucket: int) -> bool:
        """Whether the weights are their own masters."""
        return bool(self.masters) and self.masters[bucket] is self._weights.shards[bucket]

    def cast(self, source: Tensor, destination: Tensor) -> None:
        if self.on_host:
            kernels.cast(source, destination)
        else:
            destination.copy_(source)

    def scale_grads(self, bucket: int, scale: float, destination: Tensor) -> None:
        """In fp32, where unscaling cannot underflow. The destination may be the shard itself."""
        if destination is not self.grads[bucket]:
            self.cast(self.grads[bucket], destination)
        if scale != 1:
            destination.mul_(scale)

    def write_copy(self, bucket: int) -> None:
        if self.copies:
            self.cast(self.masters[bucket], self.copies[bucket])

    def deliver(self, bucket: int) -> None:
        """Takes the new weights to their shard, if that is in the other kind of memory."""
        new, shard = (self.copies or self.masters)[bucket], self._weights.shards[bucket]
        if new is not shard:
            self._device.transfer(new, shard)
