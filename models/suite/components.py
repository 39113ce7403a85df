"""Connected components by union-find: loops that follow pointers, and nothing but scalars."""

import torch
from torch import Tensor, nn

from models.workload import Workload

TINY = {"vertices": 9, "edges": 7}


class Components(nn.Module):
    def __init__(self, vertices: int) -> None:
        super().__init__()
        self.vertices = vertices

    def find(self, parent: Tensor, vertex: int) -> int:
        while int(parent[vertex]) != vertex:
            vertex = int(parent[vertex])
        return vertex

    def forward(self, edges: Tensor) -> Tensor:
        parent = torch.arange(self.vertices, device=edges.device)
        for edge in range(edges.shape[0]):
            first = self.find(parent, int(edges[edge, 0]))
            second = self.find(parent, int(edges[edge, 1]))
            if first != second:
                parent[max(first, second)] = min(first, second)
        return parent


def build(batch: int, count: int, vertices: int = 257, edges: int = 301) -> Workload:
    return Workload(Components(vertices), [(torch.randint(vertices, (edges, 2)),) for _ in range(count)])
