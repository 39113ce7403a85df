"""A cascade of decision trees that stops once its score is clear: comparisons of scalars, and no arrays."""

import torch
from torch import Tensor, nn

from models.workload import Workload

TINY = {"trees": 7, "depth": 3, "features": 5, "rows": 4, "margin": 1.5}


class Forest(nn.Module):
    """Node `n` has the children `2n + 1` and `2n + 2`. A leaf has the feature -1, and its value is its score."""

    feature: Tensor

    def __init__(self, trees: int, depth: int, features: int, margin: float) -> None:
        super().__init__()
        self.margin = margin
        nodes = 2 ** (depth + 1) - 1
        feature = torch.randint(features, (trees, nodes))
        feature[:, 1:].masked_fill_(torch.rand(trees, nodes - 1) < 0.15, -1)
        feature[:, nodes // 2 :] = -1
        self.register_buffer("feature", feature)
        # Eighths add up exactly, so that no decision depends on rounding.
        self.value = nn.Parameter(torch.round(8 * torch.randn(trees, nodes)) / 8)

    def forward(self, rows: Tensor) -> Tensor:
        scores = rows.new_zeros(rows.shape[0])
        for row in range(rows.shape[0]):
            score = rows.new_zeros(())
            tree = 0
            while tree < self.feature.shape[0] and bool(score.abs() < self.margin):
                node = 0
                while int(self.feature[tree, node]) >= 0:
                    below = rows[row, int(self.feature[tree, node])] < self.value[tree, node]
                    node = 2 * node + (1 if below else 2)
                score = score + self.value[tree, node]
                tree += 1
            scores[row] = score
        return scores


def build(
    batch: int, count: int, trees: int = 83, depth: int = 7, features: int = 29, rows: int = 11, margin: float = 6.0
) -> Workload:
    return Workload(Forest(trees, depth, features, margin), [(torch.randn(rows, features),) for _ in range(count)])
