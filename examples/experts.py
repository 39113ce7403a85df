"""A mixture of experts. Each expert gets the tokens that were routed to it, and is skipped if there are none."""

import torch
from torch import Tensor, nn


class Mixture(nn.Module):
    def __init__(self, width: int, experts: int, active: int) -> None:
        super().__init__()
        self.active = active
        self.router = nn.Linear(width, experts)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)) for _ in range(experts)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        scores, chosen = self.router(tokens).topk(self.active, dim=1)
        weights = scores.softmax(1)
        result = tokens.clone()
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            if len(rows) > 0:
                result[rows] += expert(tokens[rows]) * weights[rows, ranks][:, None]
        return result


def build(width: int = 256, tokens: int = 4) -> tuple[nn.Module, list[tuple[Tensor, ...]]]:
    return Mixture(width, experts=16, active=2), [(torch.randn(tokens, width),) for _ in range(4)]
