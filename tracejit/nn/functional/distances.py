"""Lengths of vectors, and distances and angles between them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracejit.nn.functional.validation import floats, require
from tracejit.numpy.arguments import one_axis, refuse_out, several_axes
from tracejit.numpy.logic import where
from tracejit.numpy.operands import ArrayLike, cast, cast_like, common_shape, stretch, unified
from tracejit.primitives.elementwise import sqrt, stop_gradient
from tracejit.primitives.views import Axes
from tracejit.trace.array import Array


def length(x: Array, p: float, axes: Axes, keepdims: bool = True) -> Array:
    """The p-norm along axes. Its slope at a zero vector is 0, where that of `linalg.norm` is NaN."""
    p = float(p)
    if p == math.inf:
        return abs(x).max(axes, keepdims=keepdims, initial=0)
    if p == -math.inf:
        return abs(x).min(axes, keepdims=keepdims)
    if p in (0, 1):
        return (abs(x) if p else cast_like(x != 0, x)).sum(axes, keepdims=keepdims)
    powers = x * x if p == 2 else where(x == 0, 0 if p > 0 else math.inf, abs(x) ** p)
    total = powers.sum(axes, keepdims=keepdims)
    return where(total == 0, 0 if p > 0 else math.inf, sqrt(total) if p == 2 else total ** (1 / p))


def distance(name: str, x: Array, y: Array, p: float, eps: float, keepdims: bool = False) -> Array:
    x, y = unified(name, x, y)
    return length(x - y + eps, p, (x.ndim - 1,) if x.ndim else (), keepdims)


def normalize(
    input: ArrayLike, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12, out: None = None
) -> Array:
    """`input` divided by its p-norm along `dim`, or by `eps` where that is greater."""
    refuse_out("normalize", out)
    (x,), kind = floats("normalize", input)
    axes = several_axes("normalize", dim, max(x.ndim, 1))
    norm = length(x, p, axes if x.ndim else ())
    return cast(x / where(norm < eps, eps, norm), *kind)


def pairwise_distance(
    x1: ArrayLike, x2: ArrayLike, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Array:
    """The p-norm of `x1 - x2 + eps` along the last axis."""
    (x, y), kind = floats("pairwise_distance", x1, x2)
    return cast(distance("pairwise_distance", x, y, p, eps, keepdim), *kind)


def cosine_similarity(x1: ArrayLike, x2: ArrayLike, dim: int = 1, eps: float = 1e-8) -> Array:
    """The cosine of the angle between vectors along `dim`. A length below `eps` counts as `eps`."""
    name = "cosine_similarity"
    (x, y), kind = floats(name, x1, x2)
    require(eps >= 0, eps, f"{name}: expected eps to be at least 0, but got {{}}.")
    shape = common_shape(name, [x.shape, y.shape])
    axis = one_axis(name, dim, max(len(shape), 1))
    axes = (axis,) if shape else ()

    def direction(v: Array) -> Array:
        # Only the summed axis is broadcast, so that comparing all pairs takes each length once.
        sizes = (1,) * (len(shape) - v.ndim) + v.shape
        v = stretch(name, v, tuple(shape[n] if n == axis else size for n, size in enumerate(sizes)))
        norm = length(v, 2, axes)
        # As in PyTorch, a length that is raised to eps keeps its slope.
        return v / where(norm < eps, norm - stop_gradient(norm) + eps, norm)

    return cast((direction(x) * direction(y)).sum(axes), *kind)
