"""Norms and mean squares along axes, with no overflow or underflow on the way to a result that is in range.

Operands have single or double precision, and may be complex.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tracejit.numpy.elementwise.complex_numbers import imag, real
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import cast, constant, real_dtype
from tracejit.numpy.reducing.reductions import kept_shape, reduce, reduce_converted
from tracejit.primitives.elementwise import exp2, floor, log2, rsqrt, select, sqrt, stop_gradient
from tracejit.primitives.higher_order.composite import composite
from tracejit.primitives.reductions import spread
from tracejit.primitives.views import Axes, reshaped
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import is_plain
from tracejit.trace.dtypes import COMPLEX, FLOAT32, FLOAT64
from tracejit.trace.sizes import hint
from tracejit.trace.tracing.tracer import current_trace

_RESCALING = 2.0**600
"""If the square of a float64 overflows or underflows, scaling by this or its inverse brings it in range."""
_SHORT = 4
"""Up to this many elements stay in registers, where summing twice costs less than working in float64."""
_SMALLEST_SAFE_SUM = 2.0**-900
"""The squares that underflow are a negligible part of a float64 sum above this."""


def _parts(x: Array) -> list[Array]:
    return [real(x), imag(x)] if x.dtype in COMPLEX else [x]


def _sum_of_squares(x: Array, axes: Axes, factor: float = 1.0) -> Array:
    """The sum of the squares of `factor * x`, in float64."""

    def squares(block: Array) -> Array:
        wide = [cast(part, FLOAT64) for part in _parts(block)]
        first, *others = (part * part for part in (wide if factor == 1 else [y * factor for y in wide]))
        return sum(others, first)

    return reduce_converted("norm", "add", squares, x, axes)


def runs_on_numpy(x: Array) -> bool:
    """Whether this is an eager call on the CPU, where reading a value costs almost nothing."""
    return current_trace.get() is None and is_plain([x])


def _plain_mean_square(x: Array, axes: Axes, count: float) -> Array | None:
    """The fast path of an eager call: the plain formula, or None if that overflowed or underflowed."""
    if not runs_on_numpy(x):
        return None
    result = _inner_product(_parts(x), x, axes) / count
    values, info = result.to_numpy(), np.finfo(x.dtype)
    return result if ((values >= info.tiny / info.eps) & (values <= info.max)).all() else None


def _short_mean_square(x: Array, axes: Axes, count: float) -> tuple[Array, Array]:
    """`_scaled_mean_square` in two sums: the first shows what scale the second needs."""
    # With three quarters of the exponent's range as threshold and as factor, every scaled sum is normal.
    parts, step = _parts(x), 2.0 ** (np.finfo(x.dtype).maxexp * 3 // 4)
    rough = _inner_product(parts, x, axes)

    def by_size(huge: float, tiny: float) -> Array:
        moderate = select(rough < 1 / step, constant(tiny, rough), constant(1, rough))
        return select(rough > step, constant(huge, rough), moderate)

    factor = spread(by_size(1 / step, step), x.shape, axes)
    first, *others = (y * y for y in (part * factor for part in parts))
    return reduce("norm", "add", sum(others, first), axes) / count, by_size(step, 1 / step)


def _scaled_mean_square(x: Array, axes: Axes, count: float) -> tuple[Array, Array | float]:
    """The mean square of `x / scale`, and that scale.

    Squares of float32 fit float64. Those of float64 are summed at three scales at once (Blue, 1978).
    """
    if (plain := _plain_mean_square(x, axes, count)) is not None:
        return plain, 1
    if hint(math.prod(x.shape[axis] for axis in axes)) <= _SHORT:
        return _short_mean_square(x, axes, count)
    total = _sum_of_squares(x, axes)
    if real_dtype(x.dtype) == FLOAT32:
        return total / count, 1
    scale = constant(1, total)
    for needed, factor in ((total == math.inf, 1 / _RESCALING), (total < _SMALLEST_SAFE_SUM, _RESCALING)):
        total = select(needed, _sum_of_squares(x, axes, factor), total)
        scale = select(needed, constant(1 / factor, scale), scale)
    return total / count, scale


def _times(x: Array, scale: Array | float) -> Array:
    return x * scale if isinstance(scale, Array) else x


def _inner_product(x: Sequence[Array], y: Array, axes: Axes) -> Array:
    first, *others = (a * b for a, b in zip(x, _parts(y)))
    return reduce("norm", "add", sum(others, first), axes)


def _mean_square_jvp(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], axes: Axes, count: float
) -> Array:
    return _inner_product(_parts(primals[0]), tangents[0], axes) / (count / 2)


@composite("mean_square", _mean_square_jvp)
def mean_square(x: Array, axes: Axes, count: float) -> Array:
    """`sum(abs(x)**2) / count`."""
    square, scale = _scaled_mean_square(x, axes, count)
    return cast(_times(_times(square, scale), scale), real_dtype(x.dtype))


def _root_mean_square_jvp(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], axes: Axes, count: float
) -> Array:
    # Dividing by inf makes every derivative 0 at a zero vector, with no work for each element.
    divisor = spread(select(result == 0, constant(math.inf, result), result), primals[0].shape, axes)
    return _inner_product([part / divisor for part in _parts(primals[0])], tangents[0], axes) / count


@composite("norm", _root_mean_square_jvp)
def root_mean_square(x: Array, axes: Axes, count: float) -> Array:
    """`sqrt(sum(abs(x)**2) / count)`. Like `abs`, it has the derivative 0 at zero."""
    square, scale = _scaled_mean_square(x, axes, count)
    return cast(_times(sqrt(square), scale), real_dtype(x.dtype))


def _normalizer_jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array], axes: Axes) -> Array:
    # Multiply by `result` one factor at a time, since even its square may be out of range.
    (x, _), (dx, deps) = primals, tangents
    change = (x * result * dx).mean(axes, keepdims=True) + 0.5 * deps * result
    return change * result * -result


@composite("normalizer", _normalizer_jvp)
def inverse_rms(x: Array, eps: Array, axes: Axes) -> Array:
    """`rsqrt(mean(x**2) + eps)` for a real `x`, with the axes kept."""
    square, scale = _scaled_mean_square(x, axes, math.prod(x.shape[axis] for axis in axes))
    square, eps = reshaped(square, kept_shape(x.shape, axes)), cast(eps, square.dtype)
    if not isinstance(scale, Array):
        return cast(rsqrt(square + eps), x.dtype)
    scale = reshaped(scale, square.shape)
    scaled = square + eps / scale / scale
    # Where the scaled `eps` overflows, the squares are negligible next to it.
    overflows = (scaled == math.inf) & (scale < 1)
    return where(overflows, rsqrt(eps), rsqrt(scaled) / scale)


def _usable_as_divisor(size: Array) -> Array:
    return select((size > 0) & (size < math.inf), size, constant(1, size))


def inverse_scale(size: Array) -> Array:
    """A constant power of two that brings a magnitude near 1, or 1 if that is zero or not finite."""
    limit = np.finfo(size.dtype).maxexp - 2
    return exp2(-floor(log2(_usable_as_divisor(stop_gradient(size)))).clip(-limit, limit))


def p_norm(x: Array, order: float, axes: Axes) -> Array:
    """The norm of any order, along axes in increasing order. Zero elements have the derivative 0."""
    if order == 2:
        return root_mean_square(x, axes=axes, count=1)
    size = abs(x)
    if order in (0, 1):
        return (size if order else cast(x != 0, size.dtype)).sum(axes)
    if math.isinf(order):
        return size.max(axes, initial=0) if order > 0 else size.min(axes)
    extreme = reduce("norm", "max" if order > 0 else "min", size, axes)
    # The largest power is then 1. A norm is homogeneous, so the scale needs no derivative.
    scale, at_zero = _usable_as_divisor(stop_gradient(extreme)), 0 if order > 0 else math.inf
    ratios = size / spread(scale, x.shape, axes)
    zero = ratios == 0
    powers = select(zero, constant(at_zero, size), select(zero, constant(1, size), ratios) ** order)
    total = powers.sum(axes)
    return select(total == 0, constant(at_zero, total), total ** (1 / order) * scale)
