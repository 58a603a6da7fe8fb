"""Resuming: on the same layout, on another, and with other settings."""

import argparse
import contextlib
import fractions
import io
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import muster
from cases.checkpoints import PRECISIONS, go_on, resume_bit_for_bit, start_noisy
from cases.training import OPTIMIZERS
from support import toy
from support.driving import N_RANKS, RANK, configure, raises
from support.saving import everyone, lay_out, run_updates, shared_folder, start_as, whole_weights

core = pytest.mark.core


@contextlib.contextmanager
def warns(words):
    with contextlib.redirect_stderr(io.StringIO()) as output:
        yield
    assert (words in output.getvalue()) == (RANK == 0), output.getvalue()


def resume_exactly(*arguments, **options):
    resume_bit_for_bit(*arguments, **options)


@core
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("layout", ["0", "1", "2", "3", "3-disk"])
def test_the_same_layout_goes_on_bit_for_bit(ranks, layout, precision):
    ranks(2).run(resume_exactly, layout, precision)


@pytest.mark.parametrize("n_before", [0, 10])
def test_before_the_first_update_and_at_the_end_of_a_pass(ranks, n_before):
    for optimizer in ("AdamW", {}), ("SGD", {"momentum": 0.9, "dampening": 0.5}), ("RMSprop", {}):
        ranks(2).run(resume_exactly, "2", n_before=n_before, optimizer=optimizer, scheduler=None)


def test_a_scheduler_of_torchs(ranks):
    scheduler = {"type": "MultiStepLR", "params": {"milestones": [1, 3]}}
    ranks(2).run(resume_exactly, "2", scheduler=scheduler, optimizer=("NAdam", {"lr": 0.01}))


def train_and_save(folder, layout, name):
    engine = start_as(layout, optimizer=(name, OPTIMIZERS[name][1]))
    losses = run_updates(engine, range(3))
    engine.save_checkpoint(folder, client_state={"rank": RANK})
    return losses


def load_and_train(folder, layout, name):
    settings = {**OPTIMIZERS[name][1], "lr": 0.5}
    engine = start_as(layout, toy.Toy(seed=1), optimizer=(name, settings), n_steps=1)
    client_state = engine.load_checkpoint(folder)[1]
    losses = run_updates(engine, range(3, 6))
    return losses, {n: w.tolist() for n, w in whole_weights(engine).items()}, client_state


@core
@pytest.mark.parametrize(
    ("before", "after", "name"),
    [
        ((2, "3"), (3, "1"), "AdamW"),
        ((3, "1"), (2, "3"), "AdamW"),
        ((2, "3-disk"), (1, "0"), "AdamW"),
        ((3, "0"), (2, "2-disk"), "AdamW"),
        ((1, "2-host"), (3, "3-host"), "SGD"),
        ((3, "2"), (2, "3"), "RMSprop"),
        ((2, "0"), (3, "2"), "RMSprop"),
        ((3, "3"), (1, "0"), "RMSprop"),
        ((2, "1"), (3, "3"), "Lamb"),
    ],
    ids=str,
)
def test_another_layout_follows_one_process(ranks, tmp_path, before, after, name):
    first = ranks(before[0]).run(train_and_save, tmp_path, before[1], name)[0]
    results = ranks(after[0]).run(load_and_train, tmp_path, after[1], name)
    model, (kind, settings) = toy.Toy(), OPTIMIZERS[name]
    expected = toy.train_plainly(model, kind(toy.two_groups(model), **settings), 6, 1, 6, 0.5)
    for losses, weights, client_state in results:
        torch.testing.assert_close(first + losses, expected.losses, atol=1e-4, rtol=0)
        found = {n: torch.tensor(weights[n]).view_as(w) for n, w in expected.weights.items()}
        torch.testing.assert_close(found, expected.weights, atol=1e-4, rtol=0)
        assert client_state == {"rank": 0}


class Factored(torch.optim.Optimizer):
    """Its state has other shapes than the weights, and is not all tensors."""

    def __init__(self, params):
        super().__init__(params, {"lr": 0.01})

    @torch.no_grad()
    def step(self):
        for param in (p for p in self.param_groups[0]["params"] if p.grad is not None):
            grad, state = torch.atleast_2d(param.grad), self.state[param]
            state["count"] = state.get("count", 0) + 1
            state["sums"] = [state.get("sums", [0])[0] + grad.square().sum(0, keepdim=True)]
            state["rows"] = state.get("rows", 1e-3) + grad.square().sum(1, keepdim=True)
            scale = (state["rows"] + state["sums"][0]).rsqrt() / state["count"]
            param.sub_((0.01 * scale * grad).view_as(param))


def train_factored(folder, updates):
    config = configure(stage=0, optimizer=None)
    engine = muster.initialize(model=toy.Toy(), optimizer=Factored, config=config)[0]
    engine.load_checkpoint(folder)
    losses = run_updates(engine, updates)
    engine.save_checkpoint(folder)
    return losses


def test_an_optimizer_that_is_not_element_wise(ranks, tmp_path):
    losses = ranks(2).run(train_factored, tmp_path, range(2))[0]
    losses += ranks(3).run(train_factored, tmp_path, range(2, 5))[0]
    model = toy.Toy()
    expected = toy.train_plainly(model, Factored(model.parameters()), 5, 1, 6, 0.5)
    torch.testing.assert_close(losses, expected.losses, atol=1e-4, rtol=0)


def read_batches(folder, n_batches):
    """Returns the samples, and then a draw from each generator."""
    import numpy

    for seed in (torch.manual_seed, random.seed, numpy.random.seed):
        seed(0)
    arguments = {"model": toy.Toy(), "training_data": range(26), "config": configure()}
    engine, _, loader, _ = muster.initialize(**arguments)
    engine.load_checkpoint(folder)
    samples = [b.tolist() for _, b in zip(range(n_batches), loader, strict=False)]
    engine.save_checkpoint(folder)
    draws = torch.rand(()).item(), random.random(), numpy.random.rand()
    engine.load_checkpoint(folder)
    assert (torch.rand(()).item(), random.random(), numpy.random.rand()) == draws
    return [sample for batch in samples for sample in batch], draws


def test_other_ranks_read_the_rest_of_the_pass_and_draw_apart(ranks, tmp_path):
    first = ranks(2).run(read_batches, tmp_path, 2)
    rest = ranks(3).run(read_batches, tmp_path, 100)
    assert sorted(sample for samples, _ in first + rest for sample in samples) == list(range(26))
    assert len({draw for _, draws in rest for draw in draws}) == 9
    following = ranks(1).run(read_batches, tmp_path, 100)[0][0]
    sampler = torch.utils.data.DistributedSampler(range(26), 1, 0)
    sampler.set_epoch(1)
    assert following == list(sampler)


def in_the_middle_of_an_accumulation():
    with shared_folder() as folder:
        engine, batches = start_noisy(0, "2")
        go_on(engine, batches, 3)
        with warns("in the middle of an accumulation"):
            engine.save_checkpoint(folder)
        (loss, *_), after = go_on(engine, batches, 1)
        # The save has cost the running job nothing.
        assert after == go_on(*start_noisy(0, "2"), 4)[1]

        engine, batches = start_noisy(7, "2")
        with warns("in the middle of an accumulation"):
            engine.load_checkpoint(folder)
        assert go_on(engine, batches, 1)[0][0] == loss
        assert (engine.global_steps, engine.is_gradient_accumulation_boundary()) == (1, True)


def with_another_precision_and_accumulation():
    with shared_folder() as folder:
        engine = start_as("2", **PRECISIONS["fp16"])
        run_updates(engine, range(2))
        engine.save_checkpoint(folder)
        masters = muster.load_state_dict(folder)
        assert not torch.equal(masters["gain"], masters["gain"].half().float())
        for precision, dtype, scale in ("fp32", torch.float32, 1), ("bf16", torch.bfloat16, 1):
            engine = start_as("1", toy.Toy(seed=1), n_steps=3, **PRECISIONS[precision])
            engine.load_checkpoint(folder)
            for name, weights in whole_weights(engine).items():
                assert torch.equal(weights, masters[name].to(dtype).float()), name
            assert (engine.optimizer.cur_scale, engine.micro_steps) == (scale, 3)
        engine.save_checkpoint(folder)
        engine = start_as("2", **PRECISIONS["fp16"])
        engine.load_checkpoint(folder)
        assert engine.optimizer.cur_scale == 2**8


def with_another_optimizer_or_scheduler():
    def start(kind="AdamW", **options):
        return start_as("2", toy.Toy(seed=1), optimizer=(kind, {"lr": 0.5}), **options)

    steps = {"type": "StepLR", "params": {"step_size": 1}}
    with shared_folder() as folder:
        engine = start_as("2", scheduler=steps)
        run_updates(engine, range(2))
        engine.save_checkpoint(folder)
        weights, rates = whole_weights(engine), engine.get_lr()
        with raises("state of AdamW, but .* is Lion; pass load_optimizer_states=False"):
            start("Lion").load_checkpoint(folder)
        with raises("StepLR, but .* is ConstantLR; pass load_lr_scheduler_states=False"):
            start(scheduler={"type": "ConstantLR", "params": {}}).load_checkpoint(folder)
        with raises("'gain' was in the optimizer's group 1, and is now in .* group 0"):
            muster.initialize(model=toy.Toy(), config=configure())[0].load_checkpoint(folder)
        for engine, options, expected_rates, n_steps in [
            (start("Lion", scheduler=steps), {"load_optimizer_states": False}, rates, 2),
            (start(scheduler=steps), {"load_lr_scheduler_states": False}, [0.5, 3e-3], 2),
            (start("Lion", scheduler=steps), {"load_module_only": True}, [0.5, 3e-3], 0),
        ]:
            engine.load_checkpoint(folder, **options)
            assert (engine.get_lr(), engine.global_steps) == (expected_rates, n_steps)
            torch.testing.assert_close(whole_weights(engine), weights, atol=0, rtol=0)
            run_updates(engine, range(1))


def with_no_optimizer_or_a_compiled_model():
    with shared_folder() as folder:
        model = toy.Toy()
        model.blocks[1] = torch.compile(model.blocks[1], backend="eager")
        engine = start_as("2", torch.compile(model, backend="eager"))
        engine.save_checkpoint(folder)
        expected = toy.Toy().state_dict()
        for layout in ("0", "3"):
            torch.testing.assert_close(muster.load_state_dict(folder), expected, atol=0, rtol=0)
            config = lay_out(layout, optimizer=None)
            engine = muster.initialize(model=toy.Toy(seed=1), config=config)[0]
            engine.load_checkpoint(folder)
            engine.save_checkpoint(folder)
        torch.testing.assert_close(muster.load_state_dict(folder), expected, atol=0, rtol=0)
        with raises("no optimizer's state.* load_optimizer_states=False"):
            start_as("2").load_checkpoint(folder)


def without_frozen_weights():
    with shared_folder() as folder:
        start_as("3").save_checkpoint(folder, exclude_frozen_parameters=True)
        assert "frozen" not in muster.load_state_dict(folder)
        engine = start_as("2", toy.Toy(seed=1))
        engine.load_checkpoint(folder)
        assert torch.equal(engine.module.frozen, toy.Toy(seed=1).frozen)
        assert torch.equal(engine.module.transposed, toy.Toy().transposed)


def with_odd_tensors():
    def start(value):
        model = toy.Toy()
        model.nothing = torch.nn.Parameter(torch.zeros(0), requires_grad=False)
        model.codes = torch.nn.Parameter(torch.full((99,), value).byte(), requires_grad=False)
        model.register_buffer("mask", (torch.eye(3) * value).bool().t())
        model.register_buffer("phase", torch.full((2,), value * 1j, dtype=torch.complex128))
        model.register_buffer("edges", (torch.eye(3) * value * RANK).to_sparse())
        config = lay_out("3")
        config["zero_optimization"]["stage3_param_persistence_threshold"] = 0
        return muster.initialize(model=model, config=config)[0]

    with shared_folder() as folder:
        (saved := start(5)).save_checkpoint(folder, background=True)
        saved.wait_for_checkpoint()
        (engine := start(0)).load_checkpoint(folder, allow_pickle=True)
        for name in ("codes", "mask", "phase", "edges"):
            assert torch.equal(getattr(engine, name).to_dense(), getattr(saved, name).to_dense())


def with_edited_weights():
    with shared_folder() as folder:
        engine = start_as("2", **PRECISIONS["bf16"])
        engine.module.load_state_dict(edited := toy.Toy(seed=1).bfloat16().state_dict())
        engine.save_checkpoint(folder)
        found = muster.load_state_dict(folder, dtype=torch.bfloat16)
        torch.testing.assert_close(found, edited, atol=0, rtol=0)
        assert found["head.weight"] is found["embed.weight"]


def with_client_state_of_every_kind():
    with shared_folder() as folder:
        engine = start_as("2")
        state = {"args": argparse.Namespace(out=Path("a")), 3: (torch.ones(2) * RANK, {2**70})}
        engine.save_checkpoint(folder, client_state=state)
        assert repr(engine.load_checkpoint(folder)[1]) == repr(state)

        state = {"share": fractions.Fraction(1, 3) if RANK else 0}
        with warns("client_state['share'], of type Fraction"):
            engine.save_checkpoint(folder, client_state=state)
        run_updates(engine, range(1))
        with raises(r"client_state\['share'\].* allow_pickle=True"):
            engine.load_checkpoint(folder)
        assert engine.global_steps == 1
        assert engine.load_checkpoint(folder, allow_pickle=True)[1] == state


def keeping_the_newest():
    with shared_folder() as folder:
        engine = start_as("2")
        for update in range(4):
            run_updates(engine, [update])
            engine.save_checkpoint(folder, keep=2, background=update % 2 == 0)
        engine.save_checkpoint(folder, "best", save_latest=False)
        assert {p.name for p in folder.iterdir()} == {
            "global_step3",
            "global_step4",
            "best",
            "latest",
        }
        assert engine.load_checkpoint(folder)[0] == f"{folder}/global_step4"
        engine.load_checkpoint(folder, "global_step3")
        assert everyone(engine.global_steps) == [3] * N_RANKS


def as_one_16_bit_file():
    with shared_folder() as folder:
        with warns("stage3_gather_16bit_weights_on_model_save"):
            assert not start_as("3").save_16bit_model(folder)
        assert not folder.exists()
        for layout in ("1", "3"):
            config = lay_out(layout, **PRECISIONS["bf16"])
            config["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] = True
            engine = muster.initialize(model=toy.Toy(), config=config)[0]
            assert engine.save_16bit_model(folder, layout, exclude_frozen_parameters=layout == "1")
            found, expected = torch.load(folder / layout), toy.Toy().bfloat16().state_dict()
            if layout == "1":
                del expected["frozen"]
            torch.testing.assert_close(found, expected, atol=0, rtol=0)
            assert found["head.weight"].data_ptr() == found["embed.weight"].data_ptr()


@pytest.mark.parametrize(
    "scenario",
    [
        in_the_middle_of_an_accumulation,
        with_another_precision_and_accumulation,
        with_another_optimizer_or_scheduler,
        with_no_optimizer_or_a_compiled_model,
        without_frozen_weights,
        with_odd_tensors,
        with_edited_weights,
        with_client_state_of_every_kind,
        keeping_the_newest,
        as_one_16_bit_file,
    ],
)
def test_saving(ranks, scenario):
    ranks(2).run(scenario)


def build_transformer(family):
    import transformers

    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 2, "hidden_size": 16, "num_attention_heads": 2, "vocab_size": 40}
    if family != "gpt2":
        sizes["intermediate_size"] = 24
    config = transformers.AutoConfig.for_model(family, **sizes, bos_token_id=0, eos_token_id=0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.generation_config.max_length = 17
    return model


def tune_transformer(folder, family):
    engine = muster.initialize(model=build_transformer(family), config=lay_out("3", n_steps=1))[0]
    tokens = toy.batches(0, 1, N_RANKS)[0, RANK]
    engine.backward(engine(tokens, labels=tokens).loss)
    engine.step()
    engine.save_checkpoint(folder)
    with torch.no_grad():
        return engine.eval()(tokens).logits.tolist()


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama"])
def test_an_export_opens_with_from_pretrained(ranks, tmp_path, family):
    import transformers

    logits = ranks(2).run(tune_transformer, tmp_path / "in", family)[0]
    subprocess.run(
        ["muster", "checkpoint", "export", tmp_path / "in", tmp_path / "out"], check=True
    )
    opener = transformers.AutoModelForCausalLM.from_pretrained
    model, report = opener(tmp_path / "out", output_loading_info=True)
    assert not any(report.values()), report
    assert model.generation_config.max_length == 17
    assert model.config.architectures == [type(model).__name__]
    torch.testing.assert_close(model(toy.batches(0, 1, 2)[0, 0]).logits, torch.tensor(logits))
    build_transformer(family).load_state_dict(muster.load_state_dict(tmp_path / "in"))


def save_wrapped(folder):
    model = torch.nn.Sequential(build_transformer("llama"))
    muster.initialize(model=model, config=lay_out("3"))[0].save_checkpoint(folder)


def test_the_export_of_a_wrapped_model_says_what_would_work(ranks, tmp_path):
    ranks(2).run(save_wrapped, tmp_path)
    command = ["muster", "checkpoint", "export", tmp_path, tmp_path / "out"]
    job = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "load muster.load_state_dict(DIR) into the wrapper" in job.stderr
    expected = torch.nn.Sequential(build_transformer("llama")).state_dict()
    torch.testing.assert_close(muster.load_state_dict(tmp_path), expected, atol=0, rtol=0)


def test_kills_leave_a_whole_checkpoint():
    script = Path(__file__).with_name("kills.py")
    job = subprocess.run([sys.executable, script, "--kills", "8"], capture_output=True, text=True)
    assert job.returncode == 0, job.stderr
    assert job.stdout.startswith("8 kills")
