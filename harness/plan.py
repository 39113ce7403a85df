"""The graph of steps from models to figures. Snakemake and the harness's own runner both follow it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from harness import ROOT, HarnessError
from harness.cases import Case, cases, runs_on
from harness.config import Config
from harness.files import read_record
from harness.sources import compiler_digest, files_digest, module_digest

MODULES = {
    "reference": "harness.steps.reference",
    "export": "harness.steps.export",
    "compile": "harness.steps.compile",
    "measure": "harness.steps.measure",
    "collect": "harness.present.collect",
    "plot": "harness.present.plot",
    "tables": "harness.present.tables",
    "report": "harness.present.report",
}
"""Each kind of step is the `run(spec, output)` of its module."""

TABLES = ("models", "latency", "speedups", "compile_time", "memory", "claims")
TABLE_FORMATS = ("csv", "md", "tex")
ROTATION, BATCHED_ROTATION = 8, 2
OUR_TIME_LIMIT = 900
"""Spritz cannot be shown as timed out, so its limit is only there to end a hang."""


@dataclass(frozen=True, eq=False)
class Step:
    kind: str
    output: Path
    spec: dict[str, Any]
    needs: Sequence["Step"] = ()
    code: Sequence[str] = ()
    """Digests of what it runs or reads, besides its own module."""
    reads: Sequence[Path] = ()
    """Files that it reads and no step writes."""

    @cached_property
    def digest(self) -> str:
        """Changes when the step or one before it would do something else."""
        earlier = [step.digest for step in self.needs]
        parts = [self.spec, self.code, module_digest(MODULES[self.kind]), files_digest(self.reads), earlier]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class ResultSet:
    """One machine's records, and what is drawn from them."""

    folder: Path
    device: str
    imported: bool = False

    def record(self, case: Case) -> Path:
        return self.folder / "records" / f"{case.name}.json"


class Plan:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.build = Path(config["build"], config["device"])
        self.local = ResultSet(Path(config["results"], config["device"]), config["device"])
        self.steps: dict[Path, Step] = {}
        self.targets: dict[str, list[Step]] = {name: [] for name in (*config["experiments"], "tables", "report")}
        for results in (self.local, *_imported_sets(Path(config["results"], "imported"))):
            self._present(results)
        self.targets["all"] = [step for steps in self.targets.values() for step in steps]

    def why_empty(self, target: str) -> str:
        needed = self.config["experiments"].get(target, {}).get("device", self.local.device)
        if needed == self.local.device:
            return f"{target} has nothing to show: `skip` and `largest_batch` leave out all of its measurements."
        hardware = {"cpu": "the CPU", "cuda": "an NVIDIA GPU", "rocm": "an AMD GPU with ROCm"}[needed]
        return (
            f"{target} needs {hardware}, and this run is for {self.local.device}. On such a machine run\n"
            f"  scripts/reproduce.sh {target} --config device={needed}\n"
            f"To draw it here, copy that machine's results/{needed} into {self.config['results']}/imported/."
        )

    def _add(self, step: Step) -> Step:
        return self.steps.setdefault(step.output, step)

    def _present(self, results: ResultSet) -> None:
        collected, plots = {}, []
        for name, experiment in self.config["experiments"].items():
            collect = self._collect(results, name)
            if collect is not None:
                collected[name] = collect
                spec = experiment | {"data": str(collect.output)}
                plots.append(self._add(Step("plot", results.folder / f"{name}.png", spec, [collect])))
                self.targets[name].append(plots[-1])
        sources = {name: step for name, step in collected.items() if self._is_tabulated(name)}
        if not sources:
            return
        data = {name: str(step.output) for name, step in collected.items()}
        spec = {"data": {name: data[name] for name in sources}, "claims": self.config["claims"]}
        tables = self._add(Step("tables", results.folder / "tables" / "models.csv", spec, list(sources.values())))
        titles = {name: self.config["experiments"][name]["title"] for name in collected}
        absent = [self.why_empty(name) for name in self.config["experiments"] if name not in collected]
        spec = {"data": data, "titles": titles, "absent": [] if results.imported else absent}
        template = files_digest((ROOT / "harness" / "present").glob("*.html"))
        self.targets["tables"].append(tables)
        self.targets["report"].append(
            self._add(Step("report", results.folder / "report.html", spec, [*plots, tables], [template]))
        )

    def _is_tabulated(self, name: str) -> bool:
        """Tables draw on the comparisons with all peers, and on whatever a claim cites."""
        cited = any(claim["experiment"] == name for claim in self.config["claims"])
        return cited or "peers" in self.config["experiments"][name]["systems"]

    def _collect(self, results: ResultSet, name: str) -> Step | None:
        shown = cases(self.config, name, results.device)
        measured = [case for case in shown if runs_on(self.config, case, results.device)]
        needs, reads = [], []
        if results.imported:
            measured = [case for case in measured if results.record(case).exists()]
            reads = [results.record(case) for case in measured]
        else:
            needs = [self._measure(case) for case in measured]
        if not measured:
            return None
        bars = [self._bar(results, name, case, case in measured) for case in shown]
        return self._add(Step("collect", results.folder / f"{name}.csv", {"bars": bars}, needs, reads=reads))

    def _bar(self, results: ResultSet, experiment: str, case: Case, measured: bool) -> dict[str, Any]:
        model, system = self.config["models"][case.model], self.config["systems"][case.system]
        variant = self.config["variants"][case.variant]
        return case._asdict() | {
            "model_label": model["label"],
            "about": model["about"],
            "system_label": self.config["experiments"][experiment]["labels"].get(case.system, system["label"]),
            "peer": "peers" in system["groups"],
            "colour": system["colour"],
            "variant_label": variant["label"],
            "share": variant["options"].get("share"),
            "status": "unmeasured" if runs_on(self.config, case, results.device) else "gpu only",
            "record": str(results.record(case)) if measured else None,
        }

    def _measure(self, case: Case) -> Step:
        system, variant = self.config["systems"][case.system], self.config["variants"][case.variant]
        reference = self._reference(case)
        spec = self._system_spec(case) | {"name": case.name}
        earlier = []
        if "format" in system:
            earlier.append(self._export(case))
            spec["file"] = earlier[0].spec["file"]
        if spec["ours"]:
            earlier.append(self._compile(case, earlier[0]))
            spec["cache"] = earlier[1].spec["cache"]
        spec |= {key: self.config[key] for key in ("seconds", "noise", "attempts")}
        spec |= {"case": case._asdict(), "profile": variant["profile"], "reference": str(reference.output)}
        spec["earlier"] = [str(step.output) for step in earlier]
        code = [self._system_digest(case)]
        return self._add(Step("measure", self.local.record(case), spec, [reference, *earlier], code))

    def _reference(self, case: Case) -> Step:
        variant = self.config["variants"][case.variant]
        count = ROTATION if case.batch == 1 else BATCHED_ROTATION
        model = self._model_spec(case, variant["options"])
        spec = {"model": model, "count": 1 if variant["single_input"] or variant["traced"] else count}
        output = self.build / "references" / f"{case.model}-b{case.batch}-{case.variant}.safetensors"
        return self._add(Step("reference", output, spec, code=_model_digests(model)))

    def _export(self, case: Case) -> Step:
        file_format = self.config["systems"][case.system]["format"]
        spec = {key: self._system_spec(case)[key] for key in ("model", "traced", "ports", "ours", "time_limit")}
        if file_format == "weights":
            # The adapter, not the export, ports and traces these.
            spec |= {"model": self._model_spec(case, {}), "traced": False, "ports": None}
        program = self._program_name(case, spec["traced"])
        name = "-".join(filter(None, (program, file_format, spec["ports"])))
        folder = self.build / "exports" / name
        spec |= {"name": name, "format": file_format, "file": str(folder / f"model.{file_format}")}
        code = _model_digests(spec["model"])
        code.append(module_digest(f"baselines.formats.{file_format}_file", _port(spec)))
        code += [compiler_digest()] if spec["ours"] else []
        return self._add(Step("export", folder / "status.json", spec, code=code))

    def _compile(self, case: Case, export: Step) -> Step:
        spec = self._system_spec(case)
        name = f"{self._program_name(case, spec['traced'])}-{case.system}"
        folder = self.build / "compiled" / name
        spec |= {"name": name, "file": export.spec["file"], "cache": str(folder / "cache")}
        return self._add(Step("compile", folder / "status.json", spec, [export], [self._system_digest(case)]))

    def _program_name(self, case: Case, traced: bool) -> str:
        """Variants differ only in their inputs, so they share a program unless it is traced."""
        return f"{case.model}-b{case.batch}" + (f"-{case.variant}" if traced else "")

    def _model_spec(self, case: Case, input_options: dict[str, Any]) -> dict[str, Any]:
        model = self.config["models"][case.model]
        options = model["options"] | input_options
        return {"source": model["source"], "batch": case.batch, "tiny": self.config["tiny"], "options": options}

    def _system_spec(self, case: Case) -> dict[str, Any]:
        system, variant = self.config["systems"][case.system], self.config["variants"][case.variant]
        ours = system.get("format") == "spritz"
        return {
            "model": self._model_spec(case, variant["options"] if variant["traced"] else {}),
            "traced": variant["traced"],
            "adapter": system["adapter"],
            "ports": system.get("ports"),
            "options": system["options"],
            "file": "",
            "ours": ours,
            "time_limit": OUR_TIME_LIMIT if ours else self.config["time_limit"],
            "device": self.local.device,
            "threads": self.config["threads"],
        }

    def _system_digest(self, case: Case) -> str:
        spec = self._system_spec(case)
        return module_digest(f"baselines.systems.{spec['adapter']}", _port(spec))


def _port(spec: dict[str, Any]) -> str:
    return f"baselines.ports.{spec['ports']}.{spec['model']['source']}"


def _model_digests(model: dict[str, Any]) -> list[str]:
    corpus = model["options"].get("corpus")
    return [module_digest("models", f"models.{model['source']}"), files_digest([Path(corpus)] if corpus else [])]


def _imported_sets(folder: Path) -> list[ResultSet]:
    sets = []
    for records in sorted(folder.glob("*/records")):
        first = min(records.glob("[!.]*.json"), default=None)
        if first is None:
            raise HarnessError(f"{records} holds no records")
        sets.append(ResultSet(records.parent, read_record(first)["device"], imported=True))
    return sets
