"""Cumulative reductions, and `reduce_window`."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tracejit import tree
from tracejit.api.vmap import vmap
from tracejit.control_flow import fori_loop
from tracejit.lax import layout
from tracejit.lax.elementwise import functions
from tracejit.lax.sliding import Sliding, margins, positive_per_axis, reduce_each, span
from tracejit.numpy.arguments import one_axis
from tracejit.numpy.elementwise import arithmetic, logic
from tracejit.numpy.elementwise.elementary import logaddexp
from tracejit.numpy.manipulation.joining import join
from tracejit.numpy.manipulation.shapes import flip
from tracejit.numpy.operands import (
    ArrayLike,
    as_float,
    broadcasted,
    cast_like,
    conform,
    shape_of,
    sliced,
    widened,
)
from tracejit.primitives.reductions import combinable, cumulative, identity
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import takes_callbacks, unwrap
from tracejit.trace.errors import located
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
_UNROLLED_WINDOW = 32
"""A general reduction of a window is unrolled up to this many elements, and is a loop beyond."""


def _cumulative(name: str, combine: str, doc: str) -> Callable[..., Array]:
    def running(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
        x = to_array(operand, name, borrow=True)
        return cumulative(x, axis=one_axis(name, axis, x.ndim), combine=combine, reverse=bool(reverse))

    running.__name__, running.__qualname__, running.__doc__ = name, name, doc
    return running


cumsum = _cumulative(
    "cumsum", "add", "Running sums along an axis, from its end if `reverse`. Integers keep their dtype."
)
cumprod = _cumulative("cumprod", "mul", "Running products along an axis, from its end if `reverse`.")
cummax = _cumulative("cummax", "max", "Running maxima along an axis, from its end if `reverse`.")
cummin = _cumulative("cummin", "min", "Running minima along an axis, from its end if `reverse`.")


def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """`log(cumsum(exp(x)))` along an axis, with no overflow or underflow on the way."""
    x = as_float("cumlogsumexp", operand)
    axis = one_axis("cumlogsumexp", axis, x.ndim)
    total = widened(flip(x, axis) if reverse else x)
    for level in range(max(x.shape[axis] - 1, 0).bit_length()):
        reach = 1 << level
        later = logaddexp(sliced(total, axis, 0, -reach), sliced(total, axis, reach, None))
        total = join([sliced(total, axis, 0, reach), later], axis)
    return cast_like(flip(total, axis) if reverse else total, x)


def _is_identity(initial: Array, combine: str) -> bool:
    literal = literal_of(initial)
    if literal is None and is_tracer(initial):
        return False
    return (initial.item() if literal is None else literal.value) == identity(combine, initial.dtype)


def _general_reduction(
    arrays: list[Array], initials: list[Array], combine: Callable[..., list[Array]], over: Sliding
) -> list[Array]:
    """Any reduction of windows over every axis: their elements one by one, in row-major order."""
    counts = over.counts(arrays[0].shape)
    padded = [over.padded(x, initial) for x, initial in zip(arrays, initials)]
    covered, flat = list(map(span, counts, over.strides)), (math.prod(counts),)

    def step(offsets: Sequence[Any], totals: list[Array]) -> list[Array]:
        starts = [offset * dilation for offset, dilation in zip(offsets, over.dilations)]
        blocks = [layout.dynamic_slice(x, starts, covered, allow_negative_indices=False) for x in padded]
        elements = [reshaped(layout.slice(x, [0] * x.ndim, covered, over.strides), flat) for x in blocks]
        return [cast_like(new, old) for new, old in zip(vmap(combine)(totals, elements), totals)]

    def numbered_step(number: Array, totals: list[Array]) -> list[Array]:
        return step([number // math.prod(over.sizes[n + 1 :]) % k for n, k in enumerate(over.sizes)], totals)

    totals = [broadcasted("reduce_window", initial, flat) for initial in initials]
    if math.prod(over.sizes) > _UNROLLED_WINDOW:
        totals = fori_loop(0, math.prod(over.sizes), numbered_step, totals)
    else:
        for offsets in itertools.product(*map(range, over.sizes)):
            totals = step(offsets, totals)
    return [reshaped(total, counts) for total in totals]


def _standard_reduction(x: Array, initial: Array, computation: Any, combine: str, over: Sliding) -> Array:
    """`reduce_window` by a sum, a product, a maximum or a minimum, which have primitives of their own."""
    settings = zip(over.sizes, over.strides, over.padding, over.input_dilations)
    over = over.only([axis for axis, setting in enumerate(settings) if setting != (1, 1, (0, 0), 1)])
    result = reduce_each(x, combine, over)
    if _is_identity(initial, combine):
        return result
    combined = computation(initial, result)
    # An extreme that ties with the initial value keeps its whole derivative.
    return logic.where(combined == result, result, combined) if combine in ("max", "min") else combined


@takes_callbacks("computation")
def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[[Any, Any], Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: str | Sequence[tuple[int, int]] = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """Combine the elements of each sliding window with `computation`, a function of two scalars.

    `init_value` should be its identity. `operand` may be a pytree of arrays of one shape, with a like
    pytree as `init_value`. `padding` is "VALID", "SAME", "SAME_LOWER" or a (low, high) for each axis.
    Any computation has derivatives. With `lax.max` or `lax.min`, the first of tied elements gets it.
    """
    name = "reduce_window"
    (leaves, structure), (starts, start_structure) = tree.flatten(operand), tree.flatten(init_value)
    arrays = [to_array(x, name) for x in leaves]
    if structure != start_structure or len({x.shape for x in arrays}) != 1 or any(map(shape_of, starts)):
        raise located(
            ValueError,
            f"{name}: expected operands of one shape and a scalar init_value for each, but got the shapes "
            f"{[x.shape for x in arrays]} and {list(map(shape_of, starts))}.",
        )
    initials = [conform(name, start, (x.dtype, x.weakness)) for x, start in zip(arrays, starts)]
    x = arrays[0]
    sizes = positive_per_axis(name, "window_dimensions", window_dimensions, x.ndim)
    strides = positive_per_axis(name, "window_strides", window_strides, x.ndim)
    gaps = positive_per_axis(name, "base_dilation", base_dilation, x.ndim)
    dilations = positive_per_axis(name, "window_dilation", window_dilation, x.ndim)
    ends = margins(name, padding, x.shape, list(map(span, sizes, dilations)), strides)
    over = Sliding(tuple(range(x.ndim)), sizes, strides, ends, dilations, gaps)
    if 0 in over.counts(x.shape):
        return tree.unflatten(
            structure, [broadcasted(name, start, over.counts(x.shape)) for start in initials]
        )
    known = _BOOL_COMBINERS if x.dtype == dtypes.BOOL else _COMBINERS
    plain = next((combine for function, combine in known.items() if function is unwrap(computation)), None)
    if plain and leaves[0] is operand and x.dtype in combinable(plain):
        return _standard_reduction(x, initials[0], computation, plain, over)

    def combine(totals: list[Array], elements: list[Array]) -> list[Array]:
        given = computation(tree.unflatten(structure, totals), tree.unflatten(structure, elements))
        results, found = tree.flatten(given)
        if found != structure or any(map(shape_of, results)):
            raise located(
                TypeError,
                f"{name}: expected the computation to return scalars as {structure}, but got {given}.",
            )
        return results

    return tree.unflatten(structure, _general_reduction(arrays, initials, combine, over))
