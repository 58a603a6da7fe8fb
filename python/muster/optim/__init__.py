"""Ordinary ``torch.optim`` optimizers that run on muster's kernels.

Contiguous fp32 parameters in host memory get the kernels; any other gets the same rule from
torch's operators. State dicts go to and from the torch optimizer of the same name.
"""

from muster.optim.classes import SGD, Adagrad, Adam, AdamW, Lamb, Lion

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Lamb", "Lion"]
