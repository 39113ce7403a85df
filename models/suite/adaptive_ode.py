"""A very small neural ODE under Heun's method, which accepts or halves each step."""

import torch
from torch import Tensor, nn

from models.workload import Workload, weight

TINY = {"hidden": 5, "duration": 1.0}


class AdaptiveODE(nn.Module):
    def __init__(self, hidden: int, duration: float) -> None:
        super().__init__()
        self.duration = duration
        self.inner = weight(3, hidden, gain=2)
        self.outer = weight(hidden, 3, gain=2)

    def slope(self, y: Tensor) -> Tensor:
        return torch.tanh(y @ self.inner) @ self.outer - 0.5 * y

    def forward(self, y: Tensor) -> Tensor:
        time = y.new_zeros(())
        step = y.new_full((), 0.25)
        while time < self.duration:
            first = self.slope(y)
            second = self.slope(y + step * first)
            error = step * (second - first).abs().max()
            if error < 0.004:
                y = y + 0.5 * step * (first + second)
                time = time + step
                if error < 0.001:
                    step = 2 * step
            else:
                step = 0.5 * step
        return y


def build(batch: int, count: int, hidden: int = 19, duration: float = 6.0) -> Workload:
    return Workload(AdaptiveODE(hidden, duration), [(torch.randn(batch, 3),) for _ in range(count)])
