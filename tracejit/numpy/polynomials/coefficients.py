"""Arithmetic on polynomials, which are vectors of coefficients from the highest power down."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.numpy.arguments import require_rank, static_shape
from tracejit.numpy.index_values import positions
from tracejit.numpy.indexing.update_values import sequence_as_array
from tracejit.numpy.linalg import eigvals
from tracejit.numpy.manipulation.joining import join, stack
from tracejit.numpy.manipulation.shapes import atleast_1d
from tracejit.numpy.operands import (
    ArrayLike,
    as_float,
    broadcasted,
    cast,
    cast_like,
    common_kind,
    common_shape,
    constant,
    promoted,
    widened_floats,
    zero_padded,
)
from tracejit.numpy.signals.convolution import convolve
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.dtypes import HALF
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

_NEGLIGIBLE_REMAINDER = 1e-8
"""NumPy's `polydiv` trims leading coefficients up to this size."""


def _vector(name: str, x: Array) -> Array:
    if x.ndim > 1:
        raise located(ValueError, f"{name}: expected a vector of coefficients, but got {x.type}.")
    return atleast_1d(x)


def _aligned(name: str, a1: Any, a2: Any) -> list[Array]:
    terms = [atleast_1d(x) for x in promoted(name, a1, a2)]
    return [zero_padded(x, 0, max(map(len, terms)) - len(x), 0) for x in terms]


def _without_leading_zeros(name: str, x: Array, tolerance: float = 0) -> Array:
    """Drop leading coefficients up to `tolerance` in size, but keep at least one."""
    significant = np.flatnonzero((~(abs(x) <= tolerance)).concretize(f"{name}(trim_leading_zeros=True)"))
    return x[int(significant[0]) if significant.size else -1 :]


def poly(seq_of_zeros: ArrayLike) -> Array:
    """The monic polynomial with these roots, or the characteristic polynomial of a square matrix.

    Complex roots, and so any matrix, give complex coefficients even if they come in conjugate pairs.
    """
    roots = atleast_1d(as_float("poly", seq_of_zeros))
    if roots.ndim == 2 and roots.shape[0] == roots.shape[1] != 0:
        roots = eigvals(roots)
    if roots.ndim != 1:
        raise located(
            ValueError, f"poly: expected a vector of roots or a square matrix, but got {roots.type}."
        )
    result = full(1, (1,) if roots.size else (), roots.dtype, roots.weakness)
    for root in roots:
        result = zero_padded(result, 0, 0, 1) - zero_padded(root * result, 0, 1, 0)
    return result


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The sum of two polynomials, as long as the longer."""
    x, y = _aligned("polyadd", a1, a2)
    return x + y


def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The difference of two polynomials, as long as the longer."""
    x, y = _aligned("polysub", a1, a2)
    return x - y


def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> Array:
    """The product of two polynomials. `trim_leading_zeros` does as NumPy, and cannot take traced values."""
    terms = [_vector("polymul", x) for x in promoted("polymul", a1, a2)]
    x, y = (term if term.size else zero_padded(term, 0, 1, 0) for term in terms)
    if trim_leading_zeros:
        x, y = _without_leading_zeros("polymul", x), _without_leading_zeros("polymul", y)
    return convolve(x, y)


def polydiv(u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """The quotient and the remainder, which is as long as `u`.

    `trim_leading_zeros` shortens the remainder as NumPy does, and cannot be used on traced values.
    """
    rest, divisor = (_vector("polydiv", x) for x in promoted("polydiv", u, v, floating=True))
    if not rest.size or not divisor.size:
        raise located(ValueError, f"polydiv: expected coefficients, but got {rest.type} and {divisor.type}.")
    terms = []
    while len(rest) >= len(divisor):
        terms.append(rest[0] / divisor[0])
        rest = rest[1:] - zero_padded(terms[-1] * divisor[1:], 0, 0, len(rest) - len(divisor))
    quotient = stack(terms) if terms else constant(0, divisor[:1])
    rest = zero_padded(rest, 0, len(terms), 0)
    rest = _without_leading_zeros("polydiv", rest, _NEGLIGIBLE_REMAINDER) if trim_leading_zeros else rest
    return quotient, rest


def _falling_factorials(model: Array, count: int, order: int) -> Array:
    """The factors by which the `order`th derivative multiplies the `count` coefficients that it keeps."""
    powers = positions(count, count + order - 1, -1).astype(np.float64)
    factors = math.prod((powers - n for n in range(order)), start=constant(1, powers))
    return reshaped(cast_like(factors, model), (count,) + (1,) * (model.ndim - 1))


def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The `m`th derivative of a polynomial, in floats."""
    x, (order,) = as_float("polyder", p), static_shape("polyder", (m,))
    require_rank("polyder", x, 1)
    count = max(len(x) - order, 0)
    return x[:count] * _falling_factorials(x, count, order)


def polyint(p: ArrayLike, m: int = 1, k: Any = None) -> Array:
    """The `m`th antiderivative. `k` is the constant of every integration, or of each in turn. None is 0."""
    (order,) = static_shape("polyint", (m,))
    k = 0 if k is None else sequence_as_array("polyint", k, as_float("polyint", p))
    x, constants = (_vector("polyint", v) for v in promoted("polyint", p, k, floating=True))
    if len(constants) not in (1, order):
        raise located(ValueError, f"polyint: expected 1 or {order} constants as k, but got {len(constants)}.")
    for step in range(order):
        x = join([x / _falling_factorials(x, len(x), 1), constants[step % len(constants), None]], 0)
    return x


def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int = 16) -> Array:
    """Evaluate a polynomial, given its coefficients from the highest power down. `unroll` is ignored."""
    kind = common_kind("polyval", (p, x))
    coefficients, x = widened_floats("polyval", p, x)[0] if kind[0] in HALF else promoted("polyval", p, x)
    require_rank("polyval", coefficients, 1)
    shape = common_shape("polyval", [coefficients.shape[1:], x.shape])
    if len(coefficients):
        result = broadcasted("polyval", coefficients[0], shape)
    else:
        result = full(0, shape, x.dtype, x.weakness)
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return cast(result, *kind)
