"""Operations whose results have a new pattern. Each takes values and patterns, and returns both.

The key of an entry is its row-major position. Padding has the key `rows * columns`, and so sorts last.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.control_flow import while_loop
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.manipulation.joining import concatenate
from tracejit.numpy.operands import cast
from tracejit.numpy.sorting.searching import flatnonzero, searchsorted
from tracejit.numpy.sorting.sets import unique
from tracejit.primitives import views
from tracejit.sparse import grouping
from tracejit.sparse.kernels import take_rows
from tracejit.sparse.patterns import (
    Fixed,
    Pattern,
    Varying,
    fixed,
    from_keys,
    from_sorted,
    index_dtype,
    known_value,
)
from tracejit.sparse.validation import refuse_if, require_coo, require_csr, too_small
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import copy_from_numpy
from tracejit.trace.errors import ConcretizationTypeError, located
from tracejit.trace.tracing.tracer import full

Parts = tuple[Array, Pattern]

_PLANNED_TERMS = 32
"""A product of fixed patterns lists its scalar terms ahead of time, up to this many for each entry."""
_MIN_CHUNK = 1024
"""The fewest terms that one iteration of the loop computes, when they are not listed ahead of time."""
_SECOND = object()


def _needs_capacity(name: str, subject: str, advice: str) -> Exception:
    return located(ConcretizationTypeError, f"{name}: {subject} is not known while tracing. {advice}")


_PASS_NSE = "Pass nse=, the most entries that the result can have."


def _at(data: Array, places: np.ndarray | None) -> Array:
    return data if places is None else take_rows(data, copy_from_numpy(places))


def _substituted(result: Any, old: object, new: object) -> Any:
    if type(result) is tuple:
        return tuple(_substituted(part, old, new) for part in result)
    return new if result is old else result


def _cached_on_patterns(function: Callable[[Fixed, Fixed], Any]) -> Callable[[Fixed, Fixed], Any]:
    """Cache a function of two fixed patterns, for as long as both live."""

    @functools.wraps(function)
    def lookup(first: Fixed, second: Fixed) -> Any:
        results = first.derived.setdefault(second, {})
        if function.__name__ not in results:
            # The result may contain `second` itself, which would keep its own weak key alive, so a
            # placeholder is stored instead.
            results[function.__name__] = _substituted(function(first, second), second, _SECOND)
        return _substituted(results[function.__name__], _SECOND, second)

    return lookup


def made_fixed(name: str, data: Array, pattern: Pattern, advice: str = _PASS_NSE) -> tuple[Array, Fixed]:
    """The same matrix with no padding, if its indices are known."""
    if isinstance(pattern, Fixed):
        return data, pattern
    (first, second), shape = map(known_value, pattern.indices), pattern.shape
    if first is None or second is None:
        raise _needs_capacity(name, "the pattern of the matrix", advice)
    if pattern.compressed:
        kept = np.arange(len(first))[: second[-1]]
        require_csr(name, first := first[kept], second, len(kept), shape)
    else:
        kept = np.flatnonzero((first != shape[0]) | (second != shape[1]))
        require_coo(name, first := first[kept], second := second[kept], len(kept), shape)
    return _at(data, kept), fixed(pattern.compressed, shape, first, second)


def made_varying(name: str, data: Array, pattern: Pattern, nse: int | None) -> Parts:
    """The same matrix with room for `nse` entries, by default as many as it has."""
    nse = pattern.nse if nse is None else nse
    if nse < pattern.nse:
        data, pattern = made_fixed(name, data, pattern, f"So nse cannot be less than its own, {pattern.nse}.")
        refuse_if(nse < pattern.nse, too_small(name, nse, pattern.nse))
    spare, shape, dtype = nse - pattern.nse, pattern.shape, index_dtype(pattern.shape, nse)

    def padded(x: Array, value: int) -> Array:
        return concatenate([x, full(value, (spare,), x.dtype)])

    first, second = (cast(x, dtype).copy() for x in pattern.indices)
    if pattern.compressed:
        return padded(data, 0), Varying(True, shape, padded(first, shape[1]), second)
    return padded(data, 0), Varying(False, shape, padded(first, shape[0]), padded(second, shape[1]))


def _with_capacity(name: str, data: Array, pattern: Pattern, nse: int | None) -> Parts:
    return (data, pattern) if nse is None else made_varying(name, data, pattern, nse)


def _require_fit(name: str, keys: Array, end: int) -> Array:
    """Sorted keys without the extra last one. It raises unless that is padding: the result did not fit."""
    refuse_if(keys[-1] != end, too_small(name, len(keys) - 1))
    return keys[:-1]


def from_dense(name: str, x: Array, compressed: bool, nse: int | None) -> Parts:
    stored, flat = x != 0, x.reshape(-1)
    if (mask := known_value(stored)) is not None:
        places = np.flatnonzero(mask)
        return _with_capacity(name, _at(flat, places), from_keys(compressed, x.shape, places), nse)
    if nse is None:
        raise _needs_capacity(name, "which elements are zero", _PASS_NSE)
    keys = _require_fit(name, flatnonzero(stored, size=nse + 1, fill_value=x.size), x.size)
    pattern = from_keys(compressed, x.shape, keys)
    return pattern.without_padding(take_rows(flat, keys)), pattern


def _rearranged_pattern(pattern: Fixed, compressed: bool, step: int) -> tuple[Array | None, Pattern]:
    (row, col), shape = pattern.host_coordinates[::step], pattern.shape[::step]
    order = grouping.host_grouping(row, shape[0])[1] if compressed else None
    if order is None:
        return None, from_sorted(compressed, shape, row, col)
    return copy_from_numpy(order), from_sorted(compressed, shape, row[order], col[order])


def rearranged(data: Array, pattern: Pattern, compressed: bool, transposed: bool = False) -> Parts:
    """The same entries, or those of the transpose, in a format. Duplicates stay."""
    step = -1 if transposed else 1
    if compressed == pattern.compressed and not transposed:
        return data, pattern
    if isinstance(pattern, Fixed):
        results, key = pattern.derived.setdefault(pattern, {}), f"rearranged {compressed} {transposed}"
        if key not in results:
            results[key] = _rearranged_pattern(pattern, compressed, step)
        order, result = results[key]
        return data if order is None else take_rows(data, order), result
    row, col = pattern.coordinates()[::step]
    if compressed:
        order = grouping.sorting_order(row)
        data, row, col = (take_rows(x, order) for x in (data, row, col))
    return data, from_sorted(compressed, pattern.shape[::step], row, col)


@_cached_on_patterns
def _union(first: Fixed, second: Fixed) -> tuple[Array, Pattern]:
    keys, slots = np.unique(np.concatenate([first.host_keys(), second.host_keys()]), return_inverse=True)
    return copy_from_numpy(slots), from_keys(first.compressed, first.shape, keys)


def add(name: str, a: Array, first: Pattern, b: Array, second: Pattern, nse: int | None) -> Parts:
    if first is second and nse is None:
        return a + b, first
    if isinstance(first, Fixed) and isinstance(second, Fixed):
        slots, pattern = _union(first, second)
        data = grouping.added_at(full(0, (pattern.nse,), a.dtype), concatenate([a, b]), slots)
        return _with_capacity(name, data, pattern, nse)
    keys, end = concatenate([first.keys(), second.keys()]), first.shape[0] * first.shape[1]
    distinct = _require_fit(name, _distinct(keys, (len(keys) if nse is None else nse) + 1, end), end)
    values = concatenate([first.without_padding(a), second.without_padding(b)])
    data = grouping.added_at(full(0, distinct.shape, a.dtype), values, searchsorted(distinct, keys))
    return data, from_keys(first.compressed, first.shape, distinct)


def _distinct(keys: Array, size: int, end: int) -> Array:
    """The first `size` distinct keys, in order, padded with `end`."""
    return unique(concatenate([keys, full(end, (1,), keys.dtype)]), size=size, fill_value=end)


class _ProductTerms:
    """The scalar terms `a[i, k] * b[k, j]` of a product of sparse matrices, computed a chunk at a time."""

    def __init__(self, first: Pattern, second: Pattern, capacity: int) -> None:
        (self.row, inner), (other_inner, self.col) = first.coordinates(), second.coordinates()
        self.shape, self.order = (first.shape[0], second.shape[1]), grouping.sorting_order(other_inner)
        inner, other_inner = cast(inner, dtypes.INT64), cast(take_rows(other_inner, self.order), dtypes.INT64)
        starts, self.stops = (
            cast(searchsorted(other_inner, inner, side), dtypes.INT64) for side in ("left", "right")
        )
        self.ends = where(inner < first.shape[1], self.stops - starts, 0).cumsum()
        self.size = max(first.nse + second.nse + capacity, _MIN_CHUNK)
        self.end = self.shape[0] * self.shape[1]

    def fold(self, step: Callable[[Array, Array, Array, Array], Array], start: Array) -> Array:
        """`step` takes the state, and for each term of a chunk its two entries and its key."""

        def chunk(state: tuple[Array, Array]) -> tuple[Array, Array]:
            numbers = state[0] + views.iota(shape=(self.size,), axis=0)
            left = searchsorted(self.ends, numbers, "right")
            right = take_rows(self.order, take_rows(self.stops - self.ends, left) + numbers)
            keys = cast(take_rows(self.row, left), dtypes.INT64) * self.shape[1] + take_rows(self.col, right)
            return state[0] + self.size, step(
                state[1], left, right, where(numbers < self.ends[-1], keys, self.end)
            )

        if not self.row.size or not self.col.size:
            return start
        unfinished = lambda state: state[0] < self.ends[-1]
        return while_loop(unfinished, chunk, (full(0, (), dtypes.INT64), start))[1]

    def distinct(self, size: int) -> Array:
        merge = lambda found, left, right, keys: _distinct(concatenate([found, keys]), size, self.end)
        return self.fold(merge, full(self.end, (size,), dtypes.INT64))

    def totals(self, a: Array, b: Array, distinct: Array) -> Array:
        """A chunk is itself a sparse matrix, from the entries of `b` to those of the result."""
        shape = len(distinct), len(b)

        def add_chunk(total: Array, left: Array, right: Array, keys: Array) -> Array:
            at = (
                where(keys < self.end, x, size)
                for x, size in zip((searchsorted(distinct, keys), right), shape)
            )
            return total + from_sorted(False, shape, *at).times(take_rows(a, left), b[:, None])[:, 0]

        return self.fold(add_chunk, full(0, distinct.shape, a.dtype))


def _product_keys(first: Fixed, second: Fixed) -> np.ndarray:
    from scipy.sparse import csr_array

    left, right = (csr_array((np.ones(x.nse, bool), x.host_coordinates), x.shape) for x in (first, second))
    found = (left @ right).tocoo()
    return np.sort(found.row.astype(np.int64) * second.shape[1] + found.col)


@_cached_on_patterns
def _product_plan(first: Fixed, second: Fixed) -> tuple[Pattern, tuple[Array, Fixed] | None]:
    """The pattern of a product, and a way to compute its values if the terms are few.

    That is the left entry of each term, and the pattern of a matrix that sums the terms from the right
    entries.
    """
    (row, inner), (other_inner, col) = first.host_coordinates, second.host_coordinates
    shape, order = (first.shape[0], second.shape[1]), np.argsort(other_inner, kind="stable")
    starts, stops = (np.searchsorted(other_inner[order], inner, side) for side in ("left", "right"))
    counts = stops - starts
    if counts.sum() > _PLANNED_TERMS * (first.nse + second.nse):
        return from_keys(first.compressed, shape, _product_keys(first, second)), None
    left = np.repeat(np.arange(first.nse, dtype=first.dtype), counts)
    right = order[(stops - counts.cumsum())[left] + np.arange(len(left))]
    keys = row[left].astype(np.int64) * shape[1] + col[right]
    by_key = np.argsort(keys, kind="stable")
    keys = keys[by_key]
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    terms = Fixed(True, (len(firsts), second.nse), right[by_key], np.append(firsts, len(keys)))
    return from_keys(first.compressed, shape, keys[firsts]), (copy_from_numpy(left[by_key]), terms)


def multiply(name: str, a: Array, first: Pattern, b: Array, second: Pattern, nse: int | None) -> Parts:
    """The matrix product. It has an entry wherever two entries meet, even if their terms cancel."""
    if nse is None:
        (a, first), (b, second) = made_fixed(name, a, first), made_fixed(name, b, second)
    if isinstance(first, Fixed) and isinstance(second, Fixed):
        pattern, listed = _product_plan(first, second)
        if listed is None:
            data = _ProductTerms(first, second, pattern.nse).totals(a, b, pattern.keys())
        else:
            data = listed[1].times(take_rows(a, listed[0]), b[:, None])[:, 0]
        return _with_capacity(name, data, pattern, nse)
    assert nse is not None
    terms = _ProductTerms(first, second, nse)
    distinct = _require_fit(name, terms.distinct(nse + 1), terms.end)
    return terms.totals(a, b, distinct), from_keys(first.compressed, terms.shape, distinct)
