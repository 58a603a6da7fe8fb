"""The object that a training loop drives: forward, backward, step."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from muster.checkpoint import load, plain, save
from muster.checkpoint.writer import Writer
from muster.loader import Loader
from muster.mesh import Mesh
from muster.native.engine import Boundary, Ledger, Phase, heed_stop, listen_for_stop
from muster.native.library import Error
from muster.native.store import Folder
from muster.progress import Progress
from muster.zero.executor import Executor
from muster.zero.holdings import Holdings


class Engine(torch.nn.Module):
    """Made by ``muster.initialize``. An attribute that it lacks is looked up on ``module``."""

    def __init__(
        self,
        module: torch.nn.Module,
        optimizer: Optimizer | None,
        lr_scheduler: Any,
        *,
        _parts: tuple[Mesh, Ledger, Progress, Executor | None, Holdings, torch.dtype],
        _loader: Loader | None,
    ) -> None:
        super().__init__()
        self.module = module
        self.optimizer = optimizer
        self.lr_scheduler = lr_scheduler
        mesh, self._ledger, self._progress, self._executor, self._holdings, self._dtype = _parts
        self._mesh = mesh
        self._loader = _loader
        self._writer: Writer | None = None
        self.device = mesh.device.torch_device
        self.local_rank = mesh.local_rank
        self.global_rank = mesh.whole.rank
        self.world_size = mesh.whole.n_ranks
        self._settings = self._ledger.config.settings
        self.config = self._settings.document
        self.training = module.training
        self._may_sync = True
        self._has_stepped = False
        self._awaits_step = False
        self._is_accumulating = False
        self._should_stop = False
        self._show_scaling()
        if self._executor:
            listen_for_stop()

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("module"), name)

    def __getstate__(self) -> NoReturn:
        raise Error("an engine cannot be copied or pickled; use engine.module")

    def compile(self, *args: Any, **kwargs: Any) -> None:
        self.module.compile(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._settings.casts_inputs and self._dtype is torch.float16:
            args, kwargs = tree_map_only(Tensor, _to_half, (args, kwargs))
        if not (self._executor and torch.is_grad_enabled()):
            return self.module(*args, **kwargs)
        with self._progress.timing(Phase.FORWARD):
            return self.module(*args, **kwargs)

    def backward(
        self, loss: Tensor, retain_graph: bool = False, scale_wrt_gas: bool = True
    ) -> Tensor:
        """Adds the gradients of ``loss`` to this update's. Unless ``scale_wrt_gas`` is false, the
        loss is first divided by the accumulation steps; it is returned as divided."""
        executor = self._require_executor()
        n_steps = self._settings.n_accumulation_steps
        with self._progress.timing(Phase.BACKWARD):
            loss32 = require_scalar(loss, "backward()")
            with executor.backward(loss, self._may_sync and self._ledger.is_boundary()):
                self._awaits_step = self._is_accumulating = True
                weighted = loss32 * self._ledger.weigh_loss(scale_wrt_gas)
                weighted.backward(retain_graph=retain_graph)
        self._progress.add_loss(loss32 if scale_wrt_gas else loss32 * n_steps)
        return loss / n_steps if scale_wrt_gas and n_steps > 1 else loss

    def step(self, lr_kwargs: dict[str, Any] | None = None) -> None:
        """Ends a micro-step; at an accumulation boundary, updates the weights and the schedule."""
        executor = self._require_executor()
        if self._ledger.is_boundary():
            self._end_update(executor, lr_kwargs)
        else:
            self._has_stepped = False
            self._end_micro_step()

    def _end_update(self, executor: Executor, lr_kwargs: dict[str, Any] | None) -> None:
        self._has_stepped = False
        lr = self.get_lr()[0]
        with self._progress.timing(Phase.UPDATE):
            self._update(executor)
        if self._has_stepped and self.lr_scheduler is not None:
            self.lr_scheduler.step(**(lr_kwargs or {}))
        self._progress.report(lr, self.get_lr()[0])

    def _update(self, executor: Executor) -> None:
        mine = float(listen_for_stop()), *self._progress.take_losses()
        sum_of_squares, (n_asked_to_stop, *totals) = executor.settle(mine)
        self._should_stop = n_asked_to_stop > 0
        self._end_micro_step()
        self._is_accumulating = False
        try:
            self._ledger.judge(sum_of_squares)
        finally:
            self._progress.add_totals(*totals)
            self._mesh.pace.note_update(self.global_steps, self.global_samples)
            self._show_scaling()
            if self._ledger.overflowed:
                executor.skip()
        if not self._ledger.overflowed:
            executor.update(self._ledger.grad_scale)
            self._has_stepped = True

    def _end_micro_step(self) -> None:
        self._ledger.end_micro_step()
        self._awaits_step = False

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Between ``backward`` and ``step``, discards this update's gradients so far. At other
        times it spares them: scripts for DeepSpeed often call it before every micro-batch."""
        self.module.zero_grad()
        if self._awaits_step:
            self._require_executor().discard()
            self._progress.take_losses()
            self._awaits_step = self._is_accumulating = False

    def save_checkpoint(
        self,
        save_dir: Folder,
        tag: object = None,
        client_state: Mapping[Any, Any] | None = None,
        save_latest: bool = True,
        exclude_frozen_parameters: bool = False,
        *,
        background: bool = False,
        keep: int | None = None,
    ) -> bool:
        """Every rank calls it, and a failure is raised on all. See docs/checkpoints.md."""
        self.wait_for_checkpoint()
        with self._mesh.together():
            if isinstance(tag, Mapping):
                raise Error("the tag is a dict; give state of your own as client_state=")
        name = f"global_step{self.global_steps}" if tag is None else str(tag)
        flags = bool(save_latest), bool(exclude_frozen_parameters), bool(background)
        state = {} if client_state is None else client_state
        self._writer = save.save(self, save_dir, state, save.Options(name, *flags, keep))
        return True

    def wait_for_checkpoint(self) -> None:
        """Waits for a background save, and raises its failure. Every rank calls it."""
        writer, self._writer = self._writer, None
        if writer:
            writer.wait()

    def load_checkpoint(
        self,
        load_dir: Folder,
        tag: object = None,
        load_module_strict: bool = True,
        load_optimizer_states: bool = True,
        load_lr_scheduler_states: bool = True,
        load_module_only: bool = False,
        *,
        allow_pickle: bool = False,
    ) -> tuple[str, Any] | tuple[None, None]:
        """Returns the checkpoint's path and its client state, or two Nones if nothing was ever
        saved in the folder. Every rank calls it. A checkpoint that is refused changes nothing."""
        self.wait_for_checkpoint()
        parts = load_optimizer_states, load_lr_scheduler_states, load_module_only
        options = load.Options(*map(bool, (load_module_strict, *parts, allow_pickle)))
        result = load.load(self, load_dir, None if tag is None else str(tag), options)
        if result[0] is not None:
            self._has_stepped = self._awaits_step = self._is_accumulating = False
            self._progress.restart()
            self._mesh.pace.restart(self.global_steps)
            self._show_scaling()
        return result

    def save_16bit_model(
        self,
        save_dir: Folder,
        save_filename: str = "pytorch_model.bin",
        exclude_frozen_parameters: bool = False,
    ) -> bool:
        """Writes the model's state dict, in its own types, with torch.save. Every rank calls it."""
        return plain.save_model(self, save_dir, save_filename, exclude_frozen_parameters)

    def _show_scaling(self) -> None:
        """Where DeepSpeed's clients look for it."""
        if self.optimizer is not None:
            scale = self._ledger.scaling.scale
            vars(self.optimizer).update(overflow=self._ledger.overflowed, cur_scale=scale)

    def _require_executor(self) -> Executor:
        if self._executor is None:
            raise Error("this engine has no optimizer; name one in the configuration, or pass one")
        return self._executor

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Tells stages 0 and 1 that more gradients will follow, so that none need be sent yet."""
        earlier, self._may_sync = self._may_sync, False
        try:
            yield
        finally:
            self._may_sync = earlier

    def is_gradient_accumulation_boundary(self) -> bool:
        return self._ledger.is_boundary()

    def set_gradient_accumulation_boundary(self, is_boundary: bool | None) -> None:
        """Says whether ``step`` updates, until called again. None goes back to counting."""
        fixed = Boundary.ALWAYS if is_boundary else Boundary.NEVER
        self._ledger.boundary = Boundary.COUNTED if is_boundary is None else fixed

    def was_step_applied(self) -> bool:
        return self._has_stepped

    def get_global_grad_norm(self) -> float | None:
        """The latest update's norm over all ranks, unscaled and before clipping."""
        return float(self._ledger.grad_norm) if self._ledger.n_updates else None

    def get_lr(self) -> list[float]:
        groups = self.optimizer.param_groups if self.optimizer else []
        return [float(group.get("lr") or 0) for group in groups]

    @property
    def should_stop(self) -> bool:
        """Whether a signal has asked any rank to save and leave. It turns true on all ranks at the
        same update. Once a script has read it, SIGTERM leaves the ending to the script."""
        if self._executor:
            heed_stop()
        return self._should_stop

    @property
    def micro_steps(self) -> int:
        return int(self._ledger.n_micro_steps)

    @property
    def global_steps(self) -> int:
        """Updates so far, skipped ones included."""
        return int(self._ledger.n_updates)

    @property
    def skipped_steps(self) -> int:
        return int(self._ledger.n_skipped)

    @property
    def global_samples(self) -> int:
        return int(self._ledger.n_samples)

    def train_batch_size(self) -> int:
        return self._settings.total_batch

    def train_micro_batch_size_per_gpu(self) -> int:
        return self._settings.micro_batch

    def gradient_accumulation_steps(self) -> int:
        return self._settings.n_accumulation_steps

    def zero_optimization_stage(self) -> int:
        return self._settings.stage

    def fp16_enabled(self) -> bool:
        return self._dtype is torch.float16

    def bfloat16_enabled(self) -> bool:
        return self._dtype is torch.bfloat16


def require_scalar(loss: Any, taker: str) -> Tensor:
    """As fp32, with no dimensions."""
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = tuple(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
        raise Error(f"{taker} needs a tensor of one element as the loss, not {found}")
    return loss.float().reshape(())


def _to_half(tensor: Tensor) -> Tensor:
    return tensor.half() if tensor.is_floating_point() else tensor
