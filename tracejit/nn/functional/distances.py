"""Norms of vectors, and distances and angles between them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tracejit.nn.functional.validation import float_operands, require, require_layout
from tracejit.numpy.arguments import one_axis, refuse_out, several_axes
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, broadcasted, cast, common_shape, unified
from tracejit.numpy.reducing.reductions import kept_shape
from tracejit.numpy.reducing.vector_norms import p_norm, root_mean_square
from tracejit.primitives.elementwise import stop_gradient
from tracejit.primitives.views import Axes, reshaped
from tracejit.trace.array import Array
from tracejit.trace.sizes import is_dynamic


def vector_norm(x: Array, p: float, axes: Axes, keepdims: bool = True) -> Array:
    """The p-norm along axes."""
    norm = p_norm(x, float(p), tuple(sorted(axes)))
    return reshaped(norm, kept_shape(x.shape, axes)) if keepdims else norm


def scaled_norm(x: Array, axes: Axes) -> tuple[Array, float]:
    """The 2-norm times a factor that keeps it finite, with `axes` kept; and that factor.

    It is a power of two, unless the axes are dynamic.
    """
    count = math.prod(x.shape[axis] for axis in axes)
    count = count if is_dynamic(count) else 4 ** ((count.bit_length() + 1) // 2)
    norm = root_mean_square(x, axes=tuple(sorted(axes)), count=count)
    return reshaped(norm, kept_shape(x.shape, axes)), count**-0.5


def distance(name: str, x: Array, y: Array, p: float, eps: float, keepdims: bool = False) -> Array:
    x, y = unified(name, x, y)
    return vector_norm(x - y + eps, p, (x.ndim - 1,) if x.ndim else (), keepdims)


def normalize(
    input: ArrayLike, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12, out: None = None
) -> Array:
    """`input` divided by its p-norm along `dim`, or by `eps` where that is greater."""
    refuse_out("normalize", out)
    (x,), kind = float_operands("normalize", input)
    axes = several_axes("normalize", dim, max(x.ndim, 1))
    axes = axes if x.ndim else ()
    norm, factor = scaled_norm(x, axes) if p == 2 else (vector_norm(x, p, axes), 1)
    return cast(x / where(norm < eps * factor, eps * factor, norm) * factor, *kind)


def pairwise_distance(
    x1: ArrayLike, x2: ArrayLike, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Array:
    """The p-norm of `x1 - x2 + eps` along the last axis."""
    (x, y), kind = float_operands("pairwise_distance", x1, x2)
    return cast(distance("pairwise_distance", x, y, p, eps, keepdim), *kind)


def pdist(input: ArrayLike, p: float = 2) -> Array:
    """The p-norm of the difference between each row and each later one: (0, 1), (0, 2), ..., (1, 2), ..."""
    (x,), kind = float_operands("pdist", input)
    require_layout("pdist", "input", x, x.ndim == 2, "(N, features)")
    require(p >= 0, p, "pdist: expected p to be at least 0, but got {}.")
    earlier, later = (x.take(rows, 0, mode="clip") for rows in np.triu_indices(x.shape[0], 1))
    return cast(vector_norm(earlier - later, p, (1,), keepdims=False), *kind)


def cosine_similarity(x1: ArrayLike, x2: ArrayLike, dim: int = 1, eps: float = 1e-8) -> Array:
    """The cosine of the angle between vectors along `dim`. A length below `eps` counts as `eps`."""
    name = "cosine_similarity"
    (x, y), kind = float_operands(name, x1, x2)
    require(eps >= 0, eps, f"{name}: expected eps to be at least 0, but got {{}}.")
    shape = common_shape(name, [x.shape, y.shape])
    axis = one_axis(name, dim, max(len(shape), 1))
    axes = (axis,) if shape else ()

    def direction(v: Array) -> Array:
        # Only the summed axis is broadcast, so that comparing all pairs takes each length once.
        sizes = (1,) * (len(shape) - v.ndim) + v.shape
        v = broadcasted(name, v, tuple(shape[n] if n == axis else size for n, size in enumerate(sizes)))
        norm, factor = scaled_norm(v, axes)
        # As in PyTorch, a norm that is raised to eps keeps its derivative.
        return v / where(norm < eps * factor, norm - stop_gradient(norm) + eps * factor, norm) * factor

    return cast((direction(x) * direction(y)).sum(axes), *kind)
