"""A stage's queue of sends and receives."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from muster.mesh import Mesh

# Apart from the user's own transfers, and from the engine's.
_TAG = 0x70697065


class _Entry(NamedTuple):
    number: int
    works: list[Any]
    buffers: list[Tensor]  # which must outlive the transfer
    homes: list[Tensor]  # where those go afterwards, if they are only staged


class Post:
    def __init__(self, stages: Mesh) -> None:
        self._stages = stages
        # Gloo transfers only host memory.
        self._is_staged = stages.backend == "gloo" and not stages.device.is_host
        self._queue: collections.deque[_Entry] = collections.deque()

    def send(self, number: int, tensors: Sequence[Tensor], stage: int) -> None:
        flats = [_as_bytes(t.detach().resolve_conj().contiguous()) for t in tensors if t.numel()]
        buffers = [flat.cpu() for flat in flats] if self._is_staged else flats
        self._queue.append(_Entry(number, self._start(dist.isend, buffers, stage), buffers, []))

    def receive(self, number: int, tensors: Sequence[Tensor], stage: int) -> None:
        buffers = [_as_bytes(tensor) for tensor in tensors if tensor.numel()]
        homes = buffers if self._is_staged else []
        buffers = [torch.empty_like(home, device="cpu") for home in homes] or buffers
        self._queue.append(_Entry(number, self._start(dist.irecv, buffers, stage), buffers, homes))

    def _start(self, start: Callable[..., Any], buffers: list[Tensor], stage: int) -> list[Any]:
        # A plain isend would have NCCL make a communicator for the pair, while the host waits.
        peer, group = self._stages.members[stage], self._stages.group
        ops = [dist.P2POp(start, buffer, peer, group, _TAG) for buffer in buffers]
        return dist.batch_isend_irecv(ops) if ops else []

    def wait(self, number: int) -> None:
        """For that instruction and all before it."""
        with self._stages.pace.waiting():
            while self._queue and self._queue[0].number <= number:
                entry = self._queue.popleft()
                for work in entry.works:
                    work.wait()
                for home, buffer in zip(entry.homes, entry.buffers, strict=False):
                    home.copy_(buffer)


def _as_bytes(tensor: Tensor) -> Tensor:
    """Backends know only some types."""
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)
