"""Exponentials, logarithms, and trigonometric and hyperbolic functions. Integers give weak floats."""

from __future__ import annotations

from collections.abc import Callable

from tracejit.numpy.operands import ArrayLike, as_float, pair
from tracejit.primitives import elementwise
from tracejit.trace.array import Array


def float_function(name: str, function: Callable[[Array], Array], doc: str) -> Callable[[ArrayLike], Array]:
    """The public form of a function of one float array, whose result is fresh memory."""

    def apply(x: ArrayLike, /) -> Array:
        return function(as_float(name, x, True))

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    return apply


sqrt = float_function("sqrt", elementwise.sqrt, "The square root. A negative number gives NaN.")
cbrt = float_function("cbrt", elementwise.cbrt, "The cube root, which has the sign of `x`.")
exp = float_function("exp", elementwise.exp, "`e ** x`.")
exp2 = float_function("exp2", elementwise.exp2, "`2 ** x`.")
expm1 = float_function("expm1", elementwise.expm1, "`exp(x) - 1`, accurate near 0.")
log = float_function("log", elementwise.log, "The natural logarithm.")
log2 = float_function("log2", elementwise.log2, "The logarithm to base 2.")
log1p = float_function("log1p", elementwise.log1p, "`log(1 + x)`, accurate near 0.")
sin = float_function("sin", elementwise.sin, "The sine of an angle in radians.")
cos = float_function("cos", elementwise.cos, "The cosine of an angle in radians.")
tan = float_function("tan", elementwise.tan, "The tangent of an angle in radians.")
tanh = float_function("tanh", elementwise.tanh, "The hyperbolic tangent.")


def arctan2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The angle, from -pi to pi, of the point whose height is `x1` and whose horizontal position is `x2`."""
    return elementwise.atan2(*pair("arctan2", x1, x2, True))
