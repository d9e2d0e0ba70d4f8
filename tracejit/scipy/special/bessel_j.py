"""The Bessel functions of the first kind and of integer order. They are computed in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracejit.control_flow import scan
from tracejit.numpy.arguments import static_shape
from tracejit.numpy.elementwise.elementary import polynomial
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.manipulation.joining import concatenate
from tracejit.numpy.operands import ArrayLike, as_real, cast, cast_like, constant
from tracejit.primitives.elementwise import cos, rsqrt, sin
from tracejit.primitives.higher_order.composite import composite
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64

_ASYMPTOTIC_FROM, _ASYMPTOTIC_TERMS = 30, 22
"""From this argument on, so many terms of Hankel's series reach float64's precision."""
_ALMOST_ZERO = 1e-30
"""It stands for a denominator that cancels exactly, at a zero of one of the functions."""

Pair = tuple[Array, Array]


def _downward(z: Array, order: int, largest: int) -> Array:
    """For `abs(z) <= largest`: from the ratios of neighboring orders, which cannot overflow.

    They are scaled by the identity `J0 + 2 * (J2 + J4 + ...) == 1`.
    """

    def step(state: Pair, k: Array) -> tuple[Pair, Array]:
        above, evens = state
        denominator = 2 * k - z * above
        ratio = z / where(denominator == 0, _ALMOST_ZERO, denominator)
        return (ratio, ratio * (evens + 2 * (1 - k % 2))), ratio

    # The functions die away over a band of orders beyond `z`, whose width grows as its cube root.
    start = largest + math.ceil(16 * largest ** (1 / 3))
    state, _ = scan(
        lambda s, k: (step(s, k)[0], None), (constant(0, z),) * 2, positions(start - order, start, -1)
    )
    (_, evens), ratios = scan(step, state, positions(order, 1), reverse=True)
    return concatenate([1 / (1 + evens)[None], ratios]).cumprod(0)


def _hankel(z: Array, order: int) -> Array:
    """The function of order 0 or 1, for a large positive `z`."""
    terms = [
        (-1) ** (k // 2) * math.prod((4 * order**2 - (2 * j + 1) ** 2) / (8 * j + 8) for j in range(k))
        for k in range(_ASYMPTOTIC_TERMS)
    ]
    even, odd = polynomial(1 / (z * z), terms[::2]), polynomial(1 / (z * z), terms[1::2]) / z
    # Subtracting the phase from `z` would round it.
    plus, minus = sin(z) + cos(z), sin(z) - cos(z)
    wave = even * minus + odd * plus if order else even * plus - odd * minus
    return where(z == math.inf, 0, wave * rsqrt(z) / math.sqrt(math.pi))


def _upward(z: Array, order: int) -> Array:
    """For a large `abs(z)`. The recurrence is stable while the order is below that."""

    def step(state: Pair, k: Array) -> tuple[Pair, Array]:
        return (state[1], 2 * k / z * state[1] - state[0]), state[0]

    first = _hankel(abs(z), 0), where(z < 0, -1, 1) * _hankel(abs(z), 1)
    return scan(step, first, positions(order + 1, 1))[1]


def _tangent(primals: Sequence[Array], result: Array, tangents: Sequence[Array], order: int) -> Array:
    values = _orders(primals[0], order=order + 1)
    return 0.5 * (concatenate([-values[1:2], values[:-2]]) - values[1:]) * tangents[0]


@composite("bessel_jn", _tangent)
def _orders(z: Array, order: int) -> Array:
    largest = max(order, _ASYMPTOTIC_FROM)
    is_far = abs(z) > largest
    near = _downward(where(is_far, 0, z), order, largest)
    return where(is_far, _upward(where(is_far, z, largest), order), near)


def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions of the first kind, of the orders from 0 to `v`, along a new first axis.

    Enough steps are always taken, whatever `n_iter` is.
    """
    x, (order,) = as_real("bessel_jn", z), static_shape("bessel_jn", (v,))
    return cast_like(_orders(cast(x, FLOAT64), order=order), x)
