"""What the clients train, and what one process of plain PyTorch makes of it."""

import math
import os
from dataclasses import dataclass, field

import torch

BATCH, MICRO_BATCH, LENGTH, VOCABULARY = 8, 2, 9, 61
LR, DECAY, CLIP, N_WARMUP_STEPS = 3e-3, 0.05, 0.5, 3


@dataclass
class Record:
    """An entry for each update. Rates are those that the updates used."""

    losses: list = field(default_factory=list)
    norms: list = field(default_factory=list)
    rates: list = field(default_factory=list)
    eval_loss: float = math.nan
    weights: dict = field(default_factory=dict)


def count_ranks():
    return int(os.environ.get("WORLD_SIZE", 1))


def count_micro_steps():
    return BATCH // MICRO_BATCH // count_ranks()


def make_samples(n_updates):
    generator = torch.Generator().manual_seed(1)
    rows = [torch.randint(VOCABULARY // 2, (BATCH, LENGTH), generator=generator) for _ in range(5)]
    return torch.cat([rows[update % len(rows)] for update in range(n_updates)])


def as_dataset(samples):
    """The first token is never predicted, but Trainer would count it."""
    labels = samples.index_fill(1, torch.tensor(0), -100)
    return [{"input_ids": x, "labels": y} for x, y in zip(samples, labels, strict=True)]


def save_start(folder):
    import transformers

    sizes = {"vocab_size": VOCABULARY, "n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 16}
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    torch.manual_seed(0)
    config = transformers.GPT2Config(**sizes, **no_dropout, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


def load_model(folder):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def add_lora(model):
    import peft

    config = peft.LoraConfig(
        r=4, target_modules=["c_attn"], modules_to_save=["wpe"], fan_in_fan_out=True
    )
    torch.manual_seed(2)
    return peft.get_peft_model(model, config)


def evaluate_saved(folder, base=None):
    """The loss of a model that a client has saved, opened with no DeepSpeed about."""
    model = load_model(base or folder)
    if base:
        import peft

        model = peft.PeftModel.from_pretrained(model, folder)
    return _evaluate(model.float())


def _evaluate(model):
    with torch.no_grad():
        return model.eval()(make_samples(1), labels=make_samples(1)).loss.item()


def _rate(update, n_updates):
    """WarmupDecayLR, for an update counted from 0."""
    k = max(update - 1, 0)
    if k < N_WARMUP_STEPS:
        return LR * math.log(k + 1) / math.log(N_WARMUP_STEPS)
    return LR * (n_updates - k) / (n_updates - N_WARMUP_STEPS)


def train_plainly(start, n_updates, lora=False):
    model = add_lora(load_model(start)) if lora else load_model(start)
    params = [param for param in model.parameters() if param.requires_grad]
    optimizer, record = torch.optim.AdamW(params, weight_decay=DECAY), Record()
    for update, batch in enumerate(make_samples(n_updates).split(BATCH)):
        loss = model(batch, labels=batch).loss
        loss.backward()
        record.losses.append(loss.item())
        record.norms.append(torch.nn.utils.clip_grad_norm_(params, CLIP).item())
        record.rates.append(_rate(update, n_updates))
        optimizer.param_groups[0]["lr"] = record.rates[-1]
        optimizer.step()
        optimizer.zero_grad()
    record.eval_loss = _evaluate(model)
    return record


def make_auto_config(stage, offload):
    """As the guides of transformers and Accelerate give it."""

    def auto(names):
        return dict.fromkeys(names.split(), "auto")

    zero = {"stage": stage, **auto("reduce_bucket_size")}
    if stage == 3:
        zero |= auto("stage3_prefetch_bucket_size stage3_param_persistence_threshold")
        zero["stage3_gather_16bit_weights_on_model_save"] = True
    if offload:
        zero["offload_optimizer"] = {"device": "cpu"}
    if offload and stage == 3:
        zero["offload_param"] = {"device": "cpu"}
    schedule = auto("warmup_min_lr warmup_max_lr warmup_num_steps total_num_steps")
    return {
        "bf16": auto("enabled"),
        "optimizer": {"type": "AdamW", "params": auto("lr weight_decay")},
        "scheduler": {"type": "WarmupDecayLR", "params": schedule},
        "zero_optimization": zero,
        **auto("train_batch_size train_micro_batch_size_per_gpu"),
        **auto("gradient_accumulation_steps gradient_clipping"),
    }


def forget_accelerate():
    """Its settings are global, and the ranks go on to another script."""
    from accelerate.state import AcceleratorState, GradientState
    from transformers.integrations import deepspeed

    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    deepspeed.unset_hf_deepspeed_config()
    for name in [name for name in os.environ if name.startswith("ACCELERATE_")]:
        del os.environ[name]
