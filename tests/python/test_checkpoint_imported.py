"""Checkpoints that DeepSpeed wrote, against what DeepSpeed itself made of them.

make_deepspeed_checkpoints.py wrote them.
"""

import contextlib
import fractions
import json
import os
import shutil
import subprocess
import zipfile

import pytest
import torch

import muster
from muster.checkpoint import unpickling
from muster.shim import fp32
from support import migrating
from support.driving import raises
from support.migrating import FOLDER, JOBS, N_MORE, N_SAVED
from support.saving import LAYOUTS, alone, lay_out, shared_folder, whole_weights

TAG = f"global_step{N_SAVED}"
MODEL = "mp_rank_00_model_states.pt"
OPTIMIZER = "zero_pp_rank_{}_mp_rank_00_optim_states.pt"


def read_oracle(name):
    return json.loads((FOLDER / name / "continued.json").read_text())


def start(name, layout="2", **changes):
    job = JOBS[name]._replace(**changes)
    zero = lay_out(layout)["zero_optimization"] | {"reduce_bucket_size": 40}
    return migrating.start(muster, job, seed=0 if job.omits_frozen else 1, zero_optimization=zero)


def resume(name, layout):
    job, oracle, engine = JOBS[name], read_oracle(name), start(name, layout)
    path, state = engine.load_checkpoint(FOLDER / name)
    assert (path, repr(state)) == (str(FOLDER / name / TAG), repr(migrating.CLIENT_STATE))
    record = migrating.train(engine, job, range(N_SAVED, N_SAVED + N_MORE))
    assert [engine.global_steps, engine.skipped_steps, engine.global_samples] == oracle["counters"]
    assert record["rates"] == pytest.approx(oracle["rates"], rel=1e-12)
    assert record["scales"] == oracle["scales"]
    is_rough = "bf16" in name or "8bit" in name
    tolerance = 2e-2 if is_rough else 3e-3 if "fp16" in name else 2e-5
    assert record["losses"] == pytest.approx(oracle["losses"], rel=tolerance)
    bias = whole_weights(engine)["up.bias"].tolist()
    # When the scale doubles, DeepSpeed divides that update's gradients by the new one.
    if not record["scales"] or record["scales"][-1] <= record["scales"][-2]:
        assert bias == pytest.approx(oracle["up.bias"], abs=tolerance / 2)


@pytest.mark.parametrize("n_ranks", [1, 2, 3])
@pytest.mark.parametrize("name", JOBS)
def test_a_run_continues_as_it_did_in_deepspeed(ranks, name, n_ranks):
    if "8bit" in name:
        pytest.importorskip("bitsandbytes")
    has_rule = "rmsprop" not in name and "8bit" not in name
    layouts = [layout for layout in LAYOUTS if has_rule or "disk" not in layout]
    ranks(n_ranks).run(resume, name, layouts[(list(JOBS).index(name) + 3 * n_ranks) % len(layouts)])


@pytest.mark.core
@pytest.mark.parametrize("name", JOBS)
def test_the_weights_open_without_an_engine(name):
    dtype = torch.bfloat16 if "bf16" in name else torch.float16 if "fp16" in name else None
    state = muster.load_state_dict(FOLDER / name, dtype=dtype)
    sums = read_oracle(name)["saved_sums"]
    if not JOBS[name].omits_frozen:
        for key, value in migrating.Model(0).frozen.state_dict(prefix="frozen.").items():
            assert torch.equal(state.pop(key), value.to(dtype))
    assert {key: value.double().sum().item() for key, value in state.items()} == pytest.approx(sums)
    assert state["head.weight"] is state["embed.weight"]


@contextlib.contextmanager
def copied(name, change):
    with shared_folder() as folder:
        with alone() as acts:
            if acts:
                change(shutil.copytree(FOLDER / name, folder) / TAG)
        yield folder


def rewrite(path, **changes):
    """Through torch.load, so only for a file that has none of DeepSpeed's classes."""
    torch.save(torch.load(path, weights_only=False) | changes, path)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


def swap_in(name, file):
    return lambda tag: shutil.copy(FOLDER / name / TAG / file, tag)


def remove_optimizer(tag):
    for path in tag.glob("*optim_states.pt"):
        path.unlink()


DAMAGES = [
    ("2-round-robin", lambda tag: (tag / OPTIMIZER.format(2)).unlink(), "rank_2.* is missing"),
    ("2-round-robin", lambda tag: cut_short(tag / OPTIMIZER.format(1)), "rank_1.* is cut short"),
    ("2-round-robin", swap_in("2-host-fp16", OPTIMIZER.format(1)), "of another save"),
    ("2-round-robin", swap_in("2-8bit", OPTIMIZER.format(1)), "rank 1's .* of another save"),
    ("2-round-robin", remove_optimizer, "no optimizer's state"),
    ("2-round-robin", lambda tag: rewrite(tag / MODEL, mp_world_size=2), "tensor-parallel"),
    ("2-round-robin", lambda tag: (tag / "layer_01-model_states.pt").touch(), "of a pipeline"),
    ("2-round-robin", lambda tag: torch.save([], tag / MODEL), "not as DeepSpeed writes"),
    ("3-adamw", lambda tag: (tag / f"zero_pp_rank_2_{MODEL}").unlink(), "rank_2.* is missing"),
    ("3-adamw", swap_in("2-round-robin", MODEL), "two of DeepSpeed's saves"),
    ("3-adamw", remove_optimizer, "where stage 3 keeps the weights"),
]


def refuse(engine, folder, pattern):
    before = whole_weights(engine)
    with raises(pattern):
        engine.load_checkpoint(folder)
    torch.testing.assert_close(whole_weights(engine), before, atol=0, rtol=0)
    assert engine.global_steps == 0


def with_damage():
    engines = {name: start(name) for name in ("2-round-robin", "3-adamw")}
    for name, damage, pattern in DAMAGES:
        with copied(name, damage) as folder:
            refuse(engines[name], folder, pattern)


def in_another_job():
    def reverse(groups):
        return migrating.ADAMW([{**group, "params": group["params"][::-1]} for group in groups])

    def merge(groups):
        return migrating.ADAMW([param for group in groups for param in group["params"]])

    def exchange(groups):
        first = groups[0]["params"]
        first[0], first[2] = first[2], first[0]
        return migrating.ADAMW(groups)

    for name, changes, pattern in [
        ("3-adamw", {"optimizer": migrating.SGD}, "keeps exp_avg, exp_avg_sq, but .* is SGD"),
        ("3-adamw", {"optimizer": migrating.RMSPROP}, "keeps exp_avg, .* is RMSprop"),
        ("3-adamw", {"scheduler": migrating.STEPS}, "keeps lr_lambdas, but .* is StepLR"),
        ("3-adamw", {"optimizer": merge}, "was in the optimizer's group 1, and is now in .* 0"),
        ("0-bf16-adamw", {"optimizer": merge}, r"groups of \[3, 2, 1\] tensors"),
        ("0-bf16-adamw", {"optimizer": reverse}, "another tensor where 'down.bias' is"),
        ("0-adam", {"optimizer": reverse}, "another tensor where 'up.weight' is"),
        ("0-fp16-adam", {"optimizer": exchange}, "another tensor where 'up.weight' is"),
    ]:
        engine = start(name, **changes)
        refuse(engine, FOLDER / name, pattern)
        engine.load_checkpoint(FOLDER / name, load_module_only=True)
        expected = muster.load_state_dict(FOLDER / name)["up.weight"]
        torch.testing.assert_close(whole_weights(engine)["up.weight"].float(), expected)


def without_the_optimizers_files():
    with copied("2-round-robin", remove_optimizer) as folder:
        engine = start("2-round-robin", "3")
        engine.load_checkpoint(folder, load_optimizer_states=False)
        expected = muster.load_state_dict(FOLDER / "2-round-robin")["up.weight"]
        assert torch.equal(whole_weights(engine)["up.weight"], expected)
        assert engine.get_lr()[0] == pytest.approx(read_oracle("2-round-robin")["rates"][0])


def list_contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def saving_beside_it():
    with copied("3-adamw", lambda _: None) as folder:
        (engine := start("3-adamw")).load_checkpoint(folder)
        engine.save_checkpoint(folder, "later", keep=1)
        assert list_contents(folder / TAG) == list_contents(FOLDER / "3-adamw" / TAG)
        with alone():
            pass
        engine.save_checkpoint(folder, keep=1)
        assert list_contents(folder / f"{TAG}.deepspeed") == list_contents(FOLDER / "3-adamw" / TAG)
        for tag in (None, f"{TAG}.deepspeed"):
            (engine := start("3-adamw", "0")).load_checkpoint(folder, tag)
            losses = migrating.train(engine, JOBS["3-adamw"], range(N_SAVED, N_SAVED + 2))["losses"]
            assert losses == pytest.approx(read_oracle("3-adamw")["losses"][:2], rel=2e-5)


def with_a_class_that_is_not_listed():
    share = fractions.Fraction(1, 3)
    with copied("0-adam", lambda tag: rewrite(tag / MODEL, share=[share])) as folder:
        engine = start("0-adam")
        refuse(engine, folder, r"\['share'\]: it needs fractions.Fraction.* MUSTER_ALLOW_PICKLE")
        assert "gain" in muster.load_state_dict(folder)
        assert engine.load_checkpoint(folder, allow_pickle=True)[1]["share"] == [share]


@pytest.mark.parametrize(
    "case",
    [
        with_damage,
        in_another_job,
        without_the_optimizers_files,
        saving_beside_it,
        with_a_class_that_is_not_listed,
    ],
)
def test_loading(ranks, case):
    ranks(2).run(case)


class Maker:
    """Unpickled, it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_what_is_not_listed_is_never_called_unless_it_is_allowed(tmp_path, monkeypatch):
    def load():
        return unpickling.take(unpickling.map_file(str(tmp_path / "file"), False), "it")

    torch.save({"a": [Maker(tmp_path / "made")]}, tmp_path / "file")
    for setting in ("", "0", "posix.rmdir,fractions.*"):
        monkeypatch.setenv("MUSTER_ALLOW_PICKLE", setting)
        with pytest.raises(muster.Error, match=r"needs posix\.mkdir"):
            load()
    assert not (tmp_path / "made").exists()
    for setting in ("1", "fractions.Fraction, posix.mkdir", "posix.*"):
        monkeypatch.setenv("MUSTER_ALLOW_PICKLE", setting)
        load()
        (tmp_path / "made").rmdir()
    monkeypatch.delenv("MUSTER_ALLOW_PICKLE")
    with torch.serialization.safe_globals([os.mkdir]):
        load()
    assert (tmp_path / "made").exists()


def test_a_pickle_cannot_alter_a_listed_class_or_be_a_program(tmp_path):
    with pytest.raises(muster.Error, match="alters a class"):
        unpickling.loads(b"cargparse\nNamespace\n(N(Vx\nI1\ndtb.", False)
    torch.save({}, tmp_path / "file")
    with zipfile.ZipFile(tmp_path / "file", "a") as archive:
        archive.writestr("file/constants.pkl", b"")
    with pytest.raises(muster.Error, match="TorchScript"):
        unpickling.map_file(str(tmp_path / "file"), False)


def test_the_program_says_what_reads_it():
    command = ["muster", "checkpoint", "verify", FOLDER / "0-adam"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "muster.load_state_dict" in result.stdout + result.stderr


RELEASED = FOLDER.parent / "version-1"


@pytest.mark.parametrize(
    ("tag", "stage", "n_ranks", "key", "value"),
    [
        (FOLDER / "3-adamw" / TAG, 3, 3, "epoch", 2),
        (FOLDER / "2-host-fp16" / TAG, 2, 2, "epoch", 2),
        (FOLDER / "1-bf16-fp32-sums" / TAG, 1, 2, "global_steps", N_SAVED),
        (RELEASED / "global_step3", 3, 2, "rank", 0),
        (RELEASED / "global_step3", 3, 2, "global_steps", 3),
    ],
)
def test_clients_find_what_they_look_for_in_the_named_files(tag, stage, n_ranks, key, value):
    before = list_contents(tag)
    files = fp32.get_optim_files(tag)
    assert len(files) == n_ranks
    assert torch.load(files[0], weights_only=True)["optimizer_state_dict"]["zero_stage"] == stage
    assert fp32.parse_optim_states(files, tag)[:2] == (stage, n_ranks)
    assert torch.load(fp32.get_model_state_file(tag, 2), weights_only=False)[key] == value
    assert list_contents(tag) == before


def test_the_saved_configuration_may_be_a_path(tmp_path):
    tag = shutil.copytree(FOLDER / "2-host-fp16" / TAG, tmp_path / TAG)
    rewrite(tag / MODEL, ds_config="ds_config.json")
    assert fp32.parse_optim_states([], tag)[:2] == (2, 2)


def with_lightnings_state():
    from lightning.fabric.utilities.data import AttributeDict

    plain = {"global_step": 7, "callbacks": {"best": torch.tensor(1.5)}, "loops": {"done": (1,)}}
    with shared_folder() as folder:
        (engine := start("0-adam")).save_checkpoint(folder, "checkpoint", plain)
        found = torch.load(fp32.get_model_state_file(folder / "checkpoint", 2), weights_only=True)
        assert {key: found[key] for key in plain} == plain
        state = {"hparams": AttributeDict(lr=0.1, scale=torch.tensor(2.0), more=AttributeDict())}
        engine.save_checkpoint(folder, "checkpoint", state)
        found = engine.load_checkpoint(folder)[1]["hparams"]
        assert (found.lr, found.scale, type(found.more)) == (0.1, 2, AttributeDict)


def test_lightnings_state_needs_no_leave(ranks):
    pytest.importorskip("lightning_utilities")
    ranks(1).run(with_lightnings_state)


def test_weights_come_as_fp32_in_every_form(tmp_path):
    from safetensors.torch import load_file

    folder = FOLDER / "3-host-bf16"
    expected = muster.load_state_dict(folder, dtype=torch.float32)
    torch.testing.assert_close(fp32.get_fp32_state_dict_from_zero_checkpoint(folder), expected)
    lazy = fp32.get_fp32_state_dict_from_zero_checkpoint(folder, TAG, True, lazy_mode=True)
    assert set(expected) - set(lazy) == {"frozen.weight", "frozen.bias"}
    assert torch.equal(lazy["head.weight"].contiguous(), expected["embed.weight"])
    model = fp32.load_state_dict_from_zero_checkpoint(migrating.Model(1), folder)
    torch.testing.assert_close(dict(model.state_dict()), expected)

    fp32.convert_zero_checkpoint_to_fp32_state_dict(folder, tmp_path)
    torch.testing.assert_close(torch.load(tmp_path / "pytorch_model.bin"), expected)
    fp32.convert_zero_checkpoint_to_fp32_state_dict(folder, tmp_path, "0.4KB", True)
    homes = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    assert len(set(homes.values())) > 2
    torch.testing.assert_close({k: load_file(tmp_path / f)[k] for k, f in homes.items()}, expected)
    with pytest.raises(muster.Error, match="max_shard_size is 'big'"):
        fp32.convert_zero_checkpoint_to_fp32_state_dict(folder, tmp_path, "big")
    with pytest.raises(FileNotFoundError):
        fp32.get_optim_files(tmp_path / "absent")
