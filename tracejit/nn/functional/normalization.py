"""Layers that standardize their input. The result has the input's dtype, whatever the parameters have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.api.shared import Shared
from tracejit.nn.functional.validation import float_operands, in_dtype_of, parameter, require_layout
from tracejit.nn.normalization import half_deviations
from tracejit.numpy.arguments import static_int, static_shape
from tracejit.numpy.operands import ArrayLike, cast, cast_like
from tracejit.numpy.reducing.vector_norms import inverse_rms
from tracejit.primitives.elementwise import rsqrt, stop_gradient
from tracejit.primitives.higher_order.composite import composite
from tracejit.primitives.views import Axes, reshaped
from tracejit.trace.array import Array
from tracejit.trace.errors import located

Statistic = ArrayLike | Shared | None


def _mean(x: Array, axes: Axes) -> Array:
    return x.mean(axes, keepdims=True)


def _moments(x: Array, axes: Axes) -> tuple[Array, Array]:
    """The mean and the variance. Two passes keep the variance from cancelling."""
    mean = _mean(x, axes)
    return mean, x.var(axes, keepdims=True, mean=mean)


def _standardized_tangent(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], axes: Axes
) -> Array:
    # Neither mean depends on the other, so the backward pass takes both in one sweep.
    (x, eps), (dx, deps) = primals, tangents
    scale = 0.5 * inverse_rms(half_deviations(x, axes), 0.25 * eps, axes=axes)
    return scale * (dx - _mean(dx, axes) - result * (_mean(result * dx, axes) + 0.5 * scale * deps))


@composite("standardize", _standardized_tangent)
def _standardized(x: Array, eps: Array, axes: Axes) -> Array:
    deviations = half_deviations(x, axes)
    return deviations * inverse_rms(deviations, 0.25 * eps, axes=axes)


def _per_channel(name: str, role: str, given: Any, x: Array) -> Array | None:
    """A vector with an element for each channel of `x`, shaped to broadcast against it."""
    if given is None:
        return None
    values = in_dtype_of(name, given.get_value() if isinstance(given, Shared) else given, x)
    channels = x.shape[1]
    if values.shape != (channels,):
        raise located(
            ValueError, f"{name}: input has {channels} channels but {role} has shape {values.shape}."
        )
    return reshaped(values, (channels, *[1] * (x.ndim - 2)))


def _affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _update(running: Statistic, observed: Array, momentum: Any) -> None:
    if isinstance(running, Shared):
        old = running.get_value()
        mean = reshaped(_mean(observed, (0,)), old.shape)
        new = (1 - momentum) * cast_like(old, observed) + momentum * mean
        running.set_value(cast_like(new, old))


def _by_channel(
    name: str,
    input: Any,
    running: tuple[Statistic, Statistic],
    weight: Any,
    bias: Any,
    own_statistics: bool,
    momentum: Any,
    eps: Any,
    batch_axes: Axes,
) -> Array:
    (x,), kind = float_operands(name, input)
    require_layout(name, "input", x, x.ndim >= 2, "(N, C, ...)")
    roles = ("running_mean", "running_var", "weight", "bias")
    mean, variance, gain, shift = (
        _per_channel(name, *pair, x) for pair in zip(roles, (*running, weight, bias))
    )
    if (mean is None) != (variance is None):
        raise located(ValueError, f"{name}: expected both running_mean and running_var, or neither.")
    if not own_statistics:
        if mean is None or variance is None:
            switch = "training" if batch_axes else "use_input_stats"
            raise located(ValueError, f"{name}: {switch}=False needs running_mean and running_var.")
        scale = _affine(rsqrt(variance + in_dtype_of(name, eps, x)), gain, None)
        return cast(x * scale + _affine(-mean, scale, shift), *kind)
    axes = (*batch_axes, *range(2, x.ndim))
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 1:
        problem = f"a variance needs more than 1 value per channel, but input has shape {x.shape}."
        raise located(ValueError, f"{name}: {problem}")
    if x.size and any(isinstance(statistic, Shared) for statistic in running):
        if momentum is None:
            problem = "expected a number as momentum. For a cumulative average, pass 1 / steps."
            raise located(TypeError, f"{name}: {problem}")
        mean, variance = _moments(stop_gradient(x), axes)
        _update(running[0], mean, momentum)
        _update(running[1], variance * (count / (count - 1)), momentum)
    return cast(_affine(_standardized(x, in_dtype_of(name, eps, x), axes=axes), gain, shift), *kind)


def batch_norm(
    input: ArrayLike,
    running_mean: Statistic,
    running_var: Statistic,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Standardize each channel of (N, C, ...): in training by the batch's statistics, else by running ones.

    In training, a running statistic that is a `tracejit.shared` variable moves by `momentum` toward the
    batch's mean or unbiased variance. A plain array is only read.
    """
    running = (running_mean, running_var)
    return _by_channel("batch_norm", input, running, weight, bias, training, momentum, eps, (0,))


def instance_norm(
    input: ArrayLike,
    running_mean: Statistic = None,
    running_var: Statistic = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    """`batch_norm` with statistics for each sample. Shared running statistics follow their average."""
    running = (running_mean, running_var)
    return _by_channel("instance_norm", input, running, weight, bias, use_input_stats, momentum, eps, ())


def group_norm(
    input: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Array:
    """Standardize each group of neighbouring channels in each sample of (N, C, ...)."""
    name = "group_norm"
    (x,), kind = float_operands(name, input)
    require_layout(name, "input", x, x.ndim >= 2, "(N, C, ...)")
    groups, channels = static_int(name, num_groups, "num_groups"), x.shape[1]
    if groups < 1 or channels % groups:
        raise located(ValueError, f"{name}: cannot divide {channels} channels into {groups} equal groups.")
    grouped = reshaped(x, (x.shape[0], groups, channels // groups, math.prod(x.shape[2:])))
    result = reshaped(_standardized(grouped, in_dtype_of(name, eps, x), axes=(2, 3)), x.shape)
    gain, shift = _per_channel(name, "weight", weight, x), _per_channel(name, "bias", bias, x)
    return cast(_affine(result, gain, shift), *kind)


def _last_axes(name: str, x: Array, normalized_shape: Any) -> Axes:
    shape = static_shape(name, normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise located(
            ValueError, f"{name}: expected normalized_shape {shape} to be the last axes of input {x.shape}."
        )
    return tuple(range(x.ndim - len(shape), x.ndim))


def _per_element(name: str, role: str, given: Any, x: Array, axes: Axes) -> Array | None:
    return None if given is None else parameter(name, role, given, x.shape[axes[0] :], x)


def layer_norm(
    input: ArrayLike,
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Array:
    """Standardize over the last axes, whose sizes are `normalized_shape`, then scale and shift."""
    name = "layer_norm"
    (x,), kind = float_operands(name, input)
    axes = _last_axes(name, x, normalized_shape)
    gain, shift = _per_element(name, "weight", weight, x, axes), _per_element(name, "bias", bias, x, axes)
    return cast(_affine(_standardized(x, in_dtype_of(name, eps, x), axes=axes), gain, shift), *kind)


def rms_norm(
    input: ArrayLike,
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    eps: float | None = None,
) -> Array:
    """Divide by the root mean square over the last axes. `eps` defaults to that of float32 or float64."""
    name = "rms_norm"
    (x,), kind = float_operands(name, input)
    axes = _last_axes(name, x, normalized_shape)
    scale = inverse_rms(x, in_dtype_of(name, np.finfo(x.dtype).eps if eps is None else eps, x), axes=axes)
    return cast(_affine(x * scale, _per_element(name, "weight", weight, x, axes), None), *kind)
