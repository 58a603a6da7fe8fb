"""Has the real DeepSpeed write the checkpoints of support/migrating.py, and continue from them.

    for n in 2 3; do
        DS_ACCELERATOR=cpu torchrun --nproc-per-node $n make_deepspeed_checkpoints.py DIR [JOB...]
    done

Beside each checkpoint, continued.json has what DeepSpeed reached after loading it.
"""

import json
import sys
from pathlib import Path

import deepspeed
import torch.distributed as dist
from deepspeed.ops.op_builder import cpu_adagrad

from support import migrating
from support.migrating import N_MORE, N_SAVED


def start(job, seed):
    engine = migrating.start(deepspeed, job, seed)
    # At stage 0, DeepSpeed 0.19.6 unscales fp16 gradients without having scaled the loss.
    if "fp16" in job.more and job.zero["stage"] == 0:
        backward, scaler = engine.backward, engine.optimizer.loss_scale_config
        engine.backward = lambda loss: backward(loss * scaler.cur_scale)
    return engine


def proceed(engine, job, folder):
    # It cannot load its own elastic checkpoint of a torch optimizer, so that run just goes on.
    if not job.zero.get("elastic_checkpoint"):
        engine = start(job, seed=0 if job.omits_frozen else 1)
        engine.load_checkpoint(folder, load_module_strict=not job.omits_frozen)
    record = migrating.train(engine, job, range(N_SAVED, N_SAVED + N_MORE))
    counters = engine.global_steps, engine.skipped_steps, engine.global_samples
    with deepspeed.zero.GatheredParameters(list(engine.module.parameters())):
        return record | {"counters": counters, "up.bias": engine.module.up.bias.tolist()}


def make(job, folder):
    engine = start(job, seed=0)
    migrating.train(engine, job, range(N_SAVED))
    state = dict(migrating.CLIENT_STATE)
    engine.save_checkpoint(folder, client_state=state, exclude_frozen_parameters=job.omits_frozen)
    with deepspeed.zero.GatheredParameters(list(engine.module.parameters())):
        tensors = (item for item in engine.module.state_dict().items() if "frozen" not in item[0])
        sums = {name: tensor.double().sum().item() for name, tensor in tensors}
    record = proceed(engine, job, folder) | {"version": deepspeed.__version__, "saved_sums": sums}
    if dist.get_rank() == 0:
        # DeepSpeed's own code.
        (folder / "zero_to_fp32.py").unlink(missing_ok=True)
        (folder / "continued.json").write_text(json.dumps(record) + "\n")


def main(home, *names):
    deepspeed.init_distributed("gloo")
    # Without a GPU DeepSpeed turns these down, though they run.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True
    cpu_adagrad.CPUAdagradBuilder.get_cuda_compile_flag = lambda _: "-D__DISABLE_CUDA__"
    deepspeed.ops.adagrad.cpu_adagrad.CPUAdagradBuilder = cpu_adagrad.CPUAdagradBuilder
    for name in names or migrating.JOBS:
        if (job := migrating.JOBS[name]).n_ranks == dist.get_world_size():
            make(job, Path(home, name))


if __name__ == "__main__":
    main(*sys.argv[1:])
