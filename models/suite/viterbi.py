"""The likeliest path through a hidden Markov model: maxima forwards, then pointers backwards. No matmul."""

import torch
from torch import Tensor, nn

from models.workload import Workload

TINY = {"states": 5, "steps": 9}


class Viterbi(nn.Module):
    def __init__(self, states: int) -> None:
        super().__init__()
        self.transitions = nn.Parameter(torch.randn(states, states).log_softmax(dim=1))

    def forward(self, emissions: Tensor) -> tuple[Tensor, Tensor]:
        steps, states = emissions.shape
        pointers = torch.zeros(steps, states, dtype=torch.long, device=emissions.device)
        scores = emissions[0]
        for t in range(1, steps):
            best, previous = (scores.unsqueeze(1) + self.transitions).max(dim=0)
            scores = best + emissions[t]
            pointers[t] = previous
        path = torch.zeros(steps, dtype=torch.long, device=emissions.device)
        state = scores.argmax()
        for back in range(steps):
            path[steps - 1 - back] = state
            state = pointers[steps - 1 - back, state]
        return path, scores


def build(batch: int, count: int, states: int = 37, steps: int = 211) -> Workload:
    return Workload(Viterbi(states), [(torch.randn(steps, states),) for _ in range(count)])
