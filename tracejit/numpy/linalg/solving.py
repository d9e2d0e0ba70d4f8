"""Linear systems and inverses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.numpy.arguments import several_axes, static_int
from tracejit.numpy.linalg import factorizations
from tracejit.numpy.linalg.stacks import (
    as_column,
    as_result,
    float_operands,
    identity,
    matrix_operand,
    precise_matmul,
    require_square,
)
from tracejit.numpy.operands import ArrayLike, broadcasted, cast, common_shape, permuted
from tracejit.primitives import elementwise, views
from tracejit.primitives.higher_order.composite import composite
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


def solve_stacks(
    name: str, solver: Callable[..., Array], matrices: Sequence[Array], b: Array, vector: bool
) -> Array:
    """`solver(*matrices, b)`, with stacks broadcast. Right-hand sides of one matrix become columns."""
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
    arranged = permuted(broadcasted(name, columns, stack + columns.shape[-2:]), order)
    outer, inner = arranged.shape[: len(kept)], arranged.shape[len(kept) :]
    matrices = [reshaped(x, outer + x.shape[a.ndim - 2 :]) for x in matrices]
    x = solver(*matrices, reshaped(arranged, (*outer, inner[0], math.prod(inner[1:]))))
    x = permuted(reshaped(x, arranged.shape), views.inverse_permutation(order))
    return reshaped(x, x.shape[:-1]) if vector else x


def lu_factors(a: Array) -> tuple[Array, Array]:
    factors, pivots = factorizations.lu(elementwise.stop_gradient(a))
    return factors, pivots


def solve_factored(a: Array, factors: Array, pivots: Array, b: Array) -> Array:
    order = factorizations.row_order(pivots, size=a.shape[-1])
    return factorizations.factored_solve(a, factors, order, b, transposed=False)


def general_solve(name: str, a: Array, b: Array, vector: bool) -> Array:
    return solve_stacks(name, lambda a, b: solve_factored(a, *lu_factors(a), b), [a], b, vector)


def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The `x` for which `a @ x == b`. `b` is a vector if it has one axis, and otherwise matrices.

    A singular matrix gives NaN or infinities, where NumPy raises LinAlgError.
    """
    (a, b), kind = float_operands("solve", a, b)
    require_square("solve", a)
    return as_result(general_solve("solve", a, b, b.ndim == 1), kind)


def invert_factored(a: Array, factors: Array, pivots: Array) -> Array:
    return solve_factored(a, factors, pivots, identity(a.shape, a.dtype))


def _inverse_jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    # Do not multiply by `result`: the stability rules would take that for the user's own `inv(a) @ b`.
    a, factors, pivots = primals
    return -solve_factored(
        a, factors, pivots, precise_matmul(tangents[0], invert_factored(a, factors, pivots))
    )


@composite("inv", jvp=_inverse_jvp)
def _inverse(a: Array, factors: Array, pivots: Array) -> Array:
    return invert_factored(a, factors, pivots)


def inv(a: ArrayLike) -> Array:
    """The inverse of each matrix. For `1 / x` of each element, see `tracejit.numpy.reciprocal`.

    A singular matrix gives NaN or infinities. Under a transform, `inv(a) @ b` becomes `solve(a, b)`.
    """
    a, kind = matrix_operand("inv", a, square=True)
    return as_result(_inverse(a, *lu_factors(a)), kind)


def matrix_power(a: ArrayLike, n: int) -> Array:
    """Each matrix to a constant integer power, by repeated squaring. A negative one inverts it first."""
    a, n = to_array(a, "matrix_power"), static_int("matrix_power", n, "the power")
    require_square("matrix_power", a)
    if n == 0:
        return cast(identity(a.shape, a.dtype), a.dtype, a.weakness)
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
