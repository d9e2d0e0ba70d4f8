"""Starting values for parameters. An initializer is a function `(key, shape, dtype=None)`.

For the same key they give JAX's numbers, as closely as the samplers do. Half precision is drawn and
scaled in float32, and rounded once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

import tracejit.numpy as tnp
from tracejit import random
from tracejit.numpy.arguments import static_shape
from tracejit.random.parameters import working_dtype
from tracejit.random.uniforms import neighbor, rounded_between
from tracejit.sharding.arrays import made_in_layout
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library, publish
from tracejit.trace.errors import located
from tracejit.trace.types import Shape

__all__ = [
    "Initializer",
    "constant",
    "delta_orthogonal",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "variance_scaling",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]


@runtime_checkable
class Initializer(Protocol):
    """The annotation for a function `init(key, shape, dtype)` that makes an array."""

    def __call__(
        self, key: Any, shape: Sequence[int], dtype: Any = ..., out_sharding: Any = ...
    ) -> Array: ...


Axes = int | Sequence[int]

_CUT = 2.0
"""Where `variance_scaling` truncates a normal distribution, in standard deviations."""
_FANS: dict[str, Callable[[int, int], float]] = {
    "fan_in": lambda inputs, outputs: inputs,
    "fan_out": lambda inputs, outputs: outputs,
    "fan_avg": lambda inputs, outputs: (inputs + outputs) / 2,
    "fan_geo_avg": lambda inputs, outputs: math.sqrt(inputs * outputs),
}


def _initializer(
    name: str,
    default: Any,
    make: Callable[[Any, Shape, np.dtype], Array],
    accepted: Any = dtypes.INEXACT,
    finish: Callable[[Array, np.dtype], Array] = lambda x, dtype: x.astype(dtype),
) -> Initializer:
    def init(key: Any, shape: Sequence[int], dtype: Any = default, out_sharding: Any = None) -> Array:
        chosen = dtypes.canonical(float if dtype is None else dtype, name)
        if chosen not in accepted:
            raise located(ValueError, f"{name}: expected a float dtype, but got {dtypes.name(chosen)}.")
        run = lambda: finish(make(key, static_shape(name, shape), chosen), chosen)
        return run() if out_sharding is None else made_in_layout(name, run, out_sharding)

    return as_library(init)


def _sampler(
    name: str, default: Any, draw: Callable[[Any, Shape, np.dtype], Array], **options: Any
) -> Initializer:
    return _initializer(
        name, default, lambda key, shape, dtype: draw(key, shape, working_dtype(dtype)), **options
    )


def constant(value: Any, dtype: Any = None) -> Initializer:
    """Fills with `value`, a number or an array that broadcasts to the shape."""
    return _initializer(
        "constant", dtype, lambda key, shape, dtype: tnp.full(shape, value, dtype), dtypes.ANY
    )


def zeros(key: Any, shape: Sequence[int], dtype: Any = None, out_sharding: Any = None) -> Array:
    """The initializer that gives zeros. The key is not used."""
    return constant(0)(key, shape, dtype, out_sharding)


def ones(key: Any, shape: Sequence[int], dtype: Any = None, out_sharding: Any = None) -> Array:
    """The initializer that gives ones. The key is not used."""
    return constant(1)(key, shape, dtype, out_sharding)


def _pair(sampler: Callable[..., Array], key: Any, shape: Shape, dtype: np.dtype) -> list[Array]:
    """Two real samples, of which a complex one is made."""
    return [sampler(part, shape, np.finfo(dtype).dtype) for part in random.split(key)]


def _unit_normal(key: Any, shape: Shape, dtype: np.dtype) -> Array:
    if dtype not in dtypes.COMPLEX:
        return random.normal(key, shape, dtype)
    real, imaginary = _pair(random.normal, key, shape, dtype)
    return (real + 1j * imaginary) / math.sqrt(2)


def _unit_uniform(key: Any, shape: Shape, dtype: np.dtype) -> Array:
    """On an interval or a disc around zero, with a variance of one."""
    if dtype not in dtypes.COMPLEX:
        return random.uniform(key, shape, dtype, -1) * math.sqrt(3)
    area, phase = _pair(random.uniform, key, shape, dtype)
    return tnp.sqrt(2 * area) * tnp.exp(2j * math.pi * phase)


def _unit_truncated_normal(key: Any, shape: Shape, dtype: np.dtype) -> Array:
    """A truncated normal sample, rescaled to a variance of one."""
    if dtype not in dtypes.COMPLEX:
        density = math.exp(-(_CUT**2) / 2) / math.sqrt(2 * math.pi)
        variance = 1 - 2 * _CUT * density / math.erf(_CUT / math.sqrt(2))
        return random.truncated_normal(key, -_CUT, _CUT, shape, dtype) / math.sqrt(variance)
    # The squared modulus of a complex normal number is exponential.
    level, phase = _pair(random.uniform, key, shape, dtype)
    modulus = tnp.sqrt(-tnp.log1p(math.expm1(-(_CUT**2)) * level))
    variance = 1 - _CUT**2 / math.expm1(_CUT**2)
    return modulus / math.sqrt(variance) * tnp.exp(2j * math.pi * phase)


_DISTRIBUTIONS = {
    "truncated_normal": _unit_truncated_normal,
    "normal": _unit_normal,
    "uniform": _unit_uniform,
}


def uniform(scale: Any = 0.01, dtype: Any = None) -> Initializer:
    """Uniform in [0, scale)."""

    def below_scale(x: Array, dtype: np.dtype) -> Array:
        rounded, end = x.astype(dtype), tnp.asarray(scale).astype(dtype)
        return tnp.where(rounded == end, neighbor(end, tnp.zeros_like(end)), rounded)

    return _sampler("uniform", dtype, lambda *args: random.uniform(*args) * scale, finish=below_scale)


def normal(stddev: Any = 0.01, dtype: Any = None) -> Initializer:
    """Normal around zero."""
    return _sampler("normal", dtype, lambda *args: _unit_normal(*args) * stddev)


def truncated_normal(
    stddev: Any = 0.01, dtype: Any = None, lower: Any = -2.0, upper: Any = 2.0
) -> Initializer:
    """A standard normal truncated to (lower, upper), times `stddev`. Its deviation is less than `stddev`."""
    make = lambda key, shape, dtype: random.truncated_normal(key, lower, upper, shape, dtype) * stddev

    def within_the_cut(x: Array, dtype: np.dtype) -> Array:
        if dtype not in dtypes.HALF:
            return x.astype(dtype)
        ends = [tnp.asarray(bound, x.dtype) * tnp.asarray(stddev, x.dtype) for bound in (lower, upper)]
        return rounded_between(x, tnp.minimum(*ends), tnp.maximum(*ends), dtype)

    return _sampler("truncated_normal", dtype, make, finish=within_the_cut)


def _size(name: str, shape: Shape, option: str, axes: Axes) -> int:
    listed = list(axes) if isinstance(axes, Sequence) else [axes]
    if not all(-len(shape) <= axis < len(shape) for axis in listed):
        advice = " A weight has at least two axes; use zeros or normal for a bias." if len(shape) < 2 else ""
        raise located(ValueError, f"{name}: {option}={axes} is out of range for the shape {shape}.{advice}")
    return math.prod(shape[axis] for axis in listed)


def _scaled(
    name: str,
    scale: Any,
    mode: str,
    distribution: str,
    in_axis: Axes,
    out_axis: Axes,
    batch_axis: Axes,
    dtype: Any,
) -> Initializer:
    for option, value, known in (("mode", mode, _FANS), ("distribution", distribution, _DISTRIBUTIONS)):
        if value not in known:
            raise located(ValueError, f"{name}: {option} must be one of {list(known)}, but got {value!r}.")

    def make(key: Any, shape: Shape, dtype: np.dtype) -> Array:
        inputs, outputs = _size(name, shape, "in_axis", in_axis), _size(name, shape, "out_axis", out_axis)
        batch = _size(name, shape, "batch_axis", batch_axis)
        if 0 in shape:
            return tnp.zeros(shape, dtype)
        window = math.prod(shape) / (inputs * outputs * batch)
        return _DISTRIBUTIONS[distribution](key, shape, dtype) * tnp.sqrt(
            scale / (_FANS[mode](inputs, outputs) * window)
        )

    return _sampler(name, dtype, make)


def variance_scaling(
    scale: Any,
    mode: str,
    distribution: str,
    in_axis: Axes = -2,
    out_axis: Axes = -1,
    batch_axis: Axes = (),
    dtype: Any = None,
) -> Initializer:
    """Numbers of variance `scale / fan`, from a "truncated_normal", "normal" or "uniform" distribution.

    `mode` is "fan_in", "fan_out", "fan_avg" or "fan_geo_avg". Axes that are not named are a convolution's
    window, and multiply both fans. For the weights of `nn.functional`, pass `in_axis=1, out_axis=0`.
    """
    return _scaled("variance_scaling", scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)


def _named(name: str, scale: float, mode: str, distribution: str) -> Callable[..., Initializer]:
    def make(
        in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: Any = None
    ) -> Initializer:
        return _scaled(name, scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)

    make.__name__ = make.__qualname__ = name
    make.__doc__ = f'`variance_scaling({scale}, "{mode}", "{distribution}")`, with these axes.'
    return make


glorot_normal = xavier_normal = _named("glorot_normal", 1.0, "fan_avg", "truncated_normal")
glorot_uniform = xavier_uniform = _named("glorot_uniform", 1.0, "fan_avg", "uniform")
he_normal = kaiming_normal = _named("he_normal", 2.0, "fan_in", "truncated_normal")
he_uniform = kaiming_uniform = _named("he_uniform", 2.0, "fan_in", "uniform")
lecun_normal = _named("lecun_normal", 1.0, "fan_in", "truncated_normal")
lecun_uniform = _named("lecun_uniform", 1.0, "fan_in", "uniform")


def orthogonal(scale: Any = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """A random matrix with orthonormal rows or columns, times `scale`. The other axes are its rows."""

    def make(key: Any, shape: Shape, dtype: np.dtype) -> Array:
        if len(shape) < 2:
            raise located(ValueError, f"orthogonal: expected at least two axes, but got the shape {shape}.")
        columns = _size("orthogonal", shape, "column_axis", column_axis)
        rows = [size for axis, size in enumerate(shape) if axis != column_axis % len(shape)]
        matrix = random.orthogonal(key, math.prod(rows), (), dtype, columns)
        return scale * tnp.moveaxis(matrix.reshape(*rows, columns), -1, column_axis)

    return _sampler("orthogonal", dtype, make)


def delta_orthogonal(scale: Any = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """A convolution's weights, of shape `(*window, inputs, outputs)`, that preserve the norm of a signal.

    They are `orthogonal` at the centre of the window, and zero elsewhere (Xiao and others, 2018).
    """

    def make(key: Any, shape: Shape, dtype: np.dtype) -> Array:
        if not 3 <= len(shape) <= 5 or shape[-2] > shape[-1]:
            expected = "a window of 1 to 3 axes, then the inputs, then at least as many outputs"
            raise located(ValueError, f"delta_orthogonal: expected {expected}, but got the shape {shape}.")
        matrix, weights = orthogonal(scale, column_axis)(key, shape[-2:], dtype), tnp.zeros(shape, dtype)
        return (
            weights.at[tuple((size - 1) // 2 for size in shape[:-2])].set(matrix) if weights.size else weights
        )

    return _sampler("delta_orthogonal", dtype, make)


publish(globals())
