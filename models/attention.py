"""Autoregressive attention: a loop that writes one row of its key and value caches per step."""

import torch
from torch import Tensor, nn

from models.workload import Workload, weight

TINY = {"heads": 3, "width": 16, "start": 4, "length": 9}


class Attention(nn.Module):
    def __init__(self, heads: int, width: int, start: int) -> None:
        super().__init__()
        self.start = start
        self.scale = width**-0.5
        self.query_weight = weight(heads, width, width)
        self.key_weight = weight(heads, width, width)
        self.value_weight = weight(heads, width, width)
        # Averaging over rows shrinks x; this gain restores it.
        self.output_weight = weight(heads, width, width, gain=2.5)

    def forward(self, x: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        keys = keys.clone()
        values = values.clone()
        for position in range(self.start, keys.shape[2]):
            query = x @ self.query_weight
            keys[:, :, position] = (x @ self.key_weight)[:, :, 0]
            values[:, :, position] = (x @ self.value_weight)[:, :, 0]
            scores = torch.softmax(self.scale * (query @ keys.transpose(2, 3)), dim=3)
            x = scores @ values @ self.output_weight
        return keys, values, x


def build(batch: int, count: int, heads: int = 12, width: int = 64, start: int = 32, length: int = 64) -> Workload:
    def cache() -> Tensor:
        rows = torch.randn(batch, heads, length, width)
        rows[:, :, start:] = 0
        return rows

    module = Attention(heads, width, start)
    return Workload(module, [(torch.randn(batch, heads, 1, width), cache(), cache()) for _ in range(count)])
