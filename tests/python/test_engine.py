"""The cases on real CPU ranks, and again on the device double.

Of each case's combinations of options, enough run for every value to occur, and one under the
oldest torch. With THOROUGH set, all run.
"""

import itertools
import os

import pytest

from cases import CASES, training


def cover(cases, strength):
    """Few cases in which, for each function, every `strength` values of its options meet."""
    if os.environ.get("THOROUGH"):
        return cases
    unmet = {}
    for index, case in enumerate(cases):
        values = [repr(item) for item in [*case.options.items(), case.n_ranks]]
        meetings = itertools.combinations(values, min(strength, len(values)))
        unmet[index] = {(case.function, meeting) for meeting in meetings}
    chosen = []
    while any(unmet.values()):
        chosen.append(max(unmet, key=lambda index: len(unmet[index])))
        met = unmet[chosen[-1]]
        unmet = {index: meetings - met for index, meetings in unmet.items()}
    return [cases[index] for index in sorted(chosen)]


# On a CPU the host is the device, and offloading to it changes nothing: one case shows as much.
ON_CPU = [
    case
    for case in CASES
    if case.options.get("offload") in (None, False, "disk")
    or case.function is training.adamw_with_accumulation_and_clipping
]


def is_first_choice(case):
    """For the slower runs: 2 ranks serve for any number."""
    return case.n_ranks == 2 or case._replace(n_ranks=2) not in CASES


CHOSEN = cover(ON_CPU, 1)
CORE = cover([case for case in ON_CPU if is_first_choice(case)], 0)


def mark(case):
    return pytest.param(case, id=str(case), marks=[pytest.mark.core] * (case in CORE))


# A lone rank has no collective to order its streams, and so needs waits of its own.
ON_DOUBLE = [c for c in CASES if c.needs_double and (is_first_choice(c) or c.n_ranks == 1)]


@pytest.mark.parametrize("case", [mark(case) for case in ON_CPU if case in CORE or case in CHOSEN])
def test_on_cpu(ranks, case):
    ranks(case.n_ranks).run(case.run)


@pytest.mark.parametrize("case", cover(ON_DOUBLE, 1), ids=str)
def test_on_the_double_with_native_collectives(ranks, case):
    ranks(case.n_ranks).run(case.run, "nccl")


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.function is training.blocks_run_against_their_order], ids=str
)
def test_on_the_double_with_gloo(ranks, case):
    ranks(case.n_ranks).run(case.run, "gloo")
