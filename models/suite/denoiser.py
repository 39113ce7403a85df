"""Total-variation denoising by Chambolle's projection: an elementwise stencil, repeated until the image settles."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.workload import Workload

TINY = {"height": 7, "width": 10}


class Denoiser(nn.Module):
    def forward(self, noisy: Tensor, strength: Tensor) -> Tensor:
        image = noisy
        down = torch.zeros_like(noisy)
        right = torch.zeros_like(noisy)
        for _ in range(100):
            slope_down = F.pad(image[1:] - image[:-1], (0, 0, 0, 1))
            slope_right = F.pad(image[:, 1:] - image[:, :-1], (0, 1))
            damping = 1 + 0.125 / strength * torch.sqrt(slope_down * slope_down + slope_right * slope_right)
            down = (down + 0.125 * slope_down) / damping
            right = (right + 0.125 * slope_right) / damping
            smoothed = noisy + down - F.pad(down[:-1], (0, 0, 1, 0)) + right - F.pad(right[:, :-1], (1, 0))
            change = (smoothed - image).abs().mean()
            image = smoothed
            if change < 3e-4:
                break
        return image


def build(batch: int, count: int, height: int = 173, width: int = 229) -> Workload:
    def scene() -> Tensor:
        patches = F.interpolate(torch.rand(1, 1, 4, 5), (height, width))[0, 0]
        return patches + 0.2 * torch.randn(height, width)

    return Workload(Denoiser(), [(scene(), strength.clone()) for strength in torch.linspace(0.05, 0.4, count)])
