"""`x[index]`: a view for a basic index, and otherwise the operands of `gather` and `scatter`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.numpy import blocks
from tracejit.numpy.arguments import require_choice
from tracejit.numpy.index_values import as_index, non_negative_index, positions
from tracejit.numpy.indexing.index_parsing import ParsedIndex, Progression, Slice, entries_of, is_mask, parse
from tracejit.numpy.manipulation.shapes import flip
from tracejit.numpy.operands import broadcast_in_dim, broadcasted, cast, conform, permuted
from tracejit.primitives import elementwise, views
from tracejit.primitives.checks import check_index, index_error
from tracejit.primitives.indexing import gather, window_shape
from tracejit.primitives.views import reshaped
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import follows_jax
from tracejit.trace.dtypes import INT64
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.sizes import same, same_shape
from tracejit.trace.tracing.tracer import current_trace, full, literal_of, zeros
from tracejit.trace.types import ArrayType

MODES = (None, "clip", "fill", "drop", "promise_in_bounds")
_GREATEST = dtypes.extremes(INT64)[1]
_JOINED = 64
"""The most chunks in one concatenation, since a GPU compiles a kernel for all of its operands."""


def _source() -> Source:
    trace = current_trace.get()
    return (trace and trace.source) or user_source()


def _known_start(pick: Any, size: int, label: int, mode: str | None, wrap: bool) -> tuple[Array, bool]:
    """The start for positions that are known now, and whether they all lie inside the axis."""
    least, greatest = (pick, pick) if isinstance(pick, int) else (int(pick.min()), int(pick.max()))
    inside = (-size if wrap else 0) <= least and greatest < size
    if not inside and mode is None:
        values = np.ravel(pick)
        raise index_error(
            int(values[(values < (-size if wrap else 0)) | (values >= size)][0]), size, label, _source()
        )
    if isinstance(pick, int):
        low, high = dtypes.extremes(dtypes.INT32) if config.bad_index == "expose" else (-1, size)
        start = min(max(pick + size if wrap and pick < 0 else pick, low), max(high, size))
        return full(start, (), INT64), inside
    values = (np.minimum(pick, _GREATEST) if greatest > _GREATEST else pick).astype(np.int64)
    return Concrete(np.where(values < 0, values + size, values) if wrap and least < 0 else values), inside


def bounded_start(pick: Any, size: int, label: int, mode: str | None, wrap: bool) -> tuple[Array, bool]:
    """An int64 start for `gather` or `scatter`, and whether it certainly lies inside the axis."""
    if mode == "clip" and config.bad_index == "expose":  # so that checkify sees no index out of bounds
        start, inside = bounded_start(pick, size, label, "promise_in_bounds", wrap)
        return start if inside else start.clip(0, size - 1), inside
    if not isinstance(pick, Array):
        return _known_start(pick, size, label, mode, wrap)
    literal = literal_of(pick)
    if literal is not None and 0 <= int(literal.value) < size:
        return cast(pick, INT64), True
    if mode is None:
        check_index(pick, size=size, axis=label, source=_source())
    return non_negative_index(pick, size) if wrap else as_index(pick), False


class GatherPlan:
    """An index as the operands of `gather` and `scatter`, with its bounds checked as `mode` asks.

    Those primitives move a window at each start. A slice with step 1 or -1 becomes the window's extent, and
    one with a longer step adds an axis of starts.
    """

    def __init__(self, index: ParsedIndex, mode: str | None, wrap: bool = True) -> None:
        self.index = index
        self.slices = {axis: pick for axis, pick in enumerate(index.picks) if isinstance(pick, Progression)}
        strided = [axis for axis, pick in self.slices.items() if abs(pick.step) > 1 and pick.length > 1]
        rank = len(index.positions)
        grid = (*index.positions, *[self.slices[axis].length for axis in strided])
        self.starts: list[Array] = []
        self.unchecked: list[tuple[Array, int]] = []
        """The starts that may be out of bounds, each with the size of its axis."""
        sizes: dict[int, int] = {}
        for axis, (pick, size) in enumerate(zip(index.picks, index.source)):
            if not isinstance(pick, Progression):
                start, inside = bounded_start(pick, size, index.labels[axis], mode, wrap)
                self.unchecked += [] if inside else [(start, size)]
                start, sizes[axis] = broadcast_in_dim(start, grid, range(rank - start.ndim, rank)), 1
            elif axis in strided:
                start = positions(pick.length, pick.lowest, abs(pick.step))
                start, sizes[axis] = broadcast_in_dim(start, grid, (rank + strided.index(axis),)), 1
            elif pick.length < size:
                start, sizes[axis] = full(pick.lowest, grid, INT64), pick.length
            else:
                continue
            self.starts.append(start)
        self.axes, self.sizes = tuple(sizes), tuple(sizes.values())
        self.gathered_shape = grid + window_shape(index.source, self.axes, self.sizes)
        # To match the two layouts, label each sliced axis by its number, and the axes of the index arrays by
        # negative numbers.
        gathered_order = [*range(-rank, 0), *strided, *[axis for axis in self.slices if axis not in strided]]
        numpy_order = list(self.slices)
        numpy_order[index.first : index.first] = range(-rank, 0)
        lengths = [index.positions[name] if name < 0 else self.slices[name].length for name in gathered_order]
        self.compact_shape, self.order = tuple(lengths), [gathered_order.index(name) for name in numpy_order]
        self.backward = [
            n for n, name in enumerate(gathered_order) if name >= 0 and self.slices[name].step < 0
        ]

    def to_numpy_layout(self, gathered: Array) -> Array:
        """The result of `gather`, with its axes where NumPy puts them."""
        if self.backward or self.order != sorted(self.order):
            gathered = permuted(flip(reshaped(gathered, self.compact_shape), self.backward), self.order)
        return reshaped(gathered, self.index.shape)

    def to_scatter_layout(self, values: Array) -> Array:
        """An update in NumPy's layout, or a scalar, as `scatter` takes it."""
        if same(values.size, 1):
            return broadcast_in_dim(reshaped(values, ()), self.gathered_shape, ())
        if self.backward or self.order != sorted(self.order):
            values = reshaped(values, [self.compact_shape[n] for n in self.order])
            values = flip(permuted(values, views.inverse_permutation(self.order)), self.backward)
        return reshaped(values, self.gathered_shape)

    def inside(self) -> Array:
        """Whether each gathered element was in bounds. `unchecked` must not be empty."""
        found = functools.reduce(
            operator.and_, [(start >= 0) & (start < size) for start, size in self.unchecked]
        )
        rank = len(self.index.positions)
        return broadcast_in_dim(found, self.gathered_shape, range(rank - found.ndim, rank))


def _view(x: Array, index: ParsedIndex) -> Array:
    """The result of an index that holds only slices and fixed positions that are in bounds."""
    starts, stops, steps, backward = [], [], [], []
    for axis, pick in enumerate(index.picks):
        if not isinstance(pick, Progression):
            assert isinstance(pick, int)
            pick = Progression(pick + index.source[axis] if pick < 0 else pick, 1, 1)
        elif pick.step < 0:
            backward.append(axis)
        starts.append(pick.lowest)
        stops.append(pick.stop)
        steps.append(1 if same(pick.length, 1) or same(pick.length, 0) else abs(pick.step))
    if not same_shape((*starts, *stops), (0,) * x.ndim + x.shape) or max(steps, default=1) > 1:
        x = views.static_slice(x, starts=tuple(starts), stops=tuple(stops), steps=tuple(steps))
    return reshaped(flip(x, backward) if backward else x, index.shape)


def _is_view(index: ParsedIndex) -> bool:
    return all(
        isinstance(pick, Progression) or (isinstance(pick, int) and -size <= pick < size)
        for pick, size in zip(index.picks, index.source)
    )


def out_of_bounds_fill(name: str, x: Array, fill_value: Any, shape: tuple[int, ...]) -> Array:
    """What a read out of bounds gives: `fill_value`, or by default NaN or an extreme of the dtype."""
    if fill_value is not None:
        return broadcasted(name, reshaped(conform(name, fill_value, (x.dtype, x.weakness)), ()), shape)
    if x.dtype == dtypes.KEY:
        return zeros(ArrayType(shape, x.dtype))
    value = np.nan if x.dtype in dtypes.INEXACT else dtypes.extremes(x.dtype)[x.dtype not in dtypes.SIGNED]
    return full(value, shape, x.dtype, x.weakness)


def _read_in_chunks(
    entries: list[Any], index: ParsedIndex, read_part: Callable[[Any], Array]
) -> Array | None:
    """Read by one huge array of narrow integers, converted to int64 a chunk at a time.

    None for other indices.
    """
    arrays = [n for n, entry in enumerate(entries) if isinstance(entry, Array | np.ndarray)]
    if len(arrays) != 1 or 0 in index.shape:
        return None
    (number,), pick = arrays, entries[arrays[0]]
    if is_mask(pick) or pick.dtype.itemsize == 8:
        return None
    slices = [other.length for other in index.picks if isinstance(other, Progression)]
    before, after = math.prod(slices[: index.first]), math.prod(slices[index.first :])
    parts = [
        reshaped(read_part((*entries[:number], chunk, *entries[number + 1 :])), (before, chunk.size, after))
        for chunk in blocks.chunks(reshaped(to_array(pick, "index", borrow=True), (pick.size,)))
    ]
    while len(parts) > 1:
        parts = [views.concatenate(*parts[n : n + _JOINED], axis=1) for n in range(0, len(parts), _JOINED)]
    return reshaped(parts[0], index.shape)


_clamped: elementwise.Operation = elementwise.elementwise(
    "clamped_read",
    lambda x, inside: x,
    None,
    definition=lambda x, inside: x,
    jvp=lambda primals, result, tangents: _clamped(tangents[0], primals[1]),
    transpose=lambda cotangent, x, inside: [elementwise.select(inside, cotangent, zeros(x)), None],
)
"""Its first operand, whose cotangent is dropped where the second is false."""


def _drops_gradient(x: Array) -> bool:
    """JAX clamps a read by an array of indices, but its transpose is an update, which is dropped."""
    return follows_jax() and x.dtype in dtypes.INEXACT and current_trace.get() is not None


class Window:
    """The part of an array that the `Slice`s of an index span, and the index that is left for that part."""

    def __init__(self, x: Array, entries: list[Any], mode: str | None, wrap: bool) -> None:
        spans: dict[int, int] = {}
        self.starts: list[Array] = []
        self.fits: Array = full(True, (), dtypes.BOOL)
        axis, self.rest = 0, []
        for entry in entries:
            if type(entry) is Slice:
                length, spans[axis] = x.shape[axis], max((entry.size - 1) * entry.stride + 1, 0)
                if spans[axis] > length:
                    problem = f"ds spans {spans[axis]} elements, but axis {axis} has only {length}."
                    raise located(IndexError, f"index: {problem}")
                start = as_index(to_array(entry.start, "ds"))
                first = cast(non_negative_index(start, length) if wrap else start, INT64)
                if mode is None and config.bad_index == "raise" and entry.size:
                    for end in (start, first + (spans[axis] - 1)):
                        check_index(end, size=length, axis=axis, source=_source())
                self.starts.append(first.clip(0, length - spans[axis]))
                self.fits = self.fits & (self.starts[-1] == first)
            # The Ellipsis is kept, so the slices that stand for it leave it no axis.
            self.rest.append(slice(None, None, entry.stride) if type(entry) is Slice else entry)
            axis += entry.ndim if is_mask(entry) else entry is not None and entry is not Ellipsis
        self.axes = tuple(spans)
        self.part = gather(x, *self.starts, axes=self.axes, sizes=tuple(spans.values()))


def read(
    x: Array,
    given: Any,
    mode: str | None = None,
    fill_value: Any = None,
    wrap: bool = True,
    name: str = "index",
) -> Array:
    """`x[given]`. An index out of bounds raises if `mode` is None, and is otherwise filled or clamped."""
    require_choice(name, "mode", mode, MODES)
    entries = entries_of(given, x.shape)
    if Slice in map(type, entries):
        window = Window(x, entries, mode, wrap)
        result = read(window.part, tuple(window.rest), mode, fill_value, wrap, name)
        if mode not in ("fill", "drop"):
            return result
        filler = out_of_bounds_fill(name, x, fill_value, result.shape)
        return elementwise.select(broadcasted(name, window.fits, result.shape), result, filler)
    index = parse(entries, x.shape)
    if wrap and _is_view(index):
        return _view(x, index)
    if blocks.wants_blocks(math.prod(index.positions)):
        whole = _read_in_chunks(entries, index, lambda part: read(x, part, mode, fill_value, wrap, name))
        if whole is not None:
            return whole
    if mode is None and config.bad_index != "raise" and x.size:
        mode = "promise_in_bounds"
    is_empty = 0 in index.shape or not x.size
    empty = zeros(ArrayType(index.shape, x.dtype)).with_weak_type(x.weakness) if is_empty else None
    if empty is not None and 0 in index.positions:
        return empty
    plan, fills = GatherPlan(index, mode, wrap), mode in ("fill", "drop")
    if empty is not None:
        if mode is not None and empty.size and not fills:
            raise located(
                IndexError, f'{name}: {x.type} has no element to clamp an index to. Use mode="fill".'
            )
        return out_of_bounds_fill(name, x, fill_value, index.shape) if fills else empty
    result = reshaped(x, index.source)
    if plan.axes:
        result = gather(result, *plan.starts, axes=plan.axes, sizes=plan.sizes)
    if fills and plan.unchecked:
        result = elementwise.select(
            plan.inside(), result, out_of_bounds_fill(name, x, fill_value, result.shape)
        )
    elif mode == "promise_in_bounds" and plan.unchecked and plan.starts[0].ndim and _drops_gradient(x):
        result = _clamped(result, plan.inside()).with_weak_type(result.weakness)
    return plan.to_numpy_layout(result)
