"""The files of a checkpoint, and `muster checkpoint`, against the safetensors and xxhash packages.

`write_by_the_manual` and `read_by_the_manual` follow docs/checkpoint-format.md, and use no muster.
"""

import json
import os
import resource
import shutil
import struct
import subprocess
from urllib.parse import unquote

import pytest
import torch

import muster
from muster.native import store
from muster.native.store import Entry, Role

BLOCK = 65536


def run(*words, status=0, **options):
    command = ["muster", "checkpoint", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done


def save(folder, tag, tensors, n_ranks=2, step=1, **options):
    """Splits every tensor among the ranks. `tensors` maps (role, name[, key]) to a tensor."""
    save_id = store.prepare(folder, tag)
    saves = [store.Save(folder, tag, save_id, rank, n_ranks) for rank in range(n_ranks)]
    for rank, one in enumerate(saves):
        pieces = []
        for (role, name, *key), tensor in tensors.items():
            start, end = (tensor.numel() * r // n_ranks for r in (rank, rank + 1))
            one.declare(Entry(role, name, tensor.dtype, tensor.shape, *key), start, end - start)
            pieces.append(tensor.reshape(-1)[start:end])
        for piece in pieces:
            one.write(piece)
        one.finish()
    saves[0].commit(step=step, stage=2, **options)


def as_tensor(text):
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def raw(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""


def assert_same(found, wanted):
    assert found.keys() == wanted.keys()
    for name, tensor in wanted.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
        assert raw(found[name]) == raw(tensor), name


def load_file(path):
    from safetensors import safe_open

    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def xxh64(data, seed=0):
    import xxhash

    return xxhash.xxh64_intdigest(data, seed)


def header_of(data):
    return data[: 8 + struct.unpack_from("<Q", data)[0]]


def checksums_of(data, end):
    seed = xxh64(header_of(data))
    sums = [xxh64(data[i : min(i + BLOCK, end)], seed) for i in range(0, end, BLOCK)]
    return struct.pack(f"<{len(sums)}Q", *sums)


def read_by_the_manual(folder):
    folder /= (folder / "latest").read_text()
    text = (folder / "manifest.json").read_bytes()
    manifest = json.loads(text)
    assert int(manifest["checksum"], 16) == xxh64(text[: text.rindex(b'"checksum"')])
    pieces = {}
    for shard in manifest["shards"]:
        data = (folder / shard["file"]).read_bytes()
        assert len(data) == shard["bytes"]
        assert xxh64(header_of(data)) == int(shard["header_checksum"], 16)
        tensors = load_file(folder / shard["file"])
        table = raw(tensors.pop("checksums"))
        assert table == checksums_of(data, len(data) - len(table))
        for label, tensor in tensors.items():
            path, start = label.rsplit("@", 1)
            pieces[(shard["rank"], int(start), *map(unquote, path.split("/")))] = raw(tensor)
    found = {}
    for t in manifest["tensors"]:
        names = (t["name"], t["key"]) if "key" in t else (t["name"],)
        found[(Role[t["role"].upper()], *names)] = b"".join(
            pieces.pop((rank + i, start + i * length, t["role"], *names))
            for start, length, rank, count in t["pieces"]
            for i in range(count)
        )
    assert not pieces
    return found


def write_by_the_manual(folder, weight):
    from safetensors.torch import save as serialise

    # That package would put the checksums first, so they are added by hand.
    pieces = {"weight/w@0": weight[:3], "weight/w@3": weight[3:]}
    body = serialise(pieces)
    header = json.loads(header_of(body)[8:])
    body = body[len(header_of(body)) :]
    n_blocks = len(body) // BLOCK + 1
    place = [len(body), len(body) + 8 * n_blocks]
    header["checksums"] = {"dtype": "U64", "shape": [n_blocks], "data_offsets": place}
    head = json.dumps(header).encode()
    data = struct.pack("<Q", len(head)) + head + body
    data += checksums_of(data, len(data))
    name = f"shard-00000-{'7' * 16}.safetensors"
    shard = {"rank": 0, "file": name, "bytes": len(data)}
    shard["header_checksum"] = f"{xxh64(header_of(data)):016x}"
    tensor = {"role": "weight", "name": "w", "dtype": "F32", "shape": [len(weight)]}
    tensor["pieces"] = [[0, 3, 0, 1], [3, len(weight) - 3, 0, 1]]
    manifest = {"format": "muster-checkpoint", "version": 1, "id": "7" * 16, "tag": "t"}
    manifest |= {"order": 1, "time": "", "step": 2**62 + 1, "stage": 0, "ranks": 1}
    manifest |= {"bytes": len(data), "finite": True, "omits_frozen": False}
    manifest |= {"shards": [shard], "tensors": [tensor], "aliases": {}}
    text = json.dumps(manifest, indent=1)[:-1].encode() + b","
    (folder / name).write_bytes(data)
    (folder / "manifest.json").write_bytes(text + b'"checksum": "%016x"}' % xxh64(text))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("n_ranks", [1, 3])
def test_every_type_and_shape_is_stored_as_documented(tmp_path, n_ranks):
    tensors = {
        (Role.BUFFER, name): torch.randint(0, 2, (5, 8 * 3), dtype=torch.uint8).view(dtype)
        for name, dtype in store.DTYPES.items()
    }
    tensors |= {
        (Role.BUFFER, "odd"): torch.ones(3, dtype=torch.bool),
        (Role.WEIGHT, 'a/b %2F@1 "é\n'): torch.randn(3, 300_001),
        (Role.FROZEN, "empty"): torch.zeros(4, 0),
        (Role.OPTIMIZER, "a", "b/c"): torch.tensor(2**62 + 1),
        (Role.OPTIMIZER, "a/b", "c"): torch.tensor(0.5, dtype=torch.float64),
    }
    save(tmp_path, "t", tensors, n_ranks)
    assert read_by_the_manual(tmp_path) == {name: raw(t) for name, t in tensors.items()}
    checkpoint = store.Checkpoint(store.find(tmp_path))
    assert_same({name: checkpoint.read(checkpoint.get(*name)) for name in tensors}, tensors)


def test_checksums_of_every_length_are_xxh64(tmp_path):
    for length in range(1, 33):
        save(tmp_path, "t", {(Role.STATE, "s"): as_tensor("x" * length)}, 1)
        assert read_by_the_manual(tmp_path) == {(Role.STATE, "s"): b"x" * length}


def test_a_checkpoint_that_others_wrote_from_the_manual_is_read(tmp_path):
    weight = torch.randn(40_000)
    write_by_the_manual(tmp_path, weight)
    checkpoint = store.Checkpoint(store.find(tmp_path))
    assert checkpoint.step == 2**62 + 1
    assert torch.equal(checkpoint.read(checkpoint.entries[0]), weight)
    run("verify", tmp_path)


@pytest.mark.core
def test_ranges_are_cast_as_torch_casts(tmp_path):
    floats = (torch.float32, torch.bfloat16, torch.float16)
    tensors = {(Role.STATE, "misaligns"): as_tensor("x")}
    tensors |= {(Role.WEIGHT, str(dtype)): torch.randn(1_200_001).to(dtype) for dtype in floats}
    save(tmp_path, "t", tensors)
    checkpoint = store.Checkpoint(tmp_path / "t")
    for entry in checkpoint.entries[1:]:
        for dtype in floats:
            out = torch.empty(1_190_000, dtype=dtype)
            checkpoint.read_into(out, entry, 7)
            assert torch.equal(out, tensors[Role.WEIGHT, entry.name][7:1_190_007].to(dtype))
    assert checkpoint.read_bytes(checkpoint.entries[0]) == b"x"
    for wrong in torch.empty(4, 4).t(), torch.empty(4, device="meta"):
        with pytest.raises(muster.Error, match="contiguous tensor in host memory"):
            checkpoint.read_into(wrong, checkpoint.entries[1])


def test_a_model_is_matched_by_name_and_shape(tmp_path):
    tensors = {(Role.WEIGHT, "w"): torch.ones(2, 3), (Role.BUFFER, "b"): torch.ones(1)}
    save(tmp_path, "t", tensors, aliases={"head": "w"}, omits_frozen=True)
    checkpoint = store.Checkpoint(tmp_path / "t")

    def match(strict=True, role=Role.WEIGHT, **shapes):
        model = [Entry(role, name, torch.bfloat16, shape) for name, shape in shapes.items()]
        return [entry and entry.name for entry in checkpoint.match(model, strict)]

    assert match(b=(1,), head=(2, 3)) == ["b", "w"]
    assert match(role=Role.FROZEN, w=(2, 3), b=(1,), left_out=()) == ["w", "b", None]
    assert match(strict=False, w=(2, 3), new=()) == ["w", None]
    with pytest.raises(muster.Error, match=r'model: "new"; only in the checkpoint: "b".*strict'):
        match(w=(2, 3), new=())
    with pytest.raises(muster.Error, match=r'"w" is \[2, 3\] in the checkpoint and \[3, 2\] in'):
        match(strict=False, w=(3, 2), b=(1,))
    with pytest.raises(muster.Error, match=r'another model.*"p", "q", "r" and 1 more'):
        match(strict=False, p=(), q=(), r=(), s=())


@pytest.fixture
def folder(tmp_path):
    for step, tag in enumerate(["old", 'n"ew'], 1):
        tensors = {
            (Role.WEIGHT, "w"): torch.full((300, 200), float(step)),
            (Role.FROZEN, "f"): torch.ones(7, dtype=torch.bfloat16),
            (Role.BUFFER, "count"): torch.tensor(step),
            (Role.OPTIMIZER, "w", "moment"): torch.zeros(300, 200),
            (Role.FILE, "config.json"): as_tensor('{"model_type": "toy"}'),
        }
        save(tmp_path / "ck", tag, tensors, step=step)
    return tmp_path / "ck"


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def test_info_describes_a_checkpoint_and_lists_the_rest(folder):
    facts = json.loads(run("info", "--json", folder).stdout)
    wanted = {"tag": 'n"ew', "latest": 'n"ew', "step": 2, "stage": 2, "ranks": 2, "findings": []}
    wanted |= {"parameters": 60007, "trained_parameters": 60000, "has_optimizer_state": True}
    wanted["bytes"] = sum(path.stat().st_size for path in folder.glob('n"ew/shard-*'))
    assert {key: facts[key] for key in wanted} == wanted
    assert [(t["tag"], t["step"]) for t in facts["tags"]] == [('n"ew', 2), ("old", 1)]
    for words in (folder / "old",), (folder, "--tag", "old"):
        shown = run("info", *words).stdout
        assert "step        1\n" in shown
        assert "60007, 60000 trained" in shown
        assert 'n"ew  step 2' in shown


def test_verify_names_every_bad_shard_and_the_newest_sound_checkpoint(folder):
    assert "is sound" in run("verify", folder).stdout
    assert json.loads(run("verify", folder, "--json").stdout)["sound"] is True
    first, second = sorted(folder.glob('n"ew/shard-*'))
    flip(first, 200_000)
    second.unlink()
    told = run("verify", folder, status=1).stderr
    assert f"{first} has been altered" in told
    assert f"{second} is missing" in told
    assert 'has the tag "old"' in told
    report = json.loads(run("verify", folder / 'n"ew', "--json", status=1).stdout)
    assert (report["sound"], len(report["findings"])) == (False, 2)
    assert 'has the tag "old"' in report["findings"][-1]["fix"]
    assert "is missing" in run("info", folder, "--json", status=1).stdout
    run("verify", folder, "--tag=old")
    assert "holds no checkpoint" in run("verify", folder.parent, status=1).stderr
    assert "there is no folder" in run("info", folder / "absent", status=1).stderr


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("", "info, verify or export"),
        ("verfy ck", "did you mean verify?"),
        ("info", "needs a checkpoint's folder"),
        ("info ck tag", "--tag"),
        ("info ck --dtype fp16", "--dtype is for export"),
        ("verify ck --tag ../x", "is a path"),
        ("export ck", "DIR OUT"),
        ("export ck out more", "a word too many"),
        ("export ck out --dtype int8", "use fp32, bf16 or fp16"),
        ("export ck out --max-shard-size 5", "with its unit"),
        ("export ck out --jsn", "did you mean --json?"),
    ],
)
def test_wrong_usage(words, told, tmp_path):
    assert told in run(*words.split(), status=2, cwd=tmp_path).stderr
    assert not os.listdir(tmp_path)


def test_from_pretrained_opens_an_export(tmp_path):
    import transformers

    config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=99, n_positions=16)
    model = transformers.GPT2LMHeadModel(config)
    tensors = {(Role.WEIGHT, name): p.detach() for name, p in model.named_parameters()}
    tensors[Role.FILE, "config.json"] = as_tensor(config.to_json_string())
    tensors[Role.FILE, "generation_config.json"] = as_tensor('{"max_length": 13}')
    save(tmp_path / "ck", "t", tensors, 3, aliases={"lm_head.weight": "transformer.wte.weight"})
    out = tmp_path / "out"
    # Each export replaces the one before it.
    for name, dtype, size in (
        ("fp32", torch.float32, "20KB"),
        ("bf16", torch.bfloat16, "1GB"),
        ("fp16", torch.float16, "20KB"),
    ):
        done = run("export", tmp_path / "ck", out, "--dtype", name, "--max-shard-size", size)
        assert not done.stderr
        loaded, notes = transformers.AutoModelForCausalLM.from_pretrained(
            out, torch_dtype="auto", output_loading_info=True
        )
        assert not any(notes.values())
        assert loaded.generation_config.max_length == 13
        assert_same(loaded.state_dict(), {k: v.to(dtype) for k, v in model.state_dict().items()})
        files = {"model.safetensors"}
        if size == "20KB":
            index = json.loads((out / "model.safetensors.index.json").read_text())
            files = {"model.safetensors.index.json", *index["weight_map"].values()}
            assert index["metadata"]["total_size"] == model.num_parameters() * dtype.itemsize
        assert set(os.listdir(out)) == files | {"config.json", "generation_config.json"}


def test_an_export_holds_the_model_alone(folder, tmp_path):
    run("export", "--dtype=bf16", "--", folder / "old", "-out", cwd=tmp_path)
    wanted = {"w": torch.ones(300, 200).bfloat16(), "f": torch.ones(7).bfloat16()}
    assert_same(load_file(tmp_path / "-out/model.safetensors"), wanted | {"count": torch.tensor(1)})


def test_only_the_types_of_a_configuration_change(tmp_path):
    template = '{"é": "é", "dtype": %s, "big": 18446744073709551617, "limit": Infinity,\n'
    template += ' "text_config": {"model_type": "a", "torch_dtype": %s},'
    template += ' "quantization": {"dtype": "float32"}}'
    tensors = {(Role.WEIGHT, "w"): torch.ones(2)}
    tensors[Role.FILE, "config.json"] = as_tensor(template % ("null", '"bfloat16"'))
    tensors[Role.FILE, "../escape"] = as_tensor("x")
    save(tmp_path / "ck", "t", tensors)
    run("export", tmp_path / "ck", tmp_path / "out", "--dtype", "fp16")
    assert (tmp_path / "out/config.json").read_text() == template % ('"float16"', '"float16"')
    assert sorted(os.listdir(tmp_path)) == ["ck", "out"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_failed_export_leaves_the_earlier_one(folder, tmp_path):
    out = tmp_path / "out"
    run("export", folder, out, "--tag", "old")
    before = contents(out)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "cannot write" in run("export", folder, out, status=1, preexec_fn=limit).stderr
    shard = max(folder.glob('n"ew/shard-*'))
    flip(shard, 5000)
    told = run("export", folder, out, status=1).stderr
    assert shard.name in told
    assert 'has the tag "old"' in told
    assert contents(out) == before


def test_an_export_replaces_nothing_of_the_users(folder, tmp_path):
    from safetensors.torch import save_file

    assert "is a checkpoint" in run("export", folder, folder / "old", status=1).stderr
    out = tmp_path / "out"
    run("export", folder, out)
    (out / "config.json").write_text("mine")
    assert "is kept" in run("export", folder, out).stderr
    assert (out / "config.json").read_text() == "mine"
    save_file({"theirs": torch.ones(1)}, out / "model.safetensors")
    before = contents(out)
    assert "not from an earlier export" in run("export", folder, out, status=1).stderr
    assert contents(out) == before


def test_an_overflow_is_told(tmp_path):
    large = torch.tensor([1.0, -70000.0])
    mask = {(Role.FROZEN, "mask"): torch.tensor([-torch.inf])}
    save(tmp_path / "ck", "weight", mask | {(Role.WEIGHT, "w"): large})
    save(tmp_path / "ck", "buffer", mask | {(Role.BUFFER, "b"): large})
    words = "export", tmp_path / "ck", tmp_path / "out", "--dtype", "fp16"
    assert 'weight "w" overflows fp16' in run(*words, "--tag", "weight", status=1).stderr
    assert not os.listdir(tmp_path / "out")
    assert 'warning: buffer "b" overflows fp16' in run(*words).stderr


def test_an_export_streams(tmp_path):
    """The tensor is larger than all the memory that the program may have."""
    n_bytes = 96 << 20
    save(tmp_path / "ck", "t", {(Role.WEIGHT, "w"): torch.ones(n_bytes // 4)})

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (64 << 20, 64 << 20))

    environment = os.environ | {"MUSTER_THREADS": "1"}
    run("export", tmp_path / "ck", tmp_path / "out", preexec_fn=limit, env=environment)
    assert load_file(tmp_path / "out/model.safetensors")["w"].eq(1).sum() == n_bytes // 4
    shutil.rmtree(tmp_path)
