"""Sylvester's equation, square roots and other functions of a matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.control_flow import fori_loop
from tracejit.lax.implicit import custom_linear_solve
from tracejit.numpy import linalg
from tracejit.numpy.arguments import require_choice
from tracejit.numpy.elementwise.elementary import sqrt
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.linalg import spectra
from tracejit.numpy.linalg.factorizations import triangular_solve
from tracejit.numpy.linalg.stacks import (
    adjoint,
    as_column,
    as_complex,
    as_result,
    as_row,
    diagonal_distance,
    diagonal_of,
    float_operands,
    iota,
    is_complex,
    matrix_operand,
    nan_unless,
    precise_matmul,
    require_square,
    transposed_matrices,
    where_like,
)
from tracejit.numpy.operands import ArrayLike, broadcasted, cast, common_shape
from tracejit.primitives.elementwise import stop_gradient
from tracejit.primitives.higher_order.composite import composite
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located

_MOST_ERROR = 0.1
"""`funm` gives NaN where its estimate of the relative error is above this, so that no digit is known."""


def _schur(a: Array) -> list[Array]:
    return spectra.schur(as_complex(stop_gradient(a)), vectors=True)


def _column(x: Array, step: Array) -> Array:
    return as_column(x.take(step, -1, mode="clip"))


def _substitute(triangle: Array, diagonal: Array, b: Array) -> Array:
    """Solve with an upper triangular matrix whose diagonal is replaced by a column."""
    matrix = where_like(diagonal_distance(triangle.shape) != 0, triangle, diagonal)
    return triangular_solve(matrix, b, lower=False, unit=False, transposed=False)


def _bartels_stewart(first: Sequence[Array], second: Sequence[Array], c: Array) -> Array:
    """Solve `a x + x b == c`, given the Schur forms of `a` and `b`. It goes column by column."""
    (r, u), (s, v) = first, second

    def solve_column(step: Array, y: Array) -> Array:
        index, column = iota((c.shape[-1],), 0), _column(s, step)
        known = precise_matmul(where_like(index < step, y), column)
        diagonal = as_column(diagonal_of(r)) + as_row(column.take(step, -2, mode="clip"))
        return where(index == step, _substitute(r, diagonal, _column(y, step) - known), y)

    y = fori_loop(0, c.shape[-1], solve_column, precise_matmul(adjoint(u), precise_matmul(c, v)))
    x = precise_matmul(u, precise_matmul(y, adjoint(v)))
    return x if is_complex(c) else x.real


def _sylvester(a: Array, b: Array, c: Array, first: Sequence[Array], second: Sequence[Array]) -> Array:
    return custom_linear_solve(
        lambda x: precise_matmul(a, x) + precise_matmul(x, b),
        c,
        lambda _, y: _bartels_stewart(first, second, y),
        lambda _, y: transposed_matrices(_bartels_stewart(second, first, transposed_matrices(y))),
    )


def solve_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "schur", tol: float = 1e-8
) -> Array:
    """The X with `A @ X + X @ B == C`. Both methods use Schur forms.

    It is NaN if an eigenvalue of A and one of B sum to less than `tol` in magnitude.
    """
    name = "solve_sylvester"
    require_choice(name, "method", method, ("schur", "eigen"))
    operands, kind = float_operands(name, A, B, C)
    for x in operands[:2]:
        require_square(name, x)
    if operands[2].shape[-2:] != (shape := (operands[0].shape[-1], operands[1].shape[-1])):
        raise located(
            ValueError, f"{name}: expected C with matrices of shape {shape}, but got {operands[2].type}."
        )
    stack = common_shape(name, [x.shape[:-2] for x in operands])
    a, b, c = (broadcasted(name, x, stack + x.shape[-2:]) for x in operands)
    if not c.size:
        return as_result(c, kind)
    first, second = _schur(a), _schur(b)
    gap = abs(as_column(diagonal_of(first[0])) + as_row(diagonal_of(second[0]))).min((-2, -1))
    return as_result(nan_unless(_sylvester(a, b, c, first, second), gap >= tol), kind)


def _root_jvp(primals: Sequence[Array], root: Array, tangents: Sequence[Array]) -> Array:
    form = _schur(root)
    return _sylvester(root, root, tangents[0], form, form)


@composite("sqrtm", jvp=_root_jvp)
def _root(a: Array) -> Array:
    """Björck and Hammarling's method (1983): each column of a triangle's root solves a triangular system."""
    form, basis = _schur(a)
    roots, index = as_column(sqrt(diagonal_of(form))), iota((a.shape[-1],), 0)

    def add_column(step: Array, root: Array) -> Array:
        sums, above = roots + as_row(roots.take(step, -2, mode="clip")), as_column(index < step)
        column = _substitute(
            root, where_like(above & (sums != 0), sums, 1), where_like(above, _column(form, step))
        )
        # Between two zero eigenvalues there must be nothing left to divide.
        column = where_like((sums != 0) | (column == 0), column, math.nan)
        return where(above & (index == step), column, root)

    root = fori_loop(1, a.shape[-1], add_column, where(diagonal_distance(a.shape) == 0, roots, 0))
    return precise_matmul(basis, precise_matmul(root, adjoint(basis)))


def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square root of each matrix, which is always complex. `blocksize` changes nothing.

    A singular matrix that has no such root gives NaN, and no singular matrix has a finite derivative.
    """
    a = as_complex(matrix_operand("sqrtm", A, square=True)[0])
    return _root(a) if a.size else a


@takes_callbacks("func")
def funm(A: ArrayLike, func: Callable[[Array], Array], disp: bool = True) -> Any:
    """The complex matrix with the eigenvectors of A, and with `func` of its eigenvalues.

    `func` acts on each element of a complex array. `disp=False` adds an estimate of the relative error, which
    grows as the eigenvectors become dependent. A matrix that has too few of them gives NaN.
    """
    values, basis = linalg.eig(matrix_operand("funm", A, square=True)[0])
    images = broadcasted("funm", cast(to_array(func(values), "funm"), values.dtype), values.shape)
    result = transposed_matrices(linalg.solve(*map(transposed_matrices, (basis, basis * as_row(images)))))
    growth = abs(linalg.inv(stop_gradient(basis))).sum(-2).max(-1, initial=1)
    error = where_like(growth == growth, growth * float(np.finfo(basis.dtype).eps), 1).clip(0, 1)
    result = nan_unless(result, error <= _MOST_ERROR)
    return result if disp else (result, error)
