"""Linear systems, inverses and determinants."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.numpy.arguments import require_choice, several_axes, static_int
from tracejit.numpy.arithmetic import sign
from tracejit.numpy.linalg import factorizations
from tracejit.numpy.linalg.stacks import (
    as_column,
    below,
    choose,
    diagonal_of,
    flipped,
    identity,
    inexact,
    is_complex,
    one_stack,
    per_matrix,
    positions,
    product,
    real_part,
    require_square,
    restored,
)
from tracejit.numpy.operands import ArrayLike, cast, common_shape, permuted, reshaped, stretch
from tracejit.primitives import elementwise, views
from tracejit.primitives.composite import composite
from tracejit.trace.array import Array
from tracejit.trace.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracer import full


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def solve_stacks(
    name: str, solver: Callable[..., Array], matrices: Sequence[Array], b: Array, vector: bool
) -> Array:
    """`solver(*matrices, b)`, with stacks broadcast. Right sides that share a matrix become its columns."""
    a = matrices[0]
    columns = as_column(b) if vector else b
    if columns.ndim < 2 or columns.shape[-2] != a.shape[-1]:
        n = a.shape[-1]
        raise located(
            ValueError,
            f"{name}: for the matrix {a.type}, expected b of shape ({n},) or (..., {n}, k), but got "
            f"{b.type}. Write a stack of vectors as b[..., None].",
        )
    stack = common_shape(name, [a.shape[:-2], columns.shape[:-2]])
    own = (1,) * (len(stack) + 2 - a.ndim) + a.shape[:-2]
    shared = [axis for axis, size in enumerate(stack) if size != own[axis]]
    kept = views.other_axes(len(stack), shared)
    order = (*kept, len(stack), *shared, len(stack) + 1)
    arranged = permuted(stretch(name, columns, stack + columns.shape[-2:]), order)
    outer, inner = arranged.shape[: len(kept)], arranged.shape[len(kept) :]
    matrices = [reshaped(x, outer + x.shape[a.ndim - 2 :]) for x in matrices]
    x = solver(*matrices, reshaped(arranged, (*outer, inner[0], math.prod(inner[1:]))))
    x = permuted(reshaped(x, arranged.shape), views.inverse_permutation(order))
    return reshaped(x, x.shape[:-1]) if vector else x


def _factors(a: Array) -> tuple[Array, Array]:
    factors, pivots = factorizations.lu(elementwise.stop_gradient(a))
    return factors, pivots


def _divide(a: Array, factors: Array, pivots: Array, b: Array) -> Array:
    order = factorizations.row_order(pivots, size=a.shape[-1])
    return factorizations.factored_solve(a, factors, order, b, transposed=False)


def general_solve(name: str, a: Array, b: Array, vector: bool) -> Array:
    return solve_stacks(name, lambda a, b: _divide(a, *_factors(a), b), [a], b, vector)


def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The `x` for which `a @ x == b`. `b` is a vector if it has one axis, and otherwise matrices.

    A singular matrix gives NaN or infinities, not an exception.
    """
    (a, b), kind = inexact("solve", a, b)
    require_square("solve", a)
    return restored(general_solve("solve", a, b, b.ndim == 1), kind)


def _invert(a: Array, factors: Array, pivots: Array) -> Array:
    return _divide(a, factors, pivots, identity(a.shape, a.dtype))


def _inverse_jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    # Not a product with `result`, which the stability rules would take for the user's.
    a, factors, pivots = primals
    return -_divide(a, factors, pivots, product(tangents[0], _invert(a, factors, pivots)))


@composite("inv", jvp=_inverse_jvp)
def _inverse(a: Array, factors: Array, pivots: Array) -> Array:
    return _invert(a, factors, pivots)


def inv(a: ArrayLike) -> Array:
    """The inverse of each matrix. For `1 / x` of each element, see `tracejit.numpy.reciprocal`.

    A singular matrix gives NaN or infinities. Under a transform, `inv(a) @ b` becomes `solve(a, b)`.
    """
    a, kind = one_stack("inv", a, square=True)
    return restored(_inverse(a, *_factors(a)), kind)


def _parity(pivots: Array, dtype: np.dtype) -> Array:
    return choose(pivots == positions(pivots.shape, -1), full(1, pivots.shape, dtype), -1)


def _pivot_product(factors: Array, pivots: Array) -> Array:
    return (diagonal_of(factors) * _parity(pivots, factors.dtype)).prod(-1)


def _relative_change(primals: Sequence[Array], da: Array) -> Array:
    """The derivative of the logarithm of the determinant."""
    return (flipped(_invert(*primals)) * da).sum((-2, -1))


def _adjugate_jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    growth = per_matrix(_relative_change(primals, tangents[0]), result.shape)
    a, factors, pivots = primals
    return growth * result - _divide(a, factors, pivots, product(tangents[0], result))


@composite("adjugate", jvp=_adjugate_jvp)
def _adjugate(a: Array, factors: Array, pivots: Array) -> Array:
    # The adjugate is continuous, so a pivot of zero may become a rounding error, which then cancels.
    largest = abs(factors).max((-2, -1), keepdims=True, initial=0)
    error = cast(choose(largest != 0, largest, 1) * float(np.finfo(a.dtype).eps), a.dtype)
    factors = choose((factors != 0) | (below(a.shape) != 0), factors, error)
    order = factorizations.row_order(pivots, size=a.shape[-1])
    inverse = factorizations.solve_in_two_steps(factors, order, identity(a.shape, a.dtype), transposed=False)
    return choose(largest != 0, per_matrix(_pivot_product(factors, pivots), a.shape) * inverse)


@composite(
    "det", jvp=lambda primals, result, tangents: (flipped(_adjugate(*primals)) * tangents[0]).sum((-2, -1))
)
def _determinant(a: Array, factors: Array, pivots: Array) -> Array:
    return _pivot_product(factors, pivots)


def _minor(a: Array, rows: Sequence[int], columns: Sequence[int]) -> Array:
    """The determinant of some rows and columns, expanded along the first row."""
    total = a[..., rows[0], columns[0]]
    for number, column in enumerate(columns if len(columns) > 1 else ()):
        term = a[..., rows[0], column] * _minor(a, rows[1:], [other for other in columns if other != column])
        total = term if number == 0 else total - term if number % 2 else total + term
    return total


def by_minors(a: Array) -> Array:
    return _minor(a, range(a.shape[-1]), range(a.shape[-1]))


def _by_cofactors(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    (a,), (da,), size = primals, tangents, primals[0].shape[-1]
    total = None
    for row, column in itertools.product(range(size), repeat=2):
        term = da[..., row, column]
        if size > 1:
            term = term * _minor(a, views.other_axes(size, [row]), views.other_axes(size, [column]))
        total = term if total is None else total - term if (row + column) % 2 else total + term
    assert total is not None
    return total


_small_determinant = composite("det", jvp=_by_cofactors)(by_minors)


def det(a: ArrayLike) -> Array:
    """The determinant of each matrix. Its first derivative is right at a singular matrix too."""
    a, kind = one_stack("det", a, square=True)
    size = a.shape[-1]
    return restored(_small_determinant(a) if 1 <= size <= 3 else _determinant(a, *_factors(a)), kind)


@composite(
    "logabsdet", jvp=lambda primals, result, tangents: real_part(_relative_change(primals, tangents[0]))
)
def log_magnitude(a: Array, factors: Array, pivots: Array) -> Array:
    return elementwise.log(abs(diagonal_of(factors))).sum(-1)


def _phase_jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    change = _relative_change(primals, tangents[0])
    return result * (change - real_part(change))


def determinant_sign(a: Array, factors: Array, pivots: Array) -> Array:
    diagonal = diagonal_of(factors)
    signs = choose(diagonal != 0, diagonal / abs(diagonal)) if is_complex(a) else sign(diagonal)
    return (signs * _parity(pivots, a.dtype)).prod(-1) + 0


_phase = composite("phase", jvp=_phase_jvp)(determinant_sign)


def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its size, which cannot overflow.

    A singular matrix gives 0 and -inf. Every `method` uses the LU factorization.
    """
    require_choice("slogdet", "method", method, (None, "lu", "qr"))
    a, kind = one_stack("slogdet", a, square=True)
    operands = a, *_factors(a)
    signs = (_phase if is_complex(a) else determinant_sign)(*operands)
    return SlogdetResult(restored(signs, kind), restored(log_magnitude(*operands), kind))


def matrix_power(a: ArrayLike, n: int) -> Array:
    """Each matrix to a constant integer power, by repeated squaring. A negative one inverts it first."""
    a, n = to_array(a, "matrix_power"), static_int("matrix_power", n, "the power")
    require_square("matrix_power", a)
    if n == 0:
        return cast(identity(a.shape, a.dtype), a.dtype, a.weak_type)
    result = base = inv(a) if n < 0 else a
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def _as_square(name: str, a: Array, split: int) -> Array:
    rows, columns = math.prod(a.shape[:split]), math.prod(a.shape[split:])
    if rows != columns:
        raise located(
            ValueError,
            f"{name}: expected as many elements in the first {split} axes of {a.type} as in the others, "
            f"but got {rows} and {columns}.",
        )
    return reshaped(a, (rows, columns))


def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a` under `tensordot(inverse, a, ind)`."""
    a, ind = to_array(a, "tensorinv"), static_int("tensorinv", ind, "ind")
    if ind <= 0:
        raise located(ValueError, f"tensorinv: expected a positive ind, but got {ind}.")
    return reshaped(inv(_as_square("tensorinv", a, ind)), a.shape[ind:] + a.shape[:ind])


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Any = None) -> Array:
    """The `x` for which `tensordot(a, x, x.ndim) == b`, after moving the `axes` of `a` to its end."""
    a, b = to_array(a, "tensorsolve"), to_array(b, "tensorsolve")
    last = () if axes is None else several_axes("tensorsolve", axes, a.ndim)
    a = permuted(a, views.other_axes(a.ndim, last) + last)
    if a.shape[: b.ndim] != b.shape:
        raise located(
            ValueError, f"tensorsolve: expected the shape of {a.type} to start with that of {b.type}."
        )
    return reshaped(solve(_as_square("tensorsolve", a, b.ndim), reshaped(b, (b.size,))), a.shape[b.ndim :])
