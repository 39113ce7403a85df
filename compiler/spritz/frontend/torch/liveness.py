"""Which of a function's variables may still be read at each statement, so that regions carry no others."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

Names = frozenset[str]
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
SCOPES = (*FUNCTIONS, ast.ClassDef)
LOOPS = (ast.For, ast.While)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope. Comprehensions count as part of it, apart from their targets."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def bound_names(roots: Iterable[ast.AST]) -> Names:
    names: set[str | None] = set()
    for node in own_nodes(roots):
        match node:
            case ast.Name(ctx=ast.Store() | ast.Del()):
                names.add(node.id)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.MatchMapping():
                names.add(node.rest)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler():
                names.add(node.name)
            case ast.MatchAs() | ast.MatchStar():
                names.add(node.name)
    return frozenset(filter(None, names))


def read_names(*roots: ast.AST | None) -> Names:
    names: set[str] = set()
    for node in (node for root in roots if root for node in ast.walk(root)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        elif isinstance(node, ast.Nonlocal):
            names.update(node.names)
    return frozenset(names)


def _overwritten(*targets: ast.expr) -> Names:
    names: set[str] = set()
    for target in targets:
        if isinstance(target, ast.Name):
            names.add(target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            names |= _overwritten(*target.elts)
    return frozenset(names)


def jumps(statements: Iterable[ast.AST]) -> set[type]:
    """Which of ``break``, ``continue`` and ``return`` may leave these statements."""
    found: set[type] = set()
    for node in statements:
        if isinstance(node, ast.Break | ast.Continue | ast.Return):
            found.add(type(node))
        elif isinstance(node, LOOPS):
            found |= (jumps(node.body) & {ast.Return}) | jumps(node.orelse)
        elif not isinstance(node, (*SCOPES, ast.expr)):
            found |= jumps(ast.iter_child_nodes(node))
    return found


def always_jumps(statements: Sequence[ast.stmt]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return always_jumps(last.body) and always_jumps(last.orelse)
    return isinstance(last, ast.Break | ast.Continue | ast.Return)


class Liveness:
    def __init__(self, body: Sequence[ast.stmt]) -> None:
        closures = [node for node in own_nodes(body) if isinstance(node, (*SCOPES, ast.GeneratorExp))]
        self.always = read_names(*closures)
        self.after: dict[ast.AST, Names] = {}
        """For a jump, what is live at its target."""
        self.at_targets: dict[ast.AST, Names] = {}
        """For a statement in a loop, what is live after a ``break`` or ``continue`` near it."""
        self.between_trips: dict[ast.AST, Names] = {}
        self._targets: list[tuple[Names, Names]] = []
        self._block(body, frozenset())

    def _block(self, statements: Sequence[ast.stmt], live: Names) -> Names:
        for statement in reversed(statements):
            self.after[statement] = live = live | self.always
            self.at_targets[statement] = Names().union(*self._targets[-1]) if self._targets else Names()
            live = self._statement(statement, live)
        return live | self.always

    def _statement(self, node: ast.stmt, live: Names) -> Names:
        match node:
            case ast.Return():
                self.after[node] = self.always
                return read_names(node)
            case ast.Break() | ast.Continue():
                self.after[node] = self._targets[-1][isinstance(node, ast.Continue)] | self.always
                return self.after[node]
            case ast.If():
                return read_names(node.test) | self._block(node.body, live) | self._block(node.orelse, live)
            case ast.For() | ast.While():
                return self._loop(node, live)
            case ast.With():
                return read_names(*node.items) | self._block(node.body, live)
            case ast.Try() | ast.TryStar() | ast.Match():
                return self._tangled(node, live)
            case ast.Assign():
                return (live - _overwritten(*node.targets)) | read_names(node)
            case ast.AnnAssign(value=ast.expr()):
                return (live - _overwritten(node.target)) | read_names(node)
        return live | read_names(node)

    def _loop(self, node: ast.For | ast.While, live: Names) -> Names:
        target, test = (node.target, None) if isinstance(node, ast.For) else (None, node.test)
        between, previous = self._block(node.orelse, live), None
        while between != previous:
            self._targets.append((live, between | read_names(test)))
            start = self._block(node.body, between | read_names(test))
            self._targets.pop()
            previous = between
            between |= (start - _overwritten(target) if target else start) | read_names(target)
        self.between_trips[node] = between | live | self.always
        return between | read_names(node.iter if isinstance(node, ast.For) else test)

    def _tangled(self, node: ast.Try | ast.TryStar | ast.Match, live: Names) -> Names:
        """Control may leave any block of `node` anywhere, so all that it reads stays live throughout."""
        outer = self.always
        self.always = outer | live | read_names(node) | self.at_targets[node]
        blocks = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
        for part in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            blocks.append(part.body)
        for block in blocks:
            self._block(block, live)
        result, self.always = self.always, outer
        return result
