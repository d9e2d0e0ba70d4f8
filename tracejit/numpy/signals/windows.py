"""Window functions for spectral analysis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracejit.numpy.arguments import static_int
from tracejit.numpy.elementwise.bessel import bessel_i
from tracejit.numpy.elementwise.elementary import cos
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import ArrayLike, as_real, broadcasted, cast, constant
from tracejit.primitives.elementwise import exp, sqrt
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full


def _window(name: str, length: Any, cosines: Sequence[float] | None) -> Array:
    """A sum of cosines with these weights, or a triangle, sampled from -1 to 1."""
    count = static_int(name, length, "M")
    if count < 2:
        return full(1, (max(count, 0),), dtypes.default_float())
    x = cast(positions(count, 1 - count, 2), dtypes.FLOAT64) / (count - 1)
    if cosines is None:
        return cast(1 - abs(x), dtypes.default_float())
    terms = [weight * cos(n * math.pi * x) for n, weight in enumerate(cosines)]
    return cast(sum(terms[1:], terms[0]), dtypes.default_float())


def bartlett(M: int) -> Array:
    """A triangular window of `M` points, zero at both ends."""
    return _window("bartlett", M, None)


def hanning(M: int) -> Array:
    """A raised cosine of `M` points, zero at both ends."""
    return _window("hanning", M, (0.5, 0.5))


def hamming(M: int) -> Array:
    """A raised cosine of `M` points, 0.08 at both ends."""
    return _window("hamming", M, (0.54, 0.46))


def blackman(M: int) -> Array:
    """A window of `M` points made of three cosines, which leaks less than `hanning` and is wider."""
    return _window("blackman", M, (0.42, 0.5, 0.08))


def kaiser(M: int, beta: ArrayLike) -> Array:
    """The Kaiser window of `M` points. A larger `beta` gives a narrower one."""
    size, parameter = max(static_int("kaiser", M, "the number of points"), 0), as_real("kaiser", beta)
    if parameter.ndim:
        raise located(ValueError, f"kaiser: expected a scalar as beta, but got {parameter.type}. Use vmap.")
    dtype = dtypes.default_float() if parameter.weakness else parameter.dtype
    parameter, point = abs(cast(parameter, FLOAT64)), cast(positions(size), FLOAT64)
    if size <= 1:
        return cast(constant(1, point), dtype)
    height = parameter * (2 * sqrt(point * (size - 1 - point)) / (size - 1))
    peak = broadcasted("kaiser", bessel_i(parameter, order=0, scaled=True), point.shape)
    return cast(bessel_i(height, order=0, scaled=True) / peak * exp(height - parameter), dtype)
