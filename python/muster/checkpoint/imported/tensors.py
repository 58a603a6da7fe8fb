"""DeepSpeed's tensors under the names of a checkpoint of muster's, and read in the same way."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from muster.checkpoint.imported.files import Files
from muster.checkpoint.names import plain_name
from muster.checkpoint.training import AFRESH
from muster.checkpoint.values import is_dense
from muster.native import store
from muster.native.blocks import Coded
from muster.native.library import Error
from muster.native.partition import Array, Place
from muster.native.store import DTYPES, Entry, Role
from muster.zero import blockwise

Shapes = dict[str, tuple[int, ...]]
Partition = Tensor | Coded
# Each of an optimizer's groups: the name and shape of each parameter, and whether it is trained.
Members = Sequence[Sequence[tuple[str, tuple[int, ...], bool]]]


class _Stored(NamedTuple):
    array: Array
    place: Place
    fetch: Callable[[int], Partition | None]  # by rank


def explain_misplaced(name: str) -> str:
    return f"its optimizer had another tensor where {name!r} is; {AFRESH}"


def _is_plain(value: Any) -> bool:
    return is_dense(value) and value.dtype in DTYPES.values()


def _split_state(state: dict[str, Any], shape: Sequence[int]) -> tuple[dict[str, Any], ...]:
    """Its arrays and the rest, given the shape of the tensor that it is for."""
    arrays, rest = blockwise.split(state, len(shape))
    for key, value in rest.items():
        if isinstance(value, Tensor) and value.shape == tuple(shape) and key != "step":
            arrays[key] = value
    return arrays, {key: value for key, value in rest.items() if key not in arrays}


class Tensors:
    """``extras`` has the state dict's other values, ``extra_keys`` among them. With ``members`` the
    optimizer's state is listed too: ``groups`` has each saved group's parameters, and ``scalars``
    the state of each that is no array. ``own_rank`` is whose buffers to take."""

    def __init__(
        self,
        files: Files,
        own_rank: int = 0,
        extra_keys: Collection[str] = (),
        members: Members | None = None,
    ) -> None:
        self.files = files
        self.aliases: dict[str, str] = {}
        self.extras: dict[str, Any] = {}
        self.groups: list[list[str]] = []
        self.scalars: dict[str, dict[str, Any]] = {}
        self._stored: dict[Entry, _Stored] = {}
        self._lists_state = members is not None and files.has_optimizer
        self._shapes = [
            {plain_name(name): tuple(shape) for name, shape in shapes.items()}
            for shapes in files.model(0).get("param_shapes") or ()
        ]
        if files.is_partitioned and files.has_optimizer:
            self._add_trained(self._shapes)
        elif members is not None and files.has_optimizer:
            self._add_trained(self._name_by_position(members))
        if files.is_striped:
            self._add_frozen()
        self._add_module(files.model(own_rank)["module"], extra_keys)

    @property
    def entries(self) -> list[Entry]:
        return list(self._stored)

    def _cut(self, shapes: Shapes, n_ranks: int, is_striped: bool = True) -> Array:
        return Array(is_striped, n_ranks, [math.prod(shape) for shape in shapes.values()])

    def _name_by_position(self, members: Members) -> list[Shapes]:
        """Stage 0 records no names, so the engine's optimizer must list them as DeepSpeed's did."""
        saved = self.files.optimizer(0)
        groups = [group for group in members if group]
        counts = [len(group["params"]) for group in saved.groups if group["params"]]
        trained = [[member for member in group if member[2]] for group in groups]
        if "fp32_groups_flat" in saved.wrapper and len(counts) == len(groups):
            return [{name: shape for name, shape, _ in group} for group in trained]
        for choice in (groups, [group for group in trained if group]):
            if counts == list(map(len, choice)):
                return [{name: shape} for group in choice for name, shape, _ in group]
        raise Error(
            f"the optimizer in {self.files.path} has groups of {counts} tensors, and this one of "
            f"{list(map(len, groups))}; {AFRESH}"
        )

    def _add_trained(self, layout: list[Shapes]) -> None:
        """``layout`` has the parameters within each tensor that the optimizer updated."""
        files, first = self.files, self.files.optimizer(0)
        if len(first.states) != len(layout) or len(first.masters) not in (0, len(layout)):
            raise Error(f"{files.locate_optimizer(0)} is of another model than the file beside it")
        owners = [i for i, group in enumerate(first.groups) for _ in group["params"]]
        self.groups = [[] for _ in first.groups]
        for index, shapes in enumerate(layout):
            self.groups[owners[index]] += shapes
            array = self._cut(shapes, files.n_ranks, files.is_striped or not files.is_partitioned)
            if first.masters:
                if not files.is_partitioned and first.masters[index].numel() != array.n_elems:
                    raise Error(f"{files.path}: {explain_misplaced(next(iter(shapes)))}")
                self._add(array, shapes, Role.WEIGHT, functools.partial(self._fetch_master, index))
            if self._lists_state:
                self._add_state(array, shapes, index)

    def _add(self, array: Array, shapes: Shapes, role: Role, fetch: Any, key: str = "") -> None:
        dtype = found.dtype if isinstance(found := fetch(0), Tensor) else torch.float32
        if role in (Role.WEIGHT, Role.OPTIMIZER) and dtype.is_floating_point:
            dtype = torch.float32
        for (name, shape), place in zip(shapes.items(), array.places, strict=True):
            self._stored[Entry(role, name, dtype, shape, key)] = _Stored(array, place, fetch)

    def _fetch_master(self, index: int, rank: int) -> Tensor:
        return self.files.optimizer(rank).masters[index]

    def _add_state(self, array: Array, shapes: Shapes, index: int) -> None:
        wrapper = self.files.optimizer(0).wrapper
        is_flat = self.files.is_partitioned or "fp32_groups_flat" in wrapper

        @functools.cache
        def split(rank: int) -> tuple[dict[str, Any], ...]:
            state = self.files.optimizer(rank).states[index]
            if not is_flat:
                return _split_state(state, *shapes.values())
            # With and without padding.
            arrays, rest = _split_state(state, [array.width])
            lean, rest = _split_state(rest, self._fetch_master(index, rank).shape)
            return arrays | lean, rest

        arrays, rest = split(0)
        for key, value in rest.items():
            if is_flat and (isinstance(value, list | dict) or _count(value) > 1):
                raise Error(
                    f"the optimizer's state {key!r} in {self.files.path} is for a whole partition, "
                    f"and cannot be cut by parameter; {AFRESH}"
                )
        self.scalars |= dict.fromkeys(shapes, rest)
        for key in arrays:
            self._add(array, shapes, Role.OPTIMIZER, lambda r, k=key: split(r)[0].get(k), key)

    def _add_frozen(self) -> None:
        def fetch(name: str, rank: int) -> Any:
            return self.files.model(rank)["frozen_param_fragments"].get(name)

        for name, shape in (self.files.model(0).get("frozen_param_shapes") or {}).items():
            shapes = {plain_name(name): tuple(shape)}
            array = self._cut(shapes, self.files.n_ranks)
            self._add(array, shapes, Role.FROZEN, functools.partial(fetch, name))

    def _add_module(self, module: dict[str, Any], extra_keys: Collection[str]) -> None:
        """Stage 3 has left empty tensors there for the parameters."""
        first = self.files.model(0)
        known = {entry.name for entry in self._stored if entry.role is not Role.OPTIMIZER}
        buffers = set(map(plain_name, first.get("buffer_names") or ()))
        trained = {name for shapes in self._shapes for name in shapes}
        shared = first.get("shared_params") or {} if self.files.is_striped else {}
        owners: dict[object, str] = {}
        for key, value in module.items():
            name = plain_name(key)
            if name in extra_keys or not _is_plain(value):
                self.extras[name] = value
                continue
            where = (value.data_ptr(), value.shape, value.stride()) if value.numel() else name
            owner = plain_name(shared[key]) if key in shared else owners.setdefault(where, name)
            if name in known:
                continue
            if owner != name:
                self.aliases |= {name: owner} if owner in known else {}
            elif value.numel() or name in buffers or not self.files.is_striped:
                may_be_trained = name in trained or not self.files.is_partitioned
                role = Role.WEIGHT if may_be_trained else Role.FROZEN
                shapes = {name: tuple(value.shape)}
                role = Role.BUFFER if name in buffers else role
                self._add(self._cut(shapes, 1), shapes, role, lambda _, whole=value: whole)
                known.add(name)

    def match(self, model: Sequence[Entry], strict: bool) -> list[Entry | None]:
        saved = {entry.name: entry for entry in self._stored if entry.role is not Role.OPTIMIZER}
        # Below stage 2, nothing says that frozen weights were left out on purpose.
        omits_frozen = self.files.stage > 1 and self.files.model(0)["frozen_param_shapes"] is None
        listing = self.files.path, list(saved.values()), self.aliases, omits_frozen
        return store.match(*listing, model, strict)

    def survey(self, rank: int, n_ranks: int) -> None:
        """Opens this rank's share of the files, whether it needs them or not."""
        for other in range(rank, self.files.n_ranks if self.files.has_optimizer else 0, n_ranks):
            self.files.model(other)
            self.files.optimizer(other)

    def _walk(self, entry: Entry, start: int, n_elems: int) -> Iterator[tuple[Partition, slice]]:
        array, place, fetch = self._stored[entry]
        for run in place.locate(start, n_elems):
            found = fetch(run.rank)
            if found is None or not array.fits(run.rank, _count(found)):
                raise Error(
                    f"rank {run.rank}'s files in {self.files.path} do not have their share of "
                    f"{entry.name!r}, so they are of another save or model"
                )
            flat = found.detach().reshape(-1) if isinstance(found, Tensor) else found
            yield flat, slice(run.offset, run.offset + run.n_elems)

    def verify(self, entry: Entry, start: int = 0, n_elems: int | None = None) -> None:
        """That the elements are there. Nothing vouches for their values."""
        list(self._walk(entry, start, entry.n_elems - start if n_elems is None else n_elems))

    def read_into(self, out: Tensor, entry: Entry, start: int = 0) -> None:
        flat, done = out.view(-1), 0
        for partition, elems in self._walk(entry, start, out.numel()):
            values = partition[elems]
            flat[done : (done := done + len(values))].copy_(values)

    def read(self, entry: Entry, dtype: torch.dtype | None = None) -> Tensor:
        self.read_into(
            out := torch.empty(entry.shape, dtype=dtype or entry.dtype, device="cpu"), entry
        )
        return out


def _count(value: Any) -> int:
    return (
        value.numel()
        if isinstance(value, Tensor)
        else len(value)
        if isinstance(value, Coded)
        else 1
    )
