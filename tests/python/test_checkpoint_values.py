"""Whatever a script puts in client_state comes back as it was, or is known to need pickle."""

import argparse
import collections
import datetime
import enum
import json
import math
from pathlib import Path, PurePosixPath

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import muster
from muster.checkpoint.values import pack, unpack

np = pytest.importorskip("numpy")
Point = collections.namedtuple("Point", "x y")


class Colour(enum.IntEnum):
    RED = 1


def round_trip(value, allows_pickle=False):
    packed, pickled = pack(value, "state")
    # Strict JSON has no word for NaN or infinity.
    json.loads(packed.partition(b"\n")[0], parse_constant=pytest.fail)
    return unpack(packed, "state", allows_pickle), pickled


KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary()
VALUES = st.recursive(
    KEYS | st.floats(),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(KEYS | st.tuples(KEYS), inner)
    ),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(VALUES)
def test_nested_values_keep_their_types(value):
    assert repr(round_trip(value)) == repr((value, []))


@pytest.mark.parametrize(
    "value",
    [
        [math.inf, -math.inf, math.nan, -0.0, 1.0, 2**53 + 1, -(10**400), "\0\ud800"],
        [{1, 2}, frozenset({(3,)}), bytearray(b"\0"), {"tuple": [1]}, {"pickle": ["x", [0, 0]]}],
        [collections.OrderedDict(b=1, a=2), collections.Counter({(1, 2): 3})],
        argparse.Namespace(lr=0.1, out=Path("a/b"), more=argparse.Namespace(p=PurePosixPath("/"))),
        [torch.bfloat16, torch.Size([2, 3]), torch.device("cuda", 1)],
        [torch.arange(6).view(2, 3).t(), torch.tensor(True), torch.zeros(0, 3), torch.ones(2) * 1j],
        [torch.tensor([1.5, math.nan], dtype=torch.bfloat16), torch.ones(1).expand(3)],
        [
            np.arange(6, dtype=">i2").reshape(2, 3).T,
            np.zeros((0, 2)),
            np.array(1.5),
            np.array(["a"]),
        ],
        [np.float64(0.1), np.float32(0.1), np.bool_(True), np.datetime64("2020-01-02")],
        [np.array([None]), np.dtype("f4"), datetime.timedelta(1), range(3), 1j],
        collections.defaultdict(list, a=[torch.ones(2)]),
    ],
)
def test_the_usual_objects_need_no_leave_to_be_unpickled(value):
    assert repr(round_trip(value)) == repr((value, []))


@pytest.mark.parametrize("value", [Point(1, 2), Colour.RED, np.random.SeedSequence(1)])
def test_anything_else_is_unpickled_only_on_request(value):
    state = {"a": [0, value]}
    found, pickled = round_trip(state, allows_pickle=True)
    assert repr(found) == repr(state)
    assert pickled == [f"state['a'][1], of type {type(value).__qualname__}"]
    with pytest.raises(muster.Error, match=r"state\['a'\]\[1\].* pass allow_pickle=True"):
        round_trip(state)


def test_what_cannot_be_saved_is_named():
    with pytest.raises(muster.Error, match=r"state\['f'\], of type function, cannot be saved"):
        round_trip({"f": lambda: 0})
    loop = []
    loop.append(loop)
    with pytest.raises(muster.Error, match="state contains itself"):
        round_trip(loop)


def test_a_forged_type_runs_nothing():
    for node in ({"dtype": "load"}, {"ndarray": ["O", [1], [0, 8]]}, {"eval": "1"}):
        with pytest.raises(muster.Error, match="cannot load state"):
            unpack(json.dumps(node).encode() + b"\n" + bytes(8), "state", False)
