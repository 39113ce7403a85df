"""Seeded random graphs: nested control flow, updates, views and products at awkward sizes."""

import random

import numpy as np

from spritz import ir, ops
from spritz.ir import FLOAT32, INT64, Type, load
from tests.graphs import normal

SCALE = 1.0
"""The order of every tensor, and so of the rounding error in a result that cancels to almost nothing."""


class Generator:
    """Tensors are matrices over two sizes, and stay of order one so that rounding does not grow."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sizes = [self.random.choice([1, 2, 3, 4, 6, 8, 17]), self.random.choice([5, 16, 24, 33, 64])]
        self.builder = ir.Builder()
        rows, columns = self.sizes
        self.arrays = [normal(rows, columns, seed=seed), normal(rows, columns, seed=seed + 1), normal(columns, columns)]
        self.arrays += [np.asarray(self.random.randrange(5)), np.random.default_rng(seed).integers(-1, rows + 1, rows)]
        *self.pool, count, self.table = [self.builder.input(Type(a.dtype, a.shape)) for a in self.arrays]
        self.counters = [count]

    def graph(self):
        self.statements(0, self.random.randint(3, 9))
        return self.builder.finish([self.pool[-1], *self.random.choices(self.pool, k=2)])

    def pick(self, like=None):
        fitting = [value for value in self.pool if like is None or value.type == like.type]
        return self.random.choice(fitting[-3:] if self.random.random() < 0.7 else fitting)

    def counter(self):
        return load(self.random.choice(self.counters[-2:]))

    def statements(self, depth, count):
        simple = [self.pointwise, self.pointwise, self.product, self.product, self.normalise, self.view, self.update]
        control = [self.branch, self.loop, self.loop, self.recursion] if depth < 2 else []
        for _ in range(count):
            make = self.random.choice(simple + control)
            self.pool += make(depth + 1) if make in control else [make()]

    def scoped(self, depth, params, like):
        """Random statements that see `params`, and a result like each of `like`."""
        pool, counters = self.pool, self.counters
        self.pool = [*pool, *(param for param in params if param.shape)]
        self.counters = [*counters, *(param for param in params if not param.shape)]
        self.statements(depth, self.random.randint(0, 5))
        results = [self.pick(value) for value in like]
        self.pool, self.counters = pool, counters
        return results

    def pointwise(self):
        x = self.pick()
        y = self.pick(x)
        formula = self.random.choice(
            [
                lambda a, b: ir.apply("tanh", a + b),
                lambda a, b: ir.apply("sigmoid", a) * b,
                lambda a, b: ir.apply("max", a, b) * 0.9,
                lambda a, b: (a - b) * 0.5 + ir.cast(self.counter() % 3, FLOAT32) * 0.1,
            ]
        )
        return self.builder.compute(x.shape, lambda i, j: formula(load(x, [i, j]), load(y, [i, j])))

    def product(self):
        x = ops.wrap(self.builder, self.pick())
        depth = x.shape[1]
        if self.random.random() < 0.7:
            other = ops.constant(self.builder, normal(depth, self.sizes[1], seed=self.random.randrange(3)))
        else:
            fitting = [value for value in self.pool if value.shape[1] == depth]
            other = ops.transpose(ops.wrap(self.builder, self.random.choice(fitting)))
        return ops.apply("tanh", ops.matmul(x, other) * (0.7 * depth**-0.5)).value

    def normalise(self):
        return ops.softmax(ops.wrap(self.builder, self.pick()), self.random.randrange(2)).value

    def view(self):
        x = self.pick()
        rows, columns = x.shape
        shift, tensor = self.random.randint(-2, 2), ops.wrap(self.builder, x)
        return self.random.choice(
            [
                lambda: self.builder.compute(x.shape, lambda i, j: load(x, [i, j + shift])),
                lambda: self.builder.compute(x.shape, lambda i, j: load(x, [self.counter() + shift, j])),
                lambda: self.builder.compute(x.shape, lambda i, j: load(x, [load(self.table, [i]), j])),
                lambda: ops.reshape(ops.transpose(tensor), [rows, columns]).value,
                lambda: ops.concat(ops.split(tensor, 1, [columns // 2, columns - columns // 2])[::-1], 1).value,
                lambda: ops.flip(tensor, 1).value,
            ]
        )()

    def update(self):
        base = self.pick()
        source, (rows, columns), at = self.pick(base), base.shape, self.counter()
        extents, write = self.random.choice(
            [
                ([columns], lambda j: ((at % rows, j), load(source, [0, j]) * 0.5)),
                ([rows], lambda i: ((i, at), load(source, [i, 0]) - 0.25)),
                ([rows, columns], lambda i, j: ((load(self.table, [i]), j), load(source, [i, j]) * 0.3)),
            ]
        )
        return self.builder.update(base, extents, write, self.random.choice([None, None, "add", "max"]))

    def branch(self, depth):
        like = [self.pick() for _ in range(self.random.randint(1, 2))]
        condition = self.builder.scalar((self.counter() % 2).eq(self.random.randrange(2)))
        return self.builder.branch(condition, *[lambda: self.scoped(depth, [], like)] * 2)

    def loop(self, depth):
        inits = [self.pick() for _ in range(self.random.randint(1, 3))]
        trips = self.random.choice([self.counters[0], *(ir.constant(n, INT64) for n in (0, 1, 3, 5))])
        stops_early = self.random.random() < 0.25

        def body(index, *carried):
            again = self.builder.scalar(load(index) < 1) if stops_early else ir.constant(True)
            return [again, *self.scoped(depth, [index, *carried], inits)]

        return self.builder.loop(trips, ir.constant(True), inits, body)

    def recursion(self, depth):
        start, function = self.pick(), ir.Function("descend")

        def body(level, x):
            def deeper():
                lower = self.builder.scalar(load(level) - 1)
                (first,) = self.builder.call(function, [lower, x], [x.type])
                (second,) = self.builder.call(function, [lower, self.random.choice([x, first])], [x.type])
                return self.scoped(depth + 1, [level, x, first, second], [x])

            return self.builder.branch(self.builder.scalar(load(level) > 0), deeper, lambda: [x])

        function.body = self.builder.region_of([ir.Value(Type(INT64)), ir.Value(start.type)], body)
        return self.builder.call(function, [self.builder.scalar(self.counter() % 3), start], [start.type])


def random_graph(seed):
    """A graph and inputs for it."""
    generator = Generator(seed)
    return generator.graph(), generator.arrays
