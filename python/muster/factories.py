"""The optimizer and the scheduler: the user's object or factory, or else the configuration's."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

import torch
from torch.optim import Optimizer

from muster import optim
from muster.native.config import Config, Settings
from muster.native.library import Error
from muster.schedule import Schedule
from muster.zero.handover import is_handed_over

_OWN_SCHEDULES = "WarmupLR, WarmupDecayLR, WarmupCosineLR, OneCycle, LRRangeTest"


def _construct(home: ModuleType, name: str, place: str, first: Any, arguments: Any) -> Any:
    classes = {key.lower(): kind for key, kind in vars(home).items() if isinstance(kind, type)}
    if name.lower() not in classes:
        own = _OWN_SCHEDULES if home is torch.optim.lr_scheduler else ", ".join(optim.__all__)
        raise Error(f"{place}: the type is {name!r}; use {own}, or a class of {home.__name__}")
    try:
        return classes[name.lower()](first, **arguments)
    except (TypeError, ValueError, KeyError) as error:
        raise Error(f"{place}: {home.__name__}.{name} refuses its params: {error}") from None


def _list_groups(model_parameters: Iterable[Any], is_part: bool) -> list[Any]:
    """Generators are run once, here. Empty groups go, as in DeepSpeed, unless another stage may
    have parameters in them."""
    if isinstance(model_parameters, torch.Tensor | set):
        raise Error("model_parameters must be an ordered collection of parameters, or of groups")
    items = []
    for item in model_parameters:
        if isinstance(item, dict) and not isinstance(item["params"], torch.Tensor):
            item = {**item, "params": list(item["params"])}
            if not item["params"] and not is_part:
                continue
        items.append(item)
    if not items and is_part:
        raise Error("this stage has nothing to train; divide the layers otherwise")
    if not items:
        raise Error("there is nothing to train: model_parameters is empty, or a spent generator")
    return items


def build_optimizer(
    given: Any,
    model: torch.nn.Module,
    model_parameters: Iterable[Any] | None,
    settings: Settings,
    is_part: bool,
) -> Optimizer | None:
    if given is None and settings.optimizer_class is None:
        return None
    if given is None or callable(given):
        params = model.parameters() if model_parameters is None else model_parameters
        groups = _list_groups(params, is_part)
        if given is None:
            home = optim if settings.optimizer_is_builtin else torch.optim
            name, place = str(settings.optimizer_class), settings.optimizer_place
            given = _construct(home, name, place, groups, settings.optimizer_arguments)
        else:
            given = given(groups)
    if not isinstance(given, Optimizer):
        raise Error(f"the optimizer is of type {type(given).__name__}, not a torch.optim.Optimizer")
    if is_handed_over(given):
        raise Error("this optimizer already belongs to an engine; make a new one")
    return given


def _share_groups(first: Any, second: Any) -> bool:
    """Accelerate makes a second optimizer on the groups of the first, which the scheduler keeps."""
    firsts, seconds = (list(map(id, getattr(o, "param_groups", [o]))) for o in (first, second))
    return firsts == seconds


def build_scheduler(given: Any, optimizer: Optimizer | None, config: Config) -> Any:
    settings = config.settings
    if given is not None:
        is_factory = isinstance(given, type) or not hasattr(given, "step")
        scheduler = given(optimizer) if is_factory else given
        if not _share_groups(getattr(scheduler, "optimizer", optimizer), optimizer):
            raise Error(
                "lr_scheduler drives another optimizer than the engine's; pass that one as "
                "optimizer=, or pass a function that makes the scheduler from an optimizer"
            )
        return scheduler
    if optimizer is None:
        return None
    if settings.has_schedule:
        return Schedule(optimizer, config)
    if settings.scheduler_class is None:
        return None
    name, place = settings.scheduler_class, settings.scheduler_place
    return _construct(
        torch.optim.lr_scheduler, name, place, optimizer, settings.scheduler_arguments
    )


def describe_optimizer(optimizer: Optimizer | None) -> str:
    """In the form of src/engine/difference.h."""
    lines = [f"the optimizer\t{type(optimizer).__name__ if optimizer else 'absent'}\n"]
    for index, group in enumerate(optimizer.param_groups if optimizer else []):
        for key, value in group.items():
            if key != "params" and _is_setting(value):
                lines.append(f"{key!r} of the optimizer's group {index}\t{value!r}\n")
    return "".join(lines)


def _is_setting(value: object) -> bool:
    """Other objects may print their addresses, which differ between ranks."""
    if isinstance(value, tuple | list):
        return all(isinstance(item, int | float) for item in value)
    return isinstance(value, int | float | str)
