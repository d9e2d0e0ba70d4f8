"""Activations with PyTorch's options, and with its slopes at their corners."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tracejit.nn import activations
from tracejit.nn.functional.validation import (
    float_operands,
    in_dtype_of,
    indices,
    require,
    require_classes,
    require_key,
)
from tracejit.numpy.arguments import one_axis, require_choice, static_int
from tracejit.numpy.conversion import asarray
from tracejit.numpy.elementwise import elementary
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import ArrayLike, broadcast_in_dim, cast, cast_like, promoted
from tracejit.primitives.elementwise import expm1, require_dtype, stop_gradient
from tracejit.primitives.views import reshaped
from tracejit.random.continuous import gumbel_noise
from tracejit.random.uniforms import unit_uniform
from tracejit.scipy.special import log_sum_exp
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located


def relu(input: ArrayLike, inplace: bool = False) -> Array:
    """`max(input, 0)`. Its slope at 0 is 0."""
    return activations.relu(input)


def _between(name: str, input: Any, low: Any, high: Any) -> Array:
    x, bottom, top = promoted(name, input, low, high, borrow=True)
    require_dtype(name, x.type, dtypes.ORDERED)
    return where(x <= bottom, bottom, where(x >= top, top, x))


def hardtanh(input: ArrayLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Array:
    """`input` limited to a range. Its slope at both ends is 0. Integers stay so between whole limits."""
    require(min_val <= max_val, min_val, "hardtanh: expected min_val to be at most max_val, but got {}.")
    limits = [
        int(x) if isinstance(x, float) and x.is_integer() and abs(x) < 2**53 else x
        for x in (min_val, max_val)
    ]
    is_integer = getattr(input, "dtype", None) in dtypes.INTEGER
    return _between("hardtanh", input, *(limits if is_integer else (min_val, max_val)))


def relu6(input: ArrayLike, inplace: bool = False) -> Array:
    """`hardtanh` from 0 to 6."""
    return _between("relu6", input, 0, 6)


def threshold(input: ArrayLike, threshold: float, value: float, inplace: bool = False) -> Array:
    """`input`, with `value` wherever it is at most `threshold`."""
    x, limit, replacement = promoted("threshold", input, threshold, value, borrow=True)
    require_dtype("threshold", x.type, dtypes.ORDERED)
    return where(x <= limit, replacement, x)


def hardsigmoid(input: ArrayLike, inplace: bool = False) -> Array:
    """A straight line from 0 at -3 to 1 at 3, and constant beyond."""
    (x,), kind = float_operands("hardsigmoid", input)
    return cast(activations.hard_sigmoid(x), *kind)


def hardswish(input: ArrayLike, inplace: bool = False) -> Array:
    """`input * hardsigmoid(input)`."""
    (x,), kind = float_operands("hardswish", input)
    return cast(activations.hard_silu(x), *kind)


def leaky_relu(input: ArrayLike, negative_slope: float = 0.01, inplace: bool = False) -> Array:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    (x,), kind = float_operands("leaky_relu", input)
    return cast(where(x > 0, x, x * negative_slope), *kind)


def prelu(input: ArrayLike, weight: ArrayLike) -> Array:
    """`leaky_relu` with a learned slope: one in all, or one for each channel along axis 1."""
    (x, slope), kind = float_operands("prelu", input, weight)
    channels = x.shape[1] if x.ndim > 1 else 1
    if slope.ndim > 1 or slope.size not in (1, channels):
        raise located(ValueError, f"prelu: input has {channels} channels but weight has shape {slope.shape}.")
    slope = reshaped(slope, () if slope.size == 1 else (channels, *[1] * (x.ndim - 2)))
    return cast(where(x > 0, x, x * slope), *kind)


def rrelu(
    input: ArrayLike,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
    *,
    key: Any = None,
) -> Array:
    """`leaky_relu` with a slope between two bounds: drawn for each element in training, else their mean."""
    name = "rrelu"
    (x,), kind = float_operands(name, input)
    require(lower <= upper, lower, f"{name}: expected lower to be at most upper, but got {{}}.")
    share: Any = 0.5
    if training:
        require_key(name, "drawing slopes", key)
        share = unit_uniform(name, key, x.shape, dtypes.FLOAT32).astype(x.dtype)
    return cast(where(x > 0, x, x * (lower + share * (upper - lower))), *kind)


def elu(input: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> Array:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    (x,), kind = float_operands("elu", input)
    return cast(where(x > 0, x, expm1(x) * alpha), *kind)


def celu(input: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> Array:
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    (x,), kind = float_operands("celu", input)
    require(alpha != 0, alpha, "celu: expected an alpha that is not 0, but got {}.")
    return cast(activations.celu(x, alpha), *kind)


def selu(input: ArrayLike, inplace: bool = False) -> Array:
    """The multiple of `elu` that keeps standardized inputs standardized."""
    (x,), kind = float_operands("selu", input)
    return cast(activations.selu(x), *kind)


def mish(input: ArrayLike, inplace: bool = False) -> Array:
    """`input * tanh(softplus(input))`."""
    (x,), kind = float_operands("mish", input)
    return cast(activations.mish(x), *kind)


def gelu(input: ArrayLike, approximate: str = "none") -> Array:
    """`input` times its normal distribution function. Unlike `nn.gelu`, it is exact unless told "tanh"."""
    require_choice("gelu", "approximate", approximate, ("none", "tanh"))
    return activations.gelu(input, approximate == "tanh")


def glu(input: ArrayLike, dim: int = -1) -> Array:
    """The first half of an axis times the sigmoid of the second half."""
    return activations.glu(input, dim)


def silu(input: ArrayLike, inplace: bool = False) -> Array:
    """`input * sigmoid(input)`."""
    return activations.silu(input)


def sigmoid(input: ArrayLike) -> Array:
    """`1 / (1 + exp(-input))`."""
    return activations.sigmoid(input)


def logsigmoid(input: ArrayLike) -> Array:
    """`log(sigmoid(input))`, which stays finite for very negative input."""
    return activations.log_sigmoid(input)


log_sigmoid = logsigmoid


def tanh(input: ArrayLike) -> Array:
    """The hyperbolic tangent."""
    return elementary.tanh(input)


@elementary.with_derivative("tanhshrink", lambda x, y: elementary.tanh(x) ** 2)
def _tanhshrink(x: Array) -> Array:
    # The difference cancels near 0. The series of x cosh(x) - sinh(x) has only positive terms.
    square = x * x
    series = elementary.polynomial(square, [2 * k / math.factorial(2 * k + 1) for k in range(1, 11)])
    return where(abs(x) < 1.25, series * square * x / elementary.cosh(x), x - elementary.tanh(x))


def tanhshrink(input: ArrayLike) -> Array:
    """`input - tanh(input)`."""
    (x,), kind = float_operands("tanhshrink", input)
    return cast(_tanhshrink(x), *kind)


def softsign(input: ArrayLike) -> Array:
    """`input / (1 + |input|)`."""
    (x,), kind = float_operands("softsign", input)
    return cast(activations.soft_sign(x), *kind)


def softplus(input: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input` passes the threshold."""
    (x,), kind = float_operands("softplus", input)
    scaled = x * beta
    return cast(where(scaled > threshold, x, activations.softplus(scaled) / beta), *kind)


def hardshrink(input: ArrayLike, lambd: float = 0.5) -> Array:
    """`input`, with 0 wherever it is within `lambd` of 0."""
    (x,), kind = float_operands("hardshrink", input)
    return cast(where(abs(x) <= lambd, 0, x), *kind)


def softshrink(input: ArrayLike, lambd: float = 0.5) -> Array:
    """`input` moved toward 0 by `lambd`, and no further than 0."""
    (x,), kind = float_operands("softshrink", input)
    require(lambd >= 0, lambd, "softshrink: expected lambd to be at least 0, but got {}.")
    step = in_dtype_of("softshrink", lambd, x)
    return cast(where(abs(x) <= step, 0, x - where(x > 0, step, -step)), *kind)


def _along(name: str, function: Callable[..., Array], input: Any, dim: int | None, dtype: Any) -> Array:
    (x,), kind = float_operands(name, input if dtype is None else asarray(input, dtype))
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1
    axis = one_axis(name, dim, max(x.ndim, 1))
    return cast(function(x, axis if x.ndim else ()), *kind)


def softmax(input: ArrayLike, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Array:
    """`exp(input)` scaled to sum to 1 along `dim`, after conversion to `dtype`.

    Without `dim`, that is axis 0 of an input with 1 or 3 axes, and axis 1 of any other.
    """
    return _along("softmax", log_sum_exp.softmax, input, dim, dtype)


def softmin(input: ArrayLike, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Array:
    """The `softmax` of `-input`."""
    return _along("softmin", lambda x, axis: log_sum_exp.softmax(-x, axis), input, dim, dtype)


def log_softmax(input: ArrayLike, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Array:
    """The logarithm of `softmax`, which stays finite where that rounds to 0."""
    return _along("log_softmax", log_sum_exp.log_softmax, input, dim, dtype)


def gumbel_softmax(
    logits: ArrayLike,
    tau: float = 1,
    hard: bool = False,
    eps: float = 1e-10,
    dim: int = -1,
    *,
    key: Any = None,
) -> Array:
    """A differentiable draw of a class: the `softmax` of `(logits + Gumbel noise) / tau`.

    With `hard` the result is exactly one-hot, and has the soft one's derivative. `eps` has no effect.
    """
    name = "gumbel_softmax"
    (x,), kind = float_operands(name, logits)
    axis = one_axis(name, dim, x.ndim)
    require(tau > 0, tau, f"{name}: expected tau to be positive, but got {{}}.")
    require_key(name, "drawing a class", key)
    noisy = x + cast_like(gumbel_noise(name, key, x.shape, x.dtype, None), x)
    soft = log_sum_exp.softmax(noisy / tau, axis)
    if not hard or not x.size:
        return cast(soft, *kind)
    is_drawn = broadcast_in_dim(positions(x.shape[axis]), x.shape, (axis,)) == noisy.argmax(
        axis, keepdims=True
    )
    return cast(cast_like(is_drawn, soft) + (soft - stop_gradient(soft)), *kind)


def one_hot(tensor: Any, num_classes: int = -1) -> Array:
    """Add a last axis of classes, with an int64 1 at each label. Unlike `nn.one_hot`, a bad label raises.

    By default the greatest label is the last class. Under `jit` and `vmap`, pass `num_classes`.
    """
    labels, classes = indices("one_hot", "labels", tensor), static_int("one_hot", num_classes, "num_classes")
    if classes == -1:
        if not labels.size:
            raise located(ValueError, "one_hot: there is no label to count the classes by. Pass num_classes.")
        classes = max(int(labels.concretize("one_hot() without num_classes=").max()) + 1, 1)
    if classes < 1:
        raise located(ValueError, f"one_hot: expected num_classes to be positive or -1, but got {classes}.")
    require_classes("one_hot", labels, classes)
    return activations.one_hot(labels, classes, dtype=dtypes.INT64)
