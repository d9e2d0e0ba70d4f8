"""Cumulative reductions, and `reduce_window`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit import tree
from tracejit.api.vmap import vmap
from tracejit.control_flow import fori_loop
from tracejit.lax import layout
from tracejit.lax.reductions import on_leaves, operands_and_initials, standard_combiner, with_initial
from tracejit.lax.sliding import Sliding, margins, positive_per_axis, reduce_each, span
from tracejit.numpy.arguments import one_axis
from tracejit.numpy.elementwise.elementary import logaddexp
from tracejit.numpy.manipulation.shapes import flip
from tracejit.numpy.operands import (
    ArrayLike,
    as_float,
    broadcasted,
    cast_like,
    widened,
)
from tracejit.numpy.ufuncs.folds import accumulate_by_doubling
from tracejit.primitives.reductions import cumulative
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import takes_callbacks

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
    total = accumulate_by_doubling(logaddexp, widened(flip(x, axis) if reverse else x), axis)
    return cast_like(flip(total, axis) if reverse else total, x)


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
    return with_initial(reduce_each(x, combine, over), initial, computation, combine)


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
    arrays, initials, structure = operands_and_initials(name, operand, init_value)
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
    if plain := standard_combiner(computation, structure, x.dtype):
        return _standard_reduction(x, initials[0], computation, plain, over)
    combine = on_leaves(name, computation, structure)
    return tree.unflatten(structure, _general_reduction(arrays, initials, combine, over))
