"""A very small shift-reduce parser: a network looks at the top of a stack, and pushes a word or merges two phrases."""

import torch
from torch import Tensor, nn

from models.workload import Workload

TINY = {"width": 5, "longest": 8}


class ShiftReduce(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(211, width)
        self.features = nn.Linear(3 * width, 2 * width + 1)
        self.action = nn.Linear(2 * width + 1, 2, bias=False)
        self.compose = nn.Linear(2 * width, width)
        nn.init.normal_(self.compose.weight, std=width**-0.5)

    def forward(self, words: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        vectors = self.embedding(words)
        # Two rows of zeros lie under the stack, so that it always has a top to look at.
        stack = vectors.new_zeros(words.shape[0] + 2, vectors.shape[1])
        merges = words.new_zeros(2 * words.shape[0])
        count = int(length)
        depth, position = 0, 0
        for step in range(2 * count - 1):
            pair = torch.cat((stack[depth], stack[depth + 1]))
            ahead = vectors[min(position, count - 1)]
            scores = self.action(torch.relu(self.features(torch.cat((pair, ahead)))))
            if position < count and (depth < 2 or bool(scores[0] > scores[1])):
                stack[depth + 2] = ahead
                depth += 1
                position += 1
            else:
                stack[depth] = torch.tanh(self.compose(pair))
                depth -= 1
                merges[step] = depth
        return stack[2], merges


def build(batch: int, count: int, width: int = 14, longest: int = 47) -> Workload:
    module = ShiftReduce(width)
    lengths = torch.randint(longest // 3, longest + 1, (count,))
    return Workload(module, [(torch.randint(211, (longest,)), length.clone()) for length in lengths])
