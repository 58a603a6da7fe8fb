"""How far a rank's memory grows in muster.pipeline.from_pretrained, against its own weights.

What is measured is the peak of resident memory, which counts mapped files, above where it was
before the call. Each rank has first loaded a tiny model of the same family, so that the code of
transformers is not counted.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from plan import run
from table import print_table, verdict

FACTOR, SLACK_MIB = 1.2, 150
WIDE = {"hidden_size": 1024, "vocab_size": 65536, "intermediate_size": 2816}
TINY = {"hidden_size": 16, "vocab_size": 16, "intermediate_size": 16}
MODELS: dict[str, dict[str, Any]] = {
    "llama": {"num_hidden_layers": 16, "tie_word_embeddings": True},
    "mixtral": {"num_hidden_layers": 4, "num_local_experts": 8},
}


def save(family: str, sizes: dict[str, int], folder: Path) -> None:
    heads = {"num_attention_heads": 8, "num_key_value_heads": 8}
    config = transformers.AutoConfig.for_model(family, **MODELS[family], **sizes, **heads)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.to_empty(device="cpu").tie_weights()
    for param in model.parameters():
        param.data.fill_(0.01)
    model.save_pretrained(folder, max_shard_size="300MB")


def judge(family: str, figures: dict[str, Any]) -> list[object]:
    own, growth = figures["own_bytes"] / 2**20, figures["growth_bytes"] / 2**20
    limit = FACTOR * own + SLACK_MIB
    sizes = (f"{size:.0f}" for size in (own, growth, limit))
    return [family, figures["dtype"], figures["rank"], *sizes, verdict(growth <= limit)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=3, choices=range(1, 5))
    parser.add_argument("--folder", default=".", help="on a disk, for the models")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    rows = []
    for family in MODELS:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            save(family, TINY, Path(folder, "tiny"))
            save(family, WIDE, Path(folder, "wide"))
            script = Path(__file__).with_name("loading_rank.py")
            run("muster", "run", "-n", args.ranks, script, folder)
            measured = json.loads(Path(folder, "measured.json").read_text())
        rows += [judge(family, figures) for figures in measured]
    header = ["Model", "Loaded as", "Rank", "Own weights", "Growth", "Limit"]
    title = f"Memory while loading files in bf16, in MiB, {args.ranks} ranks on cpu"
    print_table(title, [*header, f"Within {FACTOR}x + {SLACK_MIB} MiB"], rows)


if __name__ == "__main__":
    main()
