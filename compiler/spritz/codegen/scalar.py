"""Scalar expressions in the C that all dialects share."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from spritz.codegen.writer import Writer
from spritz.ir.algebra import TRUE
from spritz.ir.expr import Apply, Const, Expr, Linear, Var, walk
from spritz.ir.value import BOOL, FLOAT32, FLOAT64, is_float, is_half
from spritz.kernels.access import Read, Slot

INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "eq": "==", "lt": "<", "le": "<="}
INFIX |= {"and": "&", "or": "|", "xor": "^"}

_LIBRARY_NAMES = {"abs": "fabs", "round": "rint"}


def c_type(dtype: np.dtype) -> str:
    if is_half(dtype):
        return "uint16_t"
    return {BOOL: "uint8_t", FLOAT32: "float", FLOAT64: "double"}.get(dtype) or f"{dtype.name}_t"


def literal(value: float, dtype: np.dtype) -> str:
    if is_half(dtype):
        return hex(np.asarray(value, dtype).view(np.uint16).item())
    if not is_float(dtype):
        if abs(value) < 2**31:
            return str(int(value)) if value >= 0 else f"({int(value)})"
        return f"(({c_type(dtype)}){int(value) % 2**64:#x}ull)"
    if not math.isfinite(value):
        return f"(({c_type(dtype)}){'NAN' if math.isnan(value) else 'INFINITY' if value > 0 else '-INFINITY'})"
    text = f"{np.float32(value)}f" if dtype == FLOAT32 else repr(float(value))
    return f"({text})" if text.startswith("-") else text


def library_function(operator: str, dtype: np.dtype) -> str:
    return _LIBRARY_NAMES.get(operator, operator) + "f" * (dtype == FLOAT32)


def operator_text(operator: str, dtype: np.dtype, args: Sequence[str]) -> str:
    """`operator` on operands of `dtype` that are plain names or literals."""
    a, b = args[0], args[-1]
    if operator in ("min", "max"):
        keeps_nan = f" || {a} != {a}" if is_float(dtype) else ""
        return f"{a} {'<' if operator == 'min' else '>'} {b}{keeps_nan} ? {a} : {b}"
    if operator == "not":
        return f"{'!' if dtype == BOOL else '~'}{a}"
    if is_float(dtype):
        if operator == "sigmoid":
            return f"1 / (1 + {library_function('exp', dtype)}(-{a}))"
        if operator not in INFIX:
            return f"-{a}" if operator == "neg" else f"{library_function(operator, dtype)}({', '.join(args)})"
        return f"{a} {INFIX[operator]} {b}"
    # Signed overflow is undefined in C, and unsigned is not.
    wrapping, bits = f"({'uint64_t' if dtype.itemsize == 8 else 'uint32_t'}){a}", dtype.itemsize * 8
    match operator:
        case "add" | "sub" | "mul":
            return f"{wrapping} {INFIX[operator]} {b}"
        case "neg":
            return f"-{wrapping}"
        case "abs":
            return f"{a} < 0 ? -{wrapping} : {wrapping}"
        case "floordiv" | "mod" if dtype.kind == "u":
            return f"{b} ? {a} {'%' if operator == 'mod' else '/'} {b} : 0"
        case "floordiv" | "mod":
            return f"{'floor_mod' if operator == 'mod' else 'floor_div'}({a}, {b})"
        case "dot4":
            return f"dot4({a}, {b})"
        case "shl":
            return f"(uint64_t){b} < {bits} ? {wrapping} << ({b} & {bits - 1}) : 0"
        case "shr":
            return f"(uint64_t){b} < {bits} ? ({c_type(dtype)}){a} >> ({b} & {bits - 1}) : -({a} < 0)"
    return f"{a} {INFIX[operator]} {b}"


def cast_text(arg: str, source: np.dtype, target: np.dtype) -> str:
    if is_half(source):
        return f"from_{source.name}({arg})"
    if is_half(target):
        return f"to_{target.name}({arg})"
    # Through int64, a negative or large float wraps into a narrow type, as it does in PyTorch and NumPy.
    detour = "(int64_t)" if is_float(source) and not is_float(target) and target.itemsize < 4 else ""
    return f"({c_type(target)}){detour}{arg}"


class Scalars:
    """Defines each node once, in the block that is open in `out`. Use a new one for each block."""

    def __init__(self, out: Writer, names: dict[Expr, str] | None = None) -> None:
        self.out = out
        self.names = dict(names or {})

    def __call__(self, expr: Expr) -> str:
        """A name or a literal for `expr`."""
        for node in walk([expr], lambda node: node not in self.names):
            if node not in self.names:
                self.names[node] = self._define(node)
        return self.names[expr]

    def element(self, slot: Slot, offset: str) -> str:
        return f"{slot.name}[{offset}]"

    def _define(self, node: Expr) -> str:
        if isinstance(node, Const):
            return literal(node.value, node.dtype)
        if isinstance(node, Var):
            return node.name
        return self.out.define(c_type(node.dtype), self._text(node, [self.names[arg] for arg in node.args]))

    def _text(self, node: Expr, args: list[str]) -> str:
        if isinstance(node, Read):
            element = self.element(node.source, args[0]) + " != 0" * (node.dtype == BOOL)  # Any byte may be there.
            return element if node.mask is TRUE else f"{args[1]} ? {element} : 0"
        if isinstance(node, Linear):
            may_wrap = "(uint64_t)" if node.bounds[1] - node.bounds[0] >= 2**63 else ""
            scales = ("" if c == 1 else f" * {literal(c, node.dtype)}" for c in node.coefficients)
            terms = [f"{may_wrap}{arg}{scale}" for arg, scale in zip(args, scales, strict=True)]
            return " + ".join([*terms, literal(node.offset, node.dtype)] if node.offset else terms)
        assert isinstance(node, Apply)
        first = node.args[0]
        if node.operator == "select":
            return f"{args[0]} ? {args[1]} : {args[2]}"
        if node.operator == "cast":
            return cast_text(args[0], first.dtype, node.dtype)
        if node.operator in ("floordiv", "mod") and first.bounds[0] >= 0 and node.args[1].bounds[0] > 0:
            unsigned = "uint32_t" if max(first.bounds[1], node.args[1].bounds[1]) < 2**32 else "uint64_t"
            return f"({unsigned}){args[0]} {'%' if node.operator == 'mod' else '/'} ({unsigned}){args[1]}"
        return operator_text(node.operator, first.dtype, args)
