"""``get_accelerator``: torch.cuda or the host, behind one set of names."""

import functools
import os
import resource
from typing import Any

import torch
from torch import Tensor

from muster.native.engine import Identity
from muster.shim.absent import describe_absence

_FROM_TORCH_CUDA = """
    Event Stream current_device current_stream default_stream device device_count empty_cache
    get_rng_state initial_seed is_available is_bf16_supported manual_seed manual_seed_all
    max_memory_allocated max_memory_reserved memory_allocated memory_reserved memory_stats
    reset_peak_memory_stats set_device set_rng_state stream synchronize
"""
_PAGE_BYTES = resource.getpagesize()


class _Accelerator:
    _name: str
    _backend: str

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(describe_absence(f"get_accelerator().{name}"))

    def communication_backend_name(self) -> str:
        return self._backend

    def on_accelerator(self, tensor: Tensor) -> bool:
        return tensor.device.type == self._name

    def is_fp16_supported(self) -> bool:
        return True

    def supported_dtypes(self) -> list[torch.dtype]:
        return [torch.float32, torch.float16] + [torch.bfloat16] * self.is_bf16_supported()


class _Gpu(_Accelerator):
    """ROCm too, which torch calls cuda."""

    _name, _backend = "cuda", "nccl"

    def __getattr__(self, name: str) -> Any:
        is_torchs = name in _FROM_TORCH_CUDA.split()
        return getattr(torch.cuda, name) if is_torchs else super().__getattr__(name)

    def device_name(self, device_index: int | None = None) -> str:
        return "cuda" if device_index is None else f"cuda:{device_index}"

    def current_device_name(self) -> str:
        return self.device_name(torch.cuda.current_device())

    def total_memory(self, device_index: int | None = None) -> int:
        return torch.cuda.mem_get_info(device_index)[1]

    def available_memory(self, device_index: int | None = None) -> int:
        return torch.cuda.mem_get_info(device_index)[0]

    def pin_memory(self, tensor: Tensor, align_bytes: int = 1) -> Tensor:
        return tensor.pin_memory()


class _Host(_Accelerator):
    """Each rank of a node counts as one device, whose memory is the process's."""

    _name, _backend = "cpu", "gloo"

    def device_name(self, device_index: int | None = None) -> str:
        return "cpu"

    def _is_so(self) -> bool:
        return True

    def _need_not(self, device_index: int | None = None) -> None:
        """There is one device, with no queue and no cache."""

    current_device_name = device_name
    is_available = is_bf16_supported = _is_so
    set_device = synchronize = empty_cache = _need_not
    manual_seed = manual_seed_all = staticmethod(torch.manual_seed)
    initial_seed = staticmethod(torch.initial_seed)

    def current_device(self) -> int:
        return int(Identity().local_rank)

    def device_count(self) -> int:
        return int(os.environ.get("LOCAL_WORLD_SIZE", 1))

    def get_rng_state(self, device_index: int | None = None) -> Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, new_state: Tensor, device_index: int | None = None) -> None:
        torch.set_rng_state(new_state)

    def memory_allocated(self, device_index: int | None = None) -> int:
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * _PAGE_BYTES

    def max_memory_allocated(self, device_index: int | None = None) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated

    def total_memory(self, device_index: int | None = None) -> int:
        return os.sysconf("SC_PHYS_PAGES") * _PAGE_BYTES

    def available_memory(self, device_index: int | None = None) -> int:
        return os.sysconf("SC_AVPHYS_PAGES") * _PAGE_BYTES

    def pin_memory(self, tensor: Tensor, align_bytes: int = 1) -> Tensor:
        return tensor


@functools.cache
def get_accelerator() -> Any:
    return _Gpu() if torch.cuda.is_available() else _Host()
