"""Builds the models for GPUs that need not be there, and tabulates what the makers' compilers report."""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from harness.config import Config, expand
from harness.files import read_record, write_record, write_text

ARCHS = {"cuda": ("sm_80", "sm_90"), "rocm": ("gfx908", "gfx90a", "gfx942")}
COLUMNS = {
    "model": "Model",
    "batch": "Batch",
    "arch": "Architecture",
    "kernels": "Kernels",
    "barriers": "Barriers",
    "blocks": "Blocks",
    "shared_bytes": "Shared bytes",
    "resident_bytes": "Of which weights",
    "registers": "Registers",
    "spilled_bytes": "Spilled bytes",
    "stack_bytes": "Stack bytes",
}


def builds(config: Config, target: str) -> Iterator[str]:
    """The name of each build, as `build` takes it."""
    for name in expand(["paper"], config["models"]):
        batches = [batch for batch in config["models"][name]["batches"] if batch <= config["largest_batch"]]
        if name not in config["skip"]:
            yield from (f"{name}-b{batch}-{arch}" for batch in batches for arch in ARCHS[target])


def build(config: Config, name: str) -> dict[str, Any]:
    import models
    import spritz
    from spritz.runtime.gpu.compilers import compiler_version
    from spritz.runtime.gpu.program import GpuProgram

    key, batch, arch = name.rsplit("-", 2)
    model, target = config["models"][key], next(target for target, archs in ARCHS.items() if arch in archs)
    module, (example,) = models.load(model["source"], int(batch[1:]), tiny=config["tiny"], count=1, **model["options"])
    start = time.perf_counter()
    program = spritz.compile(module, example, target=target, arch=arch).executable
    assert isinstance(program, GpuProgram)
    registers, spilled, stack = zip(*program.usage.values(), strict=True)
    return {
        "status": "ok",
        "model": model["label"],
        "batch": int(batch[1:]),
        "arch": arch,
        "compiler": compiler_version(target),
        "seconds": time.perf_counter() - start,
        **asdict(program.summary),
        "registers": max(registers),
        "spilled_bytes": sum(spilled),
        "stack_bytes": max(stack),
    }


def tabulate(records: Sequence[Path], output: Path) -> None:
    """Writes `output` as Markdown, and a CSV file beside it."""
    import pandas as pd

    table = pd.DataFrame(map(read_record, records), columns=[*COLUMNS, "compiler", "seconds"])
    write_text(output.with_suffix(".csv"), table.to_csv(index=False))
    note = f"Built with {', '.join(table['compiler'].unique())}, and not run."
    write_text(output, f"{note}\n\n{table[list(COLUMNS)].rename(columns=COLUMNS).to_markdown(index=False)}\n")


def main() -> None:
    from spritz.errors import ToolchainError

    parser = argparse.ArgumentParser(prog="python -m harness.gpu_builds", description=__doc__)
    parser.add_argument("resolved_config", type=Path)
    parser.add_argument("output", type=Path, help="named as the build, such as lstm-b1-sm_90.json")
    arguments = parser.parse_args()
    try:
        write_record(arguments.output, build(json.loads(arguments.resolved_config.read_bytes()), arguments.output.stem))
    except ToolchainError as error:
        parser.exit(1, f"{error}\nenv/gpu_compilers.sh installs the makers' compilers.\n")


if __name__ == "__main__":
    main()
