"""The same scripts on the real DeepSpeed and on muster. `make oracle` runs this file."""

import os
from pathlib import Path

import pytest
import torch

from agreement import assert_follows
from clients import by_hand, like_neox, tiny, with_accelerate, with_lightning, with_trainer
from launched import Launched

N_UPDATES = 20
HALFWAY = f"checkpoint-{N_UPDATES // 2}"
ADAMW = {"type": "AdamW", "params": {"lr": tiny.LR, "weight_decay": tiny.DECAY}}


@pytest.fixture(scope="module")
def real():
    programs = Path(os.environ["DEEPSPEED_VENV"], "bin")
    variables = {"DS_ACCELERATOR": "cpu", "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    job = Launched(2, [programs / "deepspeed"], variables)
    assert "muster" not in job.run(tell_version)[0]
    yield job
    job.close()


def tell_version():
    import deepspeed

    # On CPUs, Trainer leaves this out before it uses the real zero.Init.
    deepspeed.init_distributed()
    return deepspeed.__version__


@pytest.fixture
def compare(real, ranks, tmp_path):
    """Runs `script(folder, resume)` on both, from the start and from DeepSpeed's checkpoint."""

    def run(script, halfway=HALFWAY, tolerance=1e-4):
        def train(job, name, resume=None):
            function, arguments, options = script(tmp_path / name, resume)
            return job.run(function, *arguments, **options)[0]

        theirs, ours = train(real, "real"), train(ranks(2), "muster")
        assert len(theirs.losses) == N_UPDATES
        assert_follows(ours, theirs, tolerance)
        saved = tmp_path / "real" / halfway
        theirs_resumed = train(real, "real-resumed", saved)
        for n_ranks in (2, 1):
            resumed = train(ranks(n_ranks), f"resumed-on-{n_ranks}", saved)
            assert_follows(resumed, theirs_resumed, tolerance)
        pairs = zip(ours.losses + ours.norms, theirs.losses + theirs.norms, strict=True)
        print(f" largest difference {max(abs(a - b) for a, b in pairs):.1e}", end=" ")

    return run


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("stage", [1, 2, 3])
@pytest.mark.parametrize("client", ["trainer", "accelerate"])
def test_hugging_face(compare, start, client, stage, offload):
    if (client, stage, offload) == ("trainer", 3, True):
        pytest.skip("on CPUs the real one's losses turn to NaN, at the latest after its first save")
    # Without these, neither finds its peers on CPUs under the real one.
    train, options = {
        "trainer": (with_trainer.train, {"use_cpu": True}),
        "accelerate": (with_accelerate.train, {"names_backend": True}),
    }[client]
    config = tiny.make_auto_config(stage, offload)
    compare(lambda folder, resume: (train, (start, folder, config, N_UPDATES, resume), options))


def test_lora(compare, start):
    config, options = tiny.make_auto_config(2, False), {"use_cpu": True, "lora": True}
    train = with_trainer.train
    compare(lambda folder, resume: (train, (start, folder, config, N_UPDATES, resume), options))


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"stage": 2}, 1e-4),
        ({"stage": 3}, 1e-4),
        ({"config": with_lightning.OPENFOLD | {"bfloat16": {"enabled": False}}}, 1e-4),
        ({"config": with_lightning.OPENFOLD}, 0.02),
    ],
    ids=["stage-2", "stage-3", "openfold-fp32", "openfold"],
)
def test_lightning(compare, settings, tolerance):
    def script(folder, resume):
        return with_lightning.train, (folder, settings, N_UPDATES, resume), {}

    compare(script, "epoch=0.ckpt", tolerance)


SCHEDULES = {
    "WarmupLR": {"warmup_max_lr": 0.01, "warmup_num_steps": 12},
    "WarmupDecayLR": {"total_num_steps": 18, "warmup_num_steps": 4, "warmup_type": "linear"},
    "WarmupCosineLR": {"total_num_steps": 20, "warmup_num_steps": 5, "warmup_min_ratio": 0.1},
    "OneCycle": {"cycle_min_lr": 1e-3, "cycle_max_lr": 0.01, "cycle_first_step_size": 6},
    "LRRangeTest": {"lr_range_test_step_size": 3, "lr_range_test_staircase": True},
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_classes(compare, name):
    options = {
        "optimizer": ("deepspeed.ops.adam.DeepSpeedCPUAdam", {"weight_decay": 0.1}),
        "scheduler": (f"deepspeed.runtime.lr_schedules.{name}", SCHEDULES[name]),
    }
    config = by_hand.configure(2, {"offload_optimizer": {"device": "cpu"}})
    compare(lambda folder, resume: (by_hand.train, (folder, config, N_UPDATES, resume), options))


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_safe_getters(real, ranks, stage):
    config = by_hand.configure(stage, optimizer=ADAMW)
    theirs, ours = (job.run(by_hand.look_inside, config)[0] for job in (real, ranks(2)))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-6)


# On several stages the real one clips otherwise than on one.
@pytest.mark.parametrize(("n_stages", "clip"), [(1, tiny.CLIP), (2, 0)])
def test_pipelines(real, ranks, n_stages, clip):
    arguments = by_hand.configure(0, optimizer=ADAMW, gradient_clipping=clip), N_UPDATES, n_stages
    assert_follows(*(job.run(like_neox.train, *arguments)[0] for job in (ranks(2), real)))


def test_topology(real, ranks):
    assert ranks(2).run(like_neox.describe_topology) == real.run(like_neox.describe_topology)
