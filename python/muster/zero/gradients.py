"""Gradients, from autograd's hands to this rank's shards."""

from typing import Any

import torch
from torch import Tensor

from muster.device import Device, split
from muster.native import kernels
from muster.native.library import TYPES
from muster.native.plan import Bucket, Instruction, Layout, Storage
from muster.optim.operators import wide_norm
from muster.zero.collectives import Collectives, Wait


class Gradients:
    """Shards that live with the model. ``shards`` holds one tensor for each bucket."""

    def __init__(
        self,
        layout: Layout,
        storage: Storage,
        device: Device,
        collectives: Collectives,
        n_ranks: int,
    ) -> None:
        self._layout = layout
        self._device = device
        self._collectives = collectives
        self._share = 1 / n_ranks
        self._dtype: torch.dtype = TYPES[storage.accumulation_type]
        self._pool_dtype: torch.dtype = TYPES[storage.communication_type]
        self._pool: dict[int, Tensor] = {}
        self._held: dict[int, Tensor] = {}
        self._in_flight: dict[int, tuple[Wait, Tensor]] = {}
        sizes = [bucket.n_elems for bucket in layout.buckets] if storage.has_homes else []
        self._estate = device.allocate(sum(sizes), self._dtype)
        self.homes = split(self._estate, sizes)
        self.shards = self._allocate_shards()

    def _allocate_shards(self) -> list[Tensor]:
        if self.homes:
            return [b.shard_of(h) for b, h in zip(self._layout.buckets, self.homes, strict=True)]
        sizes = self._layout.shard_sizes
        return split(self._device.allocate(sum(sizes), self._dtype), sizes)

    def home_of(self, param: int) -> Tensor:
        """A slab's buckets are neighbours, so a parameter's pieces are too."""
        place = self._layout.params[param]
        if not place.pieces.count:
            return self._estate[:0]
        first = self._layout.pieces[place.pieces.first].within(self.homes)
        start = int(first.storage_offset() - self._estate.storage_offset())
        return self._estate.narrow(0, start, place.n_elems)

    def hold(self, param: int, grad: Tensor) -> None:
        """Keeps a gradient until the sequencer asks for its pieces."""
        grad = (grad if grad.layout is torch.strided else grad.to_dense()).contiguous()
        pieces = self._layout.params[param].pieces
        for index in range(pieces.first, pieces.first + pieces.count):
            piece = self._layout.pieces[index].of(grad)
            earlier = self._held.get(index)
            self._held[index] = piece if earlier is None else earlier + piece

    def drop_held(self) -> None:
        self._held.clear()

    def _buffer(self, order: Instruction) -> Tensor:
        if order.at_home:
            return self.homes[int(order.bucket)]
        if order.slot not in self._pool:
            n_elems = self._layout.max_bucket_elems
            self._pool[order.slot] = self._device.allocate(n_elems, self._pool_dtype)
        return self._pool[order.slot][: self._layout.buckets[order.bucket].n_elems]

    def copy(self, order: Instruction) -> None:
        # Divided before it is summed, or the sum could overflow fp16 where the mean would not.
        piece = self._held.pop(order.piece)
        place = self._buffer(order).narrow(0, order.offset, order.n_elems)
        if order.adds:
            place.add_(piece, alpha=self._share)
        elif place.itemsize > piece.itemsize:
            place.copy_(piece).mul_(self._share)
        else:
            torch.mul(piece, self._share, out=place)

    def zero(self, order: Instruction) -> None:
        self._buffer(order).narrow(0, order.offset, order.n_elems).zero_()

    def _can_receive(self, order: Instruction) -> bool:
        """Whether the sum may go straight into the shard."""
        return not order.adds and self._dtype is self._pool_dtype

    def reduce(self, order: Instruction) -> None:
        whole, bucket = self._buffer(order), self._layout.buckets[order.bucket]
        out = self.shards[order.bucket] if self._can_receive(order) else bucket.shard_of(whole)
        self._in_flight[order.slot] = self._collectives.reduce(whole, out, order.slot), out

    def mime_reduce(self, bucket: Bucket) -> None:
        whole = self._device.allocate(bucket.n_elems, self._pool_dtype).zero_()
        self._collectives.reduce(whole, bucket.shard_of(whole), slot=-1)()

    def fold(self, order: Instruction) -> None:
        wait, total = self._in_flight.pop(order.slot)
        wait()
        shard = self.shards[order.bucket]
        if order.adds:
            shard.add_(total)
        elif total is not shard:
            shard.copy_(total)

    def release(self, order: Instruction) -> None:
        """Folding was on the current stream, so the slot is free already."""

    def note_edit(self, bucket: int) -> None:
        """The user has written to its shard."""

    def sum_squares(self) -> Tensor | float:
        return self.measure(self.shards)

    def measure(self, parts: list[Tensor]) -> Tensor | float:
        """The sum of squares of some parts of the shards."""
        if self._device.is_host or not parts:
            return kernels.sum_squares(parts)
        return torch.stack([wide_norm(part) for part in parts]).square().sum()


class OffloadedGradients(Gradients):
    """Shards in pinned host memory. They cross beside backward, and are measured before they do."""

    def _allocate_shards(self) -> list[Tensor]:
        sizes = self._layout.shard_sizes
        self._norms = self._device.allocate(len(sizes), torch.float32)
        self._staging = self._device.allocate(max(sizes), self._dtype)
        self._crossings: dict[int, Any] = {}
        return [self._device.allocate_pinned(size, self._dtype) for size in sizes]

    def _can_receive(self, order: Instruction) -> bool:
        return False

    def fold(self, order: Instruction) -> None:
        wait, total = self._in_flight.pop(order.slot)
        shard = self.shards[order.bucket]
        with self._device.aside():
            wait()
            # The device adds, since the host would have to stop backward to do it.
            staging = self._staging[: len(shard)]
            if order.adds:
                self._device.transfer(shard, staging)
                total = staging.add_(total)
            elif total.dtype is not shard.dtype:
                total = staging.copy_(total)
            self._norms[order.bucket].copy_(wide_norm(total))
            self._device.transfer(total, shard)
            self._crossings[order.slot] = self._device.record()

    def release(self, order: Instruction) -> None:
        self._device.wait(self._crossings.pop(order.slot))

    def note_edit(self, bucket: int) -> None:
        self._norms[bucket].fill_(kernels.sum_squares([self.shards[bucket]]) ** 0.5)

    def sum_squares(self) -> Tensor:
        return self._norms.square().sum()

    def measure(self, parts: list[Tensor]) -> float:
        self._device.synchronize()
        return kernels.sum_squares(parts)
