"""`x.at[index]`: reads with a choice of how to treat indices out of bounds, and updates of a copy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracejit.control_flow import fori_loop
from tracejit.numpy.arguments import require_choice
from tracejit.numpy.elementwise import arithmetic
from tracejit.numpy.indexing.index_parsing import Slice, entries_of, is_mask, parse, require_mask_shape
from tracejit.numpy.indexing.reading import MODES, GatherPlan, Window, read
from tracejit.numpy.indexing.update_values import (
    combine_in_wider_dtype,
    replacement_values,
    sequence_as_array,
    totals_by_window,
    update_values_for,
)
from tracejit.numpy.operands import (
    ArrayLike,
    broadcast_in_dim,
    broadcasted,
    cast,
    cast_like,
    common_kind,
    conform,
    constant,
    kind_of,
    widened,
)
from tracejit.primitives import elementwise
from tracejit.primitives.indexing import clamp_starts, gather, scatter
from tracejit.primitives.reductions import OPERATIONS
from tracejit.primitives.views import reshaped
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import array_method, follows_jax, public_methods, takes_callbacks
from tracejit.trace.observation import DATA_HOLDERS
from tracejit.trace.sizes import same
from tracejit.trace.tracing.tracer import full

Combiner = Callable[[Array, Array], Array]

_COMBINE: dict[str, Combiner] = {"set": lambda old, new: new, **OPERATIONS}


def _lone_mask(entries: list[Any], x: Array) -> Array | None:
    """The index as a mask with the shape of `x`, if it is one boolean mask and otherwise only `:`."""
    parts = [entry for entry in entries if entry is not Ellipsis and entry is not None]
    others = [n for n, entry in enumerate(parts) if not _is_whole(entry)]
    if len(others) != 1 or not is_mask(parts[others[0]]):
        return None
    axis, mask = others[0], to_array(parts[others[0]], "at[]")
    require_mask_shape(mask, x.shape, axis)
    if not mask.size:
        return full(False, x.shape, dtypes.BOOL)
    return broadcast_in_dim(mask, x.shape, range(axis, axis + mask.ndim))


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and entry.start is None and entry.stop is None and entry.step is None


def write(
    name: str,
    combine: str,
    x: Array,
    given: Any,
    values: Any,
    unique: bool = False,
    mode: str | None = None,
    wrap: bool = True,
    finish: Combiner | None = None,
) -> Array:
    """`x` with `values` combined into `x[given]`. The result has the dtype of `x`, and is weak if that is.

    With `finish`, the values that go to an element are combined with each other, in their own dtype, and
    the element becomes `finish(element, total)`. Only the elements that are picked are ever converted.
    """
    require_choice(name, "mode", mode, MODES)
    if x.weakness is True and x.dtype in dtypes.INEXACT and isinstance(values, Array):
        # Values from integers keep it at least float32.
        x = x.with_weak_type(common_kind(name, (x, values))[1] or True)
    if finish is None:
        values = update_values_for(name, combine, values, x)
        if values.dtype != x.dtype:
            finish = functools.partial(combine_in_wider_dtype, name, _COMBINE[combine])
    operation, entries = finish or _COMBINE[combine], entries_of(given, x.shape)
    if Slice in map(type, entries):
        # JAX counts a negative start from the end only when it reads.
        window = Window(x, entries, mode, wrap and not follows_jax())
        part = write(name, combine, window.part, tuple(window.rest), values, unique, mode, wrap, finish)
        if mode != "clip":
            part = elementwise.select(broadcasted(name, window.fits, part.shape), part, window.part)
        return scatter(x, part, *window.starts, axes=window.axes, combine="set", unique=True)
    mask = _lone_mask(entries, x) if same(values.size, 1) else None
    if mask is not None:
        return elementwise.select(mask, operation(x, broadcasted(name, reshaped(values, ()), x.shape)), x)
    index = parse(entries, x.shape)
    extra = max(values.ndim - len(index.shape), 0)
    if values.shape[:extra] == (1,) * extra:
        values = reshaped(values, values.shape[extra:])
    if not same(values.size, 1) or values.ndim > len(index.shape):
        values = broadcasted(name, values, index.shape)
    if 0 in index.positions:
        return x
    if mode is None and config.bad_index != "raise":
        mode = "drop"
    plan = GatherPlan(index, mode, wrap)
    if 0 in index.shape or not x.size:
        return x
    target, values = reshaped(x, index.source), plan.to_scatter_layout(values)
    if not plan.axes:
        return operation(x, reshaped(values, x.shape))
    starts, axes, sizes = plan.starts, plan.axes, plan.sizes
    if mode == "clip" and plan.unchecked:  # clamping can make distinct indices equal
        starts, unique = clamp_starts(index.source, starts, axes, sizes), False
    unique = unique or index.unique
    if finish is not None:
        if not unique:
            values = totals_by_window(combine, target.shape, values, starts, axes, sizes)
        if mode in ("fill", "drop") and plan.unchecked:  # a dropped update must not spoil a derivative
            values = elementwise.select(plan.inside(), values, constant(1, values))
        combine, values = "set", finish(gather(target, *starts, axes=axes, sizes=sizes), values)
    return reshaped(scatter(target, values, *starts, axes=axes, combine=combine, unique=unique), x.shape)


def _update_method(name: str, doc: str, update: Callable[..., Array]) -> Callable[..., Array]:
    def method(
        self: IndexedElements,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        def put(combine: str, target: Array, updates: Any, finish: Combiner | None = None) -> Array:
            options = unique_indices, mode, wrap_negative_indices
            return write(f"at[].{name}", combine, target, self.index, updates, *options, finish)

        return update(put, self.array, values)

    method.__name__, method.__qualname__, method.__doc__ = name, f"IndexedElements.{name}", doc
    return method


def _subtract(put: Callable[..., Array], x: Array, values: Any) -> Array:
    name = "at[].subtract"
    values = sequence_as_array(name, values, x)
    if kind_of(name, values)[0] not in dtypes.INEXACT:  # unsigned values cannot be negated as they are
        values = update_values_for(name, "add", values, x)
    return put("add", x, -values)


def _with_combined_values(name: str, operation: Combiner, floating: bool) -> Callable[..., Array]:
    """The update `operation(element, p)`, where p is the product of all the values for that element."""

    def update(put: Callable[..., Array], x: Array, values: Any) -> Array:
        values = sequence_as_array(name, values, x)
        kind = max(dtypes.kind(kind_of(name, values)[0]), dtypes.kind(dtypes.FLOAT64) if floating else 0)
        if kind > dtypes.kind(x.dtype):  # as for a Python number, so that no element is rounded
            x = cast(x, *common_kind(name, (x, (0, 0, 0.0, 0j)[kind])))
        factors = conform(name, values, (dtypes.FLOAT32 if x.dtype in dtypes.HALF else x.dtype, x.weakness))
        return put("mul", x, factors, lambda old, total: cast_like(operation(widened(old), total), old))

    return update


@public_methods(array_method)
class IndexedElements:
    """Some elements of an array, as `x.at[index]` picks them. No method changes `x`.

    With no `mode`, an index out of bounds raises IndexError. "clip" moves it to the nearest
    element. "fill" and "drop" read `fill_value` and skip the update. Where an index repeats,
    every update applies. `unique_indices=True` promises that none does, which can be faster.

    An update keeps the dtype of `x`, and warns if floats that may have a fraction go into integers.
    """

    __slots__ = ("array", "index")

    def __init__(self, array: Array, index: Any) -> None:
        self.array, self.index = array, index

    def __repr__(self) -> str:
        return f"{self.array!r}.at[{self.index!r}]"

    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | None = None,
        fill_value: ArrayLike | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """`x[index]`. The default fill is NaN, the least signed or greatest unsigned integer, or True."""
        if fill_value is not None and mode is None:
            mode = "fill"
        return read(self.array, self.index, mode, fill_value, wrap_negative_indices, "at[].get")

    set = _update_method("set", "`x[index] = values`.", lambda put, x, values: put("set", x, values))
    add = _update_method("add", "`x[index] += values`.", lambda put, x, values: put("add", x, values))
    subtract = _update_method("subtract", "`x[index] -= values`.", _subtract)
    multiply = mul = _update_method(
        "multiply", "`x[index] *= values`.", lambda put, x, values: put("mul", x, values)
    )
    divide = _update_method(
        "divide",
        "`x[index] /= values`. Integers give floats.",
        _with_combined_values("at[].divide", arithmetic.divide, floating=True),
    )
    power = _update_method(
        "power",
        "`x[index] **= values`.",
        _with_combined_values("at[].power", arithmetic.power, floating=False),
    )
    min = _update_method(
        "min", "Keep the lesser of each element and its value.", lambda put, x, values: put("min", x, values)
    )
    max = _update_method(
        "max", "Keep the greater of each element and its value.", lambda put, x, values: put("max", x, values)
    )

    @takes_callbacks("func")
    def apply(
        self,
        func: Callable[[Array], ArrayLike],
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Apply an element-wise function to each element, as many times as the index picks it."""
        x, wrap = self.array, wrap_negative_indices

        def applied(values: Array) -> Array:
            return broadcasted("at[].apply", replacement_values("at[].apply", func(values), x), values.shape)

        entries = entries_of(self.index, x.shape)
        mask = _lone_mask(entries, x)
        if mask is not None:
            return elementwise.select(mask, applied(x), x)
        picked = read(x, self.index, mode, 0, wrap, "at[].apply")
        result = applied(picked)
        sliced = [slice(entry.size) if type(entry) is Slice else entry for entry in entries]
        if not (unique_indices or parse(sliced, x.shape).unique):
            counts = full(0, x.shape, dtypes.INT64)
            counts = write("at[].apply", "add", counts, self.index, 1, mode=mode, wrap=wrap)
            times = read(counts, self.index, mode, 0, wrap)

            def again(done: Array, values: Array) -> Array:
                return elementwise.select(done < times, applied(values), values)

            result = fori_loop(1, times.max(initial=1), again, result)
        return write("at[].apply", "set", x, self.index, result, unique_indices, mode, wrap)


DATA_HOLDERS[IndexedElements] = lambda elements: (elements.index,)


class Indexer:
    """`x.at`. Index it, then call a method: `x.at[i].set(y)`."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> IndexedElements:
        return IndexedElements(self.array, index)
