"""muster stands in for DeepSpeed while this folder's parent is on PYTHONPATH."""

import sys

try:
    from muster.shim import install
except ModuleNotFoundError as error:
    if error.name not in ("muster", "muster.shim"):
        raise
    raise ImportError(
        f"muster is standing in for DeepSpeed, but this Python ({sys.executable}) has no "
        f"{error.name}; install muster for it, or run without `muster deepspeed` and `muster shim`"
    ) from None

install()
