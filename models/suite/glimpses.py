"""Hard attention: convolutions on one patch of an image at a time, which choose the next patch and when to stop."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.workload import Workload, conv_norm, require_single, weight

TINY = {"channels": 3, "patch": 7, "height": 17, "width": 20}
GRID = 5


class Glimpses(nn.Module):
    def __init__(self, channels: int, patch: int) -> None:
        super().__init__()
        self.patch = patch
        self.grid = GRID
        self.first = conv_norm(3, channels, 5)
        self.second = conv_norm(channels, 2 * channels, 3, stride=2)
        self.third = conv_norm(2 * channels, 3 * channels, 3)
        self.observe = weight(3 * channels, 5 * channels, gain=0.3)
        self.remember = weight(5 * channels, 5 * channels)
        self.locate = weight(5 * channels, GRID * GRID)
        self.classify = weight(5 * channels, 13)

    def forward(self, image: Tensor, threshold: Tensor) -> tuple[Tensor, Tensor]:
        span = torch.arange(self.patch, device=image.device)
        state = image.new_zeros(self.remember.shape[0])
        evidence = image.new_zeros(self.classify.shape[1])
        seen = image.new_zeros(self.grid * self.grid)
        place = self.grid * self.grid // 2
        for _ in range(12):
            top = place // self.grid * ((image.shape[2] - self.patch) // (self.grid - 1))
            left = place % self.grid * ((image.shape[3] - self.patch) // (self.grid - 1))
            x = image.index_select(2, top + span).index_select(3, left + span)
            x = F.relu(self.third(F.relu(self.second(F.relu(self.first(x))))))
            state = torch.tanh(x.amax(dim=(0, 2, 3)) @ self.observe + state @ self.remember)
            evidence = evidence + state @ self.classify
            seen[place] = 1.0
            if evidence.max() > threshold:
                break
            place = int((state @ self.locate - 100 * seen).argmax())
        return evidence, seen


def build(batch: int, count: int, channels: int = 22, patch: int = 37, height: int = 181, width: int = 241) -> Workload:
    require_single("Glimpses", batch)
    module = Glimpses(channels, patch)
    return Workload(
        module, [(torch.randn(1, 3, height, width), level.clone()) for level in torch.linspace(3, 9, count)]
    )
