"""Pipelines of layers, against one process of plain PyTorch."""

import functools
from unittest import mock

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import muster
from muster import pipeline
from muster.pipeline import PipelineModule
from muster.zero import collectives
from support import layered, tracing
from support.layered import configure, make_batches, train, train_plainly
from support.saving import shared_folder

N_UPDATES = 4


def start(n_stages, config, is_split=False, **options):
    specs, mpu = layered.list_specs(pipeline, is_split), layered.get_mpu() if is_split else None
    model = PipelineModule(specs, n_stages, loss_fn=layered.compute_loss, mpu=mpu, **options)
    return muster.initialize(model=model, config=config, mpu=mpu)[0]


def assert_follows(record, expected, tolerance=1e-4):
    assert_close(torch.tensor(record), torch.tensor(expected), atol=tolerance, rtol=0)


def run_traced(n_stages, count, schedule, zero, options):
    # Pairwise transfers are Gloo's alone. NCCL gets a collective in their place.
    plain = mock.patch.object(collectives, "PairwiseCollectives", collectives.Collectives)
    with plain, tracing.tracing() as trace:
        engine = start(n_stages, configure(count, schedule, zero), **options)
        record = train(engine, range(N_UPDATES))
    expected, model = train_plainly(N_UPDATES, count)
    assert_follows(record, expected)
    for name, param in engine.module.named_parameters():
        if not hasattr(param, "tensor_model_parallel"):
            assert_close(param, model.get_parameter(name), atol=1e-4, rtol=0)
    return trace


@pytest.mark.parametrize("schedule", ["gpipe", "1f1b", "interleaved", "zero-bubble"])
@pytest.mark.parametrize(
    ("n_ranks", "n_stages", "count", "zero", "options"),
    [
        (1, 1, 2, 0, {}),
        pytest.param(2, 2, 5, 1, {}, marks=pytest.mark.core),
        (3, 3, 2, 0, {"activation_checkpoint_interval": 2}),
        (3, 3, 7, 1, {}),
        (4, 2, 6, 1, {}),
        (4, 2, 3, 1, {"is_split": True, "activation_checkpoint_interval": 1}),
        (8, 2, 4, 1, {"is_split": True}),
    ],
    ids=["alone", "2", "3-short", "3", "2x2-replicas", "2x2-tensor", "2x2x2"],
)
def test_schedules(ranks, schedule, n_ranks, n_stages, count, zero, options):
    options = options | {"chunks": 2 if schedule == "interleaved" else 1}
    options |= {"partition_method": "type:block" if n_stages == 2 else "uniform"}
    tracing.verify(ranks(n_ranks).run(run_traced, n_stages, count, schedule, zero, options))


def evaluates():
    engine, plain = start(2, configure(4)), layered.Whole()
    own = list(make_batches(0, 4))[engine.grid.get_data_parallel_rank() :: 2]
    expected = sum(plain(*batch) for batch in make_batches(0, 4)) / 4
    assert_close(engine.eval_batch(iter(own)), expected)
    loss, logits = engine.eval_batch(iter(own), return_logits=True)
    outputs = engine.eval_batch(iter(own), compute_loss=False, num_micro_batches=1)
    assert_close(loss, expected)
    if engine.is_last_stage():
        assert_close(layered.compute_loss(logits, own[-1][1]), plain(*own[-1]))
        assert_close([layered.compute_loss(x, own[0][1]) for x in outputs], [plain(*own[0])])
    else:
        assert (logits, outputs) == (None, None)


def trains_in_16_bits():
    expected, _ = train_plainly(N_UPDATES, 4)
    for keys in [
        {"fp16": {"enabled": True, "loss_scale": 256}},
        {"bf16": {"enabled": True}, "communication_data_type": "fp32"},
        {"bf16": {"enabled": True}},
    ]:
        engine = start(2, configure(4, "zero-bubble", **keys))
        assert_follows(train(engine, range(N_UPDATES)), expected, 0.08)


def an_overflow_on_one_stage_skips_all():
    engine = start(
        2, configure(4, fp16={"enabled": True, "initial_scale_power": 4, "hysteresis": 1})
    )
    before = [param.clone() for param in engine.module.parameters()]
    if engine.global_rank == 0:
        engine.module.get_submodule("1").up.weight.register_hook(lambda grad: grad * torch.inf)
    train(engine, [0])
    assert (engine.skipped_steps, engine.optimizer.cur_scale) == (1, 8)
    assert_close(list(engine.module.parameters()), before, atol=0, rtol=0)


def lamb_measures_whole_tensors():
    engine = start(2, configure(2, optimizer="Lamb"), is_split=True)
    assert_follows(train(engine, range(3)), train_plainly(3, 2, muster.optim.Lamb)[0])


def one_tensor_parallel_rank_reads():
    def tell(batch):
        box = [batch]
        torch.distributed.broadcast_object_list(box, rank - rank % 2, layered.get_mpu().tensor)
        return box[0]

    engine, rank = start(2, configure(2), is_split=True), torch.distributed.get_rank()
    engine.set_batch_fn(tell)
    loss = engine.train_batch(None if rank % 2 else make_batches(0, 2))
    assert_follows([(loss.item(), engine.get_global_grad_norm())], train_plainly(1, 2)[0])


def a_reentrant_checkpoint_loses_no_gradient():
    reentrant = functools.partial(checkpoint, use_reentrant=True)
    options = {"activation_checkpoint_interval": 2, "activation_checkpoint_func": reentrant}
    record = train(start(2, configure(2), **options), range(2))
    assert_follows(record, train_plainly(2, 2)[0])


def resumes_on_other_stages():
    expected, _ = train_plainly(N_UPDATES, 4)
    with shared_folder() as folder:
        train(engine := start(2, configure(4)), range(2))
        engine.save_checkpoint(folder, client_state={"epoch": 3})
        assert_close(muster.load_state_dict(folder), dict(train_plainly(2, 4)[1].state_dict()))
        same = train(engine, range(2, N_UPDATES))
        for n_stages, chunks, zero in [(2, 1, 1), (4, 1, 0), (1, 1, 1), (2, 2, 0)]:
            engine = start(n_stages, configure(4, zero=zero), chunks=chunks)
            assert engine.load_checkpoint(folder)[1] == {"epoch": 3}
            record = train(engine, range(2, N_UPDATES))
            assert_follows(record, expected[2:])
            assert record == same or (n_stages, chunks) != (2, 1)
        engine = muster.initialize(model=layered.Whole(), config=configure(4, zero=3))[0]
        engine.load_checkpoint(folder)
        assert engine.global_steps == 2


def split_parameters_resume():
    expected, _ = train_plainly(N_UPDATES, 2)
    with shared_folder() as folder:
        train(engine := start(2, configure(2), is_split=True), range(2))
        engine.save_checkpoint(folder, background=True)
        engine.wait_for_checkpoint()
        (engine := start(1, configure(2), is_split=True)).load_checkpoint(folder)
        assert_follows(train(engine, range(2, N_UPDATES)), expected[2:])
        with pytest.raises(muster.Error, match=r"another model.*cut0of2"):
            start(2, configure(2)).load_checkpoint(folder)


def an_mpu_needs_no_pipeline():
    def run(engine, updates):
        for update in updates:
            engine.backward(engine(*list(make_batches(update, 2))[engine.global_rank // 2]))
            engine.step()
            yield engine.get_global_grad_norm()

    def begin(zero):
        model, config = layered.Whole(is_split=True), configure(2, zero=zero)
        return muster.initialize(model=model, config=config, mpu=layered.get_mpu())[0]

    norms = [norm for _, norm in train_plainly(N_UPDATES, 2)[0]]
    with shared_folder() as folder:
        assert_follows(list(run(engine := begin(2), range(2))), norms[:2])
        engine.save_checkpoint(folder)
        (engine := begin(0)).load_checkpoint(folder)
        assert_follows(list(run(engine, range(2, N_UPDATES))), norms[2:])
    with pytest.raises(muster.Error, match="mpu divides the model; use 0, 1 or 2"):
        begin(3)


def the_loader_goes_on_with_other_stages():
    def begin(n_stages):
        torch.manual_seed(0)
        layers = [nn.Sequential(nn.ReLU(inplace=i > 0), nn.Linear(3, 3)) for i in range(4)]
        data = [(x, -x) for x in torch.randn(24, 3)]
        model = PipelineModule(layers, n_stages, loss_fn=nn.functional.mse_loss)
        return muster.initialize(model=model, config=configure(4), training_data=data)[0]

    with shared_folder() as folder:
        (engine := begin(4)).train_batch()
        engine.save_checkpoint(folder)
        expected = [engine.train_batch() for _ in range(4)]
        (engine := begin(2)).load_checkpoint(folder)
        assert_close([engine.train_batch() for _ in range(4)], expected)


@pytest.mark.parametrize(
    "case",
    [
        evaluates,
        trains_in_16_bits,
        an_overflow_on_one_stage_skips_all,
        lamb_measures_whole_tensors,
        one_tensor_parallel_rank_reads,
        a_reentrant_checkpoint_loses_no_gradient,
        resumes_on_other_stages,
        split_parameters_resume,
        an_mpu_needs_no_pipeline,
        the_loader_goes_on_with_other_stages,
    ],
)
def test_on_four_ranks(ranks, case):
    ranks(4).run(case)


def begin(layers, config=None, **options):
    options = {"loss_fn": nn.functional.mse_loss, "partition_method": "uniform"} | options
    return muster.initialize(
        model=PipelineModule(layers, **options), config=config or configure(3)
    )[0]


def make_linears(count=3):
    return [nn.Linear(3, 3) for _ in range(count)]


def mistakes_in_making():
    rank, shared = torch.distributed.get_rank(), nn.Linear(3, 3)
    tied = pipeline.TiedLayerSpec("t", nn.Linear, 3, 3 + rank)
    for words, make in {
        "3 stages, but the model has only 2 layers": lambda: begin(make_linears(2)),
        "3 ranks do not divide into 2 stages.*1, 3": lambda: begin(make_linears(), num_stages=2),
        "number of stages is": lambda: begin(make_linears(), num_stages=1 if rank else 3),
        "layer 3 is": lambda: begin(make_linears(3 + rank)),
        "layer 1 is 'relu'": lambda: begin([shared, "relu", shared]),
        "layers 0 and 2 share a parameter": lambda: begin([shared, nn.Linear(3, 3), shared]),
        "rank 1 .*nothing to train": lambda: begin([nn.Linear(3, 3), nn.Tanh(), shared]),
        r"is \[3, 3\] .* on stage 0 but \[5, 3\]": lambda: begin([tied, shared, tied]),
        "matches none of the layers: Linear": lambda: begin([shared], partition_method="type:x"),
        "is a pipeline; use 0 or 1": lambda: begin(make_linears(), configure(3, zero=2)),
        "needs 2 or more chunks": lambda: begin(make_linears(), configure(3, "interleaved")),
        "call train_batch": lambda: begin(make_linears()).step(),
        "would run one stage": lambda: begin(make_linears())(torch.ones(3)),
    }.items():
        with pytest.raises(muster.Error, match=words):
            make()


class Saboteur(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.harm, self.n_calls = None, 0

    def forward(self, x):
        self.n_calls += 1
        return (self.harm if self.harm and self.n_calls == 2 else lambda y: y)(super().forward(x))


def fail_in_backward(y):
    y.register_hook(lambda _: 1 / 0)
    return y


def mistakes_in_running(schedule):
    def start_both():
        torch.manual_seed(0)
        layers = [nn.Linear(3, 3), Saboteur(), nn.Linear(3, 3)]
        return begin(layers, configure(3, schedule)), layers[1]

    (engine, saboteur), (twin, _) = start_both(), start_both()
    batches = [(torch.full((2, 3), float(i)), torch.ones(2, 3)) for i in range(3)]
    for words, harm, data in [
        (
            r"stage 2: forward of micro-batch 1.*shapes.*float32\[2, 2\]",
            lambda y: y[:, :2],
            batches,
        ),
        (r"stage 2: .*dtype.*handed float64\[2, 3\]", lambda y: y.double(), batches),
        ("rank 1 .*holds a dict", lambda y: {"y": y}, batches),
        ("stage 1: backward.* of micro-batch 1 failed: ZeroDivision", fail_in_backward, batches),
        ("data ran out after 2", None, batches[:2]),
        (r"must be \(inputs, labels\)", None, [torch.ones(2, 3)] * 3),
    ]:
        saboteur.harm, saboteur.n_calls = harm, 0
        with pytest.raises(muster.Error, match=words):
            engine.train_batch(iter(data))
        saboteur.n_calls = 0
        if harm is not fail_in_backward:
            with pytest.raises(muster.Error, match=words):
                engine.eval_batch(iter(data))
        saboteur.harm = None
        assert engine.train_batch(iter(batches)) == twin.train_batch(iter(batches))
    saboteur.harm = lambda y: 1 / 0
    for run in engine.train_batch, engine.eval_batch:
        saboteur.n_calls, data = 0, iter([*batches, "next"])
        with pytest.raises(muster.Error, match="ZeroDivision"):
            run(data)
        assert engine.stage_id == 1 or next(data) == "next"
    with pytest.raises(muster.Error, match=r"a list; pass iter\(loader\)"):
        engine.train_batch(batches)


class Slope(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(3, 3)

    def forward(self, x):
        y = self.inner(x).tanh()
        return y + torch.autograd.grad(y.sum(), x, create_graph=True)[0]


def differentiates_in_forward():
    def make():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(3, 3), Slope(), nn.Linear(3, 3))

    plain, x = make(), torch.arange(6.0).view(2, 3) / 6
    nn.functional.mse_loss(plain(x), -x).backward()
    expected = nn.utils.clip_grad_norm_(plain.parameters(), 1).item()
    for schedule, interval in [("1f1b", 0), ("zero-bubble", 0), ("1f1b", 1)]:
        engine = begin(make(), configure(1, schedule), activation_checkpoint_interval=interval)
        engine.train_batch(iter([(x, -x)]))
        assert engine.get_global_grad_norm() == pytest.approx(expected, rel=1e-5)


def test_a_layer_may_take_a_gradient_of_its_own(ranks):
    ranks(3).run(differentiates_in_forward)


def test_mistakes_in_making_are_raised_on_every_rank(ranks):
    ranks(3).run(mistakes_in_making)


@pytest.mark.parametrize("schedule", ["gpipe", "1f1b", "zero-bubble"])
def test_a_failed_step_is_raised_on_every_rank_and_changes_nothing(ranks, schedule):
    ranks(3).run(mistakes_in_running, schedule)
