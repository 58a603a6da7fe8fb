"""Whether a model can be cut between its blocks, and which parameters each end of it needs.

Its forward runs once on placeholders, with a stand-in for every block. Autograd's graph then tells
what each block's arguments, and the logits, were made from.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from muster.pipeline.cut import Cut, refuse

_PLAIN = (bool, int, float, str, torch.dtype, torch.device, type(None))
_MOST_EXTRAS = 4


class Ends(NamedTuple):
    """Of the parameters outside the blocks. A tied one may be in both."""

    front: set[Tensor]
    back: set[Tensor]


class _Call(NamedTuple):
    block: int
    hidden: Any
    others: Any
    is_chained: bool  # its hidden state is the result before, untouched
    origin: Tensor  # the leaf of its result
    result: Tensor


class _Thrift(TorchFunctionMode):
    """A product would copy a placeholder out in full. This has the same shape and sources."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.nn.functional.linear or kwargs:
            return func(*args, **(kwargs or {}))
        x, weight, *biases = args
        return sum((bias for bias in biases if bias is not None), x[..., :1] * weight[:, 0])


def _find_sources(tensor: Tensor) -> set[Tensor]:
    seen: set[Any] = set()
    nodes: list[Any] = [tensor.view_as(tensor).grad_fn]
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += (source for source, _ in node.next_functions)
    return {node.variable for node in seen if hasattr(node, "variable")}


def _rehearse(cut: Cut, device: torch.device) -> tuple[list[_Call], Tensor]:
    calls: list[_Call] = []

    def visit(index: int, hidden: Any, others: Any) -> Any:
        is_chained = not calls or (hidden is calls[-1].result and not hidden._version)
        origin, extra = (
            hidden.new_full(shape, torch.nan).requires_grad_() for shape in (hidden.shape, ())
        )
        calls.append(_Call(index, hidden, others, is_chained, origin, origin.clone()))
        return cut.shape_result(calls[-1].result, extra)

    ids = torch.zeros((1, 3), dtype=torch.int64, device=device)
    with cut.standing_in(range(0), visit), _Thrift():
        output = cut.model(
            input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False, return_dict=True
        )
    return calls, output.logits


def _find_chain(cut: Cut, device: torch.device) -> tuple[list[_Call], Tensor]:
    """What blocks return shows only in what the model's loop accepts, so each form is tried."""
    cause, failure = "", None
    for cut.n_extras in (None, *range(_MOST_EXTRAS + 1)):
        try:
            calls, logits = _rehearse(cut, device)
        except Exception as error:
            failure = failure or error
            continue
        if [call.block for call in calls] != list(range(len(cut.blocks))):
            raise refuse(cut.model, "it does not call each of its blocks once, in order")
        if all(call.is_chained for call in calls):
            return calls, logits
        cause = "it changes the hidden state between its blocks"
    cause = cause or f"its forward needs more of a block than a hidden state ({failure!r})"
    raise refuse(cut.model, cause) from failure


def _list_faults(value: Any) -> Iterator[str]:
    """Of an argument that every stage must be able to make for itself."""
    if isinstance(value, Tensor):
        if value.requires_grad or value.isnan().any():
            yield "comes from weights or from another block, as per-layer inputs do"
    elif isinstance(value, tuple | list | Mapping):
        items = list(value.values() if isinstance(value, Mapping) else value)
        if not items and not isinstance(value, tuple):
            yield f"is a {type(value).__name__} in which blocks can share state"
        for item in items:
            yield from _list_faults(item)
    elif not isinstance(value, _PLAIN) and type(value).__name__ != "BlockMask":
        yield f"is a {type(value).__name__} in which blocks can share state"


def _require_apart(cut: Cut, calls: list[_Call], ends: Ends) -> None:
    model = cut.model
    for call in calls:
        args, kwargs = call.others
        for name, value in (*enumerate(args, 2), *kwargs.items()):
            for fault in _list_faults(value):
                raise refuse(model, f"argument {name} of block {call.block} {fault}")
    names = {id(param): name for name, param in model.named_parameters()}
    users = dict.fromkeys(ends.front | ends.back, "the code around the blocks")
    if not all(id(source) in names for source in users):
        raise refuse(model, "its logits take more from its blocks than the last one's result")
    for index, block in enumerate(cut.blocks):
        for param in block.parameters():
            if param in users:
                raise refuse(model, f"{users[param]} and block {index} share {names[id(param)]}")
            users[param] = f"block {index}"


def survey(cut: Cut, device: torch.device) -> Ends:
    """It also sets ``cut.n_extras``. Parameters that text does not use go to the front."""
    params = list(cut.model.parameters())
    frozen = [param for param in params if param.is_floating_point() and not param.requires_grad]
    for param in frozen:
        param.requires_grad_(True)
    with torch.enable_grad():
        calls, logits = _find_chain(cut, device)
        ends = Ends(_find_sources(calls[0].hidden), _find_sources(logits) - {calls[-1].origin})
    for param in frozen:
        param.requires_grad_(False)
    _require_apart(cut, calls, ends)
    ends.front.update(set(params) - ends.back - set(cut.blocks.parameters()))
    return ends
