"""Looking up rows of a table, one by one or pooled in bags."""

from __future__ import annotations

import math
from typing import Any

from tracejit.nn.functional.distances import vector_norm
from tracejit.nn.functional.validation import indices, parameter, require, require_layout
from tracejit.numpy.arguments import require_choice, static_int
from tracejit.numpy.elementwise.arithmetic import maximum
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import gather_rows, positions
from tracejit.numpy.indexing.selection import take_along_axis
from tracejit.numpy.operands import ArrayLike, as_float, cast, cast_like, constant, widened
from tracejit.ops import segment_max, segment_min, segment_sum
from tracejit.primitives.elementwise import stop_gradient
from tracejit.primitives.higher_order.composite import composite
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

_RENORM_EPSILON = 1e-7
"""What PyTorch adds to a row's norm before it divides `max_norm` by it."""


@composite("rescale_rows", lambda primals, result, tangents: tangents[0] * primals[2])
def _rescaled(rows: Array, factor: Array, slope: Array) -> Array:
    """`rows * factor`, with the derivative of `rows * slope`."""
    return rows * factor


def _padding_row(name: str, padding_idx: Any, table: Array) -> int | None:
    require_layout(name, "weight", table, table.ndim == 2, "(num_embeddings, embedding_dim)")
    if padding_idx is None:
        return None
    row, count = static_int(name, padding_idx, "padding_idx"), table.shape[0]
    if not -count <= row < count:
        raise located(ValueError, f"{name}: padding_idx {row} is out of bounds for {count} embeddings.")
    return row % count


def _rows(name: str, index: Array, table: Array, max_norm: Any, norm_type: float, by_count: bool) -> Array:
    count = table.shape[0]
    message = f"{name}: index {{}} is out of bounds for {count} embeddings."
    require((index >= 0) & (index < count), index, message, IndexError)
    rows = gather_rows(table, index)
    if max_norm is None and not by_count:
        return rows
    wide = widened(as_float(name, rows))
    factor = slope = full(1, (), wide.dtype, wide.weakness)
    if max_norm is not None:
        norm = vector_norm(stop_gradient(wide), norm_type, (index.ndim,))
        factor = where(norm > max_norm, max_norm / (norm + _RENORM_EPSILON), 1)
    if by_count:
        slope = (
            1 / cast_like(gather_rows(segment_sum(constant(1, index), index, count), index), wide)[..., None]
        )
    return cast_like(_rescaled(wide, factor, slope), rows)


def embedding(
    input: Any,
    weight: ArrayLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Array:
    """The row of `weight` at each index. A negative index raises, like one that is too large.

    Row `padding_idx` gets no gradient, and `scale_grad_by_freq` divides a row's by how often it is picked.
    Rows longer than `max_norm` are shortened in the result. `weight` stays as it is, and gets the
    gradient of the shortened rows.
    """
    name = "embedding"
    index, table = indices(name, "input", input), to_array(weight, name, borrow=True)
    padding = _padding_row(name, padding_idx, table)
    rows = _rows(name, index, table, max_norm, norm_type, scale_grad_by_freq)
    return rows if padding is None else where((index == padding)[..., None], stop_gradient(rows), rows)


def _bag_numbers(offsets: Any, size: int, include_last_offset: bool) -> tuple[Array, int]:
    """The bag of each of `size` entries, and the number of bags. Entries after the last have that number."""
    name = "embedding_bag"
    if offsets is None:
        raise located(ValueError, f"{name}: an input with one axis needs offsets, the start of each bag.")
    starts = indices(name, "offsets", offsets)
    fits = starts.ndim == 1 and starts.size >= include_last_offset
    require_layout(name, "offsets", starts, fits, "(bags + 1,)" if include_last_offset else "(bags,)")
    place = positions(starts.size)
    rising = where(place == 0, starts == 0, starts >= gather_rows(starts, place - 1)) & (starts <= size)
    require(rising, starts, f"{name}: expected offsets that rise from 0 to at most {size}, but got {{}}.")
    return segment_sum(constant(1, starts), starts, size).cumsum() - 1, starts.size - include_last_offset


def _pooled_evenly(rows: Array, kept: Array, mode: str) -> tuple[Array, Array]:
    """The sum or the maximum of each bag of (bags, size, features), and how many rows it counts."""
    if mode != "max" or not rows.size:
        return where(kept, rows, 0).sum(1), kept.sum(1)
    rows = where(kept, rows, -math.inf)
    return take_along_axis(rows, rows.argmax(1, keepdims=True), 1, mode="clip")[:, 0], kept.sum(1)


def _pooled(rows: Array, kept: Array, mode: str, bag: Array, bags: int) -> tuple[Array, Array]:
    """`_pooled_evenly` for rows that each have a bag's number."""
    bag = where(kept[:, 0], bag, bags)
    counts = segment_sum(constant(1, bag), bag, bags)[:, None]
    if mode != "max" or not rows.size or not bags:
        return segment_sum(rows, bag, bags), counts
    # The first of equal rows takes the whole gradient.
    best = (rows == gather_rows(segment_max(stop_gradient(rows), bag, bags), bag)) | (rows != rows)
    first = segment_min(where(best, positions(bag.size)[:, None], bag.size), bag, bags)
    return take_along_axis(rows, first, 0, mode="clip"), counts


def embedding_bag(
    input: Any,
    weight: ArrayLike,
    offsets: Any = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: ArrayLike | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Array:
    """The "sum", "mean" or "max" of the `embedding` of each bag of indices. An empty bag gives zeros.

    The bags are the rows of an input with two axes, or the pieces of a flat one that start at `offsets`.
    With `include_last_offset`, one more offset ends the last bag. `padding_idx` is left out of its bag.
    """
    name = "embedding_bag"
    require_choice(name, "mode", mode, ("sum", "mean", "max"))
    index, table = indices(name, "input", input), as_float(name, weight, borrow=True)
    padding = _padding_row(name, padding_idx, table)
    require_layout(name, "input", index, index.ndim in (1, 2), "(bags, size), or (entries,) with offsets")
    if index.ndim == 2 and offsets is not None:
        raise located(ValueError, f"{name}: each row of an input with two axes is a bag. Leave out offsets.")
    rows = widened(_rows(name, index, table, max_norm, norm_type, scale_grad_by_freq))
    if per_sample_weights is not None:
        if mode != "sum":
            raise located(ValueError, f"{name}: per_sample_weights needs mode='sum', but got {mode!r}.")
        model = cast_like(index, rows)
        rows = rows * parameter(name, "per_sample_weights", per_sample_weights, index.shape, model)[..., None]
    kept = (full(True, index.shape, dtypes.BOOL) if padding is None else index != padding)[..., None]
    if index.ndim == 2:
        result, counts = _pooled_evenly(rows, kept, mode)
    else:
        result, counts = _pooled(rows, kept, mode, *_bag_numbers(offsets, index.size, include_last_offset))
    if mode == "mean":
        result = result / cast_like(maximum(counts, 1), result)
    return cast(where(counts > 0, result, 0) if mode == "max" else result, table.dtype, table.weakness)
