"""Random programs give eager's results on the interpreter and on every target, or are refused for an ambiguous write.

pytest -m slow tests/frontend/torch/test_random_programs.py
"""

import copy
import os
import subprocess
import sys

import pytest

import spritz
from tests.frontend.torch.random_programs import random_program
from tests.frontend.torch.support import agrees, assert_same, outcome

TARGETS = {
    "interpreter": {"target": "interpreter"},
    "cpu": {"target": "cpu", "threads": 2},
    "gpu": {"target": "cuda", "emulate": True},
}


def check(seeds, target, **options):
    refused = 0
    for seed in seeds:
        program, source, calls = random_program(seed)
        try:
            agrees(program, *calls, compilations=None, **TARGETS[target], **options)
        except BaseException as error:
            if not (isinstance(error, spritz.UnsupportedError) and "may or may not change" in str(error)):
                error.add_note(f"seed {seed}:\n{source}")
                raise
            refused += 1
    assert refused <= len(seeds) / 4 + 1


@pytest.mark.parametrize(
    ("target", "seeds"), [("interpreter", range(20)), ("cpu", range(30, 36)), ("gpu", range(36, 39))]
)
def test_a_few(target, seeds):
    check(seeds, target)


def test_with_dynamic_shapes():
    check(range(50, 56), "interpreter", dynamic={"a": {0: 20}, "b": {0: 20}})


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("first", range(0, 5000, 100))
def test_thousands(first, target):
    check(range(first, first + 100), target)


@pytest.mark.slow
def test_under_address_sanitizer():
    runtime = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    if not os.path.isabs(runtime):
        pytest.skip("gcc has no AddressSanitizer")
    standard = subprocess.run(["gcc", "-print-file-name=libstdc++.so.6"], capture_output=True, text=True).stdout.strip()
    settings = {"CC": "gcc -fsanitize=address", "LD_PRELOAD": f"{runtime} {standard}", "ASAN_OPTIONS": "detect_leaks=0"}
    script = "from tests.frontend.torch.test_random_programs import check; check(range(20), 'cpu')"
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)


@pytest.mark.parametrize("seed", range(42, 45))
def test_saved_and_loaded(seed, tmp_path):
    model, _, calls = random_program(seed)
    try:
        program = agrees(model, *calls, compilations=None)
    except spritz.UnsupportedError:
        pytest.skip("an ambiguous write")
    program.save(tmp_path / "random.spritz")
    loaded = spritz.load(tmp_path / "random.spritz", target="interpreter")
    for args in calls:
        assert_same(outcome(loaded, copy.deepcopy(args)), outcome(model, copy.deepcopy(args)))
