"""The double catches what a GPU would punish, and the engine needs every wait that it has."""

import pytest
import torch
import torch.distributed as dist

from cases import waits
from muster.native import kernels
from support.double import DeviceFault, Double


@pytest.fixture
def device():
    with Double().installed() as double:
        yield double.device


def test_an_asynchronous_copy_holds_nan_until_awaited(device):
    host = device.allocate_pinned(2, torch.float32)
    device.transfer(torch.ones(2), host)
    assert str(host.tolist()) == "[nan, nan]"
    with pytest.raises(DeviceFault, match="in flight"):
        kernels.sum_squares([host])
    device.synchronize()
    assert kernels.sum_squares([host]) == 2


def test_a_buffer_is_not_reused_in_flight(device):
    buffer = device.allocate(4, torch.float32).zero_()
    with device.aside():
        device.transfer(buffer[:2], device.allocate_pinned(2, torch.float32))
        event = device.record()
    buffer[2:].add_(1)
    with pytest.raises(DeviceFault, match="in flight"):
        buffer.add_(1)
    device.wait(event)
    assert buffer.add_(1).tolist() == [1, 1, 2, 2]


def test_memory_of_the_wrong_kind_is_rejected(device):
    host, there = device.allocate_host(2, torch.float32), device.allocate(2, torch.float32)
    with pytest.raises(DeviceFault, match="mixes"):
        there.add_(host * 2)
    with pytest.raises(DeviceFault, match="pinned"):
        device.transfer(there, host)
    with pytest.raises(DeviceFault, match="host tensor in all_reduce"):
        dist.all_reduce(host)
    with pytest.raises(DeviceFault, match="device tensor in cast"):
        kernels.cast(there, host)


def test_deleting_any_wait_is_caught(ranks):
    # A collective waits for the current stream by itself, so some waits show only on a lone rank.
    runs = [(ranks(n), scenario) for n in (2, 1) for scenario in range(len(waits.SCENARIOS))]
    seen, caught = set(), set()
    for job, scenario in runs:
        for wait in sorted(job.run(waits.list_waits, scenario)[0] - caught):
            seen.add(wait)
            if any(job.run(waits.fails_without, scenario, wait)):
                caught.add(wait)
    # That one matters only to a user who runs the model on a stream of their own.
    seen = {wait for wait in seen if "< pace.py" not in wait}
    assert {wait.partition(":")[0] for wait in seen} == {"device.py", "collectives.py"}
    assert seen - caught == set()


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_a_steady_step_allocates_no_buffer(ranks, stage, offload):
    options = {"stage": stage, "offload": offload, "bf16": {"enabled": True}}
    for counts in ranks(2).run(waits.count_allocations, **options):
        assert counts[0] == counts[-1] > 0
