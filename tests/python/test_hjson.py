"""The configuration's reader against Python's json and the hjson package, which DeepSpeed uses."""

import base64
import json
import random

import hjson
import pytest

from muster.native.config import Config
from muster.native.library import Error

# With no point, zero or plus, no string starts with a number that only muster reads, such as ".5".
PIECES = [*"abZ19 \t\n\"'\\/#*,:[]{}-à€🚀", "'''", "//", "/*", "true", "null", "5e8"]
WRITERS = {
    "json": json.dumps,
    "indented": lambda value: json.dumps(value, indent="\t", ensure_ascii=False),
    "repr": repr,
}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def draw_string(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(1, 7)))


def draw_value(rng, depth=0):
    kind = rng.randrange(6 if depth < 4 else 4)
    if kind == 0:
        return rng.choice([None, True, False, 0, "", rng.randint(-(2**63), 2**63 - 1)])
    if kind == 1:
        return rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300)
    if kind < 4:
        return draw_string(rng)
    items = [draw_value(rng, depth + 1) for _ in range(rng.randrange(5))]
    return items if kind == 4 else {draw_string(rng): item for item in items}


def draw_documents(n_documents):
    rng = random.Random(1)
    return [{"train_batch_size": 1, "_data": draw_value(rng)} for _ in range(n_documents)]


def read(source):
    return Config.load(source, 1).settings.document


@pytest.mark.parametrize("style", WRITERS)
def test_what_python_writes_is_read_back(style):
    for document in draw_documents(1000):
        assert read(WRITERS[style](document)) == document


def test_hjson_is_read_as_the_package_reads_it():
    for document in draw_documents(3000):
        text = hjson.dumps(document, ensure_ascii=False)
        try:
            wanted = hjson.loads(text)
        except hjson.HjsonDecodeError:  # Its writer leaves out some quotes that are needed.
            with pytest.raises(Error):
                read(text)
        else:
            assert read(text) == wanted, text


def test_a_dict_comes_back_with_its_types():
    odd = {"train_batch_size": 1, "steps_per_print": float("inf"), "_data": [1.0, 1, -0.0, 5e8]}
    for document in [odd, *draw_documents(300)]:
        assert repr(read(document)) == repr(document)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_files_and_base64_in_every_encoding(encoding, tmp_path):
    path = tmp_path / "ds_config.json"
    for document in draw_documents(50):
        content = WRITERS["indented"](document).replace("\n", "\r\n").encode(encoding)
        path.write_bytes(content)
        assert read(path) == document
        assert read(base64.urlsafe_b64encode(content).decode()) == document
