"""Lightning's DeepSpeedStrategy, against one process of plain PyTorch."""

import pytest

from agreement import assert_follows
from clients import with_lightning

N_UPDATES = 6
# The strategy's arguments, the clipping that they mean, and how near fp32 their results lie.
SETTINGS = {
    "openfold": ({"config": with_lightning.OPENFOLD}, 0.1, 0.02),
    "stage-2": ({"stage": 2}, float("inf"), 1e-4),
    "stage-3": ({"stage": 3, "offload_optimizer": True}, float("inf"), 1e-4),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_fits_validates_resumes_and_converts(ranks, tmp_path, name):
    settings, clip, tolerance = SETTINGS[name]
    (expected,) = ranks(1).run(with_lightning.train_plainly, N_UPDATES, clip)
    record, _ = ranks(2).run(with_lightning.train, tmp_path, settings, N_UPDATES)
    assert_follows(record, expected, tolerance)

    halfway, last = (tmp_path / f"epoch={epoch}.ckpt" for epoch in (0, 1))
    resumed, _ = ranks(2).run(with_lightning.train, tmp_path / "2", settings, N_UPDATES, halfway)
    assert_follows(resumed, record, 1e-6)
    (resumed,) = ranks(1).run(with_lightning.train, tmp_path / "1", settings, N_UPDATES, halfway)
    assert_follows(resumed, record, tolerance)

    ((loss, converted),) = ranks(1).run(with_lightning.convert, last, tmp_path / "converted.pt")
    assert loss == pytest.approx(record.eval_loss, abs=tolerance)
    assert converted["global_step"] == N_UPDATES

    (state,) = ranks(1).run(with_lightning.peek, halfway)
    assert state["global_step"] == N_UPDATES // 2
    assert state["ema"]["params"]["bias"].tolist() == [1, 1, 1]
