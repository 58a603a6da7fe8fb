"""Where the tensors of a Hugging Face folder are: src/estimate/model.h."""

import json
import os
from ctypes import c_char_p
from typing import NamedTuple

from muster.native.library import OUT, Fallible, encode, fetch_string

_list = Fallible("muster_model_list", c_char_p, OUT)


class Stored(NamedTuple):
    name: str
    path: str
    offset: int
    dtype: str  # as safetensors names it
    shape: list[int]


def list_stored(folder: str) -> list[Stored]:
    found = json.loads(fetch_string(_list, encode(folder)))
    return [Stored(path=os.path.join(folder, item.pop("file")), **item) for item in found]
