"""Ratios of latencies, and how numbers and failures are worded."""

import numpy as np
import pandas as pd

KEYS = ["model", "batch"]
STATUS_WORDS = {
    "unsupported": "cannot run it",
    "timeout": "over time limit",
    "wrong": "wrong result",
    "failed": "failed",
    "missing": "not installed",
    "unmeasured": "not measured",
    "gpu only": "GPU only",
}


def fastest(rows: pd.DataFrame) -> pd.DataFrame:
    """The fastest of `rows` for each model and batch, in their first order."""
    measured = rows[rows["status"] == "ok"]
    return measured.loc[measured.groupby(KEYS, sort=False)["latency_ms"].idxmin()]


def ratios(slower: pd.DataFrame, faster: pd.DataFrame) -> pd.DataFrame:
    """For each model and batch, the fastest of `slower` over the fastest of `faster`, whose columns end in
    `_faster`. The interval runs between the extremes that the two latencies' intervals allow."""
    both = fastest(slower).merge(fastest(faster), on=KEYS, suffixes=("", "_faster"))
    return both.assign(
        ratio=both["latency_ms"] / both["latency_ms_faster"],
        ratio_low=both["low_ms"] / both["high_ms_faster"],
        ratio_high=both["high_ms"] / both["low_ms_faster"],
    )


def speedups(frame: pd.DataFrame) -> pd.DataFrame:
    """Spritz over the fastest peer."""
    return ratios(frame[frame["peer"]], frame[frame["system"] == "spritz"])


def geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def rounded(value: float) -> str:
    """Three significant digits, without an exponent."""
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:.{max(2 - exponent, 0)}f}"


def latency_text(row: pd.Series) -> str:
    """Milliseconds, starred if the timing stayed noisy, or why there are none."""
    if row["status"] != "ok":
        return STATUS_WORDS[row["status"]]
    return rounded(row["latency_ms"]) + ("*" if row["noisy"] else "")


def ratio_text(row: pd.Series) -> str:
    return f"{rounded(row['ratio'])}× ({rounded(row['ratio_low'])}–{rounded(row['ratio_high'])})"
