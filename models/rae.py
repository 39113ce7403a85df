"""A recursive autoencoder over a parse tree: recursion."""

import torch
from torch import Tensor, nn

from models.corpora import Tree, trees
from models.workload import Workload, require_single

TINY = {"width": 24}


class RAE(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.encoder = nn.Linear(2 * width, width)
        nn.init.normal_(self.encoder.weight, std=1.3 / (2 * width) ** 0.5)

    def forward(self, left: Tensor, right: Tensor, is_leaf: Tensor, words: Tensor, node: Tensor) -> Tensor:
        if is_leaf[node]:
            return words[node]
        first = self.forward(left, right, is_leaf, words, left[node])
        second = self.forward(left, right, is_leaf, words, right[node])
        return torch.tanh(self.encoder(torch.cat((first, second))))


def tabulate(tree: Tree, nodes: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The tree as `left`, `right` and `is_leaf` of `nodes` entries each, and its root."""
    left = torch.zeros(nodes, dtype=torch.long)
    right = torch.zeros(nodes, dtype=torch.long)
    is_leaf = torch.ones(nodes, dtype=torch.bool)
    for node, children in enumerate(tree):
        if children is not None:
            left[node], right[node] = children
            is_leaf[node] = False
    return left, right, is_leaf, torch.tensor(len(tree) - 1)


def build(batch: int, count: int, width: int = 512, nodes: int = 127, corpus: str | None = None) -> Workload:
    require_single("RAE", batch)
    module = RAE(width)
    inputs: list[tuple[Tensor, ...]] = []
    for tree in trees(count, nodes, corpus):
        left, right, is_leaf, root = tabulate(tree, nodes)
        inputs.append((left, right, is_leaf, torch.randn(nodes, width), root))
    return Workload(module, inputs)
