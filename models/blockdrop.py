"""A ResNet-32 whose blocks run or not as a second input says: branches."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.workload import Workload, conv_norm

TINY = {"channels": 4, "depth": 2, "image": 8}


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.extra_channels = outputs - inputs
        self.first = conv_norm(inputs, outputs, 3, stride=2 if outputs > inputs else 1)
        self.second = conv_norm(outputs, outputs, 3, gain=0.4)

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        out = x
        if self.extra_channels > 0:
            out = F.pad(F.avg_pool2d(x, 2), (0, 0, 0, 0, 0, self.extra_channels))
        if keep.any():
            residual = self.second(F.relu(self.first(x)))
            out = torch.where(keep.view(-1, 1, 1, 1), F.relu(out + residual), out)
        return out


class BlockDrop(nn.Module):
    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        widths = [channels * factor for factor in (1, 2, 4) for _ in range(depth)]
        self.stem = conv_norm(3, channels, 3)
        self.blocks = nn.ModuleList(map(Block, [channels, *widths], widths))
        self.classifier = nn.Linear(widths[-1], 10)

    def forward(self, image: Tensor, probabilities: Tensor) -> Tensor:
        keep = probabilities >= 0.5
        x = F.relu(self.stem(image))
        for index, block in enumerate(self.blocks):
            x = block(x, keep[:, index])
        return self.classifier(x.mean(dim=(2, 3)))


def policy(batch: int, blocks: int, share: float) -> Tensor:
    """Keep probabilities under which `share` of the blocks run, each for some rows and not for others."""
    keep = torch.rand(batch, blocks) < 0.7
    keep[torch.randint(batch, (blocks,)), torch.arange(blocks)] = True
    keep &= torch.randperm(blocks) < round(share * blocks)
    return 0.5 * keep + 0.49 * torch.rand(batch, blocks)


def build(batch: int, count: int, channels: int = 16, depth: int = 5, image: int = 32, share: float = 0.5) -> Workload:
    module = BlockDrop(channels, depth)
    return Workload(
        module, [(torch.randn(batch, 3, image, image), policy(batch, 3 * depth, share)) for _ in range(count)]
    )
