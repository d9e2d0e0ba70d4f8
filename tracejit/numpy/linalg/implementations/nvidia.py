"""Calls of cuSOLVER and cuBLAS from compiled GPU code. Each gives what its namesake in `lapack` does."""

from __future__ import annotations

import math
from typing import Any

from tracejit.numpy.elementwise.logic import isfinite
from tracejit.numpy.linalg.stacks import (
    abs1,
    diagonal_of,
    nan_unless,
    per_matrix,
    transposed_matrices,
    triangle,
    where_like,
)
from tracejit.numpy.operands import cast, real_dtype, resized, sliced
from tracejit.trace.array import Array
from tracejit.trace.dtypes import INT32, INT64
from tracejit.trace.sizes import is_dynamic
from tracejit.trace.types import ArrayType


def is_worthwhile(*operands: Array) -> bool:
    """The libraries take one matrix at a time, so a stack of many small ones is better done all at once."""
    if any(is_dynamic(*x.shape) or not x.size for x in operands):
        return False
    return math.prod(operands[0].shape[:-2]) <= max(operands[0].shape[-2:])


def _call(name: str, operands: list[Array], results: list[ArrayType], **params: Any) -> list[Array]:
    from tracejit.gpu_nvptx.libraries.calls import call

    return call(name, operands, results, dtype=operands[0].dtype.name, **params)


def _factorize(name: str, a: Array, *results: ArrayType, more: Any = (), **params: Any) -> list[Array]:
    """What cuSOLVER leaves in the matrices, its other results, and whether it succeeded on each."""
    *stack, m, n = a.shape
    start, status = transposed_matrices(a), ArrayType(tuple(stack), INT32)
    sizes = math.prod(stack), m, n
    first, *rest, codes = _call(name, [start, *more], [start.type, *results, status], sizes=sizes, **params)
    return [transposed_matrices(first), *rest, codes == 0]


def _along_diagonal(a: Array, dtype: Any) -> ArrayType:
    return ArrayType((*a.shape[:-2], min(a.shape[-2:])), dtype)


def cholesky(a: Array) -> list[Array]:
    factor, good = _factorize("potrf", a)
    return [triangle(nan_unless(factor, good & (diagonal_of(factor).real > 0).all(-1)), lower=True)]


def lu(a: Array) -> list[Array]:
    factors, pivots, _ = _factorize("getrf", a, _along_diagonal(a, INT64))
    return [factors, cast(pivots - 1, INT32)]


def triangular_solve(a: Array, b: Array, **params: bool) -> list[Array]:
    return _call("trsm", [a, b], [b.type], sizes=(math.prod(b.shape[:-2]), *b.shape[-2:]), **params)


def reflectors(a: Array) -> list[Array]:
    return _factorize("geqrf", a, _along_diagonal(a, a.dtype))[:2]


def reflector_product(packed: Array, weights: Array, columns: int) -> list[Array]:
    k, last = weights.shape[-1], packed.ndim - 1
    return _factorize("orgqr", resized(sliced(packed, last, 0, k), last, columns), more=[weights], k=k)[:1]


def _finite(a: Array) -> tuple[Array, Array]:
    """Matrices for an iterative routine, which might never finish on NaN; and whether each was finite."""
    good = isfinite(abs1(a * 0.5)).all((-2, -1))
    return where_like(per_matrix(good, a.shape), a), good


def eigh(a: Array, vectors: bool) -> list[Array]:
    a, finite = _finite(a)
    basis, values, good = _factorize("syevd", a, _along_diagonal(a, real_dtype(a.dtype)), vectors=vectors)
    return [nan_unless(x, finite & good) for x in [values, basis][: 1 + vectors]]


def svd(a: Array, vectors: bool, complete: bool) -> list[Array]:
    *stack, m, n = a.shape
    if m < n:  # which cuSOLVER refuses
        values, *bases = svd(transposed_matrices(a), vectors, complete)
        return [values, *map(transposed_matrices, reversed(bases))]
    a, finite = _finite(a)
    shapes = [(*stack, m if complete else n, m), (*stack, n, n)] * vectors
    types = _along_diagonal(a, real_dtype(a.dtype)), *map(a.type.with_shape, shapes)
    _, values, *bases, good = _factorize("gesvd", a, *types, job="SA"[complete] if vectors else "N")
    return [nan_unless(x, finite & good) for x in [values, *map(transposed_matrices, bases)]]
