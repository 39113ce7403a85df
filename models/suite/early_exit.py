"""A mixer of tokens with one set of weights, applied again until its classifier is confident enough."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.workload import Workload

TINY = {"tokens": 5, "width": 12}


class EarlyExit(nn.Module):
    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.across = nn.Linear(tokens, tokens)
        self.expand = nn.Linear(width, 3 * width)
        self.contract = nn.Linear(3 * width, width)
        self.classifier = nn.Linear(width, 21)

    def forward(self, x: Tensor, threshold: Tensor) -> Tensor:
        logits = self.classifier(x.mean(dim=0))
        for _ in range(12):
            x = x + self.across(self.norm(x).t()).t()
            x = x + self.contract(F.gelu(self.expand(self.norm(x))))
            logits = logits + self.classifier(x.mean(dim=0))
            if logits.softmax(dim=0).max() > threshold:
                break
        return logits


def build(batch: int, count: int, tokens: int = 13, width: int = 200) -> Workload:
    module = EarlyExit(tokens, width)
    return Workload(module, [(torch.randn(tokens, width), level.clone()) for level in torch.linspace(0.15, 0.7, count)])
