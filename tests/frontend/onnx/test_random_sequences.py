"""Random programs on sequences of tensors of uneven sizes, in nested loops and branches, against ONNX Runtime."""

import itertools
import random

import numpy as np
import pytest


class Writer:
    """Keeps one matrix `x` of three columns, and one sequence of such matrices that is never empty."""

    def __init__(self, seed):
        self.chance, self.numbers = random.Random(seed), itertools.count()
        self.lines = []

    def node(self, op, *inputs):
        name = f"v{next(self.numbers)}"
        self.lines.append(f"{name} = {op}({', '.join(inputs)})")
        return name

    def integer(self, low, high):
        return self.node(f"Constant<value_int = {self.chance.randint(low, high)}>")

    def position(self, items, index):
        length = self.node("SequenceLength", items)
        at = self.node("Mod", self.chance.choice([index, self.integer(0, 3)]), length)
        return self.chance.choice([at, self.node("Sub", at, length)])

    def subgraph(self, formals, results, build):
        outer, self.lines = self.lines, []
        outputs = [self.node("Identity", name) for name in build()]
        lines, self.lines = self.lines, outer
        declared = ", ".join(f"{kind} {name}" for kind, name in zip(results, outputs, strict=True))
        return f"g ({formals}) => ({declared}) {{ {' '.join(lines)} }}"

    def pair(self, op, *inputs):
        x, items = (f"v{next(self.numbers)}" for _ in range(2))
        self.lines.append(f"{x}, {items} = {op}({', '.join(inputs)})")
        return x, items

    def branch(self, condition, *arms):
        then, otherwise = (self.subgraph("", ["float[?,3]", "seq(float[?,3])"], arm) for arm in arms)
        return self.pair(f"If<then_branch = {then}, else_branch = {otherwise}>", condition)

    def block(self, x, items, index, depth):
        for _ in range(self.chance.randint(1, 3)):
            x, items = self.statement(x, items, index, depth)
        return x, items

    def statement(self, x, items, index, depth):
        node = self.node
        kinds = ["append", "append", "insert", "erase", "read", "slice", "join", "split"] + ["if", "loop"] * 2 * depth
        match self.chance.choice(kinds):
            case "append":
                return node("Cos", x), node("SequenceInsert", items, x)
            case "insert":
                return node("Neg", x), node("SequenceInsert", items, x, self.position(items, index))
            case "erase":
                longer = node("SequenceInsert", items, x)
                return x, node("SequenceErase", longer, self.position(longer, index))
            case "read":
                return node("Sin", node("SequenceAt", items, self.position(items, index))), items
            case "slice":
                end = node("Add", node("Unsqueeze", index, "first"), "one")
                return node("Slice", x, "first", end), items
            case "join":
                return node("Slice", node("ConcatFromSequence<axis = 0>", items), "last", "most"), items
            case "split":
                return x, node("SplitToSequence", x, self.integer(1, 3))
            case "if":
                condition = node("Less", node("Mod", node("Add", index, "n"), self.integer(2, 3)), self.integer(1, 1))
                return self.branch(condition, *[lambda: self.block(x, items, index, depth - 1)] * 2)
        i, go, y, carried = (f"v{next(self.numbers)}" for _ in range(4))
        body = self.subgraph(
            f"int64 {i}, bool {go}, float[?,3] {y}, seq(float[?,3]) {carried}",
            ["bool", "float[?,3]", "seq(float[?,3])"],
            lambda: [go, *self.block(y, carried, i, depth - 1)],
        )
        return self.pair(f"Loop<body = {body}>", self.chance.choice(["n", self.integer(1, 3)]), "yes", x, items)

    def model(self):
        x, items = self.block("x", self.node("SequenceConstruct", "x"), "n", 2)
        return f"""g (float[?,3] x, int64 n) => (float[?,3] y, float[?,3] all, int64 count)
            <int64[1] first = {{0}}, int64[1] one = {{1}}, int64[1] last = {{-5}},
             int64[1] most = {{99}}, bool yes = {{1}}> {{
            {" ".join(self.lines)}
            y = Identity({x})
            all = ConcatFromSequence<axis = 0>({items})
            count = SequenceLength({items})
        }}"""


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 100))])
def test_random_sequences(parse, agree, seed):
    x = np.random.default_rng(seed).standard_normal((5, 3), np.float32)
    dynamic = {"x": {0: 6}} if seed % 2 else None
    agree(parse(Writer(seed).model()), (x, 0), (x, 1), (x, 2), (x, 3), target="cpu", threads=1, dynamic=dynamic)
