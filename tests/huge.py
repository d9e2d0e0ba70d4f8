"""int8 arrays of more than 2**31 elements that take next to no memory, and a quick check of such results."""

import math

import numpy as np

LONG, MATRIX, WIDE = (2**32 + 2**19 + 77,), (2**16 + 3, 2**16 + 5), (2, 2**31 + 99)
MIDDLE, MIDDLE_MATRIX = (2**31 + 2**19 + 77,), (2**15 + 3, 2**16 + 5)
"""Their positions fit in uint32, but not in int32."""


def marks(size):
    """Flat positions on both sides of each limit, and values that all differ. The last is the greatest."""
    edges = [edge + step for edge in (2**31, 2**32) for step in (-1, 0, 1)]
    places = np.array([0, 5, *[place for place in edges if place < size - 80], size - 69, size - 3, size - 1])
    return places, (np.arange(3, len(places) + 3) * (-1) ** np.arange(len(places))[::-1]).astype(np.int8)


def marked(shape):
    """Untouched zero pages with a few marks: the array, their positions along each axis, and their values."""
    x = np.zeros(shape, np.int8)
    places, values = marks(math.prod(shape))
    x.reshape(-1)[places] = values
    return x, np.unravel_index(places, shape), values


def assert_sparse(got, places, expected):
    """`got` is `expected(places)` at these flat positions, and zero everywhere else."""
    flat, places = np.asarray(got).reshape(-1), np.unique(places)
    np.testing.assert_array_equal(flat[places], expected(places))
    assert np.count_nonzero(flat) == np.count_nonzero(flat[places])
