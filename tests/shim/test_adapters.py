"""The shim's functions on two ranks, against plain PyTorch. Each case runs inside the ranks."""

import copy
import csv

import pytest
import torch
from torch.testing import assert_close

from agreement import assert_follows
from clients import by_hand, like_neox, tiny
from clients.by_hand import Network, configure, list_micro_batches, run_update

ADAMW = {"type": "AdamW", "params": {"lr": tiny.LR, "weight_decay": tiny.DECAY}}


def start(config, model=None, **arguments):
    import deepspeed

    return deepspeed.initialize(model=model or Network(), config=config, **arguments)[0]


def update_plainly(model, optimizer, batch, before_clipping=None):
    model(batch).backward()
    if before_clipping:
        before_clipping()
    torch.nn.utils.clip_grad_norm_(model.parameters(), tiny.CLIP)
    optimizer.step()
    optimizer.zero_grad()


def assert_same_weights(engine, plain):
    from deepspeed.utils import safe_get_full_fp32_param

    masters = [safe_get_full_fp32_param(param) for param in engine.module.parameters()]
    assert_close(masters, [param.detach() for param in plain.parameters()], rtol=0, atol=2e-5)


def read_and_write_inside(stage, place):
    from deepspeed import utils

    zero = {"reduce_bucket_size": 500, **({"offload_optimizer": place} if place else {})}
    engine, plain = start(configure(stage, zero, optimizer=ADAMW)), Network()
    optimizer = torch.optim.AdamW(plain.parameters(), **ADAMW["params"])
    ours, theirs = engine.hidden[0].weight, plain.hidden[0].weight
    batches, micro_batches = tiny.make_samples(3).split(tiny.BATCH), list_micro_batches(3)

    # Looking after every micro-step must not disturb the accumulation.
    seen, expected = [], []
    run_update(engine, micro_batches[0], lambda: seen.append(utils.safe_get_full_grad(ours)))
    (half,) = torch.autograd.grad(plain(batches[0][: tiny.BATCH // 2]) / 2, theirs)
    update_plainly(plain, optimizer, batches[0], lambda: expected.append(theirs.grad.clone()))
    assert_close(seen, [half, *expected])
    for key in ("exp_avg", "exp_avg_sq"):
        assert_close(utils.safe_get_full_optimizer_state(ours, key), optimizer.state[theirs][key])
    with pytest.raises(RuntimeError, match="only after backward"):
        utils.safe_get_full_grad(ours)
    with pytest.raises(RuntimeError, match="keeps no 'momentum'"):
        utils.safe_get_full_optimizer_state(ours, "momentum")

    new = torch.linspace(-0.2, 0.3, theirs.numel()).view_as(theirs)
    utils.safe_set_full_fp32_param(ours, new)
    utils.safe_set_full_optimizer_state(ours, -new, "exp_avg")
    theirs.data.copy_(new)
    optimizer.state[theirs]["exp_avg"].copy_(-new)
    run_update(engine, micro_batches[1], lambda: utils.safe_set_full_grad(ours, 2 * new))
    update_plainly(plain, optimizer, batches[1], lambda: theirs.grad.copy_(2 * new))
    run_update(engine, micro_batches[2])
    update_plainly(plain, optimizer, batches[2])
    assert_same_weights(engine, plain)


@pytest.mark.parametrize(("stage", "offload"), [(0, ""), (1, ""), (2, "cpu"), (3, ""), (3, "nvme")])
def test_safe_functions(ranks, tmp_path, stage, offload):
    place = offload and {"device": offload, "nvme_path": str(tmp_path)}
    ranks(2).run(read_and_write_inside, stage, place)


def a_master_keeps_its_precision():
    from deepspeed import utils

    engine = start(configure(3, optimizer=ADAMW, bf16={"enabled": True}))
    for param in (engine.head.weight, engine.head.bias):
        new = torch.linspace(-1, 1, param.numel()).view(param.shape)
        utils.safe_set_full_fp32_param(param, new)
        assert torch.equal(utils.safe_get_full_fp32_param(param), new)
    state = engine._zero3_consolidated_16bit_state_dict()
    assert state is None if engine.global_rank else torch.equal(state["head.bias"], new.bfloat16())


def the_optimizers_step_updates():
    """As Lightning Fabric drives it."""
    engine, plain = start(configure(2, optimizer=ADAMW, train_batch_size=4)), Network()
    optimizer = torch.optim.AdamW(plain.parameters(), **ADAMW["params"])
    for batch in tiny.make_samples(1).split(4):
        engine.backward(engine(batch.chunk(2)[engine.global_rank]))
        engine.optimizer.step()
        engine.optimizer.zero_grad()
        update_plainly(plain, optimizer, batch)
    assert_same_weights(engine, plain)


def the_optimizers_keep_their_rules():
    from deepspeed import ops

    import muster

    adam = {"lr": 0.01, "weight_decay": 0.1}
    lion = {"lr": 1e-3, "betas": (0.9, 0.999)}
    for ours, arguments, theirs, settings in [
        (ops.adam.DeepSpeedCPUAdam, adam, torch.optim.AdamW, adam),
        (ops.adam.DeepSpeedCPUAdam, adam | {"adamw_mode": False}, torch.optim.Adam, adam),
        (ops.adam.FusedAdam, adam, torch.optim.AdamW, adam),
        (ops.adam.FusedAdam, adam | {"adam_w_mode": False}, torch.optim.Adam, adam),
        (ops.adagrad.DeepSpeedCPUAdagrad, {"eps": 1e-4}, torch.optim.Adagrad, {"eps": 1e-4}),
        (ops.lion.DeepSpeedCPULion, {}, muster.optim.Lion, lion),
        (ops.lion.FusedLion, {}, muster.optim.Lion, lion),
        (ops.lamb.FusedLamb, {"max_coeff": 0.1}, muster.optim.Lamb, {"max_trust": 0.1}),
    ]:
        model, plain = Network(), Network()
        engine = start(configure(2), model, optimizer=ours(model.parameters(), **arguments))
        assert engine._executor.updater.description == "muster's kernels"
        optimizer = theirs(plain.parameters(), **settings)
        batches = tiny.make_samples(2).split(tiny.BATCH)
        for micro_batches, batch in zip(list_micro_batches(2), batches, strict=True):
            run_update(engine, micro_batches)
            update_plainly(plain, optimizer, batch)
        assert_same_weights(engine, plain)


def parameters_are_marked_and_gathered():
    import deepspeed
    from deepspeed.runtime.zero.partition_parameters import ZeroParamStatus

    plain, rank = Network(), deepspeed.comm.get_rank()
    with deepspeed.zero.Init(config_dict_or_path=configure(3)):
        model = Network()
    weight, bias = model.head.weight, model.head.bias
    assert (weight.ds_shape, weight.ds_numel) == (weight.shape, 61 * 24)
    assert (bias.partition_numel(), bias.ds_status) == (31, ZeroParamStatus.AVAILABLE)
    assert weight.ds_status == ZeroParamStatus.NOT_AVAILABLE
    assert torch.equal(copy.deepcopy(model.head).weight, plain.head.weight)
    in_own_order = list(model.parameters())[:: -1 if rank else 1]
    with deepspeed.zero.GatheredParameters(in_own_order, modifier_rank=1):
        assert weight.ds_status == ZeroParamStatus.AVAILABLE
        weight.data.fill_(rank)
        bias.data.fill_(rank)
    with deepspeed.zero.GatheredParameters([weight, bias]):
        assert weight.eq(1).all()
        assert bias.eq(1).all()
    # With no parameter of stage 3 in it, a rank may be alone there.
    if rank == 0:
        with deepspeed.zero.GatheredParameters(plain.parameters(), modifier_rank=0):
            plain.head.bias.data.zero_()


class Router(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = torch.nn.ModuleList(Network() for _ in range(2))

    def forward(self, tokens):
        return self.experts[torch.distributed.get_rank()](tokens)


def a_leaf_may_route():
    from deepspeed.utils import get_z3_leaf_modules, set_z3_leaf_modules

    model, (batches,) = torch.nn.Sequential(Router()), list_micro_batches(1)
    with pytest.raises(ValueError, match="no module"):
        set_z3_leaf_modules(model, ["Rooter"])
    assert set_z3_leaf_modules(model, [Router]) == get_z3_leaf_modules(model) == [model[0]]
    loss = run_update(start(configure(3, optimizer=ADAMW), model), batches)
    assert loss == pytest.approx(Network()(tiny.make_samples(1)).item())


def recomputation_repeats_the_dropout():
    from deepspeed import checkpointing

    tracker = checkpointing.get_cuda_rng_tracker()

    def block(x, scale, shift):
        with tracker.fork():
            x = torch.nn.functional.dropout(x)
        return [torch.nn.functional.dropout(x) * scale + shift]

    def run(call):
        checkpointing.model_parallel_cuda_manual_seed(7)
        x, shift = (torch.ones(64, requires_grad=True) for _ in range(2))
        result = call(call(x, shift), shift)
        result.sum().backward()
        return result, x.grad, shift.grad

    expected = run(lambda x, shift: block(x, 3, shift)[0])
    assert_close(run(lambda x, shift: checkpointing.checkpoint(block, x, 3, shift=shift)), expected)


def quantised_weights_are_never_cast():
    import bitsandbytes

    for stage in (2, 3):
        model = Network()
        layer = bitsandbytes.nn.Linear4bit(24, 64, quant_type="nf4", quant_storage=torch.float32)
        model.hidden = torch.nn.Sequential(layer.to("cpu"), torch.nn.Linear(64, 24))
        codes = layer.weight.data.clone()
        engine = start(configure(stage, optimizer=ADAMW, bf16={"enabled": True}), model)
        losses = [run_update(engine, list_micro_batches(1)[0]) for _ in range(3)]
        assert losses[2] < losses[1] < losses[0]
        assert torch.equal(layer.weight.data.view(torch.uint8), codes.view(torch.uint8))


@pytest.mark.parametrize(
    "case",
    [
        a_master_keeps_its_precision,
        the_optimizers_step_updates,
        the_optimizers_keep_their_rules,
        parameters_are_marked_and_gathered,
        a_leaf_may_route,
        recomputation_repeats_the_dropout,
        quantised_weights_are_never_cast,
    ],
)
def test_in_two_ranks(ranks, case):
    ranks(2).run(case)


def test_a_schedules_class_equals_its_section(ranks, tmp_path):
    params = {"total_num_steps": 6, "warmup_num_steps": 2, "warmup_min_ratio": 0.5}
    optimizer = "torch.optim.AdamW", ADAMW["params"]
    section = {"type": "WarmupCosineLR", "params": params}
    kind = "deepspeed.runtime.lr_schedules.WarmupCosineLR", params
    arguments = tmp_path, configure(1, scheduler=section), 6, None, optimizer
    first, _ = ranks(2).run(by_hand.train, *arguments)
    second, _ = ranks(2).run(by_hand.train, tmp_path, configure(1), 6, None, optimizer, kind)
    assert first.rates == second.rates
    assert len(set(first.rates)) == 6


def train_under_monitors(folder):
    import sys
    from unittest import mock

    place = {"enabled": True, "output_path": str(folder), "job_name": "a job"}
    monitors = {"tensorboard": place, "csv_monitor": place, "wandb": {"enabled": True, "team": "t"}}
    wandb = mock.Mock(run=None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "wandb", wandb)
        engine = start(configure(2, optimizer=ADAMW, **monitors))
    losses = [run_update(engine, batches) for batches in list_micro_batches(3)]
    engine.monitor.write_events([("Mine/score", torch.tensor(0.25), 5)])
    return losses, [(name, args, kwargs) for name, args, kwargs in wandb.mock_calls]


def test_monitors(ranks, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (losses, calls), (_, others) = ranks(2).run(train_under_monitors, tmp_path)
    points = [(tiny.BATCH * (n + 1), pytest.approx(loss)) for n, loss in enumerate(losses)]
    board = EventAccumulator(str(tmp_path / "a job")).Reload()
    assert [(e.step, e.value) for e in board.Scalars("Train/Samples/train_loss")] == points
    assert [(e.step, e.value) for e in board.Scalars("Mine/score")] == [(5, 0.25)]
    with (tmp_path / "a job/Train_Samples_train_loss.csv").open() as file:
        assert [(int(r["step"]), float(r["train_loss"])) for r in csv.DictReader(file)] == points
    assert calls[0] == ("init", (), {"project": "deepspeed", "group": None, "entity": "t"})
    assert calls[-1] == ("log", ({"Mine/score": 0.25},), {"step": 5})
    assert others == []


def test_a_pipeline_in_the_manner_of_neox(ranks):
    config = configure(1, optimizer=ADAMW)
    (expected,) = ranks(1).run(like_neox.train, config, 4, 1)
    assert expected.eval_loss < expected.losses[0]
    for record in ranks(2).run(like_neox.train, config, 4, 2, interval=1):
        assert_follows(record, expected)
    (found,) = ranks(1).run(like_neox.describe_topology)
    assert found["coords"][7] == (1, 0, 1)
    assert found["lines"][1] == [[0, 3], [1, 4], [2, 5], [6, 9], [7, 10], [8, 11]]
