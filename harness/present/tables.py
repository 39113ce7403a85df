"""The tables step: each table in CSV, Markdown and LaTeX."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from harness.files import write_text
from harness.present import collect
from harness.present.claims import judge
from harness.present.ratios import KEYS, STATUS_WORDS, geometric_mean, latency_text, ratio_text, rounded, speedups

LATEX_SYMBOLS = {"×": r"$\times$", "±": r"$\pm$", "–": "--"}


def run(spec: dict[str, Any], output: Path) -> None:
    frames = {name: collect.read(path) for name, path in spec["data"].items()}
    rows = pd.concat([frame.assign(experiment=name) for name, frame in frames.items()], ignore_index=True)
    collect.require_one_machine(rows)
    rows = rows[rows["variant"] == "dynamic"]
    unique = rows.drop_duplicates([*KEYS, "system"])
    tables = {
        "claims": judge(spec["claims"], frames),
        "speedups": _speedups(unique),
        "latency": _by_system(unique, _latency),
        "compile_time": _by_system(unique, lambda row: f"{row['compile_s']:.1f}"),
        "memory": _by_system(unique, lambda row: f"{row['peak_mib']:.0f}"),
        "models": _models(unique),
    }
    for name, table in tables.items():
        write_text(output.with_name(f"{name}.md"), _markdown(table))
        write_text(output.with_name(f"{name}.tex"), _latex(table))
        write_text(output.with_name(f"{name}.csv"), collect.to_csv(table))


def _models(rows: pd.DataFrame) -> pd.DataFrame:
    first = rows.dropna(subset="parameters").drop_duplicates("model")
    return pd.DataFrame(
        {
            "Model": first["model_label"],
            "What it is": first["about"],
            "Parameters": [f"{int(count):,}" for count in first["parameters"]],
            "Input shapes": first["shapes"],
            "Inputs": first["inputs"],
        }
    )


def _by_system(rows: pd.DataFrame, cell: Callable[[pd.Series], str]) -> pd.DataFrame:
    systems = rows.sort_values("peer", ascending=False, kind="stable")["system_label"].unique()
    table = [
        {"Model": group["model_label"].iloc[0], "Batch": str(group["batch"].iloc[0])}
        | {row["system_label"]: STATUS_WORDS.get(row["status"]) or cell(row) for _, row in group.iterrows()}
        for _, group in rows.groupby(KEYS, sort=False)
    ]
    return pd.DataFrame(table, columns=["Model", "Batch", *systems]).fillna("")


def _latency(row: pd.Series) -> str:
    reach = max(row["high_ms"] - row["latency_ms"], row["latency_ms"] - row["low_ms"])
    return f"{latency_text(row)} ±{reach / row['latency_ms']:.1%}"


def _speedups(rows: pd.DataFrame) -> pd.DataFrame:
    """A geometric mean for each batch size and each set of models that an experiment brings in."""
    table = []
    for (_, batch), gains in speedups(rows).groupby(["experiment", "batch"], sort=False):
        for _, row in gains.iterrows():
            latencies = rounded(row["latency_ms"]), rounded(row["latency_ms_faster"])
            table.append([row["model_label"], str(batch), row["system_label"], *latencies, ratio_text(row)])
        table.append(["Geometric mean", str(batch), "", "", "", f"{rounded(geometric_mean(gains['ratio']))}×"])
    return pd.DataFrame(table, columns=["Model", "Batch", "Fastest peer", "Peer (ms)", "Spritz (ms)", "Speed-up"])


def _markdown(table: pd.DataFrame) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\|*_<\[`])", r"\\\1", text)

    return table.map(escape).rename(columns=escape).to_markdown(index=False, disable_numparse=True) + "\n"


def _latex(table: pd.DataFrame) -> str:
    styled = table.style.hide(axis="index").format(escape="latex").format_index(escape="latex", axis="columns")
    return styled.to_latex(hrules=True).translate(str.maketrans(LATEX_SYMBOLS))
