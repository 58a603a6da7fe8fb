"""Models that use their weights where no hook on a module would expect it."""

import dataclasses
import types

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from support.toy import LENGTH, VOCABULARY, WIDTH, Block


class Frame(nn.Module):
    """A language model around `middle`. Its output head is just the embedding's weight."""

    def __init__(self, make_middle, seed=0):
        torch.manual_seed(seed)
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        nn.init.normal_(self.embed.weight, std=0.1)
        self.layers = nn.ModuleList([Block(), make_middle(), Block()])

    def forward(self, tokens):
        x = self.layers[0](self.embed(tokens[:, :-1]))
        x, extra = self.layers[1].run(x)
        logits = functional.linear(self.layers[2](x) * self.gain, self.embed.weight)
        return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()) + extra


class Middle(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def run(self, x):
        return self(x), 0


class Attention(Middle):
    """It uses out_proj's weight without calling out_proj."""

    def __init__(self):
        super().__init__()
        self.attention = nn.ModuleList([nn.MultiheadAttention(WIDTH, 2, batch_first=True)])

    def forward(self, x):
        return x + self.attention[0](x, x, x)[0]


@dataclasses.dataclass(frozen=True)
class _Rows:
    some: torch.Tensor


class _Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Parameter(0.1 * torch.randn(2 * LENGTH, WIDTH))

    def forward(self, length):
        return {"view": _Rows(self.rows[:length]), "itself": self.rows}


class ReturnsWeights(Middle):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList([_Table()])

    def forward(self, x):
        table = self.tables[0](LENGTH)
        return self.parts[0](x) * (1 + table["view"].some) + table["itself"].mean()


class ChangesOutputsInPlace(Middle):
    def forward(self, x):
        for part in self.parts:
            x = part(x).add_(x).relu_()
        return x


class _Carrier(nn.Linear):
    def forward(self, x, carried):
        return super().forward(x).tanh(), carried


class PassesAnInputThrough(Middle):
    def __init__(self):
        super().__init__()
        self.carriers = nn.ModuleList(_Carrier(WIDTH, WIDTH) for _ in range(2))

    def forward(self, x):
        carried = self.parts[0](x)
        for carrier in self.carriers:
            x, carried = carrier(x, carried)
        return x + carried


class KeepsALoss(Middle):
    """The last thing that it computes leaves through an attribute."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(LENGTH, WIDTH))

    def forward(self, x):
        out = self.parts[0](x)
        self.extra = (x * self.scale).square().mean()
        return out

    def run(self, x):
        return self(x), self.extra


class ReturnsAnObject(KeepsALoss):
    def forward(self, x):
        return types.SimpleNamespace(value=self.parts[0](x) * self.scale)

    def run(self, x):
        return self(x).value, 0


class ReentersAnObject(ReturnsAnObject):
    def run(self, x):
        return checkpoint(lambda y: self(y).value, x, use_reentrant=True), 0


class SkipsHooks(Middle):
    def forward(self, x):
        return self.parts[1].forward(self.parts[0].forward(x))


class CheckpointsARegion(Middle):
    reentrant = False

    def forward(self, x):
        def region(y):
            return self.parts[1](self.parts[0](y).tanh() @ self.parts[2].weight)

        return self.parts[0](checkpoint(region, x, use_reentrant=self.reentrant))


class ReentersARegion(CheckpointsARegion):
    reentrant = True


class Differentiates(Middle):
    """As a model of forces does."""

    def forward(self, x):
        energy = self.parts[1](self.parts[0](x).tanh()).square().sum()
        return x + 0.1 * torch.autograd.grad(energy, x, create_graph=True)[0]


class ChangesItsWeights(Middle):
    """One part follows another, as a momentum encoder does."""

    def __init__(self):
        super().__init__()
        self.parts[1:].requires_grad_(False)

    def forward(self, x):
        first, second, third = (part.weight for part in self.parts)
        with torch.no_grad():
            first.clamp_(-0.15, 0.15)
        second.data.clamp_(-0.1, 0.1)
        third.data = 0.5 * first.data
        return self.parts[2](self.parts[1](self.parts[0](x)))


class Recurrent(Middle):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0]


class Adapted(Middle):
    """Low-rank adapters on frozen weights, one of them of another type."""

    def __init__(self):
        super().__init__()
        self.parts.requires_grad_(False)
        self.parts[2].double()
        self.down = nn.ModuleList(nn.Linear(WIDTH, rank, bias=False) for rank in (2, 8))
        self.up = nn.ModuleList(nn.Linear(rank, WIDTH, bias=False) for rank in (2, 8))

    def forward(self, x):
        for frozen, down, up in zip(self.parts, self.down, self.up, strict=False):
            x = frozen(x) + up(down(x))
        return self.parts[2](x.double()).float()


class Router(Middle):
    """Each sample picks an expert, and they differ in size."""

    def __init__(self, reentrant=None):
        super().__init__()
        self.reentrant = reentrant
        self.parts.append(Block())

    def forward(self, x):
        choices = (x[:, 0].detach()[:, : len(self.parts)].argmax(1)).tolist()
        return torch.stack([self._ask(c, row) for c, row in zip(choices, x, strict=True)])

    def _ask(self, choice, row):
        if self.reentrant is None:
            return self.parts[choice](row)
        return checkpoint(self.parts[choice], row, use_reentrant=self.reentrant)


class Steered(Middle):
    route = (0, 1, 2)

    def __init__(self):
        super().__init__()
        self.parts.append(Block())

    def forward(self, x):
        for index in self.route:
            x = self.parts[index](x).tanh()
        return x


MIDDLES = {
    kind.__name__: kind
    for kind in (
        *(Attention, ReturnsWeights, ChangesOutputsInPlace, PassesAnInputThrough, KeepsALoss),
        *(ReturnsAnObject, SkipsHooks, CheckpointsARegion, ReentersARegion, Differentiates),
        *(ReentersAnObject, Recurrent, Adapted),
    )
}
