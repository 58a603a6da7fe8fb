"""A small language model as a list of layers, which tensor-parallel ranks can also split."""

import functools

import torch
import torch.distributed as dist
from torch import nn

VOCABULARY, WIDTH, N_BLOCKS, BATCH = 23, 12, 4, 2
CLIP, ADAM = 0.3, {"lr": 0.01, "eps": 1e-4, "weight_decay": 0.1}


class Mpu:
    """Neighbours in pairs split each block."""

    def __init__(self):
        ranks = list(range(dist.get_world_size()))
        self.tensor = self._join([ranks[i : i + 2] for i in ranks[::2]])
        self.data = self._join([ranks[0::2], ranks[1::2]])

    def _join(self, lines):
        groups = [(line, dist.new_group(line)) for line in lines]
        return next(group for line, group in groups if dist.get_rank() in line)

    def get_model_parallel_group(self):
        return self.tensor

    def get_data_parallel_group(self):
        return self.data


get_mpu = functools.cache(Mpu)


class Summed(torch.autograd.Function):
    """Over tensor-parallel ranks: the values, or else their gradients."""

    @staticmethod
    def forward(ctx, x, is_forward):
        ctx.is_forward, x = is_forward, x.clone()
        if is_forward:
            dist.all_reduce(x, group=get_mpu().tensor)
        return x

    @staticmethod
    def backward(ctx, grad):
        if not ctx.is_forward:
            dist.all_reduce(grad := grad.clone(), group=get_mpu().tensor)
        return grad, None


class Embed(nn.Module):
    def __init__(self):
        torch.manual_seed(100)
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.unused = nn.Parameter(torch.ones(3))

    def forward(self, inputs):
        tokens, mask = inputs
        return self.words(tokens), 0.5, None, mask


def unembed(module, state):
    return state[0] @ module.words.weight.T


class Block(nn.Module):
    def __init__(self, seed, is_split=False):
        torch.manual_seed(seed)
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH, bias=False)
        self.register_buffer("shift", torch.randn(WIDTH) / 4)
        self.is_split = is_split
        for param, dim in [(self.up.weight, 0), (self.up.bias, 0), (self.down.weight, 1)]:
            if is_split:
                param.data = param.data.chunk(2, dim)[dist.get_rank() % 2].clone()
                param.tensor_model_parallel = True

    def forward(self, state):
        x, gain, nothing, mask = state
        assert (nothing, mask.dtype) == (None, torch.bool)
        y = self.norm((x * mask[..., None]).cumsum(1) + self.shift.to(x.dtype))
        y = Summed.apply(y, False) if self.is_split else y
        y = self.down(torch.tanh_(self.up(y)))
        return x + gain * (Summed.apply(y, True) if self.is_split else y), gain, None, mask


def compute_loss(logits, labels):
    return nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


def list_specs(library, is_split=False):
    return [
        library.TiedLayerSpec("embed", Embed),
        *(library.LayerSpec(Block, seed, is_split) for seed in range(N_BLOCKS)),
        lambda state: (state[0] * 0.5, *state[1:]),
        library.TiedLayerSpec("embed", Embed, forward_fn=unembed),
    ]


class Whole(nn.Module):
    """The same under the same names, with nothing of muster's."""

    def __init__(self, is_split=False):
        super().__init__()
        self.tied_modules = nn.ModuleDict({"embed": Embed()})
        for seed in range(N_BLOCKS):
            self.add_module(str(seed + 1), Block(seed, is_split))

    def forward(self, inputs, labels):
        state = self.tied_modules.embed(inputs)
        for index in range(N_BLOCKS):
            state = self.get_submodule(str(index + 1))(state)
        return compute_loss(unembed(self.tied_modules.embed, [state[0] * 0.5]), labels)


def make_batches(update, count):
    """Each of its own length."""
    generator = torch.Generator().manual_seed(update)
    for index in range(count):
        tokens = torch.randint(
            VOCABULARY, (BATCH, 4 + (update + 3 * index) % 5), generator=generator
        )
        yield (tokens[:, :-1], tokens[:, :-1] % 4 > 0), tokens[:, 1:]


def train_plainly(n_updates, count, make_optimizer=torch.optim.AdamW):
    """Each update's loss and norm; and the model."""
    model, record = Whole(), []
    optimizer = make_optimizer(model.parameters(), **ADAM)
    for update in range(n_updates):
        loss = sum(model(*batch) for batch in make_batches(update, count)) / count
        loss.backward()
        model.tied_modules.embed.unused.grad = torch.zeros(3)
        record.append((loss.item(), nn.utils.clip_grad_norm_(model.parameters(), CLIP).item()))
        optimizer.step()
        optimizer.zero_grad()
    return record, model


def configure(count, schedule="1f1b", zero=1, optimizer="AdamW", **others):
    """`count` micro-batches over all replicas."""
    return {
        "train_batch_size": BATCH * count,
        "train_micro_batch_size_per_gpu": BATCH,
        "gradient_clipping": CLIP,
        "optimizer": {"type": optimizer, "params": ADAM},
        "zero_optimization": {"stage": zero, "reduce_bucket_size": 256},
        "pipeline": {"schedule": schedule},
        **others,
    }


def train(engine, updates):
    record, grid = [], engine.grid
    count = engine.train_batch_size() // BATCH
    for update in updates:
        own = list(make_batches(update, count))
        own = own[grid.get_data_parallel_rank() :: grid.get_data_parallel_world_size()]
        reads = engine.is_first_stage() or engine.is_last_stage()
        loss = engine.train_batch(iter(own) if reads else None)
        record.append((loss.item(), engine.get_global_grad_norm()))
    return record
