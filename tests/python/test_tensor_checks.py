"""The checks that stand between a tensor and C."""

import pytest
import torch
from torch.testing import assert_close

import muster
from muster.native import kernels

pytestmark = pytest.mark.core


ADAM = kernels.Group(kernels.Rule.ADAM, step=1, lr=0.5, beta1=0.9, beta2=0.999, eps=1e-8)


class Tagged(torch.Tensor):
    pass


def assert_same(found, expected):
    assert_close(found, expected, atol=0, rtol=0)


# Each makes, from a good array of 12 elements, one that C must not see.
WRONG_KINDS = {
    "meta": lambda good: good.to("meta"),
    "float64": lambda good: good.double(),
    "int32": lambda good: good.int(),
    "int16": lambda good: good.short(),
    "complex": lambda good: good.to(torch.complex64),
    "strided": lambda good: good.repeat(2)[::2],
    "transposed": lambda good: good.view(3, 4).t(),
    "expanded": lambda good: good[:1].expand(12),
    "channels_last": lambda good: good.view(1, 3, 2, 2).to(memory_format=torch.channels_last),
    "sparse": lambda good: good.to_sparse(),
    "negated view": torch._neg_view,
    "subclass": lambda good: good.as_subclass(Tagged),
}
WRONG_LENGTHS = {"short": lambda good: good[:11], "long": lambda good: good.repeat(2)}
WRONG = WRONG_KINDS | WRONG_LENGTHS
ROLES = ["weights", "grads", "mean", "square", "copy"]


def good_arrays():
    return {r: torch.ones(12, dtype=torch.bfloat16 if r == "copy" else None) for r in ROLES}


def span_of(weights, grads, mean, square, copy):
    return kernels.Span(weights, grads, [mean, square], 0, copy)


def test_good_arrays_reach_the_kernels():
    arrays = good_arrays()
    kernels.HostSpans([span_of(**arrays)]).step([ADAM], grad_scale=0.5)
    assert_close(arrays["mean"], torch.full((12,), 0.95), atol=1e-7, rtol=0)
    assert_same(arrays["copy"], arrays["weights"].bfloat16())
    assert kernels.sum_squares([arrays["grads"], torch.full((2,), 3.0).half()]) == 30
    kernels.cast(arrays["grads"], arrays["copy"])
    assert_same(arrays["copy"], good_arrays()["copy"])


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("wrong", WRONG)
def test_a_span_takes_no_wrong_array(role, wrong):
    arrays = good_arrays()
    arrays[role] = WRONG[wrong](arrays[role])
    with pytest.raises(muster.Error, match="the kernels need"):
        kernels.HostSpans([span_of(**good_arrays()), span_of(**arrays)])


@pytest.mark.parametrize("role", ["weights", "mean", "square", "copy"])
def test_only_gradients_may_be_of_either_width(role):
    arrays = good_arrays()
    arrays[role] = arrays[role].to(torch.float32 if role == "copy" else torch.bfloat16)
    with pytest.raises(muster.Error, match="the kernels need"):
        kernels.HostSpans([span_of(**arrays)])


@pytest.mark.parametrize("n_bytes", [0, 48])
def test_a_view_of_memory_that_was_given_back_is_refused(n_bytes):
    """As FSDP and offloading hooks leave their tensors."""
    view = torch.ones(16)[4:]
    view.untyped_storage().resize_(n_bytes)
    is_accepted = kernels.accepts(kernels.Span(view, view, (), 0))
    del view  # or a failure's report would read it
    assert not is_accepted


@pytest.mark.parametrize("wrong", WRONG)
def test_a_cast_takes_no_wrong_array(wrong):
    good, bad = torch.zeros(12), WRONG[wrong](torch.ones(12))
    for source, destination in ((good, bad), (bad, good)):
        with pytest.raises(muster.Error, match="the kernels need"):
            kernels.cast(source, destination)
    assert not good.any()


@pytest.mark.parametrize("wrong", WRONG_KINDS)
def test_a_norm_takes_no_wrong_array(wrong):
    with pytest.raises(muster.Error, match="the kernels need"):
        kernels.sum_squares([torch.ones(3), WRONG_KINDS[wrong](torch.ones(12))])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda span: span._replace(state=span.state[:1]), r"state\[1\] is NULL"),
        (lambda span: span._replace(group=1), "group is 1"),
        (lambda span: span._replace(grads=span.weights), "grads overlaps weights"),
    ],
)
def test_what_only_c_can_tell_is_refused_before_any_write(spoil, message):
    first, second = good_arrays(), good_arrays()
    with pytest.raises(muster.Error, match=message):
        kernels.HostSpans([span_of(**first), spoil(span_of(**second))]).step([ADAM])
    assert_same([first, second], [good_arrays(), good_arrays()])
