"""The words for what DeepSpeed has and muster has not."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from muster.native.library import Error

STANDING_IN = "muster is standing in for DeepSpeed"
_WAY_BACK = "run without `muster deepspeed` or `muster shim` to use DeepSpeed itself"

# Words of a name, the feature that they belong to, and what may serve in its place.
_FEATURES = (
    (r"\.pipe\.(schedule|p2p)", "its pipeline's own machinery", "pipeline.schedule"),
    (r"\.moe\b", "expert parallelism", "ZeRO stage 3 with zero_optimization.leaf_module"),
    (r"sequence|ulysses", "sequence parallelism", ""),
    (r"tp_model_init|tensor_parallel|\.groups\b", "model parallelism", "initialize(mpu=)"),
    (r"[Ii]nference|module_inject", "the inference engine", "initialize() with no optimizer"),
    (r"deepspeed4science", "the Evoformer kernel", "the model's own attention"),
    (r"sparse_attention|\.transformer", "its attention kernels", "torch's attention"),
    (r"estimate_zero", "the memory estimate", "`muster plan`"),
    (r"zero\.stage", "its partitioning and memory estimates", "`muster plan` for an estimate"),
    (r"\.compression", "model compression", "torchao"),
    (r"env_report", "the report as a module", "`ds_report`"),
    (r"profiling", "the FLOPs profiler", "torch.utils.flop_counter"),
    (r"safe_.et_local", "access to one rank's partition", "the safe_*_full_* functions"),
    (r"OnDevice", "building on a device", "`with torch.device(...)`"),
    (r"Builder", "an op that is compiled at run time", "what `ds_report` names"),
)


def describe_absence(name: str) -> str:
    feature, substitute = next(
        ((f" ({kind})", other) for words, kind, other in _FEATURES if re.search(words, name)),
        ("", ""),
    )
    advice = f"use {substitute}, or {_WAY_BACK}" if substitute else _WAY_BACK
    return f"{STANDING_IN}, and does not have {name}{feature}; {advice}"


def refuse_given(function: str, **arguments: Any) -> None:
    """For arguments that turn on, when true, what muster does not have."""
    for name, value in arguments.items():
        if value:
            raise Error(describe_absence(f"{function}({name}=...)"))


@contextlib.contextmanager
def saying_who_speaks() -> Iterator[None]:
    """The script's author expects DeepSpeed, which may well have taken what muster refuses."""
    try:
        yield
    except Error as error:
        if STANDING_IN not in str(error):
            error.args = (f"{error} ({STANDING_IN})",)
        raise
