"""From an optimizer's parameter groups, in torch's words, to what the kernels take."""

from dataclasses import dataclass
from typing import Any

from muster.native.kernels import Flag, Group, Rule
from muster.native.library import Error

_NUMBERS = (
    "lr",
    "weight_decay",
    "eps",
    "momentum",
    "dampening",
    "lr_decay",
    "min_trust",
    "max_trust",
)


@dataclass(frozen=True, slots=True)
class Recipe:
    rule: Rule
    state_keys: tuple[str, ...]
    decouples_decay: bool = False

    def keys_for(self, group: dict[str, Any]) -> tuple[str, ...]:
        """The state that a group's parameters need."""
        return () if self.rule is Rule.SGD and not group["momentum"] else self.state_keys

    def initial_state(self, group: dict[str, Any]) -> float:
        if not (value := float(group.get("initial_accumulator_value", 0.0))) >= 0:
            raise Error(f"initial_accumulator_value is {value}; use 0 or more")
        return value

    def describe(self, group: dict[str, Any], step: int) -> Group:
        if group.get("amsgrad"):
            raise Error("amsgrad is not among muster's kernels; use torch.optim for it")
        flags = (
            Flag.DECOUPLED_DECAY * bool(self.decouples_decay or group.get("decoupled_weight_decay"))
            | Flag.NO_BIAS_CORRECTION * (not group.get("bias_correction", True))
            | Flag.NESTEROV * bool(group.get("nesterov"))
            | Flag.MAXIMIZE * bool(group.get("maximize"))
        )
        numbers = {name: float(group[name]) for name in _NUMBERS if name in group}
        beta1, beta2 = map(float, group.get("betas", (0, 0)))
        return Group(self.rule, flags, step, beta1=beta1, beta2=beta2, **numbers)


ADAM = Recipe(Rule.ADAM, ("exp_avg", "exp_avg_sq"))
ADAMW = Recipe(Rule.ADAM, ("exp_avg", "exp_avg_sq"), decouples_decay=True)
ADAGRAD = Recipe(Rule.ADAGRAD, ("sum",))
LION = Recipe(Rule.LION, ("exp_avg",))
LAMB = Recipe(Rule.LAMB, ("exp_avg", "exp_avg_sq"))
SGD = Recipe(Rule.SGD, ("momentum_buffer",))
