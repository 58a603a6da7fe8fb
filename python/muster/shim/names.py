"""Each module of ``deepspeed``: the adapters that it draws on, and the names that it takes from
each. ``*`` is an adapter's ``__all__``."""

_ZERO = {"zero": "GatheredParameters Init ZeroParamStatus register_external_parameter"}
_COMM = {"comm": "*"}
_CHECKPOINTING = {"checkpointing": "*"}
_ACCELERATOR = {"accelerator": "get_accelerator"}
_LOGS = {"logs": "log_dist logger"}
_LAYERS = {"pipe": "LayerSpec PipelineModule TiedLayerSpec"}
_ENGINE = {"engine": "DeepSpeedEngine"}

_BELOW: dict[str, dict[str, str]] = {
    "accelerator": _ACCELERATOR,
    "accelerator.real_accelerator": _ACCELERATOR,
    "checkpoint": {},
    "checkpoint.utils": {"tensors": "clone_tensors_for_torch_save"},
    "checkpointing": _CHECKPOINTING,
    "comm": _COMM,
    "comm.comm": _COMM,
    "compression": {},
    "compression.helper": {"helpers": "recursive_getattr recursive_setattr"},
    "constants": {"comm": "TORCH_DISTRIBUTED_DEFAULT_PORT"},
    "launcher": {},
    "launcher.runner": {"runner": "*"},
    "moe": {},
    "moe.utils": {"helpers": "is_moe_param split_params_into_different_moe_groups_for_optimizer"},
    "ops": {},
    "ops.adagrad": {"optimizers": "DeepSpeedCPUAdagrad"},
    "ops.adagrad.cpu_adagrad": {"optimizers": "DeepSpeedCPUAdagrad"},
    "ops.adam": {"optimizers": "DeepSpeedCPUAdam FusedAdam"},
    "ops.adam.cpu_adam": {"optimizers": "DeepSpeedCPUAdam"},
    "ops.adam.fused_adam": {"optimizers": "FusedAdam"},
    "ops.lamb": {"optimizers": "FusedLamb"},
    "ops.lamb.fused_lamb": {"optimizers": "FusedLamb"},
    "ops.lion": {"optimizers": "DeepSpeedCPULion FusedLion"},
    "ops.lion.cpu_lion": {"optimizers": "DeepSpeedCPULion"},
    "ops.lion.fused_lion": {"optimizers": "FusedLion"},
    "ops.op_builder": {"builders": "*"},
    "pipe": _LAYERS,
    "runtime": {},
    "runtime.activation_checkpointing": {},
    "runtime.activation_checkpointing.checkpointing": _CHECKPOINTING,
    "runtime.base_optimizer": {"optimizers": "DeepSpeedOptimizer"},
    "runtime.dataloader": {"loaders": "RepeatingLoader"},
    "runtime.engine": _ENGINE,
    "runtime.lr_schedules": {"schedules": "*"},
    "runtime.pipe": {**_LAYERS, "topology": "ProcessTopology"},
    "runtime.pipe.engine": {"pipe": "PipelineEngine"},
    "runtime.pipe.module": _LAYERS,
    "runtime.pipe.topology": {"topology": "*"},
    "runtime.utils": {"logs": "see_memory_usage", "tensors": "move_to_device"},
    "runtime.zero": _ZERO,
    "runtime.zero.partition_parameters": {"zero": "*"},
    "utils": {**_LOGS, "fragments": "*", "leaves": "*", "loaders": "RepeatingLoader"},
    "utils.logging": _LOGS,
    "utils.tensor_fragment": {"fragments": "*"},
    "utils.zero_to_fp32": {"fp32": "*"},
    "zero": _ZERO,
    "zero.partition_parameters": {"zero": "*"},
}

MODULES = {
    "deepspeed": {
        **_ACCELERATOR,
        **_ENGINE,
        **_LOGS,
        "comm": "init_distributed",
        "pipe": "PipelineEngine PipelineModule",
        "start": "add_config_arguments initialize",
        "version": "__version__ __version_major__ __version_minor__ __version_patch__",
    },
    **{f"deepspeed.{name}": row for name, row in _BELOW.items()},
}

# An import passes through these to a helper, but a probe is asking for the feature.
PASSAGES = ("deepspeed.compression", "deepspeed.moe")
