"""From a graph to steps on buffers."""

from __future__ import annotations

from spritz.ir.clone import clone_graph
from spritz.ir.graph import Call, Check, Compute, Function, Graph, If, Loop, Region
from spritz.ir.value import Value
from spritz.schedule.coalesce import Coalescing
from spritz.schedule.plan import Branch, Buffer, Guard, Invoke, Plan, Repeat, Routine, Step, Task, walk_steps


def plan_steps(graph: Graph) -> Plan:
    """A plan without placement, layouts, offsets or barriers. Each output is written by a copy of its own."""
    graph = clone_graph(graph)
    routines = {function: Routine() for function in graph.functions()}
    plan = Plan([Routine(), *routines.values()], [])
    for routine, body in zip(plan.routines, graph.bodies(), strict=True):
        _Translation(plan, routines, body).fill(routine)
    return plan


class _Translation:
    def __init__(self, plan: Plan, routines: dict[Function, Routine], body: Region) -> None:
        self.plan, self.routines, self.body = plan, routines, body
        self.classes = Coalescing(body)
        self.buffers = {value: Buffer(value.type, "input") for value in body.params}
        self.buffers |= {value: Buffer(value.type, "output") for value in body.results}

    def fill(self, routine: Routine) -> None:
        routine.inputs = [self.buffer(value) for value in self.body.params]
        routine.outputs = [self.buffer(value) for value in self.body.results]
        routine.steps = self.steps(self.body)

    def buffer(self, value: Value) -> Buffer:
        leader = self.classes.leader(value)
        if leader not in self.buffers:
            self.buffers[leader] = Buffer(value.type, "shared" if value.data is None else "constant", value.data)
        return self.buffers[leader]

    def steps(self, region: Region) -> list[Step]:
        steps: list[Step] = []
        for op in region.ops:
            results = [self.buffer(result) for result in op.results]
            match op:
                case Compute():
                    source = self.classes.copies.get(op)
                    if op.stores and (source is None or [self.buffer(source)] != results):
                        steps.append(Task(op, {v: self.buffer(v) for v in (*op.arguments(), *op.results)}))
                case If():
                    steps.append(Branch(self.buffer(op.condition), self.steps(op.then), self.steps(op.otherwise)))
                case Loop():
                    trips, first, again, index = map(self.buffer, (op.trips, op.proceed, op.body.results[0], op.index))
                    index.space = "private"
                    swaps = _swaps(results, [self.buffer(value) for value in op.yields])
                    body = self.steps(op.body)
                    # Trips are independent only while they write their own parts in place.
                    copied = [
                        task for task in walk_steps(body) if isinstance(task, Task) and task.op in self.classes.copies
                    ]
                    in_place = not swaps and not any(set(task.buffers.values()) & set(results) for task in copied)
                    steps.append(Repeat(trips, first, again, index, body, results, swaps, op.parallel and in_place))
                case Call():
                    steps.append(Invoke(self.routines[op.function], [self.buffer(arg) for arg in op.args], results))
                case Check():
                    if (op.error, op.message) not in self.plan.faults:
                        self.plan.faults.append((op.error, op.message))
                    steps.append(Guard(self.buffer(op.condition), self.plan.faults.index((op.error, op.message))))
        return steps


def _swaps(carried: list[Buffer], yielded: list[Buffer]) -> list[tuple[Buffer, Buffer]]:
    """Exchanges of pointers after which each carried buffer has what its yielded one had."""
    swaps = []
    for place, wanted in enumerate(carried):
        holder = yielded[place]
        if holder is not wanted:
            swaps.append((wanted, holder))
            yielded = [holder if buffer is wanted else buffer for buffer in yielded]
            ring = list(dict.fromkeys([*wanted.ring, *holder.ring]))
            for member in ring:
                member.ring = ring
    return swaps
