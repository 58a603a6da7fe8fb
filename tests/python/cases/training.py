"""Training through the engine follows plain one-process PyTorch."""

import torch

import muster
from cases.registry import case
from support import rules, toy
from support.driving import (
    ADAMW,
    N_RANKS,
    PRECISIONS,
    RANK,
    assert_follows,
    configure,
    is_on_double,
    my_batches,
    train,
)

SGD = {"lr": 0.05, "momentum": 0.5, "weight_decay": 0.01}
# By the configuration's name: the oracle's class, and the settings of both.
OPTIMIZERS = {
    "AdamW": (torch.optim.AdamW, ADAMW),
    "Adam": (torch.optim.AdamW, ADAMW),
    "SGD": (torch.optim.SGD, SGD),
    "Adagrad": (torch.optim.Adagrad, {**ADAMW, "lr_decay": 0.1, "initial_accumulator_value": 0.01}),
    "Lion": (rules.Lion, {"lr": 1e-3, "betas": (0.9, 0.99), "weight_decay": 0.1}),
    "Lamb": (rules.Lamb, ADAMW),
    "RMSprop": (torch.optim.RMSprop, {**ADAMW, "lr": 1e-3}),
}


def both(name="AdamW", shape=None, **options):
    """An engine, and the oracle's model and optimizer. Only rank 0 starts with its weights."""
    kind, settings = OPTIMIZERS[name]
    model = toy.Toy(seed=RANK, **(shape or {}))
    config = configure(optimizer=(name, settings), **options)
    groups = toy.two_groups(model)
    engine = muster.initialize(model=model, model_parameters=groups, config=config)[0]
    plain = toy.Toy(**(shape or {})).to(engine.device)
    return engine, plain, kind(toy.two_groups(plain), **settings)


def compare(name="AdamW", n_updates=5, n_steps=2, clip=0.5, weights=1e-4, **options):
    engine, *oracle = both(name, n_steps=n_steps, clip=clip, **options)
    # A race shows at once; only drift takes long, and the CPU's run shows that.
    n_updates = min(n_updates, 3) if is_on_double(engine) else n_updates
    expected = toy.train_plainly(*oracle, n_updates, n_steps, N_RANKS, clip)
    assert not clip or max(expected.norms) > clip, "clipping is never put to the test"
    assert_follows(train(engine, n_updates), expected, weights=weights)


@case(ranks=(1, 2, 3), stage=(0, 1, 2, 3), offload=(False, True))
def adamw_with_accumulation_and_clipping(stage, offload):
    compare("AdamW", n_updates=20, stage=stage, offload=offload)


@case(ranks=(1, 2, 3), stage=(0, 1, 2, 3))
def unclipped_sgd_shows_the_gradient_scale(stage):
    compare("SGD", n_updates=20, n_steps=3, clip=0, stage=stage, weights=1e-5)


@case(ranks=(3,), name=("Adam", "Adagrad", "Lion", "Lamb", "RMSprop"), offload=(False, True))
def other_optimizers(name, offload):
    compare(name, n_steps=1, offload=offload)


@case(stage=(0, 1))
def lamb_takes_norms_of_whole_tensors(stage):
    compare("Lamb", stage=stage)


@case(stage=(0, 1, 2, 3), reentrant=(False, True))
def checkpointed_blocks_that_run_twice(stage, reentrant):
    compare("SGD", stage=stage, shape={"route": (0, 1, 2, 0, 2, 1), "reentrant": reentrant})


@case(stage=(0, 1, 2, 3), offload=(False, True))
def blocks_run_against_their_order(stage, offload):
    compare("SGD", stage=stage, offload=offload, shape={"route": (4, 3, 2, 1, 0)})


@case(ranks=(3,), stage=(0, 1, 2))
def ranks_use_different_experts(stage):
    compare("SGD", stage=stage, shape={"routed": True})


@case()
def sparse_gradients():
    compare("SGD", shape={"sparse": True})


@case(ranks=(3,))
def more_ranks_than_elements():
    model = torch.nn.Linear(1, 1)
    config = configure(n_steps=1, clip=0, optimizer=("Lamb", {"lr": 0.5}))
    engine = muster.initialize(model=model, config=config)[0]
    before = [p.item() for p in model.parameters()]
    engine.backward(engine(torch.ones(1, device=engine.device)).sum())
    engine.step()
    rate = 0.5 * 0.001**0.5 / 0.1
    expected = [w - rate * max(abs(w), 0.01 * 0.1 / 0.001**0.5) for w in before]
    torch.testing.assert_close([p.item() for p in model.parameters()], expected, atol=1e-5, rtol=0)


def compare_16_bit(precision, name, scaling=None, clip=0, **options):
    """Rounding depends on the order of sums, so weights are held against how far they moved."""
    engine, masters, optimizer = both(name, clip=clip, **options)
    dtype, n_updates = PRECISIONS[precision], 4 if is_on_double(engine) and not scaling else 12
    assert {p.dtype for p in engine.parameters()} == {dtype}
    start = toy.Record().finish(engine.module).weights
    expected = toy.train_with_masters(
        masters, optimizer, dtype, n_updates, 2, N_RANKS, clip, scaling
    )

    def spoil(update, loss):
        overflows = scaling and update in scaling[2] and RANK == N_RANKS - 1
        return loss * 1e9 if overflows else loss

    found = train(engine, n_updates, spoil)
    error = {"bf16": 0.03, "fp16": 0.005}[precision]
    assert_follows(found, expected, loss=error, norm=error, weights=0.04)
    moved, missed = (
        torch.cat([(expected.weights[n] - other[n]).flatten() for n in start]).norm()
        for other in (start, found.weights)
    )
    assert missed < 3 * error * moved
    assert found.scales == expected.scales
    return engine


@case(ranks=(1, 2), stage=(0, 1, 2, 3), offload=(False, True))
def bf16_follows_master_weights(stage, offload):
    compare_16_bit("bf16", "SGD", stage=stage, offload=offload, bf16={"enabled": True})


@case(name=("AdamW", "Lamb", "RMSprop"), offload=(False, True))
def bf16_with_other_optimizers(name, offload):
    compare_16_bit("bf16", name, clip=0.5, offload=offload, bf16={"enabled": True})


@case(ranks=(1, 3), stage=(2,), offload=(False, True))
@case(ranks=(1, 2), stage=(0, 1), offload=(False, True))
@case(ranks=(3,), double=False, stage=(3,), offload=(False,))
def fp16_skips_forced_overflows(stage, offload):
    section = {"enabled": True, "initial_scale_power": 10, "loss_scale_window": 3, "hysteresis": 1}
    kind = {"name": "AdamW", "clip": 0.5} if offload else {"name": "SGD"}
    options = {"stage": stage, "offload": offload, **kind}
    engine = compare_16_bit("fp16", scaling=(1024.0, 3, (0, 5, 6)), fp16=section, **options)
    assert (engine.global_steps, engine.skipped_steps) == (12, 3)


@case(stage=(0, 1, 2, 3), offload=(False, True), wider=("accumulation", "communication"))
def bf16_with_wider_gradients(stage, offload, wider):
    types = {
        "accumulation": {"data_types": {"grad_accum_dtype": "fp32"}},
        "communication": {"communication_data_type": "fp32"},
    }
    options = {"stage": stage, "offload": offload, **types[wider]}
    compare_16_bit("bf16", "SGD", bf16={"enabled": True}, **options)


@case(stage=(0, 1, 2, 3), offload=(False, True), how=("no_sync", "boundary", "backward_twice"))
def accumulation_by_hand(stage, offload, how):
    engine, *oracle = both("SGD", stage=stage, offload=offload, n_steps=1)
    for update in range(3):
        for index, tokens in enumerate(my_batches(engine, update, n_steps=3)):
            if how == "no_sync":
                with engine.no_sync():
                    engine.backward(engine(tokens) / 3)
            else:
                if how == "boundary":
                    engine.set_gradient_accumulation_boundary(index == 2)
                engine.backward(engine(tokens) / 3, scale_wrt_gas=False)
            if how == "boundary" or index == 2:
                engine.step()
    expected = toy.train_plainly(*oracle, 3, 3, N_RANKS, 0.5)
    assert engine.global_steps == 3
    torch.testing.assert_close(engine.get_global_grad_norm(), expected.norms[-1], atol=0, rtol=1e-4)
    torch.testing.assert_close(toy.Record().finish(engine.module).weights, expected.weights)
