"""``engine.load_checkpoint``: every rank checks all that it will read, and only then reads it."""

import abc
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from muster.checkpoint import randomness, shares, talk, training, unpickling
from muster.checkpoint.folders import resolve_folder
from muster.checkpoint.imported import records as imported
from muster.checkpoint.imported.files import Files, open_tag
from muster.checkpoint.imported.tensors import Tensors
from muster.checkpoint.names import Names, plain_name
from muster.checkpoint.save import name_own
from muster.checkpoint.values import unpack
from muster.mesh import Mesh
from muster.native import store
from muster.native.blocks import Coded
from muster.native.library import Error
from muster.native.store import Checkpoint, Entry, Folder, Role
from muster.zero import blockwise
from muster.zero.holdings import Holding

if TYPE_CHECKING:
    from muster.engine import Engine


class Options(NamedTuple):
    load_module_strict: bool
    load_optimizer_states: bool
    load_lr_scheduler_states: bool
    load_module_only: bool
    allow_pickle: bool


class _Load(abc.ABC):
    """From either kind of checkpoint, whose tensors a subclass puts in ``_checkpoint``."""

    _checkpoint: Checkpoint | Tensors

    def __init__(self, engine: "Engine", options: Options, n_saved_ranks: int) -> None:
        self._engine = engine
        self._holdings = engine._holdings
        self._mesh = engine._mesh.whole
        self._options = options
        self._has_same_ranks = n_saved_ranks == self._mesh.n_ranks
        self._names = Names(engine.module, engine._holdings)
        self._wanted = set(self._list_wanted())
        self._sources: dict[str, Entry] = {}  # by the model's name
        self._arrays: dict[str, dict[str, Entry]] = defaultdict(dict)  # by name and key
        self._was_sharded = False
        self.records: dict[str, Any] = {}

    @abc.abstractmethod
    def _decode_records(self) -> dict[str, Any]: ...

    def _prefer_own(self, entry: Entry) -> Entry:
        return entry

    def _read_state(self, held: Holding, source: Entry) -> Tensor:
        return self._read(held, source)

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

    def meet(self) -> None:
        """Learns what the whole model has, if it is divided. All ranks call it."""
        names, replicas = self._names, self._engine._mesh
        roles = {
            n: Role.WEIGHT if p.requires_grad else Role.FROZEN for n, p in names.params.items()
        }
        own = {
            name: (int(roles.get(name, Role.BUFFER)), tensor.dtype, tuple(tensor.shape))
            for name, tensor in (names.params | names.buffers).items()
        }
        specs = shares.unite(replicas, own)
        self._model = [
            Entry(Role(r), name, kind, shape) for name, (r, kind, shape) in specs.items()
        ]
        self._groups = shares.unite(replicas, training.find_groups(self._engine, names))
        self._extra_keys = set(shares.unite(replicas, dict.fromkeys(map(plain_name, names.extras))))

    def _match(self) -> None:
        model = self._model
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
        for held in self._holdings.weights():
            name = self._names.of(held.param)
            for source in filter(None, (self._sources.get(name), *self._arrays[name].values())):
                checkpoint.verify(source, held.offset, held.n_elems)
        for source in filter(None, map(self._sources.get, self._names.buffers)):
            checkpoint.verify(source)

    def check(self) -> None:
        """Decodes the records, and holds them against the engine."""
        self.records = records = self._decode_records()
        differing = self._extra_keys ^ set(records["extra_state"])
        if differing and self._options.load_module_strict:
            raise Error(
                f"only one of it and the model has {min(differing)!r}; "
                "pass load_module_strict=False to load what they share"
            )
        if "optimizer" in self._wanted:
            keys = {key for arrays in self._arrays.values() for key in arrays}
            training.check_optimizer(self._engine, self._groups, records.get("optimizer"), keys)
            training.check_extras(
                self._engine, self._names, records["optimizer"], self._was_sharded
            )
        if "scheduler" in records:
            training.check_scheduler(self._engine, records["scheduler"], records.get("groups", []))

    def _read(self, held: Holding, source: Entry) -> Tensor:
        values = torch.empty(held.n_elems, dtype=source.dtype, device="cpu")
        self._checkpoint.read_into(values, source, held.offset)
        return values.to(held.dtype)

    def _restore_model(self) -> None:
        names, saved = self._names, self.records["extra_state"]
        for held in self._holdings.weights():
            if source := self._sources.get(names.of(held.param)):
                held.write(self._read(held, source))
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
            if source := self._arrays[names[held.name]].get(held.key or ""):
                held.write(self._read_state(held, source))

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
        if "random" in records and self._has_same_ranks:
            randomness.restore(records["random"], engine.device, self._mesh.rank)
        elif "random" in records:
            # Tensor-parallel ranks must draw the same dropout on what they all have.
            tensor = self._holdings.tensor
            randomness.branch(records["random"], tensor.members[0] if tensor else self._mesh.rank)
        return warnings + training.restore_progress(engine, records["progress"])


class _OwnLoad(_Load):
    _checkpoint: Checkpoint

    def __init__(self, engine: "Engine", options: Options, checkpoint: Checkpoint) -> None:
        super().__init__(engine, options, checkpoint.n_ranks)
        self._checkpoint = checkpoint
        self._was_sharded = checkpoint.stage > 0 and checkpoint.n_ranks > 1
        self._packed: dict[str, bytes] = {}

    def _prefer_own(self, entry: Entry) -> Entry:
        own = self._checkpoint.get(Role.RANK, name_own(entry), str(self._mesh.rank))
        fits = own and (entry.role is Role.STATE or own.shape == entry.shape)
        return own if own and fits and self._has_same_ranks else entry

    def verify(self) -> None:
        super().verify()
        for entry in self._checkpoint.entries:
            if entry.role is Role.STATE and entry.name in self._wanted:
                self._packed[entry.name] = self._checkpoint.read_bytes(self._prefer_own(entry))

    def _decode_records(self) -> dict[str, Any]:
        return {n: unpack(p, n, self._options.allow_pickle) for n, p in self._packed.items()}

    def _find_coded(self, source: Entry) -> Coded | None:
        """Earlier versions saved bitsandbytes' codes, with the scales of one part alone."""
        extras = self.records["optimizer"]["state"].get(source.name, {})
        coding = blockwise.find_coding(source.key, extras)
        if coding is None or not blockwise.is_blockwise(self._engine.optimizer):
            return None
        try:
            return Coded(self._checkpoint.read(source), *coding)
        except Error as error:
            raise Error(f"{source.name!r}: {error}; {training.AFRESH}") from None

    def check(self) -> None:
        super().check()
        for arrays in self._arrays.values():
            for source in arrays.values():
                self._find_coded(source)

    def _read_state(self, held: Holding, source: Entry) -> Tensor:
        if (coded := self._find_coded(source)) is None:
            return self._read(held, source)
        return coded[held.offset : held.offset + held.n_elems]


class _Import(_Load):
    _checkpoint: Tensors

    def __init__(self, engine: "Engine", options: Options, files: Files) -> None:
        super().__init__(engine, options, files.n_ranks)
        if engine._mesh.is_part:
            raise Error(f"{files.path} is DeepSpeed's, and loads only into a model that is whole")
        self._own_rank = self._mesh.rank if self._has_same_ranks else 0
        members = (
            imported.list_members(engine, self._names) if "optimizer" in self._wanted else None
        )
        extra_keys = set(map(plain_name, self._names.extras))
        self._checkpoint = Tensors(files, self._own_rank, extra_keys, members)

    def verify(self) -> None:
        super().verify()
        for name, arrays in self._arrays.items():
            self._arrays[name] = {
                imported.rename_key(self._engine, k): e for k, e in arrays.items()
            }

    def _decode_records(self) -> dict[str, Any]:
        engine, tensors = self._engine, self._checkpoint
        makers: dict[str, Callable[[], Any]] = {
            "extra_state": lambda: unpickling.take(tensors.extras, "the modules' extra state"),
            "client_state": lambda: tensors.files.take_client_state(self._own_rank),
            "progress": lambda: imported.describe_progress(engine, tensors),
            "optimizer": lambda: imported.describe_optimizer(engine, self._names, tensors),
            "groups": lambda: imported.describe_groups(engine, tensors),
            "scheduler": lambda: imported.describe_scheduler(engine, tensors),
        }
        records = {name: make() for name, make in makers.items() if name in self._wanted}
        return {name: record for name, record in records.items() if record is not None}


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
    mesh = engine._mesh.whole
    talk.require_same(mesh, options._asdict(), "all must call load_checkpoint alike")
    with mesh.together():
        folder = resolve_folder(folder)
    with _advising(folder, mesh):
        path = store.find(folder, tag)
        checkpoint = open_tag(path, options.allow_pickle) if path else None
    seen = f"save {checkpoint.id}, of step {checkpoint.step}," if checkpoint else "absent"
    mesh.require_same(f"the checkpoint\t{seen}\n", "all must load one tag, from a shared folder")
    if path is None or checkpoint is None:
        return None, None
    with mesh.together():
        engine._holdings.prepare()
        job: _Load
        if isinstance(checkpoint, Files):
            with _explaining(""):
                job = _Import(engine, options, checkpoint)
        else:
            job = _OwnLoad(engine, options, checkpoint)
    job.meet()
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
