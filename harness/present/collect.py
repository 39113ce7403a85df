"""The collect step: an experiment's records as one table, with a row per bar of its figure."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from harness import HarnessError
from harness.files import read_record, write_text
from harness.timing import median_interval

NUMBERS = ["latency_ms", "low_ms", "high_ms", "samples", "kernel_share", "error", "compile_s", "peak_mib"]
FROM_RECORD = ["reason", "setup", "noisy", "inputs", "parameters", "device", "hardware", "commit", "date"]
TEXTS = ["model_label", "about", "system_label", "variant_label", "reason", "setup", "inputs", "commit"]


def run(spec: dict[str, Any], output: Path) -> None:
    write_text(output, to_csv(gather(spec["bars"])))


def gather(bars: list[dict[str, Any]]) -> pd.DataFrame:
    columns = [*(key for key in bars[0] if key != "record"), *NUMBERS, *FROM_RECORD, "shapes", "versions"]
    frame = pd.DataFrame(map(_row, bars), columns=columns).astype(dict.fromkeys(NUMBERS, float))
    require_one_machine(frame)
    return frame


def require_one_machine(frame: pd.DataFrame) -> None:
    machines = frame["hardware"].dropna().unique()
    if len(machines) > 1:
        raise HarnessError(
            f"these records come from different hardware and cannot be compared: {'; '.join(machines)}. "
            "Keep other machines' folders under results/imported/, or measure again with `-R measure`."
        )


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would take for a formula gets a leading space."""
    return frame.replace(r"^([=+@-])", r" \1", regex=True).to_csv(index=False, float_format="%.5g")


def read(path: str | Path) -> pd.DataFrame:
    frame = pd.read_csv(path, dtype=dict.fromkeys(TEXTS, str), keep_default_na=False, na_values=[""])
    return frame.fillna(dict.fromkeys(TEXTS, ""))


def _row(bar: dict[str, Any]) -> dict[str, Any]:
    if bar["record"] is None:
        return bar
    record = read_record(Path(bar["record"]))
    row = bar | {key: record.get(key) for key in ("status", "kernel_share", "error", *FROM_RECORD)}
    row["parameters"] = str(record["parameters"])
    row["shapes"] = ", ".join("×".join(map(str, shape)) or "scalar" for shape in record["shapes"])
    row["versions"] = json.dumps(record["versions"])
    if record["status"] == "ok":
        median, low, high = median_interval([1e3 * seconds for seconds in record["samples"]])
        row |= {"latency_ms": median, "low_ms": low, "high_ms": high, "samples": len(record["samples"])}
        row |= {"compile_s": record["compile_seconds"], "peak_mib": record["peak_bytes"] / 2**20}
    return row
