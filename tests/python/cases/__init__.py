"""The engine's tests. Each runs inside every rank: on the CPU, on the double, or on a GPU."""

from cases import behaviour, checkpoints, disk, mistakes, pipelines, sharding, training
from cases.registry import CASES

__all__ = [
    "CASES",
    "behaviour",
    "checkpoints",
    "disk",
    "mistakes",
    "pipelines",
    "sharding",
    "training",
]
