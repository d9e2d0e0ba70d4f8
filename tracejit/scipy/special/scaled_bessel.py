"""The modified Bessel functions of orders 0 and 1, times `exp(-abs(x))`."""

from __future__ import annotations

import functools

from tracejit.numpy.elementwise.bessel import bessel_i
from tracejit.numpy.elementwise.elementary import Unary, with_derivative
from tracejit.primitives.elementwise import smooth
from tracejit.primitives.references import from_scipy
from tracejit.scipy.special.partials import partial_derivative
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT32, FLOAT64


def _scaled_bessel(name: str, order: int) -> Unary:
    by_series = functools.partial(bessel_i, order=order, scaled=True)

    def slope(x: Array, y: Array) -> Array:
        return partial_derivative(by_series, 0)(x)

    # Its arithmetic is in `kernels/math`. In float64 one polynomial would not be accurate enough.
    primitive = smooth(name, from_scipy(name), slope, frozenset({FLOAT32}))
    narrow = with_derivative(name, slope)(lambda x: primitive(x))
    return lambda x: by_series(x) if x.dtype == FLOAT64 else narrow(x)


i0e, i1e = _scaled_bessel("i0e", 0), _scaled_bessel("i1e", 1)
