"""From a function to its rewritten twin, which shares its globals and its closure."""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
import linecache
import types
import weakref
from collections.abc import Iterator
from typing import Any

from spritz.frontend.torch.locations import Owner, owner
from spritz.frontend.torch.rewrite import HOOKS, PREFIX, can_rewrite, rewrite

# The parts of PyTorch that call the user's code, or branch on shapes.
_TORCH_MODULES = (
    "torch.nn.",
    "torch.functional",
    "torch.utils._contextlib",
    "torch._jit_internal",
    "torch.amp",
    "torch.distributions.",
)
_NAMED = {*dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hasconst, *dis.hascompare, dis.opmap["BINARY_OP"]}

_rewritten: dict[int, tuple[weakref.ref[types.CodeType], types.CodeType | None]] = {}
_twins: dict[int, types.CodeType] = {}  # By id, all the code that came of rewriting, nested code too.


def is_rewritten(code: types.CodeType) -> bool:
    return id(code) in _twins


def _rewritten_parts(code: types.CodeType) -> Iterator[types.CodeType]:
    """The methods of a nested class, for one, are left to be rewritten when they are called."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType) and (
            HOOKS in inner.co_freevars or inner.co_name.startswith(("<", PREFIX))
        ):
            yield from _rewritten_parts(inner)


def _remember(function: types.FunctionType) -> None:
    key, twin = id(function.__code__), _translate(function)
    parts = {id(part): part for part in _rewritten_parts(twin)} if twin else {}

    def forget(_: Any) -> None:
        del _rewritten[key]
        for part in parts:
            del _twins[part]

    _twins.update(parts)
    _rewritten[key] = weakref.ref(function.__code__, forget), twin


def rewritten(function: types.FunctionType, hooks: types.CellType) -> types.FunctionType | None:
    """None if `function` is to run as it is."""
    code = function.__code__
    if is_rewritten(code):
        return function
    if id(code) not in _rewritten:
        _remember(function)
    if (new := _rewritten[id(code)][1]) is None:
        return None
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells[HOOKS] = hooks
    if not cells.keys() >= set(new.co_freevars):
        return None
    closure = tuple(cells[name] for name in new.co_freevars)
    twin = types.FunctionType(new, function.__globals__, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


def _translate(function: types.FunctionType) -> types.CodeType | None:
    code = function.__code__
    whose = owner(code.co_filename)
    if whose in (Owner.SPRITZ, Owner.PYTHON):
        return None
    if whose is Owner.TORCH and not function.__globals__.get("__name__", "").startswith(_TORCH_MODULES):
        return None
    try:
        for node in _definitions(code, function.__globals__):
            # A file may have been edited since it was imported, and a line may hold several lambdas.
            needs_proof = whose is Owner.USER or isinstance(node, ast.Lambda)
            if not needs_proof or _is_source_of(_compile(node, code), code):
                return _compile(rewrite(node), code) if can_rewrite(node) else None
    except SyntaxError:
        pass
    return None


def _definitions(code: types.CodeType, globals: dict[str, Any]) -> Iterator[ast.FunctionDef | ast.Lambda]:
    linecache.checkcache(code.co_filename)
    lines, first = linecache.getlines(code.co_filename, globals), code.co_firstlineno
    if code.co_name == "<lambda>":
        nodes = ast.walk(ast.parse("".join(lines)))
        yield from (node for node in nodes if isinstance(node, ast.Lambda) and node.lineno == first)
    elif first <= len(lines):
        text = "".join(inspect.getblock(lines[first - 1 :]))
        is_indented = text[:1].isspace()
        module = ast.parse("\n" * (first - 1 - is_indented) + "if 1:\n" * is_indented + text)
        node = next((node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)), None)
        if node and node.name == code.co_name:
            yield node


def _compile(node: ast.FunctionDef | ast.Lambda, code: types.CodeType) -> types.CodeType:
    """`node` in a scope that has the same free variables as `code`, and its class's private names."""
    path = code.co_qualname.split(".")[:-1]
    classes = [name for name, below in zip(path, [*path[1:], ""], strict=False) if "<locals>" not in (name, below)]
    name = classes[-1] if classes and classes[-1].isidentifier() else None
    free = ", ".join([HOOKS, *code.co_freevars])
    module: Any = ast.parse(f"def {PREFIX}scope({free}):\n class {name or '___'}: pass")
    scope = module.body[0].body[0]
    # The class's own name is not one of the function's free variables, unless it was before.
    if name and name not in code.co_freevars:
        module.body[0].body.insert(0, ast.copy_location(ast.Global([name]), scope))
    bare = ast.arguments(**{**vars(node.args), "defaults": [], "kw_defaults": [None] * len(node.args.kwonlyargs)})
    if isinstance(node, ast.Lambda):
        scope.body = [ast.copy_location(ast.Expr(ast.copy_location(ast.Lambda(bare, node.body), node)), node)]
    else:
        scope.body = [type(node)(**{**vars(node), "args": bare, "decorator_list": []})]
    flags = code.co_flags & __future__.annotations.compiler_flag
    compiled = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    return next(
        inner for inner in _codes(compiled) if inner.co_name == code.co_name and inner.co_flags & inspect.CO_NEWLOCALS
    )


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for const in code.co_consts:
        if isinstance(const, types.CodeType):
            yield from _codes(const)


def _is_source_of(compiled: types.CodeType, code: types.CodeType) -> bool:
    def fingerprint(root: types.CodeType) -> list[Any]:
        operands = (i.argval for inner in _codes(root) for i in dis.get_instructions(inner) if i.opcode in _NAMED)
        kept = (value for value in operands if not isinstance(value, types.CodeType | frozenset))
        return [repr(value) for value in kept if "<locals>" not in repr(value)]

    # pytest compiles its own version of each `assert`.
    is_instrumented = any("@pytest_ar" in inner.co_names for inner in _codes(code))
    return is_instrumented or fingerprint(compiled) == fingerprint(code)
