"""Programs, and the division of layers: src/pipeline, whose headers define the words."""

import ctypes
import enum
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_bool, c_int, c_int64, c_void_p
from typing import NamedTuple

from muster.native.library import OUT, Fallible, Function, counts, create, fetch_string, integers

# In the order of pipeline_schedule.
SCHEDULES = ("1f1b", "interleaved", "gpipe", "zero-bubble", "forward")


class Act(enum.IntEnum):
    FORWARD = 0
    BACKWARD = 1
    BACKWARD_INPUT = 2
    BACKWARD_WEIGHT = 3
    SEND = 4
    RECEIVE = 5
    COLLECTIVE = 6
    AWAIT = 7


class Cargo(enum.IntEnum):
    SHAPES = 0
    ACTIVATIONS = 1
    TOKENS = 2
    GRADIENTS = 3
    VERDICT = 4
    TIE = 5
    RESULT = 6
    DATA = 7


class Shape(Structure):
    c_name = "pipeline_shape"
    _fields_ = (("schedule", c_int), *counts("n_stages n_chunks n_micro_batches n_rounds"))


class RawStep(Structure):
    c_name = "pipeline_step"
    _fields_ = (
        ("act", c_int),
        ("cargo", c_int),
        ("is_grouped", c_bool),
        *counts("part job peer group n_bytes"),
    )


class Script(Structure):
    c_name = "pipeline_script"
    _fields_ = (("steps", POINTER(RawStep)), ("n_steps", c_int64))


class Group(Structure):
    c_name = "pipeline_group"
    _fields_ = (("ranks", POINTER(c_int64)), ("n_ranks", c_int64), ("is_started", c_bool))


class Tables(Structure):
    c_name = "muster_program"
    _fields_ = (
        ("shape", Shape),
        *counts("n_ranks n_groups"),
        ("scripts", POINTER(Script)),
        ("groups", POINTER(Group)),
    )


_INTEGERS = POINTER(c_int64)
_create = Fallible("muster_program_create", POINTER(Shape), POINTER(Group), c_int64, OUT)
_free = Function("muster_program_free", None, c_void_p)
_describe = Fallible("muster_program_describe", c_void_p, c_int64, OUT)
_divide = Fallible("muster_pipeline_divide", _INTEGERS, *[c_int64] * 3, _INTEGERS)
verify = Fallible("muster_program_verify", POINTER(Tables))


class Step(NamedTuple):
    act: int
    cargo: int
    part: int
    job: int
    peer: int
    text: str


class Program:
    """One stage's instructions, of a program that the verifier has passed. ``ties`` has the stages
    that share each tied weight."""

    def __init__(self, shape: Shape, stage: int, ties: Sequence[Sequence[int]] = ()) -> None:
        groups = (Group * len(ties))(*(Group(integers(tie), len(tie)) for tie in ties))
        handle = create(self, _create, _free, shape, groups, len(ties))
        script = ctypes.cast(handle, POINTER(Tables)).contents.scripts[stage]
        texts = fetch_string(_describe, handle, stage).splitlines()
        self.shape = shape
        self.steps = [
            Step(s.act, s.cargo, s.part, s.job, s.peer, f"stage {stage}: {text}")
            for s, text in zip(script.steps[: script.n_steps], texts, strict=True)
        ]


def divide(weights: Sequence[int], n_stages: int, n_chunks: int) -> list[range]:
    """The layers of each part."""
    bounds = integers([0] * (len(weights) + 1))
    _divide(integers(weights), len(weights), n_stages, n_chunks, bounds)
    return [range(bounds[i], bounds[i + 1]) for i in range(n_stages * n_chunks)]
