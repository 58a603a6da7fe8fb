"""``deepspeed.ops.op_builder``, for scripts that compile an optimizer ahead of its first use."""

from typing import Any

from muster.shim.absent import describe_absence

__all__ = [
    "CPUAdagradBuilder",
    "CPUAdamBuilder",
    "CPULionBuilder",
    "FusedAdamBuilder",
    "FusedLambBuilder",
    "FusedLionBuilder",
]


class _BuiltIn:
    """Also stands for the extension that ``load`` returns, whose raw functions muster has not."""

    def is_compatible(self, verbose: bool = False) -> bool:
        return True

    def load(self, verbose: bool = False) -> "_BuiltIn":
        return self

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(describe_absence(f"{name} of an optimizer's extension"))


CPUAdagradBuilder = CPUAdamBuilder = CPULionBuilder = _BuiltIn
FusedAdamBuilder = FusedLambBuilder = FusedLionBuilder = _BuiltIn
