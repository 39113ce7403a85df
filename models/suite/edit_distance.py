"""The edit distance between two strings: nested loops of integer logic."""

import torch
from torch import Tensor, nn

from models.workload import Workload

TINY = {"first": 5, "second": 7}


class EditDistance(nn.Module):
    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        row = torch.arange(target.shape[0] + 1, device=target.device)
        for i in range(source.shape[0]):
            diagonal = int(row[0])
            left = i + 1
            row[0] = left
            for j in range(target.shape[0]):
                above = int(row[j + 1])
                left = diagonal if source[i] == target[j] else 1 + min(diagonal, min(above, left))
                row[j + 1] = left
                diagonal = above
        return row


def build(batch: int, count: int, first: int = 23, second: int = 31) -> Workload:
    strings = [(torch.randint(4, (first,)), torch.randint(4, (second,))) for _ in range(count)]
    return Workload(EditDistance(), list(strings))
