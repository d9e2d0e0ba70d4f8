"""The primitives that iterate: eigenvalues and singular values, with their derivatives.

Compiled CPU code calls LAPACK for them at every size, and a GPU sends them to the host.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.elementwise.arithmetic import minimum
from tracejit.numpy.linalg.declaration import Rule, declare
from tracejit.numpy.linalg.factorizations import along_diagonal, mirrored
from tracejit.numpy.linalg.implementations import lapack, references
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
from tracejit.primitives.elementwise import stop_gradient
from tracejit.primitives.higher_order.calls import Multiple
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
    """Only the derivative reads the parameter `uncoupled`, which `transforms/autodiff/coupling.py` sets."""

    def ignoring(rule: Rule) -> Rule:
        return lambda *operands, uncoupled=(), **params: rule(*operands, **params)

    return declare(name, ignoring(infer), ignoring(reference), cpu=ignoring(cpu), jvp=jvp, spectral=True)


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


def _drift(x: Array) -> Array:
    """Zero, with the tangent of `x`. The power makes its second derivative NaN."""
    zero = x - stop_gradient(x)
    return zero + abs(zero) ** 1.5


def _block_diagonal(reduced: Array, values: Array, tied: Array) -> tuple[Array, Array]:
    """U^H A V as its real diagonal, and the rest.

    With no rotation among tied vectors, it moves to a matrix with a block for each repeated value. The rest
    is zero, but second derivatives need its tangent. Third ones would need more terms, and are NaN.
    """
    diagonal = real_part(diagonal_of(reduced))
    rest = choose(below(reduced.shape) != 0, reduced, reduced - as_row(diagonal))
    return stop_gradient(values) + (diagonal - stop_gradient(diagonal)), choose(tied, _drift(rest))


def _eigh_rotation(a: Array, values: Array, basis: Array, change: Array, uncoupled: Positions) -> Array:
    """V^H dV, given V^H dA V."""
    diagonal = below(a.shape) == 0
    if len(uncoupled) < 2:
        return _over(change, _gaps(values), diagonal)
    tied = _negligible(_gaps(values), _uncertainties(a, values, basis, basis, uncoupled))
    values, blocks = _block_diagonal(product(adjoint(basis), product(a, basis)), values, tied & ~diagonal)
    first = _over(change, _gaps(values), tied | diagonal)
    return _over(change + product(blocks, first) - product(first, blocks), _gaps(values), tied | diagonal)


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


def _singular_tangents(
    a: Array, values: Array, u: Array, v: Array, moved: Array, uncoupled: Positions
) -> tuple[Array, Array]:
    """dU and dV of a matrix that is not wide, given dA V."""
    uncertainties, diagonal = _uncertainties(a, values, u, v, uncoupled), below(v.shape) == 0
    tied, null = _negligible(_gaps(values), uncertainties), as_row(values <= uncertainties)
    both_null = _negligible(as_row(values) + as_column(values), uncertainties)

    def rotations(change: Array, values: Array) -> tuple[Array, Array]:
        # The Hermitian part of U^H dA V rotates both bases one way, and the rest rotates them opposite ways.
        sums = as_row(values) + as_column(values)
        together = _over((change + adjoint(change)) * 0.5, _gaps(values), diagonal | tied)
        opposed = _over((change - adjoint(change)) * 0.5, sums, (sums == 0) | both_null)
        return together + opposed, together - opposed

    change, tall = product(adjoint(u), moved), u.shape != v.shape
    outside = moved - product(u, change)
    if uncoupled:
        image = product(a, v)
        reduced = product(adjoint(u), image)
        values, blocks = _block_diagonal(reduced, values, (tied & ~diagonal) | both_null)
        left, right = rotations(change, values)
        change = change - product(left, blocks) + product(blocks, right)
        if tall:
            # A zero value is tied to the vectors that U lacks, so A V drifts out of the span of U.
            leak, first = (
                choose(null, _drift(image - product(u, reduced))),
                _over(outside, as_row(values), null),
            )
            change = change + product(adjoint(first), leak)
            outside = outside + product(leak, right) - product(first, blocks)
    left, right = rotations(change, values)
    du = product(u, left)
    return du + _over(outside, as_row(values), null) if tall else du, product(v, right)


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
    if m >= n:
        du, dv = _singular_tangents(a, values, u, adjoint(vh), moved, uncoupled)
    else:
        dv, du = _singular_tangents(adjoint(a), values, adjoint(vh), u, product(adjoint(da), u), uncoupled)
    return [slopes, du, adjoint(dv)]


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
