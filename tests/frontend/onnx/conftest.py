import numpy as np
import onnx.parser
import pytest

import spritz


@pytest.fixture
def parse():
    def model(text, opset=18):
        return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]> {text}')

    return model


@pytest.fixture(params=["interpreter", "cpu"])
def target(request):
    return request.param


@pytest.fixture
def agree():
    """Runs a model on each tuple of inputs, requires ONNX Runtime's outputs, and returns the program."""
    onnxruntime = pytest.importorskip("onnxruntime")

    def check(model, *calls, tolerance=1e-5, **settings):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        program = spritz.compile(model, **{"target": "interpreter", **settings})
        for call in calls:
            arrays = [np.asarray(argument) for argument in call]
            wanted = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)})
            for got, want in zip(program(*arrays), wanted, strict=True):
                np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
        return program

    return check
