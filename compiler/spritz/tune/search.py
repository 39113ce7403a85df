"""The search. Kernels are tried alone, but only what makes the whole program faster is kept."""

from __future__ import annotations

import itertools
import json
import math
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from spritz import signature, targets
from spritz.closeness import is_close
from spritz.errors import FAULTS, SpritzError
from spritz.hardware import detect_cpu
from spritz.ir import Graph
from spritz.runtime.executable import Executable
from spritz.source import Specialisation
from spritz.targets import Settings, cpu
from spritz.tune import space
from spritz.tune.bench import Bench, benches
from spritz.tune.choices import Choices, program_key, store_for, stored_choices, structure_of
from spritz.tune.race import MIN_GAIN, OutOfTime, Runner, calibrate, race

_PROGRAM_ROUND = 0.02  # Seconds for which each of two programs runs in one round of a race.
_KERNEL_ROUND = 0.003
_DECISIONS_IN_A_TURN = 4
_ADOPTIONS_IN_A_TURN = 3
_KERNEL_SECONDS_IN_A_TURN = 5  # At least; more where a whole program takes long to try.
_LAST_RACE = 10  # The most seconds that are kept for checking the best once more.
_SILENCE = 5  # Seconds between reports of progress.

_FAILURES: tuple[type[Exception], ...] = (SpritzError, MemoryError, *FAULTS.values())


@dataclass(frozen=True)
class Outcome:
    """What a run of the tuner found."""

    speedup: float
    """Of the whole program over the untuned one, as measured in this run. NaN if there was no time to measure."""
    choices: tuple[str, ...]
    trials: int
    """Candidates tried in this run, of kernels and of the whole program."""
    rejected: int
    """Those among them that could not be built or gave other outputs."""
    seconds: float
    finished: bool
    """Whether nothing is left to try."""

    def __str__(self) -> str:
        measured = "kept unmeasured" if math.isnan(self.speedup) else f"{self.speedup:.2f}x as fast as untuned"
        found = f"{measured}, with {'; '.join(self.choices)}" if self.choices else "nothing beats the defaults"
        return f"{self.seconds:.0f} s, {self.trials} trials, {self.rejected} rejected: {found}"


def tune(
    specialisation: Specialisation, inputs: Sequence[np.ndarray], settings: Settings, seconds: float
) -> tuple[Executable, Outcome]:
    """The fastest build found for these inputs of the graph. The search goes on from where the last one stopped."""
    if settings.target != "cpu":
        raise ValueError(f"tuning is for the target cpu, not {settings.target}")
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise ValueError(f"the budget for tuning is a positive number of seconds, not {seconds!r}")
    search = _Search(specialisation, inputs, settings, seconds)
    finished = False
    with suppress(OutOfTime):
        search.resume()
        while search.take_turn():
            pass
        finished = True
    with suppress(OutOfTime):
        search.recheck(search.start + seconds)
    return search.best.executable, search.outcome(finished)


def _meaningful(node: signature.Node, outputs: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """What the caller gets to see of the outputs. The rest holds any values."""
    match node:
        case signature.Tensor(slot, _, shape):
            sizes = (int(outputs[size.slot]) if isinstance(size, signature.Length) else size for size in shape)
            yield np.asarray(outputs[slot][tuple(map(slice, sizes))])
        case signature.Number(slot):
            yield outputs[slot]
        case signature.Choice(slot, options):
            yield outputs[slot]
            yield from _meaningful(options[int(outputs[slot])], outputs)
        case signature.Rows(tensor):
            yield from _meaningful(tensor, outputs)
        case signature.Container(_, children):
            for child in children:
                yield from _meaningful(child, outputs)


class _Build:
    """The whole program under some choices, run once."""

    def __init__(self, choices: Choices, executable: Executable, inputs: Sequence[np.ndarray]) -> None:
        self.choices, self.executable, self.inputs = choices, executable, inputs
        self.outputs = executable.run(inputs)

    def run(self, count: int) -> None:
        addresses = [array.ctypes.data for array in (*self.inputs, *self.outputs)]
        for _ in range(count):
            self.executable.launch(*addresses)


class _Kernel:
    """The search for one workload's trace."""

    def __init__(self, bench: Bench, trials: dict[str, float | None]) -> None:
        self.bench, self.trials = bench, trials
        self.untried = (t for t in space.sample_traces(bench.workload, bench.cpu, bench.threads) if t not in trials)
        self.is_searched = False
        self.count = 0

    def best(self) -> tuple[float, str]:
        return max(((speedup or 0, trace) for trace, speedup in self.trials.items()), default=(0, ""))


class _Search:
    def __init__(
        self, version: Specialisation, inputs: Sequence[np.ndarray], settings: Settings, seconds: float
    ) -> None:
        self.start = self.last_report = time.monotonic()
        self.deadline = self.start + seconds - min(seconds / 10, _LAST_RACE)
        self.graph, self.signature, self.settings = version.graph, version.signature, settings
        self.inputs = [np.asarray(array, order="C") for array in inputs]
        self.store, self.key = store_for(settings), program_key(self.graph, settings)
        self.store.check_writable()
        self.tried = self.store.trials(self.key)
        self.tally: Counter[str] = Counter()

        self.best = self.untuned = self.build(Choices())
        self.speedup = 1.0
        self.build_seconds = time.monotonic() - self.start
        self.trial_seconds = 2 * self.build_seconds  # A guess, until the first whole program has been tried.
        self.wanted = [array.copy() for array in self.seen(self.untuned)]
        self.count, _ = calibrate(self.untuned.run, _PROGRAM_ROUND)
        self.operators: list[str] | None = None
        self.kernels: list[_Kernel] | None = None
        self.shapes: set[tuple[object, ...]] = set()

    def build(self, choices: Choices) -> _Build:
        return _Build(choices, targets.build(self.graph, choices.applied(self.settings)), self.inputs)

    def seen(self, build: _Build) -> list[np.ndarray]:
        return list(_meaningful(signature.sequence(*self.signature.output_trees()), build.outputs))

    def checked(self, choices: Choices) -> _Build | None:
        with suppress(*_FAILURES):
            build = self.build(choices)
            if all(is_close(got, want, None) for got, want in zip(self.seen(build), self.wanted, strict=True)):
                return build
        return None

    def optimised(self, choices: Choices) -> Graph:
        return targets.optimise(self.graph, choices.applied(self.settings))

    def shape_of(self, choices: Choices) -> tuple[object, ...]:
        """Equal for choices that lead to the same program, as when a pass finds nothing to do."""
        graph = self.optimised(choices)
        workers = cpu.team_for(graph, choices.applied(self.settings)).workers
        return structure_of(graph), workers, choices.offloaded

    def outcome(self, finished: bool = False) -> Outcome:
        choices, seconds = tuple(self.best.choices.described()), time.monotonic() - self.start
        return Outcome(self.speedup, choices, self.tally["trials"], self.tally["rejected"], seconds, finished)

    def report(self, at_once: bool = False) -> None:
        if at_once or time.monotonic() > self.last_report + _SILENCE:
            print(f"spritz: tuning, {self.outcome()}", file=sys.stderr, flush=True)
            self.last_report = time.monotonic()

    def record(self, subject: str, candidate: str, speedup: float | None) -> None:
        self.store.add_trial(subject, candidate, speedup)
        self.tally.update(trials=1, rejected=int(speedup is None))
        self.report()

    def need(self, seconds: float) -> None:
        if time.monotonic() + seconds > self.deadline:
            raise OutOfTime

    def resume(self) -> None:
        """Take up the stored choices, unless they are no longer right."""
        choices = stored_choices(self.store, self.key, self.settings)
        if choices == Choices():
            return
        if build := self.checked(choices):
            self.best, self.speedup = build, math.nan
        else:
            self.store.forget_best(self.key)

    def recheck(self, deadline: float) -> None:
        """Drop the best if it now loses to the untuned program. What disturbs a machine can outlast a race."""
        if self.best is self.untuned:
            return
        self.speedup = race(self.untuned.run, self.best.run, self.count, deadline).speedup
        if self.speedup < 1:
            self.best, self.speedup, self.kernels = self.untuned, 1.0, None
            self.store.forget_best(self.key)

    def take_turn(self) -> bool:
        """Some of each kind of trial. Returns whether there were any."""
        before = self.tally["trials"]
        self.recheck(self.deadline)
        self.adopt_kernels()
        halfway = (time.monotonic() + self.deadline) / 2
        for _ in range(_DECISIONS_IN_A_TURN):
            if not self.try_decision() or time.monotonic() + self.trial_seconds > halfway:
                break
        # What the kernels gain counts only if there is time left to try it in the whole program.
        pause = time.monotonic() + max(_KERNEL_SECONDS_IN_A_TURN, 4 * self.trial_seconds)
        end = self.deadline - 2 * self.trial_seconds
        while self.try_kernel() and time.monotonic() < min(pause, end):
            pass
        return self.tally["trials"] > before

    def try_decision(self) -> bool:
        """Returns whether there was one left to try."""
        if self.operators is None:
            self.operators = space.offloadable(self.graph, self.settings)
            self.shapes = {self.shape_of(self.best.choices)}
        for choices in space.neighbours(self.best.choices, self.settings, self.operators):
            # Whatever else has changed about the kernels, a decision that has lost is not worth another build.
            name = replace(choices, traces={}).to_json()
            if name in self.tried or choices == self.best.choices:
                continue
            self.need(self.build_seconds)
            if (shape := self.shape_of(choices)) in self.shapes:
                self.tried[name] = 1.0
                continue
            self.shapes.add(shape)
            if self.try_program(choices, name):
                self.kernels = None
            return True
        return False

    def try_program(self, choices: Choices, name: str) -> bool:
        """Keep `choices` if they beat the best so far, and in a race of its own the untuned program."""
        self.need(self.build_seconds)
        start, speedup, wins = time.monotonic(), None, False
        if build := self.checked(choices):
            result = race(self.best.run, build.run, self.count, self.deadline)
            if result.is_faster:
                result = race(self.untuned.run, build.run, self.count, self.deadline)
            speedup, wins = result.speedup, result.is_faster
            if wins:
                self.best, self.speedup = build, speedup
                self.store.set_best(self.key, choices.to_json(), speedup)
        self.tried[name] = speedup
        self.record(self.key, name, speedup)
        self.report(at_once=wins)
        self.trial_seconds = max(self.trial_seconds, time.monotonic() - start)
        return wins

    def current_kernels(self) -> list[_Kernel]:
        if self.kernels is None:
            self.need(self.build_seconds / 2)
            settings = self.best.choices.applied(self.settings)
            graph = self.optimised(self.best.choices)
            workers = cpu.team_for(graph, settings).workers
            found = benches(*cpu.bound_plan(graph, settings), detect_cpu(settings.arch), workers)
            self.kernels = [_Kernel(bench, self.store.trials(bench.key)) for bench in found]
        return self.kernels

    def try_kernel(self) -> bool:
        """Kernels get trials in proportion to their shares of the time. Returns whether there was one to make."""
        while open_kernels := [kernel for kernel in self.current_kernels() if not kernel.is_searched]:
            kernel = max(open_kernels, key=lambda kernel: kernel.bench.share / (len(kernel.trials) + 1))
            if (trace := next(kernel.untried, None)) is None:
                kernel.is_searched = True
                continue
            self.need(0)
            runner: Runner | None = None
            with suppress(*_FAILURES):
                runner = kernel.bench.checked(json.loads(trace))
            kernel.trials[trace] = runner and self.kernel_speedup(kernel, runner)
            self.record(kernel.bench.key, trace, kernel.trials[trace])
            return True
        return False

    def kernel_speedup(self, kernel: _Kernel, runner: Runner) -> float:
        kernel.count = kernel.count or calibrate(kernel.bench.default, _KERNEL_ROUND)[0]
        result = race(kernel.bench.default, runner, kernel.count, self.deadline)
        return result.speedup if result.is_faster else min(result.speedup, 1)

    def adopt_kernels(self) -> None:
        """Try the winning traces in the whole program: all at once, or else one by one, the most promising first."""
        savings = {}
        for kernel in self.current_kernels():
            speedup, trace = kernel.best()
            if speedup >= MIN_GAIN and json.loads(trace) != self.best.choices.traces.get(kernel.bench.key):
                savings[kernel.bench.key, trace] = kernel.bench.share * (1 - 1 / speedup)
        groups = [list(savings), *([entry] for entry in sorted(savings, key=savings.__getitem__, reverse=True))]
        promising = (group for group in groups if sum(map(savings.__getitem__, group)) >= (MIN_GAIN - 1) / 2)
        candidates = (
            replace(self.best.choices, traces={**self.best.choices.traces, **{key: json.loads(t) for key, t in group}})
            for group in promising
        )
        untried = (
            choices for choices in candidates if choices.to_json() not in self.tried and choices != self.best.choices
        )
        for choices in itertools.islice(untried, _ADOPTIONS_IN_A_TURN):
            self.try_program(choices, choices.to_json())
