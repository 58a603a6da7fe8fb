"""A GPU's rules, enforced on plain CPU tensors.

muster's own StreamDevice runs against a made-up torch.cuda. Operators still execute at once, but
each is logged under its stream with a vector clock, and the double raises DeviceFault on:

- two accesses to the same bytes, one of them a write, that no wait has put in order;
- an operator that mixes host and device tensors, a host tensor in a collective, and a device
  tensor in a C kernel;
- an asynchronous copy to or from memory that is not pinned.

The destination of an asynchronous copy to the host also holds NaN until it has been awaited.
A tensor is on the device unless muster asked for host memory, or it was made from one that is.
"""

import contextlib
import functools
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import muster
from muster.device import StreamDevice
from muster.native import kernels
from muster.zero import weights

aten = torch.ops.aten
PACKAGE = str(Path(muster.__file__).parent)
READS_NO_VALUES = {aten.empty_like.default, aten.zeros_like.default, aten.full_like.default}
# By name: which of its leading arguments a collective writes, and which it only reads.
COLLECTIVES = {
    "all_reduce": "w",
    "broadcast": "w",
    "reduce_scatter_tensor": "wr",
    "reduce_scatter_single": "wr",
    "all_gather_into_tensor": "wr",
    "all_gather_single": "wr",
}


class DeviceFault(AssertionError):
    pass


class Access(NamedTuple):
    start: int
    end: int
    writes: bool
    tick: int


class Memory:
    """A storage under watch: "device", "host" or "pinned", and each stream's accesses in order."""

    def __init__(self, tensor, kind):
        # While this lives, no other storage can take the same key.
        self._reference = StorageWeakRef(tensor.untyped_storage())
        self.kind = kind
        self._accesses = defaultdict(list)

    def is_in_flight(self, new, clock):
        for stream, accesses in self._accesses.items():
            for old in reversed(accesses):
                if old.tick <= clock[stream]:
                    break
                if old.start < new.end and new.start < old.end and (old.writes or new.writes):
                    return True
        return False

    def touch(self, tensor, writes, stream):
        """Logs an access, and returns whether it was safe."""
        access = Access(*_extent(tensor), writes, stream.clock[stream.name])
        is_safe = not self.is_in_flight(access, stream.clock)
        self._accesses[stream.name].append(access)
        return is_safe


def _key(tensor):
    return tensor.untyped_storage()._cdata


@functools.cache
def _arguments(func):
    """Each argument's name, and whether the operator writes it."""
    return [(a.name, bool(a.alias_info and a.alias_info.is_write)) for a in func._schema.arguments]


def _extent(tensor):
    reach = tensor.numel()
    if not tensor.is_contiguous():
        reach = 1 + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + reach * tensor.element_size()


def _tensors(value):
    items = value if isinstance(value, list | tuple) else [value]
    return [t for t in items if isinstance(t, torch.Tensor) and t.layout is torch.strided]


def _wait_site():
    """The lines of muster that asked for a wait, up to the first that is no mere wrapper."""
    site, frame = [], sys._getframe()
    while frame:
        if frame.f_code.co_filename.startswith(PACKAGE):
            name = frame.f_code.co_filename.rpartition("/")[2]
            site.append(f"{name}:{frame.f_lineno}")
            if name not in ("device.py", "collectives.py"):
                break
        frame = frame.f_back
    return " < ".join(site)


class Event:
    def __init__(self, double):
        self._double = double
        self.clock = Counter()

    def synchronize(self):
        self._double.host.follow(self.clock)

    def wait(self):
        """As the handle of an NCCL collective, which makes the current stream wait."""
        self._double.current.follow(self.clock)

    def elapsed_time(self, end):
        if (self.clock | end.clock) - self._double.host.clock:
            self._double.race("an event was timed before it had been awaited")
        return 1.0


class Stream:
    def __init__(self, double, name):
        self._double = double
        self.name = name
        self.clock = Counter()

    def follow(self, clock):
        site = _wait_site()
        self._double.wait_sites.add(site)
        if site != self._double.deleted_wait:
            self.clock |= clock
            self._double.land_awaited_copies()

    def record_event(self, event=None):
        event = event or Event(self._double)
        self.clock[self.name] += 1
        event.clock = self.clock.copy()
        return event

    def wait_event(self, event):
        self.follow(event.clock)

    def wait_stream(self, stream):
        self.follow(stream.clock)

    def synchronize(self):
        self._double.host.follow(self.clock)


class Runtime:
    """The part of torch.cuda that muster uses."""

    def __init__(self, double):
        self._double = double
        self.Stream = lambda: Stream(double, "side stream")
        self.Event = lambda enable_timing: Event(double)
        self.current_stream = lambda: double.current
        self.max_memory_allocated = lambda: 3 << 20
        self.set_device = self.empty_cache = lambda *_: None

    @contextlib.contextmanager
    def stream(self, stream):
        earlier, self._double.current = self._double.current, stream
        try:
            yield
        finally:
            self._double.current = earlier


class DoubleDevice(StreamDevice):
    """Fresh memory holds NaN, as a GPU's may."""

    def __init__(self, double):
        super().__init__(torch.device("cpu"), Runtime(double))
        self._double = double
        self.is_host = False
        self.tally_dtype = torch.float32

    def _create(self, n_elems, dtype, kind):
        with _disable_current_modes():
            array = torch.full((n_elems,), torch.nan, dtype=dtype)
        self._double.allocations.append(kind)
        self._double.watch(array, kind)
        return array

    def allocate(self, n_elems, dtype):
        return self._create(n_elems, dtype, "device")

    def allocate_vacatable(self, n_elems, dtype):
        return self.allocate(n_elems, dtype)

    def vacate(self, array):
        """The allocator may hand the memory to the very next operator."""
        array.fill_(torch.nan)

    def occupy(self, array):
        array.fill_(torch.nan)

    def allocate_host(self, n_elems, dtype):
        return self._create(n_elems, dtype, "host")

    def allocate_pinned(self, n_elems, dtype):
        return self._create(n_elems, dtype, "pinned")


class Double(TorchDispatchMode):
    def __init__(self, backend="nccl", deleted_wait=None):
        super().__init__()
        self.backend = backend
        self.deleted_wait = deleted_wait
        self.wait_sites = set()
        self.races = []
        self.allocations = []
        self.host = Stream(self, "host")
        self.current = Stream(self, "main stream")
        self._network = Stream(self, "network")
        self._memories = {}
        self._references = []
        self._copies_in_flight = []
        self.device = DoubleDevice(self)

    @classmethod
    def _should_skip_dynamo(cls):
        """Nothing is compiled here, and torch's guard against that slows every operator."""
        return False

    def watch(self, tensor, kind="device"):
        if (key := _key(tensor)) not in self._memories:
            self._memories[key] = Memory(tensor, kind)
        return self._memories[key]

    def is_host(self, tensor):
        memory = self._memories.get(_key(tensor))
        return memory is not None and memory.kind != "device"

    def _touch(self, stream, reads, writes, what):
        """Whatever the host has seen end, work that it starts later comes after."""
        stream.clock |= self.host.clock
        stream.clock[stream.name] += 1
        for tensors, is_write in ((reads, False), (writes, True)):
            for tensor in tensors:
                if not self.watch(tensor).touch(tensor, is_write, stream):
                    self.race(f"{what} on the {stream.name} uses memory that is in flight")

    def race(self, message):
        """With a wait deleted on purpose the run goes on, or the ranks would fall out of step."""
        self.races.append(message)
        if self.deleted_wait is None:
            raise DeviceFault(message)

    def _land(self, is_due):
        due = [copy for copy in self._copies_in_flight if is_due(*copy[:2])]
        if not due:
            return
        self._copies_in_flight = [c for c in self._copies_in_flight if not is_due(*c[:2])]
        with _disable_current_modes():
            for destination, _, values in due:
                destination.data.copy_(values)

    def land_awaited_copies(self):
        self._land(lambda _, clock: clock <= self.host.clock)

    def _copy_across(self, destination, source, non_blocking=False):
        host = destination if self.is_host(destination) else source
        if non_blocking and self.watch(host).kind != "pinned":
            raise DeviceFault("an asynchronous copy needs pinned memory")
        self._touch(self.current, [source], [destination], "a copy")
        # The streams are in order, so this copy sees those before it, even if the host does not.
        self._land(lambda earlier, _: earlier.data_ptr() == host.data_ptr())
        aten.copy_.default(destination, source)
        if not non_blocking:
            self.host.clock |= self.current.clock
            self.land_awaited_copies()
        elif host is destination:
            self._copies_in_flight.append((host, self.current.clock.copy(), host.clone()))
            host.fill_(torch.nan)
        return destination

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.is_view:
            return func(*args, **kwargs)
        if func is aten.copy_.default and self.is_host(args[0]) != self.is_host(args[1]):
            return self._copy_across(*args, **kwargs)
        reads, writes = [], []
        for index, (name, is_write) in enumerate(_arguments(func)):
            value = args[index] if index < len(args) else kwargs.get(name)
            (writes if is_write else reads).extend(_tensors(value))
        # Activations stay on one stream, and are most of the work.
        if not any(_key(tensor) in self._memories for tensor in reads + writes):
            return func(*args, **kwargs)
        on_host = any(map(self.is_host, reads + writes))
        # torch lets a scalar from either side into any operator.
        if on_host and not all(self.is_host(t) for t in reads + writes if t.dim()):
            raise DeviceFault(f"{func} mixes host and device tensors")
        if func not in READS_NO_VALUES:
            reads, writes = ([t for t in ts if _key(t) in self._memories] for ts in (reads, writes))
            self._touch(self.host if on_host else self.current, reads, writes, func)
        result = func(*args, **kwargs)
        for tensor in _tensors(result) if on_host else []:
            self.watch(tensor, "host")
        return result

    def _collective(self, real, roles):
        def run(*args, async_op=False, **kwargs):
            operands = list(zip(args, roles, strict=False))
            if any(self.is_host(tensor) for tensor, _ in operands):
                raise DeviceFault(f"a host tensor in {real.__name__}")
            self._network.clock |= self.current.clock
            reads, writes = ([t for t, role in operands if role == r] for r in "rw")
            self._touch(self._network, reads, writes, real.__name__)
            with _disable_current_modes():
                real(*args, **kwargs)
            if async_op:
                return self._network.record_event()
            self.current.clock |= self._network.clock
            return None

        return run

    def _transfers(self, real):
        """Each ends before the next starts, which is as strict as NCCL's one queue."""

        def run(ops):
            def transfer(*_):
                for work in real(ops):
                    work.wait()

            roles = ["r" if op.op is dist.isend else "w" for op in ops]
            return [self._collective(transfer, roles)(*(op.tensor for op in ops), async_op=True)]

        return run

    def _isolating(self, real):
        """A parameter has a storage of its own, but the memory is still its slab's."""

        def run(view):
            with _disable_current_modes():
                isolated = real(view)
            if view.numel():
                self._references.append(StorageWeakRef(isolated.untyped_storage()))
                self._memories[_key(isolated)] = self.watch(view)
            return isolated

        return run

    def _kernel(self, real, operands):
        def run(*args):
            reads, writes = operands(*args)
            if not all(map(self.is_host, reads + writes)):
                raise DeviceFault(f"a device tensor in {real.__name__}")
            self._touch(self.host, reads, writes, real.__name__)
            return real(*args)

        return run

    @contextlib.contextmanager
    def installed(self):
        """Engines made inside this block run on the double."""

        def of_spans(table, *_):
            written = (t for s in table.spans for t in (s.weights, *s.state, s.copy))
            return [span.grads for span in table.spans], [t for t in written if t is not None]

        in_c = [(kernels.HostSpans, n, of_spans) for n in ("step", "lamb_measure", "lamb_apply")]
        in_c += [(kernels, "cast", lambda source, destination: ([source], [destination]))]
        in_c += [(kernels, "sum_squares", lambda arrays: (list(arrays), []))]
        patches = [(o, n, self._kernel(getattr(o, n), operands)) for o, n, operands in in_c]
        for name in filter(lambda name: hasattr(dist, name), COLLECTIVES):
            patches += [(dist, name, self._collective(getattr(dist, name), COLLECTIVES[name]))]
        patches += [(weights, "isolate", self._isolating(weights.isolate))]
        patches += [(muster.mesh, "open_device", lambda _: self.device)]
        patches += [(muster.mesh, "_backend_for", lambda *_: self.backend)]
        patches += [(dist, "batch_isend_irecv", self._transfers(dist.batch_isend_irecv))]
        with contextlib.ExitStack() as stack:
            for patch in patches:
                stack.enter_context(mock.patch.object(*patch))
            yield stack.enter_context(self)
