import numpy as np
import pytest

from harness.check import Mismatch, check

VALUES = np.linspace(1, 2, 6, dtype=np.float32)


def test_returns_the_largest_error():
    assert check([VALUES, VALUES * np.float32(1.00005)], [VALUES, VALUES]) == pytest.approx(5e-5, rel=0.01)
    assert check([0 * VALUES], [0 * VALUES]) == 0


@pytest.mark.parametrize(
    ("got", "want"),
    [
        ([VALUES * np.float32(1.0002)], [VALUES]),
        ([np.where(VALUES > 1, VALUES, np.float32("nan"))], [VALUES]),
        ([VALUES * np.float32(1e-20)], [0 * VALUES]),
        ([VALUES.astype(np.float64)], [VALUES]),
        ([VALUES[None]], [VALUES]),
        ([VALUES], [VALUES, VALUES]),
        ([np.array([1_000_001])], [np.array([1_000_000])]),
        ([1000 * VALUES, 2e-3 * VALUES], [1000 * VALUES, 1e-3 * VALUES]),
    ],
    ids=["error", "nan", "zero", "type", "shape", "count", "integer", "small output beside a large one"],
)
def test_refuses(got, want):
    with pytest.raises(Mismatch):
        check(got, want)
