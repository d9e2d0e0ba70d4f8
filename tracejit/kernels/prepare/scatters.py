"""Scatters in half precision, and long scatter-adds, as scatters that a kernel can make one update at a time.

The result is as accurate as any other sum. Its cost follows the updates, and never the size of an array that
they touch little of, so that a loop of updates stays linear.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.primitives import elementwise, indexing, reductions, summation, views
from tracejit.primitives.elementwise import convert, like, select
from tracejit.primitives.higher_order import control
from tracejit.primitives.indexing import gather, scatter
from tracejit.primitives.views import Axes, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Atom, Equation, Program, Var
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import rewrite, stage
from tracejit.trace.sizes import ceil_div, hint, is_dynamic, known_at_most
from tracejit.trace.tracing.interpreter import Values, replay
from tracejit.trace.tracing.tracer import Trace, full, zeros
from tracejit.trace.types import ArrayType

_WIDENED_SHARE = 8
"""An array is converted whole, to a wider dtype and back, if it has at most this many elements an update."""
_SMALL_ARRAY = 1 << 18
"""Up to this many elements, a wide copy costs less than compiling a table of the crowded places."""
_WIDE_WINDOW = 16
"""With this many elements to a window, counting the repeats of its index costs little beside updating it."""


def _compensated_type(pair: ArrayType, updates: ArrayType, *starts: ArrayType, axes: Axes) -> ArrayType:
    sums = pair.with_shape(pair.shape[1:])
    scatter.infer(sums, updates, *starts, axes=axes, combine="add", unique=False)
    return sums.stacked(2)


def _compensated_reference(pair: np.ndarray, *operands: np.ndarray, axes: Axes) -> np.ndarray:
    (sums,) = scatter.run([pair[0], *operands], {"axes": axes, "combine": "add", "unique": False})
    return np.stack([sums, pair[1]])


compensated_scatter: elementwise.Operation = Primitive(
    "compensated_scatter", _compensated_type, _compensated_reference
)
"""compensated_scatter(pair, updates, *starts, axes) adds to pair[0], and each rounding error to pair[1].

It exists only below `decompose`.
"""


class _Crowds(NamedTuple):
    starts: Sequence[Array]
    crowded: Array
    """For each window, whether too many others are in its place."""
    exists: Array


class _Windows(NamedTuple):
    """Where a scatter's updates go, and their values."""

    starts: Sequence[Array]
    axes: Axes
    values: Array
    recompute: Callable[[], Array]
    """Gives the values from equations of their own, so that having two users does not store them."""
    crowds: dict[Any, _Crowds]
    """Those that are known, for all the scatters of a Program. The layers of a graph network share them."""

    @property
    def length(self) -> int:
        return self.starts[0].size

    @property
    def sizes(self) -> tuple[int, ...]:
        return indexing.window_sizes(self.values, self.starts, self.axes)

    def mapped(self, function: Callable[[Array], Array]) -> _Windows:
        return self._replace(values=function(self.values), recompute=lambda: function(self.recompute()))

    def only(self, chosen: Array) -> _Windows:
        return self._replace(
            starts=[select(chosen, self.starts[0], like(-1, self.starts[0])), *self.starts[1:]]
        )

    def read(self, x: Array) -> Array:
        return gather(x, *self.starts, axes=self.axes, sizes=self.sizes)

    def write(self, x: Array, combine: str, unique: bool = False) -> Array:
        return scatter(x, self.values, *self.starts, axes=self.axes, combine=combine, unique=unique)


def lower_scatters(program: Program) -> Program:
    """Of the Program's own equations. Those of its loops and branches have been lowered already."""
    if not any(map(_needs_lowering, program.equations)):
        return program
    uses = program.uses()
    definitions = {x: (n, equation) for n, equation in enumerate(program.equations) for x in equation.outputs}

    values, sums, crowds = Values(), dict[Atom, Array](), dict[Any, _Crowds]()

    def recompute(x: Atom) -> Array:
        equations = _private_equations(x, definitions, uses)
        copies = Values((y, values[y]) for y in (x, *(y for equation in equations for y in equation.inputs)))
        for equation in equations:
            copies.update(zip(equation.outputs, replay(equation, copies.read(equation.inputs))))
        return copies[x]

    def lowered(equation: Equation, operands: list[Array]) -> list[Array] | None:
        values.update(zip(equation.inputs, operands))
        if not _needs_lowering(equation):
            return None
        (x, updates, *starts), params = operands, equation.params
        windows = _Windows(starts, params["axes"], updates, lambda: recompute(equation.inputs[1]), crowds)
        if x.dtype != dtypes.FLOAT32 or not _is_widened(x, windows):
            return [_lowered(x, windows, params["combine"], params["unique"])]
        # Each scatter of a chain adds to the wide sums of the one before.
        is_chained = equation.inputs[0] in sums and uses[equation.inputs[0]] == 1
        wide = sums[equation.inputs[0]] if is_chained else convert(x, dtype=dtypes.FLOAT64)
        wide_windows = windows._replace(values=convert(updates, dtype=dtypes.FLOAT64))
        sums[equation.outputs[0]] = wide_windows.write(wide, "add")
        return [convert(sums[equation.outputs[0]], dtype=x.dtype)]

    return rewrite(program, lowered)


def _is_long_sum(dtype: np.dtype, count: int, combine: str, unique: bool) -> bool:
    return (
        combine == "add"
        and dtype in dtypes.FLOATING
        and not unique
        and not known_at_most(count, summation.SUM_CHAIN)
    )


def _needs_lowering(equation: Equation) -> bool:
    if equation.primitive is not scatter or equation.params["combine"] == "set":
        return False
    dtype, count = equation.outputs[0].type.dtype, equation.inputs[2].type.size
    combine, unique = equation.params["combine"], equation.params["unique"]
    return dtype in dtypes.HALF or _is_long_sum(dtype, count, combine, unique)


def _private_equations(
    x: Atom, definitions: dict[Var, tuple[int, Equation]], uses: collections.Counter[Atom]
) -> list[Equation]:
    """The fusible equations that serve only the one user of `x`, in order."""
    found, seen, pending = [], collections.Counter[Atom](), [x]
    while pending:
        seen[y := pending.pop()] += 1
        if isinstance(y, Var) and y in definitions and seen[y] == uses[y]:
            number, equation = definitions[y]
            if equation.primitive.family in ("elementwise", "view") or equation.primitive is gather:
                found.append((number, equation))
                pending += equation.inputs
    return [equation for _, equation in sorted(found)]


def _is_dense(x: Array, windows: _Windows) -> bool:
    return hint(x.size) <= _WIDENED_SHARE * hint(windows.values.size)


def _is_widened(x: Array, windows: _Windows) -> bool:
    """Whether a long sum is best made in a wide copy of the whole array."""
    width = hint(windows.values.size) // hint(windows.length)
    has_few_rows = hint(x.size) * summation.SUM_CHAIN <= _WIDENED_SHARE * hint(windows.values.size)
    return has_few_rows or (_is_dense(x, windows) and (width < _WIDE_WINDOW or set(windows.sizes) != {1}))


def _lowered(x: Array, windows: _Windows, combine: str, unique: bool) -> Array:
    is_dense = _is_dense(x, windows)
    if x.dtype in dtypes.HALF:
        if unique or windows.length == 1:
            combined = reductions.OPERATIONS[combine](windows.read(x), windows.values)
            return windows._replace(values=combined).write(x, "set", True)
        windows = windows.mapped(lambda values: convert(values, dtype=dtypes.FLOAT32))
        if is_dense:
            return convert(_lowered(convert(x, dtype=dtypes.FLOAT32), windows, combine, False), dtype=x.dtype)
        windows = _disjoint(x, windows)
        return _through_table(
            x, windows, windows.length, lambda table, rows: _lowered(table, rows, combine, False)
        )
    if not _is_long_sum(x.dtype, windows.length, combine, unique):
        return windows.write(x, combine, unique)
    if _is_widened(x, windows):
        return _widened(x, windows)
    is_small = is_dense and (is_dynamic(x.size) or x.size <= _SMALL_ARRAY)
    return _crowded_apart(x, _disjoint(x, windows), is_small)


def _widened(x: Array, windows: _Windows) -> Array:
    """Add in float64, or with compensation if the array has that dtype already."""
    if x.dtype != dtypes.FLOAT64:
        wide = windows._replace(values=convert(windows.values, dtype=dtypes.FLOAT64))
        return convert(wide.write(convert(x, dtype=dtypes.FLOAT64), "add"), dtype=x.dtype)
    first = reshaped(x, (1, *x.shape))
    pair = views.concatenate(first, zeros(first.type), axis=0)
    pair = compensated_scatter(pair, windows.values, *windows.starts, axes=windows.axes)
    sums, errors = (reshaped(views.slice_axis(pair, 0, n, n + 1), x.shape) for n in (0, 1))
    # A sum that is not finite has NaN for its error, and one that is exact may be a negative zero.
    return select((errors != 0) & (elementwise.absolute(errors) < math.inf), sums + errors, sums)


def _disjoint(x: Array, windows: _Windows) -> _Windows:
    """The same updates at a vector of positions, in windows that either coincide or do not meet."""
    positions, axes, sizes = windows.starts[0].shape, windows.axes, windows.sizes
    rank, shape = len(positions), positions + sizes
    if rank == 1 and set(sizes) == {1}:
        return windows
    fits = [
        (start >= 0) & (start <= x.shape[axis] - n) for start, axis, n in zip(windows.starts, axes, sizes)
    ]
    starts = []
    for number, (start, fit) in enumerate(zip(windows.starts, fits)):
        start = select(fit, start, like(-sizes[number], start))  # so that all of the window is dropped
        start = views.broadcast(start, shape=shape, axes=tuple(range(rank)))
        starts.append(reshaped(start + views.iota(shape=shape, axis=rank + number), (math.prod(shape),)))
    order = (*range(rank), *(rank + axis for axis in (*axes, *views.other_axes(x.ndim, axes))))
    rows = (math.prod(shape), *indexing.window_shape(x.shape, axes, (1,) * len(axes)))
    return windows._replace(starts=starts).mapped(
        lambda values: reshaped(views.transpose(values, permutation=order), rows)
    )


def _tally(x: Array, windows: _Windows, values: Array, combine: str) -> Array:
    """For each of some disjoint windows, the combined integers of all the windows in its place."""
    every, ones = tuple(range(len(windows.axes))), (1,) * len(windows.axes)
    table = zeros(ArrayType(tuple(x.shape[axis] for axis in windows.axes), values.dtype))
    column = reshaped(values, (windows.length, *ones))
    table = scatter(table, column, *windows.starts, axes=every, combine=combine, unique=False)
    return reshaped(gather(table, *windows.starts, axes=every, sizes=ones), (windows.length,))


def _inside(x: Array, windows: _Windows) -> Array:
    fits = full(True, (windows.length,), dtypes.BOOL)
    for start, axis in zip(windows.starts, windows.axes):
        fits &= (start >= 0) & (start < x.shape[axis])
    return fits


def _through_table(
    x: Array, windows: _Windows, rows: int, update: Callable[[Array, _Windows], Array]
) -> Array:
    """Copy the places of disjoint windows into a table with enough `rows`, update it, and copy it back."""
    numbers, inside = views.iota(shape=(windows.length,), axis=0), _inside(x, windows)
    last = _tally(x, windows, numbers, "max")
    leads = inside & (last == numbers)
    ranks = reductions.cumulative(convert(leads, dtype=dtypes.INT64), axis=0, combine="add", reverse=False)
    row = select(inside, gather(ranks, last, axes=(0,), sizes=(1,)).reshape(-1) - 1, like(-1, numbers))

    def by_row(start: Array) -> Array:
        places, column = select(leads, row, like(-1, row)), reshaped(start, (windows.length, 1))
        return scatter(full(-1, (rows,), dtypes.INT64), column, places, axes=(0,), combine="set", unique=True)

    window = windows.values.shape[1:]
    starts = list(map(by_row, windows.starts))
    old = gather(x, *starts, axes=windows.axes, sizes=windows.sizes)
    flat = windows.mapped(lambda values: reshaped(values, (windows.length, 1, math.prod(window))))
    table = reshaped(convert(old, dtype=flat.values.dtype), (rows, math.prod(window)))
    table = update(table, flat._replace(starts=[row], axes=(0,)))
    new = reshaped(convert(table, dtype=x.dtype), old.shape)
    return scatter(x, new, *starts, axes=windows.axes, combine="set", unique=True)


def _crowds(x: Array, windows: _Windows) -> _Crowds:
    key = tuple((id(start), x.shape[axis]) for start, axis in zip(windows.starts, windows.axes))
    if key not in windows.crowds:
        counting = dtypes.INT32 if known_at_most(windows.length, 2**31 - 1) else dtypes.INT64
        crowded = _tally(x, windows, full(1, (windows.length,), counting), "add") > summation.SUM_CHAIN
        exists = convert(reductions.reduce_max(crowded, axes=(0,)), dtype=dtypes.INT64)
        windows.crowds[key] = _Crowds(windows.starts, crowded, exists)
    return windows.crowds[key]


def _crowded_apart(x: Array, windows: _Windows, widens_all: bool) -> Array:
    """Add in place, except where too many windows meet. Such places are few, and usually there are none."""
    _, crowded, needed = _crowds(x, windows)
    x = windows.only(~crowded).write(x, "add")
    with Trace("a rewrite") as trace:
        array = trace.add_input(x.type)
        rest = windows._replace(values=windows.recompute()).only(crowded)
        rows = ceil_div(windows.length, summation.SUM_CHAIN)
        summed = _widened(array, rest) if widens_all else _through_table(array, rest, rows, _widened)
        branch, captured = trace.finish([summed])
    skip: Any = stage(lambda *args: args[-1:], branch.input_types)
    return control.cond(needed, *captured, x, branches=(skip, branch))[0]
