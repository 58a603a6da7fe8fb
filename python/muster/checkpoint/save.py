"""``engine.save_checkpoint``: which rank writes what. docs/checkpoint-format.md has the names."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from muster.checkpoint import randomness, talk, training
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


def _list_held(engine: "Engine", names: Names, omits_frozen: bool) -> Iterator[_Piece]:
    holdings = engine._holdings
    for held in (*holdings.weights(), *holdings.state()):
        param, is_trained = held.param, held.name in holdings.trained
        if omits_frozen and not (is_trained or param.requires_grad):
            continue
        role = Role.OPTIMIZER if held.key else Role.WEIGHT if is_trained else Role.FROZEN
        kind = held.key or "", None if held.key else param.dtype
        entry = Entry(role, names.of(param), held.dtype, tuple(param.shape), *kind)
        yield _Piece(entry, held.offset, held.n_elems, held.read, held.is_shared)


def _list_empty(engine: "Engine", names: Names) -> Iterator[_Piece]:
    """No rank holds a part of them."""
    for param in engine._holdings.trained.values():
        if param.numel() == 0:
            shape = tuple(param.shape)
            entry = Entry(Role.WEIGHT, names.of(param), torch.float32, shape, "", param.dtype)
            yield _Piece.whole(entry, torch.empty(0, device="cpu"), True)


def _list_small(names: Names, records: dict[str, Any], speaks: bool) -> dict[Entry, Tensor]:
    """What each rank has whole, and may or may not have like the others."""
    small = {Entry(Role.BUFFER, n, b.dtype, tuple(b.shape)): b for n, b in names.buffers.items()}
    for name, value in records.items():
        packed, pickled = pack(value, name)
        small[Entry.of_bytes(Role.STATE, name, packed)] = talk.as_tensor(packed)
        if pickled and speaks:
            talk.warn(f"{pickled[0]}, is saved with pickle: loading will need allow_pickle=True")
    return small


def _place_small(small: dict[Entry, Tensor], alike: list[bool], rank: int) -> Iterator[_Piece]:
    for (entry, tensor), is_alike in zip(small.items(), alike, strict=True):
        if rank > 0 and not is_alike:
            entry = Entry(Role.RANK, name_own(entry), entry.dtype, entry.shape, str(rank))
        yield _Piece.whole(entry, tensor, is_alike)


def _take_share(pieces: Iterable[_Piece], mesh: Mesh) -> Iterator[_Piece]:
    """All ranks list the shared pieces in one order, and give each to who has the least so far."""
    loads = [0] * mesh.n_ranks
    for piece in pieces:
        writer = loads.index(min(loads)) if piece.is_shared else mesh.rank
        if piece.is_shared:
            loads[writer] += piece.n_elems * piece.entry.dtype.itemsize
        if writer == mesh.rank:
            yield piece


def _choose_pieces(
    engine: "Engine", names: Names, client_state: Mapping[Any, Any], omits_frozen: bool
) -> list[_Piece]:
    mesh = engine._mesh
    extras = training.gather_extras(engine, names)
    with mesh.together():
        records = training.record(engine, names, extras) | {
            "extra_state": {plain_name(key): value for key, value in names.extras.items()},
            "random": randomness.capture(engine.device),
            "client_state": client_state,
        }
        small = _list_small(names, records, mesh.rank == 0)
        digests = list(map(talk.digest, small.values()))
    listed = {repr(name_own(entry)): "there" for entry in small}
    talk.require_same(mesh, listed, "all need the same buffers, and a scheduler or none")
    alike = talk.find_alike(mesh, digests)
    with mesh.together():
        pieces = [*_list_held(engine, names, omits_frozen), *_list_empty(engine, names)]
        pieces += _place_small(small, alike, mesh.rank)
        for name, text in describe_pretrained(engine.module).items() if mesh.rank == 0 else ():
            pieces += [
                _Piece.whole(Entry.of_bytes(Role.FILE, name, text), talk.as_tensor(text), False)
            ]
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
    mesh, tag = engine._mesh, options.tag
    talk.require_same(mesh, options._asdict(), "all must call save_checkpoint alike")
    with mesh.together():
        _check(client_state, options.keep)
        engine._holdings.prepare()
        names = Names(engine.module, engine._holdings)
    pieces = _choose_pieces(engine, names, client_state, options.exclude_frozen_parameters)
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
    frozen = [p for p in engine._holdings.others.values() if not p.requires_grad]
    omitted = set(map(names.of, frozen if options.exclude_frozen_parameters else ()))
    return functools.partial(
        part.commit,
        step=engine.global_steps,
        stage=engine.zero_optimization_stage(),
        aliases={alias: name for alias, name in names.aliases.items() if name not in omitted},
        moves_latest=options.save_latest,
        n_kept=options.keep or 0,
        omits_frozen=bool(omitted),
        timeout_s=_TIMEOUT_S,
    )
