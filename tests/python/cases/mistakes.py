"""Bad input gets a clear error on every rank, and harms nothing."""

import contextlib
import copy
import io
import math
import warnings

import torch

import muster
from cases.registry import case
from support import rules, toy
from support.driving import N_RANKS, PRECISIONS, RANK, configure, my_batches, raises, start, train

ON_0, ON_LAST = r"on rank 0 on \S+", rf"on rank {N_RANKS - 1} on \S+"
IS_LAST = RANK == N_RANKS - 1


@case(ranks=(3,))
def ranks_that_differ_all_get_the_first_difference():
    with raises(rf"gradient_clipping is 0.5 {ON_0} but 2 {ON_LAST}"):
        start(clip=2 if IS_LAST else 0.5)
    with raises(rf"zero_optimization.stage is 2 {ON_0} but 1 {ON_LAST}"):
        start(stage=1 if IS_LAST else 2)
    model = toy.Toy()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5 if IS_LAST else 0.25)
    with raises(rf"'lr' of the optimizer's group 0 is 0.25 {ON_0} but 0.5 {ON_LAST}"):
        muster.initialize(model=model, optimizer=optimizer, config=configure())

    changes = {
        r"'unused.weight' is \[9, 7\] .* but \[7, 9\]": ("unused", torch.nn.Linear(9, 7)),
        r"'unused.weight' is .* float32.* but .* float64": (
            "unused",
            torch.nn.Linear(7, 9).double(),
        ),
        r"'gain' is .*group 0.* but .*not trained": (
            "gain",
            torch.nn.Parameter(torch.ones(()), False),
        ),
        rf"'extra' is .* {ON_LAST} but absent {ON_0}": ("extra", torch.nn.Parameter(torch.ones(1))),
        rf"'empty' is .* {ON_0} but absent {ON_LAST}": ("empty", None),
    }
    for pattern, change in changes.items():
        model = toy.Toy()
        if IS_LAST:
            setattr(model, *change)
        with raises(pattern):
            start(model)


@case()
def a_mistake_on_one_rank_is_raised_on_all():
    with raises(r"^rank 1 on \S+: .*missing\.json"):
        muster.initialize(model=toy.Toy(), config="missing.json" if IS_LAST else configure())
    with raises(r"^rank 0 on \S+: cannot write muster.report_file"):
        start(muster={"report_file": "/dev/null/report"})
    with raises(r"^rank 1 on \S+: ZeroDivisionError"):
        muster.initialize(
            model=toy.Toy(),
            optimizer=lambda params: torch.optim.SGD(params, lr=1 / (1 - RANK)),
            config=configure(),
        )


class NormalisedSGD(torch.optim.SGD):
    """One statistic over all of its tensors, which would be a different one on each rank."""

    def step(self):
        torch.nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 1.0)
        super().step()


class NeedsClosure(torch.optim.SGD):
    def step(self, closure):
        return super().step(closure)


@case()
def optimizers_that_need_whole_tensors_are_refused():
    def attempt(kind, **more):
        return muster.initialize(model=toy.Toy(), optimizer=kind, config=configure(1, **more))

    for kind in filter(None, [rules.Lamb, NormalisedSGD, getattr(torch.optim, "Adafactor", None)]):
        with raises(f"{kind.__name__} is not element-wise.*stage 0"):
            attempt(kind, zero_allow_untested_optimizer=True)
    with raises("cannot tell whether LBFGS is element-wise"):
        attempt(torch.optim.LBFGS)
    with raises("cannot tell whether NeedsClosure"):
        attempt(NeedsClosure)
    assert isinstance(attempt(NeedsClosure, zero_allow_untested_optimizer=True)[1], NeedsClosure)


@case(precision=tuple(PRECISIONS), stage=(0, 2), offload=(False, True))
def non_finite_gradients_never_reach_the_weights(precision, stage, offload):
    sections = {"fp32": {}, "bf16": {"bf16": {"enabled": True}}}
    sections["fp16"] = {"fp16": {"enabled": True, "initial_scale_power": 8}}
    engine = start(
        stage=stage, offload=offload, muster={"max_skipped_updates": 3}, **sections[precision]
    )

    def spoil(_, loss):
        """One element, on one rank."""
        return loss + engine.module.unused.bias[4] * math.nan if IS_LAST else loss

    before = train(engine, 1).weights
    with contextlib.redirect_stderr(io.StringIO()) as output:
        torch.testing.assert_close(train(engine, 2, spoil).weights, before, atol=0, rtol=0)
    assert ("skipped update 3" in output.getvalue()) == (RANK == 0)
    healed = train(engine, 1).weights
    assert all(weights.isfinite().all() for weights in healed.values())
    assert not torch.equal(healed["embed.weight"], before["embed.weight"])
    with raises("not finite in 3 updates in a row, from update 5"):
        train(engine, 3, spoil)
    torch.testing.assert_close(toy.Record().finish(engine.module).weights, healed, atol=0, rtol=0)


@case()
def fp16_gradients_are_divided_before_they_are_summed():
    model = torch.nn.Linear(1, 1, bias=False)
    engine = start(model, n_steps=1, fp16={"enabled": True, "loss_scale": 2**15})
    engine.backward(engine(torch.full((1,), 1.5, dtype=torch.float16, device=engine.device)))
    engine.step()
    assert engine.get_global_grad_norm() == 1.5


@case(ranks=(1,))
def the_loss_scale_has_a_floor():
    engine = start(fp16={"enabled": True, "initial_scale_power": 1, "hysteresis": 1})
    with raises("loss scale at its minimum of 1 .*bf16"):
        train(engine, 2, spoil=lambda _, loss: loss * math.inf)


@case(ranks=(1,))
def wrong_arguments_are_named():
    def attempt(model=None, **arguments):
        muster.initialize(model=model or toy.Toy(), **{"config": configure(), **arguments})

    mixed = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Linear(1, 1).half())
    stranger = torch.optim.SGD(toy.Toy().parameters())
    mistakes = {
        "needs config=": {"config": None},
        "give a path or a dict": {"config": 3},
        "they differ": {"config_params": configure(stage=1)},
        "a torch.nn.Module, not str": {"model": "gpt2"},
        "mpu has no get_data_parallel_group": {"mpu": object()},
        "nothing to train": {"model": toy.Toy().requires_grad_(False)},
        "spent generator": {"model_parameters": iter([])},
        "meta device": {"model": torch.nn.Linear(2, 2, device="meta")},
        "no shape yet": {"model": torch.nn.LazyLinear(2)},
        "needs loss scaling": {"model": toy.Toy().half()},
        r"1\.weight is float16 but 0\.weight is float32": {"model": mixed},
        "complex64; only": {"model": torch.nn.Linear(1, 1, dtype=torch.complex64)},
        "another optimizer": {"lr_scheduler": torch.optim.lr_scheduler.StepLR(stranger, 1)},
        "cannot be divided": {"training_data": iter([1])},
        "already belongs": {"optimizer": start().optimizer},
        "'FusedAdam'; use .*AdamW": {"config": configure(optimizer=("FusedAdam", {}))},
        "'cosine'; use .*WarmupCosineLR": {"config": configure(scheduler={"type": "cosine"})},
        "RMSprop refuses its params.*nesterov": {
            "config": configure(optimizer=("RMSprop", {"nesterov": True}))
        },
    }
    for pattern, arguments in mistakes.items():
        with raises(pattern):
            attempt(**arguments)


@case(ranks=(1,), stage=(0, 2))
def wrong_calls_are_named(stage):
    engine = start(stage=stage, n_steps=1)
    tokens = my_batches(engine, 0)[0]
    with raises("no gradients to apply"):
        engine.step()
    with raises(r"one element as the loss, not \(2,\)"):
        engine.backward(engine(tokens).expand(2))
    with raises(r"call engine.step\(\)"):
        engine.optimizer.step()
    engine(tokens).backward()
    with raises(r"in place of loss.backward\(\)"):
        engine.step()
    engine.zero_grad()
    engine.module.frozen.requires_grad_(True)
    with raises("frozen was frozen"):
        engine.backward(engine(tokens))
    engine.module.frozen.requires_grad_(False)
    with contextlib.suppress(RuntimeError):
        engine.backward(engine(tokens).detach())
    assert train(engine, 2).losses == train(start(stage=stage, n_steps=1), 2).losses

    engine.module.embed.weight.register_hook(lambda _: 1 / 0)
    with contextlib.suppress(ZeroDivisionError):
        engine.backward(engine(tokens))
    with raises("did not finish"):
        engine.step()
    with raises("no optimizer"):
        start(optimizer=None).step()


@case(ranks=(1,))
def a_cast_after_initialize_is_refused():
    engine = start(n_steps=1)
    engine.module.unused.double()
    with raises(r"unused.weight has become .*float64"):
        train(engine, 1)


@case(ranks=(1,), stage=(0, 2))
def changes_behind_the_engine_are_named(stage):
    engine = start(stage=stage, n_steps=1)
    tokens = my_batches(engine, 0)[0]
    engine.backward(engine(tokens))
    engine(tokens).backward()
    with raises("a gradient that this engine's backward.. did not make"):
        engine.step()
    engine.zero_grad()

    loss = engine(tokens)
    engine.backward(loss, retain_graph=True)
    engine.module.gain.requires_grad_(False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        engine.step()
    assert "gain was frozen after" in str(caught[0].message)
    with raises("modified by an inplace operation", RuntimeError):
        engine.backward(loss)
    engine.zero_grad()

    engine.module.load_state_dict(copy.deepcopy(engine.module.state_dict()), assign=True)
    with raises("gain has been replaced"):
        train(engine, 1)
    with raises("use engine.module"):
        copy.deepcopy(engine)


@case()
def ranks_that_part_ways_are_told():
    engine = start(stage=1)
    first, second = my_batches(engine, 0)
    engine.backward(engine(first))
    if IS_LAST:
        engine.zero_grad()
    engine.step()
    engine.backward(engine(second))
    with raises("only some ranks discarded"):
        engine.step()

    engine = start(torch.nn.Linear(256, 1, bias=False), n_steps=1)
    state = engine.optimizer.state_dict()
    state["param_groups"][0]["shard"] = f"{1 - RANK} of 2"
    engine.optimizer.load_state_dict(state)
    engine.backward(engine(torch.ones(256, device=engine.device)))
    with raises(f"state of shard {1 - RANK} of 2, not {RANK} of 2"):
        engine.step()


@case(ranks=(1,))
def parameters_left_out_or_half_tied_get_a_warning():
    model = torch.nn.Sequential(*(torch.nn.Linear(2, 2, bias=False) for _ in range(3)))
    model[1].weight.data = model[0].weight.data
    with contextlib.redirect_stderr(io.StringIO()) as output:
        muster.initialize(model=model, model_parameters=model[:2].parameters(), config=configure())
    assert "from 2.weight, need gradients but are not in the optimizer" in output.getvalue()
    assert "0.weight and 1.weight share memory" in output.getvalue()
