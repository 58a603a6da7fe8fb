"""What the shares of a divided model tell each other, so that its checkpoint is that of one model.
All ranks call these. For a model that is not divided they exchange nothing."""

from collections.abc import Iterable
from typing import Any, TypeVar

from muster.checkpoint.talk import exchange
from muster.checkpoint.values import pack, unpack
from muster.mesh import Mesh

T = TypeVar("T")


def gather(replicas: Mesh, value: T) -> list[T]:
    """The value of each share's first replica."""
    if not replicas.is_part:
        return [value]
    with replicas.together():
        packed = pack(value, "a stage's state")[0] if replicas.rank == 0 else b""
    found = filter(None, exchange(replicas.whole, packed))
    return [unpack(each, "a stage's state", allows_pickle=True) for each in found]


def _join(tables: Iterable[dict[str, T]]) -> dict[str, T]:
    joined: dict[str, T] = {}
    for table in tables:
        joined |= {key: value for key, value in table.items() if key not in joined}
    return joined


def unite(replicas: Mesh, table: dict[str, T]) -> dict[str, T]:
    """Of a key that several have, as of a tied weight, the first share's value counts."""
    return _join(gather(replicas, table))


def list_borrowed(replicas: Mesh, names: Iterable[str]) -> set[str]:
    """Those that an earlier share has too, and so saves."""
    own = dict.fromkeys(names, replicas.members[0])
    owners = unite(replicas, own)
    return {name for name, share in own.items() if owners[name] != share}


def unite_records(replicas: Mesh, records: dict[str, Any]) -> None:
    """Makes those that describe a share describe the whole model."""
    if not replicas.is_part:
        return
    records["extra_state"] = unite(replicas, records["extra_state"]) | records["extra_state"]
    # Stages in the middle read no data, and each has buckets of its own.
    records["progress"] = gather(replicas, records["progress"])[0] | {"bucket_order": []}
    if "optimizer" in records:
        everyones = gather(replicas, records["optimizer"])
        for key in ("groups", "state"):
            records["optimizer"][key] = _join(each[key] for each in everyones)
        for key in ("lost", "common"):
            items = {item for each in everyones for item in each[key]}
            records["optimizer"][key] = sorted(items, key=str)
