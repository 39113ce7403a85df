"""A change reruns just the steps that depend on it."""

import shutil

import pytest

from harness import ROOT, config, sources
from harness.plan import Plan


@pytest.fixture
def changed_by(tmp_path, monkeypatch):
    """The measurements whose digest changes when a file grows by a line, or a setting is overridden."""
    for folder in ("models", "baselines", "harness", "compiler"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(sources, "ROOT", tmp_path)

    def digests(override):
        sources.module_digest.cache_clear()
        sources.compiler_digest.cache_clear()
        steps = Plan(config.load({"device": "cpu"}, override)).steps.values()
        return {step.output.stem: step.digest for step in steps if step.kind == "measure"}

    def changed(file=None, override=None):
        before = digests({})
        if file is not None:
            with (tmp_path / file).open("a") as stream:
                stream.write("# changed\n")
        after = digests(override or {})
        return {name for name in before if after[name] != before[name]}, set(before)

    yield changed
    sources.module_digest.cache_clear()
    sources.compiler_digest.cache_clear()


@pytest.mark.parametrize(
    ("file", "affected"),
    [
        ("compiler/spritz/options.py", lambda name: name.endswith(("-spritz", "-base", "-scheduled"))),
        ("models/blockdrop.py", lambda name: name.startswith("blockdrop-")),
        ("baselines/ports/jax/lstm.py", lambda name: name.startswith("lstm-") and name.endswith("-jax")),
        ("baselines/ports/jax/layers.py", lambda name: name.endswith("-jax")),
        ("baselines/systems/open_vino.py", lambda name: name.endswith("-openvino")),
        ("harness/present/plot.py", lambda name: False),
        ("harness/timing.py", lambda name: True),
    ],
)
def test_a_changed_file(changed_by, file, affected):
    changed, everything = changed_by(file)
    assert changed == set(filter(affected, everything))


def test_a_changed_size(changed_by):
    changed, everything = changed_by(override={"models": {"rae": {"options": {"width": 64}, "label": "R"}}})
    assert changed == {name for name in everything if name.startswith("rae-")}


def test_labels_and_colours_measure_nothing_again(changed_by):
    assert changed_by(override={"systems": {"jax": {"label": "XLA", "colour": "#000000"}}})[0] == set()


def test_figures_share_measurements():
    plan = Plan(config.load({"device": "cpu"}))
    headline, full = (set(plan.targets[name][0].needs[0].needs) for name in ("figure11", "figure14"))
    assert headline < full


def test_figure20_is_for_amd_gpus():
    assert Plan(config.load({"device": "rocm"})).targets["figure20"]
    plan = Plan(config.load({"device": "cpu", "results": "nowhere"}))
    assert not plan.targets["figure20"]
    assert "needs an AMD GPU" in plan.why_empty("figure20")
