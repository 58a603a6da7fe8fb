"""Runs on the double that need every wait in the engine, for deleting them one at a time."""

from support.double import Double
from support.driving import my_batches, start


def _train(**options):
    engine = start(steps_per_print=2, **options)
    for update in range(3):
        first, second = my_batches(engine, update)
        engine.backward(engine(first))
        engine.step()
        # The reductions that this puts off are awaited by nothing that backward does.
        with engine.no_sync():
            engine.backward(engine(second))
        engine.step()


# The backend that the double poses as, and the engine's options.
SCENARIOS = [
    ("nccl", {"stage": 2}),
    ("nccl", {"stage": 1, "offload": True}),
    ("gloo", {"stage": 2}),
    ("gloo", {"stage": 2, "offload": True, "bf16": {"enabled": True}}),
    ("nccl", {"stage": 3, "offload": "params"}),
]


def list_waits(scenario):
    backend, options = SCENARIOS[scenario]
    with Double(backend).installed() as double:
        _train(**options)
    return double.wait_sites


def fails_without(scenario, wait):
    backend, options = SCENARIOS[scenario]
    with Double(backend, deleted_wait=wait).installed() as double:
        _train(**options)
    return bool(double.races)


def count_allocations(**options):
    """After each update."""
    counts = []
    with Double().installed() as double:
        engine = start(**options)
        for update in range(4):
            for tokens in my_batches(engine, update):
                engine.backward(engine(tokens))
                engine.step()
            counts.append(len(double.allocations))
    return counts
