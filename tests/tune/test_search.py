"""Races are decided here by a stand-in, so that no test depends on time."""

import itertools
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import onnx
import pytest

import spritz
from spritz.cli import main
from spritz.onednn import library
from spritz.targets import Settings
from spritz.tune import bench, search, space
from spritz.tune.choices import Choices, program_key, store_for
from spritz.tune.race import Result
from tests.graphs import assert_same, normal

X = normal(13, 40)
LONG = 1000


def model(seed=1):
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[13,40] x) => (float[13,72] y) { p = MatMul(x, w) y = Relu(p) }""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(normal(40, 72, seed=seed), "w"))
    return proto


def assert_right(program, seed=1):
    assert_same(program(X), [np.maximum(X @ normal(40, 72, seed=seed), 0)])


class Referee:
    """Every sampled kernel beats the default one alone. `speed` says how fast a whole program is."""

    def __init__(self):
        self.speed = lambda choices: 1.0
        self.races = itertools.count()
        self.interrupt_at = None

    def __call__(self, holder, challenger, count, deadline):
        if next(self.races) == self.interrupt_at:
            raise KeyboardInterrupt
        if not hasattr(holder, "__self__"):
            return Result(2, True)
        speedup = self.speed(challenger.__self__.choices) / self.speed(holder.__self__.choices)
        return Result(speedup, speedup > 1)


@pytest.fixture
def referee(monkeypatch):
    sample = space.sample_traces
    monkeypatch.setattr(space, "sample_traces", lambda *args: itertools.islice(sample(*args), 3))
    monkeypatch.setattr(search, "race", referee := Referee())
    return referee


@pytest.fixture
def untuned():
    return spritz.compile(model(), X, tune=False)


def test_what_wins_is_used_at_once_and_later_with_any_weights(referee, untuned, tmp_path, capsys):
    referee.speed = lambda choices: 1 + bool(choices.traces)
    tuned = spritz.compile(model(), X, tune=LONG)
    assert "2.00x as fast as untuned, with 1 kernel schedule" in capsys.readouterr().err
    assert_right(tuned)
    retrained = spritz.compile(model(seed=2), X)
    assert_right(retrained, seed=2)
    assert retrained.source == tuned.source != untuned.source == spritz.compile(model(), X, tune=False).source

    untuned.save(tmp_path / "m.spritz")
    assert spritz.load(tmp_path / "m.spritz", tune=False).source == untuned.source
    script = "import spritz, sys; print(spritz.load(sys.argv[1]).source, end='')"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.spritz"], text=True) == tuned.source


def test_a_kernel_that_wins_alone_and_not_in_the_program_is_dropped(referee, untuned):
    referee.speed = lambda choices: 0.9 if choices.traces else 1
    outcome = spritz.compile(model()).tune(LONG, X)
    assert outcome.finished and outcome.trials > 3 and outcome.choices == ()
    assert spritz.compile(model(), X).source == untuned.source


def test_stored_choices_that_have_become_slower_are_forgotten(referee, untuned):
    referee.speed = lambda choices: 1 + bool(choices.traces)
    assert spritz.compile(model()).tune(LONG, X).choices
    referee.speed = lambda choices: 0.9 if choices.traces else 1
    assert spritz.compile(model()).tune(LONG, X).choices == ()
    assert spritz.compile(model(), X).source == untuned.source


def test_a_gain_that_does_not_last_is_dropped_before_the_search_ends(referee, untuned):
    def speed(choices):
        is_stored = store_for(Settings()).best(program_key(untuned.graph, Settings())) is not None
        return 1 if not choices.traces else 0.5 if is_stored else 2

    referee.speed = speed
    assert spritz.compile(model()).tune(LONG, X).choices == ()
    assert spritz.compile(model(), X).source == untuned.source


def test_a_wrong_kernel_is_never_timed(referee, monkeypatch):
    build = bench.Bench._build
    monkeypatch.setattr(bench.Bench, "_build", lambda self, trace: (lambda count: None) if trace else build(self, None))
    outcome = spritz.compile(model(), options=spritz.Options(onednn=False)).tune(LONG, X)
    assert outcome.rejected == 3 and next(referee.races) == outcome.trials - 3


def test_a_wrong_program_is_never_kept(referee, monkeypatch):
    referee.speed = lambda choices: 1 + (choices != Choices())
    wrong, build = spritz.compile(model(seed=2)).executable, search.targets.build
    program = spritz.compile(model())
    monkeypatch.setattr(
        search.targets, "build", lambda graph, settings: build(graph, settings) if settings == Settings() else wrong
    )
    outcome = program.tune(LONG, X)
    assert outcome.rejected and outcome.choices == ()
    assert_right(program)


def test_an_interrupted_search_goes_on_where_it_stopped(referee, records):
    whole = spritz.compile(model()).tune(LONG, X).trials
    records.unlink()
    referee.races, referee.interrupt_at = itertools.count(), whole - 2
    with pytest.raises(KeyboardInterrupt):
        spritz.compile(model()).tune(LONG, X)
    resumed, again = (spritz.compile(model()).tune(LONG, X).trials for _ in range(2))
    with closing(sqlite3.connect(records)) as database:
        (distinct,) = database.execute("SELECT count(*) FROM trials").fetchone()
    assert resumed >= 2 and again == 0 and distinct == whole - 2 + resumed


def test_a_spent_budget_ends_the_search():
    program = spritz.compile(model())
    outcome = program.tune(1e-9, X)
    assert (outcome.trials, outcome.finished) == (0, False)
    assert_right(program)


@pytest.mark.skipif(library.find() is None, reason="oneDNN is not installed: run env/onednn.sh")
def test_onednn_is_chosen_where_it_wins_and_not_missed_once_it_is_gone(referee, untuned, monkeypatch, tmp_path):
    referee.speed = lambda choices: 1 + bool(choices.offloaded)
    assert spritz.compile(model()).tune(LONG, X).choices == ("oneDNN for matmul, 40 to 72",)
    program = spritz.compile(model(), X)
    assert "oneDNN matmul" in program.explain()
    assert_right(program)
    monkeypatch.setenv("SPRITZ_ONEDNN", str(tmp_path))
    assert spritz.compile(model(), X).source == untuned.source


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace('"split"', '"a_primitive_that_is_gone"'),
        lambda text: text.replace("out_", "renamed_"),
        lambda text: text.replace('"split",', '"split", 1,'),
        lambda text: text.replace('"options": {}', '"options": {"an_option_that_is_gone": false}'),
        lambda text: text[:-9],
    ],
)
def test_a_record_that_no_longer_replays_gives_the_default(referee, untuned, damage):
    referee.speed = lambda choices: 1 + bool(choices.traces)
    spritz.compile(model()).tune(LONG, X)
    store, key = store_for(Settings()), program_key(untuned.graph, Settings())
    store.set_best(key, damage(store.best(key)), 2)
    assert spritz.compile(model(), X).source == untuned.source


def test_a_damaged_file_stops_a_search_but_not_a_compilation(records):
    records.parent.mkdir()
    records.write_text("not a database, but long enough to be taken for one")
    with pytest.warns(UserWarning, match="built untuned"):
        assert_right(program := spritz.compile(model(), X))
    with pytest.raises(spritz.SpritzError, match="SPRITZ_TUNING"):
        program.tune(LONG, X)


def test_results_of_unknown_length_are_compared_as_far_as_they_go(referee):
    growing = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[8] x, int64 steps) => (float[?,8] all) {
            last, all = Loop(steps, "", x) <body = b (int64 i, bool go, float[8] a)
                => (bool more, float[8] c, float[8] d) {
                more = Identity(go) t = Tanh(a) c = Add(t, x) d = Neg(c) }>
        }""")
    program, arguments = spritz.compile(growing), (normal(8), np.array(70))
    referee.speed = lambda choices: 1 + ("fuse" in choices.options)
    outcome = program.tune(LONG, *arguments)
    assert (outcome.choices, outcome.rejected) == (("fuse=False",), 0)
    assert_same(program(*arguments), spritz.compile(growing, target="interpreter")(*arguments))


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"tune": 5}, "needs example arguments"),
        *(({"args": X, "tune": budget}, "positive number of seconds") for budget in (0, -1, "5", float("nan"))),
        ({"args": X, "tune": 5, "target": "interpreter"}, "for the target cpu"),
    ],
)
def test_bad_requests_are_named(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        spritz.compile(model(), **keywords)


def test_the_command_tunes_for_the_other_commands(referee, untuned, tmp_path, capsys):
    def report(*words):
        assert main([*words, str(tmp_path / "m.onnx"), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    onnx.save(model(), tmp_path / "m.onnx")
    referee.speed = lambda choices: 1 + bool(choices.traces)
    facts = report("tune", "--seconds", str(LONG))
    assert (facts["speedup"], facts["choices"], facts["finished"]) == (2, ["1 kernel schedule"], True)
    assert (
        report("inspect", "--source", "--untuned")["source"]
        == untuned.source
        != report("inspect", "--source")["source"]
    )
