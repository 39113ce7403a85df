"""A module's weights and its plain numeric attributes, for ports to other frameworks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from torch import Tensor, nn


def export(module: nn.Module, example: Sequence[Tensor], traced: bool, path: Path) -> None:
    arrays = {name: tensor.contiguous().numpy() for name, tensor in module.state_dict().items()}
    numbers = {name: np.array(value) for name, value in vars(module).items() if type(value) in (int, float)}
    save_file(arrays | numbers, path)
