"""Functions that declare their partial derivatives, with a chain rule that is right at end points.

At the edge of a support a derivative is often infinite while a tangent is zero, or the reverse. Such a term
of the chain rule is 0 here, where IEEE arithmetic would make it NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.api.autodiff.derivatives import jvp
from tracejit.numpy.operands import ArrayLike, cast, cast_like, constant, refuse_complex, unified
from tracejit.primitives.elementwise import (
    Operation,
    add,
    elementwise,
    is_linear,
    like,
    log,
    log1p,
    not_linear,
    select,
)
from tracejit.primitives.higher_order.composite import composite
from tracejit.primitives.products import bilinear_jvp
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64

Function = Callable[..., Array]


def in_float64(name: str, function: Function, *operands: ArrayLike) -> Array:
    """Call a function of float64 arrays of one shape on a user's real operands, and round its result once."""
    refuse_complex(name, *operands)
    arrays = unified(name, *operands, floating=True, borrow=True)
    return cast_like(function(*[cast(x, FLOAT64) for x in arrays]), arrays[0])


def partial_derivative(function: Function, position: int) -> Function:
    """The derivative of a function by one argument, in forward mode."""

    def slope(*given: Array) -> Array:
        varied = lambda value: function(*given[:position], value, *given[position + 1 :])
        return jvp(varied, (given[position],), (constant(1, given[position]),))[1]

    return slope


def chain_rule(tangents: Sequence[Array | None], slope: Callable[[int], Array | None]) -> Array:
    """The sum of `tangents[i] * slope(i)`. A tangent or a slope that is None is zero."""
    slopes = [(t, slope(position)) for position, t in enumerate(tangents) if t is not None]
    return functools.reduce(add, [mul_no_nan(t, s) for t, s in slopes if s is not None])


def _reference(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where((x == 0) | (np.isinf(x) & (y == 0)), x.dtype.type(0), x * y)


def _lowering(platform: str, x: Array, y: Array) -> Array:
    # Two selects, so that a literal zero folds and `y` is not computed at all.
    return select(x == 0, like(0, x), select((abs(x) == math.inf) & (y == 0), like(0, x), x * y))


def _transpose(cotangent: Array, x: Any, y: Any) -> list[Array | None]:
    if is_linear(x) and is_linear(y):
        raise not_linear("a product of two inputs")
    return [mul_no_nan(cotangent, y), None] if is_linear(x) else [None, mul_no_nan(x, cotangent)]


def _tangent(primals: Sequence[Array], result: Array, tangents: Sequence[Array | None]) -> Array:
    return bilinear_jvp(mul_no_nan, primals, tangents, {})


mul_no_nan: Operation = elementwise(
    "mul_no_nan", lambda x, y: x, _reference, jvp=_tangent, transpose=_transpose, lowering=_lowering
)
"""`x * y` for real floats of one type, but 0 if `x` is 0, or if `x` is infinite and `y` is 0."""


def with_partials(name: str, *partials: Function | None) -> Callable[[Function], Function]:
    """Make a composite of a function of real floats of one type.

    Its derivative by operand `i` is `partials[i](*operands, result, **params)`. None stands for zero.
    """

    def tangent(primals: Sequence[Array], result: Array, tangents: Sequence[Array], **params: Any) -> Array:
        def slope(position: int) -> Array | None:
            partial = partials[position]
            return None if partial is None else partial(*primals, result, **params)

        return chain_rule(tangents, slope)

    return composite(name, tangent, "elementwise")


@with_partials("quotient", lambda x, y, z: quotient(like(1, y), y), lambda x, y, z: -quotient(z, y))
def quotient(x: Array, y: Array) -> Array:
    """`x / y`, but 0 where both are 0."""
    return select((x == 0) & (y == 0), x, x / y)


@with_partials("share", lambda x, y, z: quotient(share(y, x), x + y), lambda x, y, z: -quotient(z, x + y))
def share(x: Array, y: Array) -> Array:
    """`x / (x + y)` for positive operands. Its slope does not cancel where it is near 1."""
    return x / (x + y)


@with_partials("log_share", lambda x, y, z: quotient(share(y, x), x), lambda x, y, z: -1 / (x + y))
def log_share(x: Array, y: Array) -> Array:
    return select(y < x, -log1p(y / x), log(x) - log(x + y))
