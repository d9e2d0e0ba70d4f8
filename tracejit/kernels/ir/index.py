"""Index expressions: int64 arithmetic on loop axes, simplified by known bounds as it is built."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import INDEX, TRUE, Constant, Expr, Namer, apply, constant, spell_size
from tracejit.kernels.ir.ops import Op
from tracejit.trace.sizes import (
    ceil_div,
    divides,
    hint,
    is_dynamic,
    is_nonnegative,
    known_at_most,
    known_factor,
    same,
)

Index = tuple[Expr, ...]
Terms = dict[Expr, int]

ZERO = constant(0, INDEX)
_EXACT_BOUND = 2**31
"""Arithmetic on int64 values below this cannot wrap, so it may be rearranged as on true integers."""


class LoopAxis(Expr):
    """A loop variable. Two loops with the same name and length have the same one."""

    __slots__ = ("length", "name")
    name: int | str
    length: int

    def _finish(self) -> None:
        object.__setattr__(self, "axes", frozenset((self,)))

    def spell(self, args: Sequence[str], name: Namer) -> str:
        return self.name if isinstance(self.name, str) and self.name[0].isalpha() else f"i{self.name}"


class Affine(Expr):
    """`offset` plus a multiple of each operand."""

    __slots__ = ("multiples", "offset")
    multiples: tuple[int, ...]
    offset: int

    def spell(self, args: Sequence[str], name: Namer) -> str:
        terms = [
            {"1": x, "-1": f"-{x}"}.get(repr(n), f"{spell_size(n)}*{x}") for x, n in zip(args, self.multiples)
        ]
        return " + ".join(terms + [repr(self.offset)] * (not same(self.offset, 0))).replace("+ -", "- ")


class IndexDivision(Expr):
    """The quotient (INDEX_DIV) or the remainder (INDEX_MOD) of an operand that is never negative."""

    __slots__ = ("divisor",)
    divisor: int

    def spell(self, args: Sequence[str], name: Namer) -> str:
        return f"{args[0]} {self.op.symbol} {spell_size(self.divisor)}"


class Clamp(Expr):
    """The nearest position to the operand in [0, `limit`]."""

    __slots__ = ("limit",)
    limit: int

    def spell(self, args: Sequence[str], name: Namer) -> str:
        return f"clamp({args[0]}, 0, {self.limit!r})"


def loop_axis(name: int | str, size: int) -> Expr:
    """A loop variable that counts from 0 to size - 1."""
    return LoopAxis.intern(ops.AXIS, INDEX, (), (name, size), (0, size - 1))


def axis(name: int | str, size: int) -> Expr:
    """A position along a dimension: a loop variable, or just zero if there is only one."""
    return ZERO if size == 1 else loop_axis(name, size)


def name_of(axis: Expr) -> int | str:
    assert isinstance(axis, LoopAxis)
    return axis.name


def spell_loops(axes: Iterable[Expr]) -> str:
    return ", ".join(f"{axis!r} < {axis.size!r}" for axis in axes)


def extent(axes: Iterable[Expr]) -> int:
    """How many points a nest of loops over these axes has."""
    return math.prod([x.high + 1 for x in axes])


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def terms_of(x: Expr) -> tuple[Terms, int]:
    """(multiples, constant) such that x = constant + the sum of operand * multiple."""
    if isinstance(x, Affine):
        return dict(zip(x.args, x.multiples)), x.offset
    return ({}, x.low) if x.op is ops.CONSTANT else ({x: 1}, 0)


def affine(parts: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """offset + the sum of part * multiple."""
    terms: Terms = {}
    for part, multiple in parts:
        if part.op is ops.CONSTANT:
            offset += part.low * multiple
        elif type(part) is Affine:
            offset += part.offset * multiple
            for operand, factor in zip(part.args, part.multiples):
                terms[operand] = terms.get(operand, 0) + factor * multiple
        else:
            terms[part] = terms.get(part, 0) + multiple
    if 0 in terms.values():
        terms = {operand: multiple for operand, multiple in terms.items() if multiple != 0}
    for operand, multiple in terms.items():
        if operand.op is ops.INDEX_MOD and isinstance(operand, IndexDivision):
            # (x // c) * c + x % c is x again.
            (whole,), divisor = operand.args, operand.divisor
            quotient, shift = terms_of(floor_div(whole, divisor))
            if quotient and all(terms.get(q) == n * multiple * divisor for q, n in quotient.items()):
                rest = [(x, n) for x, n in terms.items() if x is not operand and x not in quotient]
                return affine([*rest, (whole, multiple)], offset - shift * multiple * divisor)
    if not terms:
        return ZERO if offset == 0 else constant(offset, INDEX)
    _, _, operands, multiples = zip(*sorted([(-abs(hint(n)), x.serial, x, n) for x, n in terms.items()]))
    if multiples == (1,) and offset == 0:
        return operands[0]
    low = high = offset
    for x, n in terms.items():
        rises = is_nonnegative(n)
        low += n * (x.low if rises else x.high)
        high += n * (x.high if rises else x.low)
    return Affine.intern(ops.AFFINE, INDEX, operands, (multiples, offset), (low, high))


def shift(x: Expr, offset: int, multiple: int = 1) -> Expr:
    """x * multiple + offset."""
    return x if (offset, multiple) == (0, 1) else affine([(x, multiple)], offset)


def _separate(x: Expr, divisor: int) -> tuple[Expr, Expr]:
    """(q, r) such that x = q * divisor + r, with as little as possible left in r, and r >= 0."""
    terms, offset = terms_of(x)
    even = {operand: n // divisor for operand, n in terms.items() if divides(divisor, n)}
    rest = affine([(operand, n) for operand, n in terms.items() if operand not in even], offset)
    whole = rest.low // divisor
    quotient = affine(even.items(), whole)
    return quotient, shift(rest, -whole * divisor)


def _is_below(x: Expr, limit: int) -> bool:
    return known_at_most(x.high + 1, limit)


def fits_int32(x: Expr) -> bool:
    return known_at_most(-(2**31), x.low) and known_at_most(x.high, 2**31 - 1)


def _gcd(multiple: int, divisor: int) -> int:
    """Of dynamic sizes it is only some positive common divisor."""
    if not is_dynamic(multiple, divisor):
        return math.gcd(multiple, divisor)
    if known_at_most(1, multiple) and divides(multiple, divisor):
        return multiple
    return known_factor(multiple, divisor)


def _common_factor(x: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """(g, q, r) such that x = q * g + r with 0 <= r < g, for some g > 1 that divides the divisor."""
    for factor in sorted({_gcd(n, divisor) for n in terms_of(x)[0].values()} - {1}, key=hint, reverse=True):
        quotient, rest = _separate(x, factor)
        if _is_below(rest, factor):
            return factor, quotient, rest
    return None


def floor_div(x: Expr, divisor: int) -> Expr:
    if divisor == 1:
        return x
    quotient, rest = _separate(x, divisor)
    if _is_below(rest, divisor):
        return quotient
    if common := _common_factor(rest, divisor):
        part = floor_div(common[1], divisor // common[0])
    elif isinstance(rest, IndexDivision) and rest.op is ops.INDEX_DIV:
        part = floor_div(rest.args[0], rest.divisor * divisor)
    else:
        part = IndexDivision.intern(
            ops.INDEX_DIV, INDEX, (rest,), (divisor,), (rest.low // divisor, rest.high // divisor)
        )
    return affine([(quotient, 1), (part, 1)])


def modulo(x: Expr, divisor: int) -> Expr:
    rest = _separate(x, divisor)[1]
    if _is_below(rest, divisor):
        return rest
    if common := _common_factor(rest, divisor):
        factor, quotient, low_part = common
        return affine([(modulo(quotient, divisor // factor), factor), (low_part, 1)])
    if isinstance(rest, IndexDivision) and rest.op is ops.INDEX_MOD and divides(divisor, rest.divisor):
        return modulo(rest.args[0], divisor)
    return IndexDivision.intern(ops.INDEX_MOD, INDEX, (rest,), (divisor,), (0, divisor - 1))


def clamp(x: Expr, high: int) -> Expr:
    """The nearest position to x in [0, high]."""
    if known_at_most(0, x.low) and known_at_most(x.high, high):
        return x
    if known_at_most(x.high, 0) or known_at_most(high, x.low) or high == 0:
        return constant(0 if known_at_most(x.high, 0) else high, INDEX)
    low = x.low if known_at_most(0, x.low) and known_at_most(x.low, high) else 0
    is_lower = known_at_most(0, x.high) and known_at_most(x.high, high)
    return Clamp.intern(ops.CLAMP, INDEX, (x,), (high,), (low, x.high if is_lower else high))


def within(x: Expr, size: int) -> Expr:
    """Whether 0 <= x < size."""
    return TRUE if known_at_most(0, x.low) and _is_below(x, size) else (x >= 0) & (x < size)


def flatten(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The position of an element in row-major order."""
    parts, stride = [], 1
    for position, size in zip(reversed(index), reversed(shape), strict=True):
        parts.append((position, stride))
        stride *= size
    return affine(parts)


def row_major(axes: Sequence[Expr]) -> Expr:
    """The position of these axes' point in a dense array over them."""
    return flatten(axes, [axis.size for axis in axes])


def unflatten(position: Expr, shape: Sequence[int]) -> Index:
    """The element at a position in row-major order."""
    index, stride = [], math.prod(shape)
    for size in shape:
        outermost = stride == math.prod(shape)
        stride //= size
        coordinate = ZERO if size == 1 else floor_div(position, stride)
        index.append(coordinate if outermost else modulo(coordinate, size))
    return tuple(index)


def _is_multiplier(x: Expr) -> bool:
    """Whether it is a constant whose sign is known."""
    return isinstance(x, Constant) or (x.op is ops.CONSTANT and known_at_most(0, x.low))


def arithmetic(op: Op, args: Sequence[Expr]) -> Expr:
    """An element-wise operation that stays an index expression, with its bounds, where it can."""
    is_index = args[0].dtype == INDEX and len(args) == 2
    if is_index and all(known_at_most(1 - _EXACT_BOUND, x.low) and _is_below(x, _EXACT_BOUND) for x in args):
        x, y = args
        if op in (ops.ADD, ops.SUB):
            return affine([(x, 1), (y, 1 if op is ops.ADD else -1)])
        if op is ops.MUL and (_is_multiplier(x) or _is_multiplier(y)):
            return shift(x, 0, y.low) if _is_multiplier(y) else shift(y, 0, x.low)
        if op in (ops.MAX, ops.MIN) and (known_at_most(x.high, y.low) or known_at_most(y.high, x.low)):
            return y if known_at_most(x.high, y.low) == (op is ops.MAX) else x
        if op in (ops.FLOOR_DIVIDE, ops.REMAINDER) and y.op is ops.CONSTANT and known_at_most(1, y.low):
            return (floor_div if op is ops.FLOOR_DIVIDE else modulo)(x, y.low)
    return apply(op, *args)


def stride_along(x: Expr, along: Expr, alignment: int = 1) -> int | None:
    """How much x grows with each step of an axis, or None if that varies.

    With an `alignment`, only steps inside one aligned group of that many count.
    """
    if along not in x.axes:
        return 0
    if x is along:
        return 1
    if isinstance(x, Affine):
        strides: list[Any] = [stride_along(operand, along, alignment) for operand in x.args]
        return None if None in strides else sum(s * n for s, n in zip(strides, x.multiples))
    if isinstance(x, IndexDivision) and alignment > 1 and divides(alignment, x.divisor):
        terms, offset = terms_of(x.args[0])
        aligned = terms.pop(along, 0) == 1 and divides(alignment, offset)
        if aligned and all(divides(alignment, n) and along not in other.axes for other, n in terms.items()):
            return int(x.op is ops.INDEX_MOD)
    return None
