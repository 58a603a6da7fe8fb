"""A model's layers, divided among ranks. docs/pipelines.md describes it."""

from muster.pipeline.layers import LayerSpec, PipelineModule, TiedLayerSpec

__all__ = ["LayerSpec", "PipelineModule", "TiedLayerSpec"]
