"""ONNX Runtime on a file with real Loop and If nodes."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from baselines.interface import Arrays, Job, Runner, Unsupported, onnx_feeds
from baselines.profiling import covered

PROVIDERS: dict[str, tuple[str, dict[str, str]]] = {
    "cpu": ("CPUExecutionProvider", {}),
    "cuda": ("CUDAExecutionProvider", {"use_tf32": "0"}),
    "rocm": ("MIGraphXExecutionProvider", {}),
}
CONTROL_FLOW = {"If", "Loop", "Scan"}


def prepare(job: Job) -> Iterator[Runner]:
    session = _open(job)
    setup = f"{PROVIDERS[job.device][0]}, all graph optimisations"
    if job.device == "cuda":
        yield Runner(
            setup,
            call=partial(_run_bound, session),
            place=partial(_bind_on_gpu, session),
            fetch=lambda binding: binding.copy_outputs_to_cpu(),
        )
    else:
        yield Runner(
            setup,
            call=partial(session.run, None),
            place=lambda arrays: [_feeds(session, arrays)],
            kernel_share=partial(_kernel_share, job),
        )


def _open(job: Job, profile_prefix: Path | None = None) -> ort.InferenceSession:
    ort.disable_telemetry_events()
    provider, provider_options = PROVIDERS[job.device]
    if provider not in ort.get_available_providers():
        raise Unsupported(f"this build of ONNX Runtime has no {provider}")
    if job.device == "cuda":
        ort.preload_dlls()
    options = ort.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.log_severity_level = 3
    if profile_prefix is not None:
        options.enable_profiling = True
        options.profile_file_prefix = str(profile_prefix)
    session = ort.InferenceSession(job.exported, options, [(provider, provider_options)])
    if provider not in session.get_providers():
        raise Unsupported(f"{provider} did not start, and the session fell back to the CPU")
    return session


def _feeds(session: ort.InferenceSession, arrays: Arrays) -> dict[str, np.ndarray]:
    return onnx_feeds([entry.name for entry in session.get_inputs()], arrays)


def _bind_on_gpu(session: ort.InferenceSession, arrays: Arrays) -> Sequence[Any]:
    binding = session.io_binding()
    values = {name: ort.OrtValue.ortvalue_from_numpy(array, "cuda") for name, array in _feeds(session, arrays).items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")
    return binding, values


def _run_bound(session: ort.InferenceSession, binding: ort.IOBinding, _keep_alive: Any) -> ort.IOBinding:
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    return binding


def _kernel_share(job: Job, args: Sequence[Any]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        session = _open(job, Path(folder, "profile"))
        for _ in range(2):
            session.run(None, *args)
        events = json.loads(Path(session.end_profiling()).read_text())
    last_run = [event for event in events if event["name"] == "model_run"][-1]
    kernels = [
        (event["ts"], event["ts"] + event["dur"])
        for event in events
        if event["name"].endswith("_kernel_time")
        and event["ts"] >= last_run["ts"]
        and event["args"]["op_name"] not in CONTROL_FLOW
    ]
    return covered(kernels) / last_run["dur"]
