"""The plot step: an experiment's table as a figure, in PNG and PDF.

Each bar is named on its axis, so that a figure needs no legend and reads the same in greyscale.
"""

import math
import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.files import atomic
from harness.present import collect
from harness.present.ratios import KEYS, STATUS_WORDS, geometric_mean, latency_text, rounded, speedups

WIDTH = 7.2
"""Inches: the text width of a two-column paper."""
BAR_PITCH, PANEL_MARGIN, LINE_PANEL_HEIGHT, TEXT_LINE = 0.155, 0.62, 2.5, 0.125
INK, FAINT = "#222222", "#666666"
MARKERS = "os^DvP<X>"
STYLE = {
    "font.size": 7,
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "hatch.linewidth": 0.5,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}
HATCHED: dict[str, Any] = {"color": "white", "edgecolor": INK, "linewidth": 0.4, "hatch": "//////"}
ERROR_BARS: dict[str, Any] = {"elinewidth": 0.7, "capsize": 1.5, "capthick": 0.7}


def run(spec: dict[str, Any], output: Path) -> None:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = draw(collect.read(spec["data"]), spec)
        with atomic(output.with_suffix(".pdf")) as partial:
            figure.savefig(partial, metadata={"CreationDate": None})
        with atomic(output) as partial:
            figure.savefig(partial, dpi=220)


def draw(frame: pd.DataFrame, experiment: dict[str, Any]) -> Figure:
    panels = [rows for _, rows in frame.groupby(KEYS, sort=False)]
    gains = speedups(frame) if experiment.get("speedups") else frame.iloc[:0]
    lines = "against" in experiment
    long_labels = _bar_labels(frame).str.len().max() > 18
    columns = min(len(panels), 2 if lines or long_labels else 3)
    cells = [len(rows) for rows in panels] + ([len(gains) + 1] if len(gains) else [])
    slots = [max(cells[first : first + columns]) for first in range(0, len(cells), columns)]
    heights = [LINE_PANEL_HEIGHT if lines else PANEL_MARGIN + BAR_PITCH * count for count in slots]
    caption = textwrap.wrap(_caption(frame, experiment), 145)

    figure = Figure(figsize=(WIDTH, sum(heights) + 0.3 + TEXT_LINE * len(caption)), layout="constrained")
    figure.suptitle(experiment["title"], fontsize=10, fontweight="bold", x=0.005, ha="left")
    figure.supxlabel("\n".join(caption), fontsize=6.5, color=FAINT, x=0.005, ha="left")
    grid = figure.add_gridspec(len(slots), columns, height_ratios=[count + 0.2 for count in slots])
    for index, rows in enumerate(panels):
        axes = figure.add_subplot(grid[divmod(index, columns)])
        batch = f", batch {rows['batch'].iloc[0]}" if frame["batch"].nunique() > 1 else ""
        axes.set_title(rows["model_label"].iloc[0] + batch)
        if lines:
            _draw_lines(axes, rows, experiment["against"])
        else:
            _draw_bars(axes, rows, experiment.get("kernel_time", False))
    if len(gains):
        row, column = divmod(len(panels), columns)
        _draw_speedups(figure.add_subplot(grid[row, column:]), gains)
    return figure


def _draw_bars(axes: Axes, rows: pd.DataFrame, kernel_time: bool) -> None:
    for position, (_, row) in enumerate(rows.iterrows()):
        text = latency_text(row)
        if row["status"] != "ok":
            _annotate(axes, position, 0, text, color=FAINT, style="italic")
            continue
        _bar(axes, position, row["latency_ms"], row["low_ms"], row["high_ms"], row["colour"])
        if kernel_time and math.isnan(row["kernel_share"]):
            text += " (no profile)"
        elif kernel_time:
            text += f" ({row['kernel_share']:.0%})"
            inside = row["kernel_share"] * row["latency_ms"]
            axes.barh(position, row["latency_ms"] - inside, 0.72, left=inside, **HATCHED)
        _annotate(axes, position, row["high_ms"], text, weight="bold" if row["system"] == "spritz" else "normal")
    longest = rows["high_ms"].max() if rows["high_ms"].notna().any() else 1
    _finish_bars(axes, list(_bar_labels(rows)), longest * (1.55 if kernel_time else 1.3), "Latency (ms)")


def _draw_speedups(axes: Axes, gains: pd.DataFrame) -> None:
    colour = gains["colour_faster"].iloc[0]
    axes.axvline(1, color=FAINT, linewidth=0.6, linestyle=":", zorder=0)
    for position, (_, row) in enumerate(gains.iterrows()):
        _bar(axes, position, row["ratio"], row["ratio_low"], row["ratio_high"], colour)
        _annotate(axes, position, row["ratio_high"], f"{rounded(row['ratio'])}× {row['system_label']}")
    mean, low, high = (geometric_mean(gains[column]) for column in ("ratio", "ratio_low", "ratio_high"))
    _bar(axes, len(gains), mean, low, high, colour)
    _annotate(axes, len(gains), high, f"{rounded(mean)}×", weight="bold")
    axes.set_title("Spritz against the fastest peer")
    labels = [*gains["model_label"], "Geometric mean"]
    _finish_bars(axes, labels, 1.5 * max(gains["ratio_high"].max(), 1), "Speed-up")
    axes.locator_params(axis="x", nbins=8, steps=[1, 2, 5, 10])


def _draw_lines(axes: Axes, rows: pd.DataFrame, against: str) -> None:
    for index, (label, series) in enumerate(rows.groupby("system_label", sort=False)):
        failures = series.loc[series["status"] != "ok", "status"]
        axes.errorbar(
            100 * series[against],
            series["latency_ms"],
            yerr=[series["latency_ms"] - series["low_ms"], series["high_ms"] - series["latency_ms"]],
            label=f"{label} ({STATUS_WORDS[failures.iloc[0]]})" if len(failures) else label,
            color=series["colour"].iloc[0],
            marker=MARKERS[index % len(MARKERS)],
            markersize=4,
            markeredgecolor=INK,
            markeredgewidth=0.5,
            ecolor=INK,
            **ERROR_BARS,
        )
    axes.set(xlabel="Blocks that run (%)", ylabel="Latency (ms)", xticks=100 * rows[against].unique())
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)


def _bar(axes: Axes, position: int, value: float, low: float, high: float, colour: str) -> None:
    axes.barh(position, value, 0.72, color=colour, edgecolor=INK, linewidth=0.4)
    axes.errorbar(value, position, xerr=[[value - low], [high - value]], ecolor=INK, **ERROR_BARS)


def _annotate(axes: Axes, position: int, end: float, text: str, **font: Any) -> None:
    place: dict[str, Any] = {"xytext": (3, -0.3), "textcoords": "offset points", "va": "center"}
    axes.annotate(text, (end, position), fontsize=6.5, **place, **font)


def _finish_bars(axes: Axes, labels: list[str], limit: float, unit: str) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=4)
    axes.set(xlim=(0, limit), ylim=(len(labels) - 0.4, -0.6), xlabel=unit)


def _bar_labels(rows: pd.DataFrame) -> pd.Series:
    return (rows["system_label"] + ", " + rows["variant_label"]).str.removesuffix(", ")


def _caption(frame: pd.DataFrame, experiment: dict[str, Any]) -> str:
    first = frame.dropna(subset="hardware").iloc[0]
    parts = [f"{first['device'].upper()}: {first['hardware']}.", "Float32; medians with 95% confidence intervals."]
    if "note" in experiment:
        parts.append(experiment["note"])
    if experiment.get("kernel_time"):
        parts.append("In brackets: the share of time in kernels, by a profiler; the hatched part is the rest.")
    if frame["noisy"].eq(True).any() and "against" not in experiment:
        parts.append("* Still noisy after repeating.")
    timeouts = frame.loc[frame["status"] == "timeout", "reason"]
    if len(timeouts):
        parts.append(f"Over time limit: {timeouts.iloc[0]}.")
    refusals = frame[frame["status"] == "unsupported"]
    if len(refusals):
        parts.append("The CSV file says why a system cannot run a model.")
    return " ".join(parts)
