"""``deepspeed.utils.zero_to_fp32``, for muster's checkpoints and for DeepSpeed's.

Clients torch.load the files that these functions name. Where a checkpoint has no such file, or one
that needs DeepSpeed's classes, they get a small one with what they look for, which is removed when
the program ends. The checkpoint is left alone.
"""

import functools
import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from muster.checkpoint.folders import resolve_folder
from muster.checkpoint.imported.files import Files, open_tag
from muster.checkpoint.plain import SavedModel, opening_model, replace_file
from muster.checkpoint.values import unpack
from muster.native.library import Error
from muster.native.store import Checkpoint, Entry, Folder, Role

__all__ = [
    "convert_zero_checkpoint_to_fp32_state_dict",
    "get_fp32_state_dict_from_zero_checkpoint",
    "get_model_state_file",
    "get_model_state_files",
    "get_optim_files",
    "load_state_dict_from_zero_checkpoint",
    "parse_optim_states",
]

_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?)\s*(?:([KMGT])(I?))?B?\s*", re.IGNORECASE)


class _Unread:
    """A tensor of the checkpoint, which ``contiguous`` reads."""

    def __init__(self, model: SavedModel, entry: Entry) -> None:
        self.shape = torch.Size(entry.shape)
        self.dtype = torch.float32 if entry.dtype.is_floating_point else entry.dtype
        self.contiguous = lambda: model.read(entry).to(self.dtype)


def _list_unread(folder: Folder, tag: object, omits_frozen: bool) -> dict[str, Any]:
    with opening_model(folder, None if tag is None else str(tag), False) as model:
        entries = (e for e in model.entries if not (omits_frozen and e.role is Role.FROZEN))
        state: dict[str, Any] = {entry.name: _Unread(model, entry) for entry in entries}
    state |= {alias: state[name] for alias, name in model.aliases.items() if name in state}
    return state | model.take_extras()


def _read(state: dict[str, Any], shares: bool = True) -> dict[str, Any]:
    read: Any = (functools.cache if shares else lambda f: f)(lambda unread: unread.contiguous())
    return {k: read(value) if isinstance(value, _Unread) else value for k, value in state.items()}


def get_fp32_state_dict_from_zero_checkpoint(
    checkpoint_dir: Folder,
    tag: object = None,
    exclude_frozen_parameters: bool = False,
    lazy_mode: bool = False,
) -> dict[str, Any]:
    state = _list_unread(checkpoint_dir, tag, exclude_frozen_parameters)
    return state if lazy_mode else _read(state)


def load_state_dict_from_zero_checkpoint(
    model: torch.nn.Module, checkpoint_dir: Folder, tag: object = None
) -> torch.nn.Module:
    state = get_fp32_state_dict_from_zero_checkpoint(checkpoint_dir, tag)
    model.cpu().load_state_dict(state, strict=False)
    return model


def _parse_size(size: int | str | None) -> float:
    if size is None:
        return float("inf")
    if not (found := _SIZE.fullmatch(str(size))):
        raise Error(f"max_shard_size is {size!r}; use a number of bytes, or a size such as '5GB'")
    power = "BKMGT".index((found[2] or "B").upper())
    return float(found[1]) * float((1024 if found[3] else 1000) ** power)


def _count_bytes(value: Any) -> int:
    return value.shape.numel() * value.dtype.itemsize if isinstance(value, _Unread | Tensor) else 0


def _divide(state: dict[str, Any], max_bytes: float) -> Iterator[dict[str, Any]]:
    part: dict[str, Any] = {}
    n_bytes = 0
    for name, value in state.items():
        if part and n_bytes + _count_bytes(value) > max_bytes:
            yield part
            part, n_bytes = {}, 0
        part[name] = value
        n_bytes += _count_bytes(value)
    yield part


def convert_zero_checkpoint_to_fp32_state_dict(
    checkpoint_dir: Folder,
    output_dir: Folder,
    max_shard_size: int | str | None = "5GB",
    safe_serialization: bool = False,
    tag: object = None,
    exclude_frozen_parameters: bool = False,
) -> None:
    """Writes the files that from_pretrained reads, with one of them in memory at a time."""
    state = _list_unread(checkpoint_dir, tag, exclude_frozen_parameters)
    parts = list(_divide(state, _parse_size(max_shard_size)))
    stem, suffix = ("model", "safetensors") if safe_serialization else ("pytorch_model", "bin")
    (folder := Path(resolve_folder(output_dir))).mkdir(parents=True, exist_ok=True)
    homes: dict[str, str] = {}
    for number, part in enumerate(parts, 1):
        name = f"{stem}{f'-{number:05}-of-{len(parts):05}' if len(parts) > 1 else ''}.{suffix}"
        homes |= dict.fromkeys(part, name)
        if safe_serialization:
            from safetensors.torch import save_file

            save_file(_read(part, shares=False), folder / name, {"format": "pt"})
        else:
            replace_file(folder / name, _read(part))
    index = folder / f"{stem}.{suffix}.index.json"
    if len(parts) > 1:
        metadata = {"total_size": sum(map(_count_bytes, state.values()))}
        index.write_text(json.dumps({"metadata": metadata, "weight_map": homes}, indent=2) + "\n")
    # Of an earlier conversion, which a reader might take for this one.
    (folder / f"{stem}.{suffix}" if len(parts) > 1 else index).unlink(missing_ok=True)


def _open(tag_folder: Folder) -> Checkpoint | Files:
    if not os.path.isdir(path := resolve_folder(tag_folder)):
        raise FileNotFoundError(f"there is no folder {path}")
    return open_tag(path, allows_pickle=False)


@functools.cache
def _make_home() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="muster-")


def _write_summaries(names: Sequence[str], content: dict[str, Any]) -> list[str]:
    folder = tempfile.mkdtemp(dir=_make_home().name)
    first, *others = paths = [os.path.join(folder, name) for name in names]
    torch.save(content, first)
    for path in others:
        os.symlink(first, path)
    return paths


def _read_record(checkpoint: Checkpoint, name: str) -> Any:
    entry = checkpoint.get(Role.STATE, name)
    return unpack(checkpoint.read_bytes(entry), name, allows_pickle=False) if entry else None


def get_model_state_file(checkpoint_dir: Folder, zero_stage: int) -> str:
    """A file with the counters and rank 0's client state, at whatever stage they were saved."""
    if isinstance(checkpoint := _open(checkpoint_dir), Files):
        return checkpoint.locate_model(0)
    ledger = _read_record(checkpoint, "progress")["ledger"]
    content = {
        "global_steps": ledger["n_updates"],
        "global_samples": ledger["n_samples"],
        "skipped_steps": ledger["n_skipped"],
        "dp_world_size": checkpoint.n_ranks,
        "mp_world_size": 1,
        **_read_record(checkpoint, "client_state"),
    }
    return _write_summaries(["mp_rank_00_model_states.pt"], content)[0]


def get_model_state_files(checkpoint_dir: Folder) -> list[str]:
    if isinstance(files := _open(checkpoint_dir), Files) and files.is_striped:
        return list(map(files.locate_model, range(files.n_ranks)))
    return [get_model_state_file(checkpoint_dir, 2)]


def get_optim_files(checkpoint_dir: Folder) -> list[str]:
    """A file for each rank, with the stage and the number of ranks, and no tensor."""
    checkpoint = _open(checkpoint_dir)
    facts = {"zero_stage": checkpoint.stage, "partition_count": checkpoint.n_ranks}
    names = [f"zero_pp_rank_{r}_mp_rank_00_optim_states.pt" for r in range(checkpoint.n_ranks)]
    return _write_summaries(names, {"optimizer_state_dict": facts})


class _NoPartitions:
    def __getitem__(self, _: object) -> NoReturn:
        raise Error(
            "muster is standing in for DeepSpeed, and this checkpoint has no flat partitions; "
            "use get_fp32_state_dict_from_zero_checkpoint"
        )


def parse_optim_states(files: Sequence[str], ds_checkpoint_dir: Folder) -> tuple[int, int, Any]:
    """The stage, the number of ranks, and each rank's fp32 partitions where DeepSpeed saved any."""
    checkpoint = _open(ds_checkpoint_dir)
    partitions: Any = _NoPartitions()
    if isinstance(checkpoint, Files) and checkpoint.is_partitioned:
        partitions = [checkpoint.optimizer(rank).masters for rank in range(checkpoint.n_ranks)]
    return checkpoint.stage, checkpoint.n_ranks, partitions
