import torch
from torch.utils._pytree import tree_flatten

from baselines.interface import as_arrays
from harness.check import Mismatch, check


def assert_matches_eager(function, workload):
    """On every input: the module's values, types and structure, and the arguments left as they were."""
    for args in workload.inputs:
        copies = [tensor.clone() for tensor in args]
        got, got_structure = tree_flatten(function(*copies))
        want, want_structure = tree_flatten(workload.module(*args))
        if got_structure != want_structure or not all(isinstance(leaf, torch.Tensor) for leaf in got):
            raise Mismatch(f"returned {got_structure} instead of tensors in {want_structure}")
        check(as_arrays(got), as_arrays(want))
        if not all(map(torch.equal, copies, args)):
            raise Mismatch("an argument was written to")
