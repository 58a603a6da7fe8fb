import os
import sys
from pathlib import Path

import pytest

from support.ranks import Ranks

# The program of the environment under test, whether or not that is activated.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# These tests are of the CPU, also on a machine with GPUs: run_on_gpu.py is for those.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def muster_home(tmp_path_factory):
    """Keeps the tickets of killed jobs out of the user's home."""
    os.environ["MUSTER_HOME"] = str(tmp_path_factory.mktemp("muster-home"))


@pytest.fixture(scope="session")
def ranks():
    """ranks(n) is a job of n ranks on the CPU, which tests share."""
    jobs = {n_ranks: Ranks(n_ranks) for n_ranks in (1, 2, 3)}
    yield jobs.__getitem__
    for job in jobs.values():
        job.close()
