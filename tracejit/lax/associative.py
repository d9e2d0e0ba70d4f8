"""`associative_scan`: a parallel prefix scan, as whole-array steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.api.arguments import flatten_arrays
from tracejit.api.tracing import spec_of
from tracejit.control_flow.promotion import common_specs
from tracejit.numpy.arguments import one_axis
from tracejit.numpy.operands import promoted, sliced
from tracejit.primitives import views
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree

_NAME = "associative_scan"

Combine = Callable[[list[Array], list[Array]], list[Array]]


def _joined(axis: int, *parts: Array) -> Array:
    return views.concatenate(*promoted(_NAME, *parts), axis=axis)


def _interleaved(even: Array, odd: Array, axis: int) -> Array:
    count, before, after = odd.shape[axis], odd.shape[:axis], odd.shape[axis + 1 :]
    columns = [reshaped(x, (*before, count, 1, *after)) for x in (sliced(even, axis, 0, count), odd)]
    pairs = reshaped(_joined(axis + 1, *columns), (*before, 2 * count, *after))
    return pairs if even.shape[axis] == count else _joined(axis, pairs, sliced(even, axis, count, None))


def _prefixes(combine: Combine, items: list[Array], axes: list[int]) -> list[Array]:
    """Scanning adjacent pairs gives the results at odd indices. One more combination gives the even ones."""
    length = items[0].shape[axes[0]]
    if length < 2:
        return items

    def part(arrays: list[Array], start: int, stop: int, step: int = 1) -> list[Array]:
        return [sliced(x, axis, start, stop, step) for x, axis in zip(arrays, axes)]

    odd = _prefixes(combine, combine(part(items, 0, length - 1, 2), part(items, 1, length, 2)), axes)
    even = part(items, 0, 1)
    if length > 2:
        later = combine(part(odd, 0, (length - 1) // 2), part(items, 2, length, 2))
        even = list(map(_joined, axes, even, later))
    return list(map(_interleaved, even, odd, axes))


@takes_callbacks("fn")
def associative_scan(fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """`[a, fn(a, b), fn(fn(a, b), c), ...]` along an axis of a pytree of arrays.

    `fn` must be associative, and is given many elements at once, along that axis: n elements take
    fewer than 2n combinations, in about 2 log2(n) calls. With `reverse` the result is
    `[..., fn(fn(z, y), x), fn(z, y), z]`.
    """
    if not callable(fn):
        raise located(TypeError, f"{_NAME}: expected a function, but got {type(fn).__name__}.")
    items, structure = flatten_arrays(elems, _NAME, "elems")
    axes = [one_axis(_NAME, axis, x.ndim) for x in items]
    for number, (x, place) in enumerate(zip(items, axes)):
        if x.shape[place] != items[0].shape[axes[0]]:
            first, other = (f"elems{pytree.leaf_paths(structure)[n]} is {items[n].type}" for n in (0, number))
            raise located(
                ValueError, f"{_NAME}: the sizes along axis {axis} must agree, but {first} and {other}."
            )

    def combine(earlier: list[Array], later: list[Array]) -> list[Array]:
        results, returned = flatten_arrays(
            fn(structure.unflatten(earlier), structure.unflatten(later)), _NAME, "the result"
        )
        advice = "The function must return the structure and shapes of its arguments."
        given, got = list(map(spec_of, later)), list(map(spec_of, results))
        common_specs(_NAME, "the result", advice, (given, structure), (got, returned))
        return results

    def ordered(arrays: list[Array]) -> list[Array]:
        return [views.reverse(x, axes=(place,)) for x, place in zip(arrays, axes)] if reverse else arrays

    return structure.unflatten(ordered(_prefixes(combine, ordered(items), axes)) if items else [])
