import contextlib
import os

import pytest

from support.forks import ForkedRanks, Parent
from support.isolation import muster_home  # noqa: F401
from support.ranks import Ranks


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
