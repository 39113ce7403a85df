"""Beam search over a recurrent decoder. It stops when every beam has ended, and its history grows by `cat`."""

import torch
from torch import Tensor, nn


class BeamSearch(nn.Module):
    def __init__(self, vocabulary: int, width: int, beams: int, max_steps: int) -> None:
        super().__init__()
        self.vocabulary, self.beams, self.max_steps = vocabulary, beams, max_steps
        self.embedding = nn.Embedding(vocabulary, width)
        self.cell = nn.GRUCell(width, width)
        self.projection = nn.Linear(width, vocabulary)

    def forward(self, state: Tensor, expected_length: Tensor) -> tuple[Tensor, Tensor]:
        h = state.expand(self.beams, -1)
        tokens = torch.ones(self.beams, 1, dtype=torch.long)
        scores = torch.full([self.beams], -1e9)
        scores[0] = 0
        ended = torch.zeros(self.beams, dtype=torch.bool)
        is_end = torch.arange(self.vocabulary) == 0
        step = 0
        while step < self.max_steps and not bool(ended.all()):
            h = self.cell(self.embedding(tokens[:, -1]), h)
            logits = self.projection(h) * 8 + is_end * (step - expected_length) * 2
            # A beam that has ended can only repeat the end token, at no cost.
            log_probabilities = torch.where(ended[:, None], torch.where(is_end, 0.0, -1e9), logits.log_softmax(1))
            scores, best = (scores[:, None] + log_probabilities).flatten().topk(self.beams)
            parents, chosen = best // self.vocabulary, best % self.vocabulary
            h, ended = h[parents], chosen == 0
            tokens = torch.cat([tokens[parents], chosen[:, None]], dim=1)
            step += 1
        return tokens, scores


def build(vocabulary: int = 2000, width: int = 256) -> tuple[nn.Module, list[tuple[Tensor, ...]]]:
    model = BeamSearch(vocabulary, width, beams=4, max_steps=32)
    return model, [(torch.randn(1, width), torch.tensor(length)) for length in (12.0, 5.0, 18.0, 9.0)]
