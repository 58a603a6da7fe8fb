"""A pipeline from a list of layers, in DeepSpeed's manner."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.nn import Module, ModuleDict

from muster.native.library import Error
from muster.pipeline.base import Pipeline
from muster.pipeline.grid import Grid


class LayerSpec:
    """A layer that only its own stage builds."""

    def __init__(self, typename: type[Module], *module_args: Any, **module_kwargs: Any) -> None:
        if not (isinstance(typename, type) and issubclass(typename, Module)):
            raise Error(f"a LayerSpec needs a class of torch.nn.Module, not {typename!r:.200}")
        self.typename = typename
        self.module_args = module_args
        self.module_kwargs = module_kwargs

    def build(self, log: bool = False) -> Module:
        return self.typename(*self.module_args, **self.module_kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.typename.__name__})"


class TiedLayerSpec(LayerSpec):
    """Layers of one key are one module, with all its parameters, on whatever stages they are."""

    def __init__(
        self,
        key: str,
        typename: type[Module],
        *module_args: Any,
        forward_fn: Callable[[Module, Any], Any] | None = None,
        tied_weight_attr: str | Sequence[str] = ("weight",),
        **module_kwargs: Any,
    ) -> None:
        super().__init__(typename, *module_args, **module_kwargs)
        self.key, self.forward_fn = key, forward_fn
        is_one = isinstance(tied_weight_attr, str)
        self.tied_weight_attr = [tied_weight_attr] if is_one else list(tied_weight_attr)


def _count_params(layer: Any) -> int:
    if isinstance(layer, LayerSpec):
        with torch.random.fork_rng(devices=[]):
            try:
                with torch.device("meta"):
                    layer = layer.build()
            except Exception:
                # It computes with its weights as it is built.
                layer = layer.build()
    return sum(p.numel() for p in layer.parameters()) if isinstance(layer, Module) else 0


def _name(layer: Any) -> str:
    kind = layer.typename if isinstance(layer, LayerSpec) else layer
    return str(getattr(kind, "__name__", type(kind).__name__))


def _weigh(layers: list[Any], method: str) -> list[int]:
    kind, _, pattern = str(method).partition(":")
    if kind.lower() == "uniform":
        return [1] * len(layers)
    if kind.lower() == "parameters":
        return list(map(_count_params, layers))
    if kind.lower() != "type":
        raise Error(f"partition_method is {method!r}; use parameters, uniform or type:REGEX")
    weights = [int(bool(re.search(pattern, _name(layer), re.IGNORECASE))) for layer in layers]
    if not any(weights):
        names = ", ".join(dict.fromkeys(map(_name, layers)))
        raise Error(f"partition_method {method!r} matches none of the layers: {names}")
    return weights


def _check(layers: list[Any]) -> None:
    for index, layer in enumerate(layers):
        if isinstance(layer, type) or not (isinstance(layer, LayerSpec) or callable(layer)):
            raise Error(f"layer {index} is {layer!r:.200}; use a module, a function or a LayerSpec")


class PipelineModule(Pipeline):
    """Each layer is called with the result of the one before. docs/pipelines.md has the rest."""

    def __init__(
        self,
        layers: Iterable[Any],
        num_stages: int | None = None,
        topology: Any = None,
        loss_fn: Callable[[Any, Any], Tensor] | None = None,
        seed_layers: bool = False,
        seed_fn: Callable[[int], object] | None = None,
        base_seed: int = 1234,
        partition_method: str = "parameters",
        activation_checkpoint_interval: int = 0,
        activation_checkpoint_func: Callable[..., Any] | None = None,
        checkpointable_layers: Sequence[str] | None = None,
        dynamic_shape: bool = True,
        *,
        chunks: int = 1,
        mpu: Any = None,
    ) -> None:
        super().__init__(num_stages, chunks, topology, mpu)
        self.loss_fn, self._topology = loss_fn, topology
        self.activation_checkpoint_interval = activation_checkpoint_interval
        self.activation_checkpoint_func = activation_checkpoint_func or self._recompute
        self.checkpointable_layers = checkpointable_layers
        self.tied_modules = ModuleDict()
        self.forward_funcs: list[Callable[..., Any]] = []
        whole, layers = self._grid.whole, list(layers)
        with whole.together():
            _check(layers)
            weights = _weigh(layers, partition_method)
        facts = (f"layer {i}\t{_name(x)} of weight {weights[i]}\n" for i, x in enumerate(layers))
        whole.require_same("".join(facts), "all must give the same layers")
        self._ranges = self._divide(weights)
        self.parts = [0, *(span.stop for span in self._ranges)]
        with whole.together():
            self._refuse_hidden_ties(layers)
            for index in (i for part in self._own_parts for i in self._ranges[part]):
                if seed_layers:
                    (seed_fn or torch.manual_seed)(base_seed + index)
                self.forward_funcs.append(self._build(index, layers[index]))
            self.to(whole.device.torch_device)
        self._positions = {
            index: position
            for position, index in enumerate(i for p in self._own_parts for i in self._ranges[p])
        }

    def _refuse_hidden_ties(self, layers: list[Any]) -> None:
        """Each stage would train its own copy."""
        firsts: dict[Tensor, tuple[int, int]] = {}
        for part, span in enumerate(self._ranges):
            for index in span:
                for param in (
                    layers[index].parameters() if isinstance(layers[index], Module) else ()
                ):
                    first, stage = firsts.setdefault(param, (index, part % self.num_stages))
                    if stage != part % self.num_stages and param.requires_grad:
                        raise Error(
                            f"layers {first} and {index} share a parameter, but are on different "
                            "stages; make them TiedLayerSpecs of one key"
                        )

    def _build(self, index: int, layer: Any) -> Any:
        if isinstance(layer, TiedLayerSpec):
            if layer.key not in self.tied_modules:
                self.tied_modules[layer.key] = layer.build()
            module = self.tied_modules[layer.key]
            return functools.partial(layer.forward_fn, module) if layer.forward_fn else module
        layer = layer.build() if isinstance(layer, LayerSpec) else layer
        if isinstance(layer, Module):
            self.add_module(str(index), layer)
        return layer

    @staticmethod
    def _recompute(function: Callable[..., Any], *inputs: Any) -> Any:
        return torch.utils.checkpoint.checkpoint(function, *inputs, use_reentrant=False)

    def mpu(self) -> Grid:
        return self._grid

    def topology(self) -> Any:
        return self._topology

    def forward(self, forward_input: Any) -> Any:
        """This stage's layers alone, which with one stage is the whole model."""
        for part in self._own_parts:
            forward_input = self._run_layers(part, forward_input)
        return forward_input

    def _run_layers(self, part: int, value: Any) -> Any:
        funcs = [self.forward_funcs[self._positions[index]] for index in self._ranges[part]]
        interval = self.activation_checkpoint_interval if torch.is_grad_enabled() else 0
        for start in range(0, len(funcs), interval or len(funcs)):
            segment = funcs[start : start + (interval or len(funcs))]
            is_tuple = isinstance(value, tuple)
            inputs = value if is_tuple else (value,)
            if interval and self._is_checkpointable(segment) and self._keeps_graph(inputs):
                call = functools.partial(_call_in_turn, segment, is_tuple)
                value = self.activation_checkpoint_func(call, *inputs)
            else:
                value = _call_in_turn(segment, False, value)
        return value

    def _keeps_graph(self, inputs: Sequence[Any]) -> bool:
        """A reentrant checkpoint gives its layers no gradients unless an input needs one."""
        return self.activation_checkpoint_func is self._recompute or any(
            isinstance(item, Tensor) and item.requires_grad for item in inputs
        )

    def _is_checkpointable(self, funcs: Sequence[Any]) -> bool:
        if self.checkpointable_layers is not None:
            return all(type(func).__name__ in self.checkpointable_layers for func in funcs)
        return any(
            isinstance(func, Module) and any(True for _ in func.parameters()) for func in funcs
        )

    def _run_part(self, part: int, received: Any, batch: Any) -> Any:
        return self._run_layers(part, received if part else _take(batch, 0))

    def _compute_loss(self, output: Any, batch: Any) -> Tensor:
        """Without a loss_fn, the last layer has."""
        loss: Tensor = self.loss_fn(output, _take(batch, 1)) if self.loss_fn else output
        return loss


def _call_in_turn(funcs: Sequence[Callable[..., Any]], is_tuple: bool, *inputs: Any) -> Any:
    value = inputs if is_tuple else inputs[0]
    for func in funcs:
        value = func(value)
    return value


def _take(batch: Any, index: int) -> Any:
    if not isinstance(batch, tuple | list) or len(batch) <= index:
        raise Error(f"a micro-batch must be (inputs, labels), not this {type(batch).__name__}")
    # A loader collates a tuple into a list.
    return tuple(batch[index]) if isinstance(batch[index], list) else batch[index]
