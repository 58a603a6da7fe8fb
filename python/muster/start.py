"""``muster.initialize``: from a model and a configuration to an engine."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from muster import mesh as meshes
from muster.budget import require_room
from muster.checkpoint.shares import gather
from muster.engine import Engine
from muster.factories import build_optimizer, build_scheduler, describe_optimizer
from muster.loader import build_loader
from muster.mesh import Mesh
from muster.model import Roster
from muster.monitor import Monitor
from muster.native.config import Config, Source
from muster.native.engine import Ledger, Opening
from muster.native.library import Error, encode
from muster.native.plan import Storage, plan_storage
from muster.optim.classes import find_recipe
from muster.pipeline.base import Pipeline
from muster.pipeline.engine import PipelineEngine
from muster.pipeline.ties import Tie, find_share, find_ties
from muster.progress import Progress, open_report_file
from muster.share import Share, follow_mpu, list_tensor_ranks
from muster.zero.assembly import assemble
from muster.zero.blocks import Blocks
from muster.zero.elementwise import require_elementwise
from muster.zero.executor import Executor
from muster.zero.holdings import Holdings


def initialize(
    args: Any = None,
    model: torch.nn.Module | None = None,
    optimizer: Optimizer | Callable[..., Optimizer] | None = None,
    model_parameters: Iterable[Any] | None = None,
    training_data: Any = None,
    lr_scheduler: Any = None,
    distributed_port: int = 29500,
    mpu: Any = None,
    dist_init_required: bool | None = None,
    collate_fn: Callable[..., Any] | None = None,
    config: Source | None = None,
    mesh_param: Any = None,
    config_params: Source | None = None,
    *,
    _kinds: tuple[type[Engine], type[PipelineEngine]] = (Engine, PipelineEngine),
) -> tuple[Engine, Optimizer | None, DataLoader[Any] | None, Any]:
    """Returns ``(engine, optimizer, loader, scheduler)``. Every rank calls it, and a mistake on
    any rank is raised on all. docs/engine.md describes the arguments, which are DeepSpeed's."""
    if not isinstance(model, torch.nn.Module) or isinstance(model, Engine):
        raise Error(f"initialize needs model=, a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        raise Error("the model is wrapped in DistributedDataParallel; give its .module instead")
    if mesh_param is not None:
        raise Error("mesh_param is for sequence parallelism, which muster does not have")
    whole = meshes.join(model.parameters(), dist_init_required is not False, distributed_port)
    share, ties = _find_share(model, mpu, whole)
    mesh, is_pipeline = share.replicas, isinstance(model, Pipeline)

    with mesh.together():
        source = choose_source(config, config_params, getattr(args, "deepspeed_config", None))
        checked = Config.load(source, mesh.n_ranks, stands_in=_kinds[0] is not Engine)
        settings = checked.settings
        optimizer = build_optimizer(optimizer, model, model_parameters, settings, mesh.is_part)
        scheduler = build_scheduler(lr_scheduler, optimizer, checked)
        roster = Roster(model, optimizer, share)
        loader = None
        if training_data is not None:
            loader = build_loader(training_data, collate_fn, settings, mesh)
        report_file = open_report_file(settings.report_file if mesh.speaks else None)
    whole.require_same(checked.describe() + describe_optimizer(optimizer))
    mesh.require_same(roster.describe())
    with mesh.together():
        storage = _plan(roster, optimizer, checked, mesh)
        blocks = Blocks(model, checked, storage)
        warnings = [*settings.warnings.splitlines(), *roster.list_warnings()]
    mesh.require_same("".join(f"module {name!r}\ta leaf\n" for name in blocks.leaves))
    if mesh.speaks:
        for warning in warnings:
            print(f"muster: warning: {warning}", file=sys.stderr)

    require_room(roster, blocks.leaves, optimizer, checked, storage, mesh)
    executor, fetcher = assemble(roster, blocks, optimizer, checked, storage, mesh)
    opening = _describe_job(roster, optimizer, executor, mesh)
    with mesh.together():
        monitor = Monitor(checked, mesh.speaks)
        report = opening.report(checked, storage)
    ledger = Ledger(checked)
    progress = Progress(ledger, mesh.device, mesh.speaks, report_file, monitor)
    holdings = Holdings(roster, executor, fetcher, mesh)
    parts = mesh, ledger, progress, executor, holdings, storage.weight_dtype
    engine = _kinds[is_pipeline](model, optimizer, scheduler, _parts=parts, _loader=loader)
    if isinstance(engine, PipelineEngine):
        engine._take_ties(ties)
    if mesh.speaks:
        print(report, end="", flush=True)
    return engine, optimizer, loader, scheduler


def _find_share(model: torch.nn.Module, mpu: Any, whole: Mesh) -> tuple[Share, list[Tie]]:
    if not isinstance(model, Pipeline):
        if any(isinstance(module, Pipeline) for module in model.modules()):
            raise Error("the model is a wrapper around a pipeline; give the pipeline itself")
        return Share(whole) if mpu is None else follow_mpu(mpu, whole), []
    if mpu is not None:
        with whole.together():
            if list_tensor_ranks(mpu) != model._grid.tensor.members:
                raise Error(
                    "the pipeline has other tensor-parallel ranks than mpu; give it mpu too"
                )
    ties = find_ties(model)
    return find_share(model, ties), ties


def choose_source(*candidates: Source | None) -> Source:
    given = [source for source in candidates if source is not None]
    if not given:
        raise Error("initialize needs config=: the path of a ds_config.json, or a dict")
    if any(source != given[0] for source in given):
        raise Error("give one of config, config_params and args.deepspeed_config: they differ")
    return given[0]


def _plan(roster: Roster, optimizer: Optimizer | None, config: Config, mesh: Mesh) -> Storage:
    dtypes = {name: param.dtype for name, param in roster.trained.items()}
    storage = plan_storage(config, not mesh.device.is_host, dtypes)
    if mesh.is_part or isinstance(roster.model, Pipeline):
        storage.fit_division(config, isinstance(roster.model, Pipeline))
    if optimizer and storage.is_on_disk and find_recipe(optimizer) is None:
        raise Error(
            f"{type(optimizer).__name__} runs its own step, so its state cannot be on disk; use "
            'one of the built-in rules, or set offload_optimizer.device to "cpu"'
        )
    if optimizer and config.settings.stage > 0 and find_recipe(optimizer) is None:
        device = torch.device("cpu") if storage.is_offloaded else mesh.device.torch_device
        require_elementwise(optimizer, device, config.settings.allows_untested_optimizer)
    return storage


def _describe_job(
    roster: Roster, optimizer: Optimizer | None, executor: Executor | None, mesh: Mesh
) -> Opening:
    opening = Opening(encode(mesh.device.torch_device.type), encode(mesh.backend))
    counts = [
        sum(param.numel() for param in params.values() if not roster.share.is_repeat(param))
        for params in (roster.trained, roster.others)
    ]
    opening.n_trained_elems, opening.n_untrained_elems = map(
        sum, zip(*gather(mesh, counts), strict=True)
    )
    opening.n_stages = roster.model.num_stages if isinstance(roster.model, Pipeline) else 0
    opening.n_cuts = mesh.whole.n_ranks // mesh.n_ranks // max(opening.n_stages, 1)
    if executor:
        opening.optimizer = encode(type(optimizer).__name__)
        opening.updater = encode(executor.updater.description)
        opening.n_buckets = len(executor.layout.buckets)
    return opening
