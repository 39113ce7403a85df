"""The intermediate representation: SSA tensors, index expressions and regions."""

from spritz.ir.algebra import FALSE, TRUE, all_of, apply, as_expr, cast, in_range, load, reduce, select
from spritz.ir.builder import UNBOUNDED, Builder, loop_index
from spritz.ir.expr import Const, Expr, Var
from spritz.ir.graph import Call, Check, Compute, Function, Graph, If, Loop, Op, Region, Store
from spritz.ir.interpreter import interpret
from spritz.ir.printer import format_graph
from spritz.ir.value import BOOL, FLOAT32, FLOAT64, INT32, INT64, Type, Value, constant
from spritz.ir.verifier import verify

__all__ = [
    "BOOL", "FALSE", "FLOAT32", "FLOAT64", "INT32", "INT64", "TRUE", "UNBOUNDED",
    "Builder", "Call", "Check", "Compute", "Const", "Expr", "Function", "Graph", "If", "Loop", "Op", "Region",
    "Store", "Type", "Value", "Var",
    "all_of", "apply", "as_expr", "cast", "constant", "format_graph", "in_range", "interpret", "load",
    "loop_index", "reduce", "select", "verify",
]  # fmt: skip
