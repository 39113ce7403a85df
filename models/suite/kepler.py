"""Newton's method for Kepler's equation on many orbits at once: elementwise work until it converges."""

import math

import torch
from torch import Tensor, nn

from models.workload import Workload

TINY = {"orbits": 37}


class Kepler(nn.Module):
    def forward(self, mean_anomaly: Tensor, eccentricity: Tensor) -> Tensor:
        anomaly = torch.full_like(mean_anomaly, math.pi)
        for _ in range(50):
            residual = anomaly - eccentricity * torch.sin(anomaly) - mean_anomaly
            anomaly = anomaly - residual / (1 - eccentricity * torch.cos(anomaly))
            if residual.abs().max() < 1e-4:
                break
        return anomaly


def build(batch: int, count: int, orbits: int = 10007) -> Workload:
    widest = torch.linspace(0.3, 0.98, count)
    return Workload(Kepler(), [(2 * math.pi * torch.rand(orbits), limit * torch.rand(orbits)) for limit in widest])
