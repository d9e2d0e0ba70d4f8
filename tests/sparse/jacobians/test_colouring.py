"""Colourings are valid, and a stencil's has the fewest colours."""

import numpy as np
import pytest
import scipy.sparse

from tests.sparse.matrices import stencil
from tracejit.sparse.jacobians import colouring


def count_of(pattern):
    pattern = scipy.sparse.csr_array(pattern).astype(bool)
    colours = colouring.colour_columns(pattern)
    rows, columns = pattern.nonzero()
    assert len(set(zip(rows, colours[columns]))) == pattern.nnz and colours[columns].min() == 0
    return colours.max() + 1


def line(side, periodic=False):
    offsets = [-1, 0, 1, *((1 - side, side - 1) if periodic else ())]
    return scipy.sparse.diags_array([1.0] * len(offsets), offsets=offsets, shape=(side, side))


@pytest.mark.parametrize(
    ("pattern", "count"),
    [
        (line(50), 3),
        (stencil(30), 5),
        (stencil(31), 5),
        (scipy.sparse.kronsum(line(20), line(45)), 5),
        (scipy.sparse.kronsum(line(30, True), line(30, True)), 5),
        (scipy.sparse.kronsum(line(28, True), line(28, True)), 7),
        (scipy.sparse.kron(line(20), line(20), "csr"), 9),
        (scipy.sparse.kronsum(stencil(10), line(10)), 7),
    ],
)
def test_stencils(pattern, count):
    assert count_of(pattern) == count


def test_the_compiled_loop_agrees_with_python(monkeypatch):
    pattern = scipy.sparse.csr_array(np.random.default_rng(0).random((90, 300)) < 0.18)
    expected = colouring.greedy(pattern)
    monkeypatch.setattr(colouring, "_INTERPRETED_ENTRIES", 0)
    np.testing.assert_array_equal(colouring.greedy(pattern), expected)
    assert count_of(pattern) > 128
