"""The paper's claims beside our measurements, with computed verdicts."""

from typing import Any

import pandas as pd

from harness.present.ratios import ratio_text, ratios

CLOSE_ENOUGH = 0.8
"""A claim's size is reproduced if our ratio is at least this share of the paper's."""


def judge(claims: list[dict[str, Any]], frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    columns = ["Claim", "Paper", "Measured", "Direction", "Size"]
    return pd.DataFrame([_verdict(claim, frames.get(claim["experiment"])) for claim in claims], columns=columns)


def _verdict(claim: dict[str, Any], frame: pd.DataFrame | None) -> list[str]:
    stated = [claim["claim"], f"{claim['paper']:g}×"]
    measured = None if frame is None else ratios(_side(frame, claim, "slower"), _side(frame, claim, "faster"))
    if measured is None or measured.empty:
        return [*stated, "", "not measured", "not measured"]
    best = measured.loc[measured["ratio"].idxmax()]
    size = _word(best["ratio"] >= CLOSE_ENOUGH * claim["paper"])
    return [
        *stated,
        ratio_text(best),
        _word(best["ratio_low"] > 1),
        "not testable on this hardware" if best["device"] == "cpu" else size,
    ]


def _side(frame: pd.DataFrame, claim: dict[str, Any], side: str) -> pd.DataFrame:
    wanted = claim | claim[side]
    for column in ("model", "batch", "variant"):
        if column in wanted:
            frame = frame[frame[column] == wanted[column]]
    if "systems" in wanted:
        frame = frame[frame["system"].isin(wanted["systems"]) | (frame["peer"] & ("peers" in wanted["systems"]))]
    return frame


def _word(holds: bool) -> str:
    return "reproduced" if holds else "not reproduced"
