import pytest

from clients import tiny
from launched import Launched
from support.isolation import muster_home  # noqa: F401

pytest.register_assert_rewrite("agreement")


@pytest.fixture(scope="session")
def ranks():
    """ranks(n) is a job of `muster deepspeed`, which tests share."""
    jobs = {n_ranks: Launched(n_ranks) for n_ranks in (1, 2)}
    yield jobs.__getitem__
    for job in jobs.values():
        job.close()


@pytest.fixture(scope="session")
def start(ranks, tmp_path_factory):
    """The folder of a small pretrained model."""
    folder = tmp_path_factory.mktemp("start")
    ranks(1).run(tiny.save_start, folder)
    return folder
