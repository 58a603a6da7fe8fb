"""The engine of a pipeline: the same one, with a program in place of the user's loop."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from muster.engine import Engine, require_scalar
from muster.native.engine import Phase
from muster.native.library import Error
from muster.pipeline.base import Pipeline, find_program
from muster.pipeline.feed import Feed
from muster.pipeline.halves import Halves
from muster.pipeline.layers import PipelineModule
from muster.pipeline.run import Later, Run, Task
from muster.pipeline.ties import Tie


class _Training(Task):
    def __init__(self, engine: "PipelineEngine", feed: Feed, halves: Halves) -> None:
        self._engine, self._feed, self._halves = engine, feed, halves

    def forward(self, part: int, job: int, received: Any) -> Any:
        engine, batch = self._engine, self._feed.take(part, job)
        if (part, job) == (engine.stage_id, 0):
            # Here, where a failure reaches the other stages.
            engine._require_executor().require_ready()
        with engine._progress.timing(Phase.FORWARD):
            output = engine._pipe._run_part(part, received, batch)
            if part < engine._pipe._n_parts - 1:
                return output
            loss = require_scalar(engine._pipe._compute_loss(output, batch), "a pipeline")
        if not loss.requires_grad:
            raise Error("the loss does not depend on any parameter that is trained")
        engine._progress.add_loss(loss)
        return loss * engine._ledger.weigh_loss(True)

    def backward(
        self, outputs: Sequence[Tensor], grads: Sequence[Tensor] | None, is_halved: bool
    ) -> Later:
        progress = self._engine._progress
        with progress.timing(Phase.BACKWARD), self._halves.putting_off(is_halved) as finish:
            if outputs:
                torch.autograd.backward(outputs, grads)
        return progress.timing(Phase.BACKWARD)(finish)

    def sum_tie(self, index: int) -> None:
        tie = self._engine._ties[index]
        assert tie.mesh, "the program has only this stage's ties"
        assert tie.param is not None
        total = self._engine._require_executor().find_sum(tie.param)
        with tie.mesh.pace.waiting():
            dist.all_reduce(total, group=tie.mesh.group)


class PipelineEngine(Engine):
    """What ``muster.initialize`` makes of a pipeline."""

    def _take_ties(self, ties: list[Tie]) -> None:
        """Completes it."""
        self.grid = grid = self._pipe._grid
        self.num_stages, self.stage_id = grid.n_stages, grid.stage_id
        self.micro_batches = self._settings.n_accumulation_steps
        if isinstance(self.module, PipelineModule) and self._settings.recompute_interval:
            self.module.activation_checkpoint_interval = self._settings.recompute_interval
        self._batch_fn: Callable[[Any], Any] | None = None
        self._batches: Iterator[Any] | None = None
        if self._loader is not None:
            self._batches = itertools.chain.from_iterable(itertools.repeat(self._loader))
        self._ties = [tie for tie in ties if tie.is_trained and self._executor]
        trained = set(self._holdings.trained.values())
        with self._mesh.together():
            if any(tie.mesh and tie.param not in trained for tie in self._ties):
                raise Error("a tied parameter needs a gradient, but is not in the optimizer")
            if self._executor:
                self._find_program()

    @property
    def _pipe(self) -> Pipeline:
        assert isinstance(self.module, Pipeline)
        return self.module

    def _find_program(self) -> Any:
        counts = self.num_stages, self._pipe._n_chunks, self._settings.n_accumulation_steps, 1
        ties = tuple(tie.stages for tie in self._ties)
        return find_program(self._settings.schedule, *counts, stage=self.stage_id, ties=ties)

    def is_first_stage(self) -> bool:
        return self.stage_id == 0

    def is_last_stage(self) -> bool:
        return self.stage_id == self.num_stages - 1

    def set_batch_fn(self, fn: Callable[[Any], Any] | None) -> None:
        """It turns each item of the data into a micro-batch."""
        self._batch_fn = fn

    def _make_feed(self, batches: Any) -> Feed:
        casts = self._settings.casts_inputs and self.fp16_enabled()
        return Feed(self._pipe, batches, self._batch_fn, casts)

    def train_batch(self, data_iter: Iterator[Any] | None = None) -> Tensor:
        """Makes one update from the next micro-batches, and returns their mean loss. Every rank
        calls it. A failure is raised on all, and leaves the weights as they were."""
        executor, ledger = self._require_executor(), self._ledger
        halves = Halves(self.module, executor)
        feed = self._make_feed(self._batches if data_iter is None else data_iter)
        run = Run(self._find_program(), self.grid, _Training(self, feed, halves), self._mesh.whole)
        count = self._settings.n_accumulation_steps
        self.train()
        with (
            torch.enable_grad(),
            feed.keeping_step(count),
            halves.watching(),
            executor.accumulating(),
        ):
            self._progress.take_losses()
            run.walk()
        for _ in range(count - 1):
            ledger.end_micro_step()
        self._end_update(executor, None)
        return torch.tensor(self._progress.latest_loss, dtype=torch.float32, device=self.device)

    def eval_batch(
        self,
        data_iter: Iterator[Any] | None,
        return_logits: bool = False,
        compute_loss: bool = True,
        *,
        num_micro_batches: int | None = None,
    ) -> Any:
        """Returns the mean loss on every rank. docs/pipelines.md has the other results."""
        pipe, feed = self._pipe, self._make_feed(data_iter)
        count = self.micro_batches if num_micro_batches is None else num_micro_batches
        self._mesh.whole.require_same(f"the number of micro-batches\t{count}\n")
        # A count that it refuses must spend no data.
        find_program("forward", self.num_stages, pipe._n_chunks, count, 1, stage=self.stage_id)
        losses: list[Tensor] = []
        outputs: list[Any] = []

        def forward(part: int, job: int, received: Any) -> Any:
            batch = feed.take(part, job)
            output = pipe._run_part(part, received, batch)
            if part == pipe._n_parts - 1 and compute_loss:
                losses.append(require_scalar(pipe._compute_loss(output, batch), "a pipeline"))
            if part == pipe._n_parts - 1 and (return_logits or not compute_loss):
                outputs[:] = [output] if compute_loss else [*outputs, output]
            return output

        def conclude() -> Tensor | None:
            return torch.stack(losses).mean() if compute_loss else None

        self.eval()
        with feed.keeping_step(count):
            result = pipe._relay(count, forward, conclude, jury=self._mesh.whole)
        if compute_loss:
            result = self._mesh.combine(result).to(self.device) / self._mesh.n_ranks
        else:
            result = outputs or None
        return (result, outputs[-1] if outputs else None) if return_logits else result

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self.module, PipelineModule) and self.num_stages > 1:
            raise Error("calling this engine would run one stage; call train_batch or eval_batch")
        return super().forward(*args, **kwargs)

    def backward(self, *_: Any, **__: Any) -> NoReturn:
        raise Error("a pipeline's engine runs forward, backward and step itself; call train_batch")

    step = backward
