"""Capture of plain PyTorch. docs/capture.md says what is captured, and how."""

from spritz.frontend.torch.model import TorchModel

__all__ = ["TorchModel"]
