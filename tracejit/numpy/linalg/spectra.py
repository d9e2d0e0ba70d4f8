"""The primitives that iterate: eigenvalues and singular values, with their derivatives.

Compiled CPU code calls LAPACK for them at every size, and a GPU sends them to the host.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.numpy.linalg import lapack, references
from tracejit.numpy.linalg.declaration import declare
from tracejit.numpy.linalg.factorizations import along_diagonal, mirrored
from tracejit.numpy.linalg.solving import general_solve
from tracejit.numpy.linalg.stacks import (
    adjoint,
    as_column,
    as_row,
    below,
    choose,
    conjugate,
    diagonal_of,
    positions,
    product,
    real_dtype,
    real_part,
    squared_magnitude,
)
from tracejit.numpy.operands import cast
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.types import ArrayType

Arrays = Sequence[Array]


def _real_values(a: ArrayType) -> ArrayType:
    return along_diagonal(a).with_dtype(real_dtype(a.dtype))


def _inverse_gaps(values: Array) -> Array:
    """1 / (values[j] - values[i]) in row i and column j, with zeros on the diagonal."""
    gaps = as_row(values) - as_column(values)
    apart = below(gaps.shape) != 0
    return choose(apart, 1 / choose(apart, gaps, 1))


def _eigh_jvp(primals: Arrays, results: Arrays, tangents: Arrays, vectors: bool) -> list[Array]:
    values, basis = results if vectors else eigh(*primals, vectors=True)
    moved = product(mirrored(tangents[0]), basis)
    slopes = real_part(conjugate(basis) * moved).sum(-2)
    return (
        [slopes, product(basis, _inverse_gaps(values) * product(adjoint(basis), moved))]
        if vectors
        else [slopes]
    )


eigh = declare(
    "eigh",
    lambda a, vectors: [_real_values(a), a][: 1 + vectors],
    references.eigh,
    cpu=lapack.eigh,
    jvp=_eigh_jvp,
)
"""eigh(a, vectors) reads the lower triangle, and gives the values in ascending order."""


def _svd_type(a: ArrayType, vectors: bool, complete: bool) -> list[ArrayType]:
    *stack, m, n = a.shape
    columns, rows = (m, n) if complete else (min(m, n),) * 2
    bases = [a.with_shape((*stack, m, columns)), a.with_shape((*stack, rows, n))]
    return [_real_values(a), *bases] if vectors else [_real_values(a)]


def _svd_jvp(
    primals: Arrays, results: Arrays, tangents: Arrays, vectors: bool, complete: bool
) -> list[Array]:
    (a,), (da,) = primals, tangents
    m, n = a.shape[-2:]
    if complete:
        raise located(
            NotImplementedError,
            f"svd: the extra singular vectors of {a.type} are not unique, so they have no derivative. "
            "Pass full_matrices=False.",
        )
    values, u, vh = results if vectors else svd(a, vectors=True, complete=False)
    moved = product(da, adjoint(vh))
    slopes = real_part(conjugate(u) * moved).sum(-2)
    if not vectors:
        return [slopes]
    # The Hermitian part of U^H dA V turns both bases one way, and the rest turns them opposite ways.
    both, sums = product(adjoint(u), moved), as_row(values) + as_column(values)
    together = (both + adjoint(both)) * (0.5 * _inverse_gaps(values))
    opposed = (both - adjoint(both)) * (0.5 / choose(sums != 0, sums, 1))
    du, dvh = product(u, together + opposed), product(opposed - together, vh)
    if m > n:
        du = du + (moved - product(u, both)) / as_row(values)
    if n > m:
        dvh = dvh + (product(adjoint(u), da) - product(both, vh)) / as_column(values)
    return [slopes, du, dvh]


svd = declare("svd", _svd_type, references.svd, cpu=lapack.svd, jvp=_svd_jvp)
"""svd(a, vectors, complete) gives the values in descending order, and then U and V^H."""


def _eig_type(a: ArrayType, vectors: bool) -> list[ArrayType]:
    basis = a.with_dtype(dtypes.WHOLE[real_dtype(a.dtype)])
    return [along_diagonal(basis), basis][: 1 + vectors]


def _eig_jvp(primals: Arrays, results: Arrays, tangents: Arrays, vectors: bool) -> list[Any]:
    values, basis = results if vectors else eig(*primals, vectors=True)
    both = general_solve("eig", basis, product(cast(tangents[0], basis.dtype), basis), vector=False)
    if not vectors or not basis.size:
        return [diagonal_of(both), None][: 1 + vectors]
    # A multiple of each vector is removed, so that its length stays 1 and its largest entry real.
    free = product(basis, _inverse_gaps(values) * both)
    largest = positions(basis.shape, -2) == squared_magnitude(basis).argmax(-2, keepdims=True)
    ratio = choose(largest, free).sum(-2) / choose(largest, basis).sum(-2)
    excess = real_part(conjugate(basis) * free).sum(-2) + ratio - real_part(ratio)
    return [diagonal_of(both), free - basis * as_row(excess)]


eig = declare("eig", _eig_type, references.eig, cpu=lapack.eig, jvp=_eig_jvp)
"""eig(a, vectors) gives complex values and right eigenvectors."""
