"""Stacks of small real matrices in the CPU's own kernel, which gives each matrix a SIMD lane.

Each function returns None for operands that another implementation serves better.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.numpy.linalg.implementations import references
from tracejit.numpy.linalg.stacks import inverse_order, is_complex, take_rows
from tracejit.primitives.higher_order import control
from tracejit.primitives.higher_order.calls import Multiple
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.dtypes import INT32
from tracejit.trace.primitive import Primitive
from tracejit.trace.sizes import hint, is_dynamic
from tracejit.trace.types import ArrayType

LARGEST = 48
"""A vector of larger matrices is far from fitting the first cache, and LAPACK's blocks begin to pay."""
_LARGEST_TRIANGULAR = 32
"""A triangular solve does so little with each entry that transposing a larger matrix costs as much."""
LARGEST_UNROLLED = 4
"""Up to this size, unrolled code stays in registers and fuses with its neighbours."""
_FEWEST_MATRICES = 4
"""With fewer, most lanes would be idle."""
_ROWS_PER_MATRIX = 4
"""LAPACK's overhead matters less as matrices grow, so a stack needs a matrix for every so many rows."""
_LARGEST_REFACTORED = 16
"""Up to this size, factoring a matrix again costs little more than storing its factors and loading them."""

Results = list[Array] | None
Options = tuple[tuple[str, Any], ...]


def _substitute(factors: np.ndarray, b: np.ndarray, transposed: bool) -> list[np.ndarray]:
    return references.factored_solve(factors, np.arange(len(b)), b, transposed)


def _solve(a: np.ndarray, b: np.ndarray, transposed: bool) -> list[np.ndarray]:
    factors, pivots = references.lu(a)
    (order,) = references.row_order(pivots, len(a))
    return references.factored_solve(factors, order, b, transposed)


def _reference(
    *operands: np.ndarray, routine: str, results: Sequence[ArrayType], options: Options
) -> list[np.ndarray]:
    others: dict[str, Callable[..., list[np.ndarray]]] = {
        "solve": _solve,
        "substitute": _substitute,
        "row_order": lambda pivots: references.row_order(pivots, results[0].size),
        "reflector_product": lambda a, weights: references.reflector_product(a, weights, results[0].shape[1]),
        "eigh": lambda a: references.eigh(a, len(results) > 1),
        "svd": lambda a: references.svd(a, len(results) > 1, False),
    }
    run = others.get(routine) or getattr(references, routine)
    stacks = [np.empty((len(operands[0]), *x.shape), x.dtype) for x in results]
    for number, matrices in enumerate(zip(*operands)):
        for stack, value in zip(stacks, run(*matrices, **dict(options))):
            stack[number] = value
    return stacks


small_matrices: Multiple = Primitive(
    "small_matrices",
    lambda first, *rest, routine, results, options: [
        x.with_shape((first.shape[0], *x.shape)) for x in results
    ],
    _reference,
    multiple=True,
    lowering=lambda *args, **params: None,
)
"""small_matrices(*operands, routine, results, options) runs a routine on each row of its operands.

`results` are the types for one matrix. It is for lowerings, so it is never differentiated or batched.
"""


def _suits(x: Array, rank: int = 2, smallest: int = 0) -> bool:
    sizes = x.shape[-rank:]
    return (
        not (is_complex(x) or is_dynamic(*sizes))
        and (smallest or LARGEST_UNROLLED + 1) <= max(sizes) <= LARGEST
        and hint(math.prod(x.shape[:-rank])) >= max(_FEWEST_MATRICES, max(sizes) // _ROWS_PER_MATRIX)
        # A loop that touches nothing larger may itself run in lanes, where no kernel can be called.
        and hint(x.size) > control.SMALL_ARRAY
    )


def _run(
    routine: str, operands: Sequence[Array], results: Sequence[ArrayType], rank: int = 2, **options: Any
) -> list[Array]:
    stack = operands[0].shape[:-rank]
    flat = [reshaped(x, (math.prod(stack), *x.shape[len(stack) :])) for x in operands]
    made = small_matrices(*flat, routine=routine, results=tuple(results), options=tuple(options.items()))
    return [reshaped(x, stack + x.shape[1:]) for x in made]


def _matrix(x: Array) -> ArrayType:
    return ArrayType(x.shape[-2:], x.dtype)


def _diagonal(x: Array) -> ArrayType:
    return ArrayType((min(x.shape[-2:]),), x.dtype)


def lu(a: Array) -> Results:
    return _run("lu", [a], [_matrix(a), _diagonal(a).with_dtype(INT32)]) if _suits(a) else None


def row_order(pivots: Array, size: int) -> Results:
    if not _suits(pivots, rank=1) or is_dynamic(size) or size > LARGEST:
        return None
    return _run("row_order", [pivots], [ArrayType((size,), INT32)], rank=1)


def cholesky(a: Array) -> Results:
    return _run("cholesky", [a], [_matrix(a)]) if _suits(a) else None


def triangular_solve(a: Array, b: Array, **options: bool) -> Results:
    if not (_suits(a) and _suits(b)) or a.shape[-1] > _LARGEST_TRIANGULAR:
        return None
    return _run("triangular_solve", [a, b], [_matrix(b)], **options)


def factored_solve(a: Array, factors: Array, order: Array, b: Array, transposed: bool) -> Results:
    if not (_suits(a) and _suits(b)):
        return None
    if b.shape[-2:] == (LARGEST_UNROLLED + 1, 1):  # with one column, unrolled code wins for one more size
        return None
    if a.shape[-1] <= _LARGEST_REFACTORED:
        return _run("solve", [a, b], [_matrix(b)], transposed=transposed)
    b = b if transposed else take_rows(b, order)
    (x,) = _run("substitute", [factors, b], [_matrix(b)], transposed=transposed)
    return [take_rows(x, inverse_order(order)) if transposed else x]


def reflectors(a: Array) -> Results:
    return _run("reflectors", [a], [_matrix(a), _diagonal(a)]) if _suits(a) else None


def reflector_product(packed: Array, weights: Array, columns: int) -> Results:
    if not _suits(packed) or is_dynamic(columns):
        return None
    return _run(
        "reflector_product", [packed, weights], [ArrayType((packed.shape[-2], columns), packed.dtype)]
    )


def _spectrum(routine: str, a: Array, bases: int) -> Results:
    if not _suits(a, smallest=2) or a.shape[-2:] not in ((2, 2), (3, 3)):
        return None
    # The values have a kernel of their own, so that the vectors are dead code if nothing uses them.
    values = _run(routine, [a], [_diagonal(a)])
    return values + _run(routine, [a], [_diagonal(a), *[_matrix(a)] * bases])[1:] if bases else values


def eigh(a: Array, vectors: bool) -> Results:
    return _spectrum("eigh", a, int(vectors))


def svd(a: Array, vectors: bool, complete: bool) -> Results:
    return _spectrum("svd", a, 2 * vectors)
