"""Pipelines from the folders of transformers, against transformers in one process."""

import functools
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import muster
from muster.pipeline import from_pretrained, weights

transformers = pytest.importorskip("transformers", minversion="5")
safetensors = pytest.importorskip("safetensors.torch")

THOROUGH = bool(os.environ.get("THOROUGH"))
N_WORDS, N_BLOCKS, PAD = 50, 8, 0
COMMON = {"vocab_size": N_WORDS, "hidden_size": 16, "num_hidden_layers": N_BLOCKS}
COMMON |= {"num_attention_heads": 2, "initializer_range": 0.3, "tie_word_embeddings": False}
COMMON |= {"pad_token_id": PAD, "bos_token_id": 1, "eos_token_id": None}
GROUPED = {"intermediate_size": 24, "num_key_value_heads": 1}
TIED = {"tie_word_embeddings": True}
MIXED = ["sliding_attention"] * 3 + ["full_attention"] * 3 + ["sliding_attention", "full_attention"]
WINDOWS = {"use_sliding_window": True, "sliding_window": 4, "layer_types": MIXED}
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
FAMILIES = {
    "llama": ("llama", GROUPED),
    "llama-tied": ("llama", GROUPED | TIED),
    "neox": ("gpt_neox", {"intermediate_size": 24}),
    "gpt2": ("gpt2", TIED | dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)),
    "qwen": ("qwen2", GROUPED | WINDOWS | TIED),
    "mistral": ("mistral", GROUPED | {"sliding_window": 4}),
}
SMALL_HEADS = GROUPED | {"head_dim": 8}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
MORE_FAMILIES = {
    "mixtral": ("mixtral", GROUPED | EXPERTS),
    "bloom": ("bloom", TIED),
    "qwen3": ("qwen3", SMALL_HEADS),
    "qwen3-moe": ("qwen3_moe", GROUPED | EXPERTS | {"moe_intermediate_size": 8}),
    "gemma": ("gemma", SMALL_HEADS | TIED),
    "gemma2": ("gemma2", SMALL_HEADS | TIED | {"sliding_window": 4}),
    "gemma3": ("gemma3_text", SMALL_HEADS | TIED | {"sliding_window": 4}),
    "phi": ("phi", GROUPED),
    "phi3": ("phi3", GROUPED),
    "opt": ("opt", TIED | {"ffn_dim": 24, "word_embed_proj_dim": 8, "init_std": 0.3}),
    "falcon": ("falcon", TIED),
    "gptj": ("gptj", {"rotary_dim": 4}),
    "olmo2": ("olmo2", GROUPED),
    "granite": ("granite", GROUPED | {"logits_scaling": 2.0, "embedding_multiplier": 3.0}),
    "starcoder2": ("starcoder2", GROUPED | TIED | {"sliding_window": 4}),
}
PER_LAYER = {"vocab_size_per_layer_input": N_WORDS, "hidden_size_per_layer_input": 4}
TURNING = {"original_max_position_embeddings": 10, "rope_parameters": LONG_ROPE}
ODD_FAMILIES = {
    "longrope": ("phi3", GROUPED | TURNING),
    "mamba": ("mamba", {"state_size": 4}),
    "per-layer": ("gemma4_text", SMALL_HEADS | PER_LAYER | {"global_head_dim": 8}),
}


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On a busy machine, threads wait far longer for each other than these models compute."""
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(n_threads)


def open_whole(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """folders(family) has a small random model. Llama's is in shards."""

    @functools.cache
    def save(family):
        kind, settings = (FAMILIES | MORE_FAMILIES | ODD_FAMILIES)[family]
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **COMMON | settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for param in model.parameters():
            # Or all norms and biases would be alike, and one could pass for another.
            param.data += 0.1 * torch.randn_like(param)
        folder = tmp_path_factory.mktemp(family)
        model.save_pretrained(folder, max_shard_size="20KB" if family == "llama" else "1GB")
        if family == "gpt2":
            rewrite(folder, lambda s: {k.removeprefix("transformer."): v for k, v in s.items()})
        return folder

    return save


def rewrite(folder, change):
    path = folder / "model.safetensors"
    state = {name: tensor.clone() for name, tensor in safetensors.load_file(path).items()}
    safetensors.save_file(change(state), path, {"format": "pt"})


def make_prompts(seed=0, lengths=(9, 1, 4, 7, 2, 8, 3, 6)):
    shape, longest = (len(lengths), max(lengths)), max(lengths)
    ids = torch.randint(2, N_WORDS, shape, generator=torch.Generator().manual_seed(seed))
    mask = (torch.arange(longest) >= longest - torch.tensor(lengths)[:, None]).long()
    return {"input_ids": ids * mask, "attention_mask": mask}


def answer(model, prompts, **options):
    with torch.no_grad():
        output = model(**prompts)
    logits = getattr(output, "logits", output)[prompts["attention_mask"].bool()]
    return logits, model.generate(**prompts, **{"max_new_tokens": 4} | options)


@functools.cache
def expect(folder):
    model = open_whole(folder)
    return answer(model, make_prompts()), model.state_dict()


def answer_in_stages(folder, loading=None, **options):
    pipe = from_pretrained(folder, **loading or {})
    assert not any(module.training for module in pipe.modules())
    return answer(pipe, make_prompts(), **options), pipe.state_dict()


def assert_answers(results, expected, tolerance=1e-4):
    for (logits, tokens), _ in results:
        assert_close(logits, expected[0], atol=tolerance, rtol=1e-4)
        assert tokens.tolist() == expected[1].tolist()


CASES = [(family, n) for n in (1, 2, 3, 4, 8) for family in FAMILIES]
CASES += [(family, 3) for family in (MORE_FAMILIES if THOROUGH else ("mixtral", "bloom"))]


@pytest.mark.parametrize(("family", "n_ranks"), CASES)
def test_logits_tokens_and_weights(ranks, folders, family, n_ranks):
    expected, state = expect(folders(family))
    results = ranks(n_ranks).run(answer_in_stages, folders(family))
    assert_answers(results, expected)
    shares = [share for _, share in results]
    assert_close({name: t for share in shares for name, t in share.items()}, state, atol=0, rtol=0)
    in_blocks = [name for share in shares for name in share if any(map(str.isdigit, name))]
    assert len(in_blocks) == len(set(in_blocks))
    assert all(name in in_blocks for share in shares[1:-1] for name in share)


@pytest.mark.parametrize(
    ("loading", "options"),
    [
        ({"chunks": 2}, {"micro_batches": 3}),
        ({"attn_implementation": "eager"}, {"micro_batches": 20}),
        ({"stages": 1}, {"use_cache": False}),
        ({"chunks": 3}, {"use_cache": False}),
    ],
)
def test_ways_to_divide(ranks, folders, loading, options):
    results = ranks(2).run(answer_in_stages, folders("qwen"), loading, **options)
    assert_answers(results, expect(folders("qwen"))[0])


@pytest.mark.parametrize(("family", "dtype"), [("llama", torch.bfloat16), ("gpt2", "float16")])
def test_casting_while_loading(ranks, folders, family, dtype):
    expected = answer(open_whole(folders(family), dtype=dtype), make_prompts())
    arguments = folders(family), {"dtype": dtype}
    assert_answers(ranks(3).run(answer_in_stages, *arguments, micro_batches=1), expected, 0.05)


def load_in_pieces(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "_PIECE_BYTES", 28)
        return from_pretrained(folder, dtype=torch.bfloat16).state_dict()


def test_tensors_of_many_pieces(ranks, folders):
    expected = {name: t.bfloat16() for name, t in expect(folders("mixtral"))[1].items()}
    assert_close(ranks(1).run(load_in_pieces, folders("mixtral"))[0], expected, atol=0, rtol=0)


def generate_each(model, cases):
    texts = []
    for options in cases:
        torch.manual_seed(1)
        texts.append(model.generate(**make_prompts() | options).tolist())
    return texts


def generate_in_stages(folder, cases):
    # Tokens are drawn for one micro-batch at a time, so only a lone one draws as transformers does.
    cases = [case | {"micro_batches": 1 if case.get("do_sample") else 4} for case in cases]
    return generate_each(from_pretrained(folder), cases)


def test_options_of_generate(ranks, folders, tmp_path):
    folder = shutil.copytree(folders("mistral"), tmp_path / "model")
    defaults = {"max_new_tokens": 5, "repetition_penalty": 1.5, "top_k": 9, "do_sample": True}
    defaults |= {"pad_token_id": PAD, "decoder_start_token_id": 2}
    (folder / "generation_config.json").write_text(json.dumps(defaults))
    greedy = {"do_sample": False, "top_k": None}
    cases = [
        {"do_sample": True},
        {"do_sample": True, "temperature": 0.7, "top_k": 20, "top_p": 0.8},
        greedy | {"attention_mask": None},
        greedy | {"max_new_tokens": None, "max_length": 11},
        greedy | {"max_new_tokens": 40, "eos_token_id": 7, "no_repeat_ngram_size": 2},
        greedy | {"max_new_tokens": 99, "eos_token_id": list(range(2, 25)), "min_new_tokens": 2},
    ]
    expected = generate_each(open_whole(folder), cases)
    assert len(expected[4][0]) > 9 + 32, "it must outlast a program"
    assert any(text[-1] == PAD for text in expected[4])
    assert len(expected[5][0]) < 9 + 32
    assert ranks(2).run(generate_in_stages, folder, cases) == [expected] * 2


def test_rotary_frequencies_that_change_on_the_way(ranks, folders):
    results = ranks(2).run(answer_in_stages, folders("longrope"), micro_batches=1)
    assert_answers(results, expect(folders("longrope"))[0])


def test_a_cache_of_another_kind(ranks, folders):
    results = ranks(2).run(answer_in_stages, folders("mamba"), use_cache=False)
    assert_answers(results, expect(folders("mamba"))[0], 1e-3)
    for message in ranks(2).run(fail_to_call, folders("mamba"), "generate", pickle.dumps({})):
        assert "not keys and values for each block" in message


N_MICRO_BATCHES, CLIP, LR = 4, 1.0, 0.05


def make_batches(update):
    for index in range(N_MICRO_BATCHES):
        batch = make_prompts(update * N_MICRO_BATCHES + index, (5 + index, 3))
        real = batch["attention_mask"].cumsum(1)
        yield batch | {"labels": batch["input_ids"].masked_fill(real < 2, -100)}


@functools.cache
def train_plainly(folder, n_updates):
    model, losses = open_whole(folder).train(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=LR, momentum=0.9)
    for update in range(n_updates):
        loss = sum(model(**batch).loss for batch in make_batches(update)) / N_MICRO_BATCHES
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        optimizer.step()
        losses.append(loss.item())
    return losses, model.eval()


def start(folder, schedule="1f1b", recomputes=False, settings=None, **loading):
    pipe = from_pretrained(folder, **loading)
    if recomputes:
        pipe.gradient_checkpointing_enable()
    config = {
        "train_batch_size": 2 * N_MICRO_BATCHES,
        "train_micro_batch_size_per_gpu": 2,
        "gradient_clipping": CLIP,
        "optimizer": {"type": "SGD", "params": {"lr": LR, "momentum": 0.9}},
        "zero_optimization": {"stage": 1},
        "pipeline": {"schedule": schedule},
    }
    return muster.initialize(model=pipe, config=config | (settings or {}))[0]


def feed(engine, update):
    rank, count = engine.grid.get_data_parallel_rank(), engine.grid.get_data_parallel_world_size()
    return iter(list(make_batches(update))[rank::count])


def train(folder, updates, load=None, save=None, **options):
    engine, calls = start(folder, **options), []
    if load:
        engine.load_checkpoint(load)
    norm = next(m for n, m in engine.module.named_modules() if n.endswith(("_layernorm", "ln_1")))
    norm.register_forward_pre_hook(lambda *_: calls.append(None))
    losses = [engine.train_batch(feed(engine, update)).item() for update in updates]
    n_passes = len(calls) / len(updates) / engine.micro_batches
    assert n_passes == 1 + options.get("recomputes", False)
    if save:
        engine.save_checkpoint(save)
    after = engine.eval_batch(feed(engine, updates.stop)).item()
    tokens = engine.module.generate(**make_prompts(), max_new_tokens=2)
    return [*losses, after], engine.module.state_dict(), tokens


def assert_trained(results, folder, updates):
    losses = train_plainly(folder, updates.stop + 1)[0][updates.start :]
    model = train_plainly(folder, updates.stop)[1]
    state, text = model.state_dict(), model.generate(**make_prompts(), max_new_tokens=2)
    for found, share, tokens in results:
        assert_close(found, losses, atol=1e-4, rtol=0)
        assert_close(dict(share), {k: state[k] for k in share}, atol=1e-4, rtol=0)
        assert tokens.tolist() == text.tolist()


@pytest.mark.parametrize(
    ("family", "n_ranks", "options"),
    [
        ("llama-tied", 1, {"chunks": 2, "recomputes": True}),
        ("llama-tied", 2, {"schedule": "gpipe"}),
        ("llama-tied", 4, {"schedule": "zero-bubble", "stages": 2, "recomputes": True}),
        ("gpt2", 3, {"schedule": "zero-bubble"}),
        ("gpt2", 2, {"schedule": "interleaved", "chunks": 2, "recomputes": True}),
        ("qwen", 4, {"schedule": "interleaved", "chunks": 2}),
        ("neox", 3, {"recomputes": True}),
        ("mistral", 4, {"stages": 2}),
    ],
)
def test_training(ranks, folders, family, n_ranks, options):
    results = ranks(n_ranks).run(train, folders(family), range(2), **options)
    assert_trained(results, folders(family), range(2))


@pytest.mark.parametrize(("family", "precision"), [("llama-tied", "bf16"), ("gpt2", "fp16")])
def test_the_engine_casts(ranks, folders, family, precision):
    settings = {precision: {"enabled": True} | ({"loss_scale": 8} if precision == "fp16" else {})}
    for losses, share, _ in ranks(3).run(train, folders(family), range(2), settings=settings):
        assert_close(losses, train_plainly(folders(family), 3)[0], atol=0.1, rtol=0)
        assert {tensor.element_size() for tensor in share.values()} == {2}


def resume_plainly(folder, checkpoints):
    model = open_whole(folder)
    config = {"train_batch_size": 1, "optimizer": {"type": "SGD", "params": {"momentum": 0.9}}}
    muster.initialize(model=model, config=config)[0].load_checkpoint(checkpoints)
    return model.state_dict()


@pytest.mark.parametrize("family", ["llama-tied", "neox"])
def test_resuming_on_other_stages_and_exporting(ranks, folders, family, tmp_path):
    folder, saved, exported = folders(family), tmp_path / "saved", tmp_path / "exported"
    ranks(3).run(train, folder, range(1), save=saved)
    assert_trained(ranks(2).run(train, folder, range(1, 2), load=saved), folder, range(1, 2))
    model = train_plainly(folder, 1)[1]
    (state,) = ranks(1).run(resume_plainly, folder, saved)
    assert_close(state, model.state_dict(), atol=1e-4, rtol=0)
    subprocess.run(["muster", "checkpoint", "export", saved, exported], check=True)
    assert_close(open_whole(exported).state_dict(), state, atol=0, rtol=0)
    results = ranks(2).run(answer_in_stages, exported)
    assert_answers(results, answer(model, make_prompts()), 1e-3)


def catch(function, *args, **kwargs):
    with pytest.raises(muster.Error) as caught:
        function(*args, **kwargs)
    return str(caught.value)


def of_this_rank(options):
    return options[dist.get_rank()] if isinstance(options, list) else options


def fail_to_load(folder, options):
    return catch(from_pretrained, **{"name_or_folder": folder} | of_this_rank(options))


def configure(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def drop(name):
    return lambda folder: rewrite(folder, lambda s: {k: v for k, v in s.items() if name not in k})


def quantise(state):
    return {name: t.to(torch.int8) if "7.mlp" in name else t for name, t in state.items()}


@pytest.mark.parametrize(
    ("family", "damage", "options", "words"),
    [
        ("llama", None, {"chunks": 5}, "the model has only 8"),
        ("llama", None, {"stages": 3}, "2 ranks do not divide into 3 stages"),
        ("llama", None, {"dtype": torch.int8}, "dtype is torch.int8"),
        ("llama", None, [{}, {"dtype": "bfloat16"}], "the model's 'dtype'"),
        ("llama", None, [{}, {"name_or_folder": "/no/such"}], "'/no/such' is neither a folder"),
        ("llama", lambda f: (f / "config.json").unlink(), {}, "has no config.json"),
        ("llama", lambda f: max(f.glob("*.safetensors")).unlink(), {}, "finish the download"),
        ("llama", lambda f: configure(f, is_encoder_decoder=True), {}, "encoder-decoder"),
        ("llama", lambda f: configure(f, quantization_config={"bits": 4}), {}, "is quantised"),
        ("llama", lambda f: configure(f, intermediate_size=8), {}, "config.json makes it [8, 16]"),
        ("llama", lambda f: configure(f, **TIED), {}, "but they differ in the files"),
        ("qwen", drop("layers.6.mlp.up"), {}, "lack the weight 'model.layers.6.mlp.up_proj"),
        ("qwen", lambda f: rewrite(f, quantise), {}, "is quantised, as I8"),
        ("qwen", lambda f: os.truncate(f / "model.safetensors", 20000), {}, "is cut short"),
        ("qwen", lambda f: (f / "model.safetensors").rename(f / "a.bin"), {}, "torch's own format"),
        ("mixtral", drop("7.block_sparse_moe.experts.1.w3"), {}, "2 of the 3 weights like"),
        ("per-layer", None, {}, "as per-layer inputs do"),
    ],
)
def test_what_cannot_be_loaded(ranks, folders, tmp_path, family, damage, options, words):
    folder = shutil.copytree(folders(family), tmp_path / "model")
    if damage:
        damage(folder)
    for message in ranks(2).run(fail_to_load, folder, options):
        assert words in message
        assert "--params" not in message


def alter(model, habit):
    """Gives the body of a Llama a habit that some other family has."""
    layers = model.layers
    if habit == "two lists":
        model.more = torch.nn.ModuleList(torch.nn.Identity() for _ in layers)
    if habit == "shared weights":
        layers[5].mlp = layers[1].mlp

    def forward(input_ids, **_):
        hidden = total = model.embed_tokens(input_ids)
        other = {} if habit == "shared state" else None
        for layer in [*layers] * (2 if habit == "loops" else 1):
            hidden = layer(hidden, other=other)
            if habit == "second stream":
                hidden, other = hidden
            if habit == "changes":
                hidden += 1
            total = total + hidden if habit == "sums" else hidden
        return transformers.modeling_outputs.BaseModelOutputWithPast(model.norm(total))

    model.forward = forward


def fail_with_habit(folder, habit):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transformers.LlamaModel, "post_init", lambda model: alter(model, habit))
        return catch(from_pretrained, folder)


@pytest.mark.parametrize(
    ("habit", "words"),
    [
        ("two lists", "one list of blocks, and has model.layers, model.more"),
        ("shared weights", "block 1 and block 5 share model.layers.1.mlp"),
        ("shared state", "argument other of block 0 is a dict"),
        ("loops", "each of its blocks once"),
        ("second stream", "argument other of block 1 comes from weights or from another block"),
        ("changes", "changes the hidden state between its blocks"),
        ("sums", "take more from its blocks than the last one's result"),
    ],
)
def test_what_cannot_be_split(ranks, folders, habit, words):
    for message in ranks(2).run(fail_with_habit, folders("llama"), habit):
        assert "LlamaForCausalLM cannot be split" in message
        assert words in message


def fail_to_call(folder, method, options):
    pipe = from_pretrained(folder)
    message = catch(getattr(pipe, method), **make_prompts() | of_this_rank(pickle.loads(options)))
    assert pipe(**make_prompts()).isfinite().all()
    return message


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("forward", [{}, make_prompts(1)], "the same prompts"),
        ("forward", {"labels": torch.ones(8, 9)}, "takes no labels"),
        ("forward", {"input_ids": torch.full((8, 9), N_WORDS)}, "the tokens are 0 to 49"),
        ("forward", {"attention_mask": torch.ones(8, 3)}, "attention_mask is [8, 3]"),
        ("forward", {"position_ids": torch.full((1, 9), 5000)}, "IndexError"),
        ("generate", [{}, make_prompts(1)], "input_ids"),
        ("generate", [{"max_new_tokens": 2}, {"max_new_tokens": 3}], "the same prompts"),
        ("generate", [{}, {"input_ids": "Hello"}], "input_ids is a str"),
        ("generate", {"num_beams": 2}, "does not support num_beams=2"),
        ("generate", {"return_dict_in_generate": True}, "return_dict_in_generate=True"),
        ("generate", {"streamer": "any"}, "no option streamer"),
        ("generate", {"max_length": 9}, "have 9 tokens already"),
        ("generate", {"micro_batches": 0}, "micro_batches is 0"),
        ("generate", {"attention_mask": make_prompts()["attention_mask"].flip(1)}, "on the left"),
    ],
)
def test_bad_calls(ranks, folders, method, options, words):
    # Pickled here, or tensors would travel as shared memory, which the ranks cannot take.
    for message in ranks(2).run(fail_to_call, folders("gpt2"), method, pickle.dumps(options)):
        assert words in message


def fail_to_train(folder):
    engine = start(folder)
    messages = [
        catch(engine.train_batch, batches)
        for batches in (
            make_batches(dist.get_rank()),
            iter([make_prompts()] * N_MICRO_BATCHES),
            iter([(1, 2)] * N_MICRO_BATCHES),
        )
    ]
    engine.module.config.output_router_logits = True
    return [*messages, catch(engine.train_batch, make_batches(0))]


def test_bad_batches(ranks, folders):
    expected = "differ from those of the stage", "needs labels", "must be a dict", "the routers"
    for messages in ranks(2).run(fail_to_train, folders("mixtral")):
        for words, message in zip(expected, messages, strict=True):
            assert words in message


def test_importing_muster_leaves_transformers_alone():
    script = "import sys, muster; sys.exit('transformers' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


REAL = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
STORY = "The old lighthouse keeper climbed the stairs every night and"


def answer_alone(name, lists):
    prompts = {key: torch.tensor(rows) for key, rows in lists.items()}
    return answer(from_pretrained(name, dtype=torch.float32), prompts), None


@pytest.mark.skipif(not THOROUGH, reason="it takes real weights from the hub")
@pytest.mark.parametrize("name", REAL)
def test_real_weights(ranks, name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    texts = [" ".join(STORY.split()[:count]) for count in range(2, 10)]
    prompts = dict(tokenizer(texts, padding=True, return_tensors="pt"))
    lists = {key: rows.tolist() for key, rows in prompts.items()}
    expected = answer(open_whole(name, dtype=torch.float32), prompts)
    for n_ranks in (1, 2, 3, 4, 8):
        assert_answers(ranks(n_ranks).run(answer_alone, name, lists), expected, 1e-3)


@pytest.mark.skipif(not THOROUGH, reason="it takes real weights from the hub")
def test_the_example():
    script = Path(__file__).parents[2] / "examples/generate.py"
    command = ["muster", "run", "-n", "2", script, "--model", REAL[1], "--dtype", "fp32"]
    printed = subprocess.check_output([*command, "--tokens", "3", "The capital of France is"])
    assert b"The capital of France is Paris" in printed
