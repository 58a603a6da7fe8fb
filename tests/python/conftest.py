import contextlib
import os
import sys
from pathlib import Path

import pytest

from support.forks import ForkedRanks, Parent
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
    """ranks(n) is a job of n ranks on the CPU, which tests share.

    Its ranks are forked, but with THOROUGH set `muster run` starts them.
    """
    # With one parent, all ranks would hash strings alike, and so walk a set in the same order.
    parents = [Parent(), Parent()]
    thorough = os.environ.get("THOROUGH")
    jobs = {n: Ranks(n) if thorough else ForkedRanks(n, parents) for n in (1, 2, 3, 4, 8)}
    with contextlib.ExitStack() as stack:
        for closable in [*parents, *jobs.values()]:
            stack.callback(closable.close)
        yield jobs.__getitem__
