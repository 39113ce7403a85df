"""The report step: figures, tables and provenance in one HTML file that needs nothing else."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from harness.files import write_text
from harness.present import collect
from harness.present.claims import CLOSE_ENOUGH
from harness.present.ratios import STATUS_WORDS


def run(spec: dict[str, Any], output: Path) -> None:
    rows = pd.concat(map(collect.read, spec["data"].values()), ignore_index=True)
    collect.require_one_machine(rows)
    rows = rows.dropna(subset="hardware").drop_duplicates(["model", "batch", "variant", "system"])
    figures = [
        {"name": name, "title": title, "png": base64.b64encode(output.with_name(f"{name}.png").read_bytes()).decode()}
        for name, title in spec["titles"].items()
    ]
    tables = {
        path.stem: pd.read_csv(path, dtype=str, keep_default_na=False)
        for path in (output.parent / "tables").glob("[!.]*.csv")
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("report.html").render(
        hardware=rows["hardware"].iloc[0],
        device=rows["device"].iloc[0],
        figures=figures,
        absent=spec["absent"],
        close_enough=CLOSE_ENOUGH,
        tables=tables | {"gaps": _gaps(rows), "setups": _setups(rows), "provenance": _provenance(rows)},
    )
    write_text(output, page)


def _describe(rows: pd.DataFrame) -> dict[str, pd.Series]:
    model = (rows["model_label"] + ", " + rows["variant_label"]).str.removesuffix(", ")
    return {"Model": model, "Batch": rows["batch"], "System": rows["system_label"]}


def _gaps(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["status"] != "ok"]
    return pd.DataFrame(_describe(rows) | {"Outcome": rows["status"].map(STATUS_WORDS), "Reason": rows["reason"]})


def _setups(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["status"] == "ok"]
    details = {"Set-up": rows["setup"], "Samples": rows["samples"].astype(int)}
    return pd.DataFrame(_describe(rows) | details | {"Error": rows["error"].map("{:.0e}".format)})


def _provenance(rows: pd.DataFrame) -> pd.DataFrame:
    versions = pd.DataFrame(map(json.loads, rows["versions"].unique()))
    facts = {
        "Hardware": rows["hardware"].iloc[0],
        "Measured": f"{rows['date'].min()} to {rows['date'].max()}",
        "Commit": ", ".join(rows["commit"].unique()),
        "Inputs": ", ".join(rows["inputs"].unique()),
        "Measurements": f"{len(rows)}, of which {rows['noisy'].eq(True).sum()} stayed noisy",
        "Largest relative error": f"{rows['error'].max():.1e}",
    } | {name: ", ".join(versions[name].dropna().unique()) for name in versions}
    return pd.DataFrame(facts.items(), columns=["Item", "Value"])
