"""Optimizer state that is not simply a value for each element."""

import importlib.util

import pytest
import torch
from torch import nn

import muster
from muster.native.blocks import Coded
from support.driving import N_RANKS, raises
from support.saving import lay_out, whole_weights

needs_bitsandbytes = pytest.mark.skipif(
    not importlib.util.find_spec("bitsandbytes"), reason="bitsandbytes is not installed"
)


class Wide(nn.Module):
    """Buckets and ranks cut its matrix into parts on both sides of 4096 elements."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        super().__init__()
        self.layer = nn.Linear(131, 150)

    def forward(self, update):
        x = torch.randn(8, 131, generator=torch.Generator().manual_seed(update))
        return (self.layer(x) - 1).square().mean()


def start(kind, layout, seed=0, **arguments):
    if isinstance(kind, str):
        import bitsandbytes

        kind = getattr(bitsandbytes.optim, kind)
    model = Wide(seed)
    zero = {"reduce_bucket_size": 17000}
    config = lay_out(layout, optimizer=None, n_steps=1, zero=zero)
    config["zero_allow_untested_optimizer"] = True
    optimizer = kind(model.parameters(), lr=1e-3, **arguments)
    return muster.initialize(model=model, optimizer=optimizer, config=config)[0]


def train(engine, updates):
    for update in updates:
        engine.backward(engine(update))
        engine.step()
    return whole_weights(engine)["layer.weight"]


def save_and_resume(folder, kind, layout):
    engine = start(kind, layout)
    engine.save_checkpoint(folder)
    engine.load_checkpoint(folder)
    saved = train(engine, range(4))
    types = {entry["state1"].dtype for entry in engine.optimizer.state.values()}
    assert torch.uint8 in types
    engine.save_checkpoint(folder, background=True)
    expected = train(engine, range(4, 7))
    engine.wait_for_checkpoint()
    (engine := start(kind, layout, seed=1)).load_checkpoint(folder)
    assert torch.equal(train(engine, range(4, 7)), expected)
    return saved.tolist(), expected.tolist()


def resume(folder, kind, layout, **options):
    (engine := start(kind, layout, seed=1)).load_checkpoint(folder, **options)
    return train(engine, range(4, 7)).tolist()


@needs_bitsandbytes
@pytest.mark.parametrize(
    ("kind", "layout", "n_ranks", "other"),
    [("AdamW8bit", "2", 3, "3"), ("PagedAdamW8bit", "0", 2, "1"), ("AdEMAMix8bit", "3", 1, "0")],
)
def test_8_bit_state_resumes_exactly_and_closely_elsewhere(
    ranks, tmp_path, kind, layout, n_ranks, other
):
    saved, expected = map(torch.tensor, ranks(2).run(save_and_resume, tmp_path, kind, layout)[0])

    def measure(**options):
        found = ranks(n_ranks).run(resume, tmp_path, kind, other, **options)[0]
        return (torch.tensor(found) - expected).norm() / (expected - saved).norm()

    assert measure() < 0.03
    assert measure(load_optimizer_states=False) > 0.3


def save_as_earlier_versions_did(folder, layout):
    """They took bitsandbytes for any other optimizer."""
    engine = start("AdamW8bit", layout, min_8bit_size=1)
    train(engine, range(4))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("muster.zero.blockwise.is_blockwise", lambda _: False)
        patch.setattr("muster.checkpoint.training._list_discordant", lambda *_: [])
        engine.save_checkpoint(folder)
    return train(engine, range(4, 7))


def from_an_earlier_version(folder):
    expected = save_as_earlier_versions_did(folder, "0")
    (engine := start("AdamW8bit", "0", min_8bit_size=1)).load_checkpoint(folder)
    assert torch.equal(train(engine, range(4, 7)), expected)
    save_as_earlier_versions_did(folder, "2")
    with raises("'layer.weight': 8-bit state of 19650 elements .* load_optimizer_states=False"):
        engine.load_checkpoint(folder)


@needs_bitsandbytes
def test_codes_that_an_earlier_version_saved_load_only_if_they_are_whole(ranks, tmp_path):
    ranks(2).run(from_an_earlier_version, tmp_path)


def decode_as_bitsandbytes():
    from bitsandbytes import functional

    values = torch.randn(5000, generator=torch.Generator().manual_seed(0))
    codes, state = functional.quantize_blockwise(values, blocksize=256)
    expected = functional.dequantize_blockwise(codes, state)
    assert torch.equal(Coded(codes, state.absmax, state.code)[300:4999], expected[300:4999])


@needs_bitsandbytes
def test_codes_mean_what_they_do_to_bitsandbytes(ranks):
    ranks(1).run(decode_as_bitsandbytes)


class Keeper(torch.optim.Optimizer):
    """Momentum, kept where ``place`` says; beside it, a table that is the same for every tensor."""

    def __init__(self, params, lr, place):
        super().__init__(params, {"lr": lr})
        self.place = place

    @torch.no_grad()
    def step(self):
        for param in self.param_groups[0]["params"]:
            state = self.state[param]
            if not state:
                state["table"] = torch.tensor([0.9, 0.1, 0.0])
                state["kept"] = self.place(torch.zeros_like(param))
            moment = state["kept"][0] if self.place is not torch.clone else state["kept"]
            param.sub_(moment.mul_(state["table"][0]).add_(param.grad), alpha=1e-3)


def with_state_that_cannot_be_cut(folder):
    assert N_RANKS > 1
    for place, then, now, pattern in [
        (torch.clone, "2", "3", None),
        (lambda moment: [moment], "0", "0", None),
        (lambda moment: [moment], "0", "2", "state '.*' of 'layer.weight' cannot be cut"),
        (lambda moment: moment[None], "2", "2", "'kept' of 'layer.weight' .* is not saved whole"),
    ]:
        train(engine := start(Keeper, then, place=place), range(2))
        engine.save_checkpoint(folder)
        expected = train(engine, range(2, 4))
        engine = start(Keeper, now, seed=1, place=place)
        if pattern:
            with raises(f"{pattern}.* load_optimizer_states=False"):
                engine.load_checkpoint(folder)
            engine.load_checkpoint(folder, load_optimizer_states=False)
        else:
            engine.load_checkpoint(folder)
            torch.testing.assert_close(train(engine, range(2, 4)), expected)


def test_other_state_is_restored_or_refused_by_name(ranks, tmp_path):
    ranks(2).run(with_state_that_cannot_be_cut, tmp_path)
