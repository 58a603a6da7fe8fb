"""A model's layers, divided among ranks. docs/pipelines.md and docs/generation.md describe it."""

from muster.pipeline.layers import LayerSpec, PipelineModule, TiedLayerSpec
from muster.pipeline.pretrained import from_pretrained

__all__ = ["LayerSpec", "PipelineModule", "TiedLayerSpec", "from_pretrained"]
