"""Measures what Spritz's GPU cost model assumes: the time of a grid barrier, and of a launch."""

import argparse
import ctypes
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from harness import machine, timing
from harness.files import write_record
from spritz.codegen.gpu.program import entry_head, translation_unit
from spritz.errors import ToolchainError
from spritz.hardware import Gpu
from spritz.runtime.gpu.compilers import build_image
from spritz.runtime.gpu.device import Device, Parameters
from spritz.runtime.gpu.drivers import open_device

# In each round a block hands its number to its neighbour, so a barrier that does not order memory shows.
RELAY = """\
Team team = {0, (unsigned*)args.at[0]};
int *wrong = (int*)args.at[0] + 1, *slots = (int*)args.at[0] + 64, rounds = (int64_t)args.at[1];
for (int round = 0; round < rounds; round++) {
  int *row = slots + round % 2 * gridDim.x, next = (blockIdx.x + 1) % gridDim.x;
  if (threadIdx.x == THREADS - 1) row[blockIdx.x] = round + blockIdx.x;
  grid_barrier<false>(team);
  if (row[next] != round + next) *wrong = 1;
}"""


def source(gpu: Gpu) -> str:
    with translation_unit(gpu) as out, out.block(entry_head("relay", 2)):
        out.line(RELAY)
    return str(out)


def measure(device: Device, image: bytes, rounds: int = 2000, seconds: float = 0.5) -> dict[str, float]:
    """Median microseconds by name. Each call ends with the device synchronised."""

    def median(run: Callable[[], object]) -> float:
        return 1e6 * statistics.median(timing.sample(run, timing.warm_up(run, 3, seconds / 5), seconds))

    most = device.gpu.multiprocessors
    with device.current():
        module, state = device.load(image), np.zeros(64 + 2 * most, np.int32)
        function, memory = device.function(module, "relay", 0), device.allocate(state.nbytes)
        device.to_device(memory.address, state.ctypes.data, state.nbytes, 0)

        def run(blocks: int, rounds: int, cooperative: bool = True) -> None:
            device.launch(function, blocks, 0, 0, Parameters([memory.address, rounds]), cooperative)
            device.synchronize(0)

        costs = {"launch": median(partial(run, most, 0, False)), "cooperative launch": median(partial(run, most, 0))}
        for blocks in sorted({2, max(most // 8, 2), max(most // 2, 2), most}):
            total = median(partial(run, blocks, rounds)) - costs["cooperative launch"]
            costs[f"barrier and a dependent load, {blocks} blocks"] = total / rounds
        wrong = ctypes.c_int(0)
        device.to_host(ctypes.addressof(wrong), memory.address + 4, 4, 0)
        device.synchronize(0)
    if wrong.value:
        raise ToolchainError("a block read an old value after a barrier")
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m harness.gpu_costs", description=__doc__)
    parser.add_argument("target", choices=["cuda", "rocm"])
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    try:
        device = open_device(arguments.target, 0)
        costs = measure(device, build_image(source(device.gpu), device.gpu).code)
    except ToolchainError as error:
        parser.exit(1, f"{error}\n")
    write_record(arguments.output, {"status": "ok", "microseconds": costs} | machine.describe(arguments.target, 1))
    for name, microseconds in costs.items():
        print(f"{microseconds:8.2f} µs  {name}")


if __name__ == "__main__":
    main()
