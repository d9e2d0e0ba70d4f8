"""Associated Legendre functions and spherical harmonics, with the phase of Condon and Shortley."""

from __future__ import annotations

import math

from tracejit.api.autodiff.derivatives import jvp
from tracejit.api.jit.decorator import jit
from tracejit.control_flow import scan
from tracejit.lax.gamma import lgamma
from tracejit.numpy.arguments import static_shape
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import (
    ArrayLike,
    as_real,
    broadcasted,
    cast,
    cast_like,
    common_shape,
    constant,
    promoted,
    refuse_complex,
    widened,
)
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.elementwise import cos, exp, sin, sqrt
from tracejit.primitives.views import move_axis, reshaped
from tracejit.scipy.special.gamma_functions import alternating
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import as_library
from tracejit.trace.dtypes import FLOAT64, INTEGER, WHOLE
from tracejit.trace.errors import located

Pair = tuple[Array, Array]


def _next_degree(pair: Pair, n: Array, m: Array, cosine: Array, sine: Array) -> Pair:
    """From the normalized functions of order `m` and degrees n - 1 and n - 2, those of n and n - 1.

    Until `n` passes `m`, it steps along the diagonal where the order equals the degree.
    """
    last, before = pair
    diagonal = where(n == 0, last, -sqrt(1 + 0.5 / where(n == 0, 1, n)) * sine * last)
    weight = lambda n: sqrt(where(n > m, (n * n - m * m) / (4 * n * n - 1), 0))
    following = (cosine * last - weight(n - 1) * before) / where(n > m, weight(n), 1)
    return where(n > m, following, diagonal), last


def _start(model: Array) -> Pair:
    return constant(1 / math.sqrt(4 * math.pi), model), constant(0, model)


def _harmonic(degree: Array, order: Array, theta: Array, phi: Array, most: int) -> Array:
    cosine, sine = cos(theta), abs(sin(theta))

    def step(pair: Pair, n: Array) -> tuple[Pair, None]:
        following = _next_degree(pair, n, abs(order), cosine, sine)
        return (where(n <= degree, following[0], pair[0]), following[1]), None

    size = scan(step, _start(theta), cast(positions(most + 1), FLOAT64))[0][0]
    size = where(abs(order) > degree, 0, where(order < 0, alternating(order), 1) * size)
    size = where((degree > most) | (degree < 0), math.nan, size)
    return make_complex(size * cos(order * phi), size * sin(order * phi))


_compiled_harmonic = jit(as_library(_harmonic), static_argnums=4)


def sph_harm_y(
    n: ArrayLike,
    m: ArrayLike,
    theta: ArrayLike,
    phi: ArrayLike,
    diff_n: int | None = None,
    n_max: int | None = None,
) -> Array:
    """The spherical harmonic of degree `n` and order `m`, at the polar angle `theta` and the azimuth `phi`.

    If `n` is traced, give its greatest value as `n_max`. A degree above that gives NaN.
    """
    name = "sph_harm_y"
    if diff_n:
        raise located(NotImplementedError, f"{name}: diff_n must be None. Use jacfwd for the derivatives.")
    refuse_complex(name, theta, phi)
    degree, order, angles = to_array(n, name), to_array(m, name), promoted(name, theta, phi, floating=True)
    if degree.dtype not in INTEGER or order.dtype not in INTEGER:
        raise located(
            TypeError, f"{name}: expected integers as n and m, but got {degree.type} and {order.type}."
        )
    (most,) = static_shape(name, (degree.max(initial=0) if n_max is None else n_max,))
    shape, model = common_shape(name, [x.shape for x in (degree, order, *angles)]), widened(angles[0])
    operands = [broadcasted(name, cast(x, FLOAT64), shape) for x in (degree, order, *angles)]
    return cast(_compiled_harmonic(*operands, most), WHOLE[model.dtype], model.weakness)


def lpmn_values(m: int, n: int, z: ArrayLike, is_normalized: bool) -> Array:
    """The associated Legendre functions of orders up to `m` and degrees up to `n`, at `z` from -1 to 1.

    The result has the shape `(m + 1, n + 1, *z.shape)`. Normalized ones are those in `sph_harm_y`.
    """
    (m, n), given = static_shape("lpmn_values", (m, n)), as_real("lpmn_values", z)
    x, orders = cast(given, FLOAT64), reshaped(cast(positions(m + 1), FLOAT64), (m + 1, *[1] * given.ndim))
    sine = sqrt((1 - x) * (1 + x))

    def step(pair: Pair, degree: Array) -> tuple[Pair, Array]:
        pair = _next_degree(pair, degree, orders, x, sine)
        root = exp(0.25 * (lgamma(degree + orders + 1) - lgamma(abs(degree - orders) + 1)))
        value = pair[0] if is_normalized else root * pair[0] * root * sqrt(4 * math.pi / (2 * degree + 1))
        return pair, where(orders > degree, 0, value)

    table = scan(step, _start(orders + x), cast(positions(n + 1), FLOAT64))[1]
    return cast_like(move_axis(table, 0, 1), given)


def lpmn(m: int, n: int, z: ArrayLike) -> Pair:
    """`lpmn_values` that are not normalized, and their derivatives by `z`."""
    (m, n), given = static_shape("lpmn", (m, n)), as_real("lpmn", z)
    x = cast(given, FLOAT64)
    values, slopes = jvp(as_library(lambda x: lpmn_values(m, n, x, False)), (x,), (constant(1, x),))
    # At the ends the recurrence multiplies a zero sine by its infinite derivative.
    order = reshaped(positions(m + 1), (m + 1, *[1] * (x.ndim + 1)))
    degree = reshaped(cast(positions(n + 1), FLOAT64), (n + 1, *[1] * x.ndim))
    first = degree * (degree + 1) / 2
    at_one = where(order == 0, first, where(order == 2, first * (2 - 2 * first) / 2, 0))
    at_one = where((order == 1) & (degree > 0), math.inf, at_one)
    at_ends = where(x < 0, -alternating(degree + order), 1) * at_one
    return cast_like(values, given), cast_like(where(abs(x) == 1, at_ends, slopes), given)
