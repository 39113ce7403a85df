"""The recurrent cell found by neural architecture search: one long loop."""

import torch
from torch import Tensor, nn

from models.workload import Workload, weight

TINY = {"width": 24, "steps": 7}


class NASRNN(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.input_weight = weight(width, 8 * width)
        self.state_weight = weight(width, 8 * width)

    def forward(self, inputs: Tensor) -> Tensor:
        steps, batch, _ = inputs.shape
        c = inputs.new_zeros(batch, self.width)
        m = inputs.new_zeros(batch, self.width)
        for t in range(steps):
            gates = inputs[t] @ self.input_weight + m @ self.state_weight
            g0, g1, g2, g3, g4, g5, g6, g7 = gates.chunk(8, dim=1)
            a = torch.tanh(torch.sigmoid(g0) * torch.relu(g1))
            b = torch.tanh(torch.sigmoid(g2) + torch.relu(g3))
            d = torch.tanh(torch.tanh(g4) * torch.sigmoid(g5))
            e = torch.sigmoid(torch.tanh(g6) + torch.sigmoid(g7))
            c = torch.tanh(a + c) * b
            m = torch.tanh(c * torch.tanh(d + e))
        return c + m


def build(batch: int, count: int, width: int = 256, steps: int = 1000) -> Workload:
    return Workload(NASRNN(width), [(torch.randn(steps, batch, width),) for _ in range(count)])
