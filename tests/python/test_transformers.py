"""Stage 3 and each offload on models from transformers, against one process of plain PyTorch."""

import contextlib
import os

import pytest
import torch
import torch.distributed as dist

import muster
from muster.zero.portion import is_absent
from support.double import Double
from support.driving import ADAMW, N_RANKS, RANK, configure, gathered

pytest.importorskip("transformers")

FAMILIES = ("gpt2", "gpt_neox", "llama")


def build(family):
    import transformers

    sizes = {"vocab_size": 61, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    own = {
        "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
        "gpt_neox": {"intermediate_size": 48},
        "llama": {"intermediate_size": 48, "num_key_value_heads": 1},
    }
    tokens = {"bos_token_id": 0, "eos_token_id": None, "max_position_embeddings": 16}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes, **tokens, **own[family])
    return transformers.AutoModelForCausalLM.from_config(config)


def train_plainly(model, batches):
    optimizer, losses = torch.optim.AdamW(model.parameters(), **ADAMW), []
    for batch in batches.flatten(1, 2):
        losses.append(model(batch, labels=batch).loss)
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
    return torch.stack(losses).detach()


def follow(family, offload, reentrant, backend):
    batches = torch.randint(61, (4, N_RANKS, 2, 7), generator=torch.Generator().manual_seed(1))
    plain, prompt = build(family), batches[0, RANK]
    expected = train_plainly(plain, batches)
    tokens = plain.eval().generate(prompt, max_new_tokens=4, do_sample=False)

    config = configure(3, offload, n_steps=1, zero={"reduce_bucket_size": 4000})
    with Double(backend).installed() if backend else contextlib.nullcontext():
        with muster.zero.Init(config=config):
            model = build(family)
        if reentrant is not None:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        engine, losses = muster.initialize(model=model, config=config)[0], []
        for batch in batches[:, RANK]:
            losses.append(engine(batch, labels=batch).loss)
            engine.backward(losses[-1])
            engine.step()
        found = gathered(torch.stack(losses).detach()).mean(0)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
        assert torch.equal(
            engine.eval().generate(prompt, max_new_tokens=4, do_sample=False), tokens
        )
        with muster.zero.GatheredParameters(model.parameters()):
            torch.testing.assert_close(model.state_dict(), plain.state_dict(), atol=1e-4, rtol=0)


WAYS = [
    (False, None, None),
    (False, True, None),
    ("disk", False, None),
    # On a CPU, offload to the host changes nothing.
    ("params+cpu", None, "nccl"),
]
# Any two of a family, a way and a number of ranks meet. With THOROUGH set, all three do.
RUNS = [
    (n_ranks, family, *way)
    for n_ranks in (1, 2, 3)
    for i, family in enumerate(FAMILIES)
    for j, way in enumerate(WAYS)
    if (i + j - n_ranks) % 3 == 0 or os.environ.get("THOROUGH")
]


@pytest.mark.parametrize(("n_ranks", "family", "offload", "reentrant", "backend"), RUNS)
def test_follows_plain_pytorch(ranks, n_ranks, family, offload, reentrant, backend):
    ranks(n_ranks).run(follow, family, offload, reentrant, backend)


def load_sharded(folder):
    import transformers

    plain = build("llama")
    if RANK == 0:
        plain.bfloat16().save_pretrained(folder)
    dist.barrier()
    with muster.zero.Init(config=configure(3)):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder).float()
    assert all(is_absent(param) for param in model.parameters() if param.dim() > 1)
    with muster.zero.GatheredParameters(model.parameters()):
        expected = plain.bfloat16().float().state_dict()
        torch.testing.assert_close(model.state_dict(), expected, atol=0, rtol=0)


def test_from_pretrained_loads_sharded(ranks, tmp_path):
    ranks(2).run(load_sharded, tmp_path)
