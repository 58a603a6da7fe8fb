import os
import sys
from pathlib import Path

import pytest

from clients import tiny
from launched import Launched

pytest.register_assert_rewrite("agreement")

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def muster_home(tmp_path_factory):
    os.environ["MUSTER_HOME"] = str(tmp_path_factory.mktemp("muster-home"))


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
