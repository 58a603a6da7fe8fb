"""Lightning's DeepSpeedStrategy."""

import copy
import os
from unittest import mock

import torch
from torch.utils.data import DataLoader

from clients import tiny

# Lightning divides the loss by this and the engine does so again, so it must not follow the ranks.
N_MICRO_STEPS = 2

# The settings that OpenFold trains with.
OPENFOLD = {
    "fp16": {"enabled": False, "min_loss_scale": 1},
    "amp": {"enabled": False, "opt_level": "O2"},
    "bfloat16": {"enabled": True},
    "zero_optimization": {
        "stage": 2,
        "offload_optimizer": {"device": "cpu"},
        "contiguous_gradients": True,
    },
    "activation_checkpointing": {
        "partition_activations": True,
        "cpu_checkpointing": False,
        "profile": False,
    },
    "gradient_clipping": 0.1,
    "zero_force_ds_cpu_optimizer": False,
}


# Unless it finds torchrun's variables, Lightning ends by removing WORLD_SIZE.
@mock.patch.dict(os.environ)
def train(folder, settings, n_updates, resume=None):
    """Each of two epochs ends in a checkpoint. `settings` are the strategy's arguments."""
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    from clients.lightning_parts import LateModule, Module, OnCpus

    strategy = OnCpus(**copy.deepcopy(settings))
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=tiny.count_ranks(),
        strategy=strategy,
        max_epochs=2,
        accumulate_grad_batches=N_MICRO_STEPS,
        callbacks=[ModelCheckpoint(folder, "{epoch}", save_top_k=-1)],
        logger=False,
        enable_progress_bar=False,
        use_distributed_sampler=False,
    )
    is_late = strategy.zero_stage_3
    module = (LateModule if is_late else Module)(tiny.LR, builds_late=is_late)

    def load(n_batches):
        own = tiny.make_samples(n_batches)[trainer.global_rank :: trainer.world_size]
        return DataLoader(own, tiny.BATCH // N_MICRO_STEPS // trainer.world_size)

    trainer.fit(module, load(n_updates // 2), load(1), ckpt_path=resume)
    module.record.eval_loss = trainer.validate(module, load(1), verbose=False)[0]["loss"]
    return module.record


def train_plainly(n_updates, clip):
    from clients.lightning_parts import Module

    module, record = Module(tiny.LR, builds_late=False).eval(), tiny.Record()
    parts = module.configure_optimizers()
    optimizer, scheduler = parts["optimizer"], parts["lr_scheduler"]["scheduler"]
    for batch in tiny.make_samples(n_updates // 2).repeat(2, 1).split(tiny.BATCH):
        loss = module.network(batch)
        (loss / N_MICRO_STEPS).backward()
        record.losses.append(loss.item())
        record.norms.append(torch.nn.utils.clip_grad_norm_(module.parameters(), clip).item())
        record.rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    record.eval_loss = module.network(tiny.make_samples(1)).item()
    return record


def convert(checkpoint, file):
    """The loss of the converted checkpoint, and what else it holds."""
    from lightning.pytorch.utilities.deepspeed import convert_zero_checkpoint_to_fp32_state_dict

    from clients.lightning_parts import Module

    convert_zero_checkpoint_to_fp32_state_dict(checkpoint, file)
    module = Module.load_from_checkpoint(file, builds_late=False, weights_only=False).eval()
    return module.network(tiny.make_samples(1)).item(), torch.load(file, weights_only=False)


def peek(checkpoint, **options):
    """As OpenFold does before it resumes."""
    from deepspeed.utils import zero_to_fp32

    return torch.load(zero_to_fp32.get_model_state_file(f"{checkpoint}/checkpoint", 2), **options)
