"""A causal language model of transformers as a pipeline. docs/generation.md describes it."""

import os
import zlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from muster.native.library import Error
from muster.pipeline import decoding, prompts, weights
from muster.pipeline.base import Pipeline
from muster.pipeline.cut import Cut, make_placeholder
from muster.pipeline.generation import Generation
from muster.pipeline.prompts import Inputs
from muster.pipeline.source import open_source
from muster.pipeline.survey import Ends, survey

_FOR_THE_LOSS = ("labels", "shift_labels", "num_items_in_batch")
_SAME_PROMPTS = "every stage needs the same prompts and options"


def from_pretrained(
    name_or_folder: str | os.PathLike[str],
    *,
    stages: int | None = None,
    chunks: int = 1,
    dtype: torch.dtype | str | None = None,
    attn_implementation: str | None = None,
    trust_remote_code: bool = False,
    revision: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
    token: str | bool | None = None,
) -> "Pretrained":
    """Splits a causal language model at its blocks, over ``stages`` ranks or else all. Every rank
    calls it and reads only its own weights. A failure on any rank is raised on all."""
    pipe = Pretrained(stages, chunks)
    whole = pipe._grid.whole
    hub = {"revision": revision, "cache_dir": cache_dir, "token": token}
    with whole.together(), torch.inference_mode(False):
        model, stored = open_source(
            os.fspath(name_or_folder),
            dtype,
            attn_implementation,
            trust_remote_code,
            hub | {"local_files_only": local_files_only},
        )
        cut = Cut(model, whole.device.torch_device)
        ends = survey(cut, whole.device.torch_device)
    whole.require_same(_describe(model), "all must load the same model alike")
    with whole.together(), torch.inference_mode(False):
        pipe._take_share(cut, ends)
        weights.load(model, stored, pipe.state_dict(keep_vars=True))
    return pipe.eval()


def _describe(model: Any) -> str:
    settings = model.config.to_dict() | {"attn_implementation": model.config._attn_implementation}
    settings.pop("_name_or_path", None)
    return "".join(f"the model's {k!r}\t{v!r}\n" for k, v in sorted(settings.items()))


def _count(params: Iterable[Tensor]) -> int:
    return sum(param.numel() for param in params)


def _mirror(module: Module, into: Module, own: set[Tensor], absent: set[Module]) -> Module:
    """Registers in ``into`` what the module has of ``own``, under the same names."""
    # The very tables, since casting or moving a buffer replaces it there.
    into._buffers = module._buffers
    into._non_persistent_buffers_set = module._non_persistent_buffers_set
    into._parameters.update({name: p for name, p in module._parameters.items() if p in own})
    for name, child in module._modules.items():
        if child is None or child in absent:
            continue
        if own.issuperset(child.parameters()) and absent.isdisjoint(child.modules()):
            into._modules[name] = child
        else:
            part = _mirror(child, Module(), own, absent)
            if part._modules or part._parameters or part._buffers:
                into._modules[name] = part
    return into


class Pretrained(Pipeline):
    """What ``from_pretrained`` returns."""

    _pretrained: Any  # the whole model, which is no submodule, or its placeholders would count

    def _take_share(self, cut: Cut, ends: Ends) -> None:
        """Makes room for this stage's weights."""
        vars(self).update(_pretrained=cut.model)
        self._cut, self._loss = cut, None
        sizes = [_count(block.parameters()) for block in cut.blocks]
        sizes[0] += _count(ends.front)
        sizes[-1] += _count(ends.back)
        self._spans = self._divide(sizes)
        blocks = [cut.blocks[index] for part in self._own_parts for index in self._spans[part]]
        own: set[Tensor] = {param for block in blocks for param in block.parameters()}
        own |= ends.front if self.stage_id == 0 else set()
        own |= ends.back if self.stage_id == self.num_stages - 1 else set()
        for param in own:
            param.data = param.new_empty(param.shape)
        _mirror(cut.model, self, own, set(cut.blocks) - set(blocks))
        for buffer in set(cut.model.buffers()) - set(self.buffers()):
            buffer.data = make_placeholder(buffer, buffer.dtype, buffer.device)
        self._placeholders = [param for param in cut.model.parameters() if param not in own]
        for param in self._placeholders:
            param.requires_grad_(False)
        # In a tuple, which torch does not register.
        self._sample = (max(self.parameters(), key=Tensor.numel),)
        self._form = self._sample[0].dtype, self._sample[0].device

    @property
    def config(self) -> Any:
        return self._pretrained.config

    @property
    def generation_config(self) -> Any:
        return self._pretrained.generation_config

    def train(self, mode: bool = True) -> "Pretrained":
        self._pretrained.train(mode)
        return super().train(mode)

    def gradient_checkpointing_enable(
        self, gradient_checkpointing_kwargs: dict[str, Any] | None = None
    ) -> None:
        """Each block is computed again in backward."""
        model = self._pretrained
        enable = getattr(model, "activation_checkpointing_enable", None)
        options = {"use_reentrant": False} | (gradient_checkpointing_kwargs or {})
        (enable or model.gradient_checkpointing_enable)(options)

    def _run(self, part: int, hidden: Tensor | None, inputs: Inputs) -> Any:
        # The engine, or the user, may have cast or moved the parameters.
        if (form := (self._sample[0].dtype, self._sample[0].device)) != self._form:
            for param in self._placeholders:
                dtype = form[0] if param.is_floating_point() else param.dtype
                param.data = make_placeholder(param, dtype, form[1])
            self._form = form
        return self._cut.run(self._spans[part], hidden, inputs)

    def _reads_batch(self, part: int) -> bool:
        return True

    def _run_part(self, part: int, received: Any, batch: Any) -> Any:
        prompts.require_ids(batch)
        inputs = {name: value for name, value in batch.items() if name not in _FOR_THE_LOSS}
        tensors = {name: value for name, value in inputs.items() if isinstance(value, Tensor)}
        digest = zlib.crc32(prompts.describe(tensors).encode())
        hidden, expected = received or (None, digest)
        if digest != expected:
            raise Error(
                f"its {', '.join(tensors)} differ from those of the stage before; give every stage "
                "of a replica the same micro-batches, in the same order"
            )
        if part < self._n_parts - 1:
            return self._run(part, hidden, inputs | {"use_cache": False}), digest
        if part and "labels" in batch and self._balances_experts(batch):
            raise Error(
                "the loss that balances experts needs the routers of all stages; set "
                "pipe.config.output_router_logits = False"
            )
        output = self._run(part, hidden, {**batch, "use_cache": False})
        self._loss = output.get("loss")
        return output.logits

    def _balances_experts(self, batch: Inputs) -> bool:
        config = self.config.get_text_config(decoder=True)
        return bool(batch.get("output_router_logits", getattr(config, "output_router_logits", 0)))

    def _compute_loss(self, output: Any, batch: Any) -> Tensor:
        loss, self._loss = self._loss, None
        if not isinstance(loss, Tensor):
            raise Error(f"a loss needs labels, but the micro-batch has only {', '.join(batch)}")
        return loss

    def _check(self, inputs: Inputs) -> Inputs:
        n_words = len(self._pretrained.get_input_embeddings().weight)
        return prompts.check(inputs, n_words, self._grid.whole.device.torch_device)

    def _split(self, inputs: Inputs, count: int | None) -> list[Inputs]:
        return prompts.split(inputs, self.num_stages if count is None else count)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        micro_batches: int | None = None,
        **others: Any,
    ) -> Tensor:
        """The logits, without gradients. All stages call it alike, and all get them."""
        jury = self._grid.stages.apart()
        with jury.together():
            if others:
                raise Error(
                    f"calling a pipeline gives logits, and takes no {', '.join(others)}; for a "
                    "loss, use an engine's train_batch or eval_batch"
                )
            given = {"input_ids": input_ids, "attention_mask": attention_mask}
            inputs = self._check(
                given | {"position_ids": position_ids, "token_type_ids": token_type_ids}
            )
            batches = self._split(inputs, micro_batches)
        jury.require_same(prompts.describe(inputs | {"micro_batches": len(batches)}), _SAME_PROMPTS)
        pieces: list[Tensor] = []

        def forward(part: int, job: int, hidden: Any) -> Any:
            output = self._run(part, hidden, batches[job] | {"use_cache": False})
            return output if part < self._n_parts - 1 else pieces.append(output.logits)

        logits: Tensor = self._relay(len(batches), forward, lambda: torch.cat(pieces), jury=jury)
        return logits

    def generate(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        *,
        micro_batches: int | None = None,
        **options: Any,
    ) -> Tensor:
        """The prompts and their continuations. All stages call it alike, and all get them.
        ``options`` are those of transformers; one that is not supported is an error."""
        jury, model = self._grid.stages.apart(), self._pretrained
        with jury.together():
            inputs = self._check({"input_ids": input_ids, "attention_mask": attention_mask})
            config = decoding.settle(model, options, inputs["input_ids"])
            inputs["attention_mask"] = decoding.find_mask(model, config, inputs)
            batches = self._split(inputs, micro_batches)
            generation = Generation(self, self._spans, self._run, config, batches)
            facts = inputs | decoding.list_settings(config) | {"micro_batches": len(batches)}
        jury.require_same(prompts.describe(facts), _SAME_PROMPTS)
        was_training = self.training
        try:
            self.eval()
            return generation.finish()
        finally:
            self.train(was_training)
