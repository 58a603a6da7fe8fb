"""Streams, events and host buffers: all that differs between a CPU and a GPU."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from muster.native import kernels


class Device:
    """Where the model runs. This class serves any device whose work is done in order."""

    def __init__(self, torch_device: torch.device) -> None:
        self.torch_device = torch_device
        self.is_host = torch_device.type == "cpu"
        # Some accelerators have no float64.
        self.tally_dtype = torch.float64 if self.is_host else torch.float32
        self._spare: torch.UntypedStorage | None = None

    def allocate(self, n_elems: int, dtype: torch.dtype) -> Tensor:
        if self.is_host:
            return kernels.allocate(n_elems, dtype)
        return torch.empty(n_elems, dtype=dtype, device=self.torch_device)

    def allocate_vacatable(self, n_elems: int, dtype: torch.dtype) -> Tensor:
        return torch.empty(n_elems, dtype=dtype, device=self.torch_device)

    def vacate(self, array: Tensor) -> None:
        """Frees the memory under the array and its views, in the order of the current stream."""
        storage: Any = array.untyped_storage()
        # The next to need memory is often of this size. A GPU's allocator would give it this very
        # block, but glibc's cannot reuse one that is aligned, and so its heap grows.
        if self.is_host and hasattr(storage, "_swap_data_ptr_"):
            self._spare = torch.UntypedStorage(device="cpu")
            storage._swap_data_ptr_(self._spare)
        else:
            storage.resize_(0)

    def occupy(self, array: Tensor) -> None:
        """Gives them uninitialised memory again."""
        storage: Any = array.untyped_storage()
        if self._spare is not None and self._spare.nbytes() == array.nbytes:
            storage._swap_data_ptr_(self._spare)
        self._spare = None
        if storage.nbytes() > 0:
            return
        storage.resize_(array.nbytes)
        if self.is_host:
            # The blocks of other sizes that this one follows would otherwise stay in the heap.
            kernels.trim_memory()
            kernels.ask_for_huge_pages(array)

    def allocate_host(self, n_elems: int, dtype: torch.dtype) -> Tensor:
        return kernels.allocate(n_elems, dtype)

    def allocate_pinned(self, n_elems: int, dtype: torch.dtype) -> Tensor:
        """Host memory that ``transfer`` may use."""
        return self.allocate_host(n_elems, dtype)

    def transfer(self, source: Tensor, destination: Tensor) -> None:
        """Copies to or from pinned memory, in the order of the current stream."""
        destination.copy_(source)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """The work inside follows all earlier work, and may overlap what comes next."""
        yield

    def record(self) -> Any:
        """An event at this point of the current stream."""

    def wait(self, event: Any) -> None:
        """Makes the current stream wait for an event. The host goes on."""

    def synchronize(self) -> None:
        """Makes the host wait for the current stream, and for all that the stream awaits."""

    def mark_time(self) -> Any:
        return time.perf_counter()

    def seconds_between(self, start: Any, end: Any) -> float:
        """For two marks that the host has synchronized with."""
        return float(end - start)

    def peak_bytes(self) -> int:
        """Negative if there is no figure."""
        return -1

    def release_cache(self) -> None:
        """Returns freed memory to the system, and to the driver."""
        kernels.trim_memory()


class StreamDevice(Device):
    """A GPU. ``runtime`` is torch.cuda, which serves ROCm too, or a module like it."""

    def __init__(self, torch_device: torch.device, runtime: Any) -> None:
        super().__init__(torch_device)
        self._runtime = runtime
        runtime.set_device(torch_device)
        self._side_stream = runtime.Stream()

    def allocate_pinned(self, n_elems: int, dtype: torch.dtype) -> Tensor:
        return torch.empty(n_elems, dtype=dtype, device="cpu", pin_memory=True)

    def transfer(self, source: Tensor, destination: Tensor) -> None:
        destination.copy_(source, non_blocking=True)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        self._side_stream.wait_stream(self._runtime.current_stream())
        with self._runtime.stream(self._side_stream):
            yield

    def record(self) -> Any:
        return self._runtime.current_stream().record_event()

    def wait(self, event: Any) -> None:
        self._runtime.current_stream().wait_event(event)

    def synchronize(self) -> None:
        self._runtime.current_stream().synchronize()

    def mark_time(self) -> Any:
        return self._runtime.current_stream().record_event(self._runtime.Event(enable_timing=True))

    def seconds_between(self, start: Any, end: Any) -> float:
        # It has passed already, unless the user ran that phase on a stream of their own.
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    def peak_bytes(self) -> int:
        return int(self._runtime.max_memory_allocated())

    def release_cache(self) -> None:
        super().release_cache()
        self._runtime.empty_cache()


def open_device(torch_device: torch.device) -> Device:
    if torch_device.type in ("cuda", "xpu"):
        return StreamDevice(torch_device, getattr(torch, torch_device.type))
    return Device(torch_device)


def split(array: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    return list(array.split(list(sizes))) if sizes else []
