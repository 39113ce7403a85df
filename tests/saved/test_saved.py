import contextlib
import copy
import json
import random
import subprocess
import sys
import zlib

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from spritz import ir, ops, saved
from spritz.errors import CapacityError, UnsupportedError
from spritz.ir.expr import loads
from spritz.ir.value import DTYPES

INPUTS = [np.arange(12, dtype=np.float32).reshape(3, 4) / 7 - 1, np.asarray(3)]


def sample_graph():
    """Every kind of operation and expression, and a size that depends on data."""
    b = ir.Builder()
    x, n = (ops.wrap(b, b.input(ir.Type(array.dtype, array.shape))) for array in INPUTS)
    weight = ops.constant(b, np.linspace(-1, 1, 16).reshape(4, 4).T, DTYPES["bfloat16"])
    countdown = ir.Function("countdown")

    def recurse(k):
        def deeper():
            return b.call(countdown, [b.scalar(ir.load(k) - 1)], [k.type])

        return b.branch(b.scalar(ir.load(k) > 2), deeper, lambda: [k])

    countdown.body = b.region_of([ir.Value(ir.Type(ir.INT64))], recurse)

    def step(index, carried):
        y = ops.softmax(ops.matmul(carried[0], ops.widen(weight)), 1)
        return ir.TRUE, [y], [ops.pick(y, 0, index)]

    (last,), (rows,) = ops.loop(b, ops.clamp(n.at(), 0, 9), ir.TRUE, [x], step, 8)
    masked = ops.where(ops.constant(b, [True, False, True, True]), last, -np.inf)
    (two,) = b.call(countdown, [n.value], [n.value.type])
    return b.finish([masked.value, ops.reduce("add", rows).value, two, ir.constant(np.zeros((0, 2)))])


@pytest.fixture
def path(tmp_path):
    saved.write(tmp_path / "model.spritz", sample_graph(), {"names": ["x", "n"]})
    return tmp_path / "model.spritz"


def parts(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["program"]), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118


def forge(path, program, weights, version=saved.VERSION):
    text = json.dumps(program)
    checksum = str(zlib.crc32(text.encode()))
    metadata = {"format": "spritz", "version": str(version), "program": text, "checksum": checksum}
    safetensors.numpy.save_file(weights, path, metadata)


def test_a_loaded_graph_computes_the_same(path):
    graph, signature = saved.read(path)
    assert signature == {"names": ["x", "n"]}
    for got, want in zip(ir.interpret(graph, INPUTS), ir.interpret(sample_graph(), INPUTS), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    with pytest.raises(IndexError):
        ir.interpret(graph, [INPUTS[0], np.asarray(4)])


def test_weights_are_mapped_and_survive_saving_over_their_file(path):
    graph, _ = saved.read(path)
    (weight,) = (value for value in graph.main.captures() if value.dtype == DTYPES["bfloat16"])
    assert not weight.data.flags.owndata and not weight.data.flags.writeable
    before = weight.data.copy()
    saved.write(path, ir.Builder().finish([]), {})
    np.testing.assert_array_equal(weight.data, before)


def test_a_failed_write_keeps_the_old_file(path, monkeypatch):
    def fail(weights, temporary, metadata):
        temporary.write_bytes(b"half")
        raise OSError("disk full")

    before = path.read_bytes()
    monkeypatch.setattr(safetensors.numpy, "save_file", fail)
    with pytest.raises(OSError, match="disk full"):
        saved.write(path, sample_graph(), {})
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_reading_needs_no_framework(path):
    script = "import sys, spritz.saved as s; s.read(sys.argv[1]); assert not {'torch', 'onnx'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_other_files_are_named_as_such(path):
    forge(path, *parts(path), version=saved.VERSION + 1)
    with pytest.raises(saved.FormatError, match="upgrade Spritz"):
        saved.read(path)
    safetensors.numpy.save_file({"w": np.ones(3)}, path)
    with pytest.raises(saved.FormatError, match="holds tensors"):
        saved.read(path)
    path.write_text("")
    with pytest.raises(saved.FormatError, match="not a saved"):
        saved.read(path)


def test_damage_is_noticed_or_harmless(path):
    whole, rng = path.read_bytes(), random.Random(0)
    text = ir.format_graph(saved.read(path)[0])
    for length in range(0, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(saved.FormatError):
            saved.read(path)
    for position in [*rng.sample(range(len(whole)), 300), *range(len(whole) - 32, len(whole))]:
        flipped = bytearray(whole)
        flipped[position] ^= 1 << rng.randrange(8)
        path.write_bytes(flipped)
        try:
            graph, _ = saved.read(path)
        except saved.FormatError:
            continue
        assert position < len(whole) - 32 and ir.format_graph(graph) == text


def test_claimed_bounds_are_enforced(tmp_path):
    b = ir.Builder()
    position = b.input(ir.Type(ir.INT64))
    position.bounds = (0, 2)
    table = ir.constant([10.0, 11.0, 12.0])
    saved.write(tmp_path / "f", b.finish([b.scalar(ir.load(table, [ir.load(position)]))]), {})
    graph, _ = saved.read(tmp_path / "f")
    assert graph.main.params[0].bounds[1] == 2**63 - 1
    assert ir.interpret(graph, [np.asarray(10**9)]) == [12.0]


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def mutate(program, rng):
    spots = list(places(program["graph"]))
    (holder, key), (other, other_key) = rng.choice(spots), rng.choice(spots)
    odd = [
        -1,
        0,
        2**63,
        10**30,
        1.5,
        True,
        None,
        "",
        "*/ x",
        [],
        {},
        [2**40] * 3,
        copy.deepcopy(other[other_key]),
    ]
    if rng.random() < 0.1:
        del holder[key]
    elif type(holder[key]) is int and rng.random() < 0.7:
        holder[key] += rng.choice([-2, -1, 1, 2, 7])
    else:
        holder[key] = rng.choice(odd)


def assert_within_bounds(op, arrays):
    for value, array in zip(op.results, arrays, strict=True):
        if array.dtype.kind in "iu" and array.size:
            assert value.bounds[0] <= array.min() and array.max() <= value.bounds[1]


@pytest.mark.parametrize("rounds", [400, pytest.param(20_000, marks=pytest.mark.slow)])
def test_a_forged_program_is_refused_or_sound(path, rounds):
    original, weights = parts(path)
    rng, accepted = random.Random(1), 0
    for _ in range(rounds):
        program = copy.deepcopy(original)
        mutate(program, rng)
        forge(path, program, weights)
        try:
            graph, _ = saved.read(path)
        except saved.FormatError:
            continue
        accepted += 1
        assert "*/" not in "".join(op.origin for body in graph.bodies() for op in body.walk())
        computes = [op for body in graph.bodies() for op in body.walk() if isinstance(op, ir.Compute)]
        sources = [node.source for op in computes for node in loads(op.expressions())]
        small = all(v.type.size < 10**4 for op in computes for v in [*op.results, *sources])
        if small and [p.type for p in graph.main.params] == [ir.Type(a.dtype, a.shape) for a in INPUTS]:
            with contextlib.suppress(IndexError, RecursionError, CapacityError):
                ir.interpret(graph, INPUTS, assert_within_bounds)
    assert 0 < accepted < rounds / 2


def test_a_program_that_could_not_be_read_back_is_not_saved(path):
    before, builder = path.read_bytes(), ir.Builder()
    numbers = builder.input(ir.Type(ir.INT64, (1100,)))
    total = builder.scalar(ir.index.linear([(ir.load(numbers, (n,)), 1) for n in range(1100)], 0))
    with pytest.raises(UnsupportedError, match="more than 1024 terms"):
        saved.write(path, builder.finish([total]), {})
    assert path.read_bytes() == before
