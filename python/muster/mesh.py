"""The ranks of a job: joining them, and the small exchanges that keep them in agreement."""

import atexit
import contextlib
import hashlib
import os
import socket
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from muster.device import Device, open_device
from muster.native.engine import Identity, compare_descriptions
from muster.native.library import Error
from muster.pace import Pace

_SAME_JOB = "all need the same configuration and model"


class Wishes(NamedTuple):
    """A script's own choices for the process group, as torch takes them."""

    backend: str | None = None
    timeout: timedelta | None = None
    init_method: str | None = None
    rank: int = -1
    world_size: int = -1


class Mesh:
    """Some ranks, by default all, and ``rank`` is this one's place among them. If they are a part
    of ``whole``, all of that make the calls that may raise, and hear of the failure."""

    def __init__(
        self,
        device: Device,
        local_rank: int,
        group: dist.ProcessGroup | None = None,  # torch's word for all ranks
        whole: "Mesh | None" = None,
    ) -> None:
        self.device = device
        self.group = group
        self.members = dist.get_process_group_ranks(group or dist.group.WORLD)
        self.rank = dist.get_rank(group)
        self.n_ranks = len(self.members)
        self.local_rank = local_rank
        self.backend = _backend_for(device.torch_device, group)
        self.pace: Pace = whole.pace if whole else Pace(device)
        self.is_part = whole is not None and self.n_ranks < whole.n_ranks
        self._whole = whole if self.is_part else None

    @property
    def whole(self) -> "Mesh":
        return self._whole or self

    @property
    def speaks(self) -> bool:
        """Whether this is the rank that tells the user what all know."""
        return self.whole.rank == 0

    def narrow(self, group: dist.ProcessGroup | None) -> "Mesh":
        return Mesh(self.device, self.local_rank, group, self)

    def apart(self) -> "Mesh":
        """The same ranks, for work of which the others know nothing."""
        mesh = Mesh(self.device, self.local_rank, self.group)
        mesh.pace = self.pace
        return mesh

    def divide(self, lines: Sequence[Sequence[int]]) -> "Mesh | None":
        """The one of these sets of ranks that has this rank. All ranks call it."""
        found = [(line, _find_group(tuple(sorted(line)))) for line in lines]
        mesh = next((self.narrow(group) for line, group in found if self.rank in line), None)
        # With NCCL, a group's first operation must be one of all its ranks.
        if mesh and mesh.n_ranks > 1:
            mesh.list_all(0)
        return mesh

    def combine(self, values: Tensor, op: "dist.ReduceOp.RedOpType" = dist.ReduceOp.SUM) -> Tensor:
        """Reduces a small tensor over ranks, for the host to read. It waits for the device."""
        values = values.to(self.device.torch_device)
        if self.n_ranks > 1:
            with self.pace.waiting():
                dist.all_reduce(values, op, self.group)
        self.device.synchronize()
        return values.cpu()

    def total(self, values: Sequence[Tensor | float]) -> list[float]:
        """The sums over ranks of a few numbers, which may still be on their way on the device."""
        tally = torch.empty(
            len(values), dtype=self.device.tally_dtype, device=self.device.torch_device
        )
        # A fill takes its number along, where a copy from the host would wait for the device.
        for place, value in zip(tally, values, strict=True):
            place.fill_(value)
        return self.combine(tally).tolist()

    def broadcast(self, tensor: Tensor, source: int = 0) -> None:
        if self.n_ranks == 1 or tensor.numel() == 0:
            return
        packed = tensor.contiguous()
        # As bytes, since backends know only some types.
        dist.broadcast(packed.view(-1).view(torch.uint8), self.members[source], self.group)
        if packed is not tensor:
            tensor.copy_(packed)

    def list_all(self, value: int) -> list[int]:
        """Every rank's value."""
        values = torch.zeros(self.n_ranks, dtype=torch.int64, device="cpu")
        values[self.rank] = value
        return self.combine(values).tolist()

    def _hear(self, source: int, message: str) -> tuple[str, str]:
        """One rank's message, and that rank's name."""
        name = f"rank {self.members[self.rank]} on {socket.gethostname()}"
        data = f"{name}\n{message}".encode(errors="replace")
        n_bytes = self.list_all(len(data))[source]
        heard = torch.frombuffer(bytearray(data.ljust(n_bytes)), dtype=torch.uint8)[:n_bytes]
        heard = heard.to(self.device.torch_device)
        self.broadcast(heard, source)
        name, _, message = bytes(heard.tolist()).decode().partition("\n")
        return message, name

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """An exception in the block, on any rank, is raised on all. The block has no collective."""
        failure = None
        try:
            yield
        except Exception as error:
            failure = error
        failed = self.whole.list_all(failure is not None)
        if any(failed):
            kind = "" if isinstance(failure, Error) else f"{type(failure).__name__}: "
            message, name = self.whole._hear(failed.index(1), f"{kind}{failure}")
            if failure and all(failed):
                raise failure
            raise Error(f"{name}: {message}") from failure

    def require_same(self, description: str, advice: str = _SAME_JOB) -> None:
        """Raises the first difference on all ranks. src/engine/difference.h gives the form."""
        digest = hashlib.blake2b(description.encode(errors="replace"), digest_size=7).digest()
        self.require_digest(int.from_bytes(digest, "little"), lambda: description, advice)

    def require_digest(self, digest: int, describe: Callable[[], str], advice: str) -> None:
        """The same, where the description is worth making only once it is known to differ."""
        with self.together() if self.is_part else contextlib.nullcontext():
            self._compare(digest, describe, advice)

    def _compare(self, digest: int, describe: Callable[[], str], advice: str) -> None:
        digests = self.list_all(digest)
        for rank, other in enumerate(digests):
            if other != digests[0]:
                mine = describe()
                compare_descriptions(self._hear(0, mine), self._hear(rank, mine), advice)
                raise Error(
                    f"rank {self.members[0]} and rank {self.members[rank]} differ; {advice}"
                )


# torch keeps each group until the job's own is destroyed, so pipelines share theirs.
_groups: "weakref.WeakKeyDictionary[Any, dict[tuple[int, ...], Any]]" = weakref.WeakKeyDictionary()


def _find_group(ranks: tuple[int, ...]) -> Any:
    if len(ranks) == dist.get_world_size():
        return None
    known = _groups.setdefault(dist.group.WORLD, {})
    if ranks not in known:
        group = dist.new_group(list(ranks))
        known[ranks] = weakref.ref(group) if dist.get_rank() in ranks else None
    return known[ranks] and known[ranks]()


def _backend_for(device: torch.device, group: dist.ProcessGroup | None) -> str:
    """A group may have one backend for each type of device, as in "cpu:gloo,cuda:nccl"."""
    pairs = (pair.partition(":") for pair in str(dist.get_backend_config(group)).split(","))
    backends = {device_type: backend for device_type, _, backend in pairs}
    if device.type not in backends:
        raise Error(f"the process group serves {' and '.join(backends)}, but not {device.type}")
    return backends[device.type]


def _choose_device(params: Iterable[Tensor], identity: Identity) -> torch.device:
    """This rank's GPU if it has one, unless the model is on another kind of accelerator."""
    found = next((p.device for p in params if not p.is_meta), torch.device("cpu"))
    if found.type not in ("cpu", "cuda") or not torch.cuda.is_available():
        return found
    # A choice of the user's stands. Index 0 is none: it is where .cuda() puts every rank's model.
    index = found.index or (torch.cuda.is_initialized() and torch.cuda.current_device())
    may_share = dist.is_initialized() and dist.get_backend() == "gloo"
    return torch.device("cuda", index or identity.choose_gpu(torch.cuda.device_count(), may_share))


def _leave() -> None:
    # Not after an exception, or the peers would fail of the lost connection before this rank ends.
    if dist.is_initialized() and not hasattr(sys, "last_value"):
        # Gloo's threads need the GIL to drop their last tensors, and older torch holds it as it
        # waits for them to end.
        time.sleep(0.02)
        dist.destroy_process_group()


def _start_group(device: torch.device, identity: Identity, port: int, wishes: Wishes) -> None:
    backend = wishes.backend or dist.Backend.default_device_backend_map.get(device.type, "gloo")
    options = wishes._replace(backend=backend)._asdict()
    if wishes.init_method or wishes.world_size > 1:
        dist.init_process_group(**options)
    elif identity.n_ranks == 1:
        # A lone rank needs no group, but its script may well call torch.distributed.
        store = dist.HashStore()  # type: ignore[attr-defined, unused-ignore]
        dist.init_process_group(backend, store=store, rank=0, world_size=1)
    elif "MASTER_ADDR" not in os.environ:
        raise Error("MASTER_ADDR is not set although RANK is; start the script with `muster run`")
    else:
        os.environ.setdefault("MASTER_PORT", str(port))
        dist.init_process_group(**options)
    # Gloo's threads can abort a Python that exits under them. NCCL is left to the script: on a rank
    # that leaves early, its shutdown would wait for peers that are inside a collective.
    if backend == "gloo":
        atexit.register(_leave)
    if identity.n_unaware_tasks:
        print(
            f"muster: warning: {identity.n_unaware_tasks} tasks were started without RANK and "
            "WORLD_SIZE, so each trains alone",
            file=sys.stderr,
        )


def join(
    params: Iterable[Tensor],
    may_start_group: bool = True,
    default_port: int = 29500,
    wishes: Wishes | None = None,
) -> Mesh:
    """Finds this rank's device and its peers."""
    if not dist.is_available():
        raise Error("this build of torch has no torch.distributed")
    identity = Identity()
    device = open_device(_choose_device(params, identity))
    if not dist.is_initialized():
        if not may_start_group and identity.n_ranks > 1:
            raise Error("dist_init_required is False, but there is no process group yet")
        _start_group(device.torch_device, identity, default_port, wishes or Wishes())
    return Mesh(device, identity.local_rank)
