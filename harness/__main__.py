"""The harness's command line."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import yaml

from harness import HarnessError, config, runner
from harness.plan import Plan

FAST_PEERS = ["jax", "onnxruntime", "openvino", "fused_lstm_onnx"]


def main() -> None:
    arguments = _parser().parse_args()
    try:
        errors = arguments.command(arguments)
    except HarnessError as error:
        errors = [str(error)]
    if errors:
        sys.exit("\n".join(errors))


def _parser() -> argparse.ArgumentParser:
    settings = argparse.ArgumentParser(add_help=False)
    settings.add_argument("--configfile", type=Path, action="append", default=[], metavar="FILE")
    settings.add_argument("--config", type=_setting, nargs="+", default=[], metavar="KEY=VALUE")
    parser = argparse.ArgumentParser(prog="python -m harness", description="Measure Spritz and its peers.")
    commands = parser.add_subparsers(required=True)

    run = commands.add_parser("run", parents=[settings], help="make figures or tables without Snakemake")
    run.add_argument("targets", nargs="+", metavar="TARGET", help="as for Snakemake: figure11, tables, all")
    run.set_defaults(command=_run)

    compare = commands.add_parser("compare", parents=[settings], help="check and time models; print a table")
    compare.add_argument("models", nargs="+", metavar="MODEL", help="models or groups, such as lstm or paper")
    compare.add_argument("--systems", nargs="+", default=[*FAST_PEERS, "spritz"], metavar="SYSTEM")
    compare.add_argument("--batch", type=int, nargs="+", default=[1])
    compare.add_argument("--options", type=_setting, nargs="+", default=[], metavar="KEY=VALUE", help="of Spritz")
    compare.add_argument("--keep-peers", action="store_true", help="reuse the peers' last timings")
    compare.add_argument("--prepare", action="store_true", help="export and compile, but time nothing")
    compare.set_defaults(command=_compare)

    effort = commands.add_parser("effort", parents=[settings], help="print the time and disk that targets took")
    effort.set_defaults(command=_effort)

    step = commands.add_parser("step", help="run one step of the plan, as Snakemake does")
    step.add_argument("resolved_config", type=Path)
    step.add_argument("output", type=Path)
    step.set_defaults(command=_step)
    return parser


def _setting(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    try:
        return key, yaml.safe_load(value)
    except yaml.YAMLError as error:
        raise argparse.ArgumentTypeError(f"{key}: {error}") from None


def _plan(arguments: argparse.Namespace, defaults: config.Config) -> Plan:
    return Plan(config.load(defaults, *map(config.read, arguments.configfile), dict(arguments.config)))


def _run(arguments: argparse.Namespace) -> list[str]:
    plan = _plan(arguments, {})
    for target in arguments.targets:
        if target not in plan.targets:
            raise HarnessError(f"there is no target {target}; choose from {', '.join(plan.targets)}")
        if not plan.targets[target]:
            print(plan.why_empty(target))
    return runner.run(plan, runner.in_order(step for name in arguments.targets for step in plan.targets[name]))


def _compare(arguments: argparse.Namespace) -> list[str]:
    from harness.present import collect, console

    experiment = {"title": "", "models": arguments.models, "systems": arguments.systems, "batches": arguments.batch}
    defaults = {
        "results": "build/compare/results",
        "build": "build/compare",
        "seconds": 0.4,
        "attempts": 2,
        "experiments": {"compare": experiment},
        "systems": {"spritz": {"options": dict(arguments.options)}},
    }
    plan = _plan(arguments, defaults)
    table = plan.steps.get(plan.local.folder / "compare.csv")
    if table is None:
        raise HarnessError("none of these systems runs these models at these batch sizes")
    steps = runner.in_order(table.needs)
    if arguments.prepare:
        return runner.run(plan, [step for step in steps if step.kind != "measure"])
    for step in table.needs:
        if step.spec["ours"] or not arguments.keep_peers:
            step.output.unlink(missing_ok=True)
    errors = runner.run(plan, steps)
    bars = [bar if Path(bar["record"] or "").is_file() else bar | {"record": None} for bar in table.spec["bars"]]
    print(console.render(collect.gather(bars)))
    return errors


def _effort(arguments: argparse.Namespace) -> list[str]:
    plan = _plan(arguments, {})
    for target, steps in plan.targets.items():
        spent = runner.effort(plan, steps) if steps else None
        print(f"{target:10}", f"{spent[0] / 60:5.1f} min {spent[1] / 1e9:5.2f} GB" if spent else "not made")
    return []


def _step(arguments: argparse.Namespace) -> list[str]:
    plan = Plan(json.loads(arguments.resolved_config.read_bytes()))
    runner.execute(plan, plan.steps[arguments.output])
    return []


if __name__ == "__main__":
    main()
