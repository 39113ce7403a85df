"""A controller with an external memory: it reads by content, and stores only what it has not seen before."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.workload import Workload

TINY = {"features": 6, "width": 9, "slots": 4, "key": 5, "steps": 11}


class EpisodicMemory(nn.Module):
    def __init__(self, features: int, width: int, slots: int, key: int) -> None:
        super().__init__()
        self.memory = nn.Parameter(F.normalize(torch.randn(slots, key), dim=1))
        self.controller = nn.Linear(features + key + width, width)
        self.key = nn.Linear(width, key)
        self.output = nn.Linear(width + key, 9)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.memory.clone()
        last_used = torch.zeros(memory.shape[0], dtype=torch.long, device=inputs.device)
        state = inputs.new_zeros(self.controller.out_features)
        read = inputs.new_zeros(memory.shape[1])
        outputs = inputs.new_zeros(inputs.shape[0], self.output.out_features)
        for t in range(inputs.shape[0]):
            state = torch.tanh(self.controller(torch.cat((inputs[t], read, state))))
            key = F.normalize(self.key(state), dim=0)
            similarity = memory @ key
            read = torch.softmax(8 * similarity, dim=0) @ memory
            if similarity.max() > 0.8:
                slot = int(similarity.argmax())
                memory[slot] = F.normalize(memory[slot] + 0.3 * key, dim=0)
            else:
                slot = int(last_used.argmin())
                memory[slot] = key
            last_used[slot] = t + 1
            outputs[t] = self.output(torch.cat((state, read)))
        return outputs, last_used


def build(
    batch: int, count: int, features: int = 59, width: int = 141, slots: int = 307, key: int = 52, steps: int = 119
) -> Workload:
    def episode() -> Tensor:
        scenes = torch.randn(steps // 2, features)
        return scenes[torch.randint(len(scenes), (steps,))] + 0.2 * torch.randn(steps, features)

    return Workload(EpisodicMemory(features, width, slots, key), [(episode(),) for _ in range(count)])
