"""The stages that turn a graph into a plan."""

from __future__ import annotations

from collections.abc import Callable

from spritz.ir.graph import Compute, Graph
from spritz.schedule.layout import choose_layouts
from spritz.schedule.memory import assign_offsets, write_outputs_in_place
from spritz.schedule.placement import place
from spritz.schedule.plan import Plan
from spritz.schedule.steps import plan_steps


def schedule(
    graph: Graph, workers: int, pays_to_split: Callable[[Compute], bool], private_limit: int, rest: int = 0
) -> Plan:
    """Plan `graph` for a persistent team, all but `insert_barriers`, which does better once kernels are known.

    With one worker, this is also the plan for the host level. `rest` is that of `assign_offsets`.
    """
    plan = plan_steps(graph)
    place(plan, workers, pays_to_split, private_limit)
    for routine in plan.routines:
        choose_layouts(routine)
        write_outputs_in_place(routine)
        assign_offsets(routine, rest)
    return plan
