"""The stacked LSTM with its state in two tensors. Lists become ONNX sequences, which OpenVINO refuses."""

import torch
from torch import Tensor, nn

from models.lstm import StackedLSTM


class TensorState(nn.Module):
    def __init__(self, original: StackedLSTM) -> None:
        super().__init__()
        self.cells = original.cells
        self.layers = original.layers

    def forward(self, inputs: Tensor) -> Tensor:
        steps, batch, width = inputs.shape
        h = inputs.new_zeros(self.layers, batch, width)
        c = inputs.new_zeros(self.layers, batch, width)
        for t in range(steps):
            x = inputs[t]
            next_h, next_c = [], []
            for layer, cell in enumerate(self.cells):
                x, memory = cell(x, (h[layer], c[layer]))
                next_h.append(x)
                next_c.append(memory)
            h, c = torch.stack(next_h), torch.stack(next_c)
        return h[-1]


def respell(module: StackedLSTM) -> nn.Module:
    return TensorState(module)
