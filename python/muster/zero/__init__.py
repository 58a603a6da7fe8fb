"""ZeRO. What ``__all__`` names is public; all else is not."""

from muster.zero.building import Init
from muster.zero.gathered import GatheredParameters

__all__ = ["GatheredParameters", "Init"]
