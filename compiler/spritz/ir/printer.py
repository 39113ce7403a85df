"""Graphs as text, for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from spritz.ir.expr import Apply, Const, Expr, Linear, Load, Reduce, Var, walk
from spritz.ir.graph import Call, Check, Compute, Graph, If, Loop, Op, Region
from spritz.ir.value import Value

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%"}
_INFIX |= {"eq": "==", "lt": "<", "le": "<=", "and": "&", "or": "|", "xor": "^"}


def format_graph(graph: Graph) -> str:
    printer = Printer()
    bodies = [("main", graph.main), *((function.name, function.body) for function in graph.functions())]
    lines = []
    for name, body in bodies:
        lines += [f"def {name}({printer.declare(body.params)}):", *printer.region(body, "return")]
    return "\n".join(lines)


def format_axes(axes: Sequence[Var]) -> str:
    return ", ".join(f"{axis.name}<{axis.extent}" for axis in axes)


class Printer:
    """Names values in the order in which it meets them."""

    def __init__(self) -> None:
        self.names: dict[Value, str] = {}

    def name(self, value: Value) -> str:
        if value.data is not None and not value.shape:
            return str(value.data)
        return self.names.setdefault(value, f"{'%' if value.data is None else '@'}{len(self.names)}")

    def list(self, values: Sequence[Value]) -> str:
        return ", ".join(map(self.name, values))

    def declare(self, values: Sequence[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.type}" for value in values)

    def region(self, region: Region, ending: str) -> Iterator[str]:
        for op in region.ops:
            yield from (f"  {line}" for line in self.op(op))
        yield f"  {ending} {self.list(region.results)}"

    def op(self, op: Op) -> Iterator[str]:
        head = f"{self.declare(op.results)} = " if op.results else ""
        note = f"  # {op.origin}" if op.origin else ""
        match op:
            case Compute():
                bases = [base for base in op.bases if base is not None]
                over = f" over {self.list(bases)}" if bases else ""
                yield f"{head}compute({format_axes(op.axes)}){over}{note}"
                yield from (f"  {line}" for line in self._stores(op))
            case If():
                yield f"{head}if {self.name(op.condition)}:{note}"
                yield from self.region(op.then, "yield")
                yield "else:"
                yield from self.region(op.otherwise, "yield")
            case Loop():
                kind = "parallel loop" if op.parallel else "loop"
                yield f"{head}{kind}({self.list(op.arguments())}) as ({self.list(op.body.params)}):{note}"
                yield from self.region(op.body, "yield")
            case Call():
                yield f"{head}call {op.function.name}({self.list(op.args)}){note}"
            case Check():
                yield f"check {self.name(op.condition)} else {op.error}({op.message!r})"

    def _stores(self, op: Compute) -> Iterator[str]:
        nodes = [*walk(op.expressions())]
        uses = Counter([*op.expressions(), *(arg for node in nodes for arg in node.args)])
        text: dict[Expr, str] = {}
        shared = 0
        for node in nodes:
            text[node] = self._node(node, [text[arg] for arg in node.args])
            if uses[node] > 1 and len(text[node]) > 40:
                yield f"t{shared} = {text[node]}"
                text[node] = f"t{shared}"
                shared += 1
        for store in op.stores:
            index = ", ".join(text[coordinate] for coordinate in store.index)
            target = self.name(op.results[store.target])
            yield f"{target}[{index}] {store.combiner or ''}= {text[store.value]}"

    def _node(self, node: Expr, args: Sequence[str]) -> str:
        match node:
            case Const():
                return str(node.value)
            case Var():
                return node.name
            case Load():
                return self.name(node.source) + (f"[{', '.join(args)}]" if args else "")
            case Linear():
                terms = [a if c == 1 else f"{c}*{a}" for a, c in zip(args, node.coefficients, strict=True)]
                return f"({' + '.join([*terms, str(node.offset)] if node.offset else terms)})"
            case Reduce():
                return f"{node.combiner}<{format_axes(node.axes)}>({args[0]})"
        assert isinstance(node, Apply)
        if node.operator in _INFIX:
            return f"({args[0]} {_INFIX[node.operator]} {args[1]})"
        return f"{node.dtype if node.operator == 'cast' else node.operator}({', '.join(args)})"
