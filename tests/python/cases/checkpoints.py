"""Saving and resuming on one layout. test_checkpoints.py has the rest, which needs no device."""

import itertools

import torch

import muster
from cases.registry import case
from support import toy
from support.driving import RANK, train
from support.saving import Noisy, lay_out, shared_folder, start_as, whole_weights

SCHEDULE = {"type": "OneCycle", "params": {"cycle_min_lr": 1e-3, "cycle_max_lr": 1e-2}}
SCHEDULE["params"]["cycle_first_step_size"] = 3
PRECISIONS = {
    "fp32": {},
    "bf16": {"bf16": {"enabled": True}},
    "fp16": {"fp16": {"enabled": True, "initial_scale_power": 8, "loss_scale_window": 2}},
}


def start_noisy(seed, layout, precision="fp32", **options):
    """With 2 ranks a pass has 5 batches, of which the last is short and padded."""
    samples = list(toy.batches(0, 10, 1).flatten(0, 2)[:17])
    config = lay_out(layout, **{"scheduler": SCHEDULE, **PRECISIONS[precision], **options})
    engine, _, loader, _ = muster.initialize(
        model=Noisy(seed), training_data=samples, config=config
    )
    return engine, itertools.chain.from_iterable(itertools.repeat(loader))


def go_on(engine, batches, n_micro_steps):
    """All that can be seen of the run."""
    seen = []
    for tokens in itertools.islice(batches, n_micro_steps):
        engine.backward(loss := engine(tokens.to(engine.device)))
        engine.step()
        seen += [loss.item(), engine.get_global_grad_norm(), engine.optimizer.cur_scale]
        seen += [engine.get_lr(), engine.micro_steps, engine.global_steps, engine.global_samples]
    tensors = {**whole_weights(engine), **dict(engine.module.named_buffers())}
    return seen, {name: tensor.tolist() for name, tensor in tensors.items()}


def resume_bit_for_bit(layout, precision="fp32", background=False, n_before=4, **options):
    with shared_folder() as folder:
        engine, batches = start_noisy(0, layout, precision, **options)
        go_on(engine, batches, n_before)
        assert engine.save_checkpoint(folder, client_state={"rank": RANK}, background=background)
        expected = go_on(engine, batches, 4)
        engine.wait_for_checkpoint()

        engine, batches = start_noisy(7, layout, precision, **options)
        path, client_state = engine.load_checkpoint(folder)
        assert (path, client_state) == (f"{folder}/global_step{n_before // 2}", {"rank": RANK})
        assert go_on(engine, batches, 4) == expected
    return engine


@case(layout=("0", "3"))
def a_resumed_run_goes_on_bit_for_bit(layout):
    resume_bit_for_bit(layout)


@case(layout=("2-host", "3-host", "2-disk"))
def offloaded_state_is_saved_in_the_background(layout):
    resume_bit_for_bit(layout, "bf16", background=True)


@case()
def a_load_takes_a_running_job_back():
    with shared_folder() as folder:
        engine, batches = start_noisy(0, "1", "fp16")
        go_on(engine, batches, 2)
        engine.save_checkpoint(folder, background=True)
        # This ends in the middle of an accumulation, and of the next pass.
        expected = go_on(engine, batches, 5)
        with torch.no_grad():
            engine.module.embed.weight.add_(1)
        engine.load_checkpoint(folder)
        assert go_on(engine, batches, 5) == expected


@case(double=False)
def the_order_of_reductions_is_resumed_too():
    """It is learnt in the first update, where gradients come late and are summed differently."""

    def start():
        return start_as("2", toy.Toy(route=(2, 1, 1, 0), reentrant=True))

    with shared_folder() as folder:
        train(engine := start(), 1)
        engine.save_checkpoint(folder)
        (resumed := start()).load_checkpoint(folder)
        expected, found = (train(each, 1, first=1).weights for each in (engine, resumed))
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
