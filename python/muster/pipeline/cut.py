"""Running some of a transformers model's blocks, through the model's own forward.

The other blocks have stand-ins, which pass their input on. The one before the first real block
returns what was received instead, and the one after the last leaves the forward. Parameters that
are elsewhere are placeholders: one NaN with strides of zero, so that any use of them would show.
survey.py finds out whether all this is sound for a model.
"""

import contextlib
import copy
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleList, Parameter

from muster.native.library import Error

# Given a block's index, its hidden state and its other arguments, it returns the block's result.
Visit = Callable[[int, Any, Any], Any]


def refuse(model: Module, cause: str) -> Error:
    return Error(f"{type(model).__name__} cannot be split: {cause}")


def make_placeholder(like: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    value = torch.nan if dtype.is_floating_point else 0
    return torch.full((), value, dtype=dtype, device=device).expand(like.shape)


def _place(model: Module, device: torch.device) -> None:
    """Placeholders for all parameters, with their ties."""
    made = {
        param: Parameter(make_placeholder(param, param.dtype, device), param.requires_grad)
        for param in model.parameters()
    }
    for module in model.modules():
        module._parameters.update(
            {name: made[param] for name, param in module._parameters.items() if param is not None}
        )


def _find_blocks(model: Any) -> ModuleList:
    count = getattr(model.config.get_text_config(decoder=True), "num_hidden_layers", None)
    lists: dict[str, ModuleList] = {}
    for name, module in model.named_modules():
        if isinstance(module, ModuleList) and not name.startswith(tuple(f"{n}." for n in lists)):
            lists[name] = module
    names = [name for name in lists if len(lists[name]) == count] or list(lists)
    if len(names) != 1:
        raise refuse(model, f"it needs one list of blocks, and has {', '.join(names) or 'none'}")
    return lists[names[0]]


class _Leave(BaseException):
    """No Exception, which the model's code might catch."""


class Cut:
    """It takes a model whose parameters are on the meta device, and leaves it placeholders."""

    def __init__(self, model: Any, device: torch.device) -> None:
        _place(model, device)
        self.model, self.blocks = model.to(device), _find_blocks(model)
        self.n_extras: int | None = None  # what follows the hidden state, if blocks return tuples
        self._visit: Visit | None = None
        self._stand_ins = list(map(self._make_stand_in, range(len(self.blocks))))

    def _make_stand_in(self, index: int) -> Module:
        """The model's loop may look at a block's class and attributes."""
        stand_in = copy.copy(self.blocks[index])
        hooks: dict[str, Any] = {k: OrderedDict() for k in vars(stand_in) if k.endswith("_hooks")}
        vars(stand_in).update(hooks, forward=functools.partial(self._stand_in, index))
        return stand_in

    def _stand_in(self, index: int, /, *args: Any, **kwargs: Any) -> Any:
        assert self._visit
        hidden = args[0] if args else kwargs.pop("hidden_states", None)
        return self._visit(index, hidden, (args[1:], kwargs))

    @contextlib.contextmanager
    def standing_in(self, real: range, visit: Visit) -> Iterator[None]:
        slots = self.blocks._modules
        blocks = dict(slots)
        slots.update({key: self._stand_ins[i] for i, key in enumerate(blocks) if i not in real})
        self._visit = visit
        try:
            yield
        finally:
            slots.update(blocks)
            self._visit = None

    def shape_result(self, hidden: Tensor, extra: Tensor) -> Any:
        return hidden if self.n_extras is None else (hidden, *[extra] * self.n_extras)

    def run(self, span: range, received: Tensor | None, inputs: dict[str, Any]) -> Any:
        """The hidden state after those blocks, or the model's output if they are its last."""
        visited: list[int] = []

        def visit(index: int, hidden: Any, _: Any) -> Any:
            visited.append(index)
            if index >= span.stop:
                raise _Leave(hidden)
            hidden = received if index == span.start - 1 else hidden
            return self.shape_result(hidden, hidden.new_zeros(()))

        try:
            with self.standing_in(span, visit):
                result = self.model(**inputs, return_dict=True)
        except _Leave as leave:
            result = leave.args[0]
        if visited != [*range(span.start), *range(len(self.blocks))[span.stop : span.stop + 1]]:
            raise refuse(self.model, "it has skipped a block; set its layerdrop to 0")
        return result
