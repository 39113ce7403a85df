"""A state-space layer whose decay depends on its input: a long loop of elementwise work. No matmul."""

import torch
from torch import Tensor, nn

from models.workload import Workload

TINY = {"channels": 6, "states": 3, "steps": 7}


class SelectiveScan(nn.Module):
    def __init__(self, channels: int, states: int) -> None:
        super().__init__()
        self.rates = nn.Parameter(-torch.rand(channels, states))

    def forward(self, x: Tensor, intervals: Tensor, writes: Tensor, reads: Tensor) -> Tensor:
        state = torch.zeros_like(self.rates)
        outputs = []
        for t in range(x.shape[0]):
            interval = intervals[t].unsqueeze(1)
            state = torch.exp(interval * self.rates) * state + interval * x[t].unsqueeze(1) * writes[t]
            outputs.append((state * reads[t]).sum(dim=1))
        return torch.stack(outputs)


def build(batch: int, count: int, channels: int = 190, states: int = 13, steps: int = 257) -> Workload:
    def sequence() -> tuple[Tensor, ...]:
        writes, reads = torch.randn(steps, states), torch.randn(steps, states)
        return torch.randn(steps, channels), torch.rand(steps, channels), writes, reads

    return Workload(SelectiveScan(channels, states), [sequence() for _ in range(count)])
