"""A Trainer script that says when it has made its first update. It knows nothing of muster."""

import argparse
import os

import torch
import transformers


class Announcer(transformers.TrainerCallback):
    def on_step_end(self, *_: object, **__: object) -> None:
        os.write(1, b"\nfirst-update\n")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("--deepspeed")
    parser.add_argument("--local_rank")
    options = parser.parse_args()
    arguments = transformers.TrainingArguments(
        options.folder,
        deepspeed=options.deepspeed,
        use_cpu=True,
        max_steps=1,
        per_device_train_batch_size=2,
        save_strategy="no",
        report_to=[],
    )
    config = transformers.GPT2Config(vocab_size=1024, n_embd=128, n_layer=4, n_head=4)
    transformers.Trainer(
        transformers.GPT2LMHeadModel(config),
        arguments,
        train_dataset=[{"input_ids": x, "labels": x} for x in torch.randint(1024, (16, 64))],
        callbacks=[Announcer()],
    ).train()


if __name__ == "__main__":
    main()
