"""`muster plan`: its figures, its advice, and the files and flags that users give it."""

import copy
import itertools
import json
import math
import os
import struct
from xml.etree import ElementTree

import pytest

from launcher_jobs import environment, muster

GIB = 1 << 30
BF16 = {"bf16": {"enabled": True}}


def plan(config, flags):
    """The exit status goes with the verdict."""
    result = muster("plan", json.dumps(config), *flags.split(), "--json")
    assert result.stdout, result.stderr
    found = json.loads(result.stdout)
    assert result.returncode == (found["fits"] is False)
    return found


def zero(stage, **more):
    return {**BF16, "zero_optimization": {"stage": stage, **more}}


def state(found, place):
    items = ("weights", "gradients", "masters", "moments")
    return sum(found["items"][item][f"{place}_bytes"] for item in items)


@pytest.mark.parametrize(("stage", "gb"), [(0, 120), (1, 31.4), (2, 16.6), (3, 1.88)])
def test_the_state_is_what_zeros_arithmetic_gives(stage, gb):
    """2 + 2 + 12 bytes a parameter, of which each stage divides one more term by the ranks."""
    found = plan(zero(stage), "--ranks 64 --params 7.5B --device gpu")
    assert found["parameters"] == 7_500_000_000
    assert state(found, "device") == pytest.approx(gb * 1e9, rel=0.01)
    assert found["per_node"]["device_bytes"] == 8 * found["per_rank"]["device_bytes"]


@pytest.mark.parametrize(
    ("optimizer", "n_moments"),
    [
        ({"type": "SGD"}, 0),
        ({"type": "SGD", "params": {"momentum": 0.9}}, 1),
        ({"type": "Lion"}, 1),
        ({"type": "Lamb"}, 2),
        ({"type": "auto"}, 2),
        ({"type": "Adam", "params": {"amsgrad": True}}, 3),
    ],
)
def test_the_optimizer_gives_the_moments(optimizer, n_moments):
    found = plan({"optimizer": optimizer}, "--ranks 1 --params 1e9 --device cpu")
    assert found["items"]["moments"]["host_bytes"] == pytest.approx(4e9 * n_moments, rel=1e-3)


def changed(config, change):
    config = copy.deepcopy(config)
    for path, value in change["settings"].items():
        *sections, key = path.split(".")
        section = config
        for name in sections:
            section = section.setdefault(name, {})
        section[key] = value
        if value == "nvme":
            section["nvme_path"] = "."
    return config


@pytest.mark.parametrize(
    ("limits", "keys", "n_ranks"),
    [
        ("80G 500G 1T", {"stage": 1}, 8),
        ("30G 500G 1T", {"stage": 2}, 8),
        ("20G 500G 1T", {"stage": 3}, 8),
        ("10G 500G 1T", {"stage": 3, "offload_optimizer.device": "cpu"}, 8),
        (
            "2G 500G 1T",
            {"stage": 3, "offload_optimizer.device": "cpu", "offload_param.device": "cpu"},
            8,
        ),
        ("10G 40G 1T", {"stage": 3, "offload_optimizer.device": "nvme"}, 8),
        ("10G 40G 10G", {"stage": 3}, 16),
        ("7G 1G 1G", {"stage": 3}, 24),
    ],
)
def test_the_advice_is_the_cheapest_and_fits(limits, keys, n_ranks):
    flags = "--params 7B --ranks-per-node 8 --device-memory {} --host-memory {} --disk-space {}"
    flags = flags.format(*limits.split())
    (change,) = plan(BF16, f"--ranks 8 {flags}")["changes"]
    assert change["settings"] == {f"zero_optimization.{key}": value for key, value in keys.items()}
    assert change["ranks"] == n_ranks
    assert plan(changed(BF16, change), f"--ranks {n_ranks} {flags}")["fits"]


def test_16_bits_are_offered_beside_a_dearer_change():
    flags = "--ranks 8 --params 7B --device-memory 40G --host-memory 500G"
    same, halved = plan({}, flags)["changes"]
    assert same["summary"] == "set zero_optimization.stage to 2"
    assert halved["summary"] == "set bf16.enabled to true and zero_optimization.stage to 1"
    assert plan(changed({}, halved), flags)["fits"]


def test_what_nothing_would_fit_gets_no_advice():
    flags = ["--ranks=8", "--params=1e15", "--device-memory=1G", "--host-memory=1G"]
    result = muster("plan", json.dumps(BF16), *flags)
    assert result.returncode == 1
    assert "no stage, offload or count of nodes would fit" in result.stdout


def test_a_limit_that_cannot_be_read_is_unknown():
    config = zero(3, offload_optimizer={"device": "nvme", "nvme_path": "/dev/null/x"})
    flags = "--ranks 8 --params 350M --device-memory 80G --host-memory 1T"
    found = plan(config, flags)
    assert found["fits"] is None
    assert [limit["limit_bytes"] for limit in found["limits"]] == [80 * GIB, 1024 * GIB, None]
    table = muster("plan", json.dumps(config), *flags.split()).stdout
    assert "unknown  give --disk-space" in table
    assert "Whether it fits is unknown" in table
    assert "Activations come on top" in table


def test_a_clients_template_is_planned_and_says_how(tmp_path):
    template = {
        "bf16": {"enabled": "auto"},
        "train_batch_size": "auto",
        "gradient_clipping": "auto",
        "scheduler": {"type": "WarmupDecayLR", "params": {"total_num_steps": "auto"}},
        "zero_optimization": {"stage": 3, "stage3_prefetch_bucket_size": "auto"},
    }
    (tmp_path / "ds.json").write_text(json.dumps(template), encoding="utf-8-sig")
    write(tmp_path / "model.safetensors", {"weight": [1000, 1000]}, "BF16")
    result = muster("plan", "--ranks", "2", "ds.json", "--model", ".", "--device=cpu", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert 'the precision is "auto": bf16, the model\'s own' in result.stdout
    assert 'stage3_prefetch_bucket_size is "auto": 50000000' in result.stdout
    assert "no optimizer is configured: AdamW" in result.stdout


def write(path, shapes, dtype="F32", **other_types):
    """A safetensors file whose tensors are a hole."""
    header, end = {}, 0
    for name, shape in shapes.items():
        kind = other_types.get(name, dtype)
        start, end = end, end + math.prod(shape) * {"F32": 4, "I64": 8}.get(kind, 2)
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(path, 8 + len(text) + end)


def write_index(folder, shards):
    weights = {name: file for file, names in shards.items() for name in names}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weights}))


def test_shards_in_the_hubs_cache_give_the_blocks_of_the_model(tmp_path):
    names = [f"layers.{i}.{part}.weight" for part, i in itertools.product("ab", range(12))]
    shards = {"model-1-of-2.safetensors": names[:12], "model-2-of-2.safetensors": names[12:]}
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for index, (file, members) in enumerate(shards.items()):
        write(tmp_path / f"blob{index}", dict.fromkeys(members, (1024, 1024)), "F16")
        (snapshot / file).symlink_to(f"../blob{index}")
    write_index(snapshot, shards)
    write(snapshot / "consolidated.safetensors", {"weight": [5]})
    config = {"fp16": {"enabled": "auto"}, "zero_optimization": {"stage": 3}}
    config["zero_optimization"]["prefetch_bucket_size"] = 0
    flags = f"--ranks 2 --model {snapshot} --device cpu"
    found = plan(config, flags)
    assert (found["parameters"], found["precision"]) == (24 << 20, "fp16")
    assert found["items"]["gathered_weights"]["host_bytes"] == 2 * (2 << 20)
    config["zero_optimization"]["leaf_module"] = {"name_suffixes": "layers"}
    assert plan(config, flags)["items"]["gathered_weights"]["host_bytes"] == 2 * (24 << 20)


def test_masks_and_integers_are_no_parameters(tmp_path):
    shapes = {"h.attn.bias": [1, 1, 9, 9], "h.attn.c.bias": [7], "ids": [5], "r.inv_freq": [3]}
    path = tmp_path / 'odd"\x1b.safetensors'
    write(path, shapes, ids="I64")
    assert plan({}, f"--ranks 1 --model {tmp_path}")["parameters"] == 7
    assert "\x1b" not in muster("plan", "{}", "--ranks=1", "--model", path).stdout


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no .safetensors file"),
        ({"pytorch_model.bin": b"PK"}, "only in torch's own format"),
        ({"model.safetensors": b"version https://git-lfs.github.com/spec/v1\n"}, "Git LFS pointer"),
        ({"model.safetensors": b"\x40" + bytes(7) + b"{"}, "model.safetensors "),
        ({"model.safetensors": b"\x02" + bytes(7) + b"{}"}, "no floating-point parameter"),
        ({"model-1-of-2.safetensors": b""}, "no model.safetensors.index.json"),
        ({"a.safetensors": b"", "b.safetensors": b""}, "has 2 models"),
        ({"model.safetensors.index.json": b'{"weight_map": {"a'}, "is not JSON"),
        ({"model.safetensors.index.json": b'{"weight_map": {"a": 1}}'}, "has no weight_map"),
        ({"model.safetensors.index.json": b'{"weight_map": {"a": "s"}}'}, "/s is missing"),
        ({"model.safetensors.index.json": b'{"weight_map": {"a": "../s"}}'}, "not a file beside"),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(tmp_path, files, message):
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    result = muster("plan", "{}", "--ranks", "1", "--model", tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "no configuration was given"),
        ("{} --params 7B", "--ranks is missing"),
        ("{} --ranks 8", "give one of --params and --model"),
        ("{} --ranks 8 --params 7B --model .", "give one of --params and --model"),
        ("{} --ranks 0 --params 7B", "--ranks is '0'"),
        ("{} --ranks 8 --params 7 B", "'B' follows the configuration"),
        ("{} --ranks 8 --params 7", "--params is '7'; use a count"),
        ("{} --ranks 8 --params 1e16", "--params is '1e16'"),
        ("{} --ranks 8 --model some/name", "give a folder on this machine"),
        ("{} --ranks 8 --params 7B --host-memory 80", "use a size with its unit"),
        ("{} --ranks 8 --params 7B --device tpu", "use gpu or cpu"),
        ("{} --ranks 8 --params 7B --device cpu --device-memory 8G", "use --host-memory"),
        ("{} --rank 8", "did you mean --ranks?"),
        ("missing.json --ranks 8 --params 7B", "missing.json"),
        ("{zero_optimization:{stage:4}} --ranks 8 --params 7B", "stage is 4"),
        ("--stages 4", "--micro-batches is missing"),
        ("{} --ranks 8 --params 7B --svg a.svg", "--svg is for a pipeline; give --stages too"),
        ("{} --stages 4 --ranks 8 --params 7B", "--params is for the forecast of memory"),
        ("{} --stages 4 --model .", "does not cover pipelines"),
        ("{} --stages 4 --ranks 6", "--ranks is 6; use a multiple of the 4 stages"),
        ("{} --stages 1025", "--stages is '1025'; use a number from 1 to 1024"),
        ("{} --stages 4 --micro-batches 0", "--micro-batches is '0'"),
        ("{} --stages 1024 --micro-batches 1024", "use at most 524288"),
        ("{} --stages 4 --schedule zb", "use 1f1b, interleaved, gpipe, zero-bubble or forward"),
        ("{} --stages 4 --schedule zero-bubble --chunks 2", "needs one chunk on each stage"),
        ("{} --stages 4 --svg missing/a.svg", "'missing/a.svg': No such file"),
        ("{} --stages 4 --svg /dev/full", "No space left"),
        ("{zero_optimization:{stage:2}} --stages 4", "the model is a pipeline; use 0 or 1"),
        ('{gradient_accumulation_steps:"auto"} --stages 4', "give --micro-batches"),
    ],
)
def test_wrong_usage_gets_one_message(tmp_path, words, message):
    result = muster("plan", *words.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("error:") == 1
    assert message in result.stderr


def timeline(*words):
    result = muster("plan", *words, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["pipeline"]


@pytest.mark.parametrize(
    ("schedule", "bubble", "peaks", "n_passes"),
    [
        ("1f1b", 3 / 11, [4, 3, 2, 1], 16),
        ("gpipe", 3 / 11, [8] * 4, 16),
        ("interleaved", 3 / 19, [11, 9, 7, 5], 32),
        ("zero-bubble", 1 / 9, [4] * 4, 24),
        ("forward", 3 / 11, [1] * 4, 8),
    ],
)
def test_the_svg_shows_the_timeline_of_the_json(tmp_path, schedule, bubble, peaks, n_passes):
    path = tmp_path / "a <b>.svg"
    found = timeline("--stages", 4, "--micro-batches", 8, "--schedule", schedule, "--svg", path)
    assert (found["bubble"], found["peak_activations"]) == (pytest.approx(bubble), peaks)
    page = ElementTree.parse(path).getroot()
    assert page.tag == "{http://www.w3.org/2000/svg}svg"
    assert f"The bubble is {bubble:.1%}" in "".join(page.itertext())
    for row, passes, peak in zip(page.findall("{*}g"), found["passes"], peaks, strict=True):
        idle, *boxes = row.findall("{*}rect")
        left, width = int(idle.get("x")), int(idle.get("width"))
        assert left + width < int(page.get("width"))
        assert row.findall("{*}text")[-1].text == str(peak)
        assert len(passes) == n_passes
        for box, one in zip(boxes, passes, strict=True):
            assert (int(box.get("x")) - left) * found["length"] == one["start"] * width
            assert (
                round(int(box.get("width")) * found["length"] / width) == one["end"] - one["start"]
            )
            assert f" of micro-batch {one['micro_batch']}" in box.findtext("{*}title")


def test_a_configuration_gives_what_the_flags_leave_open():
    batch = {"train_batch_size": 24, "train_micro_batch_size_per_gpu": 2}
    config = json.dumps({**batch, "pipeline": {"schedule": "interleaved"}})

    def read(flags):
        found = timeline(config, "--stages", 2, *flags.split())
        return found["schedule"], found["chunks"], found["micro_batches"]

    assert read("") == ("interleaved", 2, 12)
    assert read("--ranks 6 --chunks 3") == ("interleaved", 3, 4)
    assert read("--micro-batches 5 --schedule gpipe") == ("gpipe", 1, 5)


@pytest.mark.parametrize("n_columns", [80, 200])
def test_a_large_timeline_fits_the_terminal(n_columns):
    env = environment(COLUMNS=n_columns)
    shown = muster("plan", "--stages", 32, "--micro-batches", 64, env=env).stdout
    assert n_columns / 2 < max(map(len, shown.splitlines())) <= n_columns
    rows = [line.split()[:2] for line in shown.splitlines() if line.startswith(" ")]
    assert rows == [[str(stage), str(32 - stage)] for stage in range(32)]
    assert "The bubble is 32.6%" in shown
