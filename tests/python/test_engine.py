"""The cases on real CPU ranks, and again on the device double."""

import pytest

from cases import CASES, training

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


def mark(case):
    return pytest.param(case, id=str(case), marks=[pytest.mark.core] * is_first_choice(case))


# A lone rank has no collective to order its streams, and so needs waits of its own.
ON_DOUBLE = [c for c in CASES if c.needs_double and (is_first_choice(c) or c.n_ranks == 1)]


@pytest.mark.parametrize("case", [mark(case) for case in ON_CPU])
def test_on_cpu(ranks, case):
    ranks(case.n_ranks).run(case.run)


@pytest.mark.parametrize("case", ON_DOUBLE, ids=str)
def test_on_the_double_with_native_collectives(ranks, case):
    ranks(case.n_ranks).run(case.run, "nccl")


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.function is training.blocks_run_against_their_order], ids=str
)
def test_on_the_double_with_gloo(ranks, case):
    ranks(case.n_ranks).run(case.run, "gloo")
