"""muster.optim against torch.optim."""

import copy
import io
import math
import os
import pickle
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
from support import rules

pytestmark = pytest.mark.core

IN_TORCH = ["Adam", "AdamW", "Adagrad", "SGD"]
ORACLES = {name: getattr(torch.optim, name) for name in IN_TORCH}
ORACLES |= {"Lion": rules.Lion, "Lamb": rules.Lamb}

# The last of each class uses all its state.
SETTINGS = [
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.0), "eps": 0.1}),
    ("Adam", {"lr": 0.02, "weight_decay": 0.3, "maximize": True}),
    ("Adam", {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-2, "weight_decay": 0.3}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.02, "weight_decay": 0.3, "maximize": True}),
    ("AdamW", {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-2, "weight_decay": 0.3}),
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.1, "weight_decay": 0.3, "eps": 1e-2, "maximize": True}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "initial_accumulator_value": 0.5}),
    ("SGD", {}),
    ("SGD", {"lr": 0.05, "dampening": 0.5, "weight_decay": 0.3, "maximize": True}),
    ("SGD", {"lr": 0.05, "momentum": 0.8, "nesterov": True, "weight_decay": 0.3}),
    ("SGD", {"lr": 0.05, "momentum": 0.8, "dampening": 0.5, "weight_decay": 0.3}),
    ("Lion", {}),
    ("Lion", {"lr": 0.02, "betas": (0.7, 0.9), "weight_decay": 0.3}),
    ("Lamb", {}),
    ("Lamb", {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-2, "weight_decay": 0.3}),
]
USUAL = dict(SETTINGS)
SHAPES = [(), (0,), (1,), (5, 7), (131,), (2, 3, 4, 5)]

every_class = pytest.mark.parametrize("name", ORACLES)
every_setting = pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)


def make_params(shapes=SHAPES):
    generator = torch.Generator().manual_seed(0)
    return [Parameter(torch.randn(shape, generator=generator)) for shape in shapes]


def clone(params):
    return [Parameter(p.detach().clone()) for p in params]


def params_of(optimizer):
    return [p for group in optimizer.param_groups for p in group["params"]]


def own(name, params, **settings):
    return getattr(muster.optim, name)(params, **(settings or USUAL[name]))


def oracle(name, params, **settings):
    return ORACLES[name](params, **(settings or USUAL[name]))


def give_gradients(optimizer, step, absent=0.0):
    generator = torch.Generator().manual_seed(1000 + step)
    for p in params_of(optimizer):
        grad = torch.empty_like(p).copy_(torch.randn(p.shape, generator=generator))
        p.grad = None if torch.rand((), generator=generator) < absent else grad


def train(optimizer, steps, absent=0.0, scheduler=None):
    for step in steps:
        give_gradients(optimizer, step, absent)
        optimizer.step()
        if scheduler:
            scheduler.step()
    return params_of(optimizer)


def assert_follows(found, wanted):
    assert_close(found, wanted, rtol=1e-5, atol=2e-6)


def assert_same(found, wanted):
    assert_close(found, wanted, rtol=0, atol=0)


def snapshot(optimizer):
    return copy.deepcopy([params_of(optimizer), [*map(optimizer.state.get, params_of(optimizer))]])


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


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


def odd_params():
    plain, double, matrix, image, vector = make_params([(33,), (9,), (5, 7), (2, 3, 4, 5), (20,)])
    tensors = (
        plain,
        double.double(),
        matrix.t(),
        image.contiguous(memory_format=torch.channels_last),
        vector[::2],
    )
    return [Parameter(tensor.detach()) for tensor in tensors]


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


# State


@pytest.mark.parametrize(("name", "settings"), [s for s in SETTINGS if s[0] in IN_TORCH], ids=str)
@pytest.mark.parametrize("direction", ["to torch", "from torch"])
@pytest.mark.parametrize("n_before", [0, 2, 7])
def test_state_goes_to_torch_and_back_in_mid_training(name, settings, direction, n_before):
    classes = getattr(muster.optim, name), ORACLES[name]
    first_class, second_class = classes if direction == "to torch" else reversed(classes)
    first = first_class(make_params(), **settings)
    second = second_class(clone(train(first, range(n_before), 0.5)), lr=123.0)
    second.load_state_dict(through_a_file(first.state_dict()))
    wanted = train(ORACLES[name](make_params(), **settings), range(12), 0.5)
    assert_follows(train(second, range(n_before, 12), 0.5), wanted)


@pytest.mark.parametrize("name", IN_TORCH)
def test_state_has_the_keys_types_and_values_of_torchs(name):
    mine, theirs = own(name, make_params()), oracle(name, make_params())
    train(mine, range(6), 0.3)
    train(theirs, range(6), 0.3)
    assert_follows(mine.state_dict()["state"], theirs.state_dict()["state"])


@every_class
@pytest.mark.parametrize("how", ["state_dict", "deepcopy", "pickle"])
def test_a_copy_goes_on_exactly_and_apart(name, how):
    original = own(name, odd_params()[:4])
    params = train(original, range(4), 0.3)
    if how == "state_dict":
        twin = own(name, clone(params), lr=123.0)
        twin.load_state_dict(through_a_file(original.state_dict()))
    else:
        twin = (
            copy.deepcopy(original) if how == "deepcopy" else pickle.loads(pickle.dumps(original))
        )
    assert_same(train(twin, range(4, 8), 0.3), train(original, range(4, 8), 0.3))


def test_steps_that_older_torch_saved_as_numbers_are_read():
    theirs = oracle("Adam", make_params())
    mine = own("Adam", clone(train(theirs, range(3))))
    state = through_a_file(theirs.state_dict())
    for entry in state["state"].values():
        entry["step"] = 3
    del state["param_groups"][0]["maximize"]
    mine.load_state_dict(state)
    assert_follows(train(mine, range(3, 6)), train(theirs, range(3, 6)))


def test_a_state_of_amsgrad_is_not_run_as_plain_adam():
    mine = own("Adam", make_params())
    mine.load_state_dict(torch.optim.Adam(make_params(), amsgrad=True).state_dict())
    with pytest.raises(muster.Error, match="amsgrad"):
        train(mine, [0])
    assert_same(params_of(mine), make_params())


@every_class
@pytest.mark.parametrize("shape", [(4, 5), (4, 7), (0,), (), (6, 4)], ids=str)
def test_state_of_the_wrong_shape_changes_nothing(name, shape):
    other = own(name, make_params([(3,), shape]))
    train(other, range(2))
    optimizer = own(name, make_params([(3,), (4, 6)]))
    optimizer.load_state_dict(other.state_dict())
    before = snapshot(optimizer)
    with pytest.raises(muster.Error, match=r"shape \(4, 6\)"):
        train(optimizer, [2])
    assert_same(snapshot(optimizer), before)


# Refusals


def spoil_with_sparse(params):
    params[-1].grad = params[-1].grad.to_sparse()


def spoil_with_complex(params):
    params[-1].grad = None
    params[-1].data = params[-1].detach().to(torch.complex64)
    params[-1].grad = torch.ones_like(params[-1])


@every_class
@pytest.mark.parametrize("n_before", [0, 2])
@pytest.mark.parametrize(
    ("spoil", "message"), [(spoil_with_sparse, "sparse"), (spoil_with_complex, "complex64")]
)
def test_sparse_and_complex_are_refused_with_nothing_changed(name, n_before, spoil, message):
    optimizer = own(name, [*odd_params(), *make_params([(4, 3)])])
    train(optimizer, range(n_before))
    give_gradients(optimizer, n_before)
    spoil(params_of(optimizer))
    before = snapshot(optimizer)
    with pytest.raises(muster.Error, match=message):
        optimizer.step()
    assert_same(snapshot(optimizer), before)


@pytest.mark.parametrize(
    ("name", "n_before"),
    [
        *((name, 2) for name in ORACLES),
        *((name, 0) for name in ORACLES if name != "SGD"),
        ("SGD", 0),
    ],
)
def test_a_setting_that_goes_bad_costs_only_that_step(name, n_before):
    def make():
        plain, *others = odd_params()
        return own(name, [{"params": [plain]}, {"params": others}])

    optimizer = make()
    train(optimizer, range(n_before))
    optimizer.param_groups[1]["lr"] = math.nan
    with pytest.raises(muster.Error, match="lr is"):
        train(optimizer, [99])
    optimizer.param_groups[1]["lr"] = USUAL[name]["lr"]
    assert_same(train(optimizer, range(n_before, 5)), train(make(), range(5)))


BAD_SETTINGS = [
    *((name, "lr", value, "lr") for name in ORACLES for value in (-1e-3, math.nan, math.inf)),
    *((name, "weight_decay", -0.1, "weight_decay") for name in ORACLES),
    *((name, "eps", -1e-8, "eps") for name in ("Adam", "AdamW", "Adagrad", "Lamb")),
    ("Adam", "lr", 1e39, "lr"),
    ("Adam", "betas", (1.0, 0.9), "beta1"),
    ("AdamW", "betas", (0.9, 1.0), "beta2"),
    ("Lamb", "betas", (-0.1, 0.9), "beta1"),
    ("Lion", "betas", (0.9, 1.5), "beta2"),
    ("Lamb", "min_trust", -1.0, "min_trust"),
    ("Lamb", "max_trust", 0.001, "max_trust"),
    ("Adagrad", "lr_decay", -0.1, "lr_decay"),
    ("SGD", "momentum", -0.9, "momentum"),
    ("SGD", "dampening", 1.5, "dampening"),
]
BAD_START = ("Adagrad", "initial_accumulator_value", -1.0, "initial_accumulator_value")


@pytest.mark.parametrize(("name", "key", "value", "named"), [*BAD_SETTINGS, BAD_START])
def test_bad_settings_are_named(name, key, value, named):
    with pytest.raises(ValueError, match=rf"^{name}: .*\b{named} is .*; use "):
        own(name, make_params(), **{key: value})


@pytest.mark.parametrize(
    ("name", "key", "value", "named"),
    [*BAD_SETTINGS, BAD_START],
)
def test_a_group_of_bad_settings_is_not_added(name, key, value, named):
    optimizer = own(name, make_params())
    with pytest.raises(ValueError, match=rf"\b{named} is "):
        optimizer.add_param_group({"params": make_params(), key: value})
    assert len(optimizer.param_groups) == 1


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
