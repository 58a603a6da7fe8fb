"""``deepspeed.initialize``, and the flags that lead to it."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from muster import start
from muster.native.config import Source
from muster.pipeline.base import Pipeline
from muster.shim import comm, leaves
from muster.shim.absent import refuse_given, saying_who_speaks
from muster.shim.engine import DeepSpeedEngine
from muster.shim.pipe import PipelineEngine


def initialize(
    args: Any = None,
    model: Any = None,
    optimizer: Any = None,
    model_parameters: Iterable[Any] | None = None,
    training_data: Any = None,
    lr_scheduler: Any = None,
    distributed_port: int = comm.TORCH_DISTRIBUTED_DEFAULT_PORT,
    mpu: Any = None,
    dist_init_required: bool | None = None,
    collate_fn: Callable[..., Any] | None = None,
    config: Source | None = None,
    mesh_param: Any = None,
    config_params: Source | None = None,
) -> tuple[Any, Any, Any, Any]:
    refuse_given("deepspeed.initialize", mesh_param=mesh_param is not None)
    with saying_who_speaks():
        flags = (getattr(args, name, None) for name in ("deepspeed_config", "deepscale_config"))
        source = start.choose_source(config, config_params, *flags)
        comm.init_distributed(
            distributed_port=distributed_port, dist_init_required=dist_init_required
        )
        if isinstance(model, torch.nn.Module):
            leaves.mark_known_routers(model)
            if optimizer is None and model_parameters is None:
                source = _fit_to_evaluation(source, model)
        results: tuple[Any, Any, Any, Any] = start.initialize(
            model=model,
            optimizer=optimizer,
            model_parameters=model_parameters,
            training_data=training_data,
            lr_scheduler=lr_scheduler,
            mpu=mpu,
            collate_fn=collate_fn,
            config=source,
            _kinds=(DeepSpeedEngine, PipelineEngine),
        )
    results[0].mpu = model._grid if isinstance(model, Pipeline) else mpu
    if hasattr(args, "local_rank"):
        args.local_rank = results[0].local_rank
    return results


def _fit_to_evaluation(source: Source, model: torch.nn.Module) -> Source:
    """Clients reuse the training's configuration for a model that they only run, and leave in it a
    schedule of no steps."""
    if not isinstance(source, Mapping):
        return source
    if "optimizer" in source and any(param.requires_grad for param in model.parameters()):
        return source
    return {key: value for key, value in source.items() if key not in ("optimizer", "scheduler")}


def add_config_arguments(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    group = parser.add_argument_group("DeepSpeed", "muster is standing in for DeepSpeed")
    group.add_argument("--deepspeed", action="store_true", help="tells the script to use an engine")
    group.add_argument("--deepspeed_config", help="the path of a ds_config.json")
    group.add_argument("--deepscale", action="store_true", help="an old name of --deepspeed")
    group.add_argument("--deepscale_config", help="an old name of --deepspeed_config")
    return parser
