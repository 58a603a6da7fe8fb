"""Driving an engine from inside a rank, and holding the result against the oracle's."""

import contextlib
import os
import re
import tempfile

import torch
import torch.distributed as dist

import muster
from support import toy

RANK, N_RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
ADAMW = {"lr": 1e-2, "weight_decay": 0.1, "eps": 1e-6}
PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def configure(
    stage=2, offload=False, n_steps=2, clip=0.5, optimizer=("AdamW", ADAMW), zero=None, **more
):
    """Buckets are small enough that the toy has many, and that its matrices span several."""
    zero = {"stage": stage, "reduce_bucket_size": 900, **(zero or {})}
    if stage == 3:
        zero.setdefault("stage3_param_persistence_threshold", 100)
    # True, or any of the words "cpu", "disk" and "params".
    places = "cpu" if offload is True else offload or ""
    if "cpu" in places:
        zero["offload_optimizer"] = {"device": "cpu"}
    if "disk" in places:
        zero["offload_optimizer"] = {"device": "nvme", "nvme_path": tempfile.gettempdir()}
    if "params" in places:
        zero["offload_param"] = {"device": "cpu"}
    config = {
        "train_micro_batch_size_per_gpu": toy.MICRO_BATCH,
        "gradient_accumulation_steps": n_steps,
        "gradient_clipping": clip,
        "zero_optimization": zero,
        **more,
    }
    if optimizer:
        config["optimizer"] = {"type": optimizer[0], "params": optimizer[1]}
    return config


def start(model=None, **options):
    return muster.initialize(model=model or toy.Toy(), config=configure(**options))[0]


def is_on_double(engine):
    return engine.device.type == "cpu" and not engine._executor._mesh.device.is_host


def my_batches(engine, update, n_steps=None):
    n_steps = n_steps or engine.gradient_accumulation_steps()
    return toy.batches(update, n_steps, N_RANKS)[:, RANK].to(engine.device)


def gathered(tensor):
    """Every rank's tensor, stacked."""
    table = tensor.new_zeros(N_RANKS, *tensor.shape)
    table[RANK] = tensor
    dist.all_reduce(table)
    return table


def train(engine, n_updates, spoil=None, after_update=None, first=0):
    """`spoil(update, loss)` may change the loss that backward gets."""
    record, losses = toy.Record(), []
    for update in range(first, first + n_updates):
        for tokens in my_batches(engine, update):
            loss = engine(tokens)
            losses.append(loss.detach())
            engine.backward(spoil(update, loss) if spoil else loss)
            engine.step()
        record.norms.append(None if engine.optimizer.overflow else engine.get_global_grad_norm())
        record.scales.append(engine.optimizer.cur_scale)
        if after_update:
            after_update(update, engine.module, engine.optimizer)
    record.losses = gathered(torch.stack(losses)).mean(0).view(n_updates, -1).mean(1).tolist()
    with muster.zero.GatheredParameters(engine.parameters()):
        everyone = gathered(torch.cat([p.detach().float().flatten() for p in engine.parameters()]))
    assert all(torch.equal(everyone[0], other) for other in everyone), "the ranks' weights differ"
    return record.finish(engine.module)


def assert_follows(found, expected, loss=1e-4, norm=1e-4, weights=1e-4):
    """Losses and weights absolutely; norms relatively."""
    torch.testing.assert_close(found.losses, expected.losses, atol=loss, rtol=0)
    assert [n is None for n in found.norms] == [n is None for n in expected.norms]
    found_norms, expected_norms = ([n or 0.0 for n in r.norms] for r in (found, expected))
    torch.testing.assert_close(found_norms, expected_norms, atol=0, rtol=norm)
    torch.testing.assert_close(found.weights, expected.weights, atol=weights, rtol=0)


@contextlib.contextmanager
def raises(pattern, kind=muster.Error):
    message = None
    try:
        yield
    except kind as error:
        message = str(error)
    assert re.search(pattern, message or ""), f"expected an error like {pattern!r}, got {message!r}"
