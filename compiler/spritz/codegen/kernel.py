"""A kernel's statements in C. A dialect adds how uTasks are shared out and how its kinds of loop run."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from spritz.codegen.scalar import Scalars, c_type, operator_text
from spritz.codegen.writer import Writer
from spritz.ir.algebra import TRUE
from spritz.ir.expr import Expr, Var
from spritz.ir.index import row_major_strides
from spritz.kernels.access import Slot
from spritz.kernels.lower import Kernel
from spritz.kernels.statements import Body, Declare, Let, Prefetch, Range, Tasks, When, Writes


class KernelRenderer(ABC):
    def __init__(self, out: Writer) -> None:
        self.out = out

    @abstractmethod
    def tasks(self, tasks: Tasks) -> None:
        """Run this worker's share of the uTasks."""

    @abstractmethod
    def prefetch(self, prefetch: Prefetch) -> None: ...

    def scalars(self, names: dict[Expr, str] | None = None) -> Scalars:
        return Scalars(self.out, names)

    def index_type(self, limit: int) -> str:
        """A signed type that holds the numbers up to `limit`."""
        return "int64_t"

    @staticmethod
    def parameters(kernel: Kernel) -> list[str]:
        return [
            f"{'' if slot in kernel.written else 'const '}{c_type(slot.dtype)}* __restrict {slot.name}"
            for slot in kernel.params
        ]

    def body(self, body: Body) -> None:
        for statement in body:
            match statement:
                case Writes():
                    with self.guarded(statement.guard):
                        self.writes(statement)
                case Range():
                    self.range(statement)
                case Tasks():
                    self.tasks(statement)
                case When():
                    with self.guarded(statement.condition):
                        self.body(statement.body)
                case Let():
                    self.out.line(f"int64_t {statement.var.name} = {self.scalars()(statement.value)};")
                    self.body(statement.body)
                case Declare():
                    with self.out.block():
                        self.declarations(statement)
                case Prefetch():
                    self.prefetch(statement)

    @contextmanager
    def guarded(self, condition: Expr) -> Iterator[None]:
        if condition is TRUE:
            yield
        else:
            with self.out.block(f"if ({self.scalars()(condition)})"):
                yield

    def declarations(self, first: Declare) -> None:
        self.declare(first.slot)
        match first.body:
            case [Declare() as following]:
                self.declarations(following)
            case body:
                self.body(body)

    def declare(self, slot: Slot) -> None:
        self.out.line(f"{c_type(slot.dtype)} {slot.name}[{slot.type.size}];")

    def range(self, loop: Range) -> None:
        with self.counting(loop.var):
            self.body(loop.body)

    def counting(self, var: Var) -> AbstractContextManager[None]:
        """Opens a plain loop over `var`."""
        name = var.name
        return self.out.block(f"for ({self.index_type(var.extent)} {name} = 0; {name} < {var.extent}; {name}++)")

    def unflatten(self, position: str, vars: Sequence[Var]) -> None:
        """Define `vars` as the digits of `position`."""
        signed = self.index_type(math.prod(var.extent for var in vars))
        for var, stride in zip(vars, row_major_strides([var.extent for var in vars]), strict=True):
            digit = f"(u{signed}){position} / {stride}" if stride > 1 else f"(u{signed}){position}"
            self.out.line(f"{signed} {var.name} = {digit}{'' if var is vars[0] else f' % {var.extent}'};")

    def writes(self, writes: Writes) -> None:
        scalars = self.scalars()
        for expr in writes.expressions()[1:]:
            scalars(expr)
        for assign in writes.assigns:
            assert isinstance(assign.target, Slot)
            element, value = scalars.element(assign.target, scalars(assign.index[0])), scalars(assign.value)
            if assign.combiner:
                value = operator_text(assign.combiner, assign.value.dtype, [element, value])
            self.out.line(f"{'' if assign.mask is TRUE else f'if ({scalars(assign.mask)}) '}{element} = {value};")
