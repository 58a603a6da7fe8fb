"""``engine.save_checkpoint``: which rank writes what. docs/checkpoint-format.md has the names."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from muster.checkpoint import randomness, shares, talk, training
from muster.checkpoint.folders import resolve_folder
from muster.checkpoint.names import Names, describe_pretrained, plain_name
from muster.checkpoint.values import pack
from muster.checkpoint.writer import Writer
from muster.mesh import Mesh
from muster.native import kernels, store
from muster.native.library import Error
from muster.native.store import Entry, Folder, Role

if TYPE_CHECKING:
    from muster.engine import Engine

# How long rank 0 waits for the others' files, once none of them grows any more.
_TIMEOUT_S = 600


class Options(NamedTuple):
    tag: str
    save_latest: bool
    exclude_frozen_parameters: bool
    background: bool
    keep: int | None


class _Piece(NamedTuple):
    entry: Entry
    start: int
    n_elems: int
    read: Callable[[], Tensor]
    is_shared: bool  # every rank has it, and any may write it

    @staticmethod
    def whole(entry: Entry, tensor: Tensor, is_shared: bool) -> "_Piece":
        return _Piece(entry, 0, entry.n_elems, tensor.detach, is_shared)


def name_own(entry: Entry) -> str:
    """What a rank calls its own version of something that rank 0 has too."""
    return f"{entry.role.name.lower()}/{entry.name}"


def _list_omitted(engine: "Engine", names: Names, options: Options) -> set[str]:
    others = engine._holdings.others.values() if options.exclude_frozen_parameters else ()
    return {names.of(param) for param in others if not param.requires_grad}


def _list_held(engine: "Engine", names: Names) -> Iterator[_Piece]:
    holdings = engine._holdings

    def describe(name: str, param: Tensor, dtype: torch.dtype, key: str | None) -> Entry:
        role = Role.OPTIMIZER if key else Role.WEIGHT if name in holdings.trained else Role.FROZEN
        model_dtype = None if key else param.dtype
        return Entry(role, names.of(param), dtype, tuple(param.shape), key or "", model_dtype)

    for held in (*holdings.weights(), *holdings.state()):
        if held.n_elems:
            entry = describe(held.name, held.param, held.dtype, held.key)
            yield _Piece(entry, held.offset, held.n_elems, held.read, held.is_shared)
    for name, param in (holdings.trained | holdings.others).items():
        if param.numel() == 0:
            dtype = torch.float32 if name in holdings.trained else param.dtype
            yield _Piece.whole(describe(name, param, dtype, None), talk.as_tensor(b""), True)


def _pack_records(records: dict[str, Any]) -> tuple[dict[Entry, Tensor], str]:
    """Also returns the first value that needed pickle."""
    small, first = {}, ""
    for name, value in records.items():
        packed, pickled = pack(value, name)
        small[Entry.of_bytes(Role.STATE, name, packed)] = talk.as_tensor(packed)
        first = first or "".join(pickled[:1])
    return small, first


def _place_small(small: dict[Entry, Tensor], mesh: Mesh) -> list[_Piece]:
    """For what each of these ranks has whole, perhaps like the others."""
    with mesh.together():
        digests = list(map(talk.digest, small.values()))
    listed = {repr(name_own(entry)): "there" for entry in small}
    talk.require_same(mesh, listed, "all need the same buffers, and a scheduler or none")
    pieces, alike = [], talk.find_alike(mesh, digests) if small else []
    for (entry, tensor), is_alike in zip(small.items(), alike, strict=True):
        if mesh.rank > 0 and not is_alike:
            entry = Entry(
                Role.RANK, name_own(entry), entry.dtype, entry.shape, str(mesh.whole.rank)
            )
        pieces.append(_Piece.whole(entry, tensor, is_alike))
    return pieces


def _take_share(pieces: Iterable[_Piece], mesh: Mesh) -> Iterator[_Piece]:
    """All ranks list the shared pieces in one order, and give each to who has the least so far."""
    loads = [0] * mesh.n_ranks
    for piece in pieces:
        writer = loads.index(min(loads)) if piece.is_shared else mesh.rank
        if piece.is_shared:
            loads[writer] += piece.n_elems * piece.entry.dtype.itemsize
        if writer == mesh.rank:
            yield piece


def _list_records(engine: "Engine", names: Names, client_state: Mapping[Any, Any]) -> list[_Piece]:
    mesh, extras = engine._mesh, training.gather_extras(engine, names)
    with mesh.together():
        records = training.record(engine, names, extras) | {
            "extra_state": {plain_name(key): value for key, value in names.extras.items()},
            "random": randomness.capture(engine.device),
            "client_state": client_state,
        }
    shares.unite_records(mesh, records)
    with mesh.together():
        small, pickled = _pack_records(records)
    pieces = _place_small(small, mesh.whole)
    if (pickled := talk.announce(mesh.whole, pickled)) and mesh.speaks:
        talk.warn(f"{pickled}, is saved with pickle: loading will need allow_pickle=True")
    for name, text in describe_pretrained(engine.module).items() if mesh.speaks else ():
        entry = Entry.of_bytes(Role.FILE, name, text)
        pieces.append(_Piece.whole(entry, talk.as_tensor(text), False))
    return list(_take_share(pieces, mesh.whole))


def _list_tensors(engine: "Engine", names: Names, omitted: set[str]) -> list[_Piece]:
    mesh = engine._mesh
    omitted = omitted | shares.list_borrowed(mesh, names.params | names.buffers)
    buffers = {Entry(Role.BUFFER, n, b.dtype, tuple(b.shape)): b for n, b in names.buffers.items()}
    small = _place_small(buffers, mesh)
    with mesh.together():
        pieces = [p for p in (*_list_held(engine, names), *small) if p.entry.name not in omitted]
    return list(_take_share(pieces, mesh))


def _check(client_state: object, keep: object) -> None:
    if not isinstance(client_state, Mapping):
        raise Error(f"client_state is of type {type(client_state).__name__}; give a dict")
    if keep is not None and (type(keep) is not int or keep < 1):
        raise Error(f"keep is {keep!r}; use a number of checkpoints from 1, or None to keep all")


def _snapshot(piece: _Piece) -> Tensor:
    return kernels.allocate(piece.n_elems, piece.entry.dtype).copy_(piece.read().reshape(-1))


def save(engine: "Engine", folder: Folder, client_state: Any, options: Options) -> Writer | None:
    """Returns what to wait for, if the save goes on in the background."""
    mesh, tag = engine._mesh.whole, options.tag
    talk.require_same(mesh, options._asdict(), "all must call save_checkpoint alike")
    with mesh.together():
        folder = resolve_folder(folder)
        _check(client_state, options.keep)
        engine._holdings.prepare()
        names = Names(engine.module, engine._holdings)
    omitted = _list_omitted(engine, names, options)
    pieces = _list_tensors(engine, names, omitted) + _list_records(engine, names, client_state)
    place = os.path.join(folder, tag)
    if engine._is_accumulating and mesh.rank == 0:
        talk.warn(f"{place} is saved {training.UNFINISHED}; a resumed job will go without them")
    with mesh.together():
        save_id = store.prepare(folder, tag) if mesh.rank == 0 else ""
    save_id = talk.announce(mesh, save_id)
    with mesh.together():
        part = store.Save(folder, tag, save_id, mesh.rank, mesh.n_ranks)
        for piece in pieces:
            part.declare(piece.entry, piece.start, piece.n_elems)
    writer = Writer(part, _prepare_commit(engine, names, part, options), place, mesh)
    data = (piece.read().cpu().contiguous() for piece in pieces)
    if not options.background:
        writer.run(data)
        return None
    # State that is on disk may not fit in memory. It is copied now, and only synced later.
    is_on_disk = engine._settings.disk_folder is not None
    with writer.calling_off_on_failure(), mesh.together():
        writer.write(data if is_on_disk else ())
        writer.start([] if is_on_disk else list(map(_snapshot, pieces)))
    return writer


def _prepare_commit(
    engine: "Engine", names: Names, part: store.Save, options: Options
) -> Callable[[], str]:
    omitted = _list_omitted(engine, names, options)
    aliases = {alias: name for alias, name in names.aliases.items() if name not in omitted}
    return functools.partial(
        part.commit,
        step=engine.global_steps,
        stage=engine.zero_optimization_stage(),
        aliases=shares.unite(engine._mesh, aliases),
        moves_latest=options.save_latest,
        n_kept=options.keep or 0,
        omits_frozen=any(shares.gather(engine._mesh, bool(omitted))),
        timeout_s=_TIMEOUT_S,
    )
