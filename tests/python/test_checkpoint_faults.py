"""Damaged checkpoints, failing disks and mistaken calls: all ranks are told, and lose nothing."""

import contextlib
import io
import math
import os
import re
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
import torch

import muster
from muster.native import store
from support import toy
from support.driving import RANK, configure, raises
from support.saving import alone, run_updates, shared_folder, start_as, whole_weights


def snapshot(engine):
    state = engine.optimizer.state_dict()["state"]
    moments = [value.tolist() for entry in state.values() for value in entry.values()]
    weights = [tensor.tolist() for tensor in whole_weights(engine).values()]
    return weights, moments, engine.global_steps, torch.get_rng_state().tolist()


@contextlib.contextmanager
def two_checkpoints():
    """An engine that is one update past them."""
    with shared_folder() as folder:
        engine = start_as("2")
        for update in range(3):
            if update:
                engine.save_checkpoint(folder)
            run_updates(engine, [update])
        yield engine, folder


def assert_refused(engine, pattern, *arguments, **options):
    before = snapshot(engine)
    with raises(pattern):
        engine.load_checkpoint(*arguments, **options)
    assert snapshot(engine) == before


def last_shard(tag):
    return sorted(tag.glob("*.safetensors"))[-1]


def flip_a_bit(tag):
    data = bytearray(last_shard(tag).read_bytes())
    data[len(data) * 3 // 4] ^= 1
    last_shard(tag).write_bytes(data)


def raise_the_version(tag):
    manifest = tag / "manifest.json"
    manifest.write_text(re.sub(r'"version": ?1', '"version": 2', manifest.read_text()))


SHARD = r"global_step2/shard-00001-\w+\.safetensors"
DAMAGE = {
    "truncated": (lambda tag: os.truncate(last_shard(tag), 5000), SHARD),
    "altered": (flip_a_bit, SHARD + " has been altered"),
    "missing": (lambda tag: last_shard(tag).unlink(), SHARD),
    "another save's": (
        lambda tag: shutil.copy(last_shard(tag.parent / "global_step1"), last_shard(tag)),
        SHARD,
    ),
    "newer": (raise_the_version, "manifest.json.* newer"),
    "no manifest": (lambda tag: (tag / "manifest.json").unlink(), "global_step2/manifest.json"),
    "no tag": (shutil.rmtree, 'no tag "global_step2"'),
    "latest outside": (lambda tag: (tag.parent / "latest").write_text("../x"), "is a path"),
    "latest lost": (lambda tag: (tag.parent / "latest").unlink(), "latest is missing"),
}


def load_after(kind):
    damage, pattern = DAMAGE[kind]
    sound = "global_step2" if kind.startswith("latest") else "global_step1"
    with two_checkpoints() as (engine, folder):
        with alone() as acts:
            if acts:
                damage(folder / "global_step2")
        assert_refused(engine, f'{pattern}.*newest sound checkpoint .*"{sound}"', folder)
        engine.load_checkpoint(folder, sound)
        assert f"global_step{engine.global_steps}" == sound


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_refused_before_anything_changes(ranks, kind):
    ranks(2).run(load_after, kind)


def another_models_checkpoint():
    with two_checkpoints() as (_, folder):
        deeper = start_as("2", toy.Toy(seed=1, route=(0, 3)))
        assert_refused(deeper, r'another model; only in the model: "blocks\.3\.', folder)
        options = {"load_module_strict": False, "load_optimizer_states": False}
        deeper.load_checkpoint(folder, **options)
        assert torch.equal(deeper.module.gain, muster.load_state_dict(folder)["gain"])
        wider = toy.Toy()
        wider.unused = torch.nn.Linear(9, 7)
        assert_refused(start_as("2", wider), r'"unused.weight" is \[9, 7\] in', folder, **options)


def nothing_saved_yet():
    with shared_folder() as folder:
        engine = start_as("2")
        assert engine.load_checkpoint(folder) == (None, None)
        assert engine.load_checkpoint(folder.parent) == (None, None)
        assert_refused(engine, 'no tag "best"', folder.parent, "best")
        with raises("no checkpoint"):
            muster.load_state_dict(folder)


def ranks_that_disagree():
    with two_checkpoints() as (engine, folder):
        with raises("ranks differ: .*tag"):
            engine.save_checkpoint(folder, f"tag{RANK}")
        with raises("ranks differ: .*background"):
            engine.save_checkpoint(folder, background=RANK == 0)
        assert_refused(engine, "ranks differ: .*of step 1", folder, f"global_step{1 + RANK}")
        assert_refused(engine, "ranks differ: .*absent", folder / "own" if RANK else folder)
        assert_refused(engine, "ranks differ: load_module_only", folder, load_module_only=RANK == 0)


def mistaken_calls():
    with two_checkpoints() as (engine, folder):
        before = sorted(folder.parent.rglob("*"))
        for pattern, options in [
            ("is a path", {"tag": "../outside"}),
            ("is a path", {"tag": folder.parent / "outside"}),
            ("holds the newest tag", {"tag": "latest"}),
            ("the tag is a dict.*client_state=", {"tag": {"epoch": 1}}),
            ("keep is 0", {"keep": 0}),
            ("client_state is of type list", {"client_state": [1]}),
            ("cannot be saved", {"client_state": {"f": (lambda: 0) if RANK else 0}}),
        ]:
            with raises(pattern):
                engine.save_checkpoint(folder, **options)
        with raises("cannot make the folder"):
            engine.save_checkpoint(folder / "latest")
        assert_refused(engine, "is a path", folder / "global_step1", "../global_step2")
        assert sorted(folder.parent.rglob("*")) == before


def folders_that_are_no_plain_path():
    with shared_folder() as folder, mock.patch.dict(os.environ, HOME=str(folder)):
        engine = start_as("2")
        engine.save_checkpoint("~/run")
        engine.save_16bit_model("~/run")
        assert engine.load_checkpoint(Path("~/run"))[0] == f"{folder}/run/global_step0"
        expected = torch.load(folder / "run/pytorch_model.bin")
        torch.testing.assert_close(muster.load_state_dict("~/run"), expected)
        for call in (engine.save_checkpoint, engine.load_checkpoint, engine.save_16bit_model):
            for url in ("s3://bucket/run", Path("gs://bucket/run")):
                with raises("is a URL"):
                    call(url)
            for nothing in ("", None):
                with raises("give a path"):
                    call(nothing if RANK else folder)


def weights_that_are_not_finite():
    with two_checkpoints() as (engine, folder):
        with torch.no_grad():
            engine.module.transposed[-1, -1] = math.nan
        for tag in (None, "global_step2"):
            with raises('"transposed".* never become latest'):
                engine.save_checkpoint(folder, tag)
        engine.save_checkpoint(folder, "for study", save_latest=False)
        assert muster.load_state_dict(folder, "for study")["transposed"][-1, -1].isnan()
        assert engine.load_checkpoint(folder)[0].endswith("global_step2")
        assert math.isfinite(run_updates(engine, [0])[0])


def a_background_save_that_nobody_waits_for():
    with two_checkpoints() as (engine, folder):
        expected = whole_weights(engine)
        engine.save_checkpoint(folder, background=True)
        run_updates(engine, [3])
        deadline = time.monotonic() + 100
        while (folder / "latest").read_text().strip() != "global_step3":
            assert time.monotonic() < deadline
            time.sleep(0.01)
        found = muster.load_state_dict(folder)
        assert all(torch.equal(found[name], weights) for name, weights in expected.items())
        engine.wait_for_checkpoint()


def a_rank_that_fails_without_a_word():
    """Rank 0 has nothing on the disk to go by, and must not wait for it."""
    silent = mock.patch.multiple(
        store.Save, finish=mock.Mock(side_effect=OSError("lost")), abandon=mock.Mock()
    )
    with two_checkpoints() as (engine, folder), silent if RANK else contextlib.nullcontext():
        engine.save_checkpoint(folder, background=True)
        with raises("rank 1 .*lost"):
            engine.load_checkpoint(folder)
        assert engine.load_checkpoint(folder)[0].endswith("global_step2")


@pytest.mark.parametrize(
    "scenario",
    [
        another_models_checkpoint,
        nothing_saved_yet,
        ranks_that_disagree,
        mistaken_calls,
        folders_that_are_no_plain_path,
        weights_that_are_not_finite,
        a_background_save_that_nobody_waits_for,
        a_rank_that_fails_without_a_word,
    ],
)
def test_on_two_ranks(ranks, scenario):
    ranks(2).run(scenario)


@contextlib.contextmanager
def files_limited_to(n_bytes):
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


def fill_the_disk(rank, n_bytes, background):
    with two_checkpoints() as (engine, folder):
        before = {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
        limit = files_limited_to(n_bytes) if rank == RANK else contextlib.nullcontext()
        cause = "File too large" if rank == RANK else "File too large|has called it off"
        with limit, contextlib.redirect_stderr(io.StringIO()) as output, raises(cause):
            engine.save_checkpoint(folder, "global_step2", background=background, keep=1)
            engine.wait_for_checkpoint()
        assert rank != RANK or ("File too large" in output.getvalue()) == background
        assert all(content == (p.is_file() and p.read_bytes()) for p, content in before.items())
        run_updates(engine, [3])
        engine.save_checkpoint(folder, keep=1)
        names = sorted(path.name.partition("-")[0] for path in folder.rglob("*"))
        assert names == ["global_step4", "latest", "manifest.json", "shard", "shard"]


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(("rank", "n_bytes"), [(0, 20_000), (1, 20_000), (1, 0)])
def test_a_full_disk_on_one_rank(ranks, rank, n_bytes, background):
    ranks(2).run(fill_the_disk, rank, n_bytes, background)


def test_an_exit_waits_for_a_background_save(tmp_path):
    script = (
        "import sys, torch, muster\n"
        "model = torch.nn.Embedding(4096, 4096, _weight=torch.ones(4096, 4096))\n"
        f"engine = muster.initialize(model=model, config={configure(optimizer=None)})[0]\n"
        "engine.save_checkpoint(sys.argv[1], background=True)\n"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, capture_output=True)
    assert (muster.load_state_dict(tmp_path)["weight"] == 1).all()
