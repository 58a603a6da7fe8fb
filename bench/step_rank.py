"""One rank of one contender in step.py. It writes its figures to the file that it is given."""

import argparse
import json
import os
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

SETTINGS = {"lr": 1e-4, "weight_decay": 0.01}
N_WARM_UP = 3
Step = Callable[[Tensor], Tensor]


def build_model() -> nn.Module:
    """GPT-2 with 33.7M parameters; without transformers, torch's own layers in the same sizes."""
    torch.manual_seed(0)
    try:
        from transformers import GPT2Config, GPT2LMHeadModel, logging
    except ImportError:
        return PlainGpt()
    logging.set_verbosity_error()
    sizes = {"n_layer": 8, "n_embd": 512, "n_head": 8, "vocab_size": 16384, "n_positions": 128}
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    return Loss(GPT2LMHeadModel(GPT2Config(**sizes, **no_dropout, use_cache=False)))


class Loss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, labels=tokens).loss


class PlainGpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.position = nn.Embedding(16384, 512), nn.Embedding(128, 512)
        nn.init.normal_(self.embed.weight, std=0.02)
        layer = nn.TransformerEncoderLayer(512, 8, 2048, 0, batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(layer, 8, nn.LayerNorm(512), enable_nested_tensor=False)

    def forward(self, tokens: Tensor) -> Tensor:
        length = tokens.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length, tokens.device)
        x = self.blocks(self.embed(tokens) + self.position.weight[:length], mask, is_causal=True)
        logits = nn.functional.linear(x, self.embed.weight)
        return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())


def shard_with_fsdp(model: nn.Module) -> nn.Module:
    try:
        from torch.distributed.fsdp import fully_shard
    except ImportError:
        from torch.distributed._composable.fsdp import fully_shard
    layers = next(module for module in model.modules() if isinstance(module, nn.ModuleList))
    for module in (*layers, model):
        fully_shard(module)
    return model


def torch_step(wrapped: nn.Module) -> Step:
    optimizer = torch.optim.AdamW(wrapped.parameters(), fused=True, **SETTINGS)

    def step(tokens: Tensor) -> Tensor:
        loss = wrapped(tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def engine_step(model: nn.Module, library: Any, stage: int, offloads: bool) -> Step:
    zero = {"stage": stage, **({"offload_optimizer": {"device": "cpu"}} if offloads else {})}
    if offloads and stage == 3:
        zero["offload_param"] = {"device": "cpu"}
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "optimizer": {"type": "AdamW", "params": dict(SETTINGS)},
        "gradient_clipping": 0,
        "zero_optimization": zero,
    }
    engine, *_ = library.initialize(model=model, model_parameters=model.parameters(), config=config)

    def step(tokens: Tensor) -> Tensor:
        loss = engine(tokens)
        engine.backward(loss)
        engine.step()
        return loss

    return step


def prepare(name: str, model: nn.Module, stage: int, offloads: bool) -> Step:
    if name == "ddp":
        return torch_step(nn.parallel.DistributedDataParallel(model))
    if name == "fsdp":
        return torch_step(shard_with_fsdp(model))
    library = __import__(name)
    if name == "deepspeed":
        # An optional extension that takes minutes to build; ZeRO's reductions do not use it.
        library.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return engine_step(model, library, stage, offloads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["ddp", "fsdp", "deepspeed", "muster"])
    parser.add_argument("result", type=Path)
    parser.add_argument("--stage", type=int, default=0)
    parser.add_argument("--offload", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=12)
    args = parser.parse_args()
    on_gpu = args.device == "cuda"
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if on_gpu else "gloo")
    step = prepare(args.name, build_model().to(args.device), args.stage, args.offload)

    generator = torch.Generator().manual_seed(dist.get_rank())
    # On a GPU, so few tokens would time little but the launching of kernels.
    shape = (32, 128) if on_gpu else (1, 64)
    tokens = torch.randint(16384, shape, generator=generator).to(args.device)
    times_ms = []
    for _ in range(N_WARM_UP + args.steps):
        start = time.perf_counter()
        loss = step(tokens).item()
        times_ms.append(1e3 * (time.perf_counter() - start))
    host_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    peak = torch.tensor(torch.cuda.max_memory_allocated() if on_gpu else host_peak).to(args.device)
    dist.all_reduce(peak, dist.ReduceOp.MAX)
    if dist.get_rank() == 0:
        median_ms = statistics.median(times_ms[N_WARM_UP:])
        args.result.write_text(
            json.dumps({"ms": median_ms, "mib": peak.item() >> 20, "loss": loss})
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
