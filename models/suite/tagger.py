"""A bidirectional gated recurrence over a sentence whose length is an input."""

import torch
from torch import Tensor, nn

from models.workload import Workload

TINY = {"features": 5, "width": 7, "longest": 9}


class Tagger(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.rightward = nn.GRUCell(features, width)
        self.leftward = nn.GRUCell(features, width)
        self.norm = nn.LayerNorm(width)
        self.tags = nn.Linear(2 * width, 17)

    def forward(self, words: Tensor, length: Tensor) -> Tensor:
        longest, batch, _ = words.shape
        width = self.rightward.hidden_size
        before = words.new_zeros(longest, batch, width)
        after = words.new_zeros(longest, batch, width)
        left = words.new_zeros(batch, width)
        right = words.new_zeros(batch, width)
        steps = int(length)
        for t in range(steps):
            left = self.norm(self.rightward(words[t], left))
            right = self.norm(self.leftward(words[steps - 1 - t], right))
            before[t] = left
            after[steps - 1 - t] = right
        return self.tags(torch.cat((before, after), dim=2))


def build(batch: int, count: int, features: int = 45, width: int = 77, longest: int = 93) -> Workload:
    module = Tagger(features, width)
    lengths = torch.randint(longest // 3, longest + 1, (count,))
    return Workload(module, [(torch.randn(longest, batch, features), length.clone()) for length in lengths])
