"""The optimizer's state on disk."""

import gc
import os
import tempfile

import torch

import muster
from cases.registry import case
from cases.training import compare
from support import toy
from support.driving import RANK, configure, raises, start, train


@case(ranks=(1, 2, 3), stage=(0, 2), offload=("disk",))
def state_on_disk(stage, offload):
    compare("AdamW", stage=stage, offload=offload, n_updates=3)


@case(name=("Adagrad", "Lamb", "Lion", "SGD"), offload=("disk",))
def other_rules_on_disk(name, offload):
    compare(name, n_steps=1, offload=offload, n_updates=3)


@case(precision=("bf16", "fp16"), stage=(1, 3))
def the_disk_changes_no_bit(precision, stage):
    section = {"enabled": True, **({"initial_scale_power": 8} if precision == "fp16" else {})}
    options = {"stage": stage, precision: section}
    in_memory, on_disk = (train(start(offload=place, **options), 3) for place in ("cpu", "disk"))
    assert on_disk.losses == in_memory.losses
    torch.testing.assert_close(on_disk.weights, in_memory.weights, atol=0, rtol=0)


def _on_disk(folder):
    return {"offload_optimizer": {"device": "nvme", "nvme_path": folder}}


@case()
def the_file_has_no_name_and_goes_with_the_engine():
    def count_open():
        links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
        return sum(link.startswith(os.path.realpath(folder)) for link in links)

    with tempfile.TemporaryDirectory() as folder:
        engine = start(zero=_on_disk(f"{folder}/new/folder"))
        train(engine, 1)
        assert count_open() > 0
        assert os.listdir(f"{folder}/new/folder") == []
        del engine
        gc.collect()
        assert count_open() == 0


@case()
def a_folder_that_one_rank_cannot_use_is_named_on_all():
    with tempfile.NamedTemporaryFile() as file, raises("rank 1 on .*/below|/below"):
        start(zero=_on_disk(f"{file.name}/below" if RANK else tempfile.gettempdir()))


@case()
def an_optimizer_with_its_own_step_cannot_use_the_disk():
    model, config = toy.Toy(), configure(offload="disk", optimizer=None)
    with raises("RMSprop runs its own step"):
        muster.initialize(
            model=model, optimizer=torch.optim.RMSprop(model.parameters()), config=config
        )
