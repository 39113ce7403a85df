"""The command line, which follows the plan without Snakemake."""

import subprocess
import sys

import pytest

from harness import ROOT


def harness(folder, *arguments):
    settings = ["--config", "tiny=true", "seconds=0.01", "device=cpu", f"build={folder}/b", f"results={folder}/r"]
    command = [sys.executable, "-m", "harness", *arguments, *settings]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_compare_times_spritz_again_and_may_keep_the_peers(tmp_path):
    arguments = ["compare", "rae", "--systems", "eager", "spritz", "--options", "level=host", "--keep-peers"]
    first = harness(tmp_path, *arguments)
    assert first.returncode == 0, first.stderr
    assert "Geometric mean at batch 1" in first.stdout
    assert '"level=host' in (tmp_path / "r/cpu/records/rae-b1-dynamic-spritz.json").read_text()
    steps = harness(tmp_path, *arguments).stderr.splitlines()
    assert steps == [f"measure {tmp_path}/r/cpu/records/rae-b1-dynamic-spritz.json"]


@pytest.mark.slow
def test_effort_covers_the_targets_that_were_made(tmp_path):
    (tmp_path / "small.yaml").write_text("skip: [seq2seq, blockdrop, traced]")
    assert harness(tmp_path, "run", "figure2", "--configfile", tmp_path / "small.yaml").returncode == 0
    lines = harness(tmp_path, "effort", "--configfile", tmp_path / "small.yaml").stdout.splitlines()
    assert [line.split()[0] for line in lines if line.endswith("GB")] == ["figure2"]


def test_a_mistake_gets_a_message_without_a_traceback(tmp_path):
    run = harness(tmp_path, "run", "figure12")
    assert run.returncode == 1
    assert run.stderr.startswith("there is no target figure12; choose from figure2, figure11")
