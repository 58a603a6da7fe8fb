"""Walking a program.

A stage that fails computes no more, but goes through the rest of its transfers, with headers that
say so. No stage is then left waiting, and at the verdict all raise the failure.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from muster import pace
from muster.mesh import Mesh
from muster.native.library import Error
from muster.native.pipeline import SCHEDULES, Act, Cargo, Program, Step
from muster.pipeline.grid import Grid
from muster.pipeline.parcel import HEADER_WORDS, Parcel
from muster.pipeline.post import Post

Key = tuple[int, int]  # a part and a job
Later = Callable[[], None]


class Task:
    """What a program's passes and collectives stand for."""

    def forward(self, part: int, job: int, received: Any) -> Any:
        """In training, the last part returns the weighted loss."""
        raise NotImplementedError

    def backward(
        self, outputs: Sequence[Tensor], grads: Sequence[Tensor] | None, is_halved: bool
    ) -> Later:
        """Returns the half that is left."""
        raise NotImplementedError

    def sum_tie(self, index: int) -> None:
        raise NotImplementedError

    def conclude(self) -> Any:
        """On the last stage, what a forward-only program returns on all."""


class Run:
    """A failure is raised on all ranks of ``jury``."""

    def __init__(self, program: Program, grid: Grid, task: Task, jury: Mesh) -> None:
        self._program, self._grid, self._task, self._jury = program, grid, task, jury
        shape = program.shape
        self._last_part = shape.n_stages * shape.n_chunks - 1
        self._trains = SCHEDULES[shape.schedule] != "forward"
        self._device = grid.whole.device.torch_device
        self._post = Post(grid.stages)
        # Under the key of the pass that takes them, on their way out or in.
        self._headers: dict[Key, Tensor] = {}
        self._parcels: dict[Key, Parcel] = {}
        self._grads: dict[Key, list[Tensor]] = {}
        # Under the key of the pass that made them.
        self._graphs: dict[Key, tuple[Parcel | None, list[Tensor]]] = {}
        self._halves: dict[Key, Later] = {}
        self._result = Parcel.lost()
        self._failure: Error | None = None
        self._is_broken = False

    def walk(self) -> Any:
        try:
            for number, step in enumerate(self._program.steps):
                pace.doing = step.text
                _ACTIONS[step.act](self, number, step)
        finally:
            pace.doing = ""
        return self._result.unpack()

    def _attempt(self, step: Step, work: Callable[[], Any], given: Parcel | None = None) -> Any:
        if self._is_broken:
            return None
        try:
            return work()
        except Exception as error:
            kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
            source = f" (it was handed {given.describe()})" if given else ""
            self._failure = Error(f"{step.text} failed: {kind}{error}{source}")
            self._failure.__cause__, self._is_broken = error, True
        if self._grid.tensor.n_ranks > 1:
            # Its peers may be inside a collective of the client's, and never reach the verdict.
            print(f"muster: error: {self._failure}", file=sys.stderr, flush=True)
        return None

    def _find_taker(self, step: Step) -> Key | None:
        shape = self._program.shape
        if step.part < self._last_part:
            return step.part + 1, step.job
        job = step.job + shape.n_micro_batches
        return (0, job) if job < shape.n_micro_batches * shape.n_rounds else None

    def _forward(self, _: int, step: Step) -> None:
        key, taker = (step.part, step.job), self._find_taker(step)
        given = self._parcels.pop(key, None)
        self._is_broken |= bool(given and given.is_lost)
        received = given.unpack() if given else None

        def work() -> Parcel:
            value = self._task.forward(step.part, step.job, received)
            return Parcel.pack(value if taker or self._trains else None, self._device)

        made = self._attempt(step, work, given) or Parcel.lost()
        if self._trains:
            self._graphs[key] = given, [tensor for tensor in made.tensors if tensor.requires_grad]
        if taker:
            self._parcels[taker] = made

    def _backward(self, _: int, step: Step) -> None:
        key, is_halved = (step.part, step.job), step.act == Act.BACKWARD_INPUT
        (given, outputs), grads = self._graphs.pop(key), self._grads.pop(key, None)
        half = self._attempt(step, lambda: self._task.backward(outputs, grads, is_halved))
        if is_halved:
            self._halves[key] = half
        if given:
            self._grads[step.part - 1, step.job] = given.collect_grads()

    def _finish_backward(self, _: int, step: Step) -> None:
        self._attempt(step, self._halves.pop((step.part, step.job)))

    def _make_header(self, words: list[int]) -> Tensor:
        padded = words + [0] * (HEADER_WORDS - len(words))
        return torch.tensor(padded, dtype=torch.int64, device=self._device)

    def _send(self, number: int, step: Step) -> None:
        key = step.part, step.job
        if step.cargo == Cargo.SHAPES:
            tensors = [self._make_header(self._parcels[key].header)]
        elif step.cargo == Cargo.GRADIENTS:
            tensors = self._grads.pop(key)
        else:
            tensors = self._parcels.pop(key).tensors
        self._post.send(number, tensors, step.peer)

    def _receive(self, number: int, step: Step) -> None:
        key = step.part, step.job
        if step.cargo == Cargo.SHAPES:
            tensors = [torch.empty(HEADER_WORDS, dtype=torch.int64, device=self._device)]
            self._headers[key] = tensors[0]
        elif step.cargo == Cargo.GRADIENTS:
            tensors = self._grads[key] = [out.new_empty(out.shape) for out in self._graphs[key][1]]
        else:
            self._parcels[key] = Parcel.make_room(self._headers.pop(key).tolist(), self._device)
            tensors = self._parcels[key].tensors
        self._post.receive(number, tensors, step.peer)

    def _await(self, _: int, step: Step) -> None:
        self._post.wait(step.peer)

    def _share(self, _: int, step: Step) -> None:
        if step.cargo == Cargo.TIE:
            self._task.sum_tie(step.job)
        elif step.cargo == Cargo.RESULT:
            self._share_result()
        else:
            self._judge(step)

    def _judge(self, step: Step) -> None:
        if not self._trains and self._grid.stage_id == self._grid.n_stages - 1:
            packed = self._attempt(step, lambda: Parcel.pack(self._task.conclude(), self._device))
            self._result = packed or self._result
        with self._jury.together():
            if self._failure:
                raise self._failure

    def _share_result(self) -> None:
        stages, last = self._grid.stages, self._grid.n_stages - 1
        stages.broadcast(header := self._make_header(self._result.header), last)
        if stages.rank != last:
            self._result = Parcel.make_room(header.tolist(), self._device)
        for tensor in self._result.tensors:
            stages.broadcast(tensor.detach(), last)


_ACTIONS: dict[int, Callable[[Run, int, Step], None]] = {
    Act.FORWARD: Run._forward,
    Act.BACKWARD: Run._backward,
    Act.BACKWARD_INPUT: Run._backward,
    Act.BACKWARD_WEIGHT: Run._finish_backward,
    Act.SEND: Run._send,
    Act.RECEIVE: Run._receive,
    Act.COLLECTIVE: Run._share,
    Act.AWAIT: Run._await,
}
