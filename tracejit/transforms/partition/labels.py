"""Which axes of an operation's operands and results can be divided together, as in an einsum."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from tracejit.primitives import elementwise, indexing, reductions, views
from tracejit.primitives.fused.convolution import convolution
from tracejit.primitives.higher_order import control
from tracejit.primitives.products import dot_general, free_axes
from tracejit.primitives.windows import windows
from tracejit.trace import dtypes
from tracejit.trace.ir.program import Atom, Equation, Literal, Program
from tracejit.trace.primitive import Primitive
from tracejit.trace.types import Shape
from tracejit.transforms.partition.preparation import over_grid

Row = tuple[Hashable, ...]
"""A label for each axis of an array, or None for one that must be whole."""
Counting = Mapping[Atom, int]
"""Integer arrays whose every element is its own position along an axis, and that axis."""


class Labels(NamedTuple):
    operands: Sequence[Row]
    results: Sequence[Row]
    combine: str | None = None
    """How the parts of a result join, if a label that no result has is divided."""


def counting_arrays(program: Program) -> Counting:
    """Such an array as an index means "each row its own", as in `x[arange(n), labels]`."""
    found: dict[Atom, int] = {}
    negative: set[Atom] = set()
    for equation in program.equations:
        primitive, inputs = equation.primitive, equation.inputs
        first = found.get(inputs[0]) if inputs else None
        if primitive is views.iota:
            found[equation.outputs[0]] = equation.params["axis"]
        elif primitive is elementwise.select and inputs[0] in negative and inputs[2] in found:
            found[equation.outputs[0]] = found[inputs[2]]
        elif first is None:
            continue
        elif primitive is elementwise.lt and inputs[1] == Literal(0, inputs[1].type):
            negative.add(equation.outputs[0])  # never true: how a negative index is wrapped
        elif primitive in (elementwise.maximum, elementwise.minimum) and isinstance(inputs[1], Literal):
            limit, last = inputs[1].value, inputs[0].type.shape[first] - 1
            if limit <= 0 if primitive is elementwise.maximum else limit >= last:  # a clamp that does nothing
                found[equation.outputs[0]] = first
        elif primitive is elementwise.convert and equation.params["dtype"] in (dtypes.INT32, dtypes.INT64):
            found.update({equation.outputs[0]: first} if inputs[0].type.size < 2**31 else {})
        elif primitive in (views.broadcast, views.reshape, views.transpose):
            (before,), (after,), _ = labels_of(equation, {})
            old, new = inputs[0].type.shape, equation.outputs[0].type.shape
            if before[first] is not None and old[first] == new[after.index(before[first])]:
                found[equation.outputs[0]] = after.index(before[first])
    return found


def reshape_groups(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """The shortest runs of old and new axes that hold the same elements. The array is not empty."""
    starts = [
        {math.prod(shape[:axis]): axis for axis in range(len(shape) + 1)} for shape in (old, new)
    ]  # the last axis to start at each count, which skips sizes of 1
    edges = sorted(starts[0].keys() & starts[1].keys())
    return [tuple(range(s[a], s[b]) for s in starts) for a, b in itertools.pairwise(edges)]  # type: ignore[misc]


def _reshape(equation: Equation, shape: Shape) -> Labels:
    old = equation.inputs[0].type.shape
    groups = reshape_groups(old, shape) if math.prod(shape) else []
    firsts = [{group[side][0]: number for number, group in enumerate(groups)} for side in range(2)]
    before, after = (tuple(map(firsts[side].get, range(len(x)))) for side, x in enumerate((old, shape)))
    return Labels([before], [after])


def _broadcast(equation: Equation, shape: Shape, axes: views.Axes) -> Labels:
    own = tuple(
        axis if size == shape[axis] else None for size, axis in zip(equation.inputs[0].type.shape, axes)
    )
    return Labels([own], [tuple(range(len(shape)))])


def _dot(equation: Equation, contract: Any, batch: Any, **options: Any) -> Labels:
    free = free_axes(equation.inputs[0].type, equation.inputs[1].type, contract, batch)
    rows = []
    for side, x in enumerate(equation.inputs):
        kinds = {"batch": batch[side], "inner": contract[side], side: free[side]}
        labels = {axis: (kind, n) for kind, axes in kinds.items() for n, axis in enumerate(axes)}
        rows.append(tuple(labels[axis] for axis in range(x.type.ndim)))
    result = [rows[0][axis] for axis in batch[0] + free[0]] + [rows[1][axis] for axis in free[1]]
    return Labels(rows, [tuple(result)], "add")


def _convolution(equation: Equation, strides: Shape, **params: Any) -> Labels:
    space = (None,) * len(strides)
    operands = [("group", "batch", "channel", *space), ("group", "filter", "channel", *space)]
    return Labels(operands, [("group", "batch", "filter", *space)], "add")


def indexed_labels(equation: Equation, counting: Counting) -> tuple[Row, Row, Row]:
    """For a gather or a scatter: the labels of the array, of the positions and of the window."""
    is_gather = equation.primitive is indexing.gather
    x, axes = equation.inputs[0].type, equation.params["axes"]
    starts = equation.inputs[-len(axes) :]
    places, other = starts[0].type.shape, (equation.outputs[0] if is_gather else equation.inputs[1]).type
    positions: list[Hashable] = [("position", n) for n in range(len(places))]
    own: list[Hashable] = list(range(x.ndim))
    window, paired = list(own), set()
    for axis, start in zip(axes, starts):
        size, along = other.shape[len(places) + axis], counting.get(start)
        if size == x.shape[axis] or (isinstance(start, Literal) and not places and not is_gather):
            continue
        window[axis] = None
        if size == 1 and along is not None and places[along] == x.shape[axis] and along not in paired:
            own[axis] = positions[along]
            paired.add(along)
        elif size != 1 or (is_gather and x.dtype == dtypes.KEY):
            own[axis] = None
    if not is_gather and equation.params["combine"] != "add":
        positions = [label if n in paired else None for n, label in enumerate(positions)]
    return tuple(own), tuple(positions), tuple(window)


def _indexed(equation: Equation, counting: Counting) -> Labels:
    own, positions, window = indexed_labels(equation, counting)
    starts = [positions] * len(equation.params["axes"])
    if equation.primitive is indexing.gather:
        return Labels([own, *starts], [positions + window], "add")
    return Labels([own, positions + window, *starts], [own], "add")


def _all_but(equation: Equation, whole: Sequence[int] = ()) -> Labels:
    """Every operand and result has the same axes."""
    ndim = (equation.inputs or equation.outputs)[0].type.ndim
    row = tuple(None if axis in whole or axis - ndim in whole else axis for axis in range(ndim))
    return Labels([row] * len(equation.inputs), [row] * len(equation.outputs))


def _without(equation: Equation, axes: Sequence[int], combine: str | None) -> Labels:
    ndim = equation.inputs[0].type.ndim
    row = tuple(None if axis in axes and not combine else axis for axis in range(ndim))
    return Labels([row], [views.other_axes(ndim, axes)], combine)


def _stacks(equation: Equation, count: int) -> Labels:
    """Every operand and result starts with `count` axes that go together, or that are 1."""
    sizes = equation.outputs[0].type.shape if count else ()
    row = lambda x: tuple(
        n if n < count and size == sizes[n] else None for n, size in enumerate(x.type.shape)
    )
    return Labels(list(map(row, equation.inputs)), list(map(row, equation.outputs)))


def _independent_steps(equation: Equation, consts: int, grid: Shape = (0,), **params: Any) -> Labels:
    row = lambda x, count: (*range(count), *(None,) * (x.type.ndim - count))
    operands = [row(x, 0 if n < consts else len(grid)) for n, x in enumerate(equation.inputs)]
    return Labels(operands, [row(y, len(grid)) for y in equation.outputs])


_RULES: dict[Primitive[Any], Callable[..., Labels]] = {
    views.broadcast: _broadcast,
    views.reshape: _reshape,
    views.transpose: lambda equation, permutation: Labels([tuple(range(len(permutation)))], [permutation]),
    windows: lambda equation, **params: Labels(
        [row := tuple(range(equation.inputs[0].type.ndim))], [(*row, None)]
    ),
    dot_general: _dot,
    convolution: _convolution,
    over_grid: _independent_steps,
    control.scan: _independent_steps,
    reductions.cumulative: lambda equation, axis, **params: _all_but(equation, [axis]),
    reductions.argmax: lambda equation, axis: _without(equation, [axis], None),
    reductions.argmin: lambda equation, axis: _without(equation, [axis], None),
}


def labels_of(equation: Equation, counting: Counting) -> Labels:
    primitive = equation.primitive
    if primitive in _RULES:
        return _RULES[primitive](equation, **equation.params)
    if primitive in (indexing.gather, indexing.scatter):
        return _indexed(equation, counting)
    if primitive in reductions.COMBINERS:
        return _without(equation, equation.params["axes"], reductions.COMBINERS[primitive])
    if primitive.family in ("elementwise", "view") or primitive.traits.core_rank == 0:
        return _all_but(equation)
    if primitive.traits.separable:
        return _all_but(equation, equation.params["axes"])
    core_rank = primitive.traits.core_rank
    return _stacks(equation, 0 if core_rank is None else equation.inputs[0].type.ndim - core_rank)
