"""Distinct elements, and arrays as sets.

How many elements a result has depends on the data, so a traced operand needs `size`. The result is then
truncated to that size, or padded with `fill_value`.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tracejit.control_flow import scan
from tracejit.numpy.arguments import require_choice
from tracejit.numpy.indexing.selection import take
from tracejit.numpy.indexing.updates import write
from tracejit.numpy.manipulation.joining import concatenate
from tracejit.numpy.manipulation.shapes import flat_or_along, ravel
from tracejit.numpy.operands import ArrayLike, promoted, shape_of
from tracejit.numpy.sort_primitives.declarations import sort_together, sorting_order
from tracejit.numpy.sorting.searching import rows_at, searchsorted, true_indices
from tracejit.primitives.views import move_axis, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.tracing.tracer import full

_MOST_COMPARED = 64
"""`isin` compares all pairs if either operand has at most this many elements, and otherwise sorts."""
_MOST_KEYS = 4
"""Rows of up to this many columns take one sort with a key for each. Wider ones take a loop of sorts."""


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def _row_order(name: str, rows: Array) -> Array:
    """The indices that sort the rows of a matrix lexicographically."""
    if 0 < rows.shape[1] <= _MOST_KEYS:
        return sorting_order(name, list(rows.T), 0)

    def refine(order: Array, column: Array) -> tuple[Array, None]:
        return sort_together(name, [take(column, order, mode="clip"), order], 0)[1], None

    start = sorting_order(name, [full(False, rows.shape[:1], dtypes.BOOL)], 0)
    return scan(refine, start, rows.T, reverse=True)[0] if rows.size else start


def _run_starts(ordered: Array, equal_nan: bool = True) -> Array:
    """Whether each row differs from the one before."""
    later, earlier = ordered[1:], ordered[:-1]
    differs = later != earlier
    if equal_nan:
        differs &= (later == later) | (earlier == earlier)
    first = full(True, (min(len(ordered), 1),), dtypes.BOOL)
    return concatenate([first, differs.any(tuple(range(1, ordered.ndim)))])


def _rows_or_fill(name: str, ordered: Array, found: Array, fill_value: Any) -> Array:
    """`rows_at`, whose fill defaults to the first row found, or to zero if there is none."""
    if fill_value is None:
        fill_value = rows_at(name, ordered, found[:1], 0)
    return rows_at(name, ordered, found, fill_value)


def _unique(
    name: str,
    ar: Any,
    size: int | None,
    fill_value: Any,
    equal_nan: bool = True,
    index: bool = False,
    inverse: bool = False,
    counts: bool = False,
    axis: int | None = None,
) -> list[Array]:
    x, along = flat_or_along(name, ar, axis)
    x, length = move_axis(x, along, 0), x.shape[along]
    if x.ndim == 1 and not index and not inverse:
        (ordered,) = sort_together(name, [x], 0)
    else:
        order = _row_order(name, reshaped(x, (length, math.prod(x.shape[1:]))))
        ordered = take(x, order, 0, mode="clip")
    starts = _run_starts(ordered, equal_nan)
    found = true_indices(name, starts, size)
    results = [move_axis(_rows_or_fill(name, ordered, found, fill_value), 0, along)]
    if index:
        results.append(_rows_or_fill(name, order, found, None))
    if inverse:
        groups = write(name, "set", order, order, starts.cumsum() - 1, unique=True, mode="drop", wrap=False)
        results.append(reshaped(groups, shape_of(ar)) if axis is None else groups)
    if counts:
        totals = full(0, found.shape, dtypes.INT64)
        results.append(write(name, "add", totals, starts.cumsum() - 1, 1, mode="drop", wrap=False))
    return results


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along `axis`, always sorted. Padding defaults to the least.

    On request a tuple adds where each first occurs, which of them each element of `ar` is, and their counts.
    """
    results = _unique(
        "unique", ar, size, fill_value, equal_nan, return_index, return_inverse, return_counts, axis
    )
    return results[0] if len(results) == 1 else tuple(results)


def unique_all(x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None) -> UniqueAllResult:
    """`unique` with all its results, in a named tuple. Each NaN is distinct."""
    return UniqueAllResult(*_unique("unique_all", x, size, fill_value, False, True, True, True))


def unique_counts(x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None) -> UniqueCountsResult:
    """The distinct elements and how often each occurs. Each NaN is distinct."""
    return UniqueCountsResult(*_unique("unique_counts", x, size, fill_value, equal_nan=False, counts=True))


def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None
) -> UniqueInverseResult:
    """The distinct elements, and which of them each element of `x` is. Each NaN is distinct."""
    return UniqueInverseResult(*_unique("unique_inverse", x, size, fill_value, equal_nan=False, inverse=True))


def unique_values(x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The distinct elements, sorted. Each NaN is distinct."""
    return _unique("unique_values", x, size, fill_value, equal_nan=False)[0]


def _search_for(elements: Array, ordered: Array) -> tuple[Array, Array]:
    """Whether each element is in a sorted vector, and where it first is if so."""
    where_to = searchsorted(ordered, elements)
    if not ordered.size:
        return full(False, elements.shape, dtypes.BOOL), where_to
    return take(ordered, where_to, mode="clip") == elements, where_to


def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> Array:
    """Whether each element is among `test_elements`. Many are sorted and searched, and few compared."""
    require_choice("isin", "method", method, ("auto", "compare_all", "binary_search", "sort"))
    x, tests = to_array(element, "isin"), to_array(test_elements, "isin")
    if method == "compare_all" or (method == "auto" and min(x.size, tests.size) <= _MOST_COMPARED):
        found = (x[..., None] == ravel(tests)).any(-1)
    else:
        found = _search_for(x, _sorted("isin", ravel(tests)))[0]
    return ~found if invert else found


def _vectors(name: str, *operands: Any) -> list[Array]:
    return [ravel(x) for x in promoted(name, *operands)]


def _sorted(name: str, x: Array) -> Array:
    return sort_together(name, [x], 0)[0]


def union1d(ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The distinct elements that are in either array, sorted. Padding defaults to the least."""
    return _unique("union1d", concatenate(_vectors("union1d", ar1, ar2)), size, fill_value)[0]


def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Any:
    """The distinct elements that are in both arrays, sorted. Padding defaults to the least.

    `return_indices` adds where each first occurs in the two flattened arrays. Their padding
    is the array's size.
    """
    name = "intersect1d"
    vectors = _vectors(name, ar1, ar2)
    orders = [sorting_order(name, [x], 0) for x in vectors]
    first, second = (take(x, order, mode="clip") for x, order in zip(vectors, orders))
    shared, partners = _search_for(first, second)
    found = true_indices(name, shared & _run_starts(first), size)
    values = _rows_or_fill(name, first, found, fill_value)
    if not return_indices:
        return values
    sources = orders[0], rows_at(name, orders[1], partners, 0)
    return values, *(rows_at(name, source, found, x.size) for source, x in zip(sources, vectors))


def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The distinct elements of `ar1` that are not in `ar2`, sorted. Padding defaults to 0.

    With `assume_unique` they keep their order.
    """
    name = "setdiff1d"
    (x,), (others,) = _vectors(name, ar1), _vectors(name, ar2)
    x = x if assume_unique else _sorted(name, x)
    wanted = isin(x, others, invert=True)
    found = true_indices(name, wanted if assume_unique else wanted & _run_starts(x), size)
    return rows_at(name, x, found, 0 if fill_value is None else fill_value)


def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The distinct elements in just one of the arrays, sorted. Padding defaults to the least."""
    name = "setxor1d"
    first, second = (_sorted(name, x) for x in _vectors(name, ar1, ar2))
    alone = [_run_starts(x) & ~_search_for(x, other)[0] for x, other in ((first, second), (second, first))]
    ordered, wanted = sort_together(name, [concatenate([first, second]), concatenate(alone)], 0)
    return _rows_or_fill(name, ordered, true_indices(name, wanted, size), fill_value)
