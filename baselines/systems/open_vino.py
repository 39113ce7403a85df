"""OpenVINO on the same ONNX file as ONNX Runtime, held to float32."""

import sys
from collections.abc import Iterator
from functools import partial

from baselines.interface import Job, Runner, Unsupported, onnx_feeds


def prepare(job: Job) -> Iterator[Runner]:
    # The pinned environment leaves this package out. In any other, keep it from loading.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    try:
        model = core.read_model(job.exported)
    except RuntimeError as error:
        raise Unsupported(f"OpenVINO: {str(error).strip()}") from error
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": job.threads}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    names = [min(name for name in port.names if name.startswith("input")) for port in model.inputs]
    yield Runner(
        "float32, latency hint, shared buffers",
        call=partial(request.infer, share_inputs=True, share_outputs=True),
        place=lambda arrays: [onnx_feeds(names, arrays)],
        fetch=lambda outputs: list(outputs.to_tuple()),
    )
