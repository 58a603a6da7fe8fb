"""The update rules in torch's fused and foreach operators, for memory that C cannot reach."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from muster.native.kernels import Flag, Group, Rule, Span
from muster.native.library import Error

Tensors = Sequence[Tensor]


class _Lists(NamedTuple):
    """The spans of one group, by column."""

    indices: list[int]
    weights: list[Tensor]
    grads: list[Tensor]
    state: list[list[Tensor]]
    can_fuse: bool


def _check(span: Span) -> None:
    weights = span.weights
    if not weights.is_floating_point():
        raise Error(f"a parameter is {weights.dtype}; muster's optimizers take real numbers only")
    for tensor in (span.grads, *span.state):
        if tensor.layout is not torch.strided:
            raise Error("a gradient is sparse; muster's optimizers take dense ones only")
        if tensor.shape != weights.shape or tensor.device != weights.device:
            raise Error(
                f"a parameter of shape {tuple(weights.shape)} on {weights.device} has a gradient "
                f"or state of shape {tuple(tensor.shape)} on {tensor.device}"
            )


def _can_fuse(span: Span) -> bool:
    has_operator = span.weights.is_cuda or (span.weights.is_cpu and torch.__version__ >= "2.4")
    tensors = (span.weights, span.grads, *span.state)
    return has_operator and all(t.dtype is torch.float32 and t.is_contiguous() for t in tensors)


class DeviceSpans:
    """As HostSpans, for spans of one device and type whose gradients need no scaling."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        members = defaultdict(list)
        for index, span in enumerate(spans):
            _check(span)
            members[span.group].append(index)
        self._lists = {
            group: _Lists(
                indices,
                [spans[i].weights for i in indices],
                [spans[i].grads for i in indices],
                [list(column) for column in zip(*(spans[i].state for i in indices), strict=True)],
                all(_can_fuse(spans[i]) for i in indices),
            )
            for group, indices in members.items()
        }

    def _each(self, groups: Sequence[Group]) -> Iterator[tuple[Group, _Lists]]:
        return ((groups[group], lists) for group, lists in self._lists.items())

    def step(self, groups: Sequence[Group]) -> None:
        if groups[0].rule == Rule.LAMB:
            self.lamb_apply(groups, self.lamb_measure(groups))
            return
        for group, lists in self._each(groups):
            _RULES[group.rule](group, lists)

    def lamb_measure(self, groups: Sequence[Group]) -> list[float]:
        sums = [0.0] * (2 * len(self.spans))
        for group, lists in self._each(groups):
            _update_moments(group, lists, _gradients(group, lists, adds_decay=False))
            pairs = zip(lists.weights, _lamb_directions(group, lists), strict=True)
            norms = torch.stack([wide_norm(tensor) for pair in pairs for tensor in pair]).view(
                -1, 2
            )
            for index, pair in zip(lists.indices, norms.tolist(), strict=True):
                sums[2 * index : 2 * index + 2] = (norm * norm for norm in pair)
        return sums

    def lamb_apply(self, groups: Sequence[Group], sums: Sequence[float]) -> None:
        for group, lists in self._each(groups):
            first, second = _bias_corrections(group)
            rate = group.lr * math.sqrt(second) / first
            steps = [-rate * _trust(group, *sums[2 * i : 2 * i + 2]) for i in lists.indices]
            directions = _lamb_directions(group, lists)
            torch._foreach_mul_(directions, steps)
            torch._foreach_add_(lists.weights, directions)


def wide_norm(tensor: Tensor) -> Tensor:
    """In fp32 at the least, since the norm of 16-bit values can overflow their type."""
    dtype = torch.promote_types(tensor.dtype, torch.float32)
    norm: Tensor = torch.linalg.vector_norm(tensor, dtype=dtype)
    return norm


def _gradients(group: Group, lists: _Lists, adds_decay: bool) -> list[Tensor]:
    """Never changes the caller's gradients."""
    grads: Tensors = lists.grads
    if group.flags & Flag.MAXIMIZE:
        grads = torch._foreach_neg(lists.grads)
    if adds_decay and group.weight_decay:
        grads = torch._foreach_add(list(grads), lists.weights, alpha=group.weight_decay)
    return list(grads)


def _shrink(group: Group, lists: _Lists) -> None:
    if group.weight_decay:
        torch._foreach_mul_(lists.weights, 1 - group.lr * group.weight_decay)


def _bias_corrections(group: Group) -> tuple[float, float]:
    if group.flags & Flag.NO_BIAS_CORRECTION:
        return 1.0, 1.0
    return 1 - group.beta1**group.step, 1 - group.beta2**group.step


def _update_moments(group: Group, lists: _Lists, grads: list[Tensor]) -> None:
    means, squares = lists.state
    torch._foreach_lerp_(means, grads, 1 - group.beta1)
    torch._foreach_mul_(squares, group.beta2)
    torch._foreach_addcmul_(squares, grads, grads, 1 - group.beta2)


def _roots(squares: list[Tensor], eps: float, correction: float = 1.0) -> list[Tensor]:
    roots = list(torch._foreach_sqrt(squares))
    if correction != 1:
        torch._foreach_div_(roots, math.sqrt(correction))
    torch._foreach_add_(roots, eps)
    return roots


def _fused_adam(group: Group, lists: _Lists) -> None:
    step = torch.full((), group.step, dtype=torch.float32, device=lists.weights[0].device)
    operator = torch._fused_adamw_ if group.flags & Flag.DECOUPLED_DECAY else torch._fused_adam_
    operator(
        lists.weights,
        lists.grads,
        lists.state[0],
        lists.state[1],
        [],
        [step] * len(lists.weights),
        lr=float(group.lr),
        beta1=group.beta1,
        beta2=group.beta2,
        weight_decay=group.weight_decay,
        eps=group.eps,
        amsgrad=False,
        maximize=bool(group.flags & Flag.MAXIMIZE),
    )


def _adam(group: Group, lists: _Lists) -> None:
    if lists.can_fuse and not group.flags & Flag.NO_BIAS_CORRECTION:
        _fused_adam(group, lists)
        return
    is_decoupled = bool(group.flags & Flag.DECOUPLED_DECAY)
    _update_moments(group, lists, _gradients(group, lists, adds_decay=not is_decoupled))
    if is_decoupled:
        _shrink(group, lists)
    first, second = _bias_corrections(group)
    roots = _roots(lists.state[1], group.eps, second)
    torch._foreach_addcdiv_(lists.weights, lists.state[0], roots, -group.lr / first)


def _adagrad(group: Group, lists: _Lists) -> None:
    grads = _gradients(group, lists, adds_decay=True)
    torch._foreach_addcmul_(lists.state[0], grads, grads)
    rate = group.lr / (1 + (group.step - 1) * group.lr_decay)
    torch._foreach_addcdiv_(lists.weights, grads, _roots(lists.state[0], group.eps), -rate)


def _lion(group: Group, lists: _Lists) -> None:
    grads = _gradients(group, lists, adds_decay=False)
    directions = torch._foreach_lerp(lists.state[0], grads, 1 - group.beta1)
    torch._foreach_sign_(directions)
    _shrink(group, lists)
    torch._foreach_add_(lists.weights, directions, alpha=-group.lr)
    torch._foreach_lerp_(lists.state[0], grads, 1 - group.beta2)


def _sgd(group: Group, lists: _Lists) -> None:
    grads = _gradients(group, lists, adds_decay=True)
    if group.momentum:
        buffers = lists.state[0]
        torch._foreach_mul_(buffers, group.momentum)
        torch._foreach_add_(buffers, grads, alpha=1 if group.step == 1 else 1 - group.dampening)
        if group.flags & Flag.NESTEROV:
            buffers = list(torch._foreach_add(grads, buffers, alpha=group.momentum))
        grads = buffers
    torch._foreach_add_(lists.weights, grads, alpha=-group.lr)


def _lamb_directions(group: Group, lists: _Lists) -> list[Tensor]:
    roots = _roots(lists.state[1], group.eps)
    # Where eps is 0 in the tensor's type, 0 / 0 would reach every element through the norm.
    if group.eps < torch.finfo(roots[0].dtype).tiny:
        roots = [root.masked_fill_(root == 0, math.inf) for root in roots]
    directions = list(torch._foreach_div(lists.state[0], roots))
    if group.weight_decay:
        torch._foreach_add_(directions, lists.weights, alpha=group.weight_decay)
    return directions


def _trust(group: Group, weight_squares: float, update_squares: float) -> float:
    if not weight_squares or not update_squares:
        return 1.0
    ratio = math.sqrt(weight_squares / update_squares)
    return float(min(max(ratio, group.min_trust), group.max_trust))


_RULES = {Rule.ADAM: _adam, Rule.ADAGRAD: _adagrad, Rule.LION: _lion, Rule.SGD: _sgd}
