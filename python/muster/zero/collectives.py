"""Reducing a bucket into its shards, and gathering them again, as each backend does it best.

Every operation only starts its work, and returns the function that awaits it.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch.distributed as dist
from torch import Tensor

from muster.mesh import Mesh
from muster.native.plan import Layout

Wait = Callable[[], object]


class Collectives:
    """What any backend can do on any device. It is all that stage 0 or a lone rank needs."""

    def __init__(self, mesh: Mesh, layout: Layout) -> None:
        self._mesh = mesh
        self._layout = layout

    def reduce(self, whole: Tensor, out: Tensor, slot: int) -> Wait:
        """Sums this rank's shard of ``whole`` over ranks into ``out``, which may be that very
        shard. ``whole`` may be overwritten. No two reductions in flight share a slot."""
        mesh = self._mesh
        works = (
            [dist.all_reduce(whole, group=mesh.group, async_op=True)] if mesh.n_ranks > 1 else []
        )

        def finish() -> None:
            self._await_all(works)
            if (own := self._own(whole)).data_ptr() != out.data_ptr():
                out.copy_(own)

        return finish

    def gather(self, whole: Tensor) -> Wait:
        """Fills in the other ranks' shards of ``whole``."""
        works = [
            dist.broadcast(shard, rank, self._mesh.group, async_op=True)
            for rank, shard in zip(self._mesh.members, self._cut(whole), strict=False)
        ]
        return lambda: self._await_all(works)

    def _await_all(self, works: Iterable[Any]) -> None:
        with self._mesh.pace.waiting():
            for work in works:
                work.wait()

    def _cut(self, whole: Tensor) -> tuple[Tensor, ...]:
        return whole.chunk(self._layout.n_shards)

    def _own(self, whole: Tensor) -> Tensor:
        return whole.view(self._layout.n_shards, -1)[self._mesh.rank % self._layout.n_shards]


class NativeCollectives(Collectives):
    """For NCCL and RCCL, which work in place when the shard lies where it belongs in the whole."""

    def reduce(self, whole: Tensor, out: Tensor, slot: int) -> Wait:
        start = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
        work = start(out, whole, group=self._mesh.group, async_op=True)
        return lambda: self._await_all([work])

    def gather(self, whole: Tensor) -> Wait:
        start = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        work = start(whole, self._own(whole), group=self._mesh.group, async_op=True)
        return lambda: self._await_all([work])


class PairwiseCollectives(Collectives):
    """For Gloo on host memory, whose own reduce-scatter and all-gather cost about three times what
    sending each shard straight to its owner does."""

    # Apart from the user's own sends and receives, which are usually tagged 0.
    _TAG = 0x6D757374

    def __init__(self, mesh: Mesh, layout: Layout) -> None:
        super().__init__(mesh, layout)
        self._peers = [(mesh.rank + step) % mesh.n_ranks for step in range(1, mesh.n_ranks)]
        self._inboxes: dict[int, Tensor] = {}

    def _exchange(self, outgoing: Iterable[Tensor], incoming: Iterable[Tensor]) -> list[Any]:
        group = self._mesh.group
        # Receives first: Gloo sends only once it has heard that the peer is ready.
        return [
            start(tensor, self._mesh.members[peer], group, self._TAG)
            for start, tensors in ((dist.irecv, incoming), (dist.isend, outgoing))
            for tensor, peer in zip(tensors, self._peers, strict=True)
        ]

    def _inbox(self, slot: int, like: Tensor, count: int) -> list[Tensor]:
        if count and slot not in self._inboxes:
            self._inboxes[slot] = self._mesh.device.allocate(
                self._layout.max_bucket_elems // self._layout.n_shards * len(self._peers),
                like.dtype,
            )
        return [self._inboxes[slot].narrow(0, i * len(like), len(like)) for i in range(count)]

    def reduce(self, whole: Tensor, out: Tensor, slot: int) -> Wait:
        shards = self._cut(whole)
        own = shards[self._mesh.rank]
        # Either way `out` starts as one of the first two terms, so the sum is the same.
        if own.data_ptr() == out.data_ptr():
            incoming = terms = self._inbox(slot, own, len(self._peers))
        else:
            rest = self._inbox(slot, own, len(self._peers) - 1)
            incoming, terms = [out, *rest], [own, *rest]
        works = self._exchange((shards[peer] for peer in self._peers), incoming)

        def finish() -> None:
            self._await_all(works)
            for term in terms:
                out.add_(term)

        return finish

    def gather(self, whole: Tensor) -> Wait:
        shards = self._cut(whole)
        outgoing = [shards[self._mesh.rank]] * len(self._peers)
        works = self._exchange(outgoing, (shards[peer] for peer in self._peers))
        return lambda: self._await_all(works)


def choose_collectives(mesh: Mesh, layout: Layout) -> Collectives:
    if layout.n_shards > 1 and mesh.backend in ("nccl", "xccl"):
        return NativeCollectives(mesh, layout)
    if layout.n_shards > 1 and mesh.device.is_host:
        return PairwiseCollectives(mesh, layout)
    return Collectives(mesh, layout)
