"""Reading the bits of one dtype as another."""

from __future__ import annotations

import numpy as np

from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import cast
from tracejit.primitives import elementwise
from tracejit.trace.array import Array
from tracejit.trace.errors import located


def _bitcast(x: Array, dtype: np.dtype) -> Array:
    return cast(x, dtype) if x.dtype == dtype else elementwise.bitcast(x, dtype=dtype)


def reinterpreted(name: str, x: Array, dtype: np.dtype) -> Array:
    """The bits of `x` as another dtype.

    A narrower dtype adds a last axis of pieces, the least significant first. A wider one consumes such an
    axis.
    """
    if x.itemsize == dtype.itemsize:
        return _bitcast(x, dtype)
    narrow, wide = sorted((x.itemsize, dtype.itemsize))
    word, target = np.dtype(f"u{wide}"), np.dtype(f"u{dtype.itemsize}")
    bits, shifts = (
        _bitcast(x, np.dtype(f"u{x.itemsize}")),
        cast(positions(wide // narrow, 0, 8 * narrow), word),
    )
    if x.itemsize == wide:
        return _bitcast(cast(bits[..., None] >> shifts, target), dtype)
    if x.shape[-1:] != shifts.shape:
        raise located(
            ValueError, f"{name}: expected a last axis of {shifts.size} to make {dtype}, but got {x.type}."
        )
    return _bitcast((cast(bits, word) << shifts).sum(-1, dtype=word), dtype)
