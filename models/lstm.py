"""A stack of LSTM cells: a loop over time around a loop over layers."""

import torch
from torch import Tensor, nn

from models.workload import Workload

TINY = {"width": 24, "layers": 3, "steps": 6}


class StackedLSTM(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.width = width
        self.layers = layers
        cells = [nn.LSTMCell(width, width) for _ in range(layers)]
        for cell in cells:
            # With the default weights the input has faded by the top layer.
            cell.weight_ih.data *= 4
        self.cells = nn.ModuleList(cells)

    def forward(self, inputs: Tensor) -> Tensor:
        steps, batch, _ = inputs.shape
        h = [inputs.new_zeros(batch, self.width) for _ in range(self.layers)]
        c = [inputs.new_zeros(batch, self.width) for _ in range(self.layers)]
        for t in range(steps):
            x = inputs[t]
            for layer, cell in enumerate(self.cells):
                h[layer], c[layer] = cell(x, (h[layer], c[layer]))
                x = h[layer]
        return h[-1]


def build(batch: int, count: int, width: int = 256, layers: int = 10, steps: int = 64) -> Workload:
    return Workload(StackedLSTM(width, layers), [(torch.randn(steps, batch, width),) for _ in range(count)])
