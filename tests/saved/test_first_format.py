"""What release 0.1.0 stored still opens, and means the same."""

from pathlib import Path

import torch

import spritz
from spritz.targets import Settings
from spritz.tune.choices import program_key

SAVED = Path(__file__).with_name("format1.spritz")
WEIGHT = torch.arange(9.0).reshape(3, 3).sin()


def descend(x, depth):
    return x if depth == 0 else descend(x @ WEIGHT, depth - 1) + 1


def model(x, steps):
    """What was saved, with room for 8 rows."""
    while x.abs().max() > 1:
        x = x / 2 if x.sum() > 0 else -x / 3
    return descend(x, steps).sort(1)[0], {"best": x.argmax().item()}


def test_a_saved_program_runs():
    program = spritz.load(SAVED)
    for rows, steps in ((2, 3), (8, 0)):
        x = 9 * torch.arange(rows * 3.0).reshape(rows, 3).cos()
        torch.testing.assert_close(program(x, steps), model(x, steps))


def test_its_tuning_record_is_found():
    assert program_key(spritz.load(SAVED).graph, Settings(threads=2)) == "d37e6156214d3aef68ae164bc38b0295"
