"""Tables, verdicts and the report, from made-up records of another machine."""

import json

import pandas as pd
import pytest

from harness import HarnessError, config, runner
from harness.files import write_record
from harness.plan import Plan

LATENCIES_MS = {
    "nasrnn-b1-dynamic-spritz": 1,
    "nasrnn-b1-dynamic-jax": 8,
    "nasrnn-b1-dynamic-eager": 20,
    "nasrnn-b1-dynamic-base": 2,
    "rae-b1-dynamic-spritz": 5,
    "rae-b1-dynamic-jax": 10,
    "nasrnn-b64-dynamic-spritz": 10,
    "nasrnn-b64-dynamic-torchscript": 20,
    "nasrnn-b64-dynamic-jax": 9,
}
HOSTILE = "=<b>&_|$x$"


def record(**fields):
    machine = {"device": "cuda", "hardware": "A GPU", "commit": "1234567", "date": "2000", "versions": {"jax": "1"}}
    facts = {"inputs": "seeded", "parameters": 1234567, "shapes": [[2, 3], []]}
    return machine | facts | fields


def timed(milliseconds, **fields):
    samples = [milliseconds * factor / 1000 for factor in (0.99, 1, 1, 1, 1.01)]
    costs = {"compile_seconds": 2.0, "peak_bytes": 2**27, "error": 1e-7}
    return record(status="ok", samples=samples, noisy=False, setup="plain", **costs | fields)


def import_set(root, **fields):
    folder = root / "results" / "imported" / "other"
    for name, milliseconds in LATENCIES_MS.items():
        write_record(folder / "records" / f"{name}.json", timed(milliseconds, **fields))
    write_record(folder / "records" / "rae-b1-dynamic-eager.json", record(status="failed", reason=HOSTILE))
    return folder


def make(root, *kinds):
    folders = {"results": str(root / "results"), "build": str(root / "build")}
    labels = {"models": {"rae": {"label": HOSTILE}}}
    plan = Plan(config.load({"device": "cpu"}, folders, labels))
    steps = [step for step in plan.steps.values() if "imported" in step.output.parts and step.kind in kinds]
    return runner.run(plan, steps)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    root = tmp_path_factory.mktemp("present")
    folder = import_set(root)
    assert make(root, "collect", "plot", "tables", "report") == []
    return folder


def test_speedups_are_over_the_fastest_peer_and_base_is_none(drawn):
    table = pd.read_csv(drawn / "tables" / "speedups.csv").query("Batch == 1")
    assert list(table["Fastest peer"][:2]) == ["JAX", "JAX"]
    assert [text.split("×")[0] for text in table["Speed-up"]] == ["8.00", "2.00", "4.00"]


def test_verdicts_on_a_gpu(drawn):
    verdicts = pd.read_csv(drawn / "tables" / "claims.csv")[["Direction", "Size"]].to_numpy().tolist()
    assert verdicts[:4] == [
        ["reproduced", "reproduced"],
        ["reproduced", "not reproduced"],
        ["not reproduced", "not reproduced"],
        ["not measured", "not measured"],
    ]


def test_a_cpu_cannot_test_a_claims_size_or_draw_gpu_bars(tmp_path):
    folder = import_set(tmp_path, device="cpu")
    assert make(tmp_path, "collect", "tables") == []
    assert pd.read_csv(folder / "tables" / "claims.csv")["Size"][0] == "not testable on this hardware"
    assert pd.read_csv(folder / "figure19.csv").set_index("system")["status"]["shared_stack"] == "gpu only"


def test_text_stays_text(drawn):
    assert ",=" not in (drawn / "figure11.csv").read_text()
    assert r"=\<b>&\_\|$x$" in (drawn / "tables" / "models.md").read_text()
    assert r"=<b>\&\_|\$x\$" in (drawn / "tables" / "models.tex").read_text()
    page = (drawn / "report.html").read_text()
    assert "=&lt;b&gt;&amp;_|$x$" in page
    assert HOSTILE not in page


def test_the_report_needs_no_other_file(drawn):
    page = (drawn / "report.html").read_text()
    assert page.count("src=") == page.count('src="data:image/png') == 3
    assert page.count("href=") == page.count('href="#')
    assert "1,234,567" in page


def test_two_machines_are_never_compared(tmp_path):
    folder = import_set(tmp_path)
    write_record(folder / "records" / "rae-b1-dynamic-jax.json", timed(1, hardware="Another GPU"))
    assert "different hardware" in make(tmp_path, "collect")[0]
    assert not (folder / "figure11.csv").exists()


@pytest.mark.parametrize("text", ["{", json.dumps({"format": 2}), json.dumps({"format": 1})])
def test_a_record_that_cannot_be_read_is_named(tmp_path, text):
    folder = import_set(tmp_path)
    (folder / "records" / "a.json").write_text(text)
    with pytest.raises(HarnessError, match=r"a\.json is not a record"):
        make(tmp_path, "collect")


def test_a_set_without_an_end_to_end_comparison(tmp_path):
    folder = tmp_path / "results" / "imported" / "other"
    write_record(folder / "records" / "rae-b1-fixed-jax.json", timed(1))
    assert make(tmp_path, "collect", "tables") == []
    assert pd.read_csv(folder / "tables" / "speedups.csv").empty
