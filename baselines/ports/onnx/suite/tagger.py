"""The tagger with its cells written out, since the exporter cannot translate a scripted `nn.GRUCell`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.suite.tagger import Tagger


class PlainGRUCell(nn.Module):
    def __init__(self, cell: nn.GRUCell) -> None:
        super().__init__()
        self.hidden_size = cell.hidden_size
        self.weight_ih, self.bias_ih = cell.weight_ih, cell.bias_ih
        self.weight_hh, self.bias_hh = cell.weight_hh, cell.bias_hh

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        xr, xz, xn = F.linear(x, self.weight_ih, self.bias_ih).split(self.hidden_size, dim=1)
        hr, hz, hn = F.linear(h, self.weight_hh, self.bias_hh).split(self.hidden_size, dim=1)
        candidate = torch.tanh(xn + torch.sigmoid(xr + hr) * hn)
        return candidate + torch.sigmoid(xz + hz) * (h - candidate)


def respell(module: Tagger) -> nn.Module:
    for name, child in list(module.named_children()):
        if isinstance(child, nn.GRUCell):
            setattr(module, name, PlainGRUCell(child))
    return module
