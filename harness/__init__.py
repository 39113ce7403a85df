"""Measures the models on each system and presents the results, under Snakemake or by itself."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class HarnessError(Exception):
    """A problem that the user can put right. It is shown without a traceback."""
