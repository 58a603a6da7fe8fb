"""What every divided model is to the programs that run it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from muster import mesh as meshes
from muster.mesh import Mesh
from muster.native.library import Error
from muster.native.pipeline import SCHEDULES, Program, Shape, divide
from muster.pipeline.grid import Grid
from muster.pipeline.run import Run, Task


@functools.lru_cache(maxsize=16)
def find_program(schedule: str, *counts: int, stage: int, ties: Any = ()) -> Program:
    """``counts`` are those of a Shape."""
    return Program(Shape(SCHEDULES.index(schedule), *counts), stage, ties)


class _Relay(Task):
    def __init__(self, forward: Callable[[int, int, Any], Any], conclude: Callable[[], Any]):
        vars(self).update(forward=forward, conclude=conclude)


class Pipeline(torch.nn.Module):
    """Its parameters and buffers are this stage's, under the names that they have in the whole
    model. A parameter whose name several stages have is tied. All ranks make it."""

    def __init__(
        self, n_stages: int | None, n_chunks: int = 1, topology: Any = None, mpu: Any = None
    ) -> None:
        super().__init__()
        whole = meshes.join(())
        whole.require_same(f"chunks\t{n_chunks!r}\n", "all must make the pipeline alike")
        if type(n_chunks) is not int or not 1 <= n_chunks < 2**31:
            raise Error(f"chunks is {n_chunks!r}; use a whole number from 1")
        self._grid, self._n_chunks = Grid(whole, n_stages, topology, mpu), n_chunks
        self.num_stages, self.stage_id = self._grid.n_stages, self._grid.stage_id
        self._n_parts = self.num_stages * n_chunks
        self._own_parts = range(self.stage_id, self._n_parts, self.num_stages)

    def __getstate__(self) -> NoReturn:
        raise Error("a pipeline cannot be copied or pickled; its state_dict() can")

    def _divide(self, weights: Sequence[int]) -> list[range]:
        """The layers of each part."""
        return divide(weights, self.num_stages, self._n_chunks)

    def _reads_batch(self, part: int) -> bool:
        return part in (0, self._n_parts - 1)

    def _run_part(self, part: int, received: Any, batch: Any) -> Any:
        """``received`` is the result of the part before. ``batch`` is on this rank's device."""
        raise NotImplementedError

    def _compute_loss(self, output: Any, batch: Any) -> Tensor:
        """From the last part's result."""
        raise NotImplementedError

    def _relay(
        self,
        n_micro_batches: int,
        forward: Callable[[int, int, Any], Any],
        conclude: Callable[[], Any],
        n_rounds: int = 1,
        jury: Mesh | None = None,
    ) -> Any:
        """Calls ``forward(part, job, received)`` for this stage's parts, without gradients. From
        the second round on, part 0 receives what the last part returned for that micro-batch.
        Returns on every stage what ``conclude`` returns on the last. Results are as parcel.py
        has them. A failure of either function is raised on all stages of this replica."""
        counts = self.num_stages, self._n_chunks, n_micro_batches, n_rounds
        program = find_program("forward", *counts, stage=self.stage_id)
        task, jury = _Relay(forward, conclude), jury or self._grid.stages.apart()
        with torch.no_grad():
            return Run(program, self._grid, task, jury).walk()
