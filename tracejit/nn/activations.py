"""Element-wise activation functions, and `one_hot`. Half precision is computed in float32."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

from tracejit.numpy.arguments import one_axis, static_shape
from tracejit.numpy.conversion import chosen_dtype
from tracejit.numpy.elementwise.arithmetic import clip, maximum
from tracejit.numpy.elementwise.elementary import LOG_2, Unary, with_derivative
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import as_index
from tracejit.numpy.indexing.selection import index_operand
from tracejit.numpy.manipulation.joining import split
from tracejit.numpy.operands import ArrayLike, as_float, broadcast_in_dim, cast, cast_like, constant, widened
from tracejit.primitives import views
from tracejit.primitives.elementwise import (
    erfc,
    exp,
    expm1,
    log,
    log1p,
    logistic,
    sech_squared,
    select,
    sign,
    sqrt,
    tanh,
)
from tracejit.primitives.higher_order.composite import composite
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located

Options = ParamSpec("Options")

# The constants at which SELU keeps a mean of 0 and a variance of 1.
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
"""The slope at 0 of the argument of `logistic`, in the approximation of GELU by `tanh`."""
_SATURATED = 1000
"""Beyond this, every gate is exactly 0 or 1 in float64."""


def _activation(function: Callable[Concatenate[Array, Options], Array]) -> Callable[..., Array]:
    """Let a function of one float32 or float64 Array take any operand."""

    @functools.wraps(function)
    def apply(x: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        x = as_float(function.__name__, x, borrow=True)
        result = function(widened(x), *args, **kwargs)
        return cast_like(result, x) if x.dtype in dtypes.HALF and result.dtype == dtypes.FLOAT32 else result

    return apply


def _clipped_tangent(
    primals: Sequence[Array],
    result: Array,
    tangents: Sequence[Array],
    bottom: float = 0,
    top: float | None = None,
) -> Array:
    # Test the result and not the operand, since the backward pass usually keeps the result anyway.
    inside = result > bottom if top is None else (result > bottom) & (result < top)
    return select(inside, tangents[0], constant(0, result))


@composite("relu", _clipped_tangent)
def _relu(x: Array, bottom: float = 0, top: float | None = None) -> Array:
    return clip(x, bottom, top)


def relu(x: ArrayLike) -> Array:
    """`max(x, 0)`. Its slope at 0 is 0."""
    x = to_array(x, "relu", borrow=True)
    return _relu(x) if x.dtype in dtypes.FLOATING else maximum(x, 0)


def relu6(x: ArrayLike) -> Array:
    """`x` limited to the range from 0 to 6. Its slope at both ends is 0."""
    return _relu(as_float("relu6", x, borrow=True), top=6)


def identity(x: ArrayLike) -> Array:
    """`x` itself."""
    return to_array(x, "identity")


def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""
    return logistic(as_float("sigmoid", x, borrow=True))


@with_derivative("softplus", lambda x, y: logistic(x))
def _softplus(x: Array) -> Array:
    return maximum(x, 0) + log1p(exp(-abs(x)))


def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`, with no overflow on the way."""
    return _softplus(as_float("softplus", x, borrow=True))


def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`, which stays finite for very negative `x`."""
    return -_softplus(-as_float("log_sigmoid", x, borrow=True))


@with_derivative("log1mexp", lambda x, y: exp(-x) / -expm1(-x))
def _log1mexp(x: Array) -> Array:
    return select(x < LOG_2, log(-expm1(-x)), log1p(-exp(-x)))


def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(-x))`, accurate for small and for large `x`."""
    return _log1mexp(as_float("log1mexp", x, borrow=True))


def _gated(x: Array, gate: Array) -> Array:
    """`x * gate`, for a gate that falls to 0 as `x` falls. The result is 0 at -inf too, and not NaN."""
    return select(x < -_SATURATED, constant(-_SATURATED, x), x) * gate  # one instruction fewer than `maximum`


def _gated_slope(gate: Array, rate: Array, factor: Array) -> Array:
    """The derivative of `x * gate`, given `x * gate' = factor * rate`.

    A zero rate wins over an infinite factor.
    """
    return select(rate == 0, gate, gate + factor * rate)


def _logistic_gate_slope(x: Array, argument: Unary, factor: Unary) -> Array:
    """The derivative of `x * logistic(argument(x))`, for an odd `argument` with `factor = x * argument'(x)`.

    The derivatives at x and -x add up to 1. For negative x the gate is small and `gate - gate * gate` does
    not cancel, so a backward pass needs only x and one exponential.
    """
    left = maximum(select(x < 0, x, -x), -_SATURATED)
    gate = logistic(argument(left))
    slope = gate + factor(left) * (gate - gate * gate)
    return select(x < 0, slope, 1 - slope)


def _cubic(x: Array, factor: int = 1) -> Array:
    return x * (_GELU_SLOPE + factor * _GELU_SLOPE * 0.044715 * (x * x))


@with_derivative("gelu", lambda x, y: _logistic_gate_slope(x, _cubic, lambda x: _cubic(x, 3)))
def _tanh_gelu(x: Array) -> Array:
    # (1 + tanh(u)) / 2 is logistic(2u), which does not cancel for negative u.
    return _gated(x, logistic(_cubic(x)))


def _normal_distribution(x: Array) -> Array:
    return 0.5 * erfc(x * -math.sqrt(0.5))


def _gelu_slope(x: Array, y: Array) -> Array:
    return _gated_slope(_normal_distribution(x), exp(-0.5 * x * x), x * math.tau**-0.5)


@with_derivative("gelu", _gelu_slope)
def _gelu(x: Array) -> Array:
    return _gated(x, _normal_distribution(x))


def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """`x` times the normal distribution function of `x`, or its usual approximation by `tanh`."""
    return (_tanh_gelu if approximate else _gelu)(as_float("gelu", x, borrow=True))


@with_derivative("silu", lambda x, y: _logistic_gate_slope(x, lambda x: x, lambda x: x))
def _silu(x: Array) -> Array:
    return _gated(x, logistic(x))


def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`, also called swish."""
    x = as_float("silu", x, borrow=True)
    return x * logistic(x) if x.dtype in dtypes.COMPLEX else _silu(x)


def _mish_slope(x: Array, y: Array) -> Array:
    soft = _softplus(x)
    return _gated_slope(tanh(soft), logistic(x) * sech_squared(soft), x)


@with_derivative("mish", _mish_slope)
def _mish(x: Array) -> Array:
    return _gated(x, tanh(_softplus(x)))


def mish(x: ArrayLike) -> Array:
    """`x * tanh(softplus(x))`."""
    return _mish(as_float("mish", x, borrow=True))


@_activation
def elu(x: Array, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return where(x > 0, x, alpha * expm1(x))


@_activation
def celu(x: Array, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    return where(x > 0, x, alpha * expm1(x / alpha))


@_activation
def selu(x: Array) -> Array:
    """The multiple of `elu` that keeps standardized inputs standardized."""
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


@_activation
def leaky_relu(x: Array, negative_slope: ArrayLike = 0.01) -> Array:
    """`x` where it is not negative, and `negative_slope * x` elsewhere."""
    return where(x >= 0, x, negative_slope * x)


@_activation
def hard_tanh(x: Array) -> Array:
    """`x` limited to the range from -1 to 1. Its slope at both ends is 1."""
    return where(x > 1, 1, where(x < -1, -1, x))


@_activation
def hard_sigmoid(x: Array) -> Array:
    """A straight line from 0 at -3 to 1 at 3, and constant beyond."""
    return (_relu(x, bottom=-3, top=3) + 3) / 6


@_activation
def hard_silu(x: Array) -> Array:
    """`x * hard_sigmoid(x)`, also called hard swish."""
    return _gated(x, hard_sigmoid(x))


@with_derivative("soft_sign", lambda x, y: (1 / (1 + abs(x))) ** 2)
def _soft_sign(x: Array) -> Array:
    return select(abs(x) == math.inf, sign(x), x / (1 + abs(x)))


def soft_sign(x: ArrayLike) -> Array:
    """`x / (1 + |x|)`."""
    x = as_float("soft_sign", x, borrow=True)
    return x / (1 + abs(x)) if x.dtype in dtypes.COMPLEX else _soft_sign(x)


@_activation
def sparse_plus(x: Array) -> Array:
    """0 up to -1, `x` from 1, and the parabola `(x + 1)**2 / 4` between."""
    return where(x <= -1, 0, where(x >= 1, x, 0.25 * (x + 1) ** 2))


@_activation
def sparse_sigmoid(x: Array) -> Array:
    """A straight line from 0 at -1 to 1 at 1, and constant beyond."""
    return 0.5 * (clip(x, -1, 1) + 1)


@_activation
def squareplus(x: Array, b: ArrayLike = 4) -> Array:
    """`(x + sqrt(x**2 + b)) / 2`, in a form that does not cancel for negative `x`."""
    size = select(x < 0, -x, x)
    middle = where(x * x + b == x * x, size, 0.5 * (sqrt(x * x + b) + size))
    excess = 0.25 * (b / where(middle == 0, 1, middle))
    return where(x < 0, excess, x + excess)


@_activation
def glu(x: Array, axis: int = -1) -> Array:
    """The first half of an axis times the sigmoid of the second half."""
    if x.shape[one_axis("glu", axis, x.ndim)] % 2:
        raise located(ValueError, f"glu: expected an axis of even size, but got axis {axis} of {x.shape}.")
    value, gate = split(x, 2, axis)
    return value * logistic(gate)


def one_hot(x: Any, num_classes: int, *, dtype: Any = None, axis: int = -1) -> Array:
    """Add an axis of classes, with a 1 at each label. A label outside the classes gives all zeros."""
    labels = index_operand("one_hot", x)
    axis = one_axis("one_hot", axis, labels.ndim + 1)
    shape = static_shape("one_hot", (*labels.shape[:axis], num_classes, *labels.shape[axis:]))
    labels = broadcast_in_dim(as_index(labels), shape, views.other_axes(len(shape), [axis]))
    return cast(labels == views.iota(shape=shape, axis=axis), chosen_dtype("one_hot", dtype))
