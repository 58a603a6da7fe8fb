"""A loop of the user's own, on Accelerate."""

import os

import torch
from torch.utils.data import DataLoader

from clients import tiny


def train(start, folder, config, n_updates, resume=None, **options):
    """Leaves a checkpoint from halfway, and the model in `final`."""
    try:
        return _train(start, folder, config, n_updates, resume, **options)
    finally:
        tiny.forget_accelerate()


def _make_optimizer(model, config, n_updates):
    from accelerate.utils import DummyOptim, DummyScheduler
    from deepspeed.runtime.lr_schedules import WarmupDecayLR

    settings = {"lr": tiny.LR, "weight_decay": tiny.DECAY}
    if "optimizer" not in config:
        optimizer = torch.optim.AdamW(model.parameters(), **settings)
        return optimizer, WarmupDecayLR(optimizer, n_updates, 0, tiny.LR, tiny.N_WARMUP_STEPS)
    optimizer = DummyOptim(model.parameters(), **settings)
    # Accelerate divides the total among the ranks.
    return optimizer, DummyScheduler(optimizer, n_updates * tiny.count_ranks(), tiny.N_WARMUP_STEPS)


def _train(start, folder, config, n_updates, resume, names_backend=False):
    from accelerate import Accelerator, DeepSpeedPlugin, InitProcessGroupKwargs

    os.environ["ACCELERATE_USE_DEEPSPEED"] = "true"
    # Accelerate restores its count of micro-steps, so their number must not follow the ranks.
    n_steps = 2
    accelerator = Accelerator(
        deepspeed_plugin=DeepSpeedPlugin(
            config | {"gradient_accumulation_steps": n_steps, "gradient_clipping": tiny.CLIP}
        ),
        kwargs_handlers=[InitProcessGroupKwargs(backend="gloo")] if names_backend else [],
    )
    model = tiny.load_model(start)
    loader = DataLoader(tiny.make_samples(n_updates), tiny.BATCH // n_steps // tiny.count_ranks())
    model, optimizer, scheduler, loader = accelerator.prepare(
        model, *_make_optimizer(model, config, n_updates), loader
    )
    n_done, record, loss_sum = 0, tiny.Record(), 0
    if resume:
        accelerator.load_state(resume)
        n_done = model.global_steps
    for batch in accelerator.skip_first_batches(loader, n_done * n_steps):
        with accelerator.accumulate(model):
            rate = optimizer.param_groups[0]["lr"]
            loss = model(batch, labels=batch).loss
            accelerator.backward(loss)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        loss_sum += accelerator.gather(loss.detach()).mean().item() / n_steps
        if accelerator.sync_gradients:
            record.losses.append(loss_sum)
            record.norms.append(float(accelerator.clip_grad_norm_(model.parameters(), tiny.CLIP)))
            record.rates.append(rate)
            n_done, loss_sum = n_done + 1, 0
            if n_done == n_updates // 2:
                accelerator.save_state(f"{folder}/checkpoint-{n_done}")
    with torch.no_grad():
        record.eval_loss = model(tiny.make_samples(1), labels=tiny.make_samples(1)).loss.item()
    accelerator.unwrap_model(model).save_pretrained(
        f"{folder}/final",
        is_main_process=accelerator.is_main_process,
        state_dict=accelerator.get_state_dict(model),
    )
    accelerator.wait_for_everyone()
    return record
