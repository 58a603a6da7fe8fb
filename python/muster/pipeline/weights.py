"""Reading some of a model's tensors from its safetensors files. Nothing is mapped, and little is
held beside the tensors themselves."""

import copy
import ctypes
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from muster.native.library import Error
from muster.native.model import Stored
from muster.native.store import DTYPES

_PIECE_BYTES = 4 << 20


class _Recipe(NamedTuple):
    converter: Any  # of transformers, or None for a tensor that is stored as it is used
    sources: dict[str | None, list[Stored]]  # by the converter's patterns


def _read_pieces(stored: Stored) -> Iterator[Tensor]:
    """Each is overwritten by the next."""
    if stored.dtype not in DTYPES:
        raise Error(f"{stored.name!r} in {stored.path!r} is {stored.dtype}, which torch lacks")
    dtype, n_elems = DTYPES[stored.dtype], math.prod(stored.shape)
    step = _PIECE_BYTES // dtype.itemsize
    room = torch.empty(min(step, n_elems), dtype=dtype, device="cpu")
    with open(stored.path, "rb") as file:
        file.seek(stored.offset)
        for start in range(0, n_elems, step):
            piece = room[: n_elems - start]
            memory = (ctypes.c_char * piece.nbytes).from_address(piece.data_ptr())
            if file.readinto(memory) != piece.nbytes:
                raise Error(f"{stored.path!r} was cut short while it was read")
            yield piece


def _require_shape(name: str, found: Any, target: Tensor) -> None:
    if list(found) != list(target.shape):
        raise Error(
            f"the weight {name!r} is {list(found)} in the files, but config.json makes it "
            f"{list(target.shape)}"
        )


def _read(stored: Stored, target: Tensor) -> Tensor:
    _require_shape(stored.name, stored.shape, target)
    if target.is_floating_point() and stored.dtype not in ("F64", "F32", "BF16", "F16"):
        raise Error(f"the weight {stored.name!r} is quantised, as {stored.dtype}; use plain ones")
    flat = target.view(-1)
    for piece in _read_pieces(stored):
        flat[: len(piece)].copy_(piece)
        flat = flat[len(piece) :]
    return target


def _find_recipes(model: Any, state: dict[str, Tensor], stored: list[Stored]) -> dict[str, _Recipe]:
    """By the model's names. transformers knows how those in files differ."""
    from transformers import conversion_mapping
    from transformers import core_model_loading as loading

    rules = conversion_mapping.get_model_conversion_mapping(model)
    renamings: list[Any] = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
    converters: list[Any] = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]
    by_pattern = {pattern: rule for rule in converters for pattern in rule.source_patterns}
    recipes: dict[str, _Recipe] = {}
    for item in sorted(stored, key=lambda item: loading.dot_natural_key(item.name)):
        name, pattern = loading.rename_source_key(
            item.name, renamings, converters, model.base_model_prefix, state
        )
        if name not in state:
            name, pattern = item.name, None
        recipe = recipes.setdefault(name, _Recipe(by_pattern.get(pattern), {}))
        recipe.sources.setdefault(pattern, []).append(item)
    return recipes


def _find_places(recipe: _Recipe, target: Tensor) -> list[tuple[Stored, Tensor]] | None:
    """For a tensor that is only its sources in a row, as a mixture's experts are: where each goes.
    The converter would hold all of them twice."""
    steps = [(type(op).__name__, getattr(op, "dim", None)) for op in recipe.converter.operations]
    if steps not in ([("MergeModulelist", 0)], [("MergeModulelist", 0), ("Concatenate", 1)]):
        return None
    columns = [recipe.sources.get(pattern, []) for pattern in recipe.converter.source_patterns]
    if any(len(column) != len(target) for column in columns):
        raise Error(
            f"the files have {min(map(len, columns))} of the {len(target)} weights like "
            f"{next(filter(None, columns))[0].name!r}"
        )
    slabs = target.split([column[0].shape[0] for column in columns], 1)
    return [
        place
        for column, slab in zip(columns, slabs, strict=True)
        for place in zip(column, slab, strict=True)
    ]


def _convert(model: Any, name: str, recipe: _Recipe, targets: dict[str, Tensor]) -> list[str]:
    """Returns the names that it has filled."""
    if places := _find_places(recipe, targets[name]):
        for item, place in places:
            _read(item, place)
        return [name]

    def fetch(item: Stored) -> Tensor:
        return _read(item, targets[name].new_empty(item.shape, device="cpu"))

    converter = copy.deepcopy(recipe.converter)
    for pattern, items in recipe.sources.items():
        for item in items:
            converter.add_tensor(name, item.name, pattern, functools.partial(fetch, item))
    made = converter.convert(name, model=model, config=model.config)
    for key, value in made.items():
        tensor = value[0] if isinstance(value, list) else value
        _require_shape(key, tensor.shape, targets[key])
        targets[key].copy_(tensor)
    return list(made)


def _require_equal(first: Stored, other: Stored, target: Tensor) -> None:
    _require_shape(other.name, other.shape, target)
    flat = target.view(-1)
    for piece in _read_pieces(other):
        if not torch.equal(flat[: len(piece)], piece.to(flat)):
            raise Error(
                f"config.json ties {other.name!r} to {first.name!r}, but they differ in the files; "
                "set tie_word_embeddings to false there"
            )
        flat = flat[len(piece) :]


def load(model: Any, stored: list[Stored], own: dict[str, Tensor]) -> None:
    """Fills ``own``, a part of the model's state dict, in which a tied tensor has all its names."""
    recipes = _find_recipes(model, model.state_dict(keep_vars=True), stored)
    targets = {name: tensor.detach() for name, tensor in own.items()}
    filled: dict[Tensor, Stored] = {}
    for name in filter(recipes.__contains__, own):
        recipe = recipes[name]
        first = next(iter(recipe.sources.values()))[0]
        if recipe.converter:
            filled |= {own[key]: first for key in _convert(model, name, recipe, targets)}
        elif own[name] in filled:
            _require_equal(filled[own[name]], first, targets[name])
        else:
            _read(first, targets[name])
            filled[own[name]] = first
    if missing := [name for name, tensor in own.items() if tensor not in filled]:
        more = f", and {len(missing) - 1} more of this stage's" if missing[1:] else ""
        raise Error(f"the model's files lack the weight {missing[0]!r}{more}")
