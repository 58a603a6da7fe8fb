"""What the tests of muster.optim share: settings, oracles, and seeded gradients."""

import copy
import io

import pytest
import torch
from torch.nn import Parameter
from torch.testing import assert_close

import muster
from support import rules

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
