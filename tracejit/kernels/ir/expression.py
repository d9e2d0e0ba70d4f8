"""Scalar expressions: what a kernel computes at one point of its loops.

Expressions are immutable and interned, so `a is b` means that they are equal, and a value
that is built twice is computed once. Python's operators build expressions, and turn a Python
number into a constant of the other operand's dtype. `==` stays identity: use `equal`.

An expression's `op` is one of:

- A leaf or a structure: `constant`, `axis`, `load`, `reduce`, `product`, `lookup`, `unlikely`,
  and the index forms of `index.py`.
- A *basic* operation, which is one machine instruction or close to it:
  `add sub mul neg` (wrapping on integers); `div abs sqrt fma floor ceil round trunc copysign`
  (float32 and float64; `round` ties to even); `and or xor not` (integers and bool);
  `eq ne lt le` (IEEE: only `ne` holds for a NaN); `select`; `bitcast`; `popcount`,
  `leading_zeros`; `max min` on integers; and five that are undefined on bad input:
  `raw_div raw_rem` (integers truncate; `raw_rem` on floats is C's fmod), `raw_shl raw_shr`
  (arithmetic if signed), and `cast` (any C conversion that involves no half and does not
  give a bool).
- Any other element-wise primitive, by its name. `expansions` rewrites those, and all
  arithmetic on halves, into basic operations.

Nothing is contracted or reassociated after it is built: an `fma` is fused, and a `mul`
followed by an `add` rounds twice.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

BOOL, INDEX = np.dtype(np.bool_), np.dtype(np.int64)
COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
NO_AXES: frozenset[Expr] = frozenset()

_INTEGER_RANGES = {
    np.dtype(name): (int(np.iinfo(name).min), int(np.iinfo(name).max))
    for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
}
_interned: weakref.WeakValueDictionary[Hashable, Expr] = weakref.WeakValueDictionary()
_serials = itertools.count()


class Expr:
    """One node. `axes` are the loop axes it varies with; an integer lies in [`low`, `high`]."""

    __slots__ = ("__weakref__", "args", "attribute", "axes", "depth", "dtype", "high", "low", "op", "serial")
    __array_ufunc__ = None

    op: str
    dtype: np.dtype
    args: tuple[Expr, ...]
    attribute: Any
    axes: frozenset[Expr]
    depth: int
    """The longest path down to a leaf."""
    low: int
    high: int
    serial: int

    @property
    def value(self) -> Any:
        """The Python number that a constant holds."""
        return np.frombuffer(self.attribute, self.dtype)[0].item()

    @property
    def size(self) -> int:
        """The number of steps of an axis."""
        return self.high + 1

    def __repr__(self) -> str:
        if self.op == "constant":
            return repr(self.value)
        if self.op == "axis":
            return f"i{self.attribute[0]}<{self.size}"
        return f"{self.op}#{self.serial}"

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value while it is being built: use select")

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply("div", other, self)

    def __and__(self, other: Operand) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return apply("xor", self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return apply("raw_shl", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return apply("raw_shr", self, other)

    def __lt__(self, other: Operand) -> Expr:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply("le", other, self)


Operand = Expr | int | float


def node(
    op: str,
    dtype: np.dtype,
    args: tuple[Expr, ...] = (),
    attribute: Hashable = None,
    bounds: tuple[int, int] | None = None,
) -> Expr:
    """Return the one node with these fields, folding nothing."""
    key = (op, dtype, args, attribute)
    found = _interned.get(key)
    if found is not None:
        return found
    made = _interned[key] = Expr()
    made.op, made.dtype, made.args, made.attribute = key
    made.serial = next(_serials)
    made.low, made.high = bounds or _INTEGER_RANGES.get(dtype, (0, 1))
    axes, made.depth = NO_AXES, 0
    for arg in args:
        if arg.depth >= made.depth:
            made.depth = arg.depth + 1
        if not arg.axes <= axes:
            axes = axes | arg.axes if axes else arg.axes
    if op == "axis":
        axes = frozenset((made,))
    elif op in ("reduce", "product"):
        axes = axes.difference(made.attribute[1])
    made.axes = axes
    return made


def constant(value: Any, dtype: Any) -> Expr:
    """A constant. An integer too wide for the dtype wraps, so bit masks can be written in hex."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        low, high = _INTEGER_RANGES[dtype]
        value = (int(value) - low) % (high - low + 1) + low
        return node("constant", dtype, (), dtype.type(value).tobytes(), (value, value))
    return node("constant", dtype, (), np.asarray(value, dtype).tobytes())


TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)


def apply(op: str, *operands: Operand, attribute: Hashable = None) -> Expr:
    """An element-wise operation on operands of one dtype."""
    dtype = next(x.dtype for x in operands if isinstance(x, Expr))
    args = tuple([x if isinstance(x, Expr) else constant(x, dtype) for x in operands])
    assert all(arg.dtype == dtype for arg in args), (op, [arg.dtype for arg in args])
    if op in COMPARISONS:
        known = _compare_by_bounds(op, *args) if dtype.kind in "iu" else None
        return node(op, BOOL, args) if known is None else TRUE if known else FALSE
    if dtype == BOOL and (folded := _fold_logic(op, args)) is not None:
        return folded
    return node(op, dtype, args, attribute)


def _compare_by_bounds(op: str, x: Expr, y: Expr) -> bool | None:
    if op == "lt":
        return True if x.high < y.low else False if x.low >= y.high else None
    if op == "le":
        return True if x.high <= y.low else False if x.low > y.high else None
    if x is y or x.high < y.low or y.high < x.low:
        return (x is y) == (op == "eq")
    return None


def _fold_logic(op: str, args: tuple[Expr, ...]) -> Expr | None:
    if op == "not" and args[0].op == "constant":
        return FALSE if args[0] is TRUE else TRUE
    if op in ("and", "or"):
        neutral = TRUE if op == "and" else FALSE
        for x, y in (args, args[::-1]):
            if x.op == "constant":
                return y if x is neutral else x
    return None


def equal(x: Operand, y: Operand) -> Expr:
    return apply("eq", x, y)


def unequal(x: Operand, y: Operand) -> Expr:
    return apply("ne", x, y)


def fma(x: Operand, y: Operand, z: Operand) -> Expr:
    """x * y + z with one rounding."""
    return apply("fma", x, y, z)


def select(condition: Expr, picked: Operand, other: Operand) -> Expr:
    """`picked` where the condition holds. Both are computed; at least one must be an Expr."""
    dtype = next(x.dtype for x in (picked, other) if isinstance(x, Expr))
    x, y = (v if isinstance(v, Expr) else constant(v, dtype) for v in (picked, other))
    if condition is TRUE or x is y:
        return x
    return y if condition is FALSE else node("select", dtype, (condition, x, y))


def unlikely(condition: Expr, slow: Expr, usual: Expr) -> Expr:
    """Like `select`, but what only `slow` needs is skipped when no lane of a vector picks it."""
    if condition.op == "constant":
        return slow if condition is TRUE else usual
    return node("unlikely", usual.dtype, (condition, slow, usual))


def lookup(table: Sequence[int | float], dtype: Any, position: Expr) -> Expr:
    """An entry of a constant table. The caller keeps the integer `position` in range in every lane."""
    return node("lookup", np.dtype(dtype), (cast(position, INDEX),), np.array(table, dtype).tobytes())


def cast(x: Expr, dtype: Any) -> Expr:
    """The machine's conversion. A float that is out of an integer's range gives an undefined value."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if x.dtype.kind in "iu" and dtype.kind in "iu":
        if x.op == "constant":
            return constant(x.low, dtype)
        low, high = _INTEGER_RANGES[dtype]
        if low <= x.low and x.high <= high:
            kept = x.op == "cast" and x.attribute == "exact"
            return cast(x.args[0], dtype) if kept else node("cast", dtype, (x,), "exact", (x.low, x.high))
    return node("cast", dtype, (x,))


def convert(x: Expr, dtype: Any) -> Expr:
    """The `convert` primitive, which is defined for every value and every pair of dtypes."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype or (x.dtype.kind in "iu" and dtype.kind in "iu"):
        return cast(x, dtype)
    return node("convert", dtype, (x,))


def bitcast(x: Expr, dtype: Any) -> Expr:
    """The same bits as another dtype of the same width."""
    dtype = np.dtype(dtype)
    if x.op == "bitcast":
        x = x.args[0]
    return x if x.dtype == dtype else node("bitcast", dtype, (x,))


def walk(roots: Iterable[Expr], enter: Callable[[Expr], bool] = lambda _: True) -> list[Expr]:
    """Every node under `roots`, operands first. The operands of a node that `enter` refuses are skipped."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, finished = stack.pop()
        if finished:
            order.append(expr)
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            if expr.args and enter(expr):
                stack.extend([(arg, False) for arg in reversed(expr.args)])
    return order
