"""The state and settings of muster.optim: saved, loaded, and left whole by a refusal."""

import copy
import math
import pickle

import pytest
import torch

import muster
from support.optimizers import (
    IN_TORCH,
    ORACLES,
    SETTINGS,
    USUAL,
    assert_follows,
    assert_same,
    clone,
    every_class,
    give_gradients,
    make_params,
    odd_params,
    oracle,
    own,
    params_of,
    snapshot,
    through_a_file,
    train,
)

pytestmark = pytest.mark.core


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
