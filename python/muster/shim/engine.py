"""``DeepSpeedEngine``: muster's engine, with the further names that DeepSpeed's clients use."""

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist

from muster.checkpoint.plain import gather_model
from muster.engine import Engine
from muster.loader import Loader, build_loader
from muster.monitor import Monitor
from muster.native.engine import Boundary
from muster.native.library import Error
from muster.native.store import Folder
from muster.shim import fragments, zero
from muster.shim.absent import STANDING_IN, describe_absence, refuse_given


def _counter(name: str, field: str) -> Any:
    """Scripts that resume by themselves assign to these."""

    def assign(engine: Engine, value: int) -> None:
        setattr(engine._ledger, field, int(value))

    return getattr(Engine, name).setter(assign)


class DeepSpeedEngine(Engine):
    mpu: Any = None
    is_compiled = False
    micro_steps = _counter("micro_steps", "n_micro_steps")
    global_steps = _counter("global_steps", "n_updates")
    skipped_steps = _counter("skipped_steps", "n_skipped")
    global_samples = _counter("global_samples", "n_samples")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if "_parts" not in kwargs:
            raise Error(f"{STANDING_IN}, and only deepspeed.initialize makes an engine")
        super().__init__(*args, **kwargs)
        self.dp_world_size = self._mesh.n_ranks
        self.mp_world_size = self.world_size // self.dp_world_size
        self.data_parallel_group = self._mesh.group or dist.group.WORLD
        self.training_dataloader = self._loader
        if self.zero_optimization_stage() == 3:
            zero.mark_model(self.module, self.optimizer)
        if self._executor:
            fragments.register(self)
            method = weakref.WeakMethod(self._step_for_optimizer)
            self._executor.handover.divert_steps(functools.partial(_call_weakly, method))

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError as error:
            absence = describe_absence(f"DeepSpeedEngine.{name}")
            raise AttributeError(f"{error}, and nor has its engine: {absence}") from None

    def _show_scaling(self) -> None:
        super()._show_scaling()
        if self.optimizer is not None:
            is_dynamic, scale = self._settings.scales_dynamically, self._ledger.scaling.scale
            vars(self.optimizer).update(loss_scale=scale, dynamic_loss_scale=is_dynamic)

    def _step_for_optimizer(self) -> None:
        """Lightning Fabric calls the optimizer's step, which updates at once and leaves the
        scheduler to the script."""
        if not self._is_accumulating:
            return
        earlier = self._ledger.boundary, self.lr_scheduler
        self._ledger.boundary, self.lr_scheduler = Boundary.ALWAYS, None
        try:
            self.step()
        finally:
            self._ledger.boundary, self.lr_scheduler = earlier

    def compile(
        self,
        backend: Any = "inductor",
        compile_kwargs: Mapping[str, Any] | None = None,
        schedule: Any = None,
        compiled_autograd_enabled: bool = False,
    ) -> None:
        refuse_given(
            "DeepSpeedEngine.compile",
            schedule=schedule,
            compiled_autograd_enabled=compiled_autograd_enabled,
        )
        if not self.is_compiled:
            super().compile(**{**(compile_kwargs or {}), "backend": backend})
        self.is_compiled = True

    def load_checkpoint(
        self,
        load_dir: Folder,
        tag: object = None,
        load_module_strict: bool = True,
        load_optimizer_states: bool = True,
        load_lr_scheduler_states: bool = True,
        load_module_only: bool = False,
        custom_load_fn: Callable[..., Any] | None = None,
        *,
        allow_pickle: bool = False,
    ) -> tuple[str, Any] | tuple[None, None]:
        refuse_given("DeepSpeedEngine.load_checkpoint", custom_load_fn=custom_load_fn)
        parts = load_optimizer_states, load_lr_scheduler_states, load_module_only
        return super().load_checkpoint(
            load_dir, tag, load_module_strict, *parts, allow_pickle=allow_pickle
        )

    save_fp16_model = Engine.save_16bit_model

    def _zero3_consolidated_16bit_state_dict(
        self, exclude_frozen_parameters: bool = False
    ) -> dict[str, Any] | None:
        """Every rank calls it, and rank 0 gets it."""
        return gather_model(self, exclude_frozen_parameters)

    _consolidated_16bit_state_dict = _zero3_consolidated_16bit_state_dict

    def module_state_dict(
        self,
        destination: Any = None,
        prefix: str = "",
        keep_vars: bool = False,
        exclude_frozen_parameters: bool = False,
    ) -> dict[str, Any]:
        state: dict[str, Any] = self.module.state_dict(
            destination=destination, prefix=prefix, keep_vars=keep_vars
        )
        for name, param in self.module.named_parameters(remove_duplicate=False):
            if exclude_frozen_parameters and not param.requires_grad:
                state.pop(prefix + name, None)
        return state

    def deepspeed_io(
        self, dataset: Any, *, collate_fn: Callable[..., Any] | None = None, **others: Any
    ) -> Loader:
        refuse_given("DeepSpeedEngine.deepspeed_io", **others)
        return build_loader(dataset, collate_fn, self._settings, self._mesh)

    def empty_partition_cache(self) -> None:
        if fetcher := self._holdings._fetcher:
            fetcher.note_change()
        self._mesh.device.release_cache()

    def destroy(self) -> None:
        """The hooks hold the engine only weakly, so its memory goes with its last reference."""
        self.wait_for_checkpoint()
        self.empty_partition_cache()

    @property
    def monitor(self) -> Monitor:
        return self._progress.monitor

    def get_batch_info(self) -> tuple[int, int, int]:
        settings = self._settings
        return settings.total_batch, settings.micro_batch, settings.n_accumulation_steps

    def get_data_parallel_rank(self) -> int:
        return self._mesh.rank

    def get_mom(self) -> list[Any]:
        groups = self.optimizer.param_groups if self.optimizer else []
        return [group.get("betas", group.get("momentum", 0.0)) for group in groups]

    def get_data_types(self) -> tuple[torch.dtype, torch.dtype]:
        """Of the weights, and of the gradients as they accumulate."""
        return self._dtype, self._executor.gradient_dtype if self._executor else self._dtype

    def gradient_clipping(self) -> float:
        return self._settings.max_grad_norm

    def steps_per_print(self) -> int | None:
        return self._settings.steps_per_print or None

    def dynamic_loss_scale(self) -> bool:
        return self._settings.scales_dynamically

    def loss_scale(self) -> float:
        """As configured: 0 stands for a dynamic one."""
        return 0.0 if self.dynamic_loss_scale() else float(self._ledger.scaling.scale)

    def zero_optimization(self) -> bool:
        return self._settings.stage > 0

    def zero_optimization_partition_gradients(self) -> bool:
        return self._settings.stage >= 2

    def zero_optimization_partition_weights(self) -> bool:
        return self._settings.stage == 3

    def zero_cpu_offload(self) -> bool:
        return self._settings.offloads_optimizer and self._settings.disk_folder is None

    def zero_gather_16bit_weights_on_model_save(self) -> bool:
        return self._settings.gathers_on_save


def _call_weakly(method: "weakref.WeakMethod[Callable[[], None]]") -> None:
    if (function := method()) is None:
        raise Error("this optimizer belongs to an engine that is gone; make a new one")
    function()
