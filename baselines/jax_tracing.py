"""Derives, from a JAX function with control flow, the straight-line program for one input's path."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Literal

Decide = Callable[[Any], int]


def straight_line(function: Callable[..., Any], example: Sequence[Any]) -> Callable[..., list[Any]]:
    """Run `function` once, noting each decision, and return a function that repeats those decisions."""
    program = jax.make_jaxpr(function)(*example)
    decisions: list[int] = []

    def note(value: Any) -> int:
        decisions.append(int(value))
        return decisions[-1]

    _evaluate(program, jax.device_put(list(example)), note)

    def replay(*args: Any) -> list[Any]:
        remaining = iter(decisions)
        return _evaluate(program, args, lambda _: next(remaining))

    return replay


def _evaluate(program: ClosedJaxpr, args: Sequence[Any], decide: Decide) -> list[Any]:
    jaxpr = program.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *args], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        operands = [read(atom) for atom in equation.invars]
        primitive = equation.primitive
        if primitive.name in _CONTROL_FLOW:
            results = _CONTROL_FLOW[primitive.name](equation.params, operands, decide)
        else:
            results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
            results = results if primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _cond(params: dict[str, Any], operands: list[Any], decide: Decide) -> list[Any]:
    return _evaluate(params["branches"][decide(operands[0])], operands[1:], decide)


def _while(params: dict[str, Any], operands: list[Any], decide: Decide) -> list[Any]:
    test_constants, rest = _split(operands, params["cond_nconsts"])
    body_constants, carried = _split(rest, params["body_nconsts"])
    while decide(_evaluate(params["cond_jaxpr"], test_constants + carried, decide)[0]):
        carried = _evaluate(params["body_jaxpr"], body_constants + carried, decide)
    return carried


def _scan(params: dict[str, Any], operands: list[Any], decide: Decide) -> list[Any]:
    constants, rest = _split(operands, params["num_consts"])
    carried, sequences = _split(rest, params["num_carry"])
    direction = -1 if params["reverse"] else 1
    produced = []
    for step in range(params["length"])[::direction]:
        items = list(map(partial(jax.lax.index_in_dim, index=step, keepdims=False), sequences))
        carried, outputs = _split(_evaluate(params["jaxpr"], constants + carried + items, decide), len(carried))
        produced.append(outputs)
    return carried + [jnp.stack(column) for column in zip(*produced[::direction], strict=True)]


def _split(values: list[Any], count: int) -> tuple[list[Any], list[Any]]:
    return values[:count], values[count:]


_CONTROL_FLOW = {"cond": _cond, "while": _while, "scan": _scan}
