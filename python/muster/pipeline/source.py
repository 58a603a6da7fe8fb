"""A Hugging Face model without its weights, and where those are."""

import os
import re
from collections import Counter
from typing import Any

import torch
from torch.nn import Module, Parameter
from torch.nn.modules.module import register_module_parameter_registration_hook

from muster.native.library import TYPES, Error
from muster.native.model import Stored, list_stored
from muster.native.store import DTYPES

_FILES = ["config.json", "generation_config.json", "model*.safetensors*"]


def open_source(
    name: str, dtype: Any, attention: str | None, trusts_code: bool, hub: dict[str, Any]
) -> tuple[Any, list[Stored]]:
    """The model's parameters are on the meta device. ``hub`` has the options of a download."""
    try:
        import huggingface_hub
        import transformers
    except ImportError as error:
        raise Error(f"from_pretrained needs transformers ({error}); pip install it") from None
    is_folder = os.path.isdir(name)
    if not is_folder and (os.path.exists(name) or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)):
        raise Error(f"{name!r} is neither a folder nor a name on the Hugging Face hub")
    if is_folder and not os.path.exists(os.path.join(name, "config.json")):
        raise Error(f"{name!r} has no config.json; give a folder that save_pretrained wrote")
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trusts_code, **hub)
    _require_plain_decoder(config)
    folder = name
    if not is_folder:
        folder = huggingface_hub.snapshot_download(name, allow_patterns=_FILES, **hub)
    stored = list_stored(folder)
    options = {"attn_implementation": attention} if attention else {}
    options["dtype"] = _choose_dtype(dtype, config, stored)
    # Not torch.device("meta"), which would lose the buffers that no file has, such as inv_freq.
    with register_module_parameter_registration_hook(_hollow), torch.random.fork_rng(devices=[]):
        model = transformers.AutoModelForCausalLM.from_config(
            config, trust_remote_code=trusts_code, **options
        )
    _keep_precise(model, options["dtype"])
    if os.path.exists(os.path.join(folder, "generation_config.json")):
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model.eval(), stored


def _require_plain_decoder(config: Any) -> None:
    if getattr(config, "is_encoder_decoder", False):
        raise Error(f"this {config.model_type} is an encoder-decoder; use a causal language model")
    if getattr(config, "quantization_config", None):
        raise Error(f"this {config.model_type} is quantised; use weights in fp32, bf16 or fp16")


def _choose_dtype(wish: Any, config: Any, stored: list[Stored]) -> Any:
    if wish is None or wish == "auto":
        found = Counter(DTYPES.get(item.dtype) for item in stored)
        wish = config.dtype or max(TYPES, key=found.__getitem__)
    dtype = getattr(torch, wish, None) if isinstance(wish, str) else wish
    if dtype not in TYPES:
        raise Error(f"dtype is {wish!r}; use torch.float32, torch.bfloat16 or torch.float16")
    return dtype


def _hollow(_module: Module, _name: str, param: Parameter) -> Any:
    return param if param.is_meta else Parameter(param.to("meta"), param.requires_grad)


def _keep_precise(model: Any, dtype: Any) -> None:
    """A model may name modules that stay in fp32."""
    patterns = [pattern.replace("*", ".*") for pattern in model._get_dtype_plan(dtype)]
    for name, tensor in model.state_dict(keep_vars=True).items():
        if tensor.is_floating_point() and any(re.search(pattern, name) for pattern in patterns):
            tensor.data = tensor.data.float()
