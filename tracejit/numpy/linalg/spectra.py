"""The primitives that iterate: eigenvalues and singular values, with their derivatives.

Compiled CPU code calls LAPACK for them, except on stacks of tiny matrices. A GPU calls cuSOLVER for `eigh`
and `svd` where it can, and otherwise sends them to the host.

The vectors of equal (tied) values rotate infinitely fast. That rotation cancels unless the program combines
those values with their vectors, so the derivative leaves it out for the `uncoupled` values, which it does not
combine.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.elementwise.arithmetic import minimum
from tracejit.numpy.elementwise.complex_numbers import conjugate, real
from tracejit.numpy.linalg.declaration import Implementation, declare
from tracejit.numpy.linalg.factorizations import along_diagonal, hermitian_from_triangle, hermitian_tangent
from tracejit.numpy.linalg.implementations import lanes, lapack, nvidia, references
from tracejit.numpy.linalg.solving import general_solve
from tracejit.numpy.linalg.stacks import (
    adjoint,
    as_column,
    as_row,
    diagonal_distance,
    diagonal_of,
    iota,
    precise_matmul,
    squared_magnitude,
    where_like,
)
from tracejit.numpy.operands import cast, real_dtype
from tracejit.primitives.elementwise import stop_gradient
from tracejit.primitives.higher_order.calls import Multiple
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.types import ArrayType

Arrays = Sequence[Array]
Positions = tuple[int, ...]

_ROUNDINGS = 4
"""LAPACK's values are accurate to about this many ulps of the largest, so closer ones count as repeated."""


def _real_values(a: ArrayType) -> ArrayType:
    return along_diagonal(a).with_dtype(real_dtype(a.dtype))


def _declare(
    name: str,
    infer: Implementation,
    reference: Implementation,
    jvp: Implementation,
    **lowerings: Implementation,
) -> Multiple:
    """Only the derivative reads the parameter `uncoupled`, which `transforms/autodiff/coupling.py` sets."""

    def ignoring(rule: Implementation) -> Implementation:
        return lambda *operands, uncoupled=(), **params: rule(*operands, **params)

    rules: dict[str, Any] = {key: ignoring(rule) for key, rule in lowerings.items()}
    return declare(name, ignoring(infer), ignoring(reference), jvp=jvp, spectral=True, **rules)


def _uncertainties(a: Array, values: Array, left: Array, right: Array, uncoupled: Positions) -> Array:
    """How far rounding may have moved each value, or -inf for a coupled one, which then equals no other.

    The bound goes entry by entry, so the small values of a graded matrix stay distinct.
    """
    a, values, left, right = (abs(stop_gradient(x)) for x in (a, values, left, right))
    sizes = minimum((left * precise_matmul(a, right)).sum(-2), values.max(-1, keepdims=True, initial=0))
    index = iota(values.shape, -1)
    counted = index < 0
    for _, run in itertools.groupby(enumerate(uncoupled), lambda pair: pair[1] - pair[0]):
        members = [position for _, position in run]
        counted = counted | ((index >= members[0]) & (index <= members[-1]))
    return where_like(counted, sizes * (_ROUNDINGS * float(np.finfo(a.dtype).eps)), -math.inf)


def _gaps(values: Array) -> Array:
    """values[j] - values[i] in row i and column j."""
    return as_row(values) - as_column(values)


def _negligible(gaps: Array, uncertainties: Array) -> Array:
    return abs(gaps) <= as_row(uncertainties) + as_column(uncertainties)


def _masked_quotient(x: Array, divisor: Array, left_out: Array) -> Array:
    """`x / divisor`, but 0 where `left_out` holds."""
    return where_like(~left_out, x / where_like(~left_out, divisor, 1))


def _zero_with_tangent(x: Array) -> Array:
    """Zero, with the tangent of `x`. The power makes its second derivative NaN, rather than wrong."""
    zero = x - stop_gradient(x)
    return zero + abs(zero) ** 1.5


def _block_diagonal(reduced: Array, values: Array, tied: Array) -> tuple[Array, Array]:
    """The diagonal of `reduced`, which is U^H A V, and its entries between tied values.

    If tied vectors do not rotate, a perturbation makes that matrix block diagonal, with a block for each
    repeated value. The entries off the diagonal are zero, but second derivatives need their tangents. Third
    derivatives would need more terms, and are NaN.
    """
    diagonal = real(diagonal_of(reduced))
    rest = where_like(diagonal_distance(reduced.shape) != 0, reduced, reduced - as_row(diagonal))
    values = stop_gradient(values) + (diagonal - stop_gradient(diagonal))
    return values, where_like(tied, _zero_with_tangent(rest))


def _eigh_rotation(a: Array, values: Array, basis: Array, change: Array, uncoupled: Positions) -> Array:
    """V^H dV, given V^H dA V."""
    diagonal = diagonal_distance(a.shape) == 0
    if len(uncoupled) < 2:
        return _masked_quotient(change, _gaps(values), diagonal)
    tied = _negligible(_gaps(values), _uncertainties(a, values, basis, basis, uncoupled))
    values, blocks = _block_diagonal(
        precise_matmul(adjoint(basis), precise_matmul(a, basis)), values, tied & ~diagonal
    )
    first = _masked_quotient(change, _gaps(values), tied | diagonal)
    return _masked_quotient(
        change + precise_matmul(blocks, first) - precise_matmul(first, blocks), _gaps(values), tied | diagonal
    )


def _eigh_jvp(
    primals: Arrays, results: Arrays, tangents: Arrays, vectors: bool, uncoupled: Positions = ()
) -> list[Array]:
    values, basis = results if vectors else eigh(*primals, vectors=True)
    moved = precise_matmul(hermitian_tangent(tangents[0]), basis)
    slopes = real(conjugate(basis) * moved).sum(-2)
    if not vectors:
        return [slopes]
    rotation = _eigh_rotation(
        hermitian_from_triangle(primals[0]), values, basis, precise_matmul(adjoint(basis), moved), uncoupled
    )
    return [slopes, precise_matmul(basis, rotation)]


eigh = _declare(
    "eigh",
    lambda a, vectors: [_real_values(a), a][: 1 + vectors],
    references.eigh,
    _eigh_jvp,
    cpu=lapack.eigh,
    lanes=lanes.eigh,
    library=nvidia.eigh,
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
    """dU and dV of a matrix with no more columns than rows, given `moved`, which is dA V."""
    uncertainties, diagonal = _uncertainties(a, values, u, v, uncoupled), diagonal_distance(v.shape) == 0
    tied, null = _negligible(_gaps(values), uncertainties), as_row(values <= uncertainties)
    both_null = _negligible(as_row(values) + as_column(values), uncertainties)

    def rotations(change: Array, values: Array) -> tuple[Array, Array]:
        # The Hermitian part of U^H dA V rotates both bases one way, and the rest rotates them opposite ways.
        sums = as_row(values) + as_column(values)
        together = _masked_quotient((change + adjoint(change)) * 0.5, _gaps(values), diagonal | tied)
        opposed = _masked_quotient((change - adjoint(change)) * 0.5, sums, (sums == 0) | both_null)
        return together + opposed, together - opposed

    change, has_more_rows = precise_matmul(adjoint(u), moved), u.shape != v.shape
    outside = moved - precise_matmul(u, change)
    if uncoupled:
        image = precise_matmul(a, v)
        reduced = precise_matmul(adjoint(u), image)
        values, blocks = _block_diagonal(reduced, values, (tied & ~diagonal) | both_null)
        left, right = rotations(change, values)
        change = change - precise_matmul(left, blocks) + precise_matmul(blocks, right)
        if has_more_rows:
            # A zero value is tied to the vectors that U lacks, so A V drifts out of the span of U.
            leak = where_like(null, _zero_with_tangent(image - precise_matmul(u, reduced)))
            first = _masked_quotient(outside, as_row(values), null)
            change = change + precise_matmul(adjoint(first), leak)
            outside = outside + precise_matmul(leak, right) - precise_matmul(first, blocks)
    left, right = rotations(change, values)
    du = precise_matmul(u, left)
    du = du + _masked_quotient(outside, as_row(values), null) if has_more_rows else du
    return du, precise_matmul(v, right)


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
    moved = precise_matmul(da, adjoint(vh))
    slopes = real(conjugate(u) * moved).sum(-2)
    if not vectors:
        return [slopes]
    if m >= n:
        du, dv = _singular_tangents(a, values, u, adjoint(vh), moved, uncoupled)
    else:
        dv, du = _singular_tangents(
            adjoint(a), values, adjoint(vh), u, precise_matmul(adjoint(da), u), uncoupled
        )
    return [slopes, du, adjoint(dv)]


svd = _declare(
    "svd", _svd_type, references.svd, _svd_jvp, cpu=lapack.svd, lanes=lanes.svd, library=nvidia.svd
)
"""svd(a, vectors, complete) gives the values in descending order, and then U and V^H."""


def _eig_type(a: ArrayType, vectors: bool, left: bool = False) -> list[ArrayType]:
    basis = a.with_dtype(dtypes.WHOLE[real_dtype(a.dtype)])
    return [along_diagonal(basis), *[basis] * (vectors + left)]


def _eig_tangents(a: Array, da: Array, values: Array, basis: Array, uncoupled: Positions) -> list[Any]:
    """The tangents of the eigenvalues and of the right eigenvectors."""
    both = general_solve("eig", basis, precise_matmul(cast(da, basis.dtype), basis), vector=False)
    if not basis.size:
        return [diagonal_of(both), None]
    gaps = _gaps(values)
    tied = _negligible(gaps, _uncertainties(a, values, basis, basis, uncoupled))
    # A multiple of each vector is removed, so that its length stays 1 and its largest entry real.
    free = precise_matmul(basis, _masked_quotient(both, gaps, tied | (diagonal_distance(gaps.shape) == 0)))
    largest = iota(basis.shape, -2) == squared_magnitude(basis).argmax(-2, keepdims=True)
    ratio = where_like(largest, free).sum(-2) / where_like(largest, basis).sum(-2)
    excess = real(conjugate(basis) * free).sum(-2) + ratio - real(ratio)
    return [diagonal_of(both), free - basis * as_row(excess)]


def _eig_jvp(
    primals: Arrays,
    results: Arrays,
    tangents: Arrays,
    vectors: bool,
    left: bool = False,
    uncoupled: Positions = (),
) -> list[Any]:
    (a,), (da,) = primals, tangents
    values, basis, *others = results if vectors else eig(a, vectors=True)
    # The left eigenvectors are the right ones of the conjugate transpose.
    rest = [_eig_tangents(adjoint(a), adjoint(da), conjugate(values), x, uncoupled)[1] for x in others]
    return _eig_tangents(a, da, values, basis, uncoupled)[: 1 + vectors] + rest


eig = _declare("eig", _eig_type, references.eig, _eig_jvp, cpu=lapack.eig)
"""eig(a, vectors, left) gives complex values, right eigenvectors, and after those the `left` ones."""


def _schur_jvp(*arguments: Any, **params: Any) -> Any:
    advice = "Use eig, or a function such as sqrtm or solve_sylvester, which have derivatives."
    raise located(NotImplementedError, f"schur: the Schur form has no derivative. {advice}")


schur = declare(
    "schur", lambda a, vectors: [a] * (1 + vectors), references.schur, cpu=lapack.schur, jvp=_schur_jvp
)
"""schur(a, vectors) gives the Schur form and its vectors, in the dtype of `a`."""
