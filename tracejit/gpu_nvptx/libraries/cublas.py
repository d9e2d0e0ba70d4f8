"""cuBLAS's routines, on stacks of row-major matrices. It reads each as its transpose."""

from __future__ import annotations

import numpy as np

from tracejit.gpu_nvptx.libraries.session import DATA_TYPES, PREFIXES, Session, bindings

_FLOAT32, _FLOAT64, _TF32 = 68, 70, 77  # cublasComputeType_t
_DEFAULT_ALGORITHM, _RIGHT = -1, 1


def gemm(
    session: Session,
    x: int,
    y: int,
    product: int,
    *,
    sizes: tuple[int, int, int, int],
    transposed: tuple[bool, bool],
    dtypes: tuple[str, str],
    tf32: bool,
) -> None:
    """(x y)^T = y^T x^T. `sizes` are the stack's, m, n and k, and `dtypes` the operands' and the result's."""
    (count, m, n, k), (given, made) = sizes, map(DATA_TYPES.__getitem__, dtypes)
    is_double = dtypes[0] == "float64"
    scales = np.array([1, 0], np.float64 if is_double else np.float32)
    alpha, beta = scales.ctypes.data, scales.ctypes.data + scales.itemsize
    left = y, given, k if transposed[1] else n, k * n
    right = x, given, m if transposed[0] else k, m * k
    compute = _FLOAT64 if is_double else _TF32 if tf32 and dtypes[0] == "float32" else _FLOAT32
    problem = int(transposed[1]), int(transposed[0]), n, m, k
    result = product, made, n, m * n
    multiply = bindings("cublas").gemm_strided_batched_ex
    multiply(session.blas, *problem, alpha, *left, *right, beta, *result, count, compute, _DEFAULT_ALGORITHM)


def trsm(
    session: Session,
    a: int,
    b: int,
    solution: int,
    *,
    sizes: tuple[int, int, int],
    dtype: str,
    lower: bool,
    unit: bool,
    transposed: bool,
) -> None:
    """x^T a^T = b^T. `sizes` are the stack's, and the rows and columns of b."""
    (count, n, columns), one = sizes, np.ones(1, dtype)
    solve = getattr(bindings("cublas"), f"{PREFIXES[dtype]}trsm")
    session.driver.copy(solution, b, count * n * columns * one.itemsize)
    form = _RIGHT, int(lower), int(transposed), int(unit)  # a lower triangle is read as an upper one
    for row in range(0, count * n * one.itemsize, n * one.itemsize):
        solve(
            session.blas,
            *form,
            columns,
            n,
            one.ctypes.data,
            a + row * n,
            n,
            solution + row * columns,
            columns,
        )
