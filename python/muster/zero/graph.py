"""What stage 3 asks of autograd: chiefly, at which nodes backward comes into a module's call."""

import bisect
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node as Node

# Nodes are numbered as they are made, in each thread.
next_number: Callable[[], int] = torch._C._autograd._get_sequence_nr  # type: ignore[attr-defined, unused-ignore]


def is_recording() -> bool:
    """Also in the forward of a torch.autograd.Function, which turns both of its modes off."""
    in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    return torch.is_grad_enabled() or in_function


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def call_at_end(function: Callable[[], None]) -> None:
    """Of the backward that is running, unless it raises."""
    torch.autograd.Variable._execution_engine.queue_callback(function)


def find_tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from find_tensors(item)
    elif dataclasses.is_dataclass(value):
        yield from find_tensors([getattr(value, f.name, None) for f in dataclasses.fields(value)])


def find_exits(outputs: list[Tensor], numbers: range) -> dict[Node, int]:
    """With their numbers. An input that is passed through is another call's. A view's base counts,
    since the view's own node drops out of the graph if the caller changes it in place."""
    tensors = [t for output in outputs for t in (output, output._base) if t is not None]
    nodes = {node: node._sequence_nr() for t in tensors if (node := t.grad_fn) is not None}
    return {node: number for node, number in nodes.items() if number in numbers}


def _walk(loss: Tensor) -> Iterator[Node]:
    pending = [loss.grad_fn] if loss.grad_fn else []
    seen = set(pending)
    while pending:
        yield (node := pending.pop())
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                pending.append(earlier)


def find_last_nodes(loss: Tensor, calls: list[tuple[range, int]]) -> Iterator[tuple[int, Node]]:
    """Given each call's numbers and site: the site, and the call's last node behind the loss."""
    nodes = sorted(_walk(loss), key=lambda node: node._sequence_nr())
    found = [node._sequence_nr() for node in nodes]
    for numbers, site in calls:
        index = bisect.bisect_left(found, numbers.stop) - 1
        if index >= 0 and found[index] in numbers:
            yield site, nodes[index]
