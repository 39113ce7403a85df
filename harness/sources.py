"""Digests of the code that a step runs, so that a change reruns only the steps that depend on it."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from harness import ROOT

_IMPORT = re.compile(r"^\s*from ((?:models|baselines|harness)[\w.]*) import (\([^)]*\)|.+)", re.MULTILINE)


def module_file(module: str) -> Path | None:
    base = ROOT.joinpath(*module.split("."))
    return next((path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()), None)


@cache
def module_digest(*modules: str) -> str:
    """Covers the modules that exist and all that they import from models/, baselines/ and harness/."""
    files: set[Path] = set()
    pending = list(modules)
    while pending:
        path = module_file(pending.pop())
        if path is not None and path not in files:
            files.add(path)
            for package, names in _IMPORT.findall(path.read_text(encoding="utf-8")):
                pending += [package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))]
    return files_digest(files)


@cache
def compiler_digest() -> str:
    files = (ROOT / "compiler").rglob("*")
    return files_digest(path for path in files if path.suffix in (".py", ".c", ".h", ".cu", ".cuh", ".cpp"))


def files_digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]
