"""The jobs whose checkpoints DeepSpeed has written into tests/checkpoints/deepspeed.

Both DeepSpeed and muster run them, so this imports neither.
"""

import argparse
import functools
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import nn

FOLDER = Path(__file__).resolve().parents[2] / "checkpoints" / "deepspeed"
N_SAMPLES, N_SAVED, N_MORE = 6, 4, 4
CLIENT_STATE = {"epoch": 2, "args": argparse.Namespace(out=Path("runs")), "best": torch.ones(2)}


class Model(nn.Module):
    """Its sizes divide by neither 2 nor 3."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))
        self.embed = nn.Embedding(7, 5)
        self.frozen = nn.Linear(5, 5).requires_grad_(False)
        self.up = nn.Linear(5, 11)
        self.down = nn.Linear(11, 5)
        self.head = nn.Linear(5, 7, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("shift", torch.randn(5))

    def forward(self, tokens):
        x = self.frozen(self.embed(tokens[:, :-1]))
        x = self.down(torch.tanh(self.up(x))) + self.shift.to(x.dtype)
        logits = self.head(x * self.gain).float()
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def list_groups(model):
    """The second is empty, and the last has fewer elements than there are ranks."""
    return [
        {"params": [model.down.weight, model.embed.weight, model.up.weight]},
        {"params": []},
        {"params": [model.up.bias, model.down.bias], "weight_decay": 0.0, "lr": 0.02},
        {"params": [model.gain]},
    ]


class Job(NamedTuple):
    n_ranks: int
    zero: dict
    optimizer: object  # the configuration's, or a function of the groups
    more: dict
    scheduler: object = None  # a function of the optimizer
    omits_frozen: bool = False
    overflows: tuple = ()  # the updates whose loss is made infinite


def _named(kind, **params):
    return {"type": kind, "params": {"lr": 0.05, "weight_decay": 0.1, **params}}


def _adam_8bit(groups):
    import bitsandbytes

    return bitsandbytes.optim.AdamW8bit(groups, lr=0.05, min_8bit_size=20)


ADAM = _named("Adam")
ADAMW = functools.partial(torch.optim.AdamW, lr=0.05, weight_decay=0.1)
SGD = functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9)
RMSPROP = functools.partial(torch.optim.RMSprop, lr=0.01, momentum=0.5)
DECAY = functools.partial(torch.optim.lr_scheduler.LambdaLR, lr_lambda=lambda n: 0.8**n)
STEPS = functools.partial(torch.optim.lr_scheduler.StepLR, step_size=3, gamma=0.5)
WARM = {"scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": 0.05, "warmup_num_steps": 9}}}
BF16 = {"bf16": {"enabled": True}}
FP16 = {"fp16": {"enabled": True, "initial_scale_power": 8, "loss_scale_window": 6}}
FP32_SUMS = {"data_types": {"grad_accum_dtype": "fp32"}}
ANY = {"zero_allow_untested_optimizer": True}
HOST = {"offload_optimizer": {"device": "cpu"}}
SMALL = {"stage": 3, "sub_group_size": 20, "stage3_param_persistence_threshold": 6}

JOBS = {
    "0-adam": Job(2, {"stage": 0}, ADAM, WARM),
    "0-bf16-adamw": Job(2, {"stage": 0}, ADAMW, BF16, DECAY),
    "0-fp16-adam": Job(2, {"stage": 0}, ADAM, FP16 | WARM, overflows=(0,)),
    "0-fp16-sgd": Job(2, {"stage": 0}, SGD, FP16, overflows=(0,)),
    "1-rmsprop": Job(3, {"stage": 1}, RMSPROP, ANY, STEPS),
    "1-bf16-fp32-sums": Job(2, {"stage": 1}, ADAM, BF16 | FP32_SUMS),
    "2-round-robin": Job(3, {"stage": 2, "round_robin_gradients": True}, ADAM, WARM),
    "2-host-fp16": Job(2, {"stage": 2, **HOST}, ADAM, FP16 | WARM, overflows=(0, 1, 3, 4)),
    "2-elastic": Job(2, {"stage": 2, "elastic_checkpoint": True}, ADAMW, {}, DECAY, True),
    "2-8bit": Job(2, {"stage": 2}, _adam_8bit, ANY),
    "2-adagrad": Job(2, {"stage": 2, **HOST}, _named("Adagrad", weight_decay=0.0), {}),
    "3-adamw": Job(3, SMALL, ADAMW, {}, DECAY),
    "3-host-bf16": Job(2, SMALL | HOST, ADAM, BF16 | WARM),
    "3-sgd": Job(2, {"stage": 3}, SGD, ANY, omits_frozen=True),
}


def start(library, job, seed, **changes):
    """``library`` is deepspeed or muster."""
    model = Model(seed)
    config = {
        "train_batch_size": N_SAMPLES,
        "gradient_clipping": 1.0,
        "zero_optimization": job.zero,
        **job.more,
        **changes,
    }
    groups = list_groups(model)
    if isinstance(job.optimizer, dict):
        config["optimizer"] = job.optimizer
        parts = {"model_parameters": groups}
    else:
        parts = {"optimizer": job.optimizer(groups)}
    return library.initialize(model=model, config=config, lr_scheduler=job.scheduler, **parts)[0]


def train(engine, job, updates):
    """Each update sees the same samples on any number of ranks. Returns what it was like."""
    record = {"losses": [], "rates": [], "scales": []}
    for update in updates:
        generator = torch.Generator().manual_seed(update % 2)
        tokens = torch.randint(7, (N_SAMPLES, 4), generator=generator)
        loss = engine(tokens.chunk(dist.get_world_size())[dist.get_rank()])
        record["rates"].append(float(engine.optimizer.param_groups[0]["lr"]))
        engine.backward(loss * (float("inf") if update in job.overflows else 1))
        engine.step()
        dist.all_reduce(total := loss.detach().clone())
        record["losses"].append(total.item() / dist.get_world_size())
        if "fp16" in job.more:
            record["scales"].append(_find_scale(engine.optimizer))
    return record


def _find_scale(optimizer):
    return float(getattr(optimizer, "loss_scale_config", optimizer).cur_scale)
