"""What a model file builds, and the seeded weights that the models share."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Workload(NamedTuple):
    """A module and the argument tuples to call it with, all of the same shapes."""

    module: nn.Module
    inputs: list[tuple[Tensor, ...]]


def weight(*shape: int, gain: float = 1.0) -> nn.Parameter:
    """Weights `w` for which `x @ w` is `gain` times the size of `x`."""
    return nn.Parameter(torch.randn(shape) * gain / shape[-2] ** 0.5)


def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 1.0) -> nn.Sequential:
    """A convolution and a batch norm whose statistics are far enough from 0 and 1 to matter."""
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    norm = nn.BatchNorm2d(outputs)
    nn.init.uniform_(norm.weight, 0.6 * gain, 1.2 * gain)
    nn.init.normal_(norm.bias, std=0.2 * gain)
    norm.running_mean = 0.2 * torch.randn(outputs)
    norm.running_var = 0.5 + torch.rand(outputs)
    return nn.Sequential(conv, norm)


def require_single(model: str, batch: int) -> None:
    if batch != 1:
        raise ValueError(f"{model} takes one path per input, so it is defined for batch 1 only, not {batch}")
