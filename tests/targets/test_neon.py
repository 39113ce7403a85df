"""The NEON build, cross-compiled and run under QEMU. It skips without gcc-aarch64-linux-gnu and qemu-user."""

import shutil
import subprocess

import numpy as np
import pytest

from spritz import ir, ops, targets
from spritz.codegen.cpu import render_program
from spritz.hardware import detect_cpu
from spritz.runtime.memory import place_weights
from spritz.targets.cpu import bound_plan
from tests.graphs import assert_same, graph_of, normal, settings_for, weights

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"

MAIN = """
#include <stdio.h>
#include <stdlib.h>
int main(void) {{
  size_t sizes[] = {{{sizes}}};
  void* blocks[{count}];
  for (int n = 0; n < {count}; n++) fread(blocks[n] = calloc(sizes[n], 1), 1, n < {given} ? sizes[n] : 0, stdin);
  int status = 0;
  Job job = {{.constants = blocks}};
  Worker worker = {{.job = &job, .own = aligned_alloc(128, {scratch}), .status = &status}};
  program(&worker, blocks + {constants});
  for (int n = {given}; n < {count}; n++) fwrite(blocks[n], 1, sizes[n], stdout);
}}
"""


def network(b, image):
    windows = [ops.Window(3, 1, 1, 1)] * 2
    hidden = ops.conv(ops.conv(image, weights(b, 32, 3, 3, 3), None, windows), weights(b, 32, 32, 3, 3), None, windows)
    state, w = ops.mean(ops.apply("erf", hidden), [2]), weights(b, 10, 10)

    def step(_, h):
        total = ops.matmul(ops.wrap(b, h), w)
        return [(ops.apply("tanh", total) + ops.apply("sigmoid", total) * ops.apply("sin", total)).value]

    last = ops.wrap(b, *b.repeat(3, [state.value], step))
    return [ops.log_softmax(ops.matmul(last, ops.transpose(last)), 2), ops.argmax(last, 2)]


@pytest.mark.skipif(not (shutil.which(COMPILER) and shutil.which(EMULATOR)), reason="needs an Arm compiler and QEMU")
def test_the_same_generator_serves_neon(tmp_path):
    image, settings = normal(1, 3, 12, 10), settings_for(threads=1, arch="neon")
    graph = graph_of(network, image)
    plan, binding = bound_plan(targets.optimise(graph, settings), settings)
    given, want = [*place_weights(binding.weights), image], ir.interpret(graph, [image])
    sizes = [array.nbytes for array in (*given, *want)]
    source = render_program(plan, binding, detect_cpu("neon")) + MAIN.format(
        sizes=", ".join(map(str, sizes)),
        count=len(sizes),
        given=len(given),
        constants=len(given) - 1,
        scratch=plan.main.frame["private"],
    )
    flags = ["-O2", "-static", "-w", "-fwrapv", "-ffp-contract=off", "-fno-delete-null-pointer-checks"]
    subprocess.run([COMPILER, *flags, "-xc", "-", "-lm", "-o", tmp_path / "neon"], input=source.encode(), check=True)
    data = b"".join(array.tobytes() for array in given)
    output = subprocess.run([EMULATOR, tmp_path / "neon"], input=data, capture_output=True, check=True).stdout
    parts = np.split(np.frombuffer(output, np.uint8), np.cumsum(sizes[len(given) : -1]))
    assert_same([part.view(like.dtype).reshape(like.shape) for part, like in zip(parts, want, strict=True)], want)
