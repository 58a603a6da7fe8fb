"""The global random generators of one rank."""

import hashlib
import random
import struct
import sys
from typing import Any

import torch

_WORDS = struct.Struct("<625I")  # the Mersenne Twister's state, and its position


def capture(device: torch.device) -> dict[str, Any]:
    version, words, gauss = random.getstate()
    state = {"cpu": torch.get_rng_state(), "python": (version, _WORDS.pack(*words), gauss)}
    if device.type != "cpu" and hasattr(getattr(torch, device.type, None), "get_rng_state"):
        state[device.type] = getattr(torch, device.type).get_rng_state(device)
    if numpy := sys.modules.get("numpy"):
        name, words, position, *spare = numpy.random.get_state()
        # As bytes, so that the checkpoint also opens where there is no numpy.
        state["numpy"] = (name, _WORDS.pack(*words, position), *spare)
    return state


def branch(state: dict[str, Any], rank: int) -> None:
    """Streams that differ from rank to rank, and are the same at every load of one state."""
    source = repr((state["cpu"].tolist(), state["python"], rank)).encode()
    digest = hashlib.blake2b(source, digest_size=16).digest()
    torch_seed, python_seed, numpy_seed = struct.unpack("<QII", digest)
    torch.manual_seed(torch_seed)
    random.seed(python_seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(numpy_seed)


def restore(state: dict[str, Any], device: torch.device, rank: int) -> None:
    # For the generators that the saving job did not have.
    branch(state, rank)
    torch.set_rng_state(state["cpu"])
    version, words, gauss = state["python"]
    random.setstate((version, _WORDS.unpack(words), gauss))
    if device.type != "cpu" and device.type in state:
        getattr(torch, device.type).set_rng_state(state[device.type], device)
    if (numpy := sys.modules.get("numpy")) and "numpy" in state:
        name, packed, *spare = state["numpy"]
        *words, position = _WORDS.unpack(packed)
        numpy.random.set_state((name, words, position, *spare))
