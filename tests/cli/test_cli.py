import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import spritz
from spritz import ir, targets
from spritz.cli import main
from spritz.closeness import relative_error

MODEL = """<ir_version: 10, opset_import: ["" : 18]>
g (float[batch,3] x, int64 steps) => (float[batch,3] y, float[?,batch,3] all) <int64 two = {2}> {
    ["start"] first = Tanh(x)
    ["<repeat>"] last, all = Loop(steps, "", first) <body = b (int64 i, bool go, float[batch,3] a)
        => (bool more, float[batch,3] c, float[batch,3] copy) {
        more = Identity(go)
        late = GreaterOrEqual(i, two)
        ["choose"] c = If(late) <
            then_branch = t () => (float[batch,3] s) { n = Neg(a) ["wave"] s = Sin(n) },
            else_branch = e () => (float[batch,3] d) { d = Add(a, x) }>
        copy = Identity(c)
    }>
    y = Abs(last)
}"""
X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
EXPECTED = np.abs(np.sin(-(np.tanh(X) + 2 * X)))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "m.onnx")
    np.savez("in.npz", x=X, steps=3)
    return tmp_path


@pytest.fixture
def report(capsys):
    def run(line, status=0):
        assert main([*line.split(), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


def test_inspect(report, capsys):
    assert report("inspect m.onnx")["inputs"][0] == {"name": "x", "dtype": "float32", "shape": ["batch", 3]}
    facts = report("inspect m.onnx --shape batch=2 --passes --ir fuse --schedule --source --picture p.svg")
    operations = {entry["name"]: entry["operations"] for entry in facts["passes"]}
    assert operations["fuse"] < operations["captured"]
    assert "sin(" in facts["ir"] and "loop" in facts["schedule"] and "kernel0" in facts["source"]
    captions = [element.text for element in ElementTree.parse("p.svg").iter() if element.text]
    assert any(text.startswith("loop") for text in captions) and any("wave" in text for text in captions)
    assert main(["inspect", "m.onnx"]) == 0 and "float32[batch,3]" in capsys.readouterr().out


def test_run_writes_outputs_by_name(report):
    np.savez("ordered.npz", X, 3)
    for inputs in ("in.npz", "ordered.npz"):
        assert report(f"run m.onnx --inputs {inputs} -o out.npz")["outputs"][1]["shape"] == [3, 2, 3]
        np.testing.assert_allclose(np.load("out.npz")["y"], EXPECTED, rtol=1e-5)


def test_generated_inputs(report):
    (y, every) = report("run m.onnx --shape x=4x3 --value x=0.5 --value steps=0")["outputs"]
    assert every["shape"] == [0, 4, 3] and y["first"][0] == pytest.approx(np.tanh(0.5))


def test_a_compiled_file_serves_every_command(report):
    assert report("compile m.onnx --inputs in.npz --dynamic x=0 --room 200")["output"] == "m.spritz"
    assert spritz.load("m.spritz")(X[:1], np.array(200))[1].shape == (200, 1, 3)
    assert [port["name"] for port in report("inspect m.spritz")["outputs"]] == ["y", "all"]
    report("run m.spritz --inputs in.npz -o out.npz")
    np.testing.assert_allclose(np.load("out.npz")["y"], EXPECTED, rtol=1e-5)
    assert report("verify m.spritz --value steps=5")["matches"]


def test_a_compiled_file_has_room_for_the_values_that_it_was_given(report):
    report("compile m.onnx --shape batch=1 --value steps=100")
    assert report("run m.spritz --value steps=100")["outputs"][1]["shape"] == [100, 1, 3]


def test_a_value_replaces_an_array_of_the_file_in_its_shape(report):
    (y, _) = report("run m.onnx --inputs in.npz --value x=0 --value steps=0")["outputs"]
    assert (y["shape"], y["first"]) == ([2, 3], [0] * 6)


def test_external_weights_are_not_written_over(report, folder):
    model = onnx.load("m.onnx")
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array(2), "two"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    before = (folder / "weights").read_bytes()
    assert "would replace" in report("run m.onnx --inputs in.npz -o weights", status=2)["message"]
    assert (folder / "weights").read_bytes() == before


def test_a_program_saved_from_python(report):
    def step(pair, count):
        pair[0].add_(count)
        return {"sum": pair[0] + pair[1]}

    torch = pytest.importorskip("torch")
    spritz.export(step, ([torch.ones(2), torch.ones(2)], 1), "f.spritz")
    outputs = report("run f.spritz --value pair.0=1,2 --value pair.1=10 --value count=3")["outputs"]
    assert (outputs[0]["name"], outputs[0]["first"], outputs[1]["first"]) == ("output.sum", [14, 15], [4, 5])
    assert report("verify f.spritz")["matches"]


@pytest.fixture
def wrong_sine(monkeypatch):
    """A back end that gets one operator wrong."""
    build = targets.build

    def cosine(exprs):
        sines = [node for node in ir.expr.walk(exprs) if ir.expr.is_apply(node, "sin")]
        return ir.algebra.substitute(exprs, {node: ir.apply("cos", *node.args) for node in sines})

    def build_wrongly(graph, settings):
        graph = ir.clone.clone_graph(graph)
        for op in graph.main.walk():
            if isinstance(op, ir.Compute) and settings.target != "interpreter":
                op.transform(cosine)
        return build(graph, targets.Settings("interpreter"))

    monkeypatch.setattr(targets, "build", build_wrongly)


def test_verify_names_the_first_operator_that_differs(report, wrong_sine):
    assert report("verify m.onnx --shape batch=2 --value steps=2")["matches"]
    facts = report("verify m.onnx --shape batch=2 --value steps=9", status=1)
    assert facts["first_difference"] == ["Loop '<repeat>'", "trip 2", "If 'choose'", "Sin 'wave'"]


def test_bench_does_not_time_a_wrong_result(report, wrong_sine):
    assert "systems" not in report("bench m.onnx --inputs in.npz", status=1)


def test_bench(report):
    pytest.importorskip("onnxruntime")
    facts = report("bench m.onnx --inputs in.npz --against onnxruntime --seconds 0.02")
    assert [system["system"] for system in facts["systems"]] == ["spritz", "onnxruntime"]
    assert all(0 < system["min_us"] <= system["p50_us"] <= system["p99_us"] for system in facts["systems"])
    assert [kernel["launches"] for kernel in facts["kernels"] if "Add" in kernel["origin"]] == [2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run nothing.onnx", "nothing.onnx: No such file"),
        ("run .", "Is a directory"),
        ("run in.npz", "is not an ONNX model"),
        ("run cut.spritz", "not a saved Spritz program"),
        ("run m.onnx", "give its sizes with --shape x="),
        ("run m.onnx --shape z=1", "no input 'z'; the inputs are x, steps"),
        ("run m.onnx --shape x=2x4", "must be float32[batch,3], not float32[2,4]"),
        ("run m.onnx --shape batch=-1", "negative size"),
        ("run m.onnx --shape batch=10000000000000000", "allocate"),
        ("run m.onnx --shape batch=1 --value steps=1.5", "cannot hold [1.5]"),
        ("run m.onnx --shape batch=1 --value x=1e40", "cannot hold [1e+40]"),
        ("run m.onnx --inputs in.npz --shape x=5x3", "--shape x contradicts in.npz"),
        ("run m.onnx --inputs in.npz --shape batch=5", "--shape batch contradicts in.npz"),
        ("run m.onnx --inputs m.onnx", "not a file of numeric arrays"),
        ("run m.onnx --inputs objects.npz", "not a file of numeric arrays"),
        ("run m.onnx --inputs doubles.npz", "not float64[2,3]"),
        ("run m.onnx --inputs partial.npz", "no array for the input 'steps'"),
        ("run m.onnx --inputs in.npz -o in.npz", "would replace"),
        ("run m.onnx --inputs in.npz -o no/out.npz", "cannot write no/out.npz"),
        ("inspect m.onnx --inputs in.npz --ir polish", "choose from captured"),
    ],
)
def test_mistakes_get_one_line(line, message, folder, capsys):
    np.savez("doubles.npz", x=X.astype(float), steps=1)
    np.savez("partial.npz", x=X)
    np.savez("objects.npz", x=np.array([None]))
    (folder / "cut.spritz").write_bytes(b"")
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_the_command_needs_no_pytorch():
    script = "import sys; sys.modules['torch'] = None; from spritz.cli import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", script, "verify", "m.onnx", "--inputs", "in.npz"], check=True)


def test_relative_error():
    def error(got, want):
        return relative_error(np.array(got), np.array(want))

    assert error([3e200, 4e200, np.nan], [0, 4e200, np.nan]) == pytest.approx(0.75)
    assert error([np.inf, 0.0], [np.inf, 0.0]) == 0
    assert error([1.0], [np.nan]) == error([1], [2]) == error([1.0], [[1.0]]) == error([1e-9], [0.0]) == np.inf
