"""Stage 3: hooks that report moves to the gatherer, and the loop that carries out its orders."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.nn import Module

from muster.mesh import Mesh
from muster.native.config import Config
from muster.native.gather import Gatherer, Move, Task
from muster.native.library import Error
from muster.zero import graph
from muster.zero.blocks import Blocks
from muster.zero.portion import Keeper, find_portion, is_absent, portion_of, quietly
from muster.zero.slabs import Slab
from muster.zero.weights import Weights

_SAME_PATH = (
    "at stage 3 all must run the same modules in the same order, equally often. If a module "
    "chooses among others by its data, name it in zero_optimization.leaf_module"
)
_RETIRED = "another engine has taken over some or all of this one's model"
# Forward alone may be called without end, with no update to clear these.
_MOST_LOOSE_CALLS = 4096

# Called with a slab, and whether only to mime its reduction.
Reduce = Callable[[int, bool], None]


class _Call(NamedTuple):
    module: Module
    block: int
    site: int | None  # None for a call inside its own block
    first_node: int


class _Hook:
    """A copy of the model, made while it is gathered, has hooks that do nothing."""

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self._function = function

    @_disable_dynamo
    def __call__(self, *args: Any) -> Any:
        return self._function(*args) if self._function else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, ()


class Fetcher(Keeper):
    """The model holds it, through its hooks and portions: the shards are the only weights.
    Of ``sets``, the first is trained if ``is_trained``."""

    advice = (
        "it is whole only as the model runs. Read or change it inside "
        "muster.zero.GatheredParameters on every rank, and save with the engine's save_checkpoint "
        "or save_16bit_model"
    )

    def __init__(
        self, blocks: Blocks, sets: list[Weights], is_trained: bool, config: Config, mesh: Mesh
    ) -> None:
        self._mesh = mesh
        self._slabs = [Slab(w, i, mesh.device) for w in sets for i in range(len(w.layout.slabs))]
        self._slab_of = {
            p: i for i, s in enumerate(self._slabs) for p in s.params if find_portion(p)
        }
        users = blocks.find_users()
        self._block_names = [f"module {name}" if name else "the model" for name in users]
        needs = [[self._slab_of[param] for param in params] for _, params in users.values()]
        layouts = [weights.layout for weights in sets]
        self._create = functools.partial(Gatherer, config, layouts, int(is_trained), needs)
        self._gatherer = self._create()
        self._calls: list[_Call] = []
        self._loose_calls: list[tuple[range, int]] = []
        self._shown: set[Slab] = set()
        self._reduce: Reduce | None = None
        self._in_backward = False
        self._has_graph = False
        self._is_retired = False
        self._n_lent = 0
        self._handles = [
            handle
            for block, (modules, _) in enumerate(users.values())
            for module in modules
            for handle in self._register_hooks(module, block)
        ]
        for param in self._slab_of:
            portion_of(param).keeper = self

    def _register_hooks(self, module: Module, block: int) -> Iterator[Any]:
        enter = _Hook(functools.partial(self._enter, block))
        yield module.register_forward_pre_hook(enter, prepend=True)
        yield module.register_forward_hook(_Hook(self._leave), always_call=True)

    def _report(self, move: Move, subject: int = 0) -> int:
        try:
            orders, site = self._gatherer.advance(move, subject)
            if orders:
                with quietly():
                    for order in orders:
                        _ACTIONS[order.op](self, order.subject)
        except BaseException:
            self._start_afresh()
            raise
        return site

    def _start_afresh(self) -> None:
        """Ranks that had parted ways are then alike again."""
        self._calls.clear()
        self._loose_calls.clear()
        self._shown.clear()
        self._gatherer = self._create()
        self._in_backward = False
        with quietly():
            for slab in self._slabs:
                slab.evict(in_forward=False)

    def _enter(self, block: int, module: Module, _: Any) -> None:
        # With everything gathered by hand there is nothing to do, and one rank may run it alone.
        if self._n_lent == len(self._slab_of):
            return
        self._end_stray_backward()
        site = None
        if not self._calls or self._calls[-1].block != block:
            site = self._report(Move.ENTER if torch.is_grad_enabled() else Move.ENTER_PLAIN, block)
        self._calls.append(_Call(module, block, site, graph.next_number()))

    def _leave(self, module: Module, _: Any, output: Any) -> None:
        if not self._calls or self._calls[-1].module is not module:
            return
        _, _, site, first_node = self._calls.pop()
        if site is None:
            return
        outputs = list(graph.find_tensors(output))
        for tensor in outputs:
            # A view of a weight would lose its memory in the caller's hands.
            if any(slab.owns(tensor) for slab in self._shown):
                tensor.data = tensor.data.clone()
        numbers = range(first_node, graph.next_number())
        # A recomputation that has all it needs ends with an exception, and so with no output.
        if numbers and not (self._in_backward and output is None):
            self._watch_backward(site, outputs, numbers)
        self._report(Move.LEAVE)

    def _watch(self, node: graph.Node, site: int) -> None:
        node.register_prehook(functools.partial(self._revisit, self._gatherer, site))

    def _watch_backward(self, site: int, outputs: list[Tensor], numbers: range) -> None:
        exits = graph.find_exits(outputs, numbers)
        for node in exits:
            self._watch(node, site)
        self._has_graph |= not self._in_backward
        # A later result may have left by another way, as an auxiliary loss in an attribute does.
        if numbers[-1] not in exits.values() and not self._in_backward:
            self._loose_calls.append((numbers, site))
            del self._loose_calls[:-_MOST_LOOSE_CALLS]
        elif not exits:
            # A recomputed graph is never seen whole, so its weights are pinned.
            self._report(Move.REVISIT, site)

    def _revisit(self, gatherer: Gatherer, site: int, _: Any) -> None:
        if gatherer is not self._gatherer:
            raise Error("this graph is from before an error at stage 3; run the forward again")
        # With gradients enabled it is being recorded, and its weights are pinned instead.
        if not (self.is_running() or torch.is_grad_enabled()):
            self._begin_foreign_backward()
        self._report(Move.REVISIT, site)

    def _begin_foreign_backward(self) -> None:
        """As when another model learns through this one. Its graph cannot be searched."""
        for site in dict.fromkeys(site for _, site in self._loose_calls):
            self._report(Move.REVISIT, site)
        self._begin_backward(is_foreign=True)
        graph.call_at_end(functools.partial(self._end_backward, Move.END))

    def _end_stray_backward(self) -> None:
        """Another's backward that raised never came to its end."""
        if self._in_backward and self._reduce is None and not graph.is_in_backward():
            self._end_backward(Move.ABORT)

    def _begin_backward(self, is_foreign: bool) -> None:
        self._in_backward = True
        self._report(Move.BEGIN, is_foreign)

    def _end_backward(self, move: Move) -> None:
        self._calls.clear()
        if self._in_backward:
            self._report(move)
        self._in_backward = False

    @contextlib.contextmanager
    def backward(self, loss: Tensor, reduce: Reduce) -> Iterator[None]:
        self._require_in_charge("backward() cannot be called")
        if self._loose_calls:
            for site, node in graph.find_last_nodes(loss, self._loose_calls):
                self._watch(node, site)
        self._reduce = reduce
        try:
            self._begin_backward(is_foreign=False)
            yield
        except Exception:
            self._end_backward(Move.ABORT)
            raise
        else:
            self._end_backward(Move.END)
        finally:
            self._reduce, self._has_graph = None, False

    def settle(self) -> None:
        self._require_in_charge("step() cannot be called")
        self._loose_calls.clear()
        self._report(Move.SETTLE)

    def prepare_to_save_or_load(self) -> None:
        self._require_in_charge("a checkpoint cannot be saved or loaded")
        self.note_change()

    def _require_in_charge(self, refusal: str) -> None:
        if self._is_retired:
            raise Error(_RETIRED)
        self._end_stray_backward()
        if self._n_lent:
            raise Error(f"{refusal} inside muster.zero.GatheredParameters")

    def is_running(self) -> bool:
        return bool(self._calls) or self._in_backward

    def summon(self, operands: Sequence[Tensor]) -> None:
        """Between a forward and its backward, as for a term of the loss, all ranks will be here."""
        if self._is_retired:
            return
        if self.is_running() or (self._has_graph and graph.is_recording()):
            for param in operands:
                self.pin(param)

    def pin(self, param: Tensor) -> None:
        """Inside a block, it lasts only as long as that does."""
        if is_absent(param) and param in self._slab_of:
            self._report(Move.TOUCH, self._slab_of[param])

    def foresee(self, param: Tensor) -> None:
        self.summon([param])

    def note_loan(self, change: int) -> None:
        self._n_lent += change

    def note_change(self) -> None:
        self._report(Move.UNPIN)

    def retire(self) -> None:
        if not self._is_retired:
            self._is_retired, self.advice = True, _RETIRED
            self._start_afresh()
            for handle in self._handles:
                handle.remove()

    def _show(self, slab: int) -> None:
        self._slabs[slab].show(not self._in_backward)
        self._shown.add(self._slabs[slab])

    def _hide(self, slab: int) -> None:
        self._slabs[slab].hide(not self._in_backward)
        self._shown.discard(self._slabs[slab])

    def _evict(self, slab: int) -> None:
        self._slabs[slab].evict(not self._in_backward)
        self._shown.discard(self._slabs[slab])

    def _pass_on(self, slab: int, mimes: bool) -> None:
        assert self._reduce, "only the engine's backward reduces"
        self._reduce(slab, mimes)

    def _check(self, digest: int) -> None:
        def describe() -> str:
            return self._gatherer.describe(self._block_names, [slab.name for slab in self._slabs])

        self._mesh.require_digest(digest, describe, _SAME_PATH)


_ACTIONS: dict[int, Callable[[Fetcher, int], None]] = {
    Task.FETCH: lambda self, slab: self._slabs[slab].fetch(),
    Task.SHOW: Fetcher._show,
    Task.HIDE: Fetcher._hide,
    Task.EVICT: Fetcher._evict,
    Task.REDUCE: lambda self, slab: self._pass_on(slab, False),
    Task.MIME_FETCH: lambda self, slab: self._slabs[slab].mime_fetch(),
    Task.MIME_REDUCE: lambda self, slab: self._pass_on(slab, True),
    Task.CHECK: Fetcher._check,
}
