"""Combinations of attributes that ONNX's node tests leave out, against ONNX Runtime."""

import itertools
import random

import numpy as np
import pytest
from onnx import helper, numpy_helper

import models
import spritz
from baselines.formats import onnx_file

ROUNDS = 25
generator = np.random.default_rng(0)


def normal(*shape):
    return generator.standard_normal(shape).astype(np.float32)


@pytest.fixture
def rng(request):
    return random.Random(request.node.name)


@pytest.fixture
def check(agree):
    def node(op, x, *constants, outputs=1, opset=19, tolerance=1e-4, **attributes):
        names = ["" if array is None else f"c{n}" for n, array in enumerate(constants)]
        weights = [
            numpy_helper.from_array(np.asarray(a), name) for a, name in zip(constants, names, strict=True) if name
        ]
        results = [f"y{n}" for n in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op, ["x", *names], results, **attributes)],
            "g",
            [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
            [helper.make_empty_tensor_value_info(name) for name in results],
            weights,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
        try:
            agree(model, [x], tolerance=tolerance)
        except AssertionError as error:
            error.add_note(
                f"{op} of {x.shape}, {[np.shape(c) if np.size(c) > 8 else c for c in constants]}, {attributes}"
            )
            raise

    return node


def window(rng, rank, dilated=True):
    kernel = [rng.randint(1, 3) for _ in range(rank)]
    attributes = {"kernel_shape": kernel, "strides": [rng.randint(1, 3) for _ in kernel]}
    if rng.random() < 0.3:
        attributes["strides"] = [min(pair) for pair in zip(kernel, attributes["strides"], strict=True)]
        return attributes | {"auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    dilations = [rng.randint(1, 1 + dilated) for _ in kernel]
    return attributes | {"pads": [rng.randrange(k) for k in kernel * 2], "dilations": dilations}


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions(check, rng, op):
    for _ in range(ROUNDS):
        rank, groups = rng.randint(1, 3), rng.randint(1, 3)
        attributes = window(rng, rank)
        x = normal(2, 2 * groups, *(rng.randint(5, 7) for _ in range(rank)))
        weight = normal(*((3 * groups, 2) if op == "Conv" else (2 * groups, 3)), *attributes["kernel_shape"])
        if op == "ConvTranspose" and "pads" in attributes:
            attributes["output_padding"] = [rng.randrange(stride) for stride in attributes["strides"]]
        check(op, x, weight, normal(3 * groups), group=groups, **attributes)


def test_pooling(check, rng):
    for _ in range(ROUNDS):
        rank = rng.randint(1, 3)
        x = normal(2, 2, *(rng.randint(5, 8) for _ in range(rank)))
        for op, attributes in (
            ("MaxPool", window(rng, rank) | {"outputs": 2, "storage_order": rng.randrange(2)}),
            ("AveragePool", window(rng, rank, dilated=False) | {"count_include_pad": rng.randrange(2)}),
        ):
            check(op, x, ceil_mode=rng.randrange(2) * ("pads" in attributes), **attributes)


def test_slices(check):
    bounds = [-(2**63), -9, -5, -1, 0, 2, 5, 9, 2**62]
    for start, end, step in itertools.product(bounds, bounds, [1, 3, -1, -2]):
        check("Slice", normal(5), [start], [end], [0], [step])


def test_padding(check, rng):
    for mode in ["constant", "edge", "reflect", "wrap"] * 8:
        least = 0 if mode == "wrap" else -1
        check("Pad", normal(5, 6), [rng.randint(least, 2) for _ in range(4)], np.float32(7), mode=mode)


def test_resizing(check, rng):
    for mapping, mode in itertools.product(
        ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"],
        ["nearest", "linear", "cubic"] * 3,
    ):
        attributes = {"mode": mode, "coordinate_transformation_mode": mapping}
        attributes["nearest_mode"] = rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
        check("Resize", normal(1, 2, 4, 8), None, np.float32([1, 1, 2, rng.choice([0.25, 0.5, 4])]), **attributes)
        if mode != "nearest":
            check("Resize", normal(1, 2, 5, 7), None, None, [1, 2, rng.randint(2, 9), rng.randint(2, 9)], **attributes)


@pytest.mark.parametrize(("op", "gates", "functions"), [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)])
def test_recurrent_layers(check, rng, op, gates, functions):
    for direction in ["forward", "reverse", "bidirectional"] * 6:
        ways, steps = 1 + (direction == "bidirectional"), rng.choice([1, 4])
        lengths = rng.choice([None, np.int32([steps, 1, rng.randint(1, steps)])])
        weights = [normal(ways, 5 * gates, 2), normal(ways, 5 * gates, 5) / 2, normal(ways, 10 * gates)]
        states = [normal(ways, 3, 5), *([normal(ways, 3, 5), normal(ways, 15)] if op == "LSTM" else [])]
        attributes = {"RNN": {}, "GRU": {"linear_before_reset": rng.randrange(2)}}.get(
            op, {"input_forget": rng.randrange(2)}
        )
        if rng.random() < 0.4:
            attributes["clip"] = 0.8
        if rng.random() < 0.4:
            attributes["activations"] = ["HardSigmoid", "Softsign", "Tanh"][:functions] * ways
            attributes |= {"activation_alpha": [0.3] * ways, "activation_beta": [0.4] * ways}
        inputs = [normal(steps, 3, 2), *weights, lengths, *states]
        check(op, *inputs, outputs=2 + (op == "LSTM"), direction=direction, hidden_size=5, **attributes)


@pytest.mark.parametrize("length", [67, 96, 400])
def test_long_transforms(length):
    x = normal(2, length, 2)
    for inverse, transform in enumerate([np.fft.fft, np.fft.ifft]):
        node = helper.make_node("DFT", ["x"], ["y"], inverse=inverse)
        (got,) = spritz.onnx_backend.run_node(node, [x], target="interpreter")
        np.testing.assert_allclose(got @ [1, 1j], transform(x @ [1, 1j]), atol=5e-5)


def test_suppression_of_many_boxes(check):
    corners = generator.uniform(0, 10, (2, 70, 2)).astype(np.float32)
    boxes = np.concatenate([corners, corners + 3], -1)
    check("NonMaxSuppression", boxes, normal(2, 3, 70), [9], np.float32([0.3]), np.float32([0.1]))


@pytest.mark.parametrize("ordered", [0, 1])
def test_unique_of_many(check, ordered):
    check("Unique", generator.integers(0, 30, 100), outputs=4, sorted=ordered)
    check("Unique", generator.integers(0, 3, (50, 3)), outputs=4, sorted=ordered, axis=0)


@pytest.mark.parametrize(("rows", "is_regular"), [("4, 2, 0", True), ("4, 1, 0", False)])
def test_regular_tables_of_indices_become_sums(parse, agree, rows, is_regular):
    model = parse(f"""g (float[5,4] x, float[3] new, int64[1] p) => (float[5,4] y)
        <int64[3,1] rows = {{{rows}}}, int64[2] shape = {{3, 1}}> {{
        columns = Expand(p, shape)
        table = Concat<axis = 1>(rows, columns)
        y = ScatterND(x, table, new)
    }}""")
    program = agree(model, *((normal(5, 4), normal(3), [column]) for column in (1, -1)))
    write = program.graph.main.ops[-1]
    assert spritz.ir.index.is_injective(write.stores[0].index, write.axes) == is_regular


def test_older_opsets(check):
    x = normal(2, 3, 4, 4)
    for op in ("Softmax", "LogSoftmax", "Hardmax"):
        check(op, x, opset=11)
    check("Clip", x, min=-0.5, opset=9)
    check("Pad", x, pads=[0, 0, 1, 2] * 2, value=3.0, opset=9)
    check("Slice", x, starts=[1], ends=[9], axes=[1], opset=9)
    check("ReduceL2", x, axes=[1, -1], keepdims=0, opset=13)
    check("Split", x, split=[1, 2], axis=1, outputs=2, opset=11)
    check("TopK", x, k=2, outputs=2, opset=9)
    check("Resize", x, np.float32([1, 1, 2, 0.5]), opset=10)
    check("Upsample", x, scales=[1.0, 1.0, 2.0, 3.0], mode="linear", opset=8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in models.NAMES if name != "rae"])
def test_models_exported_by_pytorch(name, tmp_path):
    module, inputs = models.load(name, tiny=True)
    onnx_file.export(module, inputs[0], False, tmp_path / "m.onnx")
    program = spritz.compile(tmp_path / "m.onnx")
    for arguments in inputs:
        wanted = module(*arguments)
        for got, want in zip(program(*arguments), wanted if isinstance(wanted, tuple) else [wanted], strict=True):
            assert got.dtype == want.dtype
            assert (got - want).double().norm() <= 1e-4 * want.double().norm()
