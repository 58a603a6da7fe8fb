"""``deepspeed.checkpointing``: recomputing activations, through torch's own checkpoint."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor

from muster.native.config import Config, Source
from muster.native.library import Error
from muster.shim.absent import describe_absence
from muster.shim.accelerator import get_accelerator

__all__ = [
    "_CUDA_RNG_STATE_TRACKER",
    "_MODEL_PARALLEL_RNG_TRACKER_NAME",
    "_set_cuda_rng_state",
    "checkpoint",
    "configure",
    "get_cuda_rng_tracker",
    "is_configured",
    "model_parallel_cuda_manual_seed",
    "non_reentrant_checkpoint",
    "reset",
]

_MODEL_PARALLEL_RNG_TRACKER_NAME = "model-parallel-rng"
# Megatron's, so that a seed gives the dropout that it always gave.
_MODEL_PARALLEL_SEED_OFFSET = 2718


@dataclass(slots=True)
class _Choices:
    is_configured: bool = False
    keeps_on_host: bool = False
    mpu: Any = None


_choices = _Choices()


def configure(
    mpu_: Any,
    deepspeed_config: Source | None = None,
    partition_activations: bool | None = None,
    contiguous_checkpointing: bool | None = None,
    num_checkpoints: int | None = None,
    checkpoint_in_cpu: bool | None = None,
    synchronize: bool | None = None,
    profile: bool | None = None,
) -> None:
    """An argument that is not None wins over the configuration. The rest only tune buffers."""
    section: dict[str, Any] = {}
    if deepspeed_config is not None:
        document = Config.load_draft(deepspeed_config, 1, stands_in=True).settings.document
        section = document.get("activation_checkpointing") or {}

    def choose(argument: bool | None, key: str) -> bool:
        return section.get(key) is True if argument is None else bool(argument)

    _choices.is_configured, _choices.mpu = True, mpu_
    _choices.keeps_on_host = choose(checkpoint_in_cpu, "cpu_checkpointing")
    # Neither changes a result. With no tensor parallelism there is nobody to partition among.
    if mpu_ is not None and choose(partition_activations, "partition_activations"):
        warnings.warn(describe_absence("partition_activations"), stacklevel=2)
    if choose(profile, "profile"):
        warnings.warn(describe_absence("the timing of recomputation (profile)"), stacklevel=2)


def is_configured() -> bool:
    return _choices.is_configured


def reset() -> None:
    """DeepSpeed's frees the buffers that it keeps between steps. muster keeps none."""


def _set_cuda_rng_state(new_state: Tensor, device: Any = -1) -> None:
    get_accelerator().set_rng_state(new_state, *([] if device == -1 else [device]))


class _Tracker:
    """Named random streams, for dropout that must differ among tensor-parallel ranks."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.states_: dict[str, Tensor] = {}

    def get_states(self) -> dict[str, Tensor]:
        return dict(self.states_)

    def set_states(self, states: dict[str, Tensor]) -> None:
        self.states_ = dict(states)

    def add(self, name: str, seed: int) -> None:
        if name in self.states_:
            raise Error(f"there is a random stream {name!r} already")
        generator = torch.Generator(get_accelerator().current_device_name())
        self.states_[name] = generator.manual_seed(seed).get_state()

    @contextlib.contextmanager
    def fork(self, name: str = _MODEL_PARALLEL_RNG_TRACKER_NAME) -> Iterator[None]:
        if name not in self.states_:
            raise Error(f"there is no random stream {name!r}; add it, or seed the tracker, first")
        outer = get_accelerator().get_rng_state()
        _set_cuda_rng_state(self.states_[name])
        try:
            yield
        finally:
            self.states_[name] = get_accelerator().get_rng_state()
            _set_cuda_rng_state(outer)


_CUDA_RNG_STATE_TRACKER = _Tracker()


def get_cuda_rng_tracker() -> _Tracker:
    return _CUDA_RNG_STATE_TRACKER


def model_parallel_cuda_manual_seed(seed: int) -> None:
    spellings = "get_tensor_model_parallel_rank", "get_model_parallel_rank"
    rank = next((getattr(_choices.mpu, s)() for s in spellings if hasattr(_choices.mpu, s)), 0)
    get_accelerator().manual_seed(seed)
    tracker = get_cuda_rng_tracker()
    tracker.reset()
    tracker.add(_MODEL_PARALLEL_RNG_TRACKER_NAME, seed + _MODEL_PARALLEL_SEED_OFFSET + rank)


class _Replayable:
    """torch rewinds its own generators for the recomputation; this rewinds the tracker's."""

    def __init__(self, function: Callable[..., Any], keywords: list[str]) -> None:
        self._function = function
        self._keywords = keywords
        self._states: dict[str, Tensor] | None = None

    def __call__(self, *values: Any) -> Any:
        tracker = get_cuda_rng_tracker()
        now = tracker.get_states()
        if self._states is None:
            self._states = now
            return self._run(values)
        tracker.set_states(self._states)
        try:
            return self._run(values)
        finally:
            tracker.set_states(now)

    def _run(self, values: tuple[Any, ...]) -> Any:
        n_args = len(values) - len(self._keywords)
        keywords = dict(zip(self._keywords, values[n_args:], strict=True))
        result = self._function(*values[:n_args], **keywords)
        # Autograd does not look for tensors in a list.
        return tuple(result) if isinstance(result, list) else result


def _recompute(function: Callable[..., Any], args: Any, kwargs: Any, reenters: bool) -> Any:
    moves = _choices.keeps_on_host and torch.cuda.is_available()
    with torch.autograd.graph.save_on_cpu(pin_memory=True) if moves else contextlib.nullcontext():
        result = torch.utils.checkpoint.checkpoint(
            _Replayable(function, list(kwargs)), *args, *kwargs.values(), use_reentrant=reenters
        )
    return result[0] if isinstance(result, tuple) and len(result) == 1 else result


def checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return _recompute(function, args, kwargs, reenters=True)


def non_reentrant_checkpoint(function: Callable[..., Any], *args: Any) -> Any:
    return _recompute(function, args, {}, reenters=False)
