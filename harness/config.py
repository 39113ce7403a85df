"""The configuration: the files under config/ and the user's overrides, checked and completed."""

import importlib.util
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from harness import ROOT, HarnessError
from harness.machine import detect_device
from harness.sources import module_file

Config = dict[str, Any]

DEFAULTS = [ROOT / "config" / name for name in ("config.yaml", "experiments.yaml", "suite.yaml")]
SCHEMA = ROOT / "workflow" / "schemas" / "config.schema.yaml"


def load(*overrides: Mapping[str, Any]) -> Config:
    config: Config = {}
    for layer in (*map(read, DEFAULTS), *overrides):
        config = merge(config, layer)
    _check_schema(config)
    _fill_defaults(config)
    _check_references(config)
    return config


def read(path: Path) -> Config:
    try:
        content = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise HarnessError(f"cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise HarnessError(f"{path} must hold keys and their values")
    return content


def merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> Config:
    merged = dict(base)
    for key, value in override.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge(base[key], value) if nested else value
    return merged


def expand(names: Iterable[str], table: Mapping[str, Any]) -> list[str]:
    """The keys of `table` that `names` give directly or by group, in that order."""
    members = [key for name in names for key, entry in table.items() if name in (key, *entry.get("groups", ()))]
    return list(dict.fromkeys(members))


def _check_schema(config: Config) -> None:
    # A GPU host without Snakemake has no jsonschema either, and must still be able to measure.
    if importlib.util.find_spec("jsonschema") is None:
        return
    import jsonschema

    error = jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(read(SCHEMA)).iter_errors(config))
    if error is not None:
        raise _bad_key(".".join(map(str, error.absolute_path)), error.message)


def _fill_defaults(config: Config) -> None:
    if config["device"] == "auto":
        config["device"] = detect_device()

    def fill(section: str, defaults: Config, named: str | None = None) -> None:
        config[section] = {
            name: defaults | ({named: name} if named else {}) | entry for name, entry in config[section].items()
        }

    fill("models", {"about": "", "groups": [], "batches": [1], "options": {}}, named="source")
    fill("systems", {"groups": [], "devices": ["cpu", "cuda", "rocm"], "options": {}}, named="adapter")
    fill("variants", {"single_input": False, "traced": False, "profile": False, "options": {}})
    fill("experiments", {"batches": [1], "variants": ["dynamic"], "labels": {}})


def _check_references(config: Config) -> None:
    def known(key: str, names: Iterable[str], *sections: str) -> None:
        for name in names:
            if not any(expand([name], config[section]) for section in sections):
                choices = ", ".join(entry for section in sections for entry in config[section])
                raise _bad_key(key, f"{name!r} is not one of {choices}, or a group of them")

    def present(key: str, module: str) -> None:
        if module_file(module) is None:
            raise _bad_key(key, f"there is no file {module.replace('.', '/')}.py")

    known("skip", config["skip"], "models", "systems", "variants")
    for name, model in config["models"].items():
        present(f"models.{name}.source", f"models.{model['source']}")
        corpus = model["options"].get("corpus")
        if corpus is not None and not Path(str(corpus)).is_file():
            raise _bad_key(f"models.{name}.options.corpus", f"there is no file {corpus}")
    for name, system in config["systems"].items():
        present(f"systems.{name}.adapter", f"baselines.systems.{system['adapter']}")
        known(f"systems.{name}.models", system.get("models", ()), "models")
    for name, experiment in config["experiments"].items():
        for section in ("models", "systems", "variants"):
            known(f"experiments.{name}.{section}", experiment[section], section)
    for index, claim in enumerate(config["claims"]):
        known(f"claims.{index}.experiment", [claim["experiment"]], "experiments")


def _bad_key(key: str, message: str) -> HarnessError:
    return HarnessError(f"config key {key}: {message}" if key else f"config: {message}")
