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
from muster.native.plan import Event, Instruction, Layout, Op, Sequencer, Storage
from muster.zero.collectives import Wait, choose_collectives
from muster.zero.gradients import Gradients, OffloadedGradients
from muster.zero.handover import Handover
from muster.zero.updaters import Shards, choose_updater
from muster.zero.weights import Weights


class Executor:
    def __init__(
        self, roster: Roster, optimizer: Optimizer, config: Config, storage: Storage, mesh: Mesh
    ) -> None:
        params = roster.trained
        self._roster = roster
        self.layout = layout = Layout(config, mesh.rank, [p.numel() for p in params.values()])
        self._mesh = mesh
        self._is_offloaded: bool = storage.is_offloaded
        self._sequencer = Sequencer(layout, storage.has_homes)
        self._collectives = choose_collectives(mesh, layout)
        self._weights = Weights(params, layout, storage, mesh)
        kind = OffloadedGradients if storage.is_offloaded else Gradients
        self._gradients = kind(layout, storage, mesh.device, self._collectives, mesh.n_ranks)
        self._shards = self._describe_shards(storage)
        handover = Handover(optimizer, layout, self._weights, config.settings.stage, mesh.rank)
        self.updater = choose_updater(self._shards, handover, mesh)
        self._gathers: dict[int, Wait] = {}
        self._is_listening = False
        self._has_discarded = False
        self._tainted: set[int] = set()
        self._visible_grads = self._find_visible_grads(storage, config.settings.stage)
        self._register_hooks()

    def _describe_shards(self, storage: Storage) -> Shards:
        device, grads = self._mesh.device, self._gradients.shards
        if storage.weight_dtype is torch.float32:
            copies = []
        elif not storage.is_offloaded:
            copies = self._weights.shards
        elif storage.accumulation_type == storage.weight_type:
            # New weights overwrite the gradients just read: no more pinned memory, and in cache.
            copies = grads
        else:
            copies = [device.allocate_pinned(len(shard), storage.weight_dtype) for shard in grads]
        allocate = device.allocate_host if storage.is_offloaded else device.allocate
        on_host = storage.is_offloaded or device.is_host
        return Shards(self.layout, grads, self._weights.masters, copies, on_host, allocate)

    def _find_visible_grads(self, storage: Storage, stage: int) -> dict[Tensor, Tensor]:
        """At stage 0 the averaged gradients are whole, so users get to see them as ``.grad``."""
        if stage > 0 or storage.is_offloaded or storage.accumulation_type != storage.weight_type:
            return {}
        params, shards = self._weights.params, self._gradients.shards
        pairs = ((params[span.param], span.within(shards)) for span in self.layout.spans)
        return {param: grads.view(param.shape) for param, grads in pairs}

    def _register_hooks(self) -> None:
        # Weakly, or the model would keep every engine that it ever had alive.
        owner = weakref.ref(self)

        def report(index: int, param: Tensor) -> None:
            if executor := owner():
                executor._take_gradient(index, param)

        for index, param in enumerate(self._weights.params):
            hook = param.register_post_accumulate_grad_hook(functools.partial(report, index))
            weakref.finalize(self, hook.remove)

    def _take_gradient(self, index: int, param: Tensor) -> None:
        if param.grad is None:
            return
        if self._is_listening:
            self._weights.require_same_kind(index)
            self._gradients.hold(index, param.grad)
            param.grad = None
            self._report(Event.GRADIENT, index)
        elif param.grad is self._visible_grads.get(param):
            # Another backward has added its own to the shard itself.
            self._tainted.add(index)

    def _report(self, event: Event, argument: int = 0) -> None:
        for order in self._sequencer.advance(event, argument):
            _ACTIONS[order.op](self, order)

    def _claim_grads(self) -> None:
        """A gradient that did not come through ``backward`` is unscaled and unreduced."""
        for index, param in enumerate(self._weights.params):
            is_ours = param.grad is None or param.grad is self._visible_grads.get(param)
            if not is_ours or index in self._tainted:
                raise Error(
                    f"parameter {self._weights.name(index)} has a gradient that this engine's "
                    "backward() did not make. Call that in place of loss.backward(); after "
                    "another engine's backward, call this one's zero_grad()"
                )
            param.grad = None

    @contextlib.contextmanager
    def backward(self, precedes_update: bool) -> Iterator[None]:
        """Backward ends with this block: autograd's own callback fires early if it re-enters."""
        self._roster.require_still_frozen()
        self._claim_grads()
        self._report(Event.BEGIN, precedes_update)
        self._is_listening = True
        try:
            yield
        finally:
            self._is_listening = False
        self._report(Event.END)
        if precedes_update:
            for param, grads in self._visible_grads.items():
                param.grad = grads

    def settle(self, extras: Sequence[Tensor | float]) -> tuple[float, list[float]]:
        """Completes the shards. Returns the sum of their squares, and the sums of ``extras`` over
        ranks, which ride in the same all-reduce."""
        self._roster.require_still_present()
        self._claim_grads()
        self._report(Event.SETTLE)
        flags = self._sequencer.is_late(), self._has_discarded
        self._has_discarded = False
        mine = self._gradients.sum_squares(), *flags, *extras
        squares, n_late, n_discarded, *totals = self._mesh.total(mine)
        if 0 < n_discarded < self._mesh.n_ranks:
            raise Error("only some ranks discarded gradients with zero_grad(); all must, or none")
        if n_late:
            claims = self._sequencer.claims()
            own = torch.tensor(claims[:], device="cpu")
            claims[:] = self._mesh.combine(own, dist.ReduceOp.MAX).tolist()
            self._report(Event.REPEAT)
            (squares,) = self._mesh.total([self._gradients.sum_squares()])
        # Where nothing is sharded, every rank has counted everything.
        return squares * self.layout.n_shards / self._mesh.n_ranks, totals

    def skip(self) -> None:
        self._report(Event.SKIP)

    @torch.no_grad()
    def discard(self) -> None:
        self._report(Event.DISCARD)
        self._gradients.drop_held()
        self._tainted.clear()
        self._has_discarded = True

    @torch.no_grad()
    def update(self, grad_scale: float) -> None:
        self._weights.absorb_edits()
        self.updater.run(grad_scale, lambda: self._report(Event.UPDATE))
        self._weights.note_update()

    def _update(self, order: Instruction) -> None:
        self.updater.update(order.bucket)
        if self._is_offloaded:
            new = self._shards.copies or self._shards.masters
            self._mesh.device.transfer(new[order.bucket], self._weights.shards[order.bucket])

    def _gather(self, order: Instruction) -> None:
        self._gathers[order.bucket] = self._collectives.gather(self._weights.wholes[order.bucket])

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
