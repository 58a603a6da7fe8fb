"""A checkpoint of format 1, which every later version must resume from. It is never rewritten.

`muster run -n 2 test_checkpoint_stored.py DIR` made it.
"""

import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import muster
from support.driving import N_RANKS, RANK
from support.saving import Tally, whole_weights

FOLDER = Path(__file__).resolve().parent.parent / "checkpoints" / "version-1"
ADAMW = {"lr": 0.25, "weight_decay": 0.5}
SCHEDULE = {"step_size": 2, "gamma": 0.5}


class Tiny(torch.nn.Module):
    def __init__(self, start):
        super().__init__()
        self.weight = torch.nn.Parameter(start * torch.arange(1.0, 91).view(3, 30))
        self.tied = self.weight
        self.frozen = torch.nn.Parameter(start * torch.tensor([1.0, -2, 3]), requires_grad=False)
        self.tally = Tally()
        self.register_buffer("mark", torch.tensor([start * (7 + RANK)]))

    def forward(self):
        return self.tally((self.frozen @ self.tied).square().mean())


def start(model, stage):
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": stage, "stage3_param_persistence_threshold": 0},
        "optimizer": {"type": "AdamW", "params": ADAMW},
        "scheduler": {"type": "StepLR", "params": SCHEDULE},
    }
    return muster.initialize(model=model, training_data=range(12), config=config)[::2]


def describe(rank):
    return {"rank": rank, 2: (b"\0", {2**64}, float("inf")), "tensor": torch.tensor([1.5])}


def make(folder):
    engine, loader = start(Tiny(1), 3)
    for _ in zip(range(3), loader, strict=False):
        engine.backward(engine())
        engine.step()
    torch.manual_seed(5)
    random.seed(5)
    # As in a job without numpy, which makes the checkpoint smaller.
    sys.modules.pop("numpy", None)
    engine.save_checkpoint(folder, client_state=describe(RANK))


def train_plainly(n_updates):
    model = Tiny(1)
    optimizer = torch.optim.AdamW([model.weight], **ADAMW)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, **SCHEDULE)
    for _ in range(n_updates):
        optimizer.zero_grad()
        model().backward()
        optimizer.step()
        scheduler.step()
    return model


def resume(stage):
    engine, loader = start(Tiny(0), stage)
    rank = RANK if N_RANKS == 2 else 0
    assert repr(engine.load_checkpoint(FOLDER)[1]) == repr(describe(rank))
    assert (engine.global_steps, engine.global_samples, engine.module.mark) == (3, 6, 7 + rank)
    assert (random.random() == random.Random(5).random()) == (N_RANKS == 2)
    order = list(torch.utils.data.DistributedSampler(range(12), 1, 0))
    assert [batch.item() for batch in loader] == order[6 + RANK :: N_RANKS]
    for _ in range(2):
        engine.backward(engine())
        engine.step()
    torch.testing.assert_close(whole_weights(engine)["weight"], train_plainly(5).weight.detach())


@pytest.mark.core
@pytest.mark.parametrize(("n_ranks", "stage"), [(1, 0), (2, 3), (3, 2)])
def test_it_resumes(ranks, n_ranks, stage):
    ranks(n_ranks).run(resume, stage)


def test_it_opens_without_an_engine():
    subprocess.run(["muster", "checkpoint", "verify", FOLDER], check=True)
    torch.testing.assert_close(muster.load_state_dict(FOLDER), train_plainly(3).state_dict())


if __name__ == "__main__":
    make(sys.argv[1])
