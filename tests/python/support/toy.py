"""A small model with every awkward kind of parameter, and plain PyTorch training as the oracle."""

import copy
import functools
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.checkpoint import checkpoint

import muster

VOCABULARY, WIDTH, LENGTH, MICRO_BATCH = 37, 24, 5, 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 51)
        self.down = nn.Linear(51, WIDTH)

    def forward(self, x):
        return x + self.down(torch.tanh(self.up(self.norm(x))))


class Toy(nn.Module):
    """`route` lists the blocks that forward runs; with `routed`, each sample picks one more."""

    def __init__(self, seed=0, route=(0, 1, 2), reentrant=None, routed=False, sparse=False):
        torch.manual_seed(seed)
        super().__init__()
        self.route, self.reentrant, self.routed = route, reentrant, routed
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.empty = nn.Parameter(torch.zeros(0, 3))
        self.frozen = nn.Parameter(0.1 * torch.randn(WIDTH), requires_grad=False)
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.position = nn.Embedding(LENGTH, WIDTH, sparse=sparse)
        self.blocks = nn.ModuleList(Block() for _ in range(max(route) + 1))
        self.experts = nn.ModuleList(Block() for _ in range(3 * routed))
        self.unused = nn.Linear(7, 9)
        self.transposed = nn.Parameter(0.1 * torch.randn(WIDTH, WIDTH).t())
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embed.weight
        nn.init.normal_(self.embed.weight, std=0.1)
        self.register_buffer("positions", torch.arange(LENGTH))

    def forward(self, tokens):
        x = self.embed(tokens[:, :-1]) + self.position(self.positions) + self.frozen
        for block in (self.blocks[index] for index in self.route):
            plain = self.reentrant is None
            x = block(x) if plain else checkpoint(block, x, use_reentrant=self.reentrant)
        if self.routed:
            choices = (tokens[:, 0] % 3).tolist()
            x = torch.stack([self.experts[c](row) for c, row in zip(choices, x, strict=True)])
        logits = self.head((x + x @ self.transposed) * self.gain) + self.empty.sum()
        loss = nn.functional.cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten())
        # A term that does not pass through any output must be divided by the accumulation too.
        return loss + 0.1 * self.gain.float().square()


def batches(update, n_steps, n_ranks):
    """Indexed by micro-step and rank."""
    generator = torch.Generator().manual_seed(1000 + update % 4)
    shape = (n_steps, n_ranks, MICRO_BATCH, LENGTH + 1)
    return torch.randint(VOCABULARY, shape, generator=generator)


def two_groups(model):
    """Interleaved, so that every bucket has spans of both."""
    params = list(model.parameters())
    return [
        {"params": [p for p in params if p.dim() >= 2]},
        {"params": [p for p in params if p.dim() < 2], "weight_decay": 0.0, "lr": 3e-3},
    ]


@dataclass
class Record:
    losses: list = field(default_factory=list)
    norms: list = field(default_factory=list)
    scales: list = field(default_factory=list)
    weights: dict = field(default_factory=dict)

    def finish(self, model):
        with muster.zero.GatheredParameters(model.parameters()):
            named = model.named_parameters()
            self.weights = {name: param.detach().float().cpu().clone() for name, param in named}
        return self


def _off_the_double(function):
    """The oracle has nothing to learn from the double, which is slow."""

    @functools.wraps(function)
    def run(*args, **kwargs):
        with _disable_current_modes():
            return function(*args, **kwargs)

    return run


def _clip_and_step(model, optimizer, clip):
    trained = [p for p in model.parameters() if p.requires_grad]
    for param in trained:
        param.grad = torch.zeros_like(param) if param.grad is None else param.grad.to_dense()
    norm = nn.utils.clip_grad_norm_(trained, clip or float("inf")).item()
    optimizer.step()
    optimizer.zero_grad()
    return norm


@_off_the_double
def train_plainly(model, optimizer, n_updates, n_steps, n_ranks, clip, after_update=None):
    """One process, and each update's samples in one batch."""
    record = Record()
    for update in range(n_updates):
        loss = model(batches(update, n_steps, n_ranks).flatten(0, 2).to(model.gain.device))
        loss.backward()
        record.losses.append(loss.item())
        record.norms.append(_clip_and_step(model, optimizer, clip))
        if after_update:
            after_update(update, model, optimizer)
    return record.finish(model)


@_off_the_double
def train_with_masters(masters, optimizer, dtype, n_updates, n_steps, n_ranks, clip, scaling=None):
    """A 16-bit copy computes; `masters` is updated. `scaling` is (scale, window, overflows)."""
    scale, window, overflows = scaling or (1.0, None, ())
    model = copy.deepcopy(masters).to(dtype)
    masters.load_state_dict(model.state_dict())
    pairs = list(zip(model.parameters(), masters.parameters(), strict=True))
    record, n_clean = Record(), 0
    for update in range(n_updates):
        loss = model(batches(update, n_steps, n_ranks).flatten(0, 2).to(model.gain.device))
        record.losses.append(loss.item())
        if update in overflows:
            scale, n_clean = scale / 2, 0
            record.norms.append(None)
        else:
            model.zero_grad()
            (loss * scale).backward()
            for half, master in pairs:
                master.grad = None if half.grad is None else half.grad.float() / scale
            record.norms.append(_clip_and_step(masters, optimizer, clip))
            model.load_state_dict(masters.state_dict())
            if window and n_clean and n_clean % window == 0:
                scale *= 2
            n_clean += 1
        record.scales.append(scale)
    return record.finish(model)
