"""``deepspeed.ops``' optimizers: muster's rules, with DeepSpeed's signatures and defaults.
The CPU and the fused class of a rule are alike here, and each runs on any device."""

from typing import Any

from torch.optim import Optimizer

from muster import optim
from muster.optim.classes import Betas, Params, adopt
from muster.shim.absent import refuse_given
from muster.zero.handover import is_handed_over


class _Handed(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Optimizer) and is_handed_over(instance)


class DeepSpeedOptimizer(metaclass=_Handed):
    """DeepSpeed's engine wraps its optimizer in one of these, and muster's uses it as it is."""


class _Adam(optim.Adam):
    def _decouple(self, decouples: bool) -> None:
        """Groups that come from another optimizer bring its choice along, which must not count."""
        for settings in (self.defaults, *self.param_groups):
            settings["decoupled_weight_decay"] = bool(decouples)


@adopt
class DeepSpeedCPUAdam(_Adam):
    def __init__(
        self,
        model_params: Params,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        adamw_mode: bool = True,
        fp32_optimizer_states: bool = True,
    ) -> None:
        refuse_given(
            "DeepSpeedCPUAdam", amsgrad=amsgrad, fp32_optimizer_states=not fp32_optimizer_states
        )
        super().__init__(
            model_params, lr, betas, eps, weight_decay, bias_correction=bias_correction
        )
        self._decouple(adamw_mode)


@adopt
class FusedAdam(_Adam):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        set_grad_none: bool = True,
    ) -> None:
        refuse_given("FusedAdam", amsgrad=amsgrad)
        super().__init__(params, lr, betas, eps, weight_decay, bias_correction=bias_correction)
        self._decouple(adam_w_mode)
        self.set_grad_none = set_grad_none

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none and self.set_grad_none)


@adopt
class DeepSpeedCPUAdagrad(optim.Adagrad):
    def __init__(
        self,
        model_params: Params,
        lr: float = 1e-2,
        eps: float = 1e-10,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        fp32_optimizer_states: bool = True,
    ) -> None:
        refuse_given(
            "DeepSpeedCPUAdagrad", amsgrad=amsgrad, fp32_optimizer_states=not fp32_optimizer_states
        )
        super().__init__(model_params, lr, weight_decay=weight_decay, eps=eps)


@adopt
class DeepSpeedCPULion(optim.Lion):
    def __init__(
        self,
        model_params: Params,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        weight_decay: float = 0.0,
        fp32_optimizer_states: bool = True,
    ) -> None:
        refuse_given("DeepSpeedCPULion", fp32_optimizer_states=not fp32_optimizer_states)
        super().__init__(model_params, lr, betas, weight_decay)


@adopt
class FusedLion(optim.Lion):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        weight_decay: float = 0.0,
        set_grad_none: bool = True,
    ) -> None:
        super().__init__(params, lr, betas, weight_decay)
        self.set_grad_none = set_grad_none

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none and self.set_grad_none)


@adopt
class FusedLamb(optim.Lamb):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        eps_inside_sqrt: bool = False,
        weight_decay: float = 0.0,
        max_grad_norm: float = 0.0,
        max_coeff: float = 10.0,
        min_coeff: float = 0.01,
        amsgrad: bool = False,
    ) -> None:
        refuse_given(
            "FusedLamb",
            eps_inside_sqrt=eps_inside_sqrt,
            max_grad_norm=max_grad_norm,
            amsgrad=amsgrad,
        )
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            bias_correction=bias_correction,
            min_trust=min_coeff,
            max_trust=max_coeff,
        )
