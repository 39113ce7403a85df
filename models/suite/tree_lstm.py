"""A binary Tree-LSTM: recursion that returns two tensors and does work at the leaves too."""

import torch
from torch import Tensor, nn

from models.corpora import trees
from models.rae import tabulate
from models.workload import Workload

TINY = {"width": 6, "nodes": 15}


class TreeLSTM(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.leaf = nn.Linear(2 * width, width)
        self.gates = nn.Linear(2 * width, 5 * width)
        nn.init.normal_(self.gates.weight, std=3 / width**0.5)

    def forward(self, left: Tensor, right: Tensor, is_leaf: Tensor, words: Tensor, root: Tensor) -> Tensor:
        def encode(node: Tensor) -> tuple[Tensor, Tensor]:
            if is_leaf[node]:
                c = self.leaf(words[node])
                return torch.tanh(c), c
            left_h, left_c = encode(left[node])
            right_h, right_c = encode(right[node])
            i, left_f, right_f, o, update = self.gates(torch.cat((left_h, right_h))).chunk(5)
            c = i.sigmoid() * update.tanh() + left_f.sigmoid() * left_c + right_f.sigmoid() * right_c
            return o.sigmoid() * c.tanh(), c

        return encode(root)[0]


def build(batch: int, count: int, width: int = 150, nodes: int = 99) -> Workload:
    module = TreeLSTM(width)
    tables = [tabulate(tree, nodes) for tree in trees(count, nodes, None)]
    return Workload(module, [(*links, torch.randn(nodes, 2 * width), root) for *links, root in tables])
