"""Reductions along axes, which keep the dtype of their operand."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit import tree
from tracejit.api.vmap import vmap
from tracejit.control_flow import scan
from tracejit.lax.elementwise import functions
from tracejit.numpy.arguments import one_axis, sorted_axes
from tracejit.numpy.elementwise import arithmetic, logic
from tracejit.numpy.manipulation.joining import join
from tracejit.numpy.operands import ArrayLike, broadcasted, cast, cast_like, conform, shape_of
from tracejit.numpy.reducing import reductions
from tracejit.numpy.ufuncs import folds, standard
from tracejit.numpy.ufuncs.objects import ufunc
from tracejit.primitives.elementwise import require_dtype
from tracejit.primitives.reductions import combinable, identity
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import takes_callbacks, unwrap
from tracejit.trace.errors import located
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.tracing.tracer import is_tracer, literal_of

_COMBINERS: dict[Any, str] = {
    **dict.fromkeys((functions.add, arithmetic.add, operator.add), "add"),
    **dict.fromkeys((functions.mul, arithmetic.multiply, operator.mul), "mul"),
    **dict.fromkeys((functions.max, arithmetic.maximum), "max"),
    **dict.fromkeys((functions.min, arithmetic.minimum), "min"),
}
_BOOL_COMBINERS: dict[Any, str] = {
    **_COMBINERS,
    **dict.fromkeys((functions.bitwise_or, logic.logical_or, logic.bitwise_or, operator.or_), "max"),
    **dict.fromkeys((functions.bitwise_and, logic.logical_and, logic.bitwise_and, operator.and_), "min"),
}
_BLOCK = 32
"""A general reduction combines this many elements in order, and then the blocks' totals in the same way."""


def _reduction(name: str, combine: str, doc: str) -> Callable[..., Array]:
    def apply(operand: ArrayLike, axes: Sequence[int]) -> Array:
        x, along = reductions.operand_and_axes(name, operand, axes)
        if combine in ("max", "min") and x.dtype in dtypes.COMPLEX:
            return (reductions.max if combine == "max" else reductions.min)(x, along)
        return reductions.reduce(name, combine, x, along)

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    return apply


reduce_sum = _reduction("reduce_sum", "add", "The sum along axes. Integers keep their dtype.")
reduce_prod = _reduction("reduce_prod", "mul", "The product along axes. Integers keep their dtype.")
reduce_max = _reduction("reduce_max", "max", "The greatest element along axes, or the dtype's least if none.")
reduce_min = _reduction("reduce_min", "min", "The least element along axes, or the dtype's greatest if none.")


def _bitwise(name: str, of_integers: ufunc, of_bools: ufunc, doc: str) -> Callable[..., Array]:
    def apply(operand: ArrayLike, axes: Sequence[int]) -> Array:
        x = to_array(operand, name)
        require_dtype(name, x.type, dtypes.BITWISE)
        return (of_bools if x.dtype == dtypes.BOOL else of_integers).reduce(x, sorted_axes(name, axes, x))

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    return apply


reduce_and = _bitwise("reduce_and", standard.bitwise_and, standard.logical_and, "`&` along axes.")
reduce_or = _bitwise("reduce_or", standard.bitwise_or, standard.logical_or, "`|` along axes.")
reduce_xor = _bitwise("reduce_xor", standard.bitwise_xor, standard.logical_xor, "`^` along axes.")


def _position(
    name: str, find: Callable[..., Array], operand: ArrayLike, axis: int, index_dtype: Any
) -> Array:
    x, dtype = to_array(operand, name, borrow=True), dtypes.canonical(index_dtype, name)
    if dtype not in dtypes.INTEGER:
        raise located(TypeError, f"{name}: expected an integer dtype as index_dtype, but got {dtype}.")
    return cast(find(x, one_axis(name, axis, x.ndim)), dtype)


def argmax(operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
    """The position of the first greatest element along an axis, or of the first NaN."""
    return _position("argmax", reductions.argmax, operand, axis, index_dtype)


def argmin(operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
    """The position of the first least element along an axis, or of the first NaN."""
    return _position("argmin", reductions.argmin, operand, axis, index_dtype)


def operands_and_initials(name: str, operand: Any, init: Any) -> tuple[list[Array], list[Array], PyTreeDef]:
    """The leaves of a general reduction's operand, an initial value like each, and their structure."""
    (leaves, structure), (starts, start_structure) = tree.flatten(operand), tree.flatten(init)
    arrays = [to_array(x, name) for x in leaves]
    if structure != start_structure or len({x.shape for x in arrays}) != 1 or any(map(shape_of, starts)):
        raise located(
            ValueError,
            f"{name}: expected operands of one shape and a scalar init_value for each, but got the shapes "
            f"{[x.shape for x in arrays]} and {list(map(shape_of, starts))}.",
        )
    return (
        arrays,
        [conform(name, start, (x.dtype, x.weakness)) for x, start in zip(arrays, starts)],
        structure,
    )


def standard_combiner(computation: Any, structure: PyTreeDef, dtype: np.dtype) -> str | None:
    """ "add", "mul", "max" or "min", if the computation is that function on one array."""
    given = unwrap(computation)
    given = unwrap(given.func) if isinstance(given, ufunc) else given
    known = _BOOL_COMBINERS if dtype == dtypes.BOOL else _COMBINERS
    found = next((combine for function, combine in known.items() if function is given), None)
    return found if found and structure == tree.structure(0) and dtype in combinable(found) else None


def _is_identity(initial: Array, combine: str) -> bool:
    literal = literal_of(initial)
    if literal is None and is_tracer(initial):
        return False
    return (initial.item() if literal is None else literal.value) == identity(combine, initial.dtype)


def with_initial(result: Array, initial: Array, computation: Any, combine: str) -> Array:
    """The result of a standard reduction, had it started from `initial`."""
    if _is_identity(initial, combine):
        return result
    combined = computation(initial, result)
    # An extreme that ties with the initial value keeps its whole derivative.
    return logic.where(combined == result, result, combined) if combine in ("max", "min") else combined


def on_leaves(name: str, computation: Any, structure: PyTreeDef) -> Callable[..., list[Array]]:
    """The computation as a function of two lists of scalars."""

    def combine(totals: list[Array], elements: list[Array]) -> list[Array]:
        given = computation(tree.unflatten(structure, totals), tree.unflatten(structure, elements))
        results, found = tree.flatten(given)
        if found != structure or any(map(shape_of, results)):
            raise located(
                TypeError,
                f"{name}: expected the computation to return scalars as {structure}, but got {given}.",
            )
        return results

    return combine


def _in_order(combine: Callable[..., list[Array]], totals: list[Array], rows: list[Array]) -> list[Array]:
    """Combine into each element of the totals, which are vectors, its column of the rows."""

    def step(totals: list[Array], row: list[Array]) -> tuple[list[Array], None]:
        return [cast_like(new, old) for new, old in zip(vmap(combine)(totals, row), totals)], None

    return scan(step, totals, rows)[0]


def _block_totals(combine: Callable[..., list[Array]], rows: list[Array]) -> list[Array]:
    """Matrices with one row in place of each whole block of rows."""
    count, width = len(rows[0]) // _BLOCK, rows[0].shape[1]
    blocks = [reshaped(x[: count * _BLOCK], (count, _BLOCK, width)).swapaxes(0, 1) for x in rows]
    blocks = [reshaped(x, (_BLOCK, count * width)) for x in blocks]
    totals = _in_order(combine, [x[0] for x in blocks], [x[1:] for x in blocks])
    return [join([reshaped(total, (count, width)), x[count * _BLOCK :]], 0) for total, x in zip(totals, rows)]


@takes_callbacks("computation")
def reduce(
    operands: Any, init_values: Any, computation: Callable[[Any, Any], Any], dimensions: Sequence[int]
) -> Any:
    """Combine the elements along axes with `computation`, an associative function of two scalars.

    `operands` may be a pytree of arrays of one shape, with a like pytree as `init_values`. The elements keep
    their order, after the initial value, which is used once. Any computation has derivatives.
    """
    arrays, initials, structure = operands_and_initials("reduce", operands, init_values)
    axes = sorted_axes("reduce", dimensions, arrays[0])
    if plain := standard_combiner(computation, structure, arrays[0].dtype):
        result = with_initial(
            reductions.reduce("reduce", plain, arrays[0], axes), initials[0], computation, plain
        )
        return result if to_array(init_values, "reduce").weakness else result.with_weak_type(False)
    combine, rows = (
        on_leaves("reduce", computation, structure),
        [folds.merged_in_front(x, axes) for x in arrays],
    )
    length, *shape = rows[0].shape
    rows = [reshaped(x, (length, math.prod(shape))) for x in rows]
    while len(rows[0]) > _BLOCK:
        rows = _block_totals(combine, rows)
    totals = _in_order(combine, [broadcasted("reduce", x, rows[0].shape[1:]) for x in initials], rows)
    return tree.unflatten(structure, [reshaped(total, shape) for total in totals])
