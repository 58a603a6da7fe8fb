"""A model's state under the names of its state dict, as it would be without torch.compile."""

import copy
import itertools
import re
import sys
from typing import Any

from torch import Tensor
from torch.nn import Module

from muster.checkpoint.talk import warn
from muster.checkpoint.values import is_dense
from muster.native.store import DTYPES
from muster.zero.holdings import Holdings

_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module)\.")


def plain_name(name: str) -> str:
    return _WRAPPERS.sub("", name)


class Names:
    """``params`` and ``buffers`` have each tensor once, and ``aliases`` leads from its other names
    to that one. ``extras`` is the rest of the state dict, under the model's own keys."""

    def __init__(self, model: Module, holdings: Holdings) -> None:
        self.params: dict[str, Tensor] = {}
        self.buffers: dict[str, Tensor] = {}
        self.aliases: dict[str, str] = {}
        self.extras: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._suffix = holdings.suffix
        named = itertools.chain(
            model.named_parameters(remove_duplicate=False),
            model.named_buffers(remove_duplicate=False),
        )
        by_name = {plain_name(name): tensor for name, tensor in named}
        by_id = {id(tensor): tensor for tensor in by_name.values()}
        param_ids = set(map(id, model.parameters()))
        for key, value in model.state_dict(keep_vars=True).items():
            # A hook may have renamed a tensor, or put a copy in its place.
            tensor = by_id.get(id(value), by_name.get(plain_name(key)))
            if tensor is not None and id(tensor) in param_ids:
                self._add(key, tensor, self.params)
            elif tensor is not None and is_dense(tensor) and tensor.dtype in DTYPES.values():
                self._add(key, tensor, self.buffers)
            else:
                self.extras[key] = value
        for name, param in (holdings.trained | holdings.others).items():
            if id(param) not in self._names:
                self._add(name, param, self.params)

    def _add(self, key: str, tensor: Tensor, table: dict[str, Tensor]) -> None:
        name = plain_name(key) + self._suffix
        if (first := self._names.setdefault(id(tensor), name)) == name:
            table[name] = tensor
        else:
            self.aliases[name] = first

    def of(self, tensor: Tensor) -> str:
        return self._names[id(tensor)]


def describe_pretrained(model: Module) -> dict[str, bytes]:
    """The files that from_pretrained wants beside the weights, for a model of transformers."""
    model = getattr(model, "_orig_mod", model)
    model = vars(model).get("_pretrained", model)  # of a pipeline
    library = sys.modules.get("transformers.modeling_utils")
    if library is None or not isinstance(model, library.PreTrainedModel):
        return {}
    try:
        config = copy.copy(model.config)
        config.architectures = [type(model).__name__]
        parts = {"config.json": config}
        if generation := getattr(model, "generation_config", None):
            parts["generation_config.json"] = generation
        return {name: part.to_json_string().encode() for name, part in parts.items()}
    except Exception as error:
        # No reason to lose the weights.
        warn(f"the checkpoint lacks the model's config, which an export needs: {error}")
        return {}
