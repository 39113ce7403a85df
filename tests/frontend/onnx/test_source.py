"""Calls, specialisation and bad input."""

import contextlib
import importlib.util
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import spritz
from spritz import onnx_backend
from spritz.frontend.onnx import ModelError

X = np.arange(6, dtype=np.float32).reshape(2, 3)
AFFINE = """g (float[N,3] x, float scale, float[3] bias) => (float[N,3] y) <float[3] bias = {1, 2, 3}> {
    t = Mul(x, scale)
    y = Add(t, bias)
}"""


def interpreted(model, *args):
    return spritz.compile(model, *args, target="interpreter")


def test_inputs_by_position_and_name(parse):
    program = interpreted(parse(AFFINE))
    np.testing.assert_array_equal(program(X, np.float32(2)), [2 * X + [1, 2, 3]])
    np.testing.assert_array_equal(program(scale=3.0, x=X), [3 * X + [1, 2, 3]])
    np.testing.assert_array_equal(program(X, 1.0, bias=X[1]), [X + X[1]])


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ([X], {}, TypeError, "no value for scale"),
        ([X, 1.0, X], {}, TypeError, "too many"),
        ([X], {"scal": 1.0}, TypeError, "no input 'scal'; the inputs are x, scale"),
        ([X, 1.0], {"x": X}, TypeError, "twice"),
        ([X.astype(np.float64), 1.0], {}, TypeError, r"'x' must be float32\[N,3\], not float64\[2,3\]"),
        ([X[0], 1.0], {}, ValueError, r"not float32\[3\]"),
        ([X.T, 1.0], {}, ValueError, r"not float32\[3,2\]"),
        ([X.tolist(), 1.0], {}, TypeError, "must be an array"),
    ],
)
def test_wrong_arguments(parse, args, kwargs, error, message):
    with pytest.raises(error, match=message):
        interpreted(parse(AFFINE))(*args, **kwargs)


def test_an_input_that_holds_a_shape_is_fixed_and_saved(parse, agree, tmp_path):
    model = parse("g (float[2,3] x, int64[2] shape) => (float[?,?] y) { y = Reshape(x, shape) }")
    program = agree(model, (X, [3, 2]), (X, [-1, 1]), (-X, [3, 2]))
    assert len(program.specialisations) == 2
    program.save(tmp_path / "saved")
    loaded = spritz.load(tmp_path / "saved", target="interpreter")
    assert loaded(shape=np.array([-1, 1]), x=X)[0].shape == (6, 1)
    with pytest.raises(spritz.UnsupportedError, match="was saved for"):
        loaded(X, np.array([1, 6]))


@pytest.mark.parametrize(
    "body",
    [
        "end = Add(p, one) y = Slice(x, p, end)",
        "y = Slice(x, p, ten, zero, back)",
        "top = ReduceMax(p) count = Abs(top) y = Tile(x, count)",
        "top = ReduceMax(p) last = Squeeze(top) r = Range(start, last, step) y = Cast<to = 1>(r)",
        "top = ReduceMin(p) pads = Concat<axis = 0>(one, top) y = Pad(x, pads)",
    ],
)
def test_sizes_that_depend_on_data_need_no_new_compilation(parse, agree, target, body):
    constants = "int64[1] one = {1}, int64[1] ten = {-10}, int64[1] zero = {0}, int64[1] back = {-2}"
    head = f"g (float[6] x, int64[?] q) => (float[?] y) <{constants}, int64 start = {{-1}}, int64 step = {{2}}>"
    model = parse(f"{head} {{ p = ReduceSum(q) {body} }}")
    calls = [(X.ravel(), [position, 0]) for position in (3, 0, -1, -4, 7)]
    assert len(agree(model, *calls, target=target).specialisations) == 1


def test_a_length_that_keeps_changing_is_left_to_run_time(parse, agree):
    model = parse("g (float[2] x, int64[1] n) => (float[?] y) { y = Tile(x, n) }")
    assert len(agree(model, *((X[0, 1:], [count]) for count in range(30))).specialisations) == 4


def test_a_model_of_fixed_shapes_is_built_at_once(parse):
    assert "tanh" in interpreted(parse("g (float[2] x) => (float[2] y) { y = Tanh(x) }")).explain()


def test_an_index_out_of_range_raises(parse, target):
    program = spritz.compile(parse("g (float[2,3] x, int64 i) => (float[3] y) { y = Gather(x, i) }"), target=target)
    np.testing.assert_array_equal(program(X, -2), [X[0]])
    for position in (2, -3, 2**62):
        with pytest.raises(IndexError):
            program(X, position)


def test_the_backend_interface(parse):
    representation = onnx_backend.prepare(parse(AFFINE), "CPU", target="interpreter")
    np.testing.assert_array_equal(representation.run({"x": X, "scale": np.float32(0)})["y"], [[1, 2, 3]] * 2)
    (result,) = onnx_backend.run_node(helper.make_node("Neg", ["a"], ["b"]), [X], target="interpreter")
    np.testing.assert_array_equal(result, -X)
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.is_compatible(parse("g (float[2,2] x) => (float y) { y = Det(x) }"))


def test_all_that_is_unsupported_is_listed_at_once(parse):
    model = parse("""g (float[2,2] x, bool c, string s) => (float y) {
        a = own.Magic(x)
        b = RandomNormalLike(x)
        y = If(c) <then_branch = t () => (float d) { d = Det(a) }, else_branch = e () => (float d2) { d2 = Det(b) }>
    }""")
    with pytest.raises(spritz.UnsupportedError) as raised:
        spritz.compile(model)
    for part in ("own.Magic", "RandomNormalLike", "Det: Det 'd' and 1 more", "type string: 's'"):
        assert part in str(raised.value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, missing)", "'missing' is used before it is defined"),
        ("y = Add(x)", "Add 'y' is malformed"),
        ("y = Relu<surprise = 1>(x)", "surprise"),
        ("y = MatMul(x, x)", "MatMul 'y'.*differ in size"),
        ("y = Softmax<axis = 5>(x)", "axis 5 is out of range"),
        ("i = Shape(x) y = Add(x, i)", "differ in type"),
        ("s = Constant<value_ints = [1000000, 1000000, 1000000]>() y = ConstantOfShape(s)", "past the limit"),
    ],
)
def test_invalid_nodes_are_named(parse, body, message):
    with pytest.raises(spritz.SpritzError, match=message):
        interpreted(parse(f"g (float[2,3] x) => (float[2,3] y) {{ {body} }}"))


def test_an_opset_from_the_future_is_refused(parse):
    with pytest.raises(spritz.UnsupportedError, match="in opset 99"):
        interpreted(parse(AFFINE, opset=99))


def test_absurd_nesting_and_expansion(parse):
    def functions(count, body):
        head = '<domain: "own", opset_import: ["" : 18, "own" : 1]>'
        chain = "".join(f"{head} F{n} (a) => (b) {{ {body.replace('NEXT', f'own.F{n + 1}')} }}" for n in range(count))
        return parse(
            f"g (float x) => (float y) {{ y = own.F0(x) }} {chain} {head} F{count} (a) => (b) {{ b = Neg(a) }}"
        )

    with pytest.raises(spritz.UnsupportedError, match="nest more than"):
        interpreted(functions(2000, "b = NEXT(a)"))
    with pytest.raises(spritz.UnsupportedError, match="nodes once its functions are expanded"):
        interpreted(functions(30, "t = NEXT(a) b = NEXT(t)"))
    with pytest.raises(ModelError, match="calls itself"):
        interpreted(functions(1, "b = own.F0(a)"))


def test_names_stay_out_of_generated_code(parse):
    model = parse("g (float[2,3] x, int64 i) => (float[3] y) { y = Gather(x, i) }")
    model.graph.node[0].name = model.graph.input[0].name = model.graph.node[0].input[0] = '*/ ");\n#error hostile'
    program = spritz.compile(model)
    np.testing.assert_array_equal(program(X, 1), [X[1]])
    assert "hostile" not in program.source


@pytest.fixture
def external(parse, tmp_path):
    model = parse(AFFINE)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(X[1], "bias"))
    (tmp_path / "model").mkdir()
    onnx.save(model, tmp_path / "model/m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    return tmp_path / "model/m.onnx"


def test_external_data(external):
    np.testing.assert_array_equal(interpreted(external)(X, 1.0), [X + X[1]])
    with pytest.raises(ModelError, match="give the model's path"):
        interpreted(onnx.load(external, load_external_data=False))(X, 1.0)
    external.with_name("weights").write_bytes(b"short")
    with pytest.raises(ModelError, match="external data"):
        interpreted(external)
    external.with_name("weights").unlink()
    with pytest.raises(ModelError, match=r"external data.*weights"):
        interpreted(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_in_the_folder(external, way):
    outside = external.with_name("weights").rename(external.parent.parent / "outside")
    external.with_name("link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = {"relative": "../outside", "absolute": str(outside)}.get(
        way, way
    )
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="external data"):
        interpreted(external)


def test_files_that_are_not_whole_models(parse, tmp_path):
    whole, path = parse(AFFINE).SerializeToString(), tmp_path / "m.onnx"
    for contents in [b"<html>not found</html>", b"PK\3\4", *(whole[:length] for length in range(len(whole) - 12))]:
        path.write_bytes(contents)
        with pytest.raises(ModelError, match=r"m\.onnx is not a"):
            interpreted(path)


@pytest.mark.parametrize("rounds", [500, pytest.param(20_000, marks=pytest.mark.slow)])
def test_damaged_files_get_plain_errors(parse, tmp_path, rounds):
    model = parse("""g (float[2,3] x) => (float[?,?] y)
        <int64 n = {3}, int64[3] s = {1, 2, 3}, float[1,2,1] w = {1, 2}> {
        r = Reshape(x, s)
        c = Conv<strides = [1], pads = [1, 0]>(r, w)
        z, y = Loop(n, "", c) <body = b (int64 i, bool go, float[1,1,4] a)
            => (bool go, float[1,1,4] d, float[1,1,1] e) {
            d = Softmax<axis = -1>(a)
            e = ReduceL2<keepdims = 1>(d)
        }>
    }""")
    whole, path, rng, ran = model.SerializeToString(), tmp_path / "m.onnx", random.Random(0), 0
    for _ in range(rounds):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        with contextlib.suppress(spritz.SpritzError):
            program = interpreted(path)
            ran += bool(program.specialisations)
    assert 0 < ran < rounds


def test_silero_vad_streams_like_onnx_runtime():
    package = importlib.util.find_spec("silero_vad")
    if package is None:
        pytest.skip("pip install --no-deps silero-vad==6.2.0")
    path = Path(package.origin).parent / "data/silero_vad.onnx"
    session, program = pytest.importorskip("onnxruntime").InferenceSession(path), spritz.compile(path)
    rng = np.random.default_rng(0)
    for rate, samples in ((16000, 576), (8000, 288)):
        for batch in (1, 2, 3, 8):
            ours = theirs = np.zeros((2, batch, 128), np.float32)
            for frame in range(20):
                tone = np.sin(np.arange(samples) * rng.uniform(0.02, 0.3, (batch, 1))) * (frame % 5) / 8
                audio = (tone + rng.normal(0, 0.02, tone.shape)).astype(np.float32)
                got, ours = program(audio, ours, rate)
                want, theirs = session.run(None, {"input": audio, "state": theirs, "sr": np.asarray(rate)})
                np.testing.assert_allclose(got, want, atol=1e-5, strict=True)
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)
