"""Unit quaternions `(x, y, z, w)` along the last axis, and their conversions to other forms of a rotation."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import tracejit.numpy as tnp
from tracejit.numpy.elementwise.elementary import polynomial
from tracejit.trace.array import Array

_SMALL_SQUARE = 1e-3
"""Below this squared length a series is used, which has derivatives at the identity too."""
_LOCKED_ULPS = 4
"""The first and the last of Euler's axes coincide if they are this few roundings apart."""


def joined(vector: Array, scalar: Array) -> Array:
    return tnp.concatenate([vector, scalar], -1)


def squared_length(x: Array) -> Array:
    return (x * x).sum(-1, keepdims=True)


def normalized(q: Array) -> Array:
    return q / tnp.linalg.norm(q, axis=-1, keepdims=True)


def inverse(q: Array) -> Array:
    return joined(-q[..., :3], q[..., 3:])


def product(p: Array, q: Array) -> Array:
    (u, a), (v, b) = ((x[..., :3], x[..., 3:]) for x in (p, q))
    return joined(a * v + b * u + tnp.cross(u, v), a * b - (u * v).sum(-1, keepdims=True))


def shortest(q: Array) -> Array:
    """The one of `q` and `-q` that turns by at most pi."""
    return tnp.where(q[..., 3:] < 0, -q, q)


def from_vector(v: Array) -> Array:
    square = squared_length(v)
    is_small, half = square < _SMALL_SQUARE, 0.5 * tnp.sqrt(square)
    sine, cosine = (
        polynomial(-0.25 * square, [1 / math.factorial(n) for n in range(first, 10, 2)]) for first in (1, 0)
    )
    return joined(
        0.5 * v * tnp.where(is_small, sine, tnp.sin(half) / half), tnp.where(is_small, cosine, tnp.cos(half))
    )


def to_vector(q: Array) -> Array:
    q = shortest(q)
    square, w = squared_length(q[..., :3]), q[..., 3:]
    series = polynomial(-square / (w * w), [1 / n for n in range(1, 14, 2)]) / w
    length = tnp.sqrt(square)
    return 2 * q[..., :3] * tnp.where(square < _SMALL_SQUARE, series, tnp.arctan2(length, w) / length)


def _matrix(rows: Sequence[Sequence[Array]]) -> Array:
    return tnp.stack([tnp.stack(list(row), -1) for row in rows], -2)


def to_matrix(q: Array) -> Array:
    x, y, z, w = tnp.unstack(q, axis=-1)
    return _matrix(
        [
            [w * w + x * x - y * y - z * z, 2 * (x * y - z * w), 2 * (x * z + y * w)],
            [2 * (x * y + z * w), w * w - x * x + y * y - z * z, 2 * (y * z - x * w)],
            [2 * (x * z - y * w), 2 * (y * z + x * w), w * w - x * x - y * y + z * z],
        ]
    )


def from_matrix(m: Array) -> Array:
    """Shepperd's method: each row below is a multiple of the quaternion, and the longest is taken."""
    (a, b, c), (d, e, f), (g, h, i) = (tnp.unstack(row, axis=-1) for row in tnp.unstack(m, axis=-2))
    rows = _matrix(
        [
            [1 + a - e - i, b + d, c + g, h - f],
            [b + d, 1 - a + e - i, f + h, c - g],
            [c + g, f + h, 1 - a - e + i, d - b],
            [h - f, c - g, d - b, 1 + a + e + i],
        ]
    )
    best = rows.diagonal(0, -2, -1).argmax(-1)
    return normalized(tnp.take_along_axis(rows, best[..., None, None], -2)[..., 0, :])


def from_euler(angles: Array, axes: Sequence[int]) -> Array:
    """Turns about fixed axes, in this order."""
    turns = []
    for half, axis in zip(tnp.unstack(0.5 * angles, axis=-1), axes):
        vector = [tnp.sin(half) if k == axis else tnp.zeros_like(half) for k in range(3)]
        turns.append(tnp.stack([*vector, tnp.cos(half)], -1))
    return functools.reduce(lambda done, turn: product(turn, done), turns)


def to_euler(q: Array, axes: Sequence[int], frees_first: bool) -> Array:
    """The angles about three fixed axes (Bernardes and Viollet, 2022).

    If the outer axes coincide, the last angle is 0, or the first one if `frees_first`.
    """
    (i, j, last), k = axes, 3 - axes[0] - axes[1]
    sign = 1 if (j - i) % 3 == 1 else -1
    a, b, c, d = q[..., 3], q[..., i], q[..., j], sign * q[..., k]
    if i != last:
        a, b, c, d = a - c, b + d, c + a, d - b
    near, far, tolerance = tnp.hypot(a, b), tnp.hypot(c, d), _LOCKED_ULPS * float(tnp.finfo(q.dtype).eps)
    mean, spread, side = tnp.arctan2(b, a), tnp.arctan2(d, c), 1 if frees_first else -1
    mean, spread = (
        tnp.where(near <= tolerance, side * spread, mean),
        tnp.where(far <= tolerance, side * mean, spread),
    )
    first, middle, third = mean - spread, 2 * tnp.arctan2(far, near), mean + spread
    angles = tnp.stack(
        [first, middle, third] if i == last else [first, middle - math.pi / 2, sign * third], -1
    )
    return tnp.where(abs(angles) > math.pi, angles - 2 * math.pi * tnp.sign(angles), angles)
