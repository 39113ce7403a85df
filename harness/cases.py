"""The measurements that an experiment consists of."""

import itertools
from typing import NamedTuple

from harness.config import Config, expand


class Case(NamedTuple):
    model: str
    batch: int
    variant: str
    system: str

    @property
    def name(self) -> str:
        return f"{self.model}-b{self.batch}-{self.variant}-{self.system}"


def cases(config: Config, name: str, device: str) -> list[Case]:
    """In the order in which they are drawn. Systems that need a GPU stay in on a CPU, to be marked so."""
    experiment = config["experiments"][name]
    if experiment.get("device", device) != device:
        return []

    def chosen(section: str) -> list[str]:
        skipped = expand(config["skip"], config[section])
        return [entry for entry in expand(experiment[section], config[section]) if entry not in skipped]

    def applies(case: Case) -> bool:
        system = config["systems"][case.system]
        return (
            case.batch in config["models"][case.model]["batches"]
            and case.batch <= config["largest_batch"]
            and case.model in expand(system.get("models", [case.model]), config["models"])
            and (device == "cpu" or device in system["devices"])
        )

    combinations = itertools.product(experiment["batches"], chosen("models"), chosen("systems"), chosen("variants"))
    candidates = (Case(model, batch, variant, system) for batch, model, system, variant in combinations)
    return list(filter(applies, candidates))


def runs_on(config: Config, case: Case, device: str) -> bool:
    return device in config["systems"][case.system]["devices"]
