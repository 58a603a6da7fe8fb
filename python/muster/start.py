"""``muster.initialize``: from a model and a configuration to an engine."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from muster import mesh as meshes
from muster.budget import require_room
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
from muster.progress import Progress, open_report_file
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
    _kind: type[Engine] = Engine,
) -> tuple[Engine, Optimizer | None, DataLoader[Any] | None, Any]:
    """Returns ``(engine, optimizer, loader, scheduler)``. Every rank calls it, and a mistake on
    any rank is raised on all. docs/engine.md describes the arguments, which are DeepSpeed's."""
    if not isinstance(model, torch.nn.Module) or isinstance(model, Engine):
        raise Error(f"initialize needs model=, a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        raise Error("the model is wrapped in DistributedDataParallel; give its .module instead")
    if mpu is not None or mesh_param is not None:
        raise Error("mpu and mesh_param are for model parallelism, which muster does not have")
    mesh = meshes.join(model.parameters(), dist_init_required is not False, distributed_port)

    with mesh.together():
        source = choose_source(config, config_params, getattr(args, "deepspeed_config", None))
        checked = Config.load(source, mesh.n_ranks, stands_in=_kind is not Engine)
        settings = checked.settings
        optimizer = build_optimizer(optimizer, model, model_parameters, settings)
        scheduler = build_scheduler(lr_scheduler, optimizer, checked)
        roster = Roster(model, optimizer)
        loader = None
        if training_data is not None:
            loader = build_loader(training_data, collate_fn, settings, mesh)
        report_file = open_report_file(settings.report_file if mesh.rank == 0 else None)
    mesh.require_same(checked.describe() + describe_optimizer(optimizer) + roster.describe())
    with mesh.together():
        storage = _plan(roster, optimizer, checked, mesh)
        blocks = Blocks(model, checked, storage)
        warnings = [*settings.warnings.splitlines(), *roster.list_warnings()]
    mesh.require_same("".join(f"module {name!r}\ta leaf\n" for name in blocks.leaves))
    if mesh.rank == 0:
        for warning in warnings:
            print(f"muster: warning: {warning}", file=sys.stderr)

    require_room(roster, blocks.leaves, optimizer, checked, storage, mesh)
    executor, fetcher = assemble(roster, blocks, optimizer, checked, storage, mesh)
    with mesh.together():
        monitor = Monitor(checked, mesh.rank == 0)
        opening = _describe_job(roster, optimizer, executor, mesh).report(checked, storage)
    if mesh.rank == 0:
        print(opening, end="", flush=True)
    ledger = Ledger(checked)
    progress = Progress(ledger, mesh.device, mesh.rank == 0, report_file, monitor)
    holdings = Holdings(roster, executor, fetcher, mesh)
    parts = mesh, ledger, progress, executor, holdings, storage.weight_dtype
    engine = _kind(model, optimizer, scheduler, _parts=parts, _loader=loader)
    return engine, optimizer, loader, scheduler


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
    opening.n_trained_elems = sum(param.numel() for param in roster.trained.values())
    opening.n_untrained_elems = sum(param.numel() for param in roster.others.values())
    if executor:
        opening.optimizer = encode(type(optimizer).__name__)
        opening.updater = encode(executor.updater.description)
        opening.n_buckets = len(executor.layout.buckets)
    return opening
