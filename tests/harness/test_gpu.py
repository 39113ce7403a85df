import subprocess
from dataclasses import replace

import pandas as pd
import pytest

from harness import ROOT, config, gpu_builds, gpu_costs
from harness.files import write_record
from harness.machine import detect_device
from spritz.errors import ToolchainError
from spritz.hardware import GPUS
from spritz.runtime.gpu.compilers import build_image
from spritz.runtime.gpu.emulator import Emulator
from tests.gpus import ARCHS, need_compiler


def test_every_model_is_built_at_each_batch_for_each_architecture():
    names = list(gpu_builds.builds(config.load(), "rocm"))
    assert len(names) == (7 + 5) * 3 and "rae-b1-gfx908" in names and "rae-b64-gfx908" not in names


def test_a_build_becomes_a_row_of_the_table(tmp_path):
    need_compiler("cuda")
    write_record(tmp_path / "one.json", gpu_builds.build(config.load({"tiny": True}), "seq2seq-b64-sm_80"))
    gpu_builds.tabulate([tmp_path / "one.json"], tmp_path / "cuda.md")
    (row,) = pd.read_csv(tmp_path / "cuda.csv").to_dict("records")
    assert (row["model"], row["batch"], row["arch"]) == ("Seq2seq", 64, "sm_80") and 16 <= row["registers"] <= 255
    assert "not run" in (tmp_path / "cuda.md").read_text()


@pytest.mark.parametrize("arch", ARCHS)
def test_the_barrier_benchmark_checks_what_it_times(arch):
    device = Emulator(replace(GPUS[arch], multiprocessors=3))
    source = gpu_costs.source(device.gpu)
    assert len(gpu_costs.measure(device, source.encode(), rounds=4, seconds=0.01)) == 4
    with pytest.raises(ToolchainError, match="old value"):
        gpu_costs.measure(device, source.replace("  grid_barrier<false>(team);", "").encode(), rounds=4, seconds=0.01)
    need_compiler(device.gpu.target)
    assert build_image(source, device.gpu).usage["relay"].registers


@pytest.mark.skipif(detect_device() != "cpu", reason="there is a GPU")
@pytest.mark.parametrize(("stage", "message"), [("costs", "there is no GPU"), ("all", "there is no stage")])
def test_the_check_says_what_is_wrong(stage, message):
    done = subprocess.run([ROOT / "scripts" / "gpu_check.sh", stage], capture_output=True, text=True)
    assert done.returncode == 1 and message in done.stderr
