"""A leaky echo-state network whose weights, at 20 MB, are far larger than a core's cache."""

import torch
from torch import Tensor, nn

from models.workload import Workload, weight

TINY = {"width": 19, "steps": 5}


class Reservoir(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.input_weight = weight(width, width)
        self.state_weight = weight(width, width, gain=0.9)

    def forward(self, inputs: Tensor) -> Tensor:
        state = torch.zeros_like(inputs[0])
        for t in range(inputs.shape[0]):
            state = 0.7 * state + 0.3 * torch.tanh(inputs[t] @ self.input_weight + state @ self.state_weight)
        return state


def build(batch: int, count: int, width: int = 1603, steps: int = 41) -> Workload:
    return Workload(Reservoir(width), [(torch.randn(steps, batch, width),) for _ in range(count)])
