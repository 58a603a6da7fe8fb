"""From a model as the user made it to one whose weights the engine holds."""

import torch
from torch.nn import Module, Parameter
from torch.nn.modules.batchnorm import _NormBase
from torch.optim import Optimizer

from muster.mesh import Mesh
from muster.model import Roster
from muster.native import kernels
from muster.native.config import Config
from muster.native.library import TYPES
from muster.native.plan import Layout, Storage
from muster.zero.blocks import Blocks
from muster.zero.executor import Executor
from muster.zero.fetcher import Fetcher
from muster.zero.portion import find_portion
from muster.zero.weights import Weights, take_values


def assemble(
    roster: Roster,
    blocks: Blocks,
    optimizer: Optimizer | None,
    config: Config,
    storage: Storage,
    mesh: Mesh,
) -> tuple[Executor | None, Fetcher | None]:
    def lay_out(params: dict[str, Parameter], dtype: torch.dtype) -> Weights:
        # The resident ones first, where they share slabs and are reduced last.
        params = dict(sorted(params.items(), key=lambda item: item[1] in blocks.of_param))
        sizes = [param.numel() for param in params.values()]
        layout = Layout(config, mesh.rank, sizes, blocks.number(params.values()))
        return Weights(params, layout, dtype, mesh, storage.offloads_weights)

    # Host memory is then what is short, and the disk is slower than any page fault.
    if storage.is_on_disk and mesh.device.is_host:
        kernels.keep_little_memory()
    _place(roster, blocks, storage, mesh)
    sets = [lay_out(roster.trained, storage.weight_dtype)] if optimizer else []
    frozen: dict[torch.dtype, dict[str, Parameter]] = {}
    for name, param in roster.others.items():
        if param in blocks.of_param:
            frozen.setdefault(_final_type(param, storage), {})[name] = param
    sets += [lay_out(params, dtype) for dtype, params in frozen.items()]
    fetcher = Fetcher(blocks, sets, bool(optimizer), config, mesh) if blocks.of_param else None
    if optimizer is None:
        return None, fetcher
    with mesh.together():
        executor = Executor(roster, sets[0], fetcher, optimizer, config, storage, mesh)
    return executor, fetcher


def _final_type(param: Parameter, storage: Storage) -> torch.dtype:
    # bitsandbytes may pack its 4-bit codes into a floating-point type.
    holds_numbers = param.dtype in (*TYPES, torch.float64) and not hasattr(param, "quant_state")
    is_cast = storage.casts_model and holds_numbers
    return storage.weight_dtype if is_cast else param.dtype


def _place(roster: Roster, blocks: Blocks, storage: Storage, mesh: Mesh) -> None:
    """Casts and moves all but what is to be sharded, which may not fit. Buffers keep their type,
    bar running statistics."""
    device, params = mesh.device.torch_device, [*roster.trained.values(), *roster.others.values()]
    for portion in filter(None, map(find_portion, params)):
        portion.keeper.retire()
    kept = [param for param in params if param not in blocks.of_param]
    for param in kept:
        data = take_values(param)
        if (dtype := _final_type(param, storage)) is not data.dtype:
            param.data = data.to(device, dtype)
    for module in roster.model.modules():
        _place_buffers(module, storage, device)
    if not blocks.of_param:
        roster.model.to(device)
    # The trained ones are shared later, a slab at a time.
    for param in roster.others.values():
        if param not in blocks.of_param:
            param.data = param.data.to(device)
            mesh.broadcast(param.data)


def _place_buffers(module: Module, storage: Storage, device: torch.device) -> None:
    # torch refuses running statistics of another type than their weights.
    casts = storage.casts_model and isinstance(module, _NormBase)
    for name, buffer in module._buffers.items():
        if buffer is not None:
            dtype = storage.weight_dtype if casts and buffer.is_floating_point() else None
            module._buffers[name] = buffer.to(device, dtype)
