"""Completes prompts with a Hugging Face language model that is split over the ranks.

muster run -n 4 examples/generate.py --model HuggingFaceTB/SmolLM2-135M-Instruct [PROMPT ...]
"""

import argparse

import torch
import torch.distributed as dist

import muster

try:
    import transformers
except ImportError:
    raise SystemExit("this example needs transformers: pip install transformers") from None

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PROMPTS = [
    "The capital of France is",
    "To make good bread, you need",
    "A pipeline is",
    "Once upon a time, in a town by the sea,",
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("prompts", nargs="*", default=PROMPTS, metavar="PROMPT", help="texts to complete")
    add("--model", required=True, help="a name on the Hugging Face hub, or a folder")
    add("--dtype", choices=DTYPES, help="of the weights (default: the model's own)")
    add("--tokens", type=int, default=20, help="the most new tokens (default: %(default)s)")
    add("--temperature", type=float, default=0, help="above 0, it samples (default: greedy)")
    add("--seed", type=int, default=0, help="for sampling (default: %(default)s)")
    return parser.parse_args()


def printable(text: str) -> str:
    """A model can write a terminal's control codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def main(args: argparse.Namespace) -> None:
    pipe = muster.pipeline.from_pretrained(args.model, dtype=DTYPES.get(args.dtype))
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    prompts = tokenizer(args.prompts, padding=True, return_tensors="pt")
    sampling = {"temperature": args.temperature} if args.temperature else {}
    torch.manual_seed(args.seed)
    tokens = pipe.generate(
        prompts["input_ids"],
        prompts["attention_mask"],
        max_new_tokens=args.tokens,
        pad_token_id=tokenizer.pad_token_id,
        do_sample=bool(sampling),
        **sampling,
    )
    if dist.get_rank() == 0:
        for text in tokenizer.batch_decode(tokens, skip_special_tokens=True):
            print(printable(text))


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except muster.Error as error:
        raise SystemExit(f"generate.py: {error}") from None
