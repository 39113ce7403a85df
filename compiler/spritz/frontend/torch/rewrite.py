"""Rewriting a function so that each decision, call and subscript first asks whether its operands are known.

Blocks become nested functions that share the function's variables, and a `Frame` runs them::

    if x.sum() > 0:              def block():
        y = f(x)                     nonlocal y
                                     y = hooks.callee(f)(x)
                                 frame.if_(hooks.compare(hooks.callee(x.sum)(), "Gt", 0), block, None, dead)

The new code keeps the old lines, so tracebacks and errors point at what the user wrote.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from spritz.frontend.torch.liveness import (
    LOOPS,
    Liveness,
    Names,
    always_jumps,
    bound_names,
    jumps,
    own_nodes,
)

PREFIX = "_spritz_"
HOOKS, FRAME, ITEM = f"{PREFIX}hooks", f"{PREFIX}frame", f"{PREFIX}item"
_SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await)
_CONSUMERS = ("sum", "list", "tuple", "min", "max")
_SEARCHES = ("any", "all", "next")
_DELICATE = (*_SUSPENDS, ast.NamedExpr, ast.Lambda, ast.GeneratorExp)
_REPORTERS = ("print", "warn", "warning", "warning_once", "info", "debug", "error")


def _name(name: str, context: ast.expr_context | None = None) -> ast.Name:
    return ast.Name(name, context or ast.Load())


def _method(target: str, name: str, *args: Any) -> ast.Call:
    operands = [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args]
    return ast.Call(ast.Attribute(_name(target), name, ast.Load()), operands, [])


def _hook(name: str, *args: Any) -> ast.Call:
    return _method(HOOKS, name, *args)


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _thunk(body: ast.expr, *parameters: str) -> ast.Lambda:
    return ast.copy_location(ast.Lambda(_parameters(*parameters), body), body)


def _define(name: str, body: list[ast.stmt], *parameters: str) -> ast.stmt:
    (function,) = ast.parse(f"def {name}({', '.join(parameters)}): pass").body
    assert isinstance(function, ast.FunctionDef)
    for node in ast.walk(function):
        for attribute in ("lineno", "col_offset", "end_lineno", "end_col_offset"):
            vars(node).pop(attribute, None)
    function.body = body or [ast.Pass()]
    return function


def _starting_at(new: ast.stmt, old: ast.stmt) -> ast.stmt:
    """Python blames the last line of a method call, so `new` gets only the first of `old`."""
    new.lineno = new.end_lineno = old.lineno
    new.col_offset = new.end_col_offset = old.col_offset
    return new


def _contains(roots: Iterable[ast.AST], kinds: Any) -> bool:
    return any(isinstance(node, kinds) for node in own_nodes(roots))


def _is_called(node: ast.AST, names: Sequence[str]) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names


def _callee_name(call: ast.Call) -> str:
    return str(getattr(call.func, "id", "") or getattr(call.func, "attr", ""))


def _is_one_loop(node: ast.expr) -> bool:
    if not isinstance(node, ast.GeneratorExp) or len(node.generators) > 1 or node.generators[0].is_async:
        return False
    return not _contains([node.elt, *node.generators], _DELICATE)


def can_rewrite(function: ast.FunctionDef | ast.Lambda) -> bool:
    """Not if it looks at its own variables by name, or binds them in ways that nested functions cannot."""
    body = function.body if isinstance(function.body, list) else [function.body]
    nodes = list(own_nodes(body))
    if any(_is_called(node, ("locals", "eval", "exec")) for node in nodes):
        return False
    if any(_is_called(node, ("vars",)) and not getattr(node, "args", None) for node in nodes):
        return False
    has_frame = isinstance(function, ast.FunctionDef) and not _contains(body, ast.Global)
    return has_frame or not _contains(body, ast.NamedExpr)


class Expressions(ast.NodeTransformer):
    """Rewrites expressions, and those statements that stay in place."""

    def __init__(self, receiver: str | None) -> None:
        self.receiver = receiver

    def visit(self, node: ast.AST) -> Any:
        new = super().visit(node)
        return ast.copy_location(new, node) if isinstance(new, ast.expr | ast.stmt) else new

    def test(self, node: ast.expr) -> ast.expr:
        """`node` where only its truth matters."""
        if isinstance(node, ast.BoolOp) and not _contains([node], _SUSPENDS):
            tests = (_thunk(self.test(value)) for value in node.values)
            return ast.copy_location(_hook(type(node.op).__name__.lower() + "_", *tests), node)
        return ast.copy_location(_hook("truth", self.visit(node)), node)

    def iterable(self, node: ast.expr) -> ast.expr:
        """What a loop runs over. An ``enumerate`` or ``zip`` written here has no other user."""
        if isinstance(node, ast.Call) and _callee_name(node) in ("enumerate", "zip", "reversed", "count"):
            args = [self.visit(arg) if isinstance(arg, ast.Starred) else self.iterable(arg) for arg in node.args]
            call = ast.Call(_hook("header", self.visit(node.func)), args, [self.visit(k) for k in node.keywords])
            return ast.copy_location(call, node)
        return self.visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if _contains([node], _SUSPENDS):
            return self.generic_visit(node)
        return _hook(type(node.op).__name__.lower() + "_", *(_thunk(self.visit(v)) for v in node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return _hook("negation", self.test(node.operand)) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if _contains([node], _SUSPENDS):
            return self.generic_visit(node)
        return _hook("branch", self.test(node.test), _thunk(self.visit(node.body)), _thunk(self.visit(node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> Any:
        if _contains([node], _SUSPENDS):
            return self.generic_visit(node)
        names, operands = [type(op).__name__ for op in node.ops], list(map(self.visit, node.comparators))
        rest = itertools.chain.from_iterable(zip(names[1:], map(_thunk, operands[1:]), strict=True))
        return _hook("compare", self.visit(node.left), names[0], operands[0], *rest)

    def visit_Call(self, node: ast.Call) -> Any:
        if _is_called(node, ("super",)) and not node.args and self.receiver:
            return ast.Call(node.func, [_name("__class__"), _name(self.receiver)], [])
        if _is_called(node, _CONSUMERS) and node.args and isinstance(first := node.args[0], ast.GeneratorExp):
            node.args[0] = ast.copy_location(ast.ListComp(first.elt, first.generators), first)
        if _is_called(node, _SEARCHES) and node.args and not node.keywords and _is_one_loop(node.args[0]):
            return self._search(node.func, *node.args)
        name = _callee_name(node)
        self.generic_visit(node)
        node.func = ast.copy_location(_hook("callee", node.func), node.func)
        if name in _REPORTERS and not _contains([node], _SUSPENDS):
            return _hook("wording", _thunk(node))
        return node

    def _search(self, function: ast.expr, generator: Any, *rest: ast.expr) -> ast.expr:
        (loop,) = generator.generators

        def of_item(value: ast.expr) -> ast.Lambda:
            each = self._for_item(copy.deepcopy(loop.target), value)
            return _thunk(ast.copy_location(ast.Subscript(each, ast.Constant(0), ast.Load()), generator), ITEM)

        test = (
            self.test(ast.copy_location(ast.BoolOp(ast.And(), loop.ifs), generator)) if loop.ifs else ast.Constant(True)
        )
        parts = of_item(test), of_item(self.visit(generator.elt))
        return _hook("search", function, self.iterable(loop.iter), *parts, *map(self.visit, rest))

    def _for_item(self, target: ast.expr, value: ast.expr) -> ast.ListComp:
        """``[value for target in (item,)]``, which binds the names as a comprehension does."""
        once = ast.comprehension(self.visit(target), ast.Tuple([_name(ITEM)], ast.Load()), [], 0)
        return ast.copy_location(ast.ListComp(value, [once]), target)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        is_plain = not isinstance(node.ctx, ast.Load) or node.attr.startswith("__")
        return node if is_plain else _hook("attribute", node.value, node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        node.value = ast.copy_location(_hook("subscriptable", node.value), node.value)
        return node

    def visit_Starred(self, node: ast.Starred) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _hook("unpackable", node.value)
        return node

    def visit_For(self, node: Any) -> Any:
        self.generic_visit(node)
        node.iter = _hook("unpackable", node.iter)
        return node

    visit_comprehension = visit_For

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        outer, *inner = node.generators
        if _contains([node], _DELICATE) or outer.is_async:
            return self.generic_visit(node)
        rest = ast.ListComp(node.elt, inner) if inner else ast.List([node.elt], ast.Load())
        items: ast.expr = ast.copy_location(rest, node)
        for condition in reversed(outer.ifs):
            items = ast.copy_location(ast.IfExp(condition, items, ast.List([], ast.Load())), condition)
        each = self._for_item(outer.target, self.visit(items))
        return _hook("comprehend", self.iterable(outer.iter), _thunk(each, ITEM))

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        return self.generic_visit(node) if can_rewrite(node) else node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.args.defaults = list(map(self.visit, node.args.defaults))
        return rewrite(node) if can_rewrite(node) else node

    def _leave_alone(self, node: ast.AST) -> ast.AST:
        return node

    visit_ClassDef = visit_AsyncFunctionDef = visit_arg = visit_MatchValue = _leave_alone

    def visit_Assign(self, node: ast.Assign) -> Any:
        match node:
            case ast.Assign(
                [ast.Tuple([ast.Name(), *_])], ast.Call(ast.Name("zip") as name, [ast.Starred(items)], options)
            ):
                unzip = ast.Call(_hook("unzip").func, [name, self.visit(items)], list(map(self.visit, options)))
                node.targets, node.value = list(map(self.visit, node.targets)), ast.copy_location(unzip, node.value)
                return node
        self.generic_visit(node)
        if isinstance(node.targets[0], ast.Tuple | ast.List):
            node.value = _hook("unpackable", node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value is None:
            return ast.Pass()
        return self.visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_Raise(self, node: ast.Raise) -> Any:
        self.generic_visit(node)
        if node.exc and not _contains([node], _SUSPENDS):
            node.exc = _hook("raising", _thunk(node.exc))
        return node

    def visit_Assert(self, node: ast.Assert) -> Any:
        if _contains([node], _SUSPENDS):
            return self.generic_visit(node)
        message = [_thunk(self.visit(node.msg))] if node.msg else []
        return ast.If(_name("__debug__"), [ast.Expr(_hook("assert_", self.test(node.test), *message))], [])

    def visit_Match(self, node: ast.Match) -> Any:
        self.generic_visit(node)
        node.subject = _hook("matchable", node.subject)
        return node

    def visit_withitem(self, node: ast.withitem) -> Any:
        self.generic_visit(node)
        node.context_expr = ast.copy_location(_hook("managed", node.context_expr), node.context_expr)
        return node

    def visit_Try(self, node: ast.Try) -> Any:
        return self.guard(self.generic_visit(node))

    def guard(self, node: Any) -> Any:
        """Tell the tracer what the handlers catch, and keep its own exceptions from them."""
        catching = [handler for handler in node.handlers if not _ends_by_reraising(handler)]
        if catching:
            types = [handler.type or _name("Exception") for handler in catching]
            watch = ast.withitem(_hook("catching", _thunk(ast.copy_location(ast.Tuple(types, ast.Load()), node))))
            node.body = [ast.With([watch], node.body)]
        if node.handlers:
            interrupt = ast.Attribute(_name(HOOKS), "Interrupt", ast.Load())
            node.handlers.insert(0, ast.ExceptHandler(interrupt, None, [ast.Raise()]))
        return node


def _ends_by_reraising(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    return isinstance(last, ast.Raise) and last.exc is None and not jumps(handler.body)


def _absorb_rest(statements: list[ast.stmt]) -> None:
    """``if c: return a`` and what follows become ``if c: return a`` ``else:`` what follows."""
    for position, node in enumerate(statements):
        if isinstance(node, ast.If) and always_jumps(node.body) != always_jumps(node.orelse):
            (node.orelse if always_jumps(node.body) else node.body).extend(statements[position + 1 :])
            del statements[position + 1 :]
        if isinstance(node, (ast.If, ast.With, *LOOPS)):
            _absorb_rest(node.body)
            _absorb_rest(getattr(node, "orelse", []))


class Statements(Expressions):
    """Also rewrites control flow."""

    def __init__(self, function: ast.FunctionDef, receiver: str | None) -> None:
        super().__init__(receiver)
        declarations = [node for node in own_nodes(function.body) if isinstance(node, ast.Global | ast.Nonlocal)]
        self.globals = {name for node in declarations if isinstance(node, ast.Global) for name in node.names}
        self.outer = {name for node in declarations for name in node.names} - self.globals
        parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        self.locals = (bound_names(function.body) | parameters) - self.globals - self.outer
        self.body = [*function.body, ast.copy_location(ast.Return(), function.body[-1])]
        _absorb_rest(self.body)
        self.liveness = Liveness(self.body)
        self.count = itertools.count()

    def rewritten(self) -> list[ast.stmt]:
        variables = sorted(self.locals | self.outer)
        cells = ast.Lambda(_parameters(), ast.Tuple(list(map(_name, variables)), ast.Load()))
        # Never run, but it makes the names local to this function rather than to its blocks.
        claim: list[ast.stmt] = [
            ast.Assign([_name(name, ast.Store())], ast.Constant(None)) for name in sorted(self.locals)
        ]
        main, main_name = self._function(self.body)
        return [
            *self._declarations(self.outer),
            ast.If(ast.Constant(False), claim or [ast.Pass()], []),
            ast.Assign([_name(FRAME, ast.Store())], _hook("Frame", cells)),
            main,
            ast.Return(_method(FRAME, "run", main_name)),
        ]

    def _declarations(self, names: Iterable[str]) -> list[ast.stmt]:
        shared = sorted(set(names) - self.globals)
        return [
            *([ast.Global(sorted(self.globals))] if self.globals else []),
            *([ast.Nonlocal(shared)] if shared else []),
        ]

    def _dead(self, live: Names, among: Iterable[str] | None = None) -> tuple[str, ...]:
        return tuple(sorted((self.locals if among is None else self.locals & set(among)) - live))

    def _function(self, statements: list[ast.stmt], target: ast.expr | None = None) -> tuple[ast.stmt, ast.Name]:
        name = f"{PREFIX}block{next(self.count)}"
        body = self._declarations(bound_names([*statements, *filter(None, [target])]))
        if target:
            body.append(self.visit(ast.copy_location(ast.Assign([target], _name(ITEM)), target)))
        function = _define(name, body + self.block(statements), *([ITEM] if target else []))
        return ast.copy_location(function, statements[0]), _name(name)

    def _blocks(self, *blocks: list[ast.stmt]) -> tuple[list[ast.stmt], list[ast.Name | None]]:
        made = [self._function(block) if block else (None, None) for block in blocks]
        return [function for function, _ in made if function], [name for _, name in made]

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for position, node in enumerate(statements):
            exits, rest = jumps([node]), statements[position + 1 :]
            new = self.visit(node)
            result += [_starting_at(part, node) for part in new] if isinstance(new, list) else [new]
            if exits and rest:
                return result + self._unless_stopped(rest)
        return result

    def _unless_stopped(self, rest: list[ast.stmt]) -> list[ast.stmt]:
        dead = self._dead(self.liveness.after[rest[-1]] | self.liveness.at_targets[rest[0]], bound_names(rest))
        function, name = self._function(rest)
        call = ast.Expr(_method(FRAME, "unless_stopped", name, dead, self._dead(self.liveness.always)))
        return [function, _starting_at(call, rest[0])]

    def visit_Global(self, node: ast.stmt) -> Any:
        return ast.Pass()

    visit_Nonlocal = visit_Global

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        return _method(FRAME, "assign", node.target.id, self.visit(node.value))

    def visit_Return(self, node: ast.Return) -> Any:
        value = self.visit(node.value) if node.value else None
        return ast.Return(_method(FRAME, "return_", value, self._dead(self.liveness.after[node])))

    def visit_Break(self, node: ast.Break | ast.Continue) -> Any:
        return ast.Return(_method(FRAME, type(node).__name__.lower() + "_", self._dead(self.liveness.after[node])))

    visit_Continue = visit_Break

    def visit_If(self, node: ast.If) -> Any:
        dead = self._dead(self.liveness.after[node] | self.liveness.at_targets[node], bound_names([node]))
        test = self.test(node.test)
        functions, names = self._blocks(node.body, node.orelse)
        return [*functions, ast.Expr(_method(FRAME, "if_", test, *names, dead))]

    def _loop(self, node: ast.For | ast.While, method: str, header: ast.expr, target: ast.expr | None) -> Any:
        dead = self._dead(self.liveness.between_trips[node], bound_names([node]))
        may_leave = bool(jumps(node.body) - {ast.Continue})
        body, name = self._function(node.body, target)
        functions, (otherwise,) = self._blocks(node.orelse)
        unread = self._dead(self.liveness.always)
        call = _method(FRAME, method, header, name, otherwise, may_leave, dead, unread)
        return [body, *functions, ast.Expr(call)]

    def visit_For(self, node: ast.For) -> Any:
        return self._loop(node, "for_", self.iterable(node.iter), node.target)

    def visit_While(self, node: ast.While) -> Any:
        is_conjunction = isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.And)
        tests = getattr(node.test, "values", []) if is_conjunction else [node.test]
        return self._loop(node, "while_", ast.Tuple([_thunk(self.test(t)) for t in tests], ast.Load()), None)

    def visit_With(self, node: ast.With) -> Any:
        return ast.With(list(map(self.visit, node.items)), self.block(node.body))

    def visit_Try(self, node: ast.Try) -> Any:
        may_stop = bool(jumps(node.body))
        node.body = self.block(node.body)
        for handler in node.handlers:
            handler.body = self.block(handler.body)
        node.orelse = self._unless_stopped(node.orelse) if may_stop and node.orelse else self.block(node.orelse)
        if node.finalbody:
            node.finalbody = [ast.With([ast.withitem(_method(FRAME, "cleanup"))], self.block(node.finalbody))]
        return self.guard(node)

    def visit_Match(self, node: ast.Match) -> Any:
        node.subject = _hook("matchable", self.visit(node.subject))
        for case in node.cases:
            case.guard, case.body = case.guard and self.visit(case.guard), self.block(case.body)
        return node


def _keeps_statements(function: ast.FunctionDef) -> bool:
    nodes = list(own_nodes(function.body))
    if not any(isinstance(node, (ast.If, *LOOPS, ast.NamedExpr)) for node in nodes):
        return True
    leaves_finally = any(isinstance(node, ast.Try) and jumps(node.finalbody) for node in nodes)
    return leaves_finally or any(isinstance(node, (*_SUSPENDS, ast.TryStar)) for node in nodes)


def rewrite(function: Any) -> Any:
    """Rewrite the body of a ``def`` or ``lambda``, in place."""
    receiver = next((arg.arg for arg in (*function.args.posonlyargs, *function.args.args)), None)
    if isinstance(function, ast.Lambda):
        function.body = Expressions(receiver).visit(function.body)
    elif not _keeps_statements(function):
        function.body = Statements(function, receiver).rewritten()
    elif not _contains(function.body, ast.NamedExpr):
        function.body = list(map(Expressions(receiver).visit, function.body))
    return ast.fix_missing_locations(function)
