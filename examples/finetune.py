"""Fine-tunes a Hugging Face language model on a text file, with ZeRO stage 2.

muster run -n 2 examples/finetune.py --model distilbert/distilgpt2 --text FILE [--output DIR]
"""

import argparse
import codecs
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import muster

try:
    import transformers
except ImportError:
    raise SystemExit("this example needs transformers: pip install transformers") from None


def positive(word: str) -> int:
    if int(word) < 1:
        raise argparse.ArgumentTypeError(f"{word} is not 1 or more")
    return int(word)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--model", required=True, help="a name on the Hugging Face hub, or a folder")
    add("--text", required=True, type=Path, help="the text to learn from")
    add("--output", type=Path, help="a folder to save the tuned model in")
    add("--checkpoints", type=Path, help="a folder to save progress in, and to resume from")
    add("--steps", type=positive, default=30, help="updates (default: %(default)s)")
    add("--length", type=positive, default=128, help="tokens per sample (default: %(default)s)")
    add("--batch", type=positive, default=2, help="samples per rank (default: %(default)s)")
    add("--lr", type=float, default=1e-4, help="the peak learning rate (default: %(default)s)")
    add("--config", help="a ds_config.json, in place of --batch, --lr and this script's own")
    return parser.parse_args()


def configure(args: argparse.Namespace) -> dict[str, Any]:
    schedule = {
        "warmup_min_lr": args.lr / 10,
        "warmup_max_lr": args.lr,
        "warmup_num_steps": args.steps // 10,
        "total_num_steps": args.steps,
    }
    return {
        "train_micro_batch_size_per_gpu": args.batch,
        "optimizer": {"type": "AdamW", "params": {"lr": args.lr, "weight_decay": 0.01}},
        "scheduler": {"type": "WarmupDecayLR", "params": schedule},
        "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}},
        "gradient_clipping": 1.0,
        "steps_per_print": max(args.steps // 10, 1),
    }


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its byte-order mark, with any kind of line ending."""
    try:
        data = path.read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise SystemExit(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise SystemExit(f"{path} is not text at byte {error.start}; save it as UTF-8") from None
    if "\0" in text:
        raise SystemExit(f"{path} holds NUL bytes, so it is not plain text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def load(name: str) -> tuple[Any, Any]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name)
        return transformers.AutoTokenizer.from_pretrained(name), model.float()
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot load the model {name}: {error}") from None


def cut_samples(tokens: list[int], length: int) -> list[Tensor]:
    """The last sample overlaps the one before it, so that no token is left out."""
    length = min(length, len(tokens))
    if length < 2:
        raise SystemExit("a sample needs at least 2 tokens; give more text, or a larger --length")
    starts = [*range(0, len(tokens) - length, length), len(tokens) - length]
    return [torch.tensor(tokens[start : start + length]) for start in starts]


def forever(loader: Iterable[Tensor]) -> Iterator[Tensor]:
    while True:
        yield from loader


def train(
    engine: muster.Engine, batches: Iterator[Tensor], n_steps: int, checkpoints: Path | None
) -> None:
    if checkpoints and engine.load_checkpoint(checkpoints)[0] and engine.global_rank == 0:
        print(f"Resuming after step {engine.global_steps}")
    while engine.global_steps < n_steps and not (checkpoints and engine.should_stop):
        batch = next(batches).to(engine.device)
        engine.backward(engine(batch, labels=batch, use_cache=False).loss)
        engine.step()
        if checkpoints and engine.was_step_applied() and engine.global_steps % 10 == 0:
            engine.save_checkpoint(checkpoints, background=True, keep=2)
    if checkpoints:
        engine.save_checkpoint(checkpoints, keep=2)


def show_sample(model: Any, tokenizer: Any, opening: str, longest: int) -> None:
    prompt = tokenizer(opening, return_tensors="pt")["input_ids"][:, : longest // 2]
    prompt = prompt.to(model.device)
    tokens = model.eval().generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=min(40, longest // 2),
        do_sample=True,
        top_k=20,
    )
    text = tokenizer.decode(tokens[0], skip_special_tokens=True)
    print("\nA sample:\n" + "".join(c for c in text if c.isprintable() or c in "\n\t"))


def main() -> None:
    args = parse_arguments()
    text = read_text(args.text)
    try:
        if args.output:
            args.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SystemExit(f"cannot make the folder {args.output}: {error.strerror}") from None
    tokenizer, model = load(args.model)
    longest = getattr(model.config, "max_position_embeddings", None) or args.length
    samples = cut_samples(tokenizer(text)["input_ids"], min(args.length, longest))

    # Each rank needs dropout of its own.
    torch.manual_seed(int(os.environ.get("RANK", 0)))
    engine, _, loader, _ = muster.initialize(
        model=model.train(), training_data=samples, config=args.config or configure(args)
    )
    train(engine, forever(loader), args.steps, args.checkpoints)

    if engine.global_rank == 0 and engine.global_steps < args.steps:
        print(f"Stopped after step {engine.global_steps}; the same command goes on from there")
    elif engine.global_rank == 0:
        if args.output:
            model.save_pretrained(args.output)
            tokenizer.save_pretrained(args.output)
            print(f"Saved the model in {args.output}")
        show_sample(model, tokenizer, " ".join(text[:500].split()[:6]) or text[:6], longest)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
