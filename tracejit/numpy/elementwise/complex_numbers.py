"""The parts, magnitude, sign and order of complex numbers. Real ones are accepted too."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.numpy.operands import ArrayLike, as_float, constant, real_floats, widened
from tracejit.primitives import complex_parts, elementwise
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.elementwise import select
from tracejit.primitives.higher_order.composite import composite
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.dtypes import BOOL, COMPLEX, FLOAT32
from tracejit.trace.tracing.tracer import full


def real(val: ArrayLike, /) -> Array:
    """The real part."""
    z = to_array(val, "real")
    return complex_parts.real(z) if z.dtype in COMPLEX else z


def imag(val: ArrayLike, /) -> Array:
    """The imaginary part, which for a real array is zeros."""
    z = to_array(val, "imag")
    return complex_parts.imag(z) if z.dtype in COMPLEX else constant(0, z)


def conjugate(x: ArrayLike, /) -> Array:
    """The complex conjugate. A real array is returned as it is."""
    z = to_array(x, "conjugate")
    return complex_parts.conj(z) if z.dtype in COMPLEX else z


def from_parts(x: ArrayLike, y: ArrayLike) -> Array:
    """`x + 1j * y`, keeping infinities, NaN and signed zeros in each part. Half precision gives complex64."""
    return make_complex(*map(widened, real_floats("complex", x, y)))


def on_parts(function: Callable[[Array], Array], z: Array) -> Array:
    """Apply a real function to each part of a complex array, or to the whole of a real one."""
    return make_complex(function(real(z)), function(imag(z))) if z.dtype in COMPLEX else function(z)


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The angle from the positive real axis, from -pi to pi, or in degrees if `deg`."""
    z = as_float("angle", z)
    radians = elementwise.atan2(imag(z), real(z))
    return radians * (180 / math.pi) if deg else radians


def iscomplex(x: ArrayLike) -> Array:
    """Whether each element has an imaginary part that is not zero."""
    z = to_array(x, "iscomplex")
    return imag(z) != 0 if z.dtype in COMPLEX else full(False, z.shape, BOOL)


def isreal(x: ArrayLike) -> Array:
    """Whether each element's imaginary part is zero."""
    return ~iscomplex(x)


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex, whatever the values are."""
    if isinstance(x, list | tuple):
        return any(map(iscomplexobj, x))
    return isinstance(x, complex) or np.dtype(getattr(x, "dtype", bool)).kind == "c"


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def _cosine_tangent(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    # The derivative needs sine ** 2. The quotient rule would compute it as 1 - cosine ** 2, which cancels.
    (x, y), size = primals, real_hypot(*primals)
    sine = _cosine(y, x)
    rate = sine / select(size == 0, constant(1, size), size)
    return tangents[0] * (sine * rate) - tangents[1] * (result * rate)


@composite("direction_cosine", _cosine_tangent)
def _cosine(x: Array, y: Array) -> Array:
    """`x / hypot(x, y)`, and 0 at the origin."""
    half = select(elementwise.maximum(abs(x), abs(y)) > 1, constant(0.5, x), constant(1, x))
    size = real_hypot(half * x, half * y)  # the whole length may overflow
    share = half * x / select(size == 0, constant(1, size), size)
    return select((abs(x) == math.inf) & (abs(y) < math.inf), elementwise.sign(x), share)


def _hypot_tangent(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    x, y = primals
    return tangents[0] * _cosine(x, y) + tangents[1] * _cosine(y, x)


@composite("hypot", _hypot_tangent)
def real_hypot(x: Array, y: Array) -> Array:
    """`hypot` of two float32 or float64 arrays of one type."""
    # A power of two scales exactly, and keeps the squares from overflowing or vanishing.
    limit, factor = (2.0**50, 2.0**90) if x.dtype == FLOAT32 else (2.0**500, 2.0**600)
    size = elementwise.maximum(abs(x), abs(y))
    scale = select(size < 1 / limit, constant(factor, x), constant(1, x))
    scale = select(size > limit, constant(1 / factor, x), scale)
    root = elementwise.sqrt((x * scale) ** 2 + (y * scale) ** 2) / scale
    return select((abs(x) == math.inf) | (abs(y) == math.inf), constant(math.inf, x), root)


def magnitude(z: Array) -> Array:
    return real_hypot(real(z), imag(z))


def complex_sign(z: Array) -> Array:
    """`z / abs(z)`, or 0 at 0. If just one part is infinite, the result lies along that part's axis."""
    size = magnitude(z)
    size = select(size == 0, constant(1, size), size)
    x, y = (abs(part) == math.inf for part in (real(z), imag(z)))
    return make_complex(
        select(x & ~y, elementwise.sign(real(z)), select(y & ~x, constant(0, size), real(z) / size)),
        select(y & ~x, elementwise.sign(imag(z)), select(x & ~y, constant(0, size), imag(z) / size)),
    )


def precedes(z: Array, w: Array, or_equal: bool = False) -> Array:
    """NumPy's order: by real parts, then by imaginary ones. A NaN in any part makes it false."""
    tied = (real(z) == real(w)) & (imag(z) <= imag(w) if or_equal else imag(z) < imag(w))
    return ((real(z) < real(w)) & (z == z) & (w == w)) | tied


def complex_extremum(z: Array, w: Array, greatest: bool) -> Array:
    """The greater or the lesser of each pair of complex numbers. A NaN propagates."""
    return select(
        (precedes(w, z, or_equal=True) if greatest else precedes(z, w, or_equal=True)) | (z != z), z, w
    )
