"""What a project finds when it imports and probes `deepspeed`. Each case runs inside a rank."""

import argparse
import importlib
import importlib.metadata
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from clients import by_hand

STANDING_IN = "muster is standing in for DeepSpeed"
MANUAL = Path(__file__).resolve().parents[2] / "docs/deepspeed.md"


def every_listed_name_resolves():
    import deepspeed

    from muster.shim.names import MODULES

    assert deepspeed.__version__ == importlib.metadata.version("deepspeed")
    assert deepspeed.__version__.startswith(f"0.{deepspeed.__version_minor__}.")
    for name in MODULES:
        module = importlib.import_module(name)
        assert importlib.util.find_spec(name)
        assert all(getattr(module, member) is not None for member in dir(module))


def every_name_is_in_the_manual():
    from muster.shim.names import MODULES

    words = set(re.findall(r"\w+", MANUAL.read_text()))
    listed = {name for module in MODULES for name in importlib.import_module(module).__all__}
    assert sorted(listed - words) == []


def forget_helpers():
    """Cases share a process, in which an import changes what a probe finds."""
    import deepspeed

    for name in ("compression", "moe"):
        vars(deepspeed).pop(name, None)
        for module in [m for m in sys.modules if m.startswith(f"deepspeed.{name}")]:
            del sys.modules[module]


def helpers_come_without_their_features():
    import deepspeed

    forget_helpers()
    assert not hasattr(deepspeed, "compression")
    from deepspeed.compression.helper import recursive_getattr, recursive_setattr
    from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer as split

    model, layer = by_hand.Network(), torch.nn.Linear(1, 1)
    for name in ("hidden.0", "head"):
        recursive_setattr(model, name, layer)
        assert recursive_getattr(model, name) is model.get_submodule(name) is layer
    assert split({"params": []}) == split(({"params": []},)) == [{"params": []}]


def the_runner_is_a_program():
    command = [sys.executable, "-m", "deepspeed.launcher.runner", "--help"]
    assert "--num_gpus" in subprocess.check_output(command, text=True)


def probes_get_a_no():
    import deepspeed

    forget_helpers()
    assert importlib.util.find_spec("deepspeed.ops.deepspeed4science") is None
    assert importlib.util.find_spec("deepspeed.moe") is None
    assert not hasattr(deepspeed, "init_inference")
    assert not hasattr(deepspeed.ops, "deepspeed4science")
    assert not hasattr(deepspeed.get_accelerator(), "create_graph")


def what_is_absent_is_named():
    for statement, kind, words in [
        ("import deepspeed.moe.layer", ImportError, "deepspeed.moe.layer (expert parallelism)"),
        ("import deepspeed.compression.compress", ImportError, "(model compression)"),
        ("import deepspeed.runtime.zero.stage3", ImportError, "`muster plan`"),
        ("from deepspeed import init_inference", ImportError, "(the inference engine)"),
        ("from deepspeed.utils import groups", ImportError, "deepspeed.utils.groups"),
        ("from deepspeed.ops.op_builder import AsyncIOBuilder", ImportError, "AsyncIOBuilder"),
        ("deepspeed.tp_model_init", AttributeError, "(model parallelism)"),
        ("deepspeed.zero.MiCS_Init", AttributeError, "deepspeed.zero.MiCS_Init"),
        ("deepspeed.zero.Init(zero_quantized_weights=True)", RuntimeError, "zero_quantized"),
        ("deepspeed.zero.Init(remote_device='nvme')", RuntimeError, "'nvme'"),
        ("deepspeed.ops.adam.FusedAdam([], amsgrad=True)", RuntimeError, "amsgrad"),
        ("start(amp={'enabled': True})", RuntimeError, "amp.enabled"),
        ("start().offload_states()", AttributeError, "DeepSpeedEngine.offload_states"),
        ("start().load_checkpoint('.', custom_load_fn=print)", RuntimeError, "custom_load_fn"),
    ]:
        with pytest.raises(kind) as caught:
            exec(f"import deepspeed; {statement}", {"start": start})
        assert words in str(caught.value)
        assert STANDING_IN in str(caught.value)


def start(**keys):
    import deepspeed

    return deepspeed.initialize(model=by_hand.Network(), config=by_hand.configure(0, **keys))[0]


def stray_keys_pass_at_the_top_alone():
    start(**{"zero_optimization.reduce_bucket_size": 4, "gradient_cliping": 1})
    with pytest.raises(RuntimeError, match="stge"):
        start(zero={"stge": 1})


def the_flags_lead_to_the_configuration():
    import deepspeed

    parser = deepspeed.add_config_arguments(argparse.ArgumentParser())
    parser.add_argument("--local_rank", default=-1)
    arguments = parser.parse_args(["--deepspeed", "--deepspeed_config", '{"train_batch_size": 6}'])
    engine, *_ = deepspeed.initialize(arguments, by_hand.Network())
    assert isinstance(engine, deepspeed.DeepSpeedEngine)
    assert engine.get_batch_info() == (6, 6, 1)
    assert arguments.local_rank == 0
    assert deepspeed.comm.comm.is_initialized()


def the_accelerator_is_the_host():
    from deepspeed.accelerator import get_accelerator

    host = get_accelerator()
    assert torch.zeros(1, device=host.current_device_name()).is_cpu
    assert host.communication_backend_name() == torch.distributed.get_backend()
    assert 0 < host.memory_allocated() < host.total_memory()


def loaders_repeat():
    from deepspeed.utils import RepeatingLoader

    loader = RepeatingLoader([1, None])
    assert [next(loader) for _ in range(5)] == [1, None, 1, None, 1]


@pytest.mark.parametrize(
    "case",
    [
        every_listed_name_resolves,
        every_name_is_in_the_manual,
        probes_get_a_no,
        helpers_come_without_their_features,
        the_runner_is_a_program,
        what_is_absent_is_named,
        stray_keys_pass_at_the_top_alone,
        the_flags_lead_to_the_configuration,
        the_accelerator_is_the_host,
        loaders_repeat,
    ],
)
def test_in_a_rank(ranks, case):
    ranks(1).run(case)
