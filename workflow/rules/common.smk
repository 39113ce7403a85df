"""The harness's plan says what each step needs and does. The rules hand its steps to Snakemake."""

import json
import re
import shlex
import sys
from pathlib import Path

sys.path.insert(0, workflow.basedir)

import harness.config
from harness import HarnessError, runner
from harness.files import write_text
from harness.plan import TABLE_FORMATS, TABLES, Plan

# Snakemake reads `--config tiny=True` as a boolean, but `tiny=true` as text.
booleans = {key: value == "true" for key, value in config.items() if value in ("true", "false")}
try:
    plan = Plan(harness.config.load(config, booleans))
except HarnessError as error:
    raise WorkflowError(str(error)) from None

BUILD = str(plan.build)
RESULTS = str(Path(plan.config["results"]))
RESOLVED_CONFIG = plan.build / "config.json"
# Jobs may run in another folder, or on another node, than the one that Python was started in.
HARNESS = f"PYTHONPATH={shlex.quote(workflow.basedir)} {shlex.quote(sys.executable)} -m harness"
RUN_STEP = (
    "{HARNESS} step {RESOLVED_CONFIG:q} {output[0]:q} > {log:q} 2>&1 || {{ tail -n 5 {log:q} >&2; exit 1; }}"
)
TIMED_THREADS = workflow.cores if plan.config["exclusive"] else 1
GPUS = 0 if plan.local.device == "cpu" else 1


def step(pattern, wildcards):
    return plan.steps[Path(pattern.format(**wildcards))]


def needs(pattern):
    def inputs(wildcards):
        wanted = step(pattern, wildcards)
        return [str(path) for path in (*wanted.reads, *(earlier.output for earlier in wanted.needs))]

    return inputs


def digest(pattern):
    """As a parameter, this reruns a job when its settings or the code behind it change."""
    return lambda wildcards: step(pattern, wildcards).digest


wildcard_constraints:
    name=r"[\w-]+",
    experiment="|".join(plan.config["experiments"]),
    results=rf"{plan.local.device}|imported/[^/]+",


onstart:
    try:
        workflow.spritz_lock = runner.lock(plan)
    except HarnessError as error:
        raise WorkflowError(str(error)) from None
    write_text(RESOLVED_CONFIG, json.dumps(plan.config))
