"""`ds` in an index, against NumPy's slices."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import assert_same, every_way, normal
from tracejit import ds

X = normal(6, 3, 5)


def indices(cut, i):
    return [cut(i, 2), (..., cut(i, 2, 2)), (cut(i, 3), None, [2, 0], cut(i, 1)), (1, slice(1), cut(i, 0))]


@every_way
def test_reads_and_updates(compiled):
    def run(x, i):
        return [
            y for index in indices(ds, i) for y in (x[index], x.at[index].add(1), x.at[index].apply(tnp.sin))
        ]

    expected = []
    for index in indices(lambda i, n, step=1: slice(i, i + n * step, step), -5):
        added, applied = X.copy(), X.copy()
        added[index], applied[index] = X[index] + 1, np.sin(X[index])
        expected += [X[index], added, applied]
    with tracejit.default_device("gpu-sim" if compiled == "gpu-sim" else "cpu"):
        assert_same((tracejit.jit(run) if compiled else run)(tnp.asarray(X), -5), expected)


def test_it_is_a_pytree_that_can_be_mapped_and_differentiated():
    slope = tracejit.grad(lambda x, index: x[index].sum())
    found = tracejit.vmap(lambda i: tracejit.jit(slope)(tnp.zeros(4), ds(i, 2)))(tnp.array([0, 2]))
    assert found.tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]


def test_a_slice_that_overhangs():
    x = tnp.arange(4.0)
    for start in (3, -1, -5, 7):
        for run in (lambda i: x[ds(i, 2)], tracejit.jit(lambda i: x.at[ds(i, 2)].set(0))):
            with pytest.raises(IndexError, match="out of bounds"):
                run(start)
    picked = x.at[ds(3, 2)]
    assert picked.get(mode="clip").tolist() == [2, 3]
    assert picked.get(mode="fill", fill_value=9).tolist() == [9, 9]
    assert picked.set(9, mode="drop").tolist() == [0, 1, 2, 3]
    assert picked.set(9, mode="clip").tolist() == [0, 1, 9, 9]


def test_bad_slices():
    with pytest.raises(IndexError, match="ds spans 5 elements, but axis 0 has only 4"):
        tnp.arange(4)[ds(0, 3, 2)]
    with pytest.raises(TypeError, match="ds: expected one integer as the start"):
        ds(0.5, 2)
    with pytest.raises(ValueError, match="ds: expected a size of at least 0"):
        ds(0, -1)
