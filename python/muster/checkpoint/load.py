"""``engine.load_checkpoint``: every rank checks all that it will read, and only then reads it."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from muster.checkpoint import randomness, talk, training
from muster.checkpoint.folders import resolve_folder
from muster.checkpoint.names import Names, plain_name
from muster.checkpoint.save import name_own
from muster.checkpoint.values import unpack
from muster.mesh import Mesh
from muster.native import store
from muster.native.library import Error
from muster.native.store import Checkpoint, Entry, Folder, Role
from muster.zero.holdings import Holding

if TYPE_CHECKING:
    from muster.engine import Engine


class Options(NamedTuple):
    load_module_strict: bool
    load_optimizer_states: bool
    load_lr_scheduler_states: bool
    load_module_only: bool
    allow_pickle: bool


class _Load:
    def __init__(self, engine: "Engine", checkpoint: Checkpoint, options: Options) -> None:
        self._engine = engine
        self._holdings = engine._holdings
        self._mesh = engine._mesh
        self._checkpoint = checkpoint
        self._options = options
        self._has_same_ranks = checkpoint.n_ranks == self._mesh.n_ranks
        self._names = Names(engine.module, engine._holdings)
        self._wanted = set(self._list_wanted())
        self._sources: dict[str, Entry] = {}  # by the model's name
        self._arrays: dict[str, dict[str, Entry]] = defaultdict(dict)  # by name and key
        self._packed: dict[str, bytes] = {}
        self.records: dict[str, Any] = {}

    def _list_wanted(self) -> Iterator[str]:
        yield from ("extra_state", "client_state")
        if self._options.load_module_only:
            return
        yield from ("progress", "random")
        if self._options.load_optimizer_states and self._engine.optimizer is not None:
            yield from ("optimizer", "groups")
        has_scheduler = hasattr(self._engine.lr_scheduler, "load_state_dict")
        if self._options.load_lr_scheduler_states and has_scheduler:
            yield from ("scheduler", "groups")

    def _prefer_own(self, entry: Entry) -> Entry:
        own = self._checkpoint.get(Role.RANK, name_own(entry), str(self._mesh.rank))
        fits = own and (entry.role is Role.STATE or own.shape == entry.shape)
        return own if own and fits and self._has_same_ranks else entry

    def _match(self) -> None:
        names = self._names
        model = [
            Entry(Role.WEIGHT if p.requires_grad else Role.FROZEN, name, p.dtype, tuple(p.shape))
            for name, p in names.params.items()
        ]
        model += [Entry(Role.BUFFER, n, b.dtype, tuple(b.shape)) for n, b in names.buffers.items()]
        found = self._checkpoint.match(model, self._options.load_module_strict)
        pairs = zip(model, found, strict=True)
        self._sources = {ours.name: self._prefer_own(entry) for ours, entry in pairs if entry}

    def verify(self) -> None:
        """Finds this rank's sources, and checks their bytes."""
        checkpoint = self._checkpoint
        checkpoint.survey(self._mesh.rank, self._mesh.n_ranks)
        self._match()
        for entry in checkpoint.entries:
            if entry.role is Role.OPTIMIZER and "optimizer" in self._wanted:
                self._arrays[entry.name][entry.key] = entry
            elif entry.role is Role.STATE and entry.name in self._wanted:
                self._packed[entry.name] = checkpoint.read_bytes(self._prefer_own(entry))
        for held in self._holdings.weights():
            name = self._names.of(held.param)
            for source in filter(None, (self._sources.get(name), *self._arrays[name].values())):
                checkpoint.verify(source, held.offset, held.n_elems)
        for source in filter(None, map(self._sources.get, self._names.buffers)):
            checkpoint.verify(source)

    def check(self) -> None:
        """Decodes the records, and holds them against the engine."""
        allows_pickle = self._options.allow_pickle
        self.records = records = {n: unpack(p, n, allows_pickle) for n, p in self._packed.items()}
        differing = set(map(plain_name, self._names.extras)) ^ set(records["extra_state"])
        if differing and self._options.load_module_strict:
            raise Error(
                f"only one of it and the model has {min(differing)!r}; "
                "pass load_module_strict=False to load what they share"
            )
        if "optimizer" in self._wanted:
            keys = {key for arrays in self._arrays.values() for key in arrays}
            training.check_optimizer(self._engine, self._names, records.get("optimizer"), keys)
        if "scheduler" in records:
            training.check_scheduler(self._engine, records["scheduler"], records.get("groups", []))

    def _fill(self, held: Holding, source: Entry | None) -> None:
        if source is not None:
            values = torch.empty(held.n_elems, dtype=source.dtype, device="cpu")
            self._checkpoint.read_into(values, source, held.offset)
            held.write(values.to(held.dtype))

    def _restore_model(self) -> None:
        names, saved = self._names, self.records["extra_state"]
        for held in self._holdings.weights():
            self._fill(held, self._sources.get(names.of(held.param)))
        for name, buffer in names.buffers.items():
            if source := self._sources.get(name):
                buffer.copy_(self._checkpoint.read(source))
        if extras := {k: saved[plain_name(k)] for k in names.extras if plain_name(k) in saved}:
            self._engine.module.load_state_dict(extras, strict=False)

    def _restore_optimizer(self, saved: dict[str, Any]) -> None:
        names = {ours: self._names.of(param) for ours, param in self._holdings.trained.items()}
        self._holdings.reset_state(
            {ours: {k: e.dtype for k, e in self._arrays[n].items()} for ours, n in names.items()},
            {ours: saved[name] for ours, name in names.items() if name in saved},
        )
        for held in self._holdings.state():
            self._fill(held, self._arrays[names[held.name]].get(held.key or ""))

    @torch.no_grad()
    def restore(self) -> list[str]:
        """Returns warnings."""
        engine, records, warnings = self._engine, self.records, []
        training.restore_settings(engine, records)
        self._restore_model()
        if "optimizer" in records:
            self._restore_optimizer(records["optimizer"]["state"])
        if "scheduler" in self._wanted - set(records):
            warnings += ["it holds no scheduler's state, so the schedule stays where it is"]
        if self._options.load_module_only:
            return warnings
        if self._has_same_ranks:
            randomness.restore(records["random"], engine.device, self._mesh.rank)
        else:
            randomness.branch(records["random"], self._mesh.rank)
        return warnings + training.restore_progress(engine, records["progress"])


@contextlib.contextmanager
def _explaining(prefix: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"{prefix}{error}") from None
    except Exception as error:
        raise Error(f"{prefix}{type(error).__name__}: {error}") from error


@contextlib.contextmanager
def _advising(folder: Folder, mesh: Mesh) -> Iterator[None]:
    """As ``mesh.together``, and adds which checkpoint would load."""
    try:
        with mesh.together(), _explaining(""):
            yield
    except Error as error:
        with mesh.together():
            advice = store.advise(folder) if mesh.rank == 0 else ""
        raise Error(f"{error}; {talk.announce(mesh, advice)}") from error.__cause__


def load(
    engine: "Engine", folder: Folder, tag: str | None, options: Options
) -> tuple[str, Any] | tuple[None, None]:
    mesh = engine._mesh
    talk.require_same(mesh, options._asdict(), "all must call load_checkpoint alike")
    with mesh.together():
        folder = resolve_folder(folder)
    with _advising(folder, mesh):
        path = store.find(folder, tag)
        checkpoint = Checkpoint(path) if path else None
    seen = f"save {checkpoint.id}, of step {checkpoint.step}," if checkpoint else "absent"
    mesh.require_same(f"the checkpoint\t{seen}\n", "all must load one tag, from a shared folder")
    if path is None or checkpoint is None:
        return None, None
    with mesh.together():
        engine._holdings.prepare()
        job = _Load(engine, checkpoint, options)
    with _advising(folder, mesh):
        job.verify()
    with mesh.together(), _explaining(f"{path}: "):
        job.check()
    with mesh.together(), _explaining(f"{path} has been loaded only in part: "):
        warnings = job.restore()
    engine._holdings.finish_load(job.records.get("progress", {}).get("bucket_order", ()))
    for warning in warnings if mesh.rank == 0 else ():
        talk.warn(f"{path}: {warning}")
    return path, job.records["client_state"]
