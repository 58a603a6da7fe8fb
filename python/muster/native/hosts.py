"""Hostfiles and their filters: src/place/hostfile_json.h."""

import json
from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_int64

from muster.native.library import OUT, Fallible, encode, fetch_string, integers, strings

Slots = dict[str, list[int]]

_read = Fallible("muster_hosts_read", c_char_p, OUT)
_filter = Fallible(
    "muster_hosts_filter", POINTER(c_char_p), POINTER(c_int64), c_int64, c_char_p, c_char_p, OUT
)


def read(path: str) -> Slots:
    return dict(json.loads(fetch_string(_read, encode(path))))


def choose(counts: Mapping[str, int], include: str, exclude: str) -> Slots:
    hosts = strings(list(counts)), integers(list(counts.values())), len(counts)
    return dict(json.loads(fetch_string(_filter, *hosts, encode(include), encode(exclude))))
