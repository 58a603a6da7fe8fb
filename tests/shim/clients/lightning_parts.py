"""A LightningModule in OpenFold's manner, and a strategy that puts up with CPUs."""

import deepspeed
import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy
from torch import nn

from clients import tiny
from clients.with_lightning import N_MICRO_STEPS

# DeepSpeed's own checkpoint() makes a stream, and on CPUs it has None for that class.
CAN_RECOMPUTE = getattr(deepspeed.get_accelerator(), "Stream", True) is not None


class OnCpus(DeepSpeedStrategy):
    """Lightning checks that the accelerator is CUDA, and that each device has a GPU's index."""

    def setup_environment(self):
        DDPStrategy.setup_environment(self)

    def setup_distributed(self):
        self.set_world_ranks()
        self._init_deepspeed_distributed()

    @property
    def root_device(self):
        return torch.device("cpu", 0)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(tiny.VOCABULARY, 32)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(32, 32), nn.Tanh()) for _ in range(2))
        self.head = nn.Linear(32, tiny.VOCABULARY)

    def forward(self, tokens):
        x = self.embed(tokens[:, :-1])
        for block in self.blocks:
            recomputes = self.training and CAN_RECOMPUTE and deepspeed.checkpointing.is_configured()
            x = x + (deepspeed.checkpointing.checkpoint(block, x) if recomputes else block(x))
        logits = self.head(x).float()
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


class Module(lightning.LightningModule):
    def __init__(self, lr, builds_late):
        super().__init__()
        self.save_hyperparameters()
        self.record, self.network, self._loss_sum = tiny.Record(), None, 0
        if not builds_late:
            self._build()

    def _build(self):
        if self.network is None:
            torch.manual_seed(0)
            self.network = Network()

    def _mean(self, loss):
        return self.all_gather(loss.detach()).mean().item()

    def training_step(self, batch):
        loss = self.network(batch)
        self._loss_sum += self._mean(loss) / N_MICRO_STEPS
        self._rate = self.optimizers().param_groups[0]["lr"]
        return loss

    def on_train_batch_end(self, outputs, batch, batch_idx):
        if (batch_idx + 1) % N_MICRO_STEPS == 0:
            self.record.losses.append(self._loss_sum)
            self.record.norms.append(float(self.trainer.model.get_global_grad_norm()))
            self.record.rates.append(self._rate)
            self._loss_sum = 0

    def validation_step(self, batch):
        self.log("loss", self.network(batch), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=self.hparams.lr, eps=1e-5)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def on_save_checkpoint(self, checkpoint):
        checkpoint["ema"] = {"decay": 0.999, "params": {"bias": torch.ones(3)}}


class LateModule(Module):
    """Lightning calls this hook inside zero.Init."""

    def configure_model(self):
        self._build()
