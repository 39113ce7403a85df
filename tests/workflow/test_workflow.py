"""Snakemake on the tiny config, in a copy of the checkout."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

from harness import ROOT

USER_MODEL = """
import torch

class Halve(torch.nn.Module):
    def forward(self, x):
        while x.abs().max() > 1:
            x = x / 2
        return x

def build(batch, count):
    return Halve(), [(3.0**index * torch.randn(batch, 5),) for index in range(count)]
"""
USER_PEER = """
from baselines.interface import Runner

def prepare(job):
    yield Runner("returns its input", lambda x: x)
"""
USER_CONFIG = """
models:
  halve: {label: Halve}
systems:
  lazy: {label: Lazy, colour: "#000000", groups: [peers], models: [halve]}
  impostor: {label: Impostor, colour: "#000000", adapter: lazy, format: spritz}
experiments:
  mine: {title: Mine, models: [halve], systems: [lazy, jax, spritz]}
"""


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a checkout")
    for part in ("baselines", "config", "harness", "models", "profiles", "workflow"):
        shutil.copytree(ROOT / part, folder / part)
    shutil.copy(ROOT / "Snakefile", folder)
    (folder / "models" / "halve.py").write_text(USER_MODEL)
    (folder / "baselines" / "systems" / "lazy.py").write_text(USER_PEER)
    (folder / "mine.yaml").write_text(USER_CONFIG)
    return folder


def command(*arguments, configfiles=()):
    files = ["config/tiny.yaml", "mine.yaml", *configfiles]
    return [sys.executable, "-m", "snakemake", *arguments, "--configfile", *files, "--config", "device=cpu"]


def snakemake(checkout, *arguments, configfiles=(), succeeds=True):
    run = subprocess.run(command(*arguments, configfiles=configfiles), cwd=checkout, capture_output=True, text=True)
    assert (run.returncode == 0) == succeeds, run.stdout + run.stderr
    return run.stdout + run.stderr


@pytest.fixture(scope="module")
def resumed(checkout):
    """Kills `all` once it has two records, and runs it again. Gives the results, and the first record's bytes."""
    results = checkout / "results" / "tiny" / "cpu"
    log = checkout / "killed.log"
    with log.open("w") as stream:
        run = subprocess.Popen(command("all"), cwd=checkout, stderr=stream, start_new_session=True)
    try:
        while log.read_text().count("(Rule: measure)") < 2:
            assert run.poll() is None, log.read_text()
            time.sleep(0.05)
    finally:
        if run.poll() is None:
            os.killpg(run.pid, signal.SIGKILL)
        run.wait()
    first = min(results.glob("records/[!.]*.json"), key=lambda path: path.stat().st_mtime_ns)
    before = first.read_bytes()
    assert not (results / "report.html").exists()
    snakemake(checkout, "all")
    return results, first, before


def test_a_killed_run_resumes_with_nothing_lost(resumed):
    results, first, before = resumed
    assert first.read_bytes() == before
    for number in (2, 11, 14, 15, 16, 17, 18, 19):
        assert (results / f"figure{number}.pdf").read_bytes().startswith(b"%PDF")
        assert (results / f"figure{number}.png").stat().st_size > 10_000
        assert "ok" in set(pd.read_csv(results / f"figure{number}.csv")["status"])
    assert "figure20 needs an AMD GPU" in (results / "report.html").read_text()


def test_a_second_run_does_nothing(checkout, resumed):
    assert "Nothing to be done" in snakemake(checkout, "all")


def test_a_record_holds_its_samples_and_their_origin(resumed):
    record = json.loads((resumed[0] / "records" / "rae-b1-fixed-spritz.json").read_text())
    assert len(record["samples"]) >= 5
    assert record["error"] < 1e-4
    assert 0 < record["kernel_share"] <= 1
    assert record["inputs"] == "seeded"
    assert record["hardware"].endswith("1 thread")
    assert {"torch", "cc", "python"} <= set(record["versions"])


def test_failing_peers_are_shown_with_the_reason(resumed):
    mine = pd.read_csv(resumed[0] / "mine.csv").set_index("system")
    assert dict(mine["status"]) == {"lazy": "wrong", "jax": "unsupported", "spritz": "ok"}
    assert "relative error" in mine["reason"]["lazy"]
    assert "has no port" in mine["reason"]["jax"]


def test_a_wrong_spritz_fails_the_workflow(checkout, resumed):
    (checkout / "wrong.yaml").write_text("experiments: {wrong: {title: W, models: [halve], systems: [impostor]}}")
    output = snakemake(checkout, "wrong", configfiles=["wrong.yaml"], succeeds=False)
    assert "Spritz did not pass halve-b1-dynamic-impostor (wrong)" in output
    assert not list(resumed[0].glob("records/*impostor*"))


def test_a_changed_model_reruns_its_own_jobs(checkout, resumed):
    model = checkout / "models" / "halve.py"
    model.write_text(USER_MODEL + "# changed\n")
    try:
        output = snakemake(checkout, "all", "--dry-run")
    finally:
        model.write_text(USER_MODEL)
    rerun = [line for line in output.splitlines() if "wildcards: name=" in line]
    assert len(rerun) == 7
    assert all("name=halve" in line for line in rerun)


def test_a_bad_config_names_the_key(checkout):
    (checkout / "bad.yaml").write_text("models: {rae: {batches: none}}")
    assert "config key models.rae.batches" in snakemake(checkout, configfiles=["bad.yaml"], succeeds=False)


def test_figure20_says_what_it_needs(checkout):
    assert "--config device=rocm" in snakemake(checkout, "figure20")


def test_the_default_target_is_figure11(checkout):
    assert "cpu/figure11.png" in snakemake(checkout, "--dry-run", "--forceall")
