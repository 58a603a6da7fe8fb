"""train.py STEPS [WORD...] trains a small model, and notes what each rank was started with.

The batch of a step is the same for any number of ranks, so one process can tell the right losses.
It resumes from the folder `saved`. Until it is requeued, each step takes PAUSE seconds more.
"""

import json
import os
import sys
import time
from pathlib import Path

import torch

BATCH = 12
ADAM = {"lr": 0.01, "weight_decay": 0.1}


def make_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))


def compute_loss(model, step, rank=0, n_ranks=1):
    inputs = torch.randn(BATCH, 8, generator=torch.Generator().manual_seed(step))[rank::n_ranks]
    return (model(inputs)[:, 0] - inputs.sin().sum(1)).square().mean()


def plain_losses(n_steps):
    model, losses = make_model(), []
    optimizer = torch.optim.AdamW(model.parameters(), **ADAM)
    for step in range(n_steps):
        optimizer.zero_grad()
        loss = compute_loss(model, step)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main():
    import muster

    start = {"words": sys.argv[2:], "host": os.uname().nodename, "variables": dict(os.environ)}
    Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(start))
    config = {"train_batch_size": BATCH, "gradient_clipping": 0, "zero_optimization": {"stage": 2}}
    config["optimizer"] = {"type": "AdamW", "params": ADAM}
    engine, *_ = muster.initialize(model=make_model(), config=config)
    engine.load_checkpoint("saved")
    rank, n_ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    pause_s = 0 if "SLURM_RESTART_COUNT" in os.environ else float(os.environ.get("PAUSE", 0))
    while engine.global_steps < int(sys.argv[1]):
        loss = compute_loss(engine, engine.global_steps, rank, n_ranks)
        engine.backward(loss)
        engine.step()
        total = loss.detach().clone()
        torch.distributed.all_reduce(total)
        if rank == 0:
            print("loss", total.item() / n_ranks)
        if engine.should_stop:
            engine.save_checkpoint("saved")
            print("saved at", engine.global_steps)
            break
        time.sleep(pause_s)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
