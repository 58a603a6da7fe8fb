"""A pipeline in GPT-NeoX's manner: a subclass on a topology, and tuples that end in a mask."""

import torch
from torch import nn

from clients import tiny

WIDTH = 16


class Embed(nn.Embedding):
    def forward(self, inputs):
        return super().forward(inputs[0]), inputs[1]


class Block(nn.Linear):
    def forward(self, inputs):
        x, mask = inputs
        return x + torch.tanh(super().forward(mask.to(x.dtype) @ x / 4)), mask


def unembed(embed, inputs):
    return inputs[0] @ embed.weight.T / 4


def compute_loss(logits, labels):
    return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def make_batch(tokens):
    mask = torch.ones(tiny.LENGTH - 1, tiny.LENGTH - 1, dtype=torch.bool).tril()
    return (tokens[:, :-1].clone(), mask), tokens[:, 1:].clone()


def build(n_stages, interval):
    from deepspeed.pipe import LayerSpec, PipelineModule, TiedLayerSpec
    from deepspeed.runtime.pipe.topology import PipeModelDataParallelTopology

    class Model(PipelineModule):
        def __init__(self, topology):
            sizes = tiny.VOCABULARY, WIDTH
            self.specs = [
                TiedLayerSpec("embed", Embed, *sizes),
                *(LayerSpec(Block, WIDTH, WIDTH) for _ in range(4)),
                TiedLayerSpec("embed", Embed, *sizes, forward_fn=unembed),
            ]
            super().__init__(
                layers=self.specs,
                loss_fn=compute_loss,
                topology=topology,
                seed_layers=True,
                seed_fn=torch.manual_seed,
                activation_checkpoint_interval=interval,
                partition_method="type:block",
                checkpointable_layers=["Block"],
            )

    return Model(PipeModelDataParallelTopology(n_stages, 1, tiny.count_ranks() // n_stages))


def train(config, n_updates, n_stages, interval=0):
    import deepspeed

    deepspeed.init_distributed()
    engine, *_ = deepspeed.initialize(model=build(n_stages, interval), config=config)
    engine.set_has_attention_mask(True)
    engine.set_batch_fn(make_batch)
    assert engine.is_pipe_parallel == (n_stages > 1)
    assert engine.grid.stage_to_global(engine.stage_id) == engine.global_rank
    grid, record = engine.grid, tiny.Record()
    own = slice(grid.get_data_parallel_rank(), None, grid.get_data_parallel_world_size())
    for batch in tiny.make_samples(n_updates).split(tiny.BATCH):
        record.rates.append(engine.get_lr()[0])
        record.losses.append(engine.train_batch(iter(batch.split(tiny.MICRO_BATCH)[own])).item())
    batches = tiny.make_samples(1).split(tiny.MICRO_BATCH)[own]
    record.eval_loss = engine.eval_batch(iter(batches)).item()
    return record


def describe_topology():
    from deepspeed.runtime.pipe.topology import PipeModelDataParallelTopology

    topology = PipeModelDataParallelTopology(num_pp=2, num_mp=3, num_dp=2)
    axes = [*topology.get_axis_names(), "other"]
    return {
        "coords": [tuple(topology.get_coord(rank)) for rank in range(topology.world_size())],
        "dims": [topology.get_dim(axis) for axis in axes],
        "lines": [topology.get_axis_comm_lists(axis) for axis in axes],
        "matches": [topology.filter_match(pipe=1, data=0), topology.get_axis_list("model", 2)],
        "rank": topology.get_rank(pipe=1, data=0, model=2),
    }
