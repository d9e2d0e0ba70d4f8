"""Calls of LAPACK and BLAS from compiled CPU code.

Fortran reads a row-major matrix as its transpose. Operands are transposed first, except where the
transposed problem gives the same answer.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracejit.control_flow import map_rows
from tracejit.numpy.elementwise.logic import isfinite, where
from tracejit.numpy.linalg.implementations.references import routine, work_size
from tracejit.numpy.linalg.stacks import (
    as_column,
    choose,
    diagonal_of,
    flipped,
    is_complex,
    positions,
    real_dtype,
    real_part,
    rough_magnitude,
    spoiled,
    take_rows,
    triangle,
)
from tracejit.numpy.operands import sliced
from tracejit.primitives import complex_parts, views
from tracejit.primitives.higher_order.foreign import foreign_call
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.dtypes import INT32, UINT8
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

Lowering = Callable[..., list[Array]]

_BLOCK = 64
"""Work space of this many values a column lets LAPACK use its blocked algorithms."""


class _Written:
    """Marks an operand that the routine writes to."""

    def __init__(self, value: Array) -> None:
        self.value = value


def _space(dtype: np.dtype, *shape: int) -> _Written:
    return _Written(full(0, shape, dtype))


def _stored(x: Any) -> Array:
    """An operand as Fortran holds it."""
    if isinstance(x, str):
        return full(ord(x), (), UINT8)
    if isinstance(x, int):
        if x >= 2**31:
            raise located(ValueError, f"linalg: LAPACK's sizes have 32 bits, but this matrix needs {x}.")
        return full(x, (), INT32)
    if is_complex(x):
        return views.concatenate(
            as_column(complex_parts.real(x)), as_column(complex_parts.imag(x)), axis=x.ndim
        )
    return x


def _loaded(x: Array, model: Array) -> Array:
    if not is_complex(model):
        return x
    return complex_parts.make_complex(
        *(reshaped(sliced(x, model.ndim, n, n + 1), model.shape) for n in (0, 1))
    )


def _call(name: str, dtype: np.dtype, *operands: Any) -> list[Array]:
    written = tuple(n for n, x in enumerate(operands) if isinstance(x, _Written))
    values = [x.value if isinstance(x, _Written) else x for x in operands]
    results = foreign_call(*map(_stored, values), routine=routine(name, dtype), written=written)
    return [_loaded(x, values[n]) for x, n in zip(results, written)]


def require_32_bit_sizes(name: str, operands: Sequence[Any], params: Mapping[str, Any]) -> None:
    """Refuse matrices for which LAPACK's own arithmetic would overflow, as its query of work space does."""
    m, n = operands[0].shape[-2:]
    k, needs = min(m, n), [m * n, m * params.get("columns", 0)]
    if name == "triangular_solve":
        needs.append(m * operands[1].shape[-1])
    elif name == "eigh" and params["vectors"]:
        needs.append(2 * n * n + 6 * n + 1)
    elif name == "svd" and params["vectors"]:
        needs += [4 * k * k + 7 * k + max(m, n), max(m, n) ** 2 * params["complete"]]
        needs.append(k * max(5 * k + 7, 2 * max(m, n) + 2 * k + 1) * is_complex(operands[0]))
    if max(needs) >= 2**31:
        raise located(
            ValueError,
            f"{name}: LAPACK counts in 32 bits, so its arrays must have fewer than 2**31 elements, but a "
            f"{m} x {n} matrix needs one of {max(needs):,}. Divide it, or use an iterative method.",
        )


def _each_matrix(lowering: Lowering) -> Lowering:
    @functools.wraps(lowering)
    def for_stack(*operands: Array, **params: Any) -> list[Array]:
        require_32_bit_sizes(lowering.__name__, operands, params)
        stack = operands[0].shape[:-2]
        flat = [reshaped(x, (math.prod(stack), *x.shape[len(stack) :])) for x in operands]
        if not stack:
            return lowering(*operands, **params)
        results = map_rows(lambda matrices: lowering(*matrices, **params), flat)
        return [reshaped(x, stack + x.shape[1:]) for x in results]

    return for_stack


@_each_matrix
def lu(a: Array) -> list[Array]:
    m, n = a.shape
    factors, pivots, _ = _call(
        "getrf", a.dtype, m, n, _Written(flipped(a)), m, _space(INT32, min(m, n)), _space(INT32)
    )
    return [flipped(factors), pivots - 1]


@_each_matrix
def cholesky(a: Array) -> list[Array]:
    n = len(a)
    factor, status = _call("potrf", a.dtype, "L", n, _Written(flipped(a)), n, _space(INT32))
    good = (status == 0) & (real_part(diagonal_of(factor)) > 0).all()
    return [triangle(spoiled(flipped(factor), good), lower=True)]


@_each_matrix
def triangular_solve(a: Array, b: Array, lower: bool, unit: bool, transposed: bool) -> list[Array]:
    (n, count), half, diagonal = b.shape, "U" if lower else "L", "U" if unit else "N"
    if count == 1:
        return _call("trsv", a.dtype, half, "N" if transposed else "T", diagonal, n, a, n, _Written(b), 1)
    form, one = "T" if transposed else "N", full(1, (), a.dtype)
    return _call("trsm", a.dtype, "R", half, form, diagonal, count, n, one, a, n, _Written(b), count)


@_each_matrix
def reflectors(a: Array) -> list[Array]:
    (m, n), dtype = a.shape, a.dtype
    work = _space(dtype, _BLOCK * n), _BLOCK * n
    packed, weights, *_ = _call(
        "geqrf", dtype, m, n, _Written(flipped(a)), m, _space(dtype, min(m, n)), *work, _space(INT32)
    )
    return [flipped(packed), weights]


@_each_matrix
def reflector_product(packed: Array, weights: Array, columns: int) -> list[Array]:
    m, count, dtype = len(packed), len(weights), packed.dtype
    start = views.pad(sliced(flipped(packed), 0, 0, count), padding=((0, columns - count, 0), (0, 0, 0)))
    work = _space(dtype, _BLOCK * columns), _BLOCK * columns
    return [
        flipped(
            _call("orgqr", dtype, m, columns, count, _Written(start), m, weights, *work, _space(INT32))[0]
        )
    ]


def _finite(a: Array) -> tuple[_Written, Array]:
    """A matrix for an iterative routine, which might never finish on NaN; and whether it was finite."""
    good = isfinite(rough_magnitude(a * 0.5)).all()
    return _Written(choose(good, flipped(a))), good


def _checked(results: list[Array], good: Array, status: Array) -> list[Array]:
    return [spoiled(x, good & (status == 0)) for x in results]


@_each_matrix
def eigh(a: Array, vectors: bool) -> list[Array]:
    n, dtype, real = len(a), a.dtype, real_dtype(a.dtype)
    start, good = _finite(a)
    size, integers = work_size("syevd", dtype, n, n, vectors), 3 + 5 * n
    reals = 1 + 5 * n + 2 * n * n * vectors
    work = [_space(dtype, size), size, *([_space(real, reals), reals] if is_complex(a) else [])]
    work += [_space(INT32, integers), integers]
    basis, values, *_, status = _call(
        "syevd", dtype, "NV"[vectors], "L", n, start, n, _space(real, n), *work, _space(INT32)
    )
    return _checked([values, flipped(basis)] if vectors else [values], good, status)


@_each_matrix
def svd(a: Array, vectors: bool, complete: bool) -> list[Array]:
    (m, n), dtype, real = a.shape, a.dtype, real_dtype(a.dtype)
    (start, good), k = _finite(a), min(m, n)
    columns, rows = (m, n) if complete else (k, k)
    left, right = ((columns, m), (n, rows)) if vectors else ((1, 1), (1, 1))
    results = _space(real, k), _space(dtype, *left), left[1], _space(dtype, *right), right[1]
    size = work_size("gesdd", dtype, m, n, vectors, complete)
    reals = k * max(5 * k + 7, 2 * max(m, n) + 2 * k + 1) if vectors else 7 * k
    work = [
        _space(dtype, size),
        size,
        *([_space(real, reals)] if is_complex(a) else []),
        _space(INT32, 8 * k),
    ]
    job = "SA"[complete] if vectors else "N"
    _, values, u, vh, *_, status = _call("gesdd", dtype, job, m, n, start, m, *results, *work, _space(INT32))
    return _checked([values, flipped(u), flipped(vh)] if vectors else [values], good, status)


@_each_matrix
def eig(a: Array, vectors: bool) -> list[Array]:
    n, dtype = len(a), a.dtype
    (start, good), width = _finite(a), n if vectors else 1
    size = work_size("geev", dtype, n, n, vectors)
    problem = "N", "NV"[vectors], n, start, n
    rest = _space(dtype, 1), 1, _space(dtype, width, width), width, _space(dtype, size), size
    if is_complex(a):
        reals = _space(real_dtype(dtype), 2 * n)
        _, values, _, basis, *_, status = _call(
            "geev", dtype, *problem, _space(dtype, n), *rest, reals, _space(INT32)
        )
    else:
        parts = _space(dtype, n), _space(dtype, n)
        _, real, imaginary, _, basis, _, status = _call("geev", dtype, *problem, *parts, *rest, _space(INT32))
        values = complex_parts.make_complex(real, imaginary)
        basis = _unpacked(basis, imaginary) if vectors else basis
    return _checked([values, flipped(basis)] if vectors else [values], good, status)


def _unpacked(rows: Array, imaginary: Array) -> Array:
    """A conjugate pair of eigenvectors is stored as the real and then the imaginary part of the first."""
    number, sign = positions(imaginary.shape, 0), as_column(imaginary)
    before, after = take_rows(rows, number - 1 + (number == 0)), take_rows(rows, number + 1)
    return complex_parts.make_complex(
        where(sign < 0, before, rows), where(sign < 0, -rows, choose(sign > 0, after))
    )
