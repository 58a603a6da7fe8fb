"""What ranks really ask of torch.distributed, as a program for the verifier."""

import contextlib
import inspect
from unittest import mock

import torch.distributed as dist

from muster.native import pipeline
from muster.native.library import integers
from muster.native.pipeline import Act, Cargo

COLLECTIVES = ["all_reduce", "broadcast", "barrier"]
ACTS = {"isend": Act.SEND, "irecv": Act.RECEIVE}


def list_members(group):
    return tuple(dist.get_process_group_ranks(group or dist.group.WORLD))


@contextlib.contextmanager
def tracing():
    """Gives a list of (act, members, peer, bytes, whether it is grouped with the one before)."""
    trace = []

    def watch_collective(real):
        def call(*args, **kwargs):
            given = inspect.signature(real).bind(*args, **kwargs).arguments
            n_bytes = given["tensor"].nbytes if "tensor" in given else 0
            trace.append((Act.COLLECTIVE, list_members(given.get("group")), 0, n_bytes, False))
            return real(*args, **kwargs)

        return call

    def watch_batch(ops, real=dist.batch_isend_irecv):
        for i, op in enumerate(ops):
            act = ACTS[op.op.__name__]
            trace.append((act, list_members(op.group), op.peer, op.tensor.nbytes, i > 0))
        return real(ops)

    with contextlib.ExitStack() as stack:
        for name in COLLECTIVES:
            stack.enter_context(
                mock.patch.object(dist, name, watch_collective(getattr(dist, name)))
            )
        stack.enter_context(mock.patch.object(dist, "batch_isend_irecv", watch_batch))
        yield trace


def verify(traces):
    """Of each rank, from before any group but that of all ranks was used."""
    groups = sorted({members for trace in traces for _, members, *_ in trace})
    scripts = []
    for trace in traces:
        steps = [
            pipeline.RawStep(act, Cargo.DATA, is_grouped, 0, 0, peer, groups.index(members), size)
            for act, members, peer, size, is_grouped in trace
        ]
        scripts.append(pipeline.Script((pipeline.RawStep * len(steps))(*steps), len(steps)))
    tables = pipeline.Tables(n_ranks=len(traces), n_groups=len(groups))
    tables.scripts = (pipeline.Script * len(scripts))(*scripts)
    listed = (pipeline.Group(integers(members), len(members)) for members in groups)
    tables.groups = (pipeline.Group * len(groups))(*listed)
    pipeline.verify(tables)
