"""Applying a function of scalars, whose loops each element leaves in its own time, to whole arrays."""

from __future__ import annotations

from collections.abc import Callable

from tracejit.control_flow import scan
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array


def each_element(function: Callable[..., Array], *arrays: Array) -> Array:
    """The arrays have one shape. A scan with no carry runs in vector lanes, or on GPU threads."""
    shape = arrays[0].shape
    if not shape:
        return function(*arrays)
    rows = [reshaped(x, (x.size,)) for x in arrays]
    return reshaped(scan(lambda carry, row: (carry, function(*row)), (), rows)[1], shape)
