"""Generating text. Micro-batches circle through the parts, one round for each token, and every
part keeps a key-value cache for each of them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from muster.native.library import Error
from muster.pipeline.base import Pipeline
from muster.pipeline.decoding import Chooser
from muster.pipeline.prompts import Inputs

# A program has a fixed length, so the stages learn only after so many rounds that all is done.
_N_ROUNDS = 32


class _Cache:
    """One part's. The model asks any layer for the length so far, so the other parts' layers keep
    count too: those of one kind are one layer, which is given a number for each token."""

    def __init__(self, model: Any, span: range, n_blocks: int) -> None:
        from transformers import cache_utils

        self.whole: Any = cache_utils.DynamicCache(config=model.config)
        self.n_tokens = 0
        self._model, self._span = model, span
        layers, counters = self.whole.layers, dict[Any, Any]()
        plain = cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer
        if len(layers) != n_blocks or any(type(layer) not in plain for layer in layers):
            raise self._refuse()
        for index in set(range(n_blocks)) - set(span):
            window = getattr(layers[index], "sliding_window", None)
            layers[index] = counters.setdefault(window, layers[index])
        self._counters = list(counters.values())

    def _refuse(self) -> Error:
        return Error(
            f"the cache of {type(self._model).__name__} is not keys and values for each block, so "
            "it cannot be split; pass use_cache=False"
        )

    def advance(self, ids: Tensor) -> None:
        """After the forward that took these tokens."""
        self.n_tokens += ids.shape[1]
        marks = torch.zeros((1, 1, ids.shape[1], 1), device=ids.device)
        for counter in self._counters:
            counter.update(marks, marks)
        if any(self.whole.get_seq_length(index) != self.n_tokens for index in self._span):
            raise self._refuse()


class _Reader:
    """What one part knows of one micro-batch."""

    def __init__(self, inputs: Inputs, make_cache: Callable[[], _Cache | None]) -> None:
        self.ids: Tensor = inputs["input_ids"].long()
        self.cache = make_cache()
        self._mask: Tensor = inputs["attention_mask"]

    def list_inputs(self) -> Inputs:
        """For the tokens that the cache lacks."""
        n_new = self.ids.shape[1] - self._mask.shape[1]
        mask = torch.nn.functional.pad(self._mask, (0, n_new), value=1)
        positions = (mask.long().cumsum(1) - 1).masked_fill(mask == 0, 0)
        start = self.cache.n_tokens if self.cache else 0
        cache = self.cache.whole if self.cache else None
        return {
            "input_ids": self.ids[:, start:].contiguous(),
            "attention_mask": mask,
            "position_ids": positions[:, start:].contiguous(),
            "logits_to_keep": 1,
            "use_cache": cache is not None,
            "cache": cache,
            "past_key_values": cache,
        }


class Generation:
    """``run`` takes a part, the hidden state that it has received, and the model's inputs."""

    def __init__(
        self,
        pipe: Pipeline,
        spans: list[range],
        run: Callable[[int, Any, Inputs], Any],
        config: Any,
        batches: list[Inputs],
    ) -> None:
        self._pipe, self._spans, self._run, self._config = pipe, spans, run, config
        self._model = model = vars(pipe)["_pretrained"]
        self._accepted = {"use_cache", *inspect.signature(model.forward).parameters}
        self._accepted -= {"past_key_values"} if "cache" in self._accepted else set()
        self._choosers = [Chooser(model, config, batch) for batch in batches]
        self._readers = {
            (part, index): _Reader(batch, functools.partial(self._make_cache, part))
            for part in pipe._own_parts
            for index, batch in enumerate(batches)
        }
        self._active = list(range(len(batches)))

    def _make_cache(self, part: int) -> _Cache | None:
        if not self._config.use_cache:
            return None
        return _Cache(self._model, self._spans[part], self._spans[-1].stop)

    def finish(self) -> Tensor:
        """All stages call it."""
        n_left = self._config.max_length - self._choosers[0].ids.shape[1]
        while self._active:
            n_rounds = min(_N_ROUNDS, n_left)
            ids, done = self._pipe._relay(
                len(self._active), self._forward, self._conclude, n_rounds
            )
            n_left -= n_rounds
            self._active = [index for index in self._active if not done[index]]
            texts = ids.split([len(chooser.ids) for chooser in self._choosers])
            for (_, index), reader in self._readers.items():
                reader.ids = texts[index]
        result: Tensor = ids
        return result

    def _forward(self, part: int, job: int, received: Any) -> Any:
        """A hidden state travels with its tokens. None stands for a micro-batch that is done."""
        n_rounds_before, place = divmod(job, len(self._active))
        if n_rounds_before and received is None:
            return None
        index = self._active[place]
        reader, (hidden, tokens) = self._readers[part, index], received or (None, None)
        if tokens is not None:
            reader.ids = torch.cat([reader.ids, tokens], 1)
        output = self._read(part, reader, hidden)
        if part < len(self._spans) - 1:
            return output, tokens
        tokens = self._choosers[index].choose(output.logits[:, -1])
        return None if self._choosers[index].is_done else (None, tokens)

    def _read(self, part: int, reader: _Reader, hidden: Tensor | None) -> Any:
        # Past this length the rotary frequencies change, which makes the cached keys stale.
        turn = getattr(self._model.config, "original_max_position_embeddings", None)
        if reader.cache and reader.cache.n_tokens == turn:
            reader.cache = self._make_cache(part)
        inputs = {k: v for k, v in reader.list_inputs().items() if k in self._accepted}
        output = self._run(part, hidden, inputs)
        if reader.cache:
            reader.cache.advance(inputs["input_ids"])
        return output

    def _conclude(self) -> tuple[Tensor, Tensor]:
        texts = [chooser.ids for chooser in self._choosers]
        length = max(text.shape[1] for text in texts)
        pad = self._config._pad_token_tensor
        filler = 0 if pad is None else int(pad)
        padded = [torch.nn.functional.pad(t, (0, length - t.shape[1]), value=filler) for t in texts]
        return torch.cat(padded), torch.tensor([chooser.is_done for chooser in self._choosers])
