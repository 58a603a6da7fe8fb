"""``deepspeed.runtime.lr_schedules``: the configuration's five schedules, as classes."""

from typing import Any, ClassVar

from torch.optim import Optimizer

from muster.native.config import Config
from muster.schedule import Schedule
from muster.shim.absent import saying_who_speaks

__all__ = [
    "VALID_LR_SCHEDULES",
    "LRRangeTest",
    "OneCycle",
    "WarmupCosineLR",
    "WarmupDecayLR",
    "WarmupLR",
]


class _Named(Schedule):
    """The arguments are the section's ``params``, so C checks them and knows their defaults."""

    _type: ClassVar[str]
    _order: ClassVar[str]

    def __init__(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        names = [*self._order.split(), "last_batch_iteration"]
        if len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
            raise TypeError(f"{self._type} takes an optimizer and, once each, {', '.join(names)}")
        given = dict(zip(names, args, strict=False)) | kwargs
        params = {name: value for name, value in given.items() if value is not None}
        source = {"train_batch_size": 1, "scheduler": {"type": self._type, "params": params}}
        with saying_who_speaks():
            super().__init__(optimizer, Config.load(source, 1))


class WarmupLR(_Named):
    _type = "WarmupLR"
    _order = "warmup_min_lr warmup_max_lr warmup_num_steps warmup_type"


class WarmupDecayLR(WarmupLR):
    _type = "WarmupDecayLR"
    _order = f"total_num_steps {WarmupLR._order}"


class WarmupCosineLR(_Named):
    _type = "WarmupCosineLR"
    _order = "total_num_steps warmup_min_ratio warmup_num_steps cos_min_ratio warmup_type"


class OneCycle(_Named):
    _type = "OneCycle"
    _order = """
        cycle_min_lr cycle_max_lr decay_lr_rate cycle_first_step_size cycle_second_step_size
        cycle_first_stair_count cycle_second_stair_count decay_step_size cycle_momentum
        cycle_min_mom cycle_max_mom decay_mom_rate
    """


class LRRangeTest(_Named):
    _type = "LRRangeTest"
    _order = """
        lr_range_test_min_lr lr_range_test_step_size lr_range_test_step_rate lr_range_test_staircase
    """


VALID_LR_SCHEDULES = __all__[1:]
