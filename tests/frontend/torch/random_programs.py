"""Random Python programs with nested control flow, views and writes.

Values stay small whole numbers, so that float32 is exact and no comparison can go either way by rounding.
"""

import linecache
import random

import torch

TENSORS, INTEGERS = "abcd", "ijk"


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.rows, self.columns = self.pick([1, 2, 3, 5, 17]), self.pick([1, 3, 4, 7, 19])
        self.names = 0
        self.compounds = 7

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def any_of(self, *makers):
        return self.pick(makers)()

    def integer(self, depth=2):
        if not depth or self.random.random() < 0.4:
            return self.pick([*INTEGERS, "n", str(self.random.randint(-3, 5))])
        left, right = self.integer(depth - 1), self.integer(depth - 1)
        return self.any_of(
            lambda: f"({left} {self.pick('+-*')} {right}) % 7",
            lambda: f"({left} {self.pick(['//', '%'])} {self.pick(['2', '-3', '3', '2', f'({right} or 1)'])})",
            lambda: f"{self.pick(['min', 'max'])}({left}, {right})",
            lambda: f"int({self.pick(TENSORS)}[{self.row()}, {self.column()}]) % 5",
            lambda: f"{self.pick(TENSORS)}.argmax().item()",
            lambda: f"({left} if {self.condition(0)} else {right})",
            lambda: "len(kept)",
        )

    def position(self, size):
        if self.random.random() < 0.02:
            return self.integer(0)  # It may be out of range.
        return self.pick([f"({self.integer(0)}) % {size}", str(self.random.randrange(-size, size))])

    def row(self):
        return self.position(self.rows)

    def column(self):
        return self.position(self.columns)

    def condition(self, depth=1):
        if depth and self.random.random() < 0.35:
            return f"({self.condition(0)} {self.pick(['and', 'or', 'and not'])} {self.condition(depth - 1)})"
        return self.any_of(
            lambda: f"{self.integer(0)} {self.pick(['<', '>=', '==', '!='])} {self.integer(0)}",
            lambda: f"{self.pick(TENSORS)}.sum() > {self.random.randint(-3, 6)}",
            lambda: f"{self.pick(TENSORS)}[{self.row()}, {self.column()}] > 0",
            lambda: f"({self.pick(TENSORS)}[{self.row()}] > 1).any()",
        )

    def tensor(self):
        x, y = self.pick(TENSORS), self.pick(TENSORS)
        expression = self.any_of(
            lambda: f"{x} {self.pick('+-*')} {y}",
            lambda: f"{x} + {self.integer(1)}",
            lambda: f"{x} * {y}[{self.row()}]",
            lambda: f"{x} @ ({y}.t() @ {x} % 3)",
            lambda: f"torch.where({x} > {y}, {x}, -{y})",
            lambda: f"{x}.flip({self.pick('01')}) + {y}.t().reshape({self.rows}, {self.columns})",
            lambda: f"{x} + {y}[{self.integer(0)} : {self.integer(0)}].sum(0)",
            lambda: f"{x}.cumsum({self.pick('01')}) + {y}[{y} > 0].sum()",
            lambda: f"{x} + {self.pick(['row', 'grown.sum(0)', 'grown[-1]', 'sum(kept)'])}",
            lambda: f"descend({x}, {self.integer(0)} % 3)",
        )
        return f"({expression}) % 9 - 4"

    def simple(self):
        x, y, i = self.pick(TENSORS), self.pick(TENSORS), self.pick(INTEGERS)
        return self.any_of(
            lambda: f"{x} = {self.tensor()}",
            lambda: f"{x} = {self.tensor()}",
            lambda: f"{i} = {self.integer()}",
            lambda: f"{i} += {self.pick('12')}",
            lambda: self.pick([f"{x}, {y} = {y}, {x}", f"{x} = {y}"]),
            lambda: f"{x}[{self.row()}] = {y}[{self.row()}] * -1",
            lambda: f"{x}[:, {self.column()}] {self.pick(['=', '+='])} {self.integer(0)}",
            lambda: f"{x}[{self.integer(0)} :, ::2] -= 1",
            lambda: self.pick([f"{x}.clamp_(-2, 3)", f"{x} += 1", f"{x}[{x} < 0] = 2", "row.neg_()"]),
            lambda: f"row = {x}[{self.row()}]" + self.pick(["", " * 1", " * 1"]),
            lambda: f"kept.append({x}[{self.row()}] + 0)",
            lambda: f"grown = torch.cat([grown, {x}[:1]])",
            lambda: self.pick([f"state['x'] = {x}", f"{x} = state['x']", f"state['x'][{self.row()}] -= 1"]),
            lambda: self.pick([f"pair = ({x}, {i})", f"{x}, {i} = pair", f"state['n'] += {i}", f"{i} = state['n']"]),
            lambda: self.pick([f"bump({x}, {self.integer(0)})", f"{x}, {i} = search({y}, {self.integer(0)})"]),
        )

    def loop_header(self):
        x, y, i = self.pick(TENSORS), self.pick(TENSORS), self.pick([*INTEGERS, "_"])
        trips = self.pick(["3", "n", f"{self.integer(0)} % 4", f"{self.integer(0)} % 5, -1, -2"])
        plain = f"for {i} in range({trips}):"
        others = [
            f"for {i} in reversed(range({trips})):",
            f"for {i}, row in enumerate({x}[:3]):",
            f"for row, _ in zip({x}, {y}[1:3]):",
        ]
        return self.pick([plain] * 6 + others)

    def block(self, depth, in_loop):
        return [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop)]

    def nested(self, header, depth, in_loop, first=()):
        return [header, *(f"    {line}" for line in (*first, *self.block(depth - 1, in_loop)))]

    def statement(self, depth, in_loop):
        chance = self.random.random()
        if not depth or not self.compounds or chance < 0.45:
            return [self.simple()]
        self.compounds -= 1  # A few huge programs would take most of the time.
        if chance < 0.55:
            exits = ["break", "continue"] * 2 * in_loop + ["return a, i, kept"]
            return [f"if {self.condition()}:", f"    {self.simple()}", f"    {self.pick(exits)}"]
        if chance < 0.75:
            lines = self.nested(f"if {self.condition()}:", depth, in_loop)
        elif chance < 0.92:
            lines = self.nested(self.loop_header(), depth, True)
        else:
            fuel = self.name("fuel")
            header = f"while {fuel} < 3 and {self.condition()}:"
            lines = [f"{fuel} = 0", *self.nested(header, depth, True, [f"{fuel} += 1"])]
        return lines + (self.nested("else:", depth, in_loop) if self.random.random() < 0.35 else [])

    def source(self):
        body = [line for _ in range(2) for line in self.block(3, False)]
        lines = [
            "def descend(x, depth):",
            "    if depth == 0 or x.sum() > 5:",
            "        return x + 1",
            "    return descend(-x, depth - 1) - descend(x.flip(0), depth - 1)",
            "def search(x, least):",
            "    for r in range(min(len(x), 2)):",
            "        for s in range(2):",
            "            if x[r, -s] > least:",
            "                return x, r + s",
            "    return -x, -1",
            "def program(a, b, n):",
            "    c, d, i, j, k = a - b, torch.ones_like(a), 0, 1, n",
            "    row, kept, grown = c[0], [], b[:1] * 1",
            "    state, pair = {'x': a + 1, 'n': 0}, (b + 1, 2)",
            "    def bump(x, by):",
            "        nonlocal k",
            "        if by > 0:",
            "            k = (k + by) % 5",
            "            x[0] += 1",
            *(f"    {line}" for line in body),
            "    return a + 0, b, c, d, i, j, k, row + 0, kept, grown, state, pair",
        ]
        return "\n".join(lines) + "\n"

    def calls(self, count):
        def matrix():
            values = [self.random.randint(-4, 4) for _ in range(self.rows * self.columns)]
            return torch.tensor(values, dtype=torch.float32).view(self.rows, self.columns)

        return [(matrix(), matrix(), self.random.randint(0, 3)) for _ in range(count)]


def define(source, name):
    """As a notebook does: the text is in `linecache`, and in no file."""
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace = {"torch": torch, "__name__": "notebook"}
    exec(compile(source, name, "exec"), namespace)
    return namespace


def random_program(seed):
    """The function, its text and a few argument tuples."""
    writer = Writer(seed)
    source = writer.source()
    return define(source, f"<cell {seed}>")["program"], source, writer.calls(4)
