"""What keeps long sums accurate: a bound on additions in a row, and wider accumulators."""

from __future__ import annotations

import numpy as np

from tracejit.trace import dtypes

SUM_CHAIN = 256
"""The most additions in a row into one float accumulator, whose rounding error grows with their number."""

_WIDEST = {dtypes.COMPLEX64: dtypes.COMPLEX128, **dict.fromkeys(dtypes.FLOATING, dtypes.FLOAT64)}


def accumulator_dtype(dtype: np.dtype, additions: float = 1) -> np.dtype:
    """The dtype in which to make this many additions in a row. Nothing is wider than float64."""
    if additions > SUM_CHAIN:
        return _WIDEST.get(dtype, dtype)
    return dtypes.FLOAT32 if dtype in dtypes.HALF else dtype


def add_at(total: np.ndarray, index: tuple[np.ndarray, ...], terms: np.ndarray) -> None:
    """`np.add.at` in float64 or complex128, with an error that does not grow with an index's repeats.

    Each term is cut into a high part, on a grid so coarse that an element's high parts add up exactly,
    and the small rest (Rump, Ogita and Oishi's error-free extraction).
    """
    if total.dtype in dtypes.COMPLEX:
        add_at(total.real, index, terms.real)
        return add_at(total.imag, index, terms.imag)
    bound = np.zeros(total.shape)
    np.add.at(bound, index, np.abs(terms))
    grid = np.where(np.isfinite(8 * bound), np.ldexp(2.0, np.frexp(bound)[1]), 0)[index]
    high = np.where(grid == 0, terms, np.copysign((terms + grid) - grid, terms))
    exact, rest = np.full(total.shape, -0.0), np.zeros(total.shape)
    np.add.at(exact, index, high)
    np.add.at(rest, index, np.where(grid == 0, 0, terms - high))
    total += np.where(rest == 0, exact, exact + rest)
