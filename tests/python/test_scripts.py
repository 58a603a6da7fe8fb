"""Whole scripts, started as users start them."""

import codecs
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
TEXT = "Où est la gare? The ranks muster at dawn, and the losses fall by noon.\n" * 40

LONE_SCRIPT = """
import torch, muster
model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.ones_(model.weight)
engine, *_ = muster.initialize(model=model, config="ds_config.json")
engine.backward(engine(torch.ones(1)))
engine.step()
torch.distributed.barrier()
print("weight", model.weight.item(), engine.global_rank, engine.local_rank, engine.device)
"""

# Runs an example, in which rank 1 alone gets a SIGTERM in its 12th update.
INTERRUPTED = """
import os, runpy, signal, sys, muster
step = muster.Engine.step
def interrupted_step(engine):
    if (engine.global_rank, engine.global_steps) == (1, 11):
        os.kill(os.getpid(), signal.SIGTERM)
    step(engine)
muster.Engine.step = interrupted_step
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""

HEEDLESS_SCRIPT = """
import multiprocessing, os, signal, time, torch, muster
config = {"train_batch_size": 1, "optimizer": {"type": "sgd", "params": {"lr": 0.1}}}
engine, *_ = muster.initialize(model=torch.nn.Linear(1, 1), config=config)
os.setpgid(0, 0)
multiprocessing.set_start_method("fork")
loader = torch.utils.data.DataLoader(torch.ones(8, 1), num_workers=1)
for batch in loader:
    os.killpg(0, signal.SIGUSR1)
    engine.backward(engine(batch))
    engine.step()
child = multiprocessing.Process(target=time.sleep, args=(200,))
child.start(); child.terminate(); child.join()
os.kill(os.getpid(), signal.SIGTERM)
print("steps", engine.global_steps, "child", child.exitcode, flush=True)
time.sleep(200)
"""


def run(*command, cwd=None, **variables):
    environment = {**os.environ, "PYTHON_EXEC": sys.executable, "HF_HUB_OFFLINE": "1", **variables}
    environment["GLOO_SOCKET_IFNAME"] = "lo"
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300
    )


def losses(job):
    assert job.returncode == 0, job.stderr
    return [float(loss) for loss in re.findall(r"\bstep \d+ +loss (\S+)", job.stdout)]


@pytest.mark.core
def test_one_process_needs_no_launcher(tmp_path):
    config = """// As Notepad saves it.
    { train_batch_size: 1, "zero_optimization": {"stage": 2,}, "gradient_clipping": "0.5",
      "optimizer": {"type": "sgd", "params": {"lr": 5e-1}}, "colour": "red" }"""
    (tmp_path / "ds_config.json").write_text(config, encoding="utf-16", newline="\r\n")
    job = run(sys.executable, "-c", LONE_SCRIPT, cwd=tmp_path, SLURM_STEP_NUM_TASKS="4")
    assert job.returncode == 0, job.stderr
    assert re.search(r"^weight 0.7500\d* 0 0 cpu$", job.stdout, re.MULTILINE)
    assert re.search(r"warning: ds_config.json:3:\d+: .*colour", job.stderr)
    assert "4 tasks were started without RANK" in job.stderr


def test_a_script_that_never_reads_should_stop_dies_of_sigterm_alone():
    job = run(sys.executable, "-c", HEEDLESS_SCRIPT)
    assert job.stdout.endswith("steps 8 child -15\n"), job.stderr
    assert job.returncode == -signal.SIGTERM


@pytest.mark.skipif(not os.environ.get("THOROUGH"), reason="slow; THOROUGH=1 runs it")
def test_the_demo_learns_and_goes_on_after_a_sigterm_as_if_unbroken(tmp_path):
    start, demo = ["muster", "run", "-n", "2"], [EXAMPLES / "demo.py", "--steps", "36"]
    job = run(*start, *demo)
    found = losses(job)
    assert len(found) == 12
    assert found[-1] < found[0] - 1
    assert len(job.stdout.partition("A sample:\n")[2]) > 300

    (tmp_path / "interrupted.py").write_text(INTERRUPTED)
    demo += ["--checkpoints", tmp_path / "saved"]
    first, second = run(*start, tmp_path / "interrupted.py", *demo), run(*start, *demo)
    assert "Stopped after step 12;" in first.stdout
    assert losses(first) + losses(second) == found
    assert second.stdout.partition("A sample:\n")[2] == job.stdout.partition("A sample:\n")[2]


@pytest.fixture
def small_gpt2(tmp_path):
    """A folder as from_pretrained wants it, made without the network."""
    import tokenizers
    import torch
    import transformers

    words = tokenizers.ByteLevelBPETokenizer()
    words.train_from_iterator([TEXT], vocab_size=300, show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words._tokenizer)
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 2, "n_positions": 48, "vocab_size": 300}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    for part in (tokenizer, transformers.GPT2LMHeadModel(config)):
        part.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_finetuning_saves_a_model_that_knows_the_text(small_gpt2, tmp_path):
    import transformers

    text, tuned = tmp_path / "my text.txt", tmp_path / "tuned"
    text.write_bytes(codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode())
    arguments = ["--model", small_gpt2, "--text", text, "--output", tuned, "--lr", "1e-2"]
    arguments += ["--checkpoints", tmp_path / "saved"]
    job = run("muster", "run", "-n", "2", EXAMPLES / "finetune.py", *arguments)
    found = losses(job)
    assert (tmp_path / "saved/latest").read_text().strip() == "global_step30"
    assert "ZeRO stage 2" in job.stdout
    assert "AdamW on muster's kernels" in job.stdout
    tokens = transformers.AutoTokenizer.from_pretrained(tuned)(TEXT, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(tuned)
    assert model(tokens[:, :48], labels=tokens[:, :48]).loss < found[0] - 2
