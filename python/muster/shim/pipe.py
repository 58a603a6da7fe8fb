"""``deepspeed.pipe``: muster's pipelines, with what GPT-NeoX uses of DeepSpeed's."""

from typing import Any

from muster import pipeline
from muster.pipeline import LayerSpec, TiedLayerSpec, engine
from muster.shim import checkpointing, comm
from muster.shim.absent import refuse_given, saying_who_speaks
from muster.shim.engine import DeepSpeedEngine

__all__ = ["LayerSpec", "PipelineEngine", "PipelineModule", "TiedLayerSpec"]


class PipelineModule(pipeline.PipelineModule):
    # It also rewinds the random streams of tensor parallelism.
    _recompute = staticmethod(checkpointing.non_reentrant_checkpoint)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with saying_who_speaks():
            comm.init_distributed()
            super().__init__(*args, **kwargs)


class PipelineEngine(engine.PipelineEngine, DeepSpeedEngine):
    # Scripts reset these to have shapes sent again, which muster does with every micro-batch.
    first_output_send = True
    pipe_recv_buf = None

    def reset_activation_shape(self) -> None:
        """Likewise."""

    def set_has_attention_mask(self, value: bool) -> None:
        """A boolean mask travels like any other tensor."""

    @property
    def is_pipe_parallel(self) -> bool:
        return self.num_stages > 1

    @property
    def is_data_parallel(self) -> bool:
        return self.dp_world_size > 1

    @property
    def is_model_parallel(self) -> bool:
        return self.grid.get_slice_parallel_world_size() > 1

    def set_dataiterator(self, iterator: Any) -> None:
        self._batches = iterator

    def train_batch(self, data_iter: Any = None) -> Any:
        """An iterator also serves the later calls that give none."""
        if data_iter is not None:
            self.set_dataiterator(data_iter)
        return super().train_batch()

    def eval_batch(
        self,
        data_iter: Any,
        return_logits: bool = False,
        compute_loss: bool = True,
        reduce_output: str | None = "avg",
        bcast_loss: bool = True,
        num_micro_batches: int | None = None,
    ) -> Any:
        is_odd = reduce_output != ("avg" if compute_loss else None)
        refuse_given("PipelineEngine.eval_batch", reduce_output=is_odd)
        return super().eval_batch(
            data_iter, return_logits, compute_loss, num_micro_batches=num_micro_batches
        )
