"""Eager linear algebra: SciPy's wrappers of the routines that compiled code calls, one matrix at a time.

They raise nothing on a singular matrix, where NumPy's functions would.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

Results = list[np.ndarray]

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd"}
WORKSPACE_PER_COLUMN = 64
"""A workspace of this many values for each column lets LAPACK use its blocked algorithms."""


@functools.cache
def routine(name: str, dtype: np.dtype) -> str:
    """The full name of a routine, given its name for real numbers."""
    return _PREFIXES[dtype.name] + (_COMPLEX_NAMES.get(name, name) if dtype.kind == "c" else name)


@functools.cache
def _wrapper(name: str, dtype: np.dtype, suffix: str = "") -> Any:
    library = importlib.import_module("scipy.linalg.blas" if name == "trsm" else "scipy.linalg.lapack")
    return getattr(library, routine(name, dtype) + suffix)


@functools.lru_cache(maxsize=256)
def work_size(name: str, dtype: np.dtype, m: int, n: int, vectors: bool, complete: bool = False) -> int:
    """The size of workspace with which an iterative routine is fastest."""
    query = _wrapper(name, dtype, "_lwork")
    if name == "gesdd":
        answer = query(m, n, compute_uv=vectors, full_matrices=complete)
    elif name == "geev":
        answer = query(n, compute_vl=False, compute_vr=vectors)
    else:
        answer = query(n, compute_v=vectors, lower=True)
    # The answer is a float, which in single precision may have been rounded down.
    return int(answer[0].real * (1 + 2**-22)) + 1


def lu(a: np.ndarray) -> Results:
    return list(_wrapper("getrf", a.dtype)(a)[:2])


def row_order(pivots: np.ndarray, size: int) -> Results:
    order = list(range(size))
    for step, pivot in enumerate(pivots.tolist()):
        if 0 <= pivot < size:
            order[step], order[pivot] = order[pivot], order[step]
    return [np.array(order, np.int32)]


def _all_nan(x: np.ndarray) -> np.ndarray:
    return np.full_like(x, complex(np.nan, np.nan) if x.dtype.kind == "c" else np.nan)


def cholesky(a: np.ndarray) -> Results:
    factor, status = _wrapper("potrf", a.dtype)(a, lower=True)
    return [factor if status == 0 and (factor.diagonal().real > 0).all() else np.tril(_all_nan(factor))]


def triangular_solve(a: np.ndarray, b: np.ndarray, lower: bool, unit: bool, transposed: bool) -> Results:
    return [_wrapper("trsm", a.dtype)(1, a.T, b.T, side=1, lower=not lower, trans_a=transposed, diag=unit).T]


def factored_solve(factors: np.ndarray, order: np.ndarray, b: np.ndarray, transposed: bool) -> Results:
    b = b if transposed else b[order]
    for lower in (not transposed, transposed):
        (b,) = triangular_solve(factors, b, lower, lower, transposed)
    return [b[np.argsort(order)] if transposed else b]


def reflectors(a: np.ndarray) -> Results:
    return list(_wrapper("geqrf", a.dtype)(a, lwork=WORKSPACE_PER_COLUMN * a.shape[1])[:2])


def reflector_product(packed: np.ndarray, weights: np.ndarray, columns: int) -> Results:
    start = np.zeros((len(packed), columns), packed.dtype, order="F")
    start[:, : len(weights)] = packed[:, : len(weights)]
    size = WORKSPACE_PER_COLUMN * columns
    return [_wrapper("orgqr", packed.dtype)(start, weights, lwork=size, overwrite_a=True)[0]]


def column_order(a: np.ndarray) -> Results:
    return [_wrapper("geqp3", a.dtype)(a)[1] - 1]


def _iterate(name: str, a: np.ndarray, **options: Any) -> Results:
    """An iterative routine's results, which are NaN if it fails. It never sees NaN, on which it may hang."""
    finite = np.isfinite(a).all()
    *results, status = _wrapper(name, a.dtype)(a if finite else np.zeros_like(a), **options)
    return results if finite and status == 0 else list(map(_all_nan, results))


def eigh(a: np.ndarray, vectors: bool) -> Results:
    size = work_size("syevd", a.dtype, *a.shape, vectors)
    return _iterate("syevd", a, compute_v=vectors, lower=True, lwork=size)[: 1 + vectors]


def svd(a: np.ndarray, vectors: bool, complete: bool) -> Results:
    size = work_size("gesdd", a.dtype, *a.shape, vectors, complete)
    u, values, vh = _iterate("gesdd", a, compute_uv=vectors, full_matrices=complete, lwork=size)
    return [values, u, vh] if vectors else [values]


def _complex_vectors(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    first = np.flatnonzero(values.imag > 0)
    basis = np.where(np.isnan(values), values, basis)
    basis[:, first] += 1j * basis[:, first + 1]
    basis[:, first + 1] = basis[:, first].conj()
    return basis


def eig(a: np.ndarray, vectors: bool, left: bool = False) -> Results:
    size = work_size("geev", a.dtype, *a.shape, vectors)
    *parts, left_basis, basis = _iterate("geev", a, compute_vl=left, compute_vr=vectors, lwork=size)
    bases = [basis, left_basis][: vectors + left]
    if a.dtype.kind == "c":
        return [parts[0], *bases]
    values = parts[0] + 1j * parts[1]
    return [values, *(_complex_vectors(x, values) for x in bases)]


def schur(a: np.ndarray, vectors: bool) -> Results:
    finite, size = np.isfinite(a).all(), WORKSPACE_PER_COLUMN * len(a)
    form, *_, basis, _, status = _wrapper("gees", a.dtype)(
        lambda *value: False, a if finite else np.zeros_like(a), compute_v=vectors, lwork=size
    )
    return [x if finite and status == 0 else _all_nan(x) for x in [form, basis][: 1 + vectors]]
