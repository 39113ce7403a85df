"""Speculative decoding: a small model drafts tokens, and one with 53 MB of weights checks them all at once."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.workload import Workload, weight

TINY = {"vocabulary": 23, "width": 6, "hidden": 17, "length": 11}
DRAFTED = 5


class Speculation(nn.Module):
    """Both models predict a token from the two before it. The large one adds a correction to the small one's state."""

    def __init__(self, vocabulary: int, width: int, hidden: int, length: int) -> None:
        super().__init__()
        self.length = length
        self.drafted = DRAFTED
        self.embedding = nn.Embedding(vocabulary, width)
        self.draft = weight(2 * width, width)
        self.expand = weight(2 * width, hidden)
        self.middle = weight(hidden, hidden)
        self.contract = weight(hidden, width, gain=0.3)
        self.output = weight(width, vocabulary)

    def forward(self, prompt: Tensor) -> tuple[Tensor, Tensor]:
        tokens = prompt.new_zeros(self.length + self.drafted + 1)
        tokens[:2] = prompt
        span = torch.arange(self.drafted + 1, device=prompt.device)
        confidence = self.output.new_zeros(())
        known = 2
        while known < self.length:
            for ahead in range(self.drafted):
                at = known + ahead
                context = torch.cat((self.embedding(tokens[at - 2]), self.embedding(tokens[at - 1])))
                tokens[at] = (torch.tanh(context @ self.draft) @ self.output).argmax()
            places = known + span
            contexts = torch.cat((self.embedding(tokens[places - 2]), self.embedding(tokens[places - 1])), dim=1)
            correction = F.silu(F.silu(contexts @ self.expand) @ self.middle) @ self.contract
            best, wanted = ((torch.tanh(contexts @ self.draft) + correction) @ self.output).max(dim=1)
            accepted = 0
            while accepted < self.drafted and bool(tokens[known + accepted] == wanted[accepted]):
                accepted += 1
            tokens[known + accepted] = wanted[accepted]
            confidence = confidence + best[accepted]
            known += accepted + 1
        return tokens[: self.length], confidence


def build(
    batch: int, count: int, vocabulary: int = 5003, width: int = 184, hidden: int = 3100, length: int = 39
) -> Workload:
    module = Speculation(vocabulary, width, hidden, length)
    return Workload(module, [(torch.randint(vocabulary, (2,)),) for _ in range(count)])
