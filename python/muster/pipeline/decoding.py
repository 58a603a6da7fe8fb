"""Choosing tokens as transformers' generate does, with its settings and logits processors."""

from typing import Any

import torch
from torch import Tensor

from muster.native.library import Error
from muster.pipeline.prompts import Inputs

_SUPPORTED = (
    *("max_new_tokens", "max_length", "min_new_tokens", "min_length", "use_cache"),
    *("eos_token_id", "pad_token_id", "bos_token_id", "forced_bos_token_id", "forced_eos_token_id"),
    *("do_sample", "temperature", "top_k", "top_p", "min_p", "typical_p"),
    *("epsilon_cutoff", "eta_cutoff", "repetition_penalty", "no_repeat_ngram_size"),
    *("bad_words_ids", "sequence_bias", "suppress_tokens", "begin_suppress_tokens"),
    *("remove_invalid_values", "renormalize_logits"),
)
# These mean nothing to a causal model in transformers either.
_NOTES = ("transformers_version", "_from_model_config", "decoder_start_token_id")


def settle(model: Any, options: dict[str, Any], ids: Tensor) -> Any:
    """The model's generation config with the options, and with max_length for these prompts."""
    options = dict(options)
    given = options.pop("generation_config", None)
    config, unknown = model._prepare_generation_config(given, **options)
    defaults = config._get_default_generation_params()
    for name in sorted({*vars(type(config)()), *options} - {*_SUPPORTED, *_NOTES}):
        value = unknown[name] if name in unknown else getattr(config, name, None)
        if name in unknown and value is not None:
            raise Error(f"a pipeline's generate has no option {name}")
        if value is not None and value != defaults.get(name, False):
            origin = "" if name in options else ", which is in the generation config"
            raise Error(
                f"a pipeline's generate does not support {name}={value!r}{origin}; pass "
                f"{name}={defaults.get(name)!r}"
            )
    model._prepare_special_tokens(config, True, ids.device)
    lengths = (getattr(c, "max_length", None) for c in (given, model.generation_config))
    _settle_lengths(config, model, ids.shape[1], "max_length" in options or any(lengths))
    return config


def _settle_lengths(config: Any, model: Any, n_given: int, has_max_length: bool) -> None:
    if (count := config.max_new_tokens) is not None:
        if type(count) is not int or count < 1:
            raise Error(f"max_new_tokens is {count!r}; use a whole number from 1")
        config.max_length = n_given + count
    elif not has_max_length:
        most = getattr(model.config, "max_position_embeddings", None)
        config.max_length = min(n_given + config.max_length, most or n_given + config.max_length)
    if type(config.max_length) is not int or config.max_length <= n_given:
        raise Error(
            f"max_length is {config.max_length!r}, and the prompts have {n_given} tokens already; "
            "pass max_new_tokens"
        )
    if config.min_new_tokens is not None:
        config.min_length = n_given + config.min_new_tokens


def list_settings(config: Any) -> dict[str, Any]:
    return {name: getattr(config, name, None) for name in _SUPPORTED}


def find_mask(model: Any, config: Any, inputs: Inputs) -> Tensor:
    mask: Tensor | None = inputs.get("attention_mask")
    if mask is None:
        mask = model._prepare_attention_mask_for_generation(inputs["input_ids"], config, {})
    assert mask is not None
    if len(rows := (mask[:, -1] == 0).nonzero()):
        raise Error(f"prompt {int(rows[0])} ends in padding; pad on the left, with padding_side")
    return mask


class Chooser:
    """One micro-batch's text so far. A prompt that has ended is padded."""

    def __init__(self, model: Any, config: Any, inputs: Inputs) -> None:
        self.ids: Tensor = inputs["input_ids"].long()
        self.is_done = False
        self._config = config
        self._has_ended = self.ids.new_zeros(len(self.ids), dtype=torch.bool)
        self._process = model._get_logits_processor(
            config, self.ids.shape[1], self.ids, device=self.ids.device, model_kwargs=inputs
        )

    def choose(self, logits: Tensor) -> Tensor:
        config = self._config
        scores = self._process(self.ids, logits.to(torch.float32, copy=True))
        if config.do_sample:
            tokens = torch.multinomial(scores.softmax(-1), 1)[:, 0]
        else:
            tokens = scores.argmax(-1)
        if config._eos_token_tensor is not None:
            tokens = torch.where(self._has_ended, config._pad_token_tensor, tokens)
            self._has_ended |= torch.isin(tokens, config._eos_token_tensor)
        self.ids = torch.cat([self.ids, tokens[:, None]], 1)
        self.is_done = self.ids.shape[1] >= config.max_length or bool(self._has_ended.all())
        return self.ids[:, -1:]
