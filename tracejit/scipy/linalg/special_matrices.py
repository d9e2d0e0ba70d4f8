"""Matrices of known structure. The leading axes of operands make a stack of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.numpy.arguments import require_choice, static_int
from tracejit.numpy.conversion import asarray
from tracejit.numpy.creation.filled import zeros, zeros_like
from tracejit.numpy.elementwise.complex_numbers import conjugate
from tracejit.numpy.elementwise.logic import bitwise_count, where
from tracejit.numpy.indexing.selection import take
from tracejit.numpy.linalg.stacks import as_column, as_row, diagonal_distance, iota
from tracejit.numpy.manipulation.joining import concatenate
from tracejit.numpy.manipulation.shapes import atleast_1d, atleast_2d
from tracejit.numpy.operands import (
    ArrayLike,
    as_float,
    broadcasted,
    common_shape,
    promoted,
    resized,
    zero_padded,
)
from tracejit.primitives import views
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located


def block_diag(*arrs: ArrayLike) -> Array:
    """The blocks along a diagonal, with zeros elsewhere. A vector is a row, and leading axes broadcast."""
    if not arrs:
        return zeros((1, 0))
    blocks = [atleast_2d(x) for x in promoted("block_diag", *arrs)]
    stack = common_shape("block_diag", [x.shape[:-2] for x in blocks])
    before, after, bands = 0, sum(x.shape[-1] for x in blocks), []
    for x in blocks:
        after -= x.shape[-1]
        padding = ((0, 0, 0),) * (len(stack) + 1) + ((before, after, 0),)
        bands.append(views.pad(broadcasted("block_diag", x, stack + x.shape[-2:]), padding=padding))
        before += x.shape[-1]
    return concatenate(bands, -2)


def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant diagonals, the first column `c` and the first row `r`. Leading axes broadcast.

    `r[0]` is ignored, and `r` defaults to the conjugate of `c`.
    """
    column, row = (atleast_1d(x) for x in promoted("toeplitz", c, c if r is None else r))
    stack = common_shape("toeplitz", [column.shape[:-1], row.shape[:-1]])
    shape = (column.shape[-1], row.shape[-1])
    if 0 in shape:
        return zeros(stack + shape, column.dtype)
    parts = (conjugate(row) if r is None else row)[..., :0:-1], column
    values = concatenate([broadcasted("toeplitz", x, stack + x.shape[-1:]) for x in parts], -1)
    return take(values, diagonal_distance(shape) + (shape[1] - 1), -1, mode="clip")


def _vectors(name: str, given: Any, least: int = 0) -> Array:
    (x,) = promoted(name, given)
    x = x if least else atleast_1d(x)
    if not x.ndim or x.shape[-1] < least:
        raise located(ValueError, f"{name}: expected a last axis of at least {least}, but got {x.type}.")
    return x


def _size(name: str, n: Any, least: int = 0) -> int:
    if (size := static_int(name, n, "n")) < least:
        raise located(ValueError, f"{name}: expected n to be at least {least}, but got {size}.")
    return size


def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant antidiagonals, the first column `c` and the last row `r`.

    `r[0]` is ignored, and `r` defaults to zeros.
    """
    column = _vectors("hankel", c)
    row = zeros_like(column) if r is None else _vectors("hankel", r)
    return toeplitz(column[..., ::-1], row)[..., ::-1, :]


def circulant(c: ArrayLike) -> Array:
    """The matrix whose first column is `c`, and each next one is the one before rolled down by one."""
    column = _vectors("circulant", c)
    return toeplitz(column, concatenate([column[..., :1], column[..., :0:-1]], -1))


def convolution_matrix(a: ArrayLike, n: int, mode: str = "full") -> Array:
    """The matrix that takes a vector `v` of length `n` to `numpy.convolve(a, v, mode)`."""
    name = "convolution_matrix"
    require_choice(name, "mode", mode, ("full", "same", "valid"))
    taps, n = _vectors(name, a, 1), _size(name, n, 1)
    short, long = sorted((taps.shape[-1], n))
    matrix = toeplitz(resized(taps, -1, short + long - 1), resized(taps[..., :1], -1, n))
    first = {"full": 0, "same": (short - 1) // 2, "valid": short - 1}[mode]
    return matrix if mode == "full" else matrix[..., first : first + long if mode == "same" else long, :]


def _with_subdiagonal(first_row: Array, below: Any) -> Array:
    """A first row, and `below[j]` under the diagonal in column `j`."""
    shape = (first_row.shape[-1],) * 2
    return where(iota(shape, 0) == 0, as_row(first_row), where(diagonal_distance(shape) == 1, below, 0))


def companion(a: ArrayLike) -> Array:
    """The matrix whose eigenvalues are the roots of the polynomial `a`, which starts with its highest power.

    Its first row is `-a[1:] / a[0]`, and it has ones below the diagonal.
    """
    x = as_float("companion", _vectors("companion", a, 2))
    return _with_subdiagonal(-x[..., 1:] / x[..., :1], 1)


def fiedler_companion(a: ArrayLike) -> Array:
    """A matrix with five bands and the eigenvalues of `companion(a)` (Fiedler, 2003)."""
    x = as_float("fiedler_companion", _vectors("fiedler_companion", a, 1))
    ratios, size = -x[..., 1:] / x[..., :1], x.shape[-1] - 1
    if not size:
        return zeros((*x.shape[:-1], 0, 0), x.dtype)
    row, column = np.indices((size, size))
    # Each even row has two coefficients. Its first column is that of the 1 in the next row.
    first = np.maximum(row - row % 2 - 1, 0)
    holds = (row % 2 == 0) & ((column == first) | (column == row + 1))
    ones = np.where(row % 2 == 0, column == row + 2, column == first)
    return where(holds, ratios.take(row + (column > row), -1, mode="clip"), ones)


def leslie(f: ArrayLike, s: ArrayLike) -> Array:
    """The matrix of a population's growth: fecundities `f` in its first row, and survival rates `s` below."""
    births, survivals = promoted("leslie", _vectors("leslie", f, 2), _vectors("leslie", s))
    if survivals.shape[-1] != births.shape[-1] - 1:
        problem = f"expected s to be one shorter than f, but got {survivals.type} and {births.type}"
        raise located(ValueError, f"leslie: {problem}.")
    return _with_subdiagonal(births, as_row(zero_padded(survivals, survivals.ndim - 1, 0, 1)))


def fiedler(a: ArrayLike) -> Array:
    """The matrix of the distances `abs(a[i] - a[j])`."""
    x = _vectors("fiedler", a)
    down, across = as_column(x), as_row(x)
    return (
        where(down > across, down - across, across - down)
        if x.dtype in dtypes.UNSIGNED
        else abs(down - across)
    )


def hadamard(n: int, dtype: Any = int) -> Array:
    """Sylvester's matrix of 1 and -1 with orthogonal rows. `n` is a power of 2."""
    if (n := _size("hadamard", n, 1)) & (n - 1):
        raise located(ValueError, f"hadamard: expected n to be a power of 2, but got {n}.")
    return asarray(1 - 2 * (bitwise_count(iota((n, n), 0) & iota((n, n), 1)) & 1).astype(np.int8), dtype)


def dft(n: int, scale: str | None = None, *, dtype: Any = None) -> Array:
    """The matrix of the discrete Fourier transform, divided by "n" or "sqrtn" if `scale` says so."""
    require_choice("dft", "scale", scale, (None, "n", "sqrtn"))
    n, wanted = _size("dft", n), zeros((), complex if dtype is None else dtype).dtype
    if wanted not in dtypes.COMPLEX:
        raise located(ValueError, f"dft: expected a complex dtype, but got {wanted}.")
    period = max(n, 1)
    roots = (
        np.exp(-2j * np.pi * np.arange(period) / period) / {None: 1, "n": period, "sqrtn": period**0.5}[scale]
    )
    return asarray(roots.astype(wanted)).take(iota((n, n), 0) * iota((n, n), 1) % period, mode="clip")


def _in_default_float(values: np.ndarray) -> Array:
    """Numbers, which may be Python's exact integers, rounded. Those that are too large become infinite."""
    dtype = zeros(()).dtype
    largest = int(np.finfo(dtype).max)
    values = np.where(values > largest, math.inf, np.where(values < -largest, -math.inf, values))
    return asarray(values.astype(dtype))


def helmert(n: int, full: bool = False) -> Array:
    """Orthonormal rows that contrast each element with those before it. `full` puts a constant row first."""
    n = _size("helmert", n, 1)
    row, column = np.indices((n, n))
    signs = np.where(row == 0, 1, (column < row) - row * (column == row))
    return _in_default_float((signs / np.linalg.norm(signs, axis=1, keepdims=True))[0 if full else 1 :])


def hilbert(n: int) -> Array:
    """The matrix of `1 / (i + j + 1)`."""
    return _in_default_float(1 / (np.indices((_size("hilbert", n),) * 2).sum(0) + 1))


def invhilbert(n: int) -> Array:
    """The inverse of `hilbert(n)`, computed in integers and then rounded."""
    n = _size("invhilbert", n)
    factors = np.array([(-1) ** i * n * math.comb(n + i, i) * math.comb(n - 1, i) for i in range(n)], object)
    return _in_default_float(np.outer(factors, factors) // (np.indices((n, n)).sum(0) + 1).astype(object))


def _pascal(name: str, n: int, kind: str | None, sign: int) -> Array:
    require_choice(name, "kind", kind, (None, "symmetric", "lower", "upper"))
    n = _size(name, n)
    entries = [[sign ** (i + j) * math.comb(i, j) for j in range(n)] for i in range(n)]
    lower = np.array(entries, object).reshape(n, n)
    if kind in ("lower", "upper"):
        return _in_default_float(lower if kind == "lower" else lower.T)
    return _in_default_float(lower @ lower.T if sign > 0 else lower.T @ lower)


def pascal(n: int, kind: str | None = None) -> Array:
    """Binomial coefficients as floats: a "lower" or an "upper" triangle, or by default their product."""
    return _pascal("pascal", n, kind, 1)


def invpascal(n: int, kind: str | None = None) -> Array:
    """The inverse of `pascal(n, kind)`, computed in integers and then rounded."""
    return _pascal("invpascal", n, kind, -1)
