"""What a training script may do with the engine, and what it is told."""

import contextlib
import copy
import gc
import io
import json
import math
import re
import tempfile
import warnings
import weakref
from pathlib import Path
from types import SimpleNamespace

import torch

import muster
from cases.registry import case
from cases.training import SGD, both
from muster.zero.collectives import NativeCollectives
from support import rules, toy
from support.driving import (
    ADAMW,
    N_RANKS,
    RANK,
    assert_follows,
    configure,
    gathered,
    my_batches,
    start,
    train,
)


class AssigningSGD(torch.optim.Optimizer):
    """As older research code is written; and with state outside Python, as extensions have."""

    def __init__(self, params, defaults):
        super().__init__(params, defaults)
        self.handle = SimpleNamespace(is_open=True)

    def __del__(self):
        self.handle.is_open = False

    def step(self):
        gc.collect(0)
        assert self.handle.is_open
        for group in self.param_groups:
            for param in (p for p in group["params"] if p.grad is not None):
                param.data = param.data - group["lr"] * param.grad


OWN = {
    "torch": lambda groups: torch.optim.AdamW(groups, **ADAMW),
    "amsgrad": lambda groups: torch.optim.AdamW(groups, amsgrad=True, **ADAMW),
    "adagrad": lambda groups: torch.optim.Adagrad(groups, initial_accumulator_value=0.1),
    "assigning": lambda groups: AssigningSGD(groups, {"lr": 0.05}),
    "unknown": lambda groups: rules.Lion(groups, lr=1e-3),
}


def halving(optimizer):
    return torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)


@case(kind=tuple(OWN), stage=(0, 2), offload=(False, True))
def own_optimizer_and_scheduler(kind, stage, offload):
    """Given as objects that have already stepped once."""
    models = toy.Toy(), toy.Toy()
    optimizer, plain = (OWN[kind](toy.two_groups(model)) for model in models)
    for pair in zip(models, (optimizer, plain), strict=True):
        toy.train_plainly(*pair, 1, 1, 1, 0)
    scheduler, plain_scheduler = halving(optimizer), halving(plain)
    config = configure(stage, offload, optimizer=None)
    results = muster.initialize(None, models[0], optimizer, lr_scheduler=scheduler, config=config)
    assert results[1:] == (optimizer, None, scheduler)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*lr_scheduler.step.*")
        found = train(results[0], 5)
    expected = toy.train_plainly(
        models[1], plain, 5, 2, N_RANKS, 0.5, lambda *_: plain_scheduler.step()
    )
    assert_follows(found, expected)


@case()
def factories_win_over_the_configuration():
    config = configure(scheduler={"type": "WarmupLR"})
    engine, optimizer, _, scheduler = muster.initialize(
        SimpleNamespace(deepspeed_config=config),
        toy.Toy(),
        lambda params: muster.optim.SGD(params, lr=0.25),
        lr_scheduler=halving,
    )
    train(engine, 2)
    assert isinstance(optimizer, muster.optim.SGD)
    assert engine.get_lr() == scheduler.get_last_lr() == [0.125]


@case(offload=(False, True))
def any_optimizer_runs_at_stage_0(offload):
    models = toy.Toy(), toy.Toy()
    optimizer, plain = (rules.Lamb(model.parameters(), **ADAMW) for model in models)
    config = configure(0, offload, optimizer=None)
    engine = muster.initialize(model=models[0], optimizer=optimizer, config=config)[0]
    assert_follows(train(engine, 4), toy.train_plainly(models[1], plain, 4, 2, N_RANKS, 0.5))


@case()
def the_schedule_waits_out_skipped_updates():
    params = {"warmup_max_lr": 1e-2, "warmup_num_steps": 4}
    engine = start(scheduler={"type": "WarmupLR", "params": params})
    rates = [engine.get_lr()[0]]
    train(
        engine,
        6,
        spoil=lambda update, loss: loss * math.nan if update == 2 else loss,
        after_update=lambda *_: rates.append(engine.lr_scheduler.get_last_lr()[0]),
    )
    expected = [0, 0, 0.5, 0.5, math.log(3) / math.log(4), 1, 1]
    torch.testing.assert_close(rates, [1e-2 * w for w in expected], atol=1e-12, rtol=0)
    assert engine.lr_scheduler.state_dict() == {"last_batch_iteration": 4}
    engine.lr_scheduler.load_state_dict({"last_batch_iteration": 1})
    assert engine.get_lr() == [0.005]


@case(offload=(False, True))
def edits_between_updates_take_effect(offload):
    def edit(update, model, optimizer):
        if update == 1:
            optimizer.param_groups[0]["lr"] = 0.2
            with torch.no_grad():
                model.blocks[0].up.weight[3].zero_()
            model.blocks[1].down.weight.data = model.blocks[1].down.weight.data * 2

    engine, *oracle = both("SGD", offload=offload)
    expected = toy.train_plainly(*oracle, 4, 2, N_RANKS, 0.5, edit)
    assert_follows(train(engine, 4, after_update=edit), expected)


@case(offload=(False, True))
def masters_follow_loaded_weights_and_keep_small_steps(offload):
    model = torch.nn.Linear(300, 1, bias=False)
    sgd = ("SGD", {"lr": 2**-10})
    engine = start(model, offload=offload, n_steps=1, clip=0, optimizer=sgd, bf16={"enabled": True})
    model.load_state_dict({"weight": torch.full((1, 300), 1.5)})
    for _ in range(16):
        engine.backward(engine(torch.ones(300, dtype=torch.bfloat16, device=engine.device)))
        engine.step()
        # Each step is an eighth of bf16's spacing, and an edit that changes nothing loses none.
        with torch.no_grad():
            model.weight.clamp_(max=2)
    assert model.weight.unique().tolist() == [1.5 - 2**-6]


@case(stage=(0, 2), offload=(False, True))
def optimizer_state_can_be_saved_and_loaded(stage, offload):
    first, second = (start(stage=stage, offload=offload) for _ in range(2))
    train(first, 3)
    second.load_state_dict(first.state_dict())
    second.optimizer.load_state_dict(copy.deepcopy(first.optimizer.state_dict()))
    assert train(second, 2, first=3).losses == train(first, 2, first=3).losses
    assert {int(entry["step"]) for entry in second.optimizer.state.values()} == {5}


@case()
def stage_0_shows_averaged_gradients():
    engine, plain, _ = both("SGD", stage=0, n_steps=1)
    plain(toy.batches(0, 1, N_RANKS).flatten(0, 2).to(engine.device)).backward()
    engine.backward(engine(my_batches(engine, 0)[0]))
    torch.testing.assert_close(engine.module.embed.weight.grad, plain.embed.weight.grad)
    for param in engine.parameters():
        if param.grad is not None and param is not engine.module.gain:
            param.grad.zero_()
    engine.step()
    assert math.isclose(engine.get_global_grad_norm(), plain.gain.grad.abs().item(), rel_tol=1e-4)
    assert all(param.grad is None for param in engine.parameters())


@case()
def the_optimizer_chooses_what_is_trained():
    model, outside = toy.Toy(), torch.nn.Parameter(torch.tensor(2.0 + RANK))
    groups = [{"params": model.blocks[1].parameters()}, {"params": []}, {"params": [outside]}]
    config = configure(optimizer=("SGD", SGD))
    engine, optimizer, *_ = muster.initialize(model=model, model_parameters=groups, config=config)
    before = toy.Record().finish(model).weights
    assert (len(optimizer.param_groups), outside.item()) == (2, 2.0)
    after = train(engine, 2, spoil=lambda _, loss: loss * outside).weights
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if name.startswith("blocks.1.")}
    assert outside.item() < 2.0


@case(ranks=(1, 2))
def an_engine_without_an_optimizer_evaluates():
    config = configure(optimizer=None, fp16={"enabled": True, "auto_cast": True})
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Identity())
    model.register_buffer("table", torch.ones(2))
    engine, *others = muster.initialize(model=model, config=config)
    output = engine(torch.ones(3, device=engine.device))
    assert others == [None, None, None]
    assert (output.dtype, engine.table.dtype) == (torch.float16, torch.float32)
    assert gathered(output.detach().float()).unique(dim=0).shape == (1, 2)


@case()
def a_bf16_model_is_trained_as_one():
    engine = start(toy.Toy().bfloat16())
    losses = train(engine, 5).losses
    assert engine.bfloat16_enabled()
    assert losses[4] < losses[0]


@case(ranks=(3,))
def the_loader_divides_and_reshuffles():
    results = muster.initialize(model=toy.Toy(), config=configure(), training_data=list(range(12)))
    passes = [torch.stack(list(results[2])).to(results[0].device) for _ in range(2)]
    for mine in passes:
        assert mine.shape == (2, toy.MICRO_BATCH)
        assert sorted(gathered(mine).flatten().tolist()) == list(range(12))
    assert not torch.equal(*map(gathered, passes))


@case(ranks=(1, 2))
def the_engine_counts_and_reports():
    output = io.StringIO()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(output):
        path = Path(folder, "new folder", "report.jsonl")
        engine = start(stage=1, steps_per_print=2, muster={"report_file": path})
        assert engine.get_global_grad_norm() is None
        found = train(
            engine, 5, spoil=lambda update, loss: loss * math.inf if update == 4 else loss
        )
        records = [json.loads(line) for line in path.read_text().splitlines()] if RANK == 0 else []
    assert (engine.global_rank, engine.local_rank, engine.world_size) == (RANK, RANK, N_RANKS)
    assert (engine.micro_steps, engine.global_steps, engine.skipped_steps) == (10, 5, 1)
    assert engine.global_samples == 5 * engine.train_batch_size() == 20 * N_RANKS
    assert not engine.was_step_applied()
    if RANK > 0:
        assert output.getvalue() == ""
        return
    lines = output.getvalue().splitlines()
    assert re.search(rf"{N_RANKS} ranks? on \w+.*, ZeRO stage 1, fp32, clipping at 0.5", lines[0])
    assert re.search(r"AdamW on .*; instruction set \w+, \d+ threads? per rank", lines[2])
    assert re.match(r"step 4 +loss [\d.]+ +lr 1.00e-02 +grad norm .*samples/s +peak \d", lines[4])
    assert [(r["event"], r["step"]) for r in records] == [
        ("progress", 2),
        ("progress", 4),
        ("skip", 5),
    ]
    assert math.isclose(records[1]["loss"], sum(found.losses[2:4]) / 2, rel_tol=1e-5)
    assert (records[1]["grad_norm"], records[1]["lr"]) == (found.norms[3], 1e-2)
    measured = "samples_per_second", "peak_host_bytes", "forward_ms", "backward_ms", "update_ms"
    assert all(records[1][key] > 0 for key in measured)


@case()
def a_model_can_move_on_to_another_engine():
    model = toy.Toy()
    first = start(model, stage=1)
    train(first, 1)
    second = start(model, optimizer=("SGD", SGD))
    plain = toy.Toy()
    plain.load_state_dict(model.state_dict())
    expected = toy.train_plainly(
        plain, torch.optim.SGD(plain.parameters(), **SGD), 2, 2, N_RANKS, 0.5
    )
    assert_follows(train(second, 2), expected)
    state = weakref.ref(first.optimizer)
    del first
    gc.collect()
    assert state() is None


@case(stage=(0, 1, 2), offload=(False, True))
def zero_grad_discards_a_bad_batch(stage, offload):
    """Also one whose backward failed on one rank. At other times it spares what is there."""
    engine, *oracle = both("SGD", stage=stage, offload=offload)
    tokens = my_batches(engine, 3)[0]
    engine.backward(engine(tokens))
    engine.zero_grad()
    hook = engine.module.blocks[0].up.bias.register_hook(lambda _: 1 / RANK and None)
    with contextlib.suppress(ZeroDivisionError):
        engine.backward(engine(tokens))
    hook.remove()
    engine.zero_grad()

    def habit(_, loss):
        engine.zero_grad()
        return loss

    assert_follows(train(engine, 2, habit), toy.train_plainly(*oracle, 2, 2, N_RANKS, 0.5))


@case(ranks=(1,))
def a_parameter_is_saved_without_its_neighbours():
    engine = start()
    for param in engine.parameters():
        assert param.untyped_storage().nbytes() == param.nbytes


@case(ranks=(1,))
def batch_norm_trains_in_bf16():
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    engine = start(model, n_steps=1, bf16={"enabled": True})
    engine.backward(engine(torch.eye(3, dtype=torch.bfloat16, device=engine.device)).sum())
    engine.step()
    assert model[1].running_mean.any()
    assert model[1].bias.tolist() == [-0.010009765625] * 2


@case(ranks=(1, 2))
def native_collectives_work_in_place():
    """The only case in which a lone GPU meets NCCL's reduce-scatter and all-gather."""
    mesh = muster.mesh.join((), True, 0)
    if mesh.backend == "gloo" and mesh.device.torch_device.type != "cpu":
        return
    collectives = NativeCollectives(mesh, SimpleNamespace(n_shards=N_RANKS))
    values = torch.arange(4.0 * N_RANKS, device=mesh.device.torch_device)
    whole = values * (RANK + 1)
    collectives.reduce(whole, whole.chunk(N_RANKS)[RANK], 0)()
    collectives.gather(whole)()
    assert torch.equal(whole, values * sum(range(1, N_RANKS + 1)))
