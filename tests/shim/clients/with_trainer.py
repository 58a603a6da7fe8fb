"""Hugging Face's Trainer."""

from clients import tiny


def make_arguments(folder, config, n_updates, **options):
    from transformers import TrainingArguments

    return TrainingArguments(
        output_dir=str(folder),
        deepspeed=config,
        max_steps=n_updates,
        per_device_train_batch_size=tiny.MICRO_BATCH,
        per_device_eval_batch_size=tiny.MICRO_BATCH,
        gradient_accumulation_steps=tiny.count_micro_steps(),
        learning_rate=tiny.LR,
        weight_decay=tiny.DECAY,
        max_grad_norm=tiny.CLIP,
        warmup_steps=tiny.N_WARMUP_STEPS,
        train_sampling_strategy="sequential",
        logging_steps=1,
        save_steps=n_updates // 2,
        report_to=[],
        dataloader_pin_memory=False,
        **options,
    )


def make_trainer(start, arguments, lora=False):
    from transformers import Trainer

    model = tiny.load_model(start)
    return Trainer(
        model=tiny.add_lora(model) if lora else model,
        args=arguments,
        train_dataset=tiny.as_dataset(tiny.make_samples(arguments.max_steps)),
        eval_dataset=tiny.as_dataset(tiny.make_samples(1)),
    )


def _watch_rates(trainer):
    """The rate in Trainer's log is already that of the next update."""
    from transformers import TrainerCallback

    rates = []

    class Watcher(TrainerCallback):
        def on_step_begin(self, *_, **__):
            rates.append(trainer.optimizer.param_groups[0]["lr"])

    trainer.add_callback(Watcher)
    return rates


def train(start, folder, config, n_updates, resume=None, lora=False, **options):
    """Leaves a checkpoint from halfway, and the model in `final`."""
    try:
        trainer = make_trainer(start, make_arguments(folder, config, n_updates, **options), lora)
        rates = _watch_rates(trainer)
        trainer.train(resume_from_checkpoint=resume and str(resume))
        logs = [log for log in trainer.state.log_history if "loss" in log]
        logs = logs[n_updates // 2 :] if resume else logs
        record = tiny.Record(*([log[key] for log in logs] for key in ("loss", "grad_norm")), rates)
        record.eval_loss = trainer.evaluate()["eval_loss"]
        trainer.save_model(f"{folder}/final")
        return record
    finally:
        tiny.forget_accelerate()


def only_evaluate(start, folder, config):
    try:
        return make_trainer(start, make_arguments(folder, config, 2)).evaluate()["eval_loss"]
    finally:
        tiny.forget_accelerate()
