"""Local rewrites of one equation. Each holds for every value, NaN, infinities and signed zeros included."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tracejit.primitives import elementwise, indexing, reductions, views
from tracejit.primitives.products import dot_general, free_axes
from tracejit.primitives.sizes import size_value
from tracejit.trace import dtypes
from tracejit.trace.ir.program import Atom, Equation, Literal
from tracejit.trace.primitive import Primitive
from tracejit.trace.sizes import hint, is_dynamic, known_at_most, least, same
from tracejit.trace.types import ArrayType

_BOUNDS_DEPTH = 6
"""How many equations back the search for an index's bounds goes. It may branch at each."""
_LOOKUPS = 8
"""With this many look-ups for each entry, checking a whole table of indices costs little beside them."""
_SAFE_EXPONENT = 100
"""Within this, the reciprocal of a power of two is a normal number in float32 too."""


class EquationBuilder(Protocol):
    def emit(self, primitive: Primitive[Any], *inputs: Atom, **params: Any) -> Atom:
        """Add an equation, itself simplified."""

    def made_by(self, x: Atom, primitive: Primitive[Any] | None = None) -> Equation | None:
        """The equation that defines `x`, unless it applies another primitive than this one."""


def rewrite(
    b: EquationBuilder,
    primitive: Primitive[Any],
    inputs: Sequence[Atom],
    params: dict[str, Any],
    type: ArrayType,
) -> Atom | None:
    """A simpler value for an equation's result, if there is one."""
    if primitive.family == "elementwise":
        if all(isinstance(x, Literal) for x in inputs):
            with np.errstate(all="ignore"):
                return Literal(primitive.run([np.asarray(x.value) for x in inputs], params)[0][()], type)  # type: ignore[union-attr]
        if (narrow := _before_broadcast(b, primitive, inputs, params)) is not None:
            return narrow
    elif primitive.traits.copies and isinstance(inputs[0], Literal):
        return Literal(inputs[0].value, type)
    rule = _RULES.get(primitive)
    return rule(b, type, *inputs, **params) if rule else None


def _before_broadcast(
    b: EquationBuilder, primitive: Primitive[Any], inputs: Sequence[Atom], params: dict[str, Any]
) -> Atom | None:
    """Compute on the small arrays, and broadcast the result."""
    broadcasts = {x: b.made_by(x, views.broadcast) for x in inputs if not isinstance(x, Literal)}
    first = next(iter(broadcasts.values()))
    sources = {
        x: equation.inputs[0]
        for x, equation in broadcasts.items()
        if equation and first and equation.params == first.params
    }
    if first is None or len(sources) < len(broadcasts):
        return None
    shape = first.inputs[0].type.shape
    small = [
        Literal(x.value, x.type.with_shape(shape)) if isinstance(x, Literal) else sources[x] for x in inputs
    ]
    return b.emit(views.broadcast, b.emit(primitive, *small, **params), **first.params)


def integer_bounds(b: EquationBuilder, x: Atom, depth: int = _BOUNDS_DEPTH) -> tuple[int, int]:
    """The least and the greatest value that an integer array can hold, by how it was made."""
    whole = dtypes.extremes(x.type.dtype)
    if isinstance(x, Literal):
        return int(x.value), int(x.value)
    equation = b.made_by(x) if depth else None
    if equation is not None and equation.primitive.traits.copies:
        return integer_bounds(b, equation.inputs[0], depth - 1)
    if equation is not None and equation.primitive is size_value:
        return equation.params["size"], equation.params["size"]
    if equation is None or equation.primitive not in _BOUNDED:
        return whole
    if equation.primitive in (views.iota, reductions.argmax, reductions.argmin):
        return 0, (equation.inputs or equation.outputs)[0].type.shape[equation.params["axis"]] - 1
    operands = equation.inputs[1:] if equation.primitive is elementwise.select else equation.inputs[:2]
    if operands[0].type.dtype not in dtypes.BITWISE:
        return whole
    lows, highs = zip(*[integer_bounds(b, operand, depth - 1) for operand in operands])
    if equation.primitive is elementwise.remainder:
        return (0, highs[1] - 1) if known_at_most(1, lows[1]) else whole
    if equation.primitive is elementwise.bitwise_and:
        masks = [high for low, high in zip(lows, highs) if known_at_most(0, low)]
        return (0, min(masks, key=hint)) if masks else whole
    low, high = _BOUNDED[equation.primitive](lows, highs)
    return (low, high) if known_at_most(whole[0], low) and known_at_most(high, whole[1]) else whole


def unless_table_fits(b: EquationBuilder, x: Atom, low: int, high: int) -> Atom:
    """What to check of indices that were looked up in a small table: nothing, if all of it is in range.

    That test does not change in a loop, and the back end skips a loop that it masks.
    """
    source = x
    while (
        (made := b.made_by(source)) and made.primitive.traits.copies and made.primitive is not indexing.gather
    ):
        source = made.inputs[0]
    if not made or made.primitive is not indexing.gather or is_dynamic(low, high):
        return x
    table, (least, greatest) = made.inputs[0], dtypes.extremes(x.type.dtype)
    while view := b.made_by(table, views.broadcast):
        table = view.inputs[0]
    if (
        not table.type.size
        or _LOOKUPS * hint(table.type.size) > hint(x.type.size)
        or low > greatest
        or high < least
    ):
        return x
    bottom, top = (Literal(n, table.type) for n in (max(low, least), min(high, greatest)))
    bad = b.emit(
        elementwise.bitwise_or, b.emit(elementwise.lt, table, bottom), b.emit(elementwise.lt, top, table)
    )
    any_bad = b.emit(reductions.reduce_max, bad, axes=tuple(range(table.type.ndim)))
    any_bad = b.emit(views.broadcast, any_bad, shape=x.type.shape, axes=())
    return b.emit(elementwise.select, any_bad, x, Literal(bottom.value, x.type)) if low <= high else x


def _is(x: Atom, value: float) -> bool:
    return (
        isinstance(x, Literal)
        and x.type.dtype in dtypes.ORDERED
        and x.value == value
        and math.copysign(1, x.value) == math.copysign(1, value)
    )


def _add(b: EquationBuilder, type: ArrayType, x: Atom, y: Atom) -> Atom | None:
    zero = -0.0 if type.dtype in dtypes.FLOATING else 0
    return y if _is(x, zero) else x if _is(y, zero) else None


def _logical(absorbing: bool) -> Callable[..., Atom | None]:
    """The rule of `or`, which True decides, or of `and`, which False does."""

    def rule(b: EquationBuilder, type: ArrayType, x: Atom, y: Atom) -> Atom | None:
        for known, other in ((x, y), (y, x)):
            if isinstance(known, Literal) and type.dtype == dtypes.BOOL:
                return known if known.value == absorbing else other
        return x if x is y else None

    return rule


def _div(b: EquationBuilder, type: ArrayType, x: Atom, y: Atom) -> Atom | None:
    if isinstance(y, Literal) and type.dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
        fraction, exponent = math.frexp(y.value)
        if abs(fraction) == 0.5 and abs(exponent) < _SAFE_EXPONENT:
            return b.emit(elementwise.mul, x, Literal(1 / y.value, type))
    return None


def _neg(b: EquationBuilder, type: ArrayType, x: Atom) -> Atom | None:
    equation = b.made_by(x, elementwise.neg)
    return equation.inputs[0] if equation else None


def _select(b: EquationBuilder, type: ArrayType, condition: Atom, x: Atom, y: Atom) -> Atom | None:
    if isinstance(condition, Literal) or x == y:
        return y if isinstance(condition, Literal) and not condition.value else x
    if equation := b.made_by(condition, elementwise.bitwise_not):
        return b.emit(elementwise.select, equation.inputs[0], y, x)
    if (equation := b.made_by(x, elementwise.select)) and equation.inputs[0] is condition:
        return b.emit(elementwise.select, condition, equation.inputs[1], y)
    return _narrow_wraparound(b, condition, x, y)


def _narrow_wraparound(b: EquationBuilder, condition: Atom, x: Atom, y: Atom) -> Atom | None:
    """`i + n if i < 0 else i` is done before a 32-bit index is widened, with twice as many to a vector."""
    test, total = b.made_by(condition, elementwise.lt), b.made_by(x, elementwise.add)
    widening = b.made_by(y, elementwise.convert)
    if not (
        test and total and widening and test.inputs[0] is y is total.inputs[0] and _is(test.inputs[1], 0)
    ):
        return None
    (narrow,), size = widening.inputs, total.inputs[1]
    if (narrow.type.dtype, y.type.dtype) != (dtypes.INT32, dtypes.INT64):
        return None
    if not isinstance(size, Literal) or not 0 <= size.value < 2**31:
        return None
    is_negative = b.emit(elementwise.lt, narrow, Literal(0, narrow.type))
    wrapped = b.emit(elementwise.add, narrow, Literal(size.value, narrow.type))
    return b.emit(
        elementwise.convert, b.emit(elementwise.select, is_negative, wrapped, narrow), dtype=y.type.dtype
    )


def _less(b: EquationBuilder, type: ArrayType, x: Atom, y: Atom) -> Atom | None:
    """An index that cannot be negative needs no wraparound."""
    is_sign_test = x.type.dtype in dtypes.INTEGER and _is(y, 0)
    return Literal(False, type) if is_sign_test and known_at_most(0, integer_bounds(b, x)[0]) else None


def _convert(b: EquationBuilder, type: ArrayType, x: Atom, dtype: np.dtype) -> Atom | None:
    if x.type is type:
        return x
    # Weak values are 64 bits wide. Narrowing where they are made saves computing with them.
    equation = b.made_by(x, elementwise.select)
    if equation and all(isinstance(y, Literal) for y in equation.inputs[1:]):
        sides = [b.emit(elementwise.convert, y, dtype=dtype) for y in equation.inputs[1:]]
        return b.emit(elementwise.select, equation.inputs[0], *sides)
    equation = b.made_by(x, elementwise.convert)
    source = equation.inputs[0].type.dtype if equation else x.type.dtype
    exact = source == dtypes.BOOL or (dtypes.kind(source) == 2 and x.type.dtype == dtypes.FLOAT64)
    return b.emit(elementwise.convert, equation.inputs[0], dtype=dtype) if equation and exact else None


def _reshape(b: EquationBuilder, type: ArrayType, x: Atom, shape: tuple[int, ...]) -> Atom | None:
    """A reshape that only splits axes goes before a transpose, so that transposes meet and cancel."""
    if x.type is type:
        return x
    if equation := b.made_by(x, views.reshape):
        return b.emit(views.reshape, equation.inputs[0], shape=shape)
    equation = b.made_by(x, views.transpose)
    pieces = _pieces(x.type.shape, shape) if equation and type.size else None
    if equation is None or pieces is None:
        return None
    order = [n for axis in views.inverse_permutation(equation.params["permutation"]) for n in pieces[axis]]
    source = b.emit(views.reshape, equation.inputs[0], shape=tuple(shape[n] for n in order))
    return b.emit(views.transpose, source, permutation=views.inverse_permutation(order))


def _pieces(whole: tuple[int, ...], shape: tuple[int, ...]) -> list[range] | None:
    """The axes of `shape` that each axis of `whole` is split into, if none are merged."""
    pieces, start = [], 0
    for size in whole:
        stop = start
        while hint(math.prod(shape[start:stop])) < hint(size) and stop < len(shape):
            stop += 1
        if not same(math.prod(shape[start:stop]), size):
            return None
        pieces.append(range(start, stop))
        start = stop
    return [*pieces[:-1], range(pieces[-1].start, len(shape))]


def _pad(b: EquationBuilder, type: ArrayType, x: Atom, padding: views.Padding) -> Atom | None:
    """Padding keeps the layout that the data has in memory."""
    equation = b.made_by(x, views.transpose)
    if x.type is type or equation is None:
        return x if x.type is type else None
    amounts = tuple(padding[n] for n in views.inverse_permutation(equation.params["permutation"]))
    return b.emit(views.transpose, b.emit(views.pad, equation.inputs[0], padding=amounts), **equation.params)


def _transpose(b: EquationBuilder, type: ArrayType, x: Atom, permutation: views.Axes) -> Atom | None:
    long = [axis for axis in permutation if not same(x.type.shape[axis], 1)]
    if long == sorted(long):
        return b.emit(views.reshape, x, shape=type.shape)
    if equation := b.made_by(x, views.transpose):
        composed = tuple(equation.params["permutation"][n] for n in permutation)
        return b.emit(views.transpose, equation.inputs[0], permutation=composed)
    return None


def _broadcast(
    b: EquationBuilder, type: ArrayType, x: Atom, shape: tuple[int, ...], axes: views.Axes
) -> Atom | None:
    """Afterwards a broadcast only adds axes, so that two of the same kind have equal parameters."""
    if same(x.type.size, type.size) and type.size:
        return b.emit(views.reshape, x, shape=shape)
    if equation := b.made_by(x, views.broadcast):
        composed = tuple(axes[n] for n in equation.params["axes"])
        return b.emit(views.broadcast, equation.inputs[0], shape=shape, axes=composed)
    if any(same(size, 1) for size in x.type.shape):
        kept = tuple(axis for axis, size in zip(axes, x.type.shape) if not same(size, 1))
        squeezed = b.emit(views.reshape, x, shape=tuple(shape[n] for n in kept))
        return b.emit(views.broadcast, squeezed, shape=shape, axes=kept)
    return None


def _reduction(b: EquationBuilder, type: ArrayType, x: Atom, axes: views.Axes) -> Atom | None:
    return b.emit(views.reshape, x, shape=type.shape) if same(x.type.size, type.size) and type.size else None


def _sum(b: EquationBuilder, type: ArrayType, x: Atom, axes: views.Axes) -> Atom | None:
    """The sum of an outer product, over axes that both factors have, is a matrix product."""
    equation = b.made_by(x, elementwise.mul)
    spreads = [b.made_by(factor, views.broadcast) for factor in equation.inputs] if equation else []
    factors = [(spread.inputs[0], spread.params["axes"]) for spread in spreads if spread]
    if len(factors) < 2 or type.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64) or not x.type.size:
        return _reduction(b, type, x, axes)
    (left, rows), (right, columns) = factors
    summed = [axis for axis in axes if x.type.shape[axis] > 1]
    shared = [axis for axis in rows if axis in columns and axis not in axes]
    own = [[axis for axis in mine if axis not in other] for mine, other in ((rows, columns), (columns, rows))]
    order = shared + own[0] + own[1]
    covered = same(math.prod(x.type.shape[axis] for axis in order), type.size)
    if not (covered and summed and all(own) and set(summed) <= set(rows) & set(columns)):
        return _reduction(b, type, x, axes)
    contract, batch = (
        tuple(tuple(map(mine.index, group)) for mine in (rows, columns)) for group in (summed, shared)
    )
    product = b.emit(dot_general, left, right, contract=contract, batch=batch)
    product = b.emit(views.transpose, product, permutation=tuple(map(order.index, sorted(order))))
    return b.emit(views.reshape, product, shape=type.shape)


def _gather(
    b: EquationBuilder, type: ArrayType, x: Atom, *starts: Atom, axes: views.Axes, sizes: tuple[int, ...]
) -> Atom | None:
    known = [int(start.value) for start in starts if isinstance(start, Literal) and not start.type.shape]
    if len(known) < len(starts):
        return None
    first = dict(zip(axes, known))
    corner = tuple(min(max(first.get(n, 0), 0), size - type.shape[n]) for n, size in enumerate(x.type.shape))
    stops = tuple(start + size for start, size in zip(corner, type.shape))
    return b.emit(views.static_slice, x, starts=corner, stops=stops, steps=(1,) * type.ndim)


def _dot(
    b: EquationBuilder, type: ArrayType, x: Atom, y: Atom, contract: Any, batch: Any, **options: Any
) -> Atom | None:
    """A matrix multiplication reads an operand through a transpose that leaves its free axes in order."""
    for side, operand in enumerate((x, y)):
        if equation := b.made_by(operand, views.transpose):
            order = equation.params["permutation"]
            free = [order[axis] for axis in free_axes(x.type, y.type, contract, batch)[side]]
            if free == sorted(free):
                pairs = [
                    tuple(tuple(order[a] for a in axes) if n == side else axes for n, axes in enumerate(pair))
                    for pair in (contract, batch)
                ]
                operands = (x, equation.inputs[0]) if side else (equation.inputs[0], y)
                return b.emit(dot_general, *operands, contract=pairs[0], batch=pairs[1], **options)
    return None


def _lowest(bounds: Sequence[int]) -> int:
    """Their minimum, or something below it where dynamic sizes leave the order open."""
    return next((x for x in bounds if all(known_at_most(x, y) for y in bounds)), min(map(least, bounds)))


def _highest(bounds: Sequence[int]) -> int:
    return -_lowest([-x for x in bounds])


def _product_bounds(lows: Sequence[int], highs: Sequence[int]) -> tuple[int, int]:
    corners = [x * y for x in (lows[0], highs[0]) for y in (lows[1], highs[1])]
    return _lowest(corners), _highest(corners)


_BOUNDED: dict[Any, Any] = {
    **dict.fromkeys((views.iota, reductions.argmax, reductions.argmin, elementwise.remainder)),
    elementwise.bitwise_and: None,
    elementwise.convert: lambda lows, highs: (lows[0], highs[0]),
    elementwise.select: lambda lows, highs: (_lowest(lows), _highest(highs)),
    elementwise.add: lambda lows, highs: (sum(lows), sum(highs)),
    elementwise.sub: lambda lows, highs: (lows[0] - highs[1], highs[0] - lows[1]),
    elementwise.neg: lambda lows, highs: (-highs[0], -lows[0]),
    elementwise.mul: _product_bounds,
    elementwise.maximum: lambda lows, highs: (max(lows, key=hint), _highest(highs)),
    elementwise.minimum: lambda lows, highs: (_lowest(lows), min(highs, key=hint)),
}
_RULES: dict[Primitive[Any], Callable[..., Atom | None]] = {
    elementwise.mul: lambda b, type, x, y: y if _is(x, 1) else x if _is(y, 1) else None,
    elementwise.add: _add,
    elementwise.sub: lambda b, type, x, y: x if _is(y, 0) else None,
    elementwise.div: _div,
    elementwise.bitwise_and: _logical(False),
    elementwise.bitwise_or: _logical(True),
    elementwise.neg: _neg,
    elementwise.lt: _less,
    elementwise.select: _select,
    elementwise.convert: _convert,
    views.reshape: _reshape,
    views.transpose: _transpose,
    views.broadcast: _broadcast,
    views.static_slice: lambda b, type, x, **params: x if x.type is type else None,
    views.pad: _pad,
    views.concatenate: lambda b, type, *parts, axis: parts[0] if len(parts) == 1 else None,
    indexing.gather: _gather,
    dot_general: _dot,
    **dict.fromkeys(reductions.COMBINERS, _reduction),
    reductions.reduce_sum: _sum,
}
