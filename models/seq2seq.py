"""A greedy decoder: a while loop whose exit depends on the tokens that it produces."""

import torch
from torch import Tensor, nn

from models.corpora import END, START, sentences
from models.workload import Workload

TINY = {"vocabulary": 53, "width": 24, "max_steps": 14}
STEERING = 30.0


class Decoder(nn.Module):
    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.start_token = START
        self.end_token = END
        self.embedding = nn.Embedding(vocabulary, width)
        self.cell = nn.LSTMCell(width, width)
        self.projection = nn.Linear(width, vocabulary)
        nn.init.normal_(self.projection.weight, std=4 / width**0.5)

    def forward(self, offsets: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        max_steps, batch, _ = offsets.shape
        tokens = torch.zeros(max_steps, batch, dtype=torch.long, device=h.device)
        token = torch.full((batch,), self.start_token, dtype=torch.long, device=h.device)
        step = 0
        while step < max_steps and bool((token != self.end_token).any()):
            h, c = self.cell(self.embedding(token), (h, c))
            token = (self.projection(h) + offsets[step]).argmax(dim=1)
            tokens[step] = token
            step += 1
        return tokens, h


def steer(rows: list[list[int]], max_steps: int, vocabulary: int) -> Tensor:
    """Logit offsets that make each row of the batch as long as its sentence.

    Each word shares its offset with a rival, so the projection still decides between the two.
    """
    offsets = torch.zeros(max_steps, len(rows), vocabulary)
    for row, sentence in enumerate(rows):
        words = torch.tensor(sentence[:max_steps])
        steps = torch.arange(len(words))
        offsets[steps, row, words] = STEERING
        offsets[steps, row, torch.randint_like(words, START + 1, vocabulary)] = STEERING
        offsets[len(words) :, row, END] = STEERING
    return offsets


def build(
    batch: int, count: int, vocabulary: int = 3797, width: int = 256, max_steps: int = 50, corpus: str | None = None
) -> Workload:
    module = Decoder(vocabulary, width)
    drawn = sentences(count * batch, vocabulary, corpus)
    inputs: list[tuple[Tensor, ...]] = []
    for first in range(0, len(drawn), batch):
        offsets = steer(drawn[first : first + batch], max_steps, vocabulary)
        inputs.append((offsets, torch.randn(batch, width).tanh(), torch.randn(batch, width)))
    return Workload(module, inputs)
