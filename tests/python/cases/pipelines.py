"""A pipeline's transfers and sums, where the device matters. test_pipeline_*.py have the rest."""

import torch
from torch.testing import assert_close

import muster
from cases.registry import case
from support import layered


@case(schedule=["1f1b", "zero-bubble"], offload=[False, True])
def a_pipeline_follows_one_process(schedule, offload):
    config = layered.configure(3, schedule)
    config["zero_optimization"]["offload_optimizer"] = {"device": "cpu" if offload else "none"}
    specs = layered.list_specs(muster.pipeline)
    model = muster.pipeline.PipelineModule(specs, loss_fn=layered.compute_loss)
    record = layered.train(muster.initialize(model=model, config=config)[0], range(3))
    expected, _ = layered.train_plainly(3, 3)
    assert_close(torch.tensor(record), torch.tensor(expected), atol=1e-4, rtol=0)
