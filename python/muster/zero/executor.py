"""Hooks that report events to the sequencer, and the loop that carries out its answers."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import Optimizer

from muster.mesh import Mesh
from muster.model import Roster
from muster.native.config import Config
from muster.native.library import Error
from muster.native.plan import Event, Instruction, Op, Sequencer, Storage
from muster.optim.classes import find_recipe
from muster.zero.collectives import Wait
from muster.zero.disk import DiskUpdater
from muster.zero.fetcher import Fetcher
from muster.zero.gradients import Gradients, OffloadedGradients
from muster.zero.handover import Handover
from muster.zero.portion import unguarded
from muster.zero.shards import Shards
from muster.zero.updaters import KernelUpdater, OperatorUpdater, OwnUpdater, Updater
from muster.zero.weights import Weights


class Executor:
    def __init__(
        self,
        roster: Roster,
        weights: Weights,
        fetcher: Fetcher | None,
        optimizer: Optimizer,
        config: Config,
        storage: Storage,
        mesh: Mesh,
    ) -> None:
        self._roster = roster
        self.weights = weights
        self.layout = layout = weights.layout
        self._fetcher = fetcher
        self._mesh = mesh
        self.sequencer = Sequencer(layout, storage.has_homes, bool(fetcher) and mesh.n_ranks > 1)
        kind = OffloadedGradients if storage.is_offloaded else Gradients
        self._gradients = kind(layout, storage, mesh.device, weights.collectives, mesh.n_ranks)
        self.gradient_dtype = self._gradients.shards[0].dtype
        self._shards = Shards(weights, self._gradients.shards, storage, mesh.device)
        self.handover = Handover(optimizer, weights, self._shards, config.settings.stage, mesh.rank)
        self.updater = self._choose_updater(config.settings.disk_folder)
        self._gathers: dict[int, Wait] = {}
        self._is_listening = False
        self._has_gradients = False
        self._has_discarded = False
        self._tainted: set[int] = set()
        self._arrived: set[int] = set()  # in this backward
        self._repeats = {i for i, p in enumerate(weights.params) if roster.share.is_repeat(p)}
        self._visible_grads = self._find_visible_grads(storage, config.settings.stage)
        self._register_hooks()

    def _choose_updater(self, disk_folder: str | None) -> Updater:
        shards, handover = self._shards, self.handover
        share = self._roster.share
        if (recipe := find_recipe(handover.optimizer)) is None:
            return OwnUpdater(shards, handover)
        if disk_folder is None:
            kind = KernelUpdater if shards.on_host else OperatorUpdater
            return kind(shards, handover, recipe, share)
        updater = DiskUpdater(shards, handover, recipe, share, disk_folder)
        for index, span in enumerate([] if shards.masters else self.layout.spans):
            updater.write_master(index, span.within(self.weights.shards))
        return updater

    def _find_visible_grads(self, storage: Storage, stage: int) -> dict[Tensor, Tensor]:
        """At stage 0 the averaged gradients are whole, so users get to see them as ``.grad``."""
        if stage > 0 or storage.is_offloaded or storage.accumulation_type != storage.weight_type:
            return {}
        params, shards = self.weights.params, self._gradients.shards
        pairs = ((params[span.param], span.within(shards)) for span in self.layout.spans)
        return {param: grads.view(param.shape) for param, grads in pairs}

    def _register_hooks(self) -> None:
        # Weakly, or the model would keep every engine that it ever had alive.
        owner = weakref.ref(self)

        def report(index: int, param: Tensor) -> None:
            if executor := owner():
                executor._take_gradient(index, param)

        for index, param in enumerate(self.weights.params):
            hook = param.register_post_accumulate_grad_hook(functools.partial(report, index))
            weakref.finalize(self, hook.remove)

    @unguarded()
    def _take_gradient(self, index: int, param: Tensor) -> None:
        if param.grad is None:
            return
        if self._is_listening:
            self.weights.require_same_kind(index)
            grad, param.grad = param.grad, None
            self._hand_in(index, grad)
        elif param.grad is self._visible_grads.get(param):
            # Another backward has added its own to the shard itself.
            self._tainted.add(index)

    def _hand_in(self, index: int, grad: Tensor) -> None:
        self._gradients.hold(index, grad)
        self._arrived.add(index)
        self._report(Event.GRADIENT, index)

    def _report(self, event: Event, argument: int = 0) -> None:
        for order in self.sequencer.advance(event, argument):
            _ACTIONS[order.op](self, order)

    @unguarded()
    def _claim_grads(self) -> None:
        """A gradient that did not come through ``backward`` is unscaled and unreduced."""
        for index, param in enumerate(self.weights.params):
            is_ours = param.grad is None or param.grad is self._visible_grads.get(param)
            if not is_ours or index in self._tainted:
                raise Error(
                    f"parameter {self.weights.names[index]} has a gradient that this engine's "
                    "backward() did not make. Call that in place of loss.backward(); after "
                    "another engine's backward, call this one's zero_grad()"
                )
            param.grad = None

    def require_ready(self) -> None:
        """For a backward."""
        self._roster.require_still_frozen()
        self._claim_grads()

    @contextlib.contextmanager
    def backward(self, loss: Tensor, precedes_update: bool) -> Iterator[None]:
        """Backward ends with this block: autograd's own callback fires early if it re-enters."""
        self.require_ready()
        self._report(Event.BEGIN, precedes_update)
        if precedes_update:
            self.updater.anticipate()
        self._is_listening = self._has_gradients = True
        fetcher = self._fetcher
        try:
            with fetcher.backward(loss, self._reduce) if fetcher else contextlib.nullcontext():
                yield
        finally:
            self._is_listening = False
        self._report(Event.END)
        if precedes_update:
            for param, grads in self._visible_grads.items():
                param.grad = grads

    @contextlib.contextmanager
    def accumulating(self) -> Iterator[None]:
        """One backward for all of a pipeline's, which all ranks fail together or not at all. Its
        gradients stay in their homes, where ``add_product`` and ``find_sum`` reach them."""
        self._arrived.clear()
        self._report(Event.BEGIN, False)
        self._is_listening = self._has_gradients = True
        try:
            yield
        except Exception:
            self.discard()
            raise
        finally:
            self._is_listening = False
        self._report(Event.END)

    @torch.no_grad()
    def add_product(self, index: int, left: Tensor, right: Tensor) -> None:
        """Adds a matrix product to a parameter's gradient, if it can with no tensor in between."""
        home = self._gradients.home_of(index)
        if home.dtype is not left.dtype:
            self._hand_in(index, left @ right)
            return
        is_first = index not in self._arrived
        home = home.view(self.weights.params[index].shape)
        home.addmm_(left, right, beta=0 if is_first else 1, alpha=1 / self._mesh.n_ranks)
        if is_first:
            self._arrived.add(index)
            self.sequencer.advance(Event.GRADIENT, index)  # what it would copy is there

    @torch.no_grad()
    def find_sum(self, param: Tensor) -> Tensor:
        """This rank's gradient so far, flat and divided by the replicas, to be changed in place."""
        index = next(i for i, other in enumerate(self.weights.params) if other is param)
        if index not in self._arrived:
            self._hand_in(index, torch.zeros_like(param))
        return self._gradients.home_of(index)

    def _reduce(self, slab: int, mimes: bool) -> None:
        if not mimes:
            self._report(Event.DUE, slab)
            return
        for bucket in self.layout.slabs[slab].buckets.of(self.layout.buckets):
            self._gradients.mime_reduce(bucket)

    def settle(self, extras: Sequence[Tensor | float]) -> tuple[float, list[float]]:
        """Completes the shards. Returns the sum of their squares, and the sums of ``extras`` over
        ranks, which ride in the same all-reduce."""
        self._roster.require_still_present()
        self._claim_grads()
        if self._fetcher:
            self._fetcher.settle()
        self._report(Event.SETTLE)
        self._has_gradients = False
        flags = self.sequencer.is_late(), self._has_discarded
        self._has_discarded = False
        whole, mine = self._mesh.whole, (self._sum_squares(), *flags, *extras)
        squares, n_late, n_discarded, *totals = whole.total(mine)
        if 0 < n_discarded < whole.n_ranks:
            raise Error("only some ranks discarded gradients with zero_grad(); all must, or none")
        if n_late:
            self._repeat()
            (squares,) = whole.total([self._sum_squares()])
        # Where nothing is sharded, every rank has counted everything.
        return squares * self.layout.n_shards / self._mesh.n_ranks, totals

    def _sum_squares(self) -> Tensor | float:
        if not self._repeats:
            return self._gradients.sum_squares()
        parts: tuple[list[Tensor], list[Tensor]] = [], []
        for span in self.layout.spans:
            parts[span.param in self._repeats].append(span.within(self._gradients.shards))
        counted, repeated = map(self._gradients.measure, parts)
        # Another share counts those, but an overflow in them is this rank's to report.
        return counted + 0 * repeated

    def _repeat(self) -> None:
        claims = self.sequencer.claims()
        own = torch.tensor(claims[:], device="cpu")
        claims[:] = self._mesh.combine(own, dist.ReduceOp.MAX).tolist()
        self._report(Event.REPEAT)

    @torch.no_grad()
    def settle_early(self) -> Gradients | None:
        """Completes the shards with the gradients so far, if there are any. All ranks call it."""
        if not self._has_gradients:
            return None
        self._report(Event.SETTLE)
        if self._mesh.total([self.sequencer.is_late()])[0]:
            self._repeat()
        self._report(Event.RESUME)
        self._mesh.device.synchronize()
        return self._gradients

    def skip(self) -> None:
        self._report(Event.SKIP)

    @torch.no_grad()
    def discard(self) -> None:
        self._report(Event.DISCARD)
        self._gradients.drop_held()
        self._tainted.clear()
        self._has_gradients = False
        self._has_discarded = True

    @torch.no_grad()
    def update(self, grad_scale: float) -> None:
        self.absorb_edits()
        self.updater.run(grad_scale, lambda: self._report(Event.UPDATE))
        with unguarded():
            self.weights.note_update()

    @torch.no_grad()
    @unguarded()
    def absorb_edits(self) -> None:
        """Takes in what the user has done to the weights, which the masters would undo."""
        edited = self.weights.find_edits()
        for index, span in enumerate(self.layout.spans if edited else ()):
            if span.param in edited and not self._shards.is_master(span.bucket):
                master = self.updater.read_master(index)
                weights = torch.empty_like(master).copy_(span.within(self.weights.shards))
                # An element that was left alone keeps the precision that only its master has.
                is_same = master.to(self.weights.dtype) == weights
                self.updater.write_master(index, torch.where(is_same, master, weights))

    def write_span(self, index: int, values: Tensor) -> None:
        """Sets a span's masters and weights. ``share_weights`` must follow."""
        span = self.layout.spans[index]
        self.updater.write_master(index, values)
        if not self._shards.is_master(span.bucket):
            span.within(self.weights.shards).copy_(values)

    @torch.no_grad()
    @unguarded()
    def share_weights(self) -> None:
        if self._has_gradients:
            self.discard()
        self._has_discarded = False
        for whole, is_resident in zip(self.weights.wholes, self.weights.is_resident, strict=True):
            if is_resident and self.layout.n_shards > 1:
                self.weights.collectives.gather(whole)()
        self.weights.note_update()

    def _update(self, order: Instruction) -> None:
        self.updater.update(order.bucket)
        self._shards.deliver(order.bucket)

    def _gather(self, order: Instruction) -> None:
        whole = self.weights.wholes[order.bucket]
        self._gathers[order.bucket] = self.weights.collectives.gather(whole)

    def _join(self, order: Instruction) -> None:
        self._gathers.pop(order.bucket)()


_ACTIONS: dict[int, Callable[[Executor, Instruction], None]] = {
    Op.COPY: lambda self, order: self._gradients.copy(order),
    Op.ZERO: lambda self, order: self._gradients.zero(order),
    Op.REDUCE: lambda self, order: self._gradients.reduce(order),
    Op.FOLD: lambda self, order: self._gradients.fold(order),
    Op.RELEASE: lambda self, order: self._gradients.release(order),
    Op.UPDATE: Executor._update,
    Op.GATHER: Executor._gather,
    Op.JOIN: Executor._join,
}
