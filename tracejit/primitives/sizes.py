"""A dynamic size as a value."""

from __future__ import annotations

import numpy as np

from tracejit.primitives.elementwise import convert
from tracejit.primitives.views import broadcast
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.scalars import standing_for
from tracejit.trace.boundary import as_library
from tracejit.trace.primitive import Primitive
from tracejit.trace.sizes import Dim
from tracejit.trace.types import ArrayType, Shape

size_value: Primitive[Array] = Primitive(
    "size_value",
    lambda size: ArrayType((), dtypes.INT64),
    lambda size: np.int64(int(size)),
    family="view",
)
"""The parameter `size`, as an int64 scalar."""


@as_library
def _filled(size: Dim, shape: Shape, dtype: np.dtype, weak: dtypes.Weakness) -> Array:
    x = size_value(size=size)
    x = x if dtype == x.dtype else convert(x, dtype=dtype)
    return (broadcast(x, shape=shape, axes=()) if shape else x).with_weak_type(weak)


Dim.to_array = _filled
Dim.as_number = lambda size: standing_for(_filled(size, (), dtypes.INT64, True), 0)
