"""Index expressions: int64 arithmetic on loop axes, simplified by known bounds as it is built.

An `affine` node is a constant plus multiples of its operands. `index_div` and `index_mod` divide
an operand that is never negative by a constant. `clamp` brings a computed position into bounds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tracejit.kernels.ir.expression import INDEX, TRUE, Expr, apply, constant, node

Index = tuple[Expr, ...]
Terms = dict[Expr, int]

ZERO = constant(0, INDEX)


def loop_axis(name: int | str, size: int) -> Expr:
    """A loop variable that counts from 0 to size - 1."""
    return node("axis", INDEX, (), (name, size), (0, size - 1))


def axis(name: int | str, size: int) -> Expr:
    """A position along a dimension: a loop variable, or just zero if there is only one."""
    return ZERO if size == 1 else loop_axis(name, size)


def extent(axes: Iterable[Expr]) -> int:
    """How many points a nest of loops over these axes has."""
    return math.prod([x.high + 1 for x in axes])


def terms_of(x: Expr) -> tuple[Terms, int]:
    """(multiples, constant) such that x = constant + the sum of operand * multiple."""
    if x.op == "affine":
        return dict(zip(x.args, x.attribute[0])), x.attribute[1]
    return ({}, x.low) if x.op == "constant" else ({x: 1}, 0)


def affine(parts: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """offset + the sum of part * multiple."""
    terms: Terms = {}
    for part, multiple in parts:
        inner, shift = terms_of(part)
        offset += shift * multiple
        for operand, factor in inner.items():
            terms[operand] = terms.get(operand, 0) + factor * multiple
    terms = {operand: multiple for operand, multiple in terms.items() if multiple}
    for operand, multiple in terms.items():
        if operand.op == "index_mod":  # (x // c) * c + x % c is x again
            (whole,), divisor = operand.args, operand.attribute
            quotient, shift = terms_of(floor_div(whole, divisor))
            if quotient and all(terms.get(q) == n * multiple * divisor for q, n in quotient.items()):
                rest = [(x, n) for x, n in terms.items() if x is not operand and x not in quotient]
                return affine([*rest, (whole, multiple)], offset - shift * multiple * divisor)
    if not terms:
        return constant(offset, INDEX)
    ordered = sorted(terms.items(), key=lambda term: (-abs(term[1]), term[0].serial))
    if len(ordered) == 1 and offset == 0 and ordered[0][1] == 1:
        return ordered[0][0]
    low = offset + sum([n * (x.low if n > 0 else x.high) for x, n in ordered])
    high = offset + sum([n * (x.high if n > 0 else x.low) for x, n in ordered])
    operands, multiples = zip(*ordered)
    return node("affine", INDEX, operands, (multiples, offset), (low, high))


def shift(x: Expr, offset: int, multiple: int = 1) -> Expr:
    """x * multiple + offset."""
    return x if (offset, multiple) == (0, 1) else affine([(x, multiple)], offset)


def _separate(x: Expr, divisor: int) -> tuple[Expr, Expr]:
    """(q, r) such that x = q * divisor + r, with as little as possible left in r, and r >= 0."""
    terms, offset = terms_of(x)
    rest = affine([(operand, n) for operand, n in terms.items() if n % divisor], offset)
    whole = rest.low // divisor
    quotient = affine([(operand, n // divisor) for operand, n in terms.items() if n % divisor == 0], whole)
    return quotient, shift(rest, -whole * divisor)


def _common_factor(x: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """(g, q, r) such that x = q * g + r with 0 <= r < g, for some g > 1 that divides the divisor."""
    for factor in sorted({math.gcd(n, divisor) for n in terms_of(x)[0].values()} - {1}, reverse=True):
        quotient, rest = _separate(x, factor)
        if rest.high < factor:
            return factor, quotient, rest
    return None


def floor_div(x: Expr, divisor: int) -> Expr:
    if divisor == 1:
        return x
    quotient, rest = _separate(x, divisor)
    if rest.high < divisor:
        return quotient
    if common := _common_factor(rest, divisor):
        part = floor_div(common[1], divisor // common[0])
    elif rest.op == "index_div":
        part = floor_div(rest.args[0], rest.attribute * divisor)
    else:
        part = node("index_div", INDEX, (rest,), divisor, (rest.low // divisor, rest.high // divisor))
    return affine([(quotient, 1), (part, 1)])


def modulo(x: Expr, divisor: int) -> Expr:
    rest = _separate(x, divisor)[1]
    if rest.high < divisor:
        return rest
    if common := _common_factor(rest, divisor):
        factor, quotient, low_part = common
        return affine([(modulo(quotient, divisor // factor), factor), (low_part, 1)])
    if rest.op == "index_mod" and rest.attribute % divisor == 0:
        return modulo(rest.args[0], divisor)
    return node("index_mod", INDEX, (rest,), divisor, (0, divisor - 1))


def clamp(x: Expr, high: int) -> Expr:
    """The nearest position to x in [0, high]."""
    if x.low >= 0 and x.high <= high:
        return x
    if x.high <= 0 or x.low >= high or high == 0:
        return constant(0 if x.high <= 0 else high, INDEX)
    return node("clamp", INDEX, (x,), high, (max(x.low, 0), min(x.high, high)))


def within(x: Expr, size: int) -> Expr:
    """Whether 0 <= x < size."""
    return TRUE if x.low >= 0 and x.high < size else (x >= 0) & (x < size)


def flatten(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The position of an element in row-major order."""
    parts, stride = [], 1
    for position, size in zip(reversed(index), reversed(shape), strict=True):
        parts.append((position, stride))
        stride *= size
    return affine(parts)


def unflatten(position: Expr, shape: Sequence[int]) -> Index:
    index, stride = [], math.prod(shape)
    for size in shape:
        outermost = stride == math.prod(shape)
        stride //= size
        digit = ZERO if size == 1 else floor_div(position, stride)
        index.append(digit if outermost else modulo(digit, size))
    return tuple(index)


def arithmetic(op: str, args: Sequence[Expr]) -> Expr:
    """An element-wise operation that stays an index expression, with its bounds, where it can."""
    if args[0].dtype == INDEX and len(args) == 2 and all(x.low > -(2**31) and x.high < 2**31 for x in args):
        x, y = args
        if op in ("add", "sub"):
            return affine([(x, 1), (y, 1 if op == "add" else -1)])
        if op == "mul" and "constant" in (x.op, y.op):
            return shift(x, 0, y.low) if y.op == "constant" else shift(y, 0, x.low)
        if op in ("max", "min") and (x.high <= y.low or y.high <= x.low):
            return y if (x.high <= y.low) == (op == "max") else x
        if op in ("floor_divide", "remainder") and y.op == "constant" and y.low > 0:
            return (floor_div if op == "floor_divide" else modulo)(x, y.low)
    return apply(op, *args)


def stride_along(x: Expr, along: Expr, alignment: int = 1) -> int | None:
    """How much x grows with each step of an axis, or None if that varies.

    With an `alignment`, only steps inside one aligned group of that many count.
    """
    if along not in x.axes:
        return 0
    if x is along:
        return 1
    if x.op == "affine":
        strides = [stride_along(operand, along, alignment) for operand in x.args]
        return None if None in strides else sum(s * n for s, n in zip(strides, x.attribute[0]))
    if x.op in ("index_div", "index_mod") and alignment > 1 and x.attribute % alignment == 0:
        terms, offset = terms_of(x.args[0])
        aligned = terms.pop(along, 0) == 1 and offset % alignment == 0
        if aligned and all(n % alignment == 0 and along not in other.axes for other, n in terms.items()):
            return int(x.op == "index_mod")
    return None
