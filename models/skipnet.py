"""A ResNet-101 with a recurrent gate that decides, from the activations, whether the next block runs."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.workload import Workload, conv_norm, require_single

TINY = {"channels": 4, "depths": (2, 2, 2), "image": 32, "classes": 10}
GATE_WIDTH = 10
MARGIN = 0.005


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = 4 * width
        self.reduce = conv_norm(inputs, width, 1)
        self.spatial = conv_norm(width, width, 3, stride)
        self.expand = conv_norm(width, outputs, 1, gain=0.2)
        self.shortcut = nn.Identity() if inputs == outputs else conv_norm(inputs, outputs, 1, stride, 0.7)
        self.gate_input = nn.Linear(outputs, GATE_WIDTH)
        nn.init.normal_(self.gate_input.weight, std=4 / outputs**0.5)

    def forward(self, x: Tensor, run: bool) -> Tensor:
        out = self.shortcut(x)
        if run:
            residual = self.expand(F.relu(self.spatial(F.relu(self.reduce(x)))))
            out = F.relu(out + residual)
        return out


class SkipNet(nn.Module):
    def __init__(self, channels: int, depths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.stem = conv_norm(3, channels, 7, stride=2)
        self.blocks = nn.ModuleList()
        inputs = channels
        for stage, depth in enumerate(depths):
            width = channels * 2**stage
            for index in range(depth):
                self.blocks.append(Bottleneck(inputs, width, stride=2 if stage > 0 and index == 0 else 1))
                inputs = 4 * width
        self.gates = len(self.blocks) - 1
        self.gate_cell = nn.LSTMCell(GATE_WIDTH, GATE_WIDTH)
        # With the default biases the gate's last state says nothing of the early blocks.
        self.gate_cell.bias_ih.data[GATE_WIDTH : 2 * GATE_WIDTH] += 1.5
        self.gate_output = nn.Linear(GATE_WIDTH, 1, bias=False)
        self.classifier = nn.Linear(inputs, classes)

    def forward(self, image: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = F.max_pool2d(F.relu(self.stem(image)), 3, stride=2, padding=1)
        h = image.new_zeros(1, self.gate_cell.hidden_size)
        c = image.new_zeros(1, self.gate_cell.hidden_size)
        run = True
        for index, block in enumerate(self.blocks):
            x = block(x, run)
            if index < self.gates:
                summary = block.gate_input(x.mean(dim=(2, 3)))  # type: ignore[operator]
                h, c = self.gate_cell(summary, (h, c))
                run = bool(torch.sigmoid(self.gate_output(h) + offsets[index]) > 0.5)
        return self.classifier(x.mean(dim=(2, 3))), h, c


def steer(module: SkipNet, image: Tensor, share: float) -> Tensor:
    """Gate offsets under which `share` of the gated blocks run on `image`.

    Each all but cancels the gate's own output, so that a gate computed wrongly takes another path.
    """
    offsets = torch.where(torch.randperm(module.gates) < round(share * module.gates), MARGIN, -MARGIN)
    gates = iter(range(module.gates))

    def cancel(_layer: nn.Module, _inputs: tuple[Tensor], output: Tensor) -> None:
        offsets[next(gates)] -= output.item()

    with module.gate_output.register_forward_hook(cancel):
        module(image, offsets)
    return offsets


def build(
    batch: int,
    count: int,
    channels: int = 64,
    depths: Sequence[int] = (3, 4, 23, 3),
    image: int = 224,
    classes: int = 1000,
    share: float = 0.5,
) -> Workload:
    require_single("SkipNet", batch)
    module = SkipNet(channels, depths, classes).eval()
    images = [torch.randn(1, 3, image, image) for _ in range(count)]
    return Workload(module, [(pixels, steer(module, pixels, share)) for pixels in images])
