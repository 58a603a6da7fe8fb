"""A loop that calls DeepSpeed itself."""

import torch
from torch import nn

from clients import tiny


class Network(nn.Module):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__()
        self.embed = nn.Embedding(tiny.VOCABULARY, 24)
        self.hidden = nn.Sequential(nn.Linear(24, 51), nn.Tanh(), nn.Linear(51, 24))
        self.head = nn.Linear(24, tiny.VOCABULARY)

    def forward(self, tokens):
        logits = self.head(self.hidden(self.embed(tokens[:, :-1]))).float()
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def configure(stage, zero=None, **others):
    sizes = {"stage3_param_persistence_threshold": 100} if stage == 3 else {}
    return {
        "train_batch_size": tiny.BATCH,
        "train_micro_batch_size_per_gpu": tiny.MICRO_BATCH,
        "gradient_clipping": tiny.CLIP,
        "zero_optimization": {"stage": stage, **sizes, **(zero or {})},
        **others,
    }


def list_micro_batches(n_updates):
    """This rank's, by update."""
    shape = n_updates, -1, tiny.count_ranks(), tiny.MICRO_BATCH, tiny.LENGTH
    return tiny.make_samples(n_updates).view(shape)[:, :, torch.distributed.get_rank()]


def run_update(engine, micro_batches, after_backward=None):
    """The mean loss."""
    import deepspeed

    total = torch.zeros(())
    for batch in micro_batches:
        loss = engine(batch)
        total += loss.detach() / len(micro_batches) / engine.world_size
        engine.backward(loss)
        if after_backward:
            after_backward()
        engine.step()
    deepspeed.comm.all_reduce(total)
    return total.item()


def _find(path):
    import importlib

    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def train(folder, config, n_updates, resume=None, optimizer=None, scheduler=None):
    """`optimizer` and `scheduler` are each a class's path and its arguments."""
    import deepspeed

    model, record = Network(), tiny.Record()
    optimizer = optimizer and _find(optimizer[0])(model.parameters(), **optimizer[1])
    scheduler = scheduler and _find(scheduler[0])(optimizer, **scheduler[1])
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=optimizer, lr_scheduler=scheduler, config=config
    )
    n_done = engine.load_checkpoint(resume)[1]["n_done"] if resume else 0
    for update, batches in enumerate(list_micro_batches(n_updates)[n_done:], n_done + 1):
        record.rates.append(engine.get_lr()[0])
        record.losses.append(run_update(engine, batches))
        record.norms.append(float(engine.get_global_grad_norm()))
        if update == n_updates // 2:
            engine.save_checkpoint(f"{folder}/checkpoint-{update}", client_state={"n_done": update})
    with torch.no_grad():
        record.eval_loss = engine(tiny.make_samples(1)).item()
    return record


def look_inside(config):
    """What the safe_get_full functions show of one weight, in the second update."""
    import deepspeed
    from deepspeed import utils

    model, seen = Network(), {}
    engine, *_ = deepspeed.initialize(model=model, config=config)
    weight, (first, second) = model.hidden[0].weight, list_micro_batches(2)

    def look():
        if engine.is_gradient_accumulation_boundary():
            seen["grad"] = utils.safe_get_full_grad(weight).clone()

    run_update(engine, first)
    run_update(engine, second, look)
    seen["master"] = utils.safe_get_full_fp32_param(weight)
    seen["exp_avg"] = utils.safe_get_full_optimizer_state(weight, "exp_avg")
    return {key: value.detach() for key, value in seen.items()}
