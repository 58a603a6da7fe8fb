"""The inputs of a language model, which every stage is given."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from muster.checkpoint.talk import digest
from muster.native.library import Error

Inputs = dict[str, Any]


def describe(inputs: Inputs) -> str:
    """In the form of src/engine/difference.h."""
    return "".join(
        f"{name}\t{list(value.shape)} with checksum {digest(value):014x}\n"
        if isinstance(value, Tensor)
        else f"{name}\t{value!r}\n"
        for name, value in sorted(inputs.items())
    )


def require_ids(inputs: Any) -> Tensor:
    if not isinstance(inputs, Mapping):
        raise Error(f"a micro-batch must be a dict with input_ids, not a {type(inputs).__name__}")
    ids = inputs.get("input_ids")
    if not isinstance(ids, Tensor):
        raise Error(f"input_ids is a {type(ids).__name__}; give a tensor of [prompts, tokens]")
    if ids.dim() != 2 or not ids.numel() or ids.dtype not in (torch.int32, torch.int64):
        raise Error(f"input_ids is {ids.dtype} {list(ids.shape)}; give integers, [prompts, tokens]")
    return ids


def check(inputs: Inputs, n_words: int, device: torch.device) -> Inputs:
    """Returns those that are given, on the device, with a row for each prompt."""
    ids = require_ids(inputs)
    if len(strays := ids[(ids < 0) | (ids >= n_words)]):
        raise Error(f"input_ids holds {int(strays[0])}, but the tokens are 0 to {n_words - 1}")
    given = {name: value for name, value in inputs.items() if value is not None}
    for name, value in given.items():
        found = list(value.shape) if isinstance(value, Tensor) else f"a {type(value).__name__}"
        if found not in (list(ids.shape), [1, ids.shape[1]]):
            raise Error(f"{name} is {found}; give a tensor like input_ids, {list(ids.shape)}")
    return {name: value.to(device).expand_as(ids).contiguous() for name, value in given.items()}


def split(inputs: Inputs, count: Any) -> list[Inputs]:
    """Into ``count`` micro-batches, or as many as there are prompts."""
    if type(count) is not int or count < 1:
        raise Error(f"micro_batches is {count!r}; use a whole number from 1")
    count = min(count, len(inputs["input_ids"]))
    pieces = zip(*(value.tensor_split(count) for value in inputs.values()), strict=True)
    return [dict(zip(inputs, piece, strict=True)) for piece in pieces]
