"""What the tests of checkpoints share. It runs inside ranks."""

import contextlib
import random
import shutil
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import muster
from support import toy
from support.driving import N_RANKS, RANK, configure, gathered

LAYOUTS = {
    "0": {"stage": 0},
    "1": {"stage": 1},
    "2": {"stage": 2},
    "3": {"stage": 3, "stage3_param_persistence_threshold": 30},
    "2-host": {"stage": 2, "offload_optimizer": {"device": "cpu"}},
    "2-disk": {"stage": 2, "offload_optimizer": {"device": "nvme"}},
    "3-host": {
        "stage": 3,
        "offload_optimizer": {"device": "cpu"},
        "offload_param": {"device": "cpu"},
    },
    "3-disk": {"stage": 3, "offload_optimizer": {"device": "nvme"}},
}


def lay_out(layout, **options):
    config = configure(**options)
    config["zero_optimization"] |= LAYOUTS[layout]
    if layout.endswith("disk"):
        on_disk = {"device": "nvme", "nvme_path": tempfile.gettempdir()}
        config["zero_optimization"]["offload_optimizer"] = on_disk
    return config


def start_as(layout="2", model=None, **options):
    model = model or toy.Toy()
    groups = toy.two_groups(model)
    config = lay_out(layout, **options)
    return muster.initialize(model=model, model_parameters=groups, config=config)[0]


def everyone(value):
    """Each rank's value, for any backend."""
    values = [None] * N_RANKS
    with torch.utils._python_dispatch._disable_current_modes():
        dist.all_gather_object(values, value)
    return values


@contextlib.contextmanager
def alone():
    """Yields whether this rank is the one to act. The others wait for it."""
    everyone(None)
    yield RANK == 0
    everyone(None)


@contextlib.contextmanager
def shared_folder():
    folder = Path(everyone(tempfile.mkdtemp() if RANK == 0 else None)[0])
    yield folder / "my checkpoints"
    with alone() as acts:
        if acts:
            shutil.rmtree(folder)


def whole_weights(engine):
    with muster.zero.GatheredParameters(list(engine.parameters())):
        return toy.Record().finish(engine.module).weights


def run_updates(engine, updates, n_shares=6):
    """Each update sees the same samples on 1, 2 and 3 ranks. Returns the mean losses."""
    losses = []
    for update in updates:
        mine = toy.batches(update, 1, n_shares).view(N_RANKS, -1, toy.LENGTH + 1)[RANK]
        for tokens in mine.to(engine.device).chunk(engine.gradient_accumulation_steps()):
            losses.append((loss := engine(tokens)).detach())
            engine.backward(loss)
            engine.step()
    return gathered(torch.stack(losses)).mean(0).view(len(updates), -1).mean(1).tolist()


class Tally(nn.Module):
    """Has state that is no tensor."""

    n_calls = 0

    def forward(self, x):
        self.n_calls += 1
        return x * (1 + 1 / self.n_calls)

    def get_extra_state(self):
        return {"calls": (self.n_calls,)}

    def set_extra_state(self, state):
        (self.n_calls,) = state["calls"]


class Noisy(nn.Module):
    """Its loss depends on every kind of state that a checkpoint holds."""

    def __init__(self, seed):
        torch.manual_seed(seed + RANK)
        random.seed(seed + RANK)
        super().__init__()
        self.embed = nn.Embedding(toy.VOCABULARY, toy.WIDTH)
        self.frozen = nn.Linear(toy.WIDTH, toy.WIDTH).requires_grad_(False)
        self.body = nn.Sequential(nn.Dropout(0.3), nn.BatchNorm1d(toy.WIDTH), toy.Block(), Tally())
        self.head = nn.Linear(toy.WIDTH, toy.VOCABULARY, bias=False)
        self.head.weight = self.embed.weight
        nn.init.normal_(self.embed.weight, std=0.1)

    def forward(self, tokens):
        x = self.body(self.frozen(self.embed(tokens[:, :-1].flatten())))
        logits = self.head(x + self.body[1].running_mean.clone()).float()
        return nn.functional.cross_entropy(logits, tokens[:, 1:].flatten()) * random.uniform(1, 2)
