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
from tracejit.numpy.linalg.implementations.references import WORKSPACE_PER_COLUMN, routine, work_size
from tracejit.numpy.linalg.stacks import (
    abs1,
    as_column,
    diagonal_of,
    iota,
    is_complex,
    nan_unless,
    take_rows,
    transposed_matrices,
    triangle,
    where_like,
)
from tracejit.numpy.manipulation.joining import unstack
from tracejit.numpy.operands import real_dtype, sliced
from tracejit.primitives import complex_parts, views
from tracejit.primitives.higher_order.foreign import foreign_call
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.dtypes import INT32, UINT8
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

Lowering = Callable[..., list[Array]]


class _Written:
    """Marks an operand that the routine writes to."""

    def __init__(self, value: Array) -> None:
        self.value = value


def _buffer(dtype: np.dtype, *shape: int) -> _Written:
    return _Written(full(0, shape, dtype))


def _to_fortran(x: Any) -> Array:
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


def _from_fortran(x: Array, model: Array) -> Array:
    if not is_complex(model):
        return x
    return complex_parts.make_complex(*unstack(x, axis=-1))


def _call(name: str, dtype: np.dtype, *operands: Any) -> list[Array]:
    written = tuple(n for n, x in enumerate(operands) if isinstance(x, _Written))
    values = [x.value if isinstance(x, _Written) else x for x in operands]
    results = foreign_call(*map(_to_fortran, values), routine=routine(name, dtype), written=written)
    return [_from_fortran(x, values[n]) for x, n in zip(results, written)]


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
        "getrf", a.dtype, m, n, _Written(transposed_matrices(a)), m, _buffer(INT32, min(m, n)), _buffer(INT32)
    )
    return [transposed_matrices(factors), pivots - 1]


@_each_matrix
def cholesky(a: Array) -> list[Array]:
    n = len(a)
    factor, status = _call("potrf", a.dtype, "L", n, _Written(transposed_matrices(a)), n, _buffer(INT32))
    good = (status == 0) & (diagonal_of(factor).real > 0).all()
    return [triangle(nan_unless(transposed_matrices(factor), good), lower=True)]


@_each_matrix
def triangular_solve(a: Array, b: Array, lower: bool, unit: bool, transposed: bool) -> list[Array]:
    (n, count), uplo, diagonal = b.shape, "U" if lower else "L", "U" if unit else "N"
    if count == 1:
        return _call("trsv", a.dtype, uplo, "N" if transposed else "T", diagonal, n, a, n, _Written(b), 1)
    form, one = "T" if transposed else "N", full(1, (), a.dtype)
    return _call("trsm", a.dtype, "R", uplo, form, diagonal, count, n, one, a, n, _Written(b), count)


@_each_matrix
def reflectors(a: Array) -> list[Array]:
    (m, n), dtype = a.shape, a.dtype
    work = _buffer(dtype, WORKSPACE_PER_COLUMN * n), WORKSPACE_PER_COLUMN * n
    start, taus = _Written(transposed_matrices(a)), _buffer(dtype, min(m, n))
    packed, weights, *_ = _call("geqrf", dtype, m, n, start, m, taus, *work, _buffer(INT32))
    return [transposed_matrices(packed), weights]


@_each_matrix
def reflector_product(packed: Array, weights: Array, columns: int) -> list[Array]:
    m, count, dtype = len(packed), len(weights), packed.dtype
    start = views.pad(
        sliced(transposed_matrices(packed), 0, 0, count), padding=((0, columns - count, 0), (0, 0, 0))
    )
    work = _buffer(dtype, WORKSPACE_PER_COLUMN * columns), WORKSPACE_PER_COLUMN * columns
    q, *_ = _call("orgqr", dtype, m, columns, count, _Written(start), m, weights, *work, _buffer(INT32))
    return [transposed_matrices(q)]


def _finite(a: Array) -> tuple[_Written, Array]:
    """A matrix for an iterative routine, which might never finish on NaN; and whether it was finite."""
    good = isfinite(abs1(a * 0.5)).all()
    return _Written(where_like(good, transposed_matrices(a))), good


def _checked(results: list[Array], good: Array, status: Array) -> list[Array]:
    return [nan_unless(x, good & (status == 0)) for x in results]


@_each_matrix
def eigh(a: Array, vectors: bool) -> list[Array]:
    n, dtype, real = len(a), a.dtype, real_dtype(a.dtype)
    start, good = _finite(a)
    size, integers = work_size("syevd", dtype, n, n, vectors), 3 + 5 * n
    reals = 1 + 5 * n + 2 * n * n * vectors
    work = [_buffer(dtype, size), size, *([_buffer(real, reals), reals] if is_complex(a) else [])]
    work += [_buffer(INT32, integers), integers]
    basis, values, *_, status = _call(
        "syevd", dtype, "NV"[vectors], "L", n, start, n, _buffer(real, n), *work, _buffer(INT32)
    )
    return _checked([values, transposed_matrices(basis)] if vectors else [values], good, status)


@_each_matrix
def svd(a: Array, vectors: bool, complete: bool) -> list[Array]:
    (m, n), dtype, real = a.shape, a.dtype, real_dtype(a.dtype)
    (start, good), k = _finite(a), min(m, n)
    columns, rows = (m, n) if complete else (k, k)
    left, right = ((columns, m), (n, rows)) if vectors else ((1, 1), (1, 1))
    results = _buffer(real, k), _buffer(dtype, *left), left[1], _buffer(dtype, *right), right[1]
    size = work_size("gesdd", dtype, m, n, vectors, complete)
    reals = k * max(5 * k + 7, 2 * max(m, n) + 2 * k + 1) if vectors else 7 * k
    work = [_buffer(dtype, size), size, *([_buffer(real, reals)] if is_complex(a) else [])]
    work += [_buffer(INT32, 8 * k)]
    job = "SA"[complete] if vectors else "N"
    _, values, u, vh, *_, status = _call("gesdd", dtype, job, m, n, start, m, *results, *work, _buffer(INT32))
    return _checked(
        [values, transposed_matrices(u), transposed_matrices(vh)] if vectors else [values], good, status
    )


@_each_matrix
def eig(a: Array, vectors: bool, left: bool = False) -> list[Array]:
    n, dtype = len(a), a.dtype
    (start, good), size = _finite(a), work_size("geev", dtype, n, n, vectors)
    problem = "NV"[left], "NV"[vectors], n, start, n
    first, second = (n if wanted else 1 for wanted in (left, vectors))
    rest = (
        _buffer(dtype, first, first),
        first,
        _buffer(dtype, second, second),
        second,
        _buffer(dtype, size),
        size,
    )
    if is_complex(a):
        reals = _buffer(real_dtype(dtype), 2 * n)
        _, values, left_basis, basis, *_, status = _call(
            "geev", dtype, *problem, _buffer(dtype, n), *rest, reals, _buffer(INT32)
        )
        bases = [basis, left_basis][: vectors + left]
    else:
        parts = _buffer(dtype, n), _buffer(dtype, n)
        _, real, imaginary, left_basis, basis, _, status = _call(
            "geev", dtype, *problem, *parts, *rest, _buffer(INT32)
        )
        values = complex_parts.make_complex(real, imaginary)
        bases = [_unpacked(x, imaginary) for x in [basis, left_basis][: vectors + left]]
    return _checked([values, *map(transposed_matrices, bases)], good, status)


@_each_matrix
def schur(a: Array, vectors: bool) -> list[Array]:
    n, dtype = len(a), a.dtype
    (start, good), width, size = _finite(a), n if vectors else 1, WORKSPACE_PER_COLUMN * n
    values = [_buffer(dtype, n) for _ in range(1 if is_complex(a) else 2)]
    work = [_buffer(dtype, size), size, *([_buffer(real_dtype(dtype), n)] if is_complex(a) else [])]
    unused = 0  # without sorting, the routine touches neither the function that selects nor its flags
    problem = "NV"[vectors], "N", unused, n, start, n, _buffer(INT32), *values
    form, _, *rest, status = _call(
        "gees", dtype, *problem, _buffer(dtype, width, width), width, *work, unused, _buffer(INT32)
    )
    return _checked([transposed_matrices(x) for x in [form, rest[len(values)]][: 1 + vectors]], good, status)


def _unpacked(rows: Array, imaginary: Array) -> Array:
    """Complex eigenvectors from LAPACK's real form.

    That stores a conjugate pair in two rows: the real and then the imaginary part of the first vector.
    """
    number, sign = iota(imaginary.shape, 0), as_column(imaginary)
    before, after = take_rows(rows, number - 1 + (number == 0)), take_rows(rows, number + 1)
    return complex_parts.make_complex(
        where(sign < 0, before, rows), where(sign < 0, -rows, where_like(sign > 0, after))
    )
