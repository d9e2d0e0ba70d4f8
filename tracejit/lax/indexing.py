"""`gather` and `scatter` by XLA's dimension numbers, as reshapes and transposes around the primitives."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracejit.api.vmap import vmap
from tracejit.control_flow import fori_loop
from tracejit.numpy.arguments import several_axes, static_ints, static_shape
from tracejit.numpy.index_values import as_index
from tracejit.numpy.indexing.reading import out_of_bounds_fill
from tracejit.numpy.indexing.selection import index_operand
from tracejit.numpy.indexing.update_values import replacement_values
from tracejit.numpy.manipulation.joining import stack, unstack
from tracejit.numpy.operands import ArrayLike, broadcasted, permuted, promoted, sliced
from tracejit.primitives import elementwise, indexing, views
from tracejit.primitives.views import Axes, inverse_permutation, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full, zeros
from tracejit.trace.types import ArrayType, Shape


class GatherScatterMode(enum.StrEnum):
    """What becomes of a window that does not fit. Each is also a `mode=` of `x.at[index]`'s methods."""

    CLIP = "clip"
    """It moves to the nearest place where it fits."""
    FILL_OR_DROP = "fill"
    """A read gives the fill value, and an update is dropped."""
    PROMISE_IN_BOUNDS = "promise_in_bounds"
    """The caller promises that there is none. A read is clipped, and an update is dropped."""

    @classmethod
    def from_any(cls, s: str | None) -> GatherScatterMode:
        """The mode that a string names. None and "drop" are `FILL_OR_DROP`."""
        if s not in (None, "drop", *cls):
            problem = f"expected 'clip', 'fill', 'drop' or 'promise_in_bounds', but got {s!r}."
            raise located(ValueError, f"GatherScatterMode: {problem}")
        return cls.FILL_OR_DROP if s is None or s == "drop" else cls(s)


class GatherDimensionNumbers(NamedTuple):
    """How `gather` pairs the axes of its operand, its indices and its result."""

    offset_dims: Sequence[int]
    """The axes of the result that run along a window. The others are those of the indices."""
    collapsed_slice_dims: Sequence[int]
    """The axes of the operand along which a window has size 1, and which the result lacks."""
    start_index_map: Sequence[int]
    """The axis of the operand that each entry along the last axis of the indices refers to."""
    operand_batching_dims: Sequence[int] = ()
    """The axes of the operand that are mapped over, as by `vmap`."""
    start_indices_batching_dims: Sequence[int] = ()
    """The axes of the indices that go with those."""


class ScatterDimensionNumbers(NamedTuple):
    """`GatherDimensionNumbers` for a scatter, field for field. The updates stand for the gathered result."""

    update_window_dims: Sequence[int]
    inserted_window_dims: Sequence[int]
    scatter_dims_to_operand_dims: Sequence[int]
    operand_batching_dims: Sequence[int] = ()
    scatter_indices_batching_dims: Sequence[int] = ()


class _Windows:
    """Checked dimension numbers and indices. The primitives' layout is positions + window."""

    def __init__(self, name: str, x: Array, indices: Any, numbers: Any) -> None:
        self.name, self.x, index = name, x, index_operand(name, indices)
        if not isinstance(numbers, GatherDimensionNumbers | ScatterDimensionNumbers):
            raise self.error(f"expected {name.partition('_')[0].title()}DimensionNumbers, but got {numbers}")
        offsets, collapsed, mapped, batch, index_batch = (static_ints(name, n, "an axis") for n in numbers)
        if index.shape[-1:] != (len(mapped),):
            raise self.error(f"expected indices whose last axis has size {len(mapped)}, but got {index.type}")
        self.positions = index.shape[:-1]
        self.kept = [axis for axis in range(x.ndim) if axis not in collapsed + batch]
        rank = len(self.positions) + len(self.kept)
        groups = ((collapsed + batch, x.ndim), (mapped + batch, x.ndim), (index_batch, index.ndim - 1))
        if (
            any(len({*axes} & {*range(count)}) != len(axes) for axes, count in (*groups, (offsets, rank)))
            or len(offsets) != len(self.kept)
            or list(offsets) != sorted(offsets)
            or [x.shape[axis] for axis in batch] != [index.shape[axis] for axis in index_batch]
        ):
            raise self.error(f"{numbers} do not fit the operand {x.type} and the indices {index.type}")
        self.order = (*(axis for axis in range(rank) if axis not in offsets), *offsets)
        """The axes of the result, or of the updates, with the positions first."""
        self.starts = dict(zip(mapped, unstack(as_index(index), axis=-1)))
        self.starts |= {n: views.iota(shape=self.positions, axis=m) for n, m in zip(batch, index_batch)}

    def error(self, problem: str) -> TypeError:
        return located(TypeError, f"{self.name}: {problem}.")

    def operands(self, window: Shape, clip: bool = False) -> tuple[list[Array], Axes, Shape]:
        """The primitives' starts, axes and sizes. They need a start wherever a window is short."""
        short = [axis for axis, size in enumerate(window) if size < self.x.shape[axis]]
        axes = tuple(sorted({*self.starts, *short})) or (0,)
        zero, sizes = full(0, self.positions, dtypes.INT64), tuple(window[axis] for axis in axes)
        starts = [self.starts.get(axis, zero) for axis in axes]
        return indexing.clamp_starts(self.x.shape, starts, axes, sizes) if clip else starts, axes, sizes

    def window_of(self, shape: Shape) -> Shape:
        """The window of updates of this shape, with a size for each axis of the operand."""
        ordered = tuple(shape[axis] for axis in self.order) if len(shape) == len(self.order) else None
        if ordered is not None and ordered[: len(self.positions)] == self.positions:
            sizes = dict(zip(self.kept, ordered[len(self.positions) :]))
            if all(size <= self.x.shape[axis] for axis, size in sizes.items()):
                return tuple(sizes.get(axis, 1) for axis in range(self.x.ndim))
        raise self.error(
            f"expected updates that hold a window of {self.x.type} for each of {self.positions} indices, "
            f"but got the shape {shape}"
        )


def gather(
    operand: ArrayLike,
    start_indices: ArrayLike,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: str | None = None,
    fill_value: Any = None,
) -> Array:
    """A window of `slice_sizes` at each start. The last axis of `start_indices` holds a start's coordinates.

    By default a start is clamped so that its window fits. A negative one does not count from the end.
    """
    x, window = to_array(operand, "gather"), static_shape("gather", slice_sizes)
    where = _Windows("gather", x, start_indices, dimension_numbers)
    fills = mode is not None and GatherScatterMode.from_any(mode) is GatherScatterMode.FILL_OR_DROP
    if len(window) != x.ndim or any(
        size > x.shape[axis] or (axis not in where.kept and size != 1 and 0 not in where.positions)
        for axis, size in enumerate(window)
    ):
        raise where.error(
            f"expected slice_sizes that fit in {x.type}, and are 1 on its collapsed and batching axes, "
            f"but got {window}"
        )
    shape = where.positions + tuple(window[axis] for axis in where.kept)
    if 0 in shape:
        result = zeros(ArrayType(shape, x.dtype)).with_weak_type(x.weakness)
    else:
        for axis, size in enumerate(window):
            x = x if axis in where.starts else sliced(x, axis, 0, size)
        axes = tuple(sorted(where.starts))
        starts, sizes = [where.starts[axis] for axis in axes], tuple(window[axis] for axis in axes)
        if not axes:
            result = broadcasted("gather", x, where.positions + window)
        else:
            result = indexing.gather(x, *starts, axes=axes, sizes=sizes)
        if fills and axes:
            fill = out_of_bounds_fill("gather", x, fill_value, result.shape)
            result = elementwise.select(indexing.windows_fit(x.shape, starts, axes, sizes), result, fill)
    return permuted(reshaped(result, shape), inverse_permutation(where.order))


def _scattered(where: _Windows, updates: Array, combine: str, unique: bool, mode: str | None) -> Array:
    x, window = where.x, where.window_of(updates.shape)
    clip = GatherScatterMode.from_any(mode) is GatherScatterMode.CLIP
    if not x.size or not updates.size:
        return x
    if x.ndim:
        starts, axes, _ = where.operands(window, clip)
    else:
        x, window, axes, starts = reshaped(x, (1,)), (1,), (0,), [full(0, where.positions, dtypes.INT64)]
    values = reshaped(permuted(updates, where.order), where.positions + window)
    unique = (bool(unique) and not clip) or starts[0].size == 1  # clamping can make distinct starts equal
    result = indexing.scatter(x, values, *starts, axes=axes, combine=combine, unique=unique)
    return reshaped(result, where.x.shape)


def _scatter(name: str, combine: str, doc: str, negate: bool = False) -> Callable[..., Array]:
    def update(
        operand: ArrayLike,
        scatter_indices: ArrayLike,
        updates: ArrayLike,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | None = None,
    ) -> Array:
        x, values = promoted(name, operand, updates)
        where = _Windows(name, x, scatter_indices, dimension_numbers)
        return _scattered(where, -values if negate else values, combine, unique_indices, mode)

    update.__name__, update.__qualname__, update.__doc__ = name, name, doc
    return update


scatter = _scatter(
    "scatter",
    "set",
    """`operand` with a window replaced at each start, which `gather` would read back.

    By default a window that does not fit is dropped. A negative start does not count from the end.
    """,
)
scatter_add = _scatter("scatter_add", "add", "`scatter` that adds each update to what is there.")
scatter_sub = _scatter("scatter_sub", "add", "`scatter` that subtracts each update.", negate=True)
scatter_mul = _scatter("scatter_mul", "mul", "`scatter` that multiplies by each update.")
scatter_max = _scatter("scatter_max", "max", "`scatter` that keeps the greatest value of each element.")
scatter_min = _scatter("scatter_min", "min", "`scatter` that keeps the least value of each element.")


@takes_callbacks("func")
def scatter_apply(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    func: Callable[[Array], ArrayLike],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Sequence[int] = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: str | None = None,
) -> Array:
    """Apply a function of one scalar to each element, once for each window that holds it.

    The windows are those that `scatter` would write, given updates of `update_shape`.
    """
    name = "scatter_apply"
    x, ones = to_array(operand, name), full(1, static_shape(name, update_shape), dtypes.INT64)
    where = _Windows(name, full(0, x.shape, dtypes.INT64), scatter_indices, dimension_numbers)
    times = reshaped(_scattered(where, ones, "add", unique_indices, mode), (x.size,))

    def again(done: Array | int, values: Array) -> Array:
        return elementwise.select(done < times, replacement_values(name, vmap(func)(values), x), values)

    return reshaped(fori_loop(0, times.max(initial=0), again, reshaped(x, (x.size,))), x.shape)


def index_take(src: ArrayLike, idxs: Sequence[ArrayLike], axes: Sequence[int]) -> Array:
    """Index `axes` by a vector each. The result's first axis counts the picks, and indices wrap around."""
    x, vectors = to_array(src, "index_take"), [index_operand("index_take", index) for index in idxs]
    axes = several_axes("index_take", axes, x.ndim)
    if len(vectors) != len(axes) or any(index.ndim != 1 for index in vectors):
        problem = f"expected a vector for each of the axes {axes}, but got {[i.type for i in vectors]}."
        raise located(TypeError, f"index_take: {problem}")
    if any(x.shape[axis] == 0 for axis in axes):
        raise located(IndexError, f"index_take: {x.type} has nothing to pick along one of the axes {axes}.")
    starts = stack([as_index(index) % x.shape[axis] for index, axis in zip(vectors, axes)], 1)
    numbers = GatherDimensionNumbers(tuple(range(1, x.ndim - len(axes) + 1)), axes, axes)
    return gather(x, starts, numbers, [1 if axis in axes else size for axis, size in enumerate(x.shape)])
