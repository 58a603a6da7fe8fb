"""Lion and LAMB, which torch lacks, written from their equations as the oracle."""

import torch


class Lion(torch.optim.Optimizer):
    def __init__(self, params, lr=1e-4, betas=(0.9, 0.99), weight_decay=0.0):
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            lr, (b1, b2) = group["lr"], group["betas"]
            for p in (p for p in group["params"] if p.grad is not None):
                m = self.state[p].get("m", torch.zeros_like(p))
                sign = (b1 * m + (1 - b1) * p.grad).sign()
                p.copy_(p * (1 - lr * group["weight_decay"]) - lr * sign)
                self.state[p]["m"] = b2 * m + (1 - b2) * p.grad


class Lamb(torch.optim.Optimizer):
    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0):
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            b1, b2 = group["betas"]
            for p in (p for p in group["params"] if p.grad is not None):
                t, m, v = self.state[p].get("all", (0, 0, 0))
                t, m, v = t + 1, b1 * m + (1 - b1) * p.grad, b2 * v + (1 - b2) * p.grad**2
                self.state[p]["all"] = t, m, v
                u = m / (v.sqrt() + group["eps"]) + group["weight_decay"] * p
                trust = (p.norm() / u.norm()).clamp(0.01, 10) if p.any() and u.any() else 1
                p -= group["lr"] * (1 - b2**t) ** 0.5 / (1 - b1**t) * trust * u
