"""What ranks tell each other, and the user, about a checkpoint."""

import ctypes
import hashlib
import sys
from collections.abc import Mapping, Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from muster.mesh import Mesh


def warn(message: str) -> None:
    print(f"muster: warning: {message}", file=sys.stderr, flush=True)


def as_tensor(data: bytes) -> Tensor:
    if not data:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _memory(host: Tensor) -> memoryview:
    """Valid while the tensor lives."""
    return memoryview((ctypes.c_char * host.nbytes).from_address(host.data_ptr()))


def exchange(mesh: Mesh, data: bytes) -> list[bytes]:
    """Every rank's bytes, which together must be few."""
    sizes = torch.zeros(mesh.n_ranks, dtype=torch.int64, device="cpu")
    sizes[mesh.rank] = len(data)
    counts = mesh.combine(sizes).tolist()
    # One byte more, since some backends refuse an empty tensor.
    mine = bytes(sum(counts[: mesh.rank])) + data + bytes(sum(counts[mesh.rank + 1 :]) + 1)
    parts = mesh.combine(as_tensor(mine))[:-1].split(counts)
    return [bytes(_memory(part)) for part in parts]


def announce(mesh: Mesh, text: str) -> str:
    """The text of the first rank that has any."""
    texts = exchange(mesh, text.encode(errors="surrogateescape"))
    return next(filter(None, texts), b"").decode(errors="surrogateescape")


def digest(tensor: Tensor) -> int:
    host = tensor.detach().cpu().contiguous()
    hasher = hashlib.sha256(f"{host.dtype} {list(host.shape)}".encode())
    hasher.update(_memory(host))
    return int.from_bytes(hasher.digest()[:7], "little")


def find_alike(mesh: Mesh, digests: Sequence[int]) -> list[bool]:
    """For each digest, whether all ranks have the same."""
    return find_alike_among(mesh, [[value] for value in digests])


def find_alike_among(mesh: Mesh, lists: Sequence[Sequence[int]]) -> list[bool]:
    """The same, where a rank has any number of digests for each place."""
    bounds = [(max(values, default=0), -min(values, default=2**62)) for values in lists]
    highest, negated_lowest = mesh.combine(torch.tensor(bounds, device="cpu"), dist.ReduceOp.MAX).T
    return torch.le(highest, -negated_lowest).tolist()


def require_same(mesh: Mesh, facts: Mapping[str, object], advice: str) -> None:
    mesh.require_same("".join(f"{key}\t{fact!r}\n" for key, fact in facts.items()), advice)
