"""The engine's tests. Each runs inside every rank: on the CPU, on the double, or on a GPU."""

from cases import behaviour, disk, mistakes, sharding, training
from cases.registry import CASES

__all__ = ["CASES", "behaviour", "disk", "mistakes", "sharding", "training"]
