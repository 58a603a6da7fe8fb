"""Trains large PyTorch models across ranks. What ``__all__`` names is public; all else is not."""

from muster import optim, pipeline, zero
from muster.checkpoint.plain import load_state_dict
from muster.engine import Engine
from muster.native.library import Error, version
from muster.start import initialize

__all__ = [
    "Engine",
    "Error",
    "__version__",
    "initialize",
    "load_state_dict",
    "optim",
    "pipeline",
    "zero",
]

__version__: str


def __getattr__(name: str) -> str:
    # Asked for lazily, so that importing the package does not load the library.
    if name == "__version__":
        return version()
    raise AttributeError(f"module 'muster' has no attribute {name!r}")
