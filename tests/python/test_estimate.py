"""The estimate against what the engine really allocates, and the check in `initialize`."""

import itertools
import json
import subprocess
import sys
from collections import Counter
from unittest import mock

import pytest
import torch
from torch import nn

import muster
from faults import memory_limit
from launcher_jobs import MUSTER, PATIENCE_S, environment
from muster.device import Device
from muster.native import estimate
from support import driving
from support.double import Double, DoubleDevice

MIB = 1 << 20


class Layer(nn.Module):
    """Its parameters are in the order of their names, which is all that a file tells."""

    def __init__(self, n_inputs, n_outputs):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(n_outputs))
        self.weight = nn.Parameter(torch.full((n_outputs, n_inputs), 0.01))

    def forward(self, inputs):
        return nn.functional.linear(inputs, self.weight, self.bias)


def build():
    return nn.Sequential(*itertools.starmap(Layer, itertools.pairwise([8, 48, 48, 48, 144])))


def count_allocations(config, on_gpu):
    """What two updates allocate: bytes that stay, by place, and the most that is gathered."""
    kind, found, whole = DoubleDevice if on_gpu else Device, Counter(), {}

    def counting(name, place):
        real = getattr(kind, name)

        def allocate(self, n_elems, dtype):
            n_bytes = n_elems * dtype.itemsize
            is_rounded = place == "pinned" and n_bytes
            found[place] += 1 << (n_bytes - 1).bit_length() if is_rounded else n_bytes
            return real(self, n_elems, dtype)

        return allocate

    def occupy(self, array):
        whole[id(array)] = array.nbytes
        found["gathered"] = max(found["gathered"], sum(whole.values()))

    places = {"allocate": "device", "allocate_host": "host", "allocate_pinned": "pinned"}
    methods = {n: counting(n, p) for n, p in (places if on_gpu else {"allocate": "host"}).items()}
    methods["allocate_vacatable"] = lambda self, n, dtype: torch.empty(n, dtype=dtype)
    methods |= {"occupy": occupy, "vacate": lambda self, array: whole.pop(id(array), None)}
    with mock.patch.multiple(kind, **methods):
        engine = muster.initialize(model=build(), config=config)[0]
        for _ in range(2 * engine.gradient_accumulation_steps()):
            inputs = torch.ones(1, 8, dtype=next(engine.parameters()).dtype)
            engine.backward(engine(inputs).float().square().mean())
            engine.step()
    return found


def run_counting(config, on_gpu):
    if not on_gpu:
        return count_allocations(config, on_gpu)
    with Double().installed():
        return count_allocations(config, on_gpu)


def list_configs(folder, on_gpu):
    in_host, on_disk = {"device": "cpu"}, {"device": "nvme", "nvme_path": str(folder)}
    optimizers = [None, in_host, on_disk] if on_gpu else [None]
    types = [{}, {"bf16": {"enabled": True}}]
    types += [{**types[1], "data_types": {"grad_accum_dtype": "fp32"}}]
    stages = [{"stage": stage} for stage in range(4)]
    stages += [{"stage": 3, "offload_param": in_host}] * on_gpu
    for index, (zero, optimizer, precision) in enumerate(
        itertools.product(stages, optimizers, types)
    ):
        sizes = {"reduce_bucket_size": 3000, "param_persistence_threshold": 400}
        yield {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 1 + index % 2,
            "optimizer": {"type": "AdamW" if index % 4 else "Lion"},
            "zero_optimization": {**zero, **sizes, "offload_optimizer": optimizer},
            **precision,
        }


@pytest.mark.parametrize(("on_gpu", "n_ranks"), [(True, 1), (True, 2), (False, 2), (False, 3)])
def test_the_plan_is_what_the_engine_allocates(ranks, tmp_path, on_gpu, n_ranks):
    safetensors = pytest.importorskip("safetensors.torch")
    safetensors.save_file(build().state_dict(), tmp_path / "model.safetensors")
    flags = [f"--ranks={n_ranks}", f"--model={tmp_path}", f"--device={'gpu' if on_gpu else 'cpu'}"]
    for config in list_configs(tmp_path, on_gpu):
        printed = subprocess.check_output([MUSTER, "plan", json.dumps(config), *flags, "--json"])
        items = json.loads(printed)["items"]
        found = ranks(n_ranks).run(run_counting, config, on_gpu)[0]
        assert sum(items.pop("gathered_weights").values()) == found["gathered"], config
        # Autograd allocates these, and C the disk's window.
        del items["waiting_gradients"]
        if items["moments"]["disk_bytes"]:
            items["buffers"]["host_bytes"] = 0
        for place in ("device", "host", "pinned"):
            planned = sum(item[f"{place}_bytes"] for item in items.values())
            # An offloaded bucket has a norm, of 4 bytes.
            assert planned == pytest.approx(found[place], abs=100), (place, config)


def start_a_giant(config, **more):
    """2^44 parameters, which are views of one number."""
    model = nn.ParameterList(torch.zeros(()).expand(1 << 20, 1 << 20) for _ in range(16))
    muster.initialize(model=model, config={**config, **more})


def is_refused_on_every_rank():
    config = driving.configure(stage=3)
    with driving.raises(r"cannot fit in memory on \S+: 2 ranks need \d+\.\d TiB before activ"):
        start_a_giant(config)
    with (
        mock.patch.object(muster.start, "assemble", side_effect=muster.Error("allocating")),
        driving.raises("allocating"),
    ):
        start_a_giant(config, muster={"check_memory": False})
    driving.train(driving.start(), 1)


def test_a_refusal_comes_before_allocating_and_can_be_waived(ranks):
    ranks(2).run(is_refused_on_every_rank)


def count_credit():
    zero = {"stage": 3, "param_persistence_threshold": 400}
    config = driving.configure(zero_optimization=zero)
    credits = []
    for is_sharded in (False, True):
        with muster.zero.Init(config=config, enabled=is_sharded):
            model = build()
        with mock.patch.object(estimate, "take_record", wraps=estimate.take_record) as record:
            muster.initialize(model=model, config=config)
        credits.append(record.call_args.args[1])
    return credits


def test_a_model_is_credited_with_what_the_rank_holds_of_it(ranks):
    small, large = 8 * 48 + 3 * 48 + 144, 48 * (48 + 48 + 144)
    assert ranks(2).run(count_credit) == [[4 * (small + large), 4 * (small + large // 2)]] * 2


@pytest.fixture
def cgroup():
    with memory_limit(576 * MIB) as folder:
        yield folder


UNDER_A_LIMIT = """
import os, pathlib, sys, torch, torch._dynamo, muster
cgroup, folder = map(pathlib.Path, sys.argv[1:])
# Version 1 goes on charging the old cgroup for what has been imported.
(cgroup / "cgroup.procs").write_text(str(os.getpid()))
torch.manual_seed(0)
torch.set_default_dtype(torch.bfloat16)
model = torch.nn.Sequential(*(torch.nn.Linear(512, 512, bias=False) for _ in range(384)))
for layer in model:
    torch.nn.init.eye_(layer.weight)
torch.set_default_dtype(torch.float32)
config = {"train_batch_size": 1, "optimizer": {"type": "AdamW", "params": {"lr": 1e-5}}}
try:
    muster.initialize(model=model, config=config)
except muster.Error as error:
    print("refused:", error)
config["zero_optimization"] = {"offload_optimizer": {"device": "nvme", "nvme_path": str(folder)}}
engine = muster.initialize(model=model, config=config)[0]
inputs = torch.randn(1, 512, dtype=torch.bfloat16)
for _ in range(2):
    loss = engine(inputs).float().square().mean()
    print("loss:", loss.item())
    engine.backward(loss)
    engine.step()
"""


def test_state_of_twice_a_real_limit_is_refused_but_trains_on_disk(cgroup, tmp_path):
    """96 Mi parameters have 1152 MiB of masters and moments."""
    if "tmpfs" in subprocess.check_output(["stat", "-f", "-c%T", tmp_path], text=True):
        pytest.skip("the temporary folder is in memory")
    with_swap = cgroup / "memory.memsw.limit_in_bytes"
    if not with_swap.exists():
        pytest.skip("the cgroup cannot limit swap")
    with_swap.write_text(str(576 * MIB))
    job = subprocess.run(
        [sys.executable, "-c", UNDER_A_LIMIT, cgroup, tmp_path],
        env=environment(OMP_NUM_THREADS=1),
        capture_output=True,
        text=True,
        timeout=5 * PATIENCE_S,
    )
    assert job.returncode == 0, job.stdout + job.stderr
    refusal, *lines = job.stdout.splitlines()
    assert refusal.startswith("refused: the training state cannot fit in memory on ")
    assert "1 rank needs 1.50 GiB" in refusal
    assert f"{cgroup.name} is 576 MiB. To fit, set zero_optimization.offload_optimizer" in refusal
    assert "with the optimizer on disk" in job.stdout
    assert "may not fit" not in job.stderr
    first, second = (float(line.split()[1]) for line in lines if line.startswith("loss:"))
    assert second < 0.95 * first
