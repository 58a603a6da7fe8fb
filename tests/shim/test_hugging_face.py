"""Trainer, Accelerate and PEFT, unpatched, against one process of plain PyTorch."""

import pytest

from agreement import assert_follows
from clients import tiny, with_accelerate, with_trainer

N_UPDATES = 6
HALFWAY = f"checkpoint-{N_UPDATES // 2}"


@pytest.fixture(scope="module")
def expected(ranks, start):
    return ranks(1).run(tiny.train_plainly, start, N_UPDATES)[0]


def evaluate_saved(ranks, *folders):
    return ranks(1).run(tiny.evaluate_saved, *folders)[0]


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("stage", [1, 2, 3])
@pytest.mark.parametrize("client", [with_trainer, with_accelerate], ids=["trainer", "accelerate"])
def test_trains_saves_and_resumes(ranks, start, expected, tmp_path, client, stage, offload):
    config = tiny.make_auto_config(stage, offload)
    record, _ = ranks(2).run(client.train, start, tmp_path, config, N_UPDATES)
    assert_follows(record, expected)
    assert evaluate_saved(ranks, tmp_path / "final") == pytest.approx(record.eval_loss, abs=1e-5)
    for n_ranks in (2, 1):
        arguments = start, tmp_path / f"on-{n_ranks}", config, N_UPDATES, tmp_path / HALFWAY
        assert_follows(ranks(n_ranks).run(client.train, *arguments)[0], expected)


def test_accelerate_swaps_the_optimizer_under_offload(ranks, start, expected, tmp_path):
    """It then resumes without offload, where the optimizer is torch's again."""

    def without_optimizer(offload):
        config = tiny.make_auto_config(2, offload)
        return {key: config[key] for key in config if key not in ("optimizer", "scheduler")}

    train = with_accelerate.train
    record, _ = ranks(2).run(train, start, tmp_path, without_optimizer(True), N_UPDATES)
    assert_follows(record, expected)
    arguments = start, tmp_path / "again", without_optimizer(False), N_UPDATES, tmp_path / HALFWAY
    assert_follows(ranks(2).run(train, *arguments)[0], expected)


@pytest.mark.parametrize("stage", [2, 3])
def test_lora(ranks, start, tmp_path, stage):
    (expected,) = ranks(1).run(tiny.train_plainly, start, N_UPDATES, lora=True)
    config, options = tiny.make_auto_config(stage, False), {"lora": True}
    record, _ = ranks(2).run(with_trainer.train, start, tmp_path, config, N_UPDATES, **options)
    assert_follows(record, expected)
    saved = evaluate_saved(ranks, tmp_path / "final", start)
    assert saved == pytest.approx(record.eval_loss, abs=1e-5)
    arguments = start, tmp_path / "again", config, N_UPDATES, tmp_path / HALFWAY
    assert_follows(ranks(2).run(with_trainer.train, *arguments, **options)[0], expected)


def test_bf16_with_recomputation(ranks, start, expected, tmp_path):
    options = {"bf16": True, "use_cpu": True, "gradient_checkpointing": True}
    arguments = start, tmp_path, tiny.make_auto_config(3, False), N_UPDATES
    record, _ = ranks(2).run(with_trainer.train, *arguments, **options)
    assert_follows(record, expected, tolerance=0.03)


def test_evaluates_without_training(ranks, start, tmp_path):
    config = tiny.make_auto_config(3, False)
    loss, _ = ranks(2).run(with_trainer.only_evaluate, start, tmp_path, config)
    assert loss == pytest.approx(evaluate_saved(ranks, start), abs=1e-5)
