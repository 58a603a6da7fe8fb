"""One of the configuration's five schedules, with the methods of a torch scheduler."""

import math
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from muster.native.config import Config


class Schedule:
    """``last_batch_iteration`` is DeepSpeed's counter: -1 for the first update."""

    def __init__(self, optimizer: Optimizer, config: Config) -> None:
        self.optimizer = optimizer
        self._config = config
        self._base_lrs = [float(group["lr"]) for group in optimizer.param_groups]
        self.step(-1)

    def step(self, last_batch_iteration: int | None = None) -> None:
        if last_batch_iteration is None:
            last_batch_iteration = self.last_batch_iteration + 1
        self.last_batch_iteration: int = last_batch_iteration
        groups, update = self.optimizer.param_groups, last_batch_iteration + 2
        for index, (group, base_lr) in enumerate(zip(groups, self._base_lrs, strict=True)):
            point = self._config.schedule_point(update, index, len(groups), base_lr)
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(point.lr)
            else:
                group["lr"] = point.lr
            if "betas" in group and not math.isnan(point.beta1):
                group["betas"] = (point.beta1, point.beta2)

    def get_last_lr(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    get_lr = get_last_lr

    def state_dict(self) -> dict[str, Any]:
        return {"last_batch_iteration": self.last_batch_iteration}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step(state["last_batch_iteration"])
