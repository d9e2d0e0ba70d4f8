"""The primitives that iterate: eigenvalues and singular values, with their derivatives.

Compiled CPU code calls LAPACK for them at every size, and a GPU sends them to the host.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.arithmetic import minimum
from tracejit.numpy.linalg import lapack, references
from tracejit.numpy.linalg.declaration import Rule, declare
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
from tracejit.primitives.calls import Multiple
from tracejit.primitives.elementwise import stop_gradient
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.types import ArrayType

Arrays = Sequence[Array]
Positions = tuple[int, ...]

_ROUNDINGS = 4
"""LAPACK's values are within about this many roundings of the largest, so closer ones count as repeated."""


def _real_values(a: ArrayType) -> ArrayType:
    return along_diagonal(a).with_dtype(real_dtype(a.dtype))


def _declare(name: str, infer: Rule, reference: Rule, cpu: Rule, jvp: Rule) -> Multiple:
    """Only the derivative reads the parameter `uncoupled`, which `transforms/coupling.py` sets."""

    def ignoring(rule: Rule) -> Rule:
        return lambda *operands, uncoupled=(), **params: rule(*operands, **params)

    return declare(name, ignoring(infer), ignoring(reference), cpu=ignoring(cpu), jvp=jvp)


def _uncertainties(a: Array, values: Array, left: Array, right: Array, uncoupled: Positions) -> Array:
    """How far rounding may have moved each value, or -inf for a coupled one, which then equals no other.

    The bound goes entry by entry, so the small values of a graded matrix stay distinct.
    """
    a, values, left, right = (abs(stop_gradient(x)) for x in (a, values, left, right))
    sizes = minimum((left * product(a, right)).sum(-2), values.max(-1, keepdims=True, initial=0))
    index = positions(values.shape, -1)
    counted = index < 0
    for _, run in itertools.groupby(enumerate(uncoupled), lambda pair: pair[1] - pair[0]):
        members = [position for _, position in run]
        counted = counted | ((index >= members[0]) & (index <= members[-1]))
    return choose(counted, sizes * (_ROUNDINGS * float(np.finfo(a.dtype).eps)), -math.inf)


def _gaps(values: Array) -> Array:
    """values[j] - values[i] in row i and column j."""
    return as_row(values) - as_column(values)


def _negligible(gaps: Array, uncertainties: Array) -> Array:
    return abs(gaps) <= as_row(uncertainties) + as_column(uncertainties)


def _over(x: Array, divisor: Array, left_out: Array) -> Array:
    return choose(~left_out, x / choose(~left_out, divisor, 1))


def _eigh_rotation(a: Array, values: Array, basis: Array, change: Array, uncoupled: Positions) -> Array:
    """V^H dV, given V^H dA V."""
    diagonal = below(a.shape) == 0
    if len(uncoupled) < 2:
        return _over(change, _gaps(values), diagonal)
    tied = _negligible(_gaps(values), _uncertainties(a, values, basis, basis, uncoupled))
    # With no rotation among tied vectors, V^H A V moves to a block diagonal matrix. Its value is known, but
    # second derivatives need its tangent. The power makes third ones NaN, since they would need more terms.
    reduced = product(adjoint(basis), product(a, basis))
    drift = reduced - stop_gradient(reduced)
    gaps = _gaps(stop_gradient(values) + real_part(diagonal_of(drift)))
    blocks = choose(tied & ~diagonal, drift + abs(drift) ** 1.5)
    first = _over(change, gaps, tied | diagonal)
    return _over(change + product(blocks, first) - product(first, blocks), gaps, tied | diagonal)


def _eigh_jvp(
    primals: Arrays, results: Arrays, tangents: Arrays, vectors: bool, uncoupled: Positions = ()
) -> list[Array]:
    values, basis = results if vectors else eigh(*primals, vectors=True)
    moved = product(mirrored(tangents[0]), basis)
    slopes = real_part(conjugate(basis) * moved).sum(-2)
    if not vectors:
        return [slopes]
    rotation = _eigh_rotation(mirrored(primals[0]), values, basis, product(adjoint(basis), moved), uncoupled)
    return [slopes, product(basis, rotation)]


eigh = _declare(
    "eigh", lambda a, vectors: [_real_values(a), a][: 1 + vectors], references.eigh, lapack.eigh, _eigh_jvp
)
"""eigh(a, vectors) reads the lower triangle, and gives the values in ascending order."""


def _svd_type(a: ArrayType, vectors: bool, complete: bool) -> list[ArrayType]:
    *stack, m, n = a.shape
    columns, rows = (m, n) if complete else (min(m, n),) * 2
    bases = [a.with_shape((*stack, m, columns)), a.with_shape((*stack, rows, n))]
    return [_real_values(a), *bases] if vectors else [_real_values(a)]


def _svd_jvp(
    primals: Arrays,
    results: Arrays,
    tangents: Arrays,
    vectors: bool,
    complete: bool,
    uncoupled: Positions = (),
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
    gaps, uncertainties = _gaps(values), _uncertainties(a, values, u, adjoint(vh), uncoupled)
    diagonal, null = below(gaps.shape) == 0, values <= uncertainties
    together = _over((both + adjoint(both)) * 0.5, gaps, diagonal | _negligible(gaps, uncertainties))
    opposed = _over((both - adjoint(both)) * 0.5, sums, (sums == 0) | _negligible(sums, uncertainties))
    du, dvh = product(u, together + opposed), product(opposed - together, vh)
    if m > n:
        du = du + _over(moved - product(u, both), as_row(values), as_row(null))
    if n > m:
        dvh = dvh + _over(product(adjoint(u), da) - product(both, vh), as_column(values), as_column(null))
    return [slopes, du, dvh]


svd = _declare("svd", _svd_type, references.svd, lapack.svd, _svd_jvp)
"""svd(a, vectors, complete) gives the values in descending order, and then U and V^H."""


def _eig_type(a: ArrayType, vectors: bool) -> list[ArrayType]:
    basis = a.with_dtype(dtypes.WHOLE[real_dtype(a.dtype)])
    return [along_diagonal(basis), basis][: 1 + vectors]


def _eig_jvp(
    primals: Arrays, results: Arrays, tangents: Arrays, vectors: bool, uncoupled: Positions = ()
) -> list[Any]:
    values, basis = results if vectors else eig(*primals, vectors=True)
    both = general_solve("eig", basis, product(cast(tangents[0], basis.dtype), basis), vector=False)
    if not vectors or not basis.size:
        return [diagonal_of(both), None][: 1 + vectors]
    gaps = _gaps(values)
    tied = _negligible(gaps, _uncertainties(primals[0], values, basis, basis, uncoupled))
    # A multiple of each vector is removed, so that its length stays 1 and its largest entry real.
    free = product(basis, _over(both, gaps, tied | (below(gaps.shape) == 0)))
    largest = positions(basis.shape, -2) == squared_magnitude(basis).argmax(-2, keepdims=True)
    ratio = choose(largest, free).sum(-2) / choose(largest, basis).sum(-2)
    excess = real_part(conjugate(basis) * free).sum(-2) + ratio - real_part(ratio)
    return [diagonal_of(both), free - basis * as_row(excess)]


eig = _declare("eig", _eig_type, references.eig, lapack.eig, _eig_jvp)
"""eig(a, vectors) gives complex values and right eigenvectors."""
