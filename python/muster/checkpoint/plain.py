"""Plain state dicts: from a checkpoint, and from a running engine to one file."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from muster.checkpoint import talk, unpickling
from muster.checkpoint.folders import resolve_folder
from muster.checkpoint.imported.files import Files, open_tag
from muster.checkpoint.imported.tensors import Tensors
from muster.checkpoint.names import Names, plain_name
from muster.checkpoint.values import unpack
from muster.native import store
from muster.native.library import Error
from muster.native.store import Folder, Role
from muster.zero.gathered import GatheredParameters

if TYPE_CHECKING:
    from muster.engine import Engine


def load_state_dict(
    dir: Folder,
    tag: str | None = None,
    dtype: torch.dtype | None = None,
    *,
    allow_pickle: bool = False,
) -> dict[str, Any]:
    """A checkpoint's model, on the CPU. Trained weights are fp32, unless ``dtype`` names a type for
    all floating-point weights. It needs no engine and no process group."""
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise Error(
            f"dtype is {dtype!r}; use a floating-point type such as torch.bfloat16, or None"
        )
    with opening_model(dir, tag, allow_pickle) as model:
        state = {}
        for entry in model.entries:
            casts = entry.role is not Role.BUFFER and entry.dtype.is_floating_point
            state[entry.name] = model.read(entry).to(dtype if casts and dtype else entry.dtype)
    state |= {alias: state[name] for alias, name in model.aliases.items()}
    return state | model.take_extras()


class SavedModel:
    """The state dict in a checkpoint of either kind. ``entries`` has each tensor once."""

    def __init__(self, path: str, allows_pickle: bool) -> None:
        opened = open_tag(path, allows_pickle)
        source = Tensors(opened) if isinstance(opened, Files) else opened
        roles = Role.WEIGHT, Role.FROZEN, Role.BUFFER
        self.entries = [entry for entry in source.entries if entry.role in roles]
        self.aliases = source.aliases
        self.read = source.read
        self.take_extras: Callable[[], dict[str, Any]] = dict
        place = f"extra_state of {path}"
        if isinstance(source, Tensors):
            self.take_extras = functools.partial(unpickling.take, source.extras, place)
        elif record := source.get(Role.STATE, "extra_state"):
            packed = source.read_bytes(record)
            self.take_extras = functools.partial(unpack, packed, place, allows_pickle)


@contextlib.contextmanager
def opening_model(dir: Folder, tag: str | None, allows_pickle: bool) -> Iterator[SavedModel]:
    """A refusal, also within the block, says which checkpoint would load."""
    folder = resolve_folder(dir)
    try:
        if path := store.find(folder, tag):
            yield SavedModel(path, allows_pickle)
            return
    except Error as error:
        raise Error(f"{error}; {store.advise(folder)}") from None
    raise Error(f"there is no checkpoint in {folder}")


def save_model(engine: "Engine", folder: Folder, filename: str, omits_frozen: bool) -> bool:
    mesh = engine._mesh
    with mesh.together():
        path = Path(resolve_folder(folder), filename)
    if engine.zero_optimization_stage() == 3 and not engine._settings.gathers_on_save:
        if mesh.rank == 0:
            talk.warn(
                f"{path} is not saved: at stage 3 that takes the whole model in rank 0's memory. "
                "Allow it with zero_optimization.stage3_gather_16bit_weights_on_model_save, or use "
                "save_checkpoint and `muster checkpoint export`"
            )
        return False
    with mesh.together():
        if path.suffix == ".safetensors":
            raise Error(f"{path} would be torch's format; `muster checkpoint export` writes that")
    state = gather_model(engine, omits_frozen)
    with mesh.together():
        if state is not None:
            replace_file(path, state)
    return True


def gather_model(engine: "Engine", omits_frozen: bool) -> dict[str, Any] | None:
    """The model's state dict on the host, for rank 0 alone. All ranks call it."""
    mesh = engine._mesh
    if mesh.is_part:
        raise Error("no rank has the whole model; use save_checkpoint, and export that")
    with mesh.together():
        names = Names(engine.module, engine._holdings)
    state: dict[str, Any] = {}
    for name, param in names.params.items():
        if param.requires_grad or not omits_frozen:
            with GatheredParameters(param):
                state[name] = param.detach().to("cpu", copy=True) if mesh.rank == 0 else None
    if mesh.rank > 0:
        return None
    state |= {name: buffer.detach().cpu() for name, buffer in names.buffers.items()}
    state |= {alias: state[name] for alias, name in names.aliases.items() if name in state}
    return state | {plain_name(key): value for key, value in names.extras.items()}


def replace_file(path: Path, state: dict[str, Any]) -> None:
    """So that a failure leaves the earlier file whole."""
    draft = path.with_name(f".{path.name}.unfinished")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except (OSError, RuntimeError) as error:
        # torch words a failed write as a riddle of its own, which has the cause as its context.
        raise Error(f"cannot write {path}: {error.__context__ or error}") from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()
