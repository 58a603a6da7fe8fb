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


@pytest.mark.core
@pytest.mark.parametrize("case", ON_CPU, ids=str)
def test_on_cpu(ranks, case):
    ranks(case.n_ranks).run(case.run)


@pytest.mark.parametrize("case", [case for case in CASES if case.needs_double], ids=str)
def test_on_the_double_with_native_collectives(ranks, case):
    ranks(case.n_ranks).run(case.run, "nccl")


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.function is training.blocks_run_against_their_order], ids=str
)
def test_on_the_double_with_gloo(ranks, case):
    ranks(case.n_ranks).run(case.run, "gloo")
