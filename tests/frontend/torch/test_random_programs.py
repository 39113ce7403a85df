"""Random programs give eager's results on the interpreter, the CPU and the emulated GPU.

python -m tests.frontend.torch.test_random_programs COUNT FIRST_SEED [TARGET ...]

That runs until COUNT programs have passed, and lists every seed on the way. `pytest -m slow` does it for 5,000.
"""

import collections
import copy
import gc
import itertools
import os
import subprocess
import sys
import traceback

import pytest

import spritz
from spritz.frontend.torch import TorchModel
from tests.frontend.torch.random_programs import random_program
from tests.frontend.torch.support import agrees, assert_agrees, assert_same, outcome

TARGETS = {
    "interpreter": {"target": "interpreter"},
    "cpu": {"target": "cpu", "threads": 2},
    "gpu": {"target": "cuda", "emulate": True},
}
DYNAMIC = {"a": {0: 20}, "b": {0: 20}}


class CapturedOnce(TorchModel):
    """Programs that get the same calls make the same requests, so they can share the answers."""

    def __init__(self, model):
        super().__init__(model)
        self.answers = {}

    def specialise(self, request):
        key = (repr(request.args), request.arguments, request.room, request.exceeded)
        if key not in self.answers:
            self.answers[key] = super().specialise(request)
        return self.answers[key]


def check(seed, targets=TARGETS):
    """Whether there was a program to run: a model that always raises does so while it is captured."""
    model, text, calls = random_program(seed)
    source, dynamic = CapturedOnce(model), DYNAMIC if seed % 8 == 7 else None
    for target in targets:
        try:
            assert_agrees(spritz.compile(source, dynamic=dynamic, **TARGETS[target]), model, calls)
        except Exception as error:
            error.add_note(f"seed {seed} on the {target}:\n{text}")
            raise
    return bool(source.answers)


def run_until(count, first, targets):
    """How many seeds had each verdict by the time that `count` had passed. Failures do not stop it."""
    verdicts = collections.Counter()
    for seed in itertools.count(first):
        try:
            verdict = "passed" if check(seed, targets) else "always raises"
        except Exception as error:
            verdict = "refused" if isinstance(error, spritz.UnsupportedError) else "failed"
            traceback.print_exc(-3, sys.stdout)
        verdicts[verdict] += 1
        print(f"seed {seed} {verdict}: {dict(verdicts)}", flush=True)
        if count in (verdicts["passed"], verdicts["failed"], verdicts["refused"]):
            return verdicts


def run_apart(count, first, *targets, **environment):
    """In a process of its own, since one keeps every library that it has loaded."""
    command = [sys.executable, "-m", __spec__.name, str(count), str(first), *targets]
    subprocess.run(command, env=os.environ | environment, check=True)


@pytest.mark.parametrize("seed", range(8))
def test_on_every_target(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(8, 32))
def test_on_the_interpreter(seed):
    check(seed, ["interpreter"])


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 10_000, 1000))
def test_thousands(first):
    run_apart(500, first)


@pytest.mark.slow
def test_under_address_sanitizer():
    runtime = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    if not os.path.isabs(runtime):
        pytest.skip("gcc has no AddressSanitizer")
    standard = subprocess.run(["gcc", "-print-file-name=libstdc++.so.6"], capture_output=True, text=True).stdout.strip()
    settings = {"CC": "gcc -fsanitize=address", "LD_PRELOAD": f"{runtime} {standard}", "ASAN_OPTIONS": "detect_leaks=0"}
    run_apart(100, 10_000, "cpu", **settings)


@pytest.mark.parametrize("seed", range(42, 45))
def test_saved_and_loaded(seed, tmp_path):
    model, _, calls = random_program(seed)
    agrees(model, *calls, compilations=None).save(tmp_path / "random.spritz")
    loaded = spritz.load(tmp_path / "random.spritz", target="interpreter")
    for args in calls:
        assert_same(outcome(loaded, copy.deepcopy(args)), outcome(model, copy.deepcopy(args)))


if __name__ == "__main__":
    gc.freeze()  # Otherwise every full collection walks all of PyTorch.
    wanted, first, *named = sys.argv[1:]
    found = run_until(int(wanted), int(first), named or TARGETS)
    sys.exit(bool(found["failed"] or found["refused"] > found["passed"] / 100))
