"""The updates of muster.optim against those of torch.optim."""

import os
import subprocess
import sys
import warnings

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import Parameter
from torch.optim import lr_scheduler
from torch.testing import assert_close

import muster
from muster.optim import operators
from support.optimizers import (
    IN_TORCH,
    ORACLES,
    USUAL,
    assert_follows,
    assert_same,
    clone,
    every_class,
    every_setting,
    give_gradients,
    make_params,
    odd_params,
    oracle,
    own,
    params_of,
    snapshot,
    train,
)

pytestmark = pytest.mark.core


@pytest.fixture
def without_operators(monkeypatch):
    """Fails if anything but the kernels makes an update."""
    monkeypatch.delattr(operators.DeviceSpans, "step")


# The rules


@every_setting
@pytest.mark.parametrize("absent", [0.0, 0.4])
@pytest.mark.usefixtures("without_operators")
def test_the_kernels_follow_the_oracle(name, settings, absent):
    mine = getattr(muster.optim, name)(make_params(), **settings)
    theirs = ORACLES[name](make_params(), **settings)
    assert_follows(train(mine, range(30), absent), train(theirs, range(30), absent))
    assert not torch.equal(params_of(mine)[-1], make_params()[-1])


@pytest.mark.parametrize("name", ["Lion", "Lamb"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_to_maximize_is_to_negate_the_gradient(name, dtype):
    params = [Parameter(p.detach().to(dtype)) for p in make_params()]
    mine, theirs = own(name, params, **USUAL[name], maximize=True), oracle(name, clone(params))
    for step in range(10):
        give_gradients(theirs, step)
        for p, q in zip(params, params_of(theirs), strict=True):
            p.grad = -q.grad
        mine.step()
        theirs.step()
    assert_follows(params, params_of(theirs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("name", "settings", "change"),
    [
        # With a gradient of 2, the moments are 1 and 1.
        ("Adam", {}, 0.1 * 2 / 2),
        ("Adam", {"bias_correction": False, "eps": 1.0}, 0.1 * 1 / (1 + 1)),
        ("AdamW", {"bias_correction": False, "eps": 1.0, "weight_decay": 0.5}, 0.05 + 0.15),
        ("Lamb", {"bias_correction": False}, 0.1 * 3),
        ("Lamb", {"bias_correction": False, "max_trust": 2.0}, 0.1 * 2),
        ("Lamb", {"bias_correction": False, "min_trust": 4.0}, 0.1 * 4),
        ("Lamb", {"bias_correction": False, "betas": (0.75, 0.75), "max_trust": 1.0}, 0.05),
    ],
)
def test_settings_that_the_oracles_lack(name, settings, change, dtype):
    param = Parameter(torch.full((5,), 3.0, dtype=dtype))
    param.grad = torch.full_like(param, 2.0)
    own(name, [param], **{"lr": 0.1, "betas": (0.5, 0.75), **settings}).step()
    assert_follows(param, torch.full_like(param, 3 - change))


@every_class
def test_groups_have_their_own_settings_and_may_come_late(name):
    def run(make):
        a, b, c = make_params([(9,), (4, 3), (17,)])
        optimizer = make(name, [{"params": [a]}, {"params": [b], "lr": 0.003, "weight_decay": 0}])
        train(optimizer, range(5))
        optimizer.add_param_group({"params": [c], "weight_decay": 0.7})
        return train(optimizer, range(5, 10))

    found = run(own)
    if name == "Adagrad" and torch.__version__ < "2.4":
        pytest.skip("this torch's Adagrad takes no late groups")
    assert_follows(found, run(oracle))


@every_class
def test_schedulers_set_the_rate_and_the_momentum(name):
    def run(make):
        optimizer = make(name, make_params())
        scheduler = lr_scheduler.OneCycleLR(optimizer, 0.05, 20, cycle_momentum=name != "Adagrad")
        return train(optimizer, range(19), scheduler=scheduler)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_follows(run(own), run(oracle))


def test_the_rate_may_be_a_tensor():
    rate = torch.tensor(0.5)
    mine = own("AdamW", make_params(), lr=rate)
    rate.fill_(0.02)
    assert_follows(train(mine, range(3)), train(oracle("AdamW", make_params(), lr=0.02), range(3)))


@pytest.mark.parametrize("name", IN_TORCH)
def test_a_model_trains_through_a_closure(name):
    def run(make):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
        inputs = torch.randn(16, 4)
        optimizer = make(name, model.parameters())

        def closure():
            optimizer.zero_grad()
            loss = (model(inputs) - inputs[:, :1]).square().mean()
            loss.backward()
            return loss

        with torch.no_grad():
            return [optimizer.step(closure).item() for _ in range(15)]

    losses = run(own)
    assert losses[-1] < losses[0] / 2
    assert losses == pytest.approx(run(oracle), abs=1e-5)


@every_class
def test_a_step_without_gradients_does_nothing(name):
    optimizer = own(name, make_params())
    before = snapshot(optimizer)
    assert optimizer.step() is None
    assert_same(snapshot(optimizer), before)


@every_class
def test_a_parameter_may_get_new_memory_between_steps(name):
    mine = own(name, make_params())
    for p in train(mine, range(3)):
        p.data = p.detach().clone()
    assert_same(train(mine, range(3, 6)), train(own(name, make_params()), range(6)))


# Parameters that are not for C


@every_setting
def test_other_types_and_layouts_get_the_same_rule(name, settings):
    params = odd_params()
    strides = [p.stride() for p in params]
    mine = getattr(muster.optim, name)(params, **settings)
    theirs = ORACLES[name](odd_params(), **settings)
    assert_follows(train(mine, range(20), 0.2), train(theirs, range(20), 0.2))
    assert_close(params[1], params_of(theirs)[1], rtol=1e-12, atol=1e-12)
    assert [p.stride() for p in params] == strides


@every_class
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_parameters_follow_as_far_as_their_bits_allow(name, dtype):
    (start,) = make_params([(400,)])
    params = [Parameter(start.detach().mul(0.1).to(dtype)), *make_params([(9,)])]
    wide = [Parameter(p.detach().float().clone()) for p in params]
    start = wide[0].detach().clone()
    train(own(name, params), range(4))
    train(oracle(name, wide), range(4))
    assert params[0].dtype is dtype
    # The median, since rounding may flip one of Lion's signs.
    assert (params[0] - wide[0]).abs().median() < (start - wide[0]).abs().mean() / 20
    assert_follows(params[1], wide[1])


@every_class
def test_a_gradient_may_have_another_layout_than_its_parameter(name):
    mine, theirs = own(name, make_params([(5, 7)] * 2)), oracle(name, make_params([(5, 7)] * 2))
    for step in range(4):
        first, second = train(theirs, [step])
        second.grad = None
        params_of(mine)[0].grad = first.grad.t().contiguous().t() if step % 2 else first.grad
        mine.step()
    assert_follows(params_of(mine)[0], first)


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="needs a newer torch")
@pytest.mark.parametrize("neighbour", [torch.float32, torch.float64])
def test_an_fp32_parameter_may_have_a_16_bit_gradient(neighbour):
    params = [Parameter(torch.ones(4)), Parameter(torch.ones(4, dtype=neighbour))]
    params[0].grad_dtype = torch.bfloat16
    mine, theirs = own("Adam", params, lr=0.1), oracle("Adam", clone(params), lr=0.1)
    for p, q in zip(params, params_of(theirs), strict=True):
        p.grad, q.grad = torch.ones(4, dtype=p.grad_dtype), torch.ones_like(q)
    mine.step()
    theirs.step()
    assert_follows(params, params_of(theirs))


@every_setting
def test_gradients_are_left_as_they_were(name, settings):
    optimizer = getattr(muster.optim, name)(odd_params(), **settings)
    give_gradients(optimizer, 0)
    before = [p.grad.clone() for p in params_of(optimizer)]
    optimizer.step()
    optimizer.step()
    assert_same([p.grad for p in params_of(optimizer)], before)


class Tagged(torch.Tensor):
    """A subclass, which for all that the binding knows has no memory."""


@every_setting
def test_a_subclass_takes_the_path_of_device_memory(name, settings):
    params = [p.detach().as_subclass(Tagged).requires_grad_() for p in make_params()]
    train(getattr(muster.optim, name)(params, **settings), range(10), 0.2)
    wanted = train(ORACLES[name](make_params(), **settings), range(10), 0.2)
    assert_follows([p.as_subclass(torch.Tensor) for p in params], wanted)


@pytest.mark.parametrize(
    ("dtype", "eps"),
    [
        (torch.float32, 0.0),
        (torch.float64, 0.0),
        (torch.float16, 1e-8),
    ],
)
def test_lamb_without_eps_leaves_weights_of_no_gradient_alone(dtype, eps):
    param = Parameter(torch.ones(3, dtype=dtype))
    param.grad = torch.tensor([0, 1, 0], dtype=dtype)
    own("Lamb", [param], lr=0.1, eps=eps).step()
    assert param[0] == param[2] == 1 > param[1]


# Autograd and processes


@every_class
def test_a_graph_from_before_the_step_is_stale(name):
    *stepped, untouched = params = odd_params() + make_params([(3,)])
    optimizer = own(name, params)
    losses = [(p * p).sum() for p in params]
    give_gradients(optimizer, 0)
    untouched.grad = None
    optimizer.step()
    for loss in losses[: len(stepped)]:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    losses[-1].backward()


FORKING = """
import os, signal, torch, muster

torch.set_num_threads(1)
param = torch.nn.Parameter(torch.zeros(1 << 20))
param.grad = torch.ones_like(param)
optimizer = muster.optim.SGD([param], lr=1.0)

def step():
    optimizer.step()
    print(param.unique().tolist(), flush=True)

n_threads = len(os.listdir("/proc/self/task"))
step()
assert len(os.listdir("/proc/self/task")) > n_threads, "the pool has not started"
if os.fork() == 0:
    signal.alarm(60)
    step()
    step()
    os._exit(0)
assert os.wait()[1] == 0
step()
"""


def test_both_sides_of_a_fork_go_on():
    environment = {**os.environ, "MUSTER_THREADS": "3"}
    printed = subprocess.check_output([sys.executable, "-c", FORKING], env=environment, text=True)
    assert printed.split() == ["[-1.0]", "[-2.0]", "[-3.0]", "[-2.0]"]


# A step reuses the last one's spans, so each way of changing what they stand for is tried.


def replace_weights(optimizer):
    param = params_of(optimizer)[0]
    param.data = param.data * 2


def transpose_weights(optimizer):
    param = params_of(optimizer)[0]
    param.data = param.data.t()


def move_state(optimizer):
    moment = optimizer.state[params_of(optimizer)[0]]["exp_avg"]
    moment.data = moment.data * 2


def replace_state(optimizer):
    state = optimizer.state[params_of(optimizer)[0]]
    state["exp_avg"] = torch.ones_like(state["exp_avg"])


def reset_count(optimizer):
    optimizer.state[params_of(optimizer)[0]]["step"].zero_()


def forget_state(optimizer):
    del optimizer.state[params_of(optimizer)[1]]


def regroup(optimizer):
    optimizer.param_groups[1]["params"].insert(0, optimizer.param_groups[0]["params"].pop())


@pytest.mark.parametrize(
    "change",
    [
        replace_weights,
        transpose_weights,
        move_state,
        replace_state,
        reset_count,
        forget_state,
        regroup,
    ],
)
def test_a_change_between_steps_is_followed(change):
    def groups():
        first, second, third = make_params([(4, 4)] * 3)
        return [{"params": [first, second]}, {"params": [third], "lr": 0.5}]

    pair = muster.optim.Adam(groups(), lr=0.1), torch.optim.Adam(groups(), lr=0.1)
    for optimizer in pair:
        for step in range(6):
            for param in params_of(optimizer):
                param.grad = param.detach().cos().contiguous() + step
            optimizer.step()
            if step == 2:
                change(optimizer)
    assert_follows(*map(params_of, pair))


def test_a_step_keeps_no_gradient_alive():
    (param,) = make_params([(3,)])
    optimizer = muster.optim.Adam([param])
    param.grad = torch.ones(3)
    storage = StorageWeakRef(param.grad.untyped_storage())
    optimizer.step()
    optimizer.zero_grad()
    assert storage.expired()


def test_torchs_other_keywords_are_taken_where_they_change_nothing():
    optimizer = muster.optim.AdamW(make_params(), fused=True, foreach=None, amsgrad=False)
    assert "fused" not in optimizer.defaults
    with pytest.raises(ValueError, match="amsgrad is on"):
        muster.optim.AdamW(make_params(), amsgrad=True)
    with pytest.raises(TypeError, match="no argument 'beta'"):
        muster.optim.SGD(make_params(), beta=0.9)
