"""Greedy non-maximum suppression: keep the best box, drop those that overlap it, and repeat."""

import torch
from torch import Tensor, nn

from models.workload import Workload

TINY = {"boxes": 13}


class Suppression(nn.Module):
    def forward(self, boxes: Tensor, scores: Tensor) -> Tensor:
        areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        kept = torch.full((100,), -1, dtype=torch.long, device=boxes.device)
        found = 0
        while found < 100 and bool(scores.max() > 0.3):
            best = scores.argmax()
            box = boxes[best]
            sides = (torch.minimum(boxes[:, 2:], box[2:]) - torch.maximum(boxes[:, :2], box[:2])).clamp(min=0)
            shared = sides[:, 0] * sides[:, 1]
            scores = scores.masked_fill(shared / (areas + areas[best] - shared) > 0.3, 0.0)
            kept[found] = best
            found += 1
        return kept


def build(batch: int, count: int, boxes: int = 601) -> Workload:
    def scene(extent: Tensor) -> tuple[Tensor, ...]:
        corners = extent * torch.rand(boxes, 2)
        return torch.cat((corners, corners + 0.2 + 0.2 * torch.rand(boxes, 2)), dim=1), torch.rand(boxes)

    return Workload(Suppression(), [scene(extent) for extent in torch.linspace(0.4, 1.4, count)])
