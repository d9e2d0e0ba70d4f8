"""Scalar expressions: what a kernel computes at one point of its loops.

Expressions are immutable and interned, so `a is b` means that they are equal, and a value
that is built twice is computed once. Python's operators build expressions, and turn a Python
number into a constant of the other operand's dtype. `==` stays identity: use `equal`.

Each node has an operation from `ops`. One that needs more than its operands is a subclass of `Expr`:
`Constant`, `Cast` and `Lookup` here, the index forms in `index`, and `Load`, `Reduce` and `Matmul` in
`steps`.

Nothing is contracted or reassociated after it is built: an `fma` is fused, and a `mul`
followed by an `add` rounds twice.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.ops import BOOL, COMPARISONS, INDEX, Op
from tracejit.trace.sizes import Dim, WeakTableKey, known_at_most, open_scopes

Namer = Callable[[Any], str]
"""Gives the name that a buffer is printed with."""
NO_AXES: frozenset[Expr] = frozenset()

_INTEGER_RANGES = {
    np.dtype(name): (int(np.iinfo(name).min), int(np.iinfo(name).max))
    for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
}
_REPR_DEPTH = 6
"""A repr writes shared operands out each time, so a deeper one could be huge. `printing` shows everything."""
_interned: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_serials = itertools.count()


class Expr:
    """One node. Make it with the functions of this package, which fold it and intern it."""

    __slots__ = ("__weakref__", "args", "axes", "depth", "dtype", "fields", "high", "low", "op", "serial")
    __array_ufunc__ = None

    op: Op
    dtype: np.dtype
    args: tuple[Expr, ...]
    fields: tuple[Hashable, ...]
    """The values of the fields that a subclass adds. With the three above, they identify the node."""
    axes: frozenset[Expr]
    """The loop axes that it varies with."""
    depth: int
    """The longest path down to a leaf."""
    low: int
    high: int
    """An integer lies in [`low`, `high`]."""
    serial: int
    """When it was made. That orders the terms of a sum, so that equal sums are one node."""

    @classmethod
    def intern(
        cls,
        op: Op,
        dtype: np.dtype,
        args: tuple[Expr, ...] = (),
        fields: tuple[Hashable, ...] = (),
        bounds: tuple[int, int] | None = None,
    ) -> Self:
        """The one node with this operation, dtype, operands and fields. Nothing is folded."""
        key = (op, dtype, args, fields)
        found = _interned.get(key)
        if found is not None:
            return found
        axes, depth = NO_AXES, 0
        for arg in args:
            if arg.depth >= depth:
                depth = arg.depth + 1
            if not arg.axes <= axes:
                axes = axes | arg.axes if axes else arg.axes
        low, high = bounds or _INTEGER_RANGES.get(dtype, (0, 1))
        made, values = cls(), (op, dtype, args, fields, axes, depth, low, high, next(_serials), *fields)
        for set_slot, value in zip(_slot_setters(cls), values):  # type: ignore[arg-type]
            set_slot(made, value)
        made._finish()
        _interned[WeakTableKey(key) if open_scopes else key] = made
        return made

    def _finish(self) -> None:
        """A node that makes or binds axes corrects its `axes` here."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("an expression is shared by every kernel that has it, and cannot be changed")

    def with_args(self, args: tuple[Expr, ...]) -> Self:
        """The same node on other operands. Nothing is folded, as it is by `substitution.rebuild`."""
        return self.intern(self.op, self.dtype, args, self.fields)

    @property
    def size(self) -> int:
        """The number of steps of an axis."""
        return self.high + 1

    def spell(self, args: Sequence[str], name: Namer) -> str:
        """The node as text, given that of its operands."""
        if self.op.symbol:
            return f" {self.op.symbol} ".join(args)
        changes_dtype = len(args) == 1 and self.args[0].dtype != self.dtype
        return f"{self.op}({', '.join([*args, *[str(self.dtype)] * changes_dtype])})"

    def _abridged(self, depth: int, is_operand: bool = False) -> str:
        if self.args and not depth:
            return "..."
        text = self.spell([x._abridged(depth - 1, bool(self.op.symbol)) for x in self.args], repr)
        return f"({text})" if is_operand and self.op.symbol else text

    def __repr__(self) -> str:
        return self._abridged(_REPR_DEPTH)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value while it is being built: use select")

    def __neg__(self) -> Expr:
        return apply(ops.NEG, self)

    def __abs__(self) -> Expr:
        return apply(ops.ABS, self)

    def __invert__(self) -> Expr:
        return apply(ops.NOT, self)

    def __add__(self, other: Operand) -> Expr:
        return apply(ops.ADD, self, other)

    def __radd__(self, other: Operand) -> Expr:
        return apply(ops.ADD, other, self)

    def __sub__(self, other: Operand) -> Expr:
        return apply(ops.SUB, self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply(ops.SUB, other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply(ops.MUL, self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return apply(ops.MUL, other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply(ops.DIV, self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply(ops.DIV, other, self)

    def __and__(self, other: Operand) -> Expr:
        return apply(ops.AND, self, other)

    def __or__(self, other: Operand) -> Expr:
        return apply(ops.OR, self, other)

    def __xor__(self, other: Operand) -> Expr:
        return apply(ops.XOR, self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return apply(ops.RAW_SHL, self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return apply(ops.RAW_SHR, self, other)

    def __lt__(self, other: Operand) -> Expr:
        return apply(ops.LT, self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply(ops.LE, self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply(ops.LT, other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply(ops.LE, other, self)


@functools.cache
def _slot_setters(kind: type) -> list[Callable[[Expr, object], None]]:
    """For each annotated field in order, from Expr down. Frozen dataclasses are slower to make."""
    names = [name for base in reversed(kind.__mro__) for name in inspect.get_annotations(base)]
    return [getattr(kind, name).__set__ for name in names]


Operand = Expr | int | float


class Constant(Expr):
    __slots__ = ("bits",)
    bits: bytes
    """Not a number, so that -0.0 is not 0.0, and a NaN equals itself."""

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0].item()

    def spell(self, args: Sequence[str], name: Namer) -> str:
        return str(self.dtype.type(self.value))


class DynamicSize(Expr):
    """An index that is fixed during a call, and not before. Both its bounds are that size."""

    __slots__ = ("known_as",)
    known_as: int

    def spell(self, args: Sequence[str], name: Namer) -> str:
        return spell_size(self.known_as)


def spell_size(size: int) -> str:
    return f"({size!r})" if " " in repr(size) else repr(size)


class Cast(Expr):
    __slots__ = ("exact",)
    exact: bool
    """It is between integer dtypes, and the operand's bounds prove that the value is kept."""


class Lookup(Expr):
    __slots__ = ("table",)
    table: bytes

    def spell(self, args: Sequence[str], name: Namer) -> str:
        return f"lookup({self.dtype}[{len(self.table) // self.dtype.itemsize}], {args[0]})"


def constant(value: Any, dtype: Any) -> Expr:
    """A constant. An integer too wide for the dtype wraps, so bit masks can be written in hex."""
    dtype = np.dtype(dtype)
    if type(value) is Dim:
        bounds: tuple[Any, Any] = value, value
        return cast(DynamicSize.intern(ops.CONSTANT, INDEX, (), (value,), bounds), dtype)
    if dtype.kind in "iu":
        low, high = _INTEGER_RANGES[dtype]
        value = (int(value) - low) % (high - low + 1) + low
        bits = value.to_bytes(dtype.itemsize, sys.byteorder, signed=low < 0)
        return Constant.intern(ops.CONSTANT, dtype, (), (bits,), (value, value))
    return Constant.intern(ops.CONSTANT, dtype, (), (np.asarray(value, dtype).tobytes(),))


TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)


def _dtype_of(operands: Iterable[Operand]) -> np.dtype:
    for x in operands:
        if isinstance(x, Expr):
            return x.dtype
    raise TypeError("at least one operand must be an expression")


def apply(op: Op, *operands: Operand) -> Expr:
    """An element-wise operation on operands of one dtype."""
    dtype = _dtype_of(operands)
    args = tuple([x if isinstance(x, Expr) else constant(x, dtype) for x in operands])
    for arg in args:
        assert arg.dtype == dtype, f"{op} of {dtype} and {arg.dtype}"
    if op in COMPARISONS:
        known = _compare_by_bounds(op, *args) if dtype.kind in "iu" else None
        return Expr.intern(op, BOOL, args) if known is None else TRUE if known else FALSE
    if dtype == BOOL and (folded := _fold_logic(op, args)) is not None:
        return folded
    return Expr.intern(op, dtype, args)


def _compare_by_bounds(op: Op, x: Expr, y: Expr) -> bool | None:
    if op is ops.LT or op is ops.LE:
        gap = int(op is ops.LT)
        return (
            True
            if known_at_most(x.high + gap, y.low)
            else False
            if known_at_most(y.high + 1 - gap, x.low)
            else None
        )
    if x is y or known_at_most(x.high + 1, y.low) or known_at_most(y.high + 1, x.low):
        return (x is y) == (op is ops.EQ)
    return None


def _fold_logic(op: Op, args: tuple[Expr, ...]) -> Expr | None:
    if op is ops.NOT and isinstance(args[0], Constant):
        return FALSE if args[0] is TRUE else TRUE
    if op is ops.AND or op is ops.OR:
        neutral = TRUE if op is ops.AND else FALSE
        for x, y in (args, args[::-1]):
            if isinstance(x, Constant):
                return y if x is neutral else x
    return None


def equal(x: Operand, y: Operand) -> Expr:
    return apply(ops.EQ, x, y)


def unequal(x: Operand, y: Operand) -> Expr:
    return apply(ops.NE, x, y)


def fma(x: Operand, y: Operand, z: Operand) -> Expr:
    """x * y + z with one rounding."""
    return apply(ops.FMA, x, y, z)


def select(condition: Expr, picked: Operand, other: Operand) -> Expr:
    """`picked` where the condition holds. Both are computed; at least one must be an Expr."""
    dtype = _dtype_of((picked, other))
    x, y = (v if isinstance(v, Expr) else constant(v, dtype) for v in (picked, other))
    if condition is TRUE or x is y:
        return x
    return y if condition is FALSE else Expr.intern(ops.SELECT, dtype, (condition, x, y))


def unlikely(condition: Expr, slow: Expr, usual: Expr) -> Expr:
    """Like `select`, but what only `slow` needs is skipped when no lane of a vector picks it."""
    if isinstance(condition, Constant):
        return slow if condition is TRUE else usual
    return Expr.intern(ops.UNLIKELY, usual.dtype, (condition, slow, usual))


def lookup(table: Sequence[int | float], dtype: Any, position: Expr) -> Expr:
    """An entry of a constant table. The caller keeps the integer `position` in range in every lane."""
    return Lookup.intern(
        ops.LOOKUP, np.dtype(dtype), (cast(position, INDEX),), (np.array(table, dtype).tobytes(),)
    )


def cast(x: Expr, dtype: Any) -> Expr:
    """The machine's conversion. A float that is out of an integer's range gives an undefined value."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if x.dtype.kind in "iu" and dtype.kind in "iu":
        if isinstance(x, Constant):
            return constant(x.low, dtype)
        low, high = _INTEGER_RANGES[dtype]
        if known_at_most(low, x.low) and known_at_most(x.high, high):
            if isinstance(x, Cast) and x.exact:
                return cast(x.args[0], dtype)
            return Cast.intern(ops.CAST, dtype, (x,), (True,), (x.low, x.high))
    return Cast.intern(ops.CAST, dtype, (x,), (False,))


def convert(x: Expr, dtype: Any) -> Expr:
    """The `convert` primitive, which is defined for every value and every pair of dtypes."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype or (x.dtype.kind in "iu" and dtype.kind in "iu"):
        return cast(x, dtype)
    return Expr.intern(ops.CONVERT, dtype, (x,))


def bitcast(x: Expr, dtype: Any) -> Expr:
    """The same bits as another dtype of the same width."""
    dtype = np.dtype(dtype)
    if x.op is ops.BITCAST:
        x = x.args[0]
    return x if x.dtype == dtype else Expr.intern(ops.BITCAST, dtype, (x,))


def walk(roots: Iterable[Expr], enter: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every node under `roots`, operands first. The operands of a node that `enter` refuses are skipped."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    path: list[tuple[Expr, Iterator[Expr]]] = []
    siblings = iter(roots)
    while True:
        for expr in siblings:
            if expr in seen:
                continue
            seen.add(expr)
            if expr.args and (enter is None or enter(expr)):
                path.append((expr, siblings))
                siblings = iter(expr.args)
                break
            order.append(expr)
        else:
            if not path:
                return order
            expr, siblings = path.pop()
            order.append(expr)
