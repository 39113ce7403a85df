"""Conjugate gradients on a matrix that is an input: products and sums until the residual is small."""

import torch
from torch import Tensor, nn

from models.workload import Workload

TINY = {"size": 11}


class ConjugateGradient(nn.Module):
    def forward(self, matrix: Tensor, target: Tensor) -> Tensor:
        x = torch.zeros_like(target)
        residual = target
        direction = target
        energy = (residual * residual).sum()
        goal = 1e-12 * energy
        while energy > goal:
            image = matrix @ direction
            step = energy / (direction * image).sum()
            x = x + step * direction
            residual = residual - step * image
            next_energy = (residual * residual).sum()
            direction = residual + next_energy / energy * direction
            energy = next_energy
        return x


def build(batch: int, count: int, size: int = 157) -> Workload:
    def matrix(shift: Tensor) -> Tensor:
        root = torch.randn(size, size)
        return root @ root.T / size + shift * torch.eye(size)

    return Workload(
        ConjugateGradient(), [(matrix(shift), torch.randn(size)) for shift in torch.linspace(0.2, 1, count)]
    )
