"""Mapping a function of scalars over arrays, so that each element leaves its loops as soon as it is done."""

from __future__ import annotations

from collections.abc import Callable

from tracejit.control_flow import scan
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array


def each_element(function: Callable[..., Array], *arrays: Array) -> Array:
    """Apply `function` to arrays of one shape. A scan with no carry runs in SIMD lanes, or on GPU threads."""
    shape = arrays[0].shape
    if not shape:
        return function(*arrays)
    rows = [reshaped(x, (x.size,)) for x in arrays]
    return reshaped(scan(lambda carry, row: (carry, function(*row)), (), rows)[1], shape)
