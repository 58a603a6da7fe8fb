"""Whether two records of training agree."""

import pytest


def assert_follows(record, expected, tolerance=1e-4):
    """A resumed run has only the later updates."""
    n_updates = len(record.losses)
    assert n_updates in (len(expected.losses), len(expected.losses) // 2)
    assert record.rates == pytest.approx(expected.rates[-n_updates:], rel=1e-12)
    assert record.losses == pytest.approx(expected.losses[-n_updates:], abs=tolerance)
    assert record.norms == pytest.approx(expected.norms[-n_updates:], abs=tolerance)
    assert record.eval_loss == pytest.approx(expected.eval_loss, abs=tolerance)
