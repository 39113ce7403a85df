"""A saved Spritz program: the captured graph and its weights."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn

import spritz
from baselines.pytorch import straight_line


def export(module: nn.Module, example: Sequence[Tensor], traced: bool, path: Path) -> None:
    spritz.export(straight_line(module, example) if traced else module, tuple(example), path)
