"""Small graphs for the tests of the middle and back ends, and their comparison with the interpreter."""

import numpy as np

from spritz import ir, ops, targets
from spritz.ir.value import is_float
from spritz.options import Options
from spritz.passes.pipeline import run_passes


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(np.float32)


def weights(builder, *shape, seed=1):
    """A constant that keeps a product with it of order one, if its first dimension is summed over."""
    return ops.constant(builder, normal(*shape, seed=seed, scale=shape[0] ** -0.5))


def graph_of(function, *arrays):
    """The graph of ``function(builder, *tensors)``, which returns a list of tensors or values."""
    builder = ir.Builder()
    tensors = [ops.wrap(builder, builder.input(ir.Type(array.dtype, array.shape))) for array in arrays]
    return builder.finish([getattr(result, "value", result) for result in function(builder, *tensors)])


def assert_same(got, want, tolerance=2e-5, least_scale=0):
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if is_float(theirs.dtype):
            ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=least_scale)
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(ours, theirs)


def settings_for(threads=2, arch=None, **options):
    return targets.Settings(threads=threads, arch=arch, options=Options(verify=True, **options))


def check_native(graph, *arrays, least_scale=0, **settings):
    """Compile for the CPU, compare with the interpreter, and return the executable."""
    executable = targets.build(graph, settings_for(**settings))
    assert_same(executable.run(arrays), ir.interpret(graph, arrays), least_scale=least_scale)
    return executable


def check_passes(graph, passes, *arrays):
    """Run `passes`, compare with the graph as it was, and return the outcome."""
    result = run_passes(graph, [(str(run), run) for run in passes], checked=True)
    assert_same(ir.interpret(result, arrays), ir.interpret(graph, arrays))
    return result


def ops_of(region, kind):
    return [op for op in region.walk() if isinstance(op, kind)]
