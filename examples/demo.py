"""Trains a small GPT on the characters of muster's own manual, and lets it write.

muster run -n 2 examples/demo.py [--text FILE] [--steps N] [--checkpoints DIR]
"""

import argparse
import os
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import muster

LENGTH, WIDTH, N_HEADS, N_BLOCKS = 64, 128, 4, 2
ROOT = Path(__file__).resolve().parent.parent


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project(x).unflatten(-1, (3, N_HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Gpt(nn.Module):
    def __init__(self, n_characters: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(n_characters, WIDTH)
        self.position = nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(N_BLOCKS)), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, n_characters, bias=False)
        self.head.weight = self.embed.weight
        for table in (self.embed, self.position):
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens) + self.position.weight[: tokens.shape[1]]
        return self.head(self.blocks(x))


@torch.no_grad()
def continue_text(model: nn.Module, tokens: Tensor, n_more: int) -> Tensor:
    for _ in range(n_more):
        logits = model(tokens[None, -LENGTH:])[0, -1]
        tokens = torch.cat([tokens, torch.multinomial((logits / 0.6).softmax(0), 1)])
    return tokens


def read_text(paths: list[Path]) -> str:
    try:
        text = "\n".join(path.read_text("utf-8-sig", errors="replace") for path in paths)
    except OSError as error:
        raise SystemExit(f"cannot read {error.filename}: {error.strerror}") from None
    # Tables and code would teach it little but punctuation.
    prose = [line for line in text.splitlines() if not line.startswith(("|", "```", "    "))]
    text = "".join(filter(str.isprintable, " ".join(" ".join(prose).split())))
    if len(text) <= LENGTH:
        raise SystemExit(f"the text has {len(text)} characters; it needs more than {LENGTH}")
    return text


def configure(n_steps: int, steps_per_print: int | None) -> dict[str, object]:
    schedule = {"warmup_num_steps": n_steps // 10, "total_num_steps": n_steps, "cos_min_ratio": 0.1}
    return {
        "train_micro_batch_size_per_gpu": 12,
        "optimizer": {"type": "AdamW", "params": {"lr": 4e-3, "betas": [0.9, 0.95]}},
        "scheduler": {"type": "WarmupCosineLR", "params": schedule},
        "zero_optimization": {"stage": 2},
        "gradient_clipping": 1.0,
        "steps_per_print": steps_per_print or max(n_steps // 12, 1),
    }


def train(engine: muster.Engine, windows: Tensor, n_steps: int, checkpoints: Path | None) -> None:
    # A checkpoint holds the random state, so the batches go on as they would have.
    if checkpoints and engine.load_checkpoint(checkpoints)[0] and engine.global_rank == 0:
        print(f"Resuming after step {engine.global_steps}")
    while engine.global_steps < n_steps and not (checkpoints and engine.should_stop):
        chosen = torch.randint(len(windows), (engine.train_micro_batch_size_per_gpu(),))
        batch = windows[chosen].to(engine.device)
        loss = functional.cross_entropy(engine(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        engine.backward(loss)
        engine.step()
        if checkpoints and engine.global_steps % 200 == 0:
            engine.save_checkpoint(checkpoints, background=True, keep=2)
    if checkpoints:
        engine.save_checkpoint(checkpoints, keep=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn from instead")
    parser.add_argument("--steps", type=int, default=900)
    parser.add_argument("--print-every", type=int, metavar="STEPS")
    parser.add_argument("--checkpoints", type=Path, help="a folder to save in, and to resume from")
    args = parser.parse_args()
    manual = [*sorted(ROOT.glob("docs/*.md")), ROOT / "README.md"]
    text = read_text([args.text] if args.text else manual)
    alphabet = {character: index for index, character in enumerate(sorted(set(text)))}
    tokens = torch.tensor([alphabet[character] for character in text])
    windows = tokens.unfold(0, LENGTH + 1, 1)

    # NCCL needs a GPU for each rank. The demo should run anywhere, so with fewer it shares them.
    if 0 < torch.cuda.device_count() < int(os.environ.get("LOCAL_WORLD_SIZE", 1)):
        torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)
    config = configure(args.steps, args.print_every)
    engine, *_ = muster.initialize(model=Gpt(len(alphabet)), config=config)
    torch.manual_seed(engine.global_rank)
    train(engine, windows, args.steps, args.checkpoints)

    if engine.global_rank == 0 and engine.global_steps < args.steps:
        print(f"Stopped after step {engine.global_steps}; the same command goes on from there")
    elif engine.global_rank == 0:
        written = continue_text(engine, tokens[:8].to(engine.device), 300)
        characters = list(alphabet)
        print("\nA sample:\n" + "".join(characters[index] for index in written.tolist()))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
