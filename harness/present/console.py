"""A comparison as text for a terminal."""

import pandas as pd

from harness.present.ratios import KEYS, geometric_mean, latency_text, rounded, speedups


def render(frame: pd.DataFrame) -> str:
    cells = frame.assign(text=frame.apply(latency_text, axis=1))
    table = cells.pivot_table(index=KEYS, columns="system", values="text", aggfunc="first", sort=False)
    gains = speedups(frame).set_index(KEYS)
    table["speed-up"] = gains["ratio"].map(rounded)
    table["compile s"] = frame[frame["system"] == "spritz"].set_index(KEYS)["compile_s"].round(1)
    lines = ["Median milliseconds a call (* noisy); Spritz's speed-up is over the fastest peer shown."]
    lines.append(table.reset_index().astype(object).fillna("").to_string(index=False))
    for batch, rows in gains.groupby("batch"):
        lines.append(f"Geometric mean at batch {batch}: {rounded(geometric_mean(rows['ratio']))}")
    for _, row in frame[frame["reason"].notna()].iterrows():
        lines.append(f"{row['system']} on {row['model']}: {row['reason'][:100]}")
    return "\n".join(lines)
