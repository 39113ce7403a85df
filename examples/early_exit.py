"""A transformer encoder with a classifier after each layer. It returns as soon as one is confident."""

import torch
from torch import Tensor, nn


class Stage(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
        self.classifier = nn.Linear(width, classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.layer(x)
        return x, (4 * self.classifier(x[:, 0])).softmax(1)


class EarlyExit(nn.Module):
    def __init__(self, width: int, depth: int, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold
        self.stages = nn.ModuleList(Stage(width, 10) for _ in range(depth - 1))
        self.last = Stage(width, 10)

    def forward(self, x: Tensor) -> tuple[Tensor, int]:
        for depth, stage in enumerate(self.stages):
            x, probabilities = stage(x)
            if probabilities.max() > self.threshold:
                return probabilities, depth
        return self.last(x)[1], len(self.stages)


def build(width: int = 128, length: int = 16) -> tuple[nn.Module, list[tuple[Tensor, ...]]]:
    return EarlyExit(width, depth=6, threshold=0.75), [(torch.randn(1, length, width),) for _ in range(8)]
