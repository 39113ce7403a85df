"""ONNX's own node tests: each passes or raises UnsupportedError."""

import re
import warnings
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import spritz
from spritz.frontend.onnx.manual import manual
from spritz.frontend.onnx.support import NEWEST_OPSET

PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13}

# These expect digits that their own graphs do not determine, so they are held to the rounding of their type:
# an exact log1p from the naive formula (ONNX's reference fails too), NumPy's noise in place of an exact zero,
# and a softmax rounded to float16 at each step.
BEYOND_THEIR_GRAPH = re.compile(
    r"logsoftmax_small_log_probability.*_expanded(_ver18)?$|dft_inverse(_opset19)?$|attention_4d_causal_fp16"
)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def arrays(items):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in items]


def assert_outputs(case, results, expected):
    for got, want in zip(results, arrays(expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
            continue
        rtol, atol = case.rtol, case.atol
        if want.dtype == ml_dtypes.bfloat16:
            rtol = max(rtol, 2**-6)  # As in ONNX's runner.
        if BEYOND_THEIR_GRAPH.search(case.name):
            atol = float(np.finfo(want.dtype).eps * np.abs(want).max())
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)


def passing(cases, run):
    """The cases that pass. Any that neither passes nor is refused fails the test."""
    passed, failures = [], []
    for case in cases:
        try:
            for inputs, outputs in case.data_sets:
                assert_outputs(case, run(case.model, inputs), outputs)
            passed.append(case)
        except spritz.UnsupportedError:
            continue
        except Exception as error:
            failures.append(f"{case.name}: {type(error).__name__} {' '.join(str(error).split())[:200]}")
    assert not failures, "\n".join(failures)
    return passed


def on(target):
    return lambda model, inputs: spritz.onnx_backend.prepare(model, "CPU", target=target).run(arrays(inputs))


def is_plain(case):
    graph = case.model.graph
    return all(port.type.tensor_type.elem_type in PLAIN_TYPES for port in [*graph.input, *graph.output])


def has_control_flow(case):
    return any(node.op_type in ("If", "Loop", "Scan") for node in case.model.graph.node)


def share(cases, one_in):
    return [case for case in cases if zlib.crc32(case.name.encode()) % one_in == 0]


@pytest.mark.parametrize("target", ["interpreter", pytest.param("cpu", marks=pytest.mark.slow)])
def test_every_case(cases, target):
    plain = {case.name for case in cases if is_plain(case)}
    passed = {case.name for case in passing(cases, on(target))} & plain
    exact = {name for name in passed if not BEYOND_THEIR_GRAPH.search(name)}
    print(f"{len(exact)} of {len(plain)} plain cases pass, {len(plain - passed)} are refused")
    assert len(exact) >= 0.9 * len(plain)
    assert {case.name for case in cases if has_control_flow(case)} & plain <= passed


def test_a_share_of_the_cases_natively(cases):
    chosen = [case for case in share(cases, 25) if is_plain(case)]
    assert len(passing(chosen, on("cpu"))) >= 0.8 * len(chosen)


def with_run_time_sizes(target):
    def run(model, inputs):
        opened = onnx.ModelProto.FromString(model.SerializeToString())
        for port in opened.graph.input:
            port.type.tensor_type.ClearField("shape")
        given = arrays(inputs)
        dynamic = {
            place: {axis: size + 2 for axis, size in enumerate(array.shape)}
            for place, array in enumerate(given)
            if array.dtype.kind == "f" or array.ndim > 1
        }
        return spritz.compile(opened, dynamic=dynamic, target=target)(*given)

    return run


@pytest.mark.parametrize(
    ("target", "one_in"),
    [("interpreter", 4), *(pytest.param(*run, marks=pytest.mark.slow) for run in [("interpreter", 1), ("cpu", 3)])],
)
def test_cases_with_run_time_sizes(cases, target, one_in):
    chosen = [case for case in share(cases, one_in) if is_plain(case)]
    assert len(passing(chosen, with_run_time_sizes(target))) >= 0.7 * len(chosen)


@pytest.mark.skipif(onnx.defs.onnx_opset_version() != NEWEST_OPSET, reason="the page is for another release of onnx")
def test_the_operator_page_is_current():
    assert (Path(__file__).parents[3] / "docs/operators.md").read_text() == manual() + "\n"
