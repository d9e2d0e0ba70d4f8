"""Means, variances and covariances. Half precision is computed in float32, and integers as weak floats.

Unlike NumPy's, those that ignore NaN do not warn when every element is NaN.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.numpy import blocks
from tracejit.numpy.arguments import Axis, several_axes, sorted_axes
from tracejit.numpy.creation.matrices import diagonal
from tracejit.numpy.elementwise import logic
from tracejit.numpy.elementwise.arithmetic import clip, maximum
from tracejit.numpy.elementwise.complex_numbers import on_parts
from tracejit.numpy.manipulation.joining import vstack
from tracejit.numpy.manipulation.shapes import atleast_2d, squeeze
from tracejit.numpy.operands import (
    ArrayLike,
    Kind,
    as_float,
    broadcast_in_dim,
    cast,
    cast_like,
    cast_with_warning,
    common_kind,
    conform,
    constant,
    permuted,
    promoted,
    real_dtype,
    widened_floats,
)
from tracejit.numpy.reducing.reductions import (
    kept_shape,
    mask_for,
    operand_and_axes,
    reduce,
    reduce_converted,
)
from tracejit.numpy.reducing.vector_norms import inverse_scale, mean_square, root_mean_square
from tracejit.primitives import elementwise
from tracejit.primitives.views import Axes, inverse_permutation, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.boundary import follows_jax
from tracejit.trace.errors import located
from tracejit.trace.sizes import is_dynamic
from tracejit.trace.tracing.tracer import full


def _in_working_dtype(name: str, x: Array, dtype: Any) -> tuple[Array, Kind]:
    """`x` in the float dtype to compute in, and the kind of the result."""
    kind = common_kind(name, (x,), floating=True) if dtype is None else (dtypes.canonical(dtype, name), False)
    if x.dtype in dtypes.COMPLEX and kind[0] not in dtypes.COMPLEX:
        raise located(TypeError, f"{name}: expected a complex dtype= for {x.type}, but got {kind[0]}.")
    if kind[0] in dtypes.HALF:
        return cast(x, dtypes.FLOAT32), kind
    return as_float(name, cast(x, *kind)), kind


def _count(name: str, x: Array, axes: Axes, keepdims: bool, where: Any) -> Any:
    if where is None:
        return math.prod(x.shape[axis] for axis in axes)
    return reduce(name, "add", cast_like(mask_for(name, where, x), x.real), axes, keepdims)


def _mean(name: str, x: Array, axes: Axes, keepdims: bool, where: Any) -> Array:
    return reduce(name, "add", x, axes, keepdims, None, where) / _count(name, x, axes, keepdims, where)


def _is_huge_and_narrow(x: Array, axes: Axes, where: Any) -> bool:
    """Whether an eager operand should be converted to floats a block at a time."""
    return blocks.wants_blocks(x.size) and x.dtype in dtypes.BITWISE and bool(axes) and where is None


def _squares_by_blocks(name: str, x: Array, axes: Axes, dtype: Any) -> tuple[Array, Kind]:
    """The sums of squared distances from the mean, with `axes` kept."""
    model, kind = _in_working_dtype(name, full(0, (), x.dtype, x.weakness), dtype)
    total = reduce_converted(name, "add", lambda part: cast_like(part, model), x, axes, keepdims=True)
    centre = conform(
        name, total / _count(name, x, axes, keepdims=True, where=None), (model.dtype, model.weakness), x.shape
    )

    def of_block(part: Array, middle: Array) -> Array:
        deviation = _in_working_dtype(name, part, dtype)[0] - middle
        return reduce(name, "add", (deviation * deviation.conj()).real, axes, keepdims=True)

    return blocks.reduced_by_blocks(of_block, elementwise.add, [x, centre], axes), kind


def mean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """The mean along axes, by default all. That of no elements is NaN, with no warning."""
    x, axes = operand_and_axes("mean", a, axis, out)
    if x.dtype in dtypes.COMPLEX and dtype is not None and dtypes.canonical(dtype, "mean") in dtypes.NUMBER:
        x = cast_with_warning("mean", x, real_dtype(x.dtype))
    if _is_huge_and_narrow(x, axes, where):
        total = reduce_converted(
            "mean", "add", lambda x: _in_working_dtype("mean", x, dtype)[0], x, axes, keepdims
        )
        kind = _in_working_dtype("mean", full(0, (), x.dtype, x.weakness), dtype)[1]
        return cast(total / _count("mean", x, axes, keepdims, None), *kind)
    x, kind = _in_working_dtype("mean", x, dtype)
    return cast(_mean("mean", x, axes, keepdims, where), *kind)


def _variance(
    name: str,
    a: Any,
    axis: Axis,
    dtype: Any,
    out: Any,
    ddof: Any,
    keepdims: bool,
    where: Any,
    centre: Any,
    correction: Any,
    root: bool,
) -> Array:
    """The variance, or its square root."""
    if correction is not None and not (isinstance(ddof, int) and ddof == 0):
        raise located(ValueError, f"{name}: expected ddof or correction, which mean the same, but got both.")
    x, axes = operand_and_axes(name, a, axis, out)
    kind = common_kind(name, (x,), floating=True) if dtype is None else (dtypes.canonical(dtype, name), False)
    if kind[0] not in dtypes.INEXACT:
        raise located(TypeError, f"{name}: expected a float as dtype=, but got {kind[0]}.")
    correction_count = ddof if correction is None else correction
    if centre is None and _is_huge_and_narrow(x, axes, where) and not isinstance(correction_count, Array):
        total, kind = _squares_by_blocks(name, x, axes, dtype)
        degrees = _count(name, x, axes, keepdims, None) - correction_count
        variance = reduce(name, "add", total, axes, keepdims) / max(degrees, 0)
        return cast(elementwise.sqrt(variance) if root else variance, *kind)
    if x.dtype in dtypes.COMPLEX:
        x = cast(x, dtypes.WHOLE.get(kind[0], x.dtype), kind[1])
        kind = (dtypes.PART[x.dtype], kind[1]) if dtype is None else kind
    else:
        x, kind = _in_working_dtype(name, x, dtype)
    centre = _mean(name, x, axes, keepdims=True, where=where) if centre is None else centre
    deviation = x - conform(name, centre, (x.dtype, x.weakness), x.shape)
    if where is not None:
        deviation = elementwise.select(mask_for(name, where, x), deviation, constant(0, deviation))
    degrees = _count(name, x, axes, keepdims, where) - correction_count
    fixed = not isinstance(degrees, Array) and degrees > 0
    count = degrees if fixed else max(_count(name, x, axes, keepdims, None), 1)
    count = count if is_dynamic(count) else float(count)
    result = (root_mean_square if root else mean_square)(deviation, axes=axes, count=count)
    result = reshaped(result, kept_shape(x.shape, axes)) if keepdims else result
    if not fixed:
        factor = count / maximum(degrees, 0)
        if follows_jax():  # where NumPy has infinity
            factor = logic.where(factor == np.inf, np.nan, factor)
        result = result * (elementwise.sqrt(factor) if root else factor)
    return cast(result, *kind)


def var(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> Array:
    """The variance: the sum of squared deviations from the mean, divided by the count minus `ddof`."""
    return _variance("var", a, axis, dtype, out, ddof, keepdims, where, mean, correction, root=False)


def std(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> Array:
    """The square root of `var`, even where that overflows. Its derivative at equal elements is 0."""
    return _variance("std", a, axis, dtype, out, ddof, keepdims, where, mean, correction, root=True)


def _scaled_near_one(x: Array, axes: Axes) -> Array:
    """`x`, scaled exactly so that its largest magnitude along the axes is about 1."""
    return x * inverse_scale(abs(x).max(axes, keepdims=True, initial=0))


def _scaled_weights(weights: Array, axes: Axes) -> Array:
    """Weights scaled exactly to a total magnitude from 1/4 to 1, so that a weighted sum is in range."""
    weights = _scaled_near_one(weights, axes)
    return weights * (inverse_scale(abs(weights).sum(axes, keepdims=True)) * 0.5)


def broadcast_weights(name: str, w: Array, x: Array, axis: Axis) -> Array:
    """Weights with the shape of `x`, from ones that have that shape or the sizes of the reduced axes."""
    axes = several_axes(name, axis, x.ndim)
    if w.shape == x.shape:
        return w
    if w.shape != tuple(x.shape[n] for n in axes):
        raise located(
            ValueError, f"{name}: expected weights shaped like {x.type} or its axes {axis}, but got {w.type}."
        )
    return broadcast_in_dim(permuted(w, inverse_permutation(axes)), x.shape, sorted(axes))


def average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    """A weighted mean, and the sum of the weights too if `returned`.

    The weights have the shape of `a`, or the sizes of the axes that are averaged.
    """
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        x, axes = operand_and_axes("average", a, axis)
        count = _count("average", x, axes, keepdims=False, where=None)
        return (result, constant(count, result)) if returned else result
    (x, w), kind = widened_floats("average", a, weights)
    axes, w = sorted_axes("average", axis, x), broadcast_weights("average", w, x, axis)
    shares = _scaled_weights(w, axes)
    total, weighted = (reduce("average", "add", v, axes, keepdims) for v in (shares, x * shares))
    result = cast(weighted / total, *kind)
    return (result, cast(reduce("average", "add", w, axes, keepdims), *kind)) if returned else result


def _variables(name: str, m: Any, y: Any, rowvar: bool, dtype: Any) -> tuple[Array, Kind]:
    """The data of `cov` and `corrcoef` with a variable in each row, and the kind of the result."""
    if dtype is not None and dtypes.canonical(dtype, name) not in dtypes.INEXACT:
        raise located(TypeError, f"{name}: expected a float as dtype=, but got {dtypes.canonical(dtype)}.")
    parts = promoted(name, *([m] if y is None else [m, y]))
    if any(x.ndim > 2 for x in parts):
        raise located(ValueError, f"{name}: expected vectors or matrices, but got {[x.type for x in parts]}.")
    return _in_working_dtype(
        name, vstack([x.T if x.ndim == 2 and not rowvar else atleast_2d(x) for x in parts]), dtype
    )


def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: Any = None,
) -> Array:
    """The covariance matrix of variables that are rows, or columns if not `rowvar`.

    `fweights` count repeats of each observation, and `aweights` say how much each is trusted.
    """
    x, kind = _variables("cov", m, y, rowvar, dtype)
    ddof = int(not bias) if ddof is None else ddof
    repeats, trust = (
        conform("cov", 1 if w is None else w, (real_dtype(x.dtype), x.weakness), x.shape[1:])
        for w in (fweights, aweights)
    )
    trust = trust if aweights is None else _scaled_near_one(trust, (0,))
    weights = repeats * trust
    total = weights.sum()
    # Scaled weights keep each sum from passing through values far above its result.
    scale = inverse_scale(total) * 0.5
    shares = weights * scale
    centred = x - (x * shares).sum(1, keepdims=True) / (total * scale)
    freedom = maximum(total - ddof * (weights * trust).sum() / total, 0)
    return cast(squeeze((centred * shares) @ centred.T.conj() / (freedom * scale)), *kind)


def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: Any = None) -> Array:
    """The matrix of Pearson's correlation coefficients. The arguments are those of `cov`."""
    variables, kind = _variables("corrcoef", x, y, rowvar, dtype)
    covariance = atleast_2d(cov(_scaled_near_one(variables, (1,))))
    spread = elementwise.sqrt(diagonal(covariance).real)
    return cast(
        squeeze(on_parts(lambda part: clip(part / spread[:, None] / spread, -1, 1), covariance)), *kind
    )


def _not_nan(a: Any, where: Any) -> Array:
    present = ~logic.isnan(a)
    return present if where is None else present & where


def nanmean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """The mean of the elements that are not NaN."""
    return mean(a, axis, dtype, out, keepdims, where=_not_nan(a, where))


def nanvar(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Array:
    """The variance of the elements that are not NaN. It is NaN unless there are more than `ddof`."""
    counted = _not_nan(a, where)
    variance = var(a, axis, dtype, out, ddof, keepdims, where=counted, mean=mean)
    return logic.where(counted.sum(axis, keepdims=keepdims) > ddof, variance, np.nan)


def nanstd(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Array:
    """The square root of `nanvar`."""
    counted = _not_nan(a, where)
    deviation = std(a, axis, dtype, out, ddof, keepdims, where=counted, mean=mean)
    return logic.where(counted.sum(axis, keepdims=keepdims) > ddof, deviation, np.nan)
