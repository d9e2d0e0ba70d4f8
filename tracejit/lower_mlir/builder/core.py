"""SSA values with Python's operators, and the function that those add instructions to."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.kernels.ir.ops import Op
from tracejit.lower_mlir.builder.locations import placeholder
from tracejit.lower_mlir.builder.types import FLOATS, type_name
from tracejit.trace.errors import Source
from tracejit.trace.sizes import Dim
from tracejit.trace.sizes.dims import Minimum, Symbol

# The instructions for the kernel IR's basic operations: (on floats, on signed integers, on all others).
_INSTRUCTIONS = {
    ops.ADD: ("arith.addf", "arith.addi", "arith.addi"),
    ops.SUB: ("arith.subf", "arith.subi", "arith.subi"),
    ops.MUL: ("arith.mulf", "arith.muli", "arith.muli"),
    ops.DIV: ("arith.divf", "", ""),
    ops.RAW_DIV: ("", "arith.divsi", "arith.divui"),
    ops.RAW_REM: ("arith.remf", "arith.remsi", "arith.remui"),
    ops.RAW_SHL: ("", "arith.shli", "arith.shli"),
    ops.RAW_SHR: ("", "arith.shrsi", "arith.shrui"),
    ops.MAX: ("", "arith.maxsi", "arith.maxui"),
    ops.MIN: ("", "arith.minsi", "arith.minui"),
    ops.NEG: ("arith.negf", "", ""),
    ops.ABS: ("math.absf", "", ""),
    ops.ROUND: ("math.roundeven", "", ""),
    ops.POPCOUNT: ("", "math.ctpop", "math.ctpop"),
    ops.LEADING_ZEROS: ("", "math.ctlz", "math.ctlz"),
    ops.EQ: ("arith.cmpf oeq,", "arith.cmpi eq,", "arith.cmpi eq,"),
    ops.NE: ("arith.cmpf une,", "arith.cmpi ne,", "arith.cmpi ne,"),
    ops.LT: ("arith.cmpf olt,", "arith.cmpi slt,", "arith.cmpi ult,"),
    ops.LE: ("arith.cmpf ole,", "arith.cmpi sle,", "arith.cmpi ule,"),
    **{op: ("", f"arith.{op}i", f"arith.{op}i") for op in (ops.AND, ops.OR, ops.XOR)},
    **{
        op: (f"math.{op}", "", "") for op in (ops.SQRT, ops.FMA, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.COPYSIGN)
    },
}


@functools.cache
def _instruction(op: Op, dtype: np.dtype) -> str:
    return _INSTRUCTIONS[op][0 if dtype in FLOATS else 1 if dtype.kind == "i" else 2]


def _binary(op: Op, reflected: bool = False) -> Callable[[Value, Value | float], Value]:
    if reflected:
        return lambda x, y: x.code.apply(op, x.operand(y), x)
    return lambda x, y: x.code.apply(op, x, x.operand(y))


class Value:
    """A scalar, or a vector of `width` lanes. An operator emits an instruction at the insertion point.

    Both operands have one dtype and width, which a Python number takes on. The dtype says whether `<`, `>>`,
    `minimum` and division are signed. `==` emits a comparison like the others, and `bool` raises.
    There is no `//` or `%`, because Python's round down and the machine's round toward zero.
    """

    __slots__ = ("code", "dtype", "name", "type", "width")
    __array_ufunc__ = None

    def __init__(self, code: CoreBuilder, name: str, dtype: np.dtype, width: int = 0) -> None:
        self.code, self.name, self.dtype = code, name, dtype
        self.width, self.type = width, type_name(dtype, width)

    def __repr__(self) -> str:
        return f"{self.name} : {self.type}"

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self!r} is not known until the code runs: use `select` or `when`, or `is None`")

    def operand(self, other: Value | float) -> Value:
        """`other` as a value of this type. MLIR's integers have no sign, so it could not check that."""
        if isinstance(other, Value):
            if other.dtype == self.dtype and other.width == self.width:
                return other
        elif (isinstance(other, (int, np.integer)) and self.dtype.kind in "iu") or (
            isinstance(other, numbers.Real) and self.dtype in FLOATS
        ):
            return self.code.constant(other, self.dtype, self.width)
        raise TypeError(f"{other!r} does not have the type of {self!r}, which holds {self.dtype}")

    def with_width(self, width: int) -> Value:
        """The same register, with another division into valid lanes and padding."""
        return Value(self.code, self.name, self.dtype, width)

    __add__, __radd__ = _binary(ops.ADD), _binary(ops.ADD, reflected=True)
    __sub__, __rsub__ = _binary(ops.SUB), _binary(ops.SUB, reflected=True)
    __mul__, __rmul__ = _binary(ops.MUL), _binary(ops.MUL, reflected=True)
    __truediv__, __rtruediv__ = _binary(ops.DIV), _binary(ops.DIV, reflected=True)
    __and__, __or__, __xor__ = _binary(ops.AND), _binary(ops.OR), _binary(ops.XOR)
    __lshift__, __rshift__ = _binary(ops.RAW_SHL), _binary(ops.RAW_SHR)
    __lt__, __gt__ = _binary(ops.LT), _binary(ops.LT, reflected=True)
    __le__, __ge__ = _binary(ops.LE), _binary(ops.LE, reflected=True)
    __eq__, __ne__ = _binary(ops.EQ), _binary(ops.NE)  # type: ignore[assignment]
    minimum, maximum = _binary(ops.MIN), _binary(ops.MAX)
    trunc_div, trunc_rem = _binary(ops.RAW_DIV), _binary(ops.RAW_REM)
    """C's `/` and `%`. An integer divisor of zero traps."""
    copysign = _binary(ops.COPYSIGN)

    def __neg__(self) -> Value:
        return self.code.apply(ops.NEG, self)

    def __abs__(self) -> Value:
        return self.code.apply(ops.ABS, self)

    def __invert__(self) -> Value:
        return self.code.apply(ops.NOT, self)

    def multiply_add(self, factor: Value | float, term: Value | float) -> Value:
        """self * factor + term, which on floats is rounded once."""
        if self.dtype in FLOATS:
            return self.code.apply(ops.FMA, self, self.operand(factor), self.operand(term))
        return self * factor + term


class CoreBuilder:
    """The text of one function: its constants, arithmetic and structured control flow."""

    def __init__(self) -> None:
        self.entry: list[str] = []
        """Constants, stack slots and whatever else must come before the whole body."""
        self.body: list[str] = []
        self.lines = self.body
        """The insertion point, which is the end of this list."""
        self.names = map("%{}".format, itertools.count())
        self.sources: list[Sequence[Source]] = []
        """The user's lines for each location placeholder in the text."""
        self._location = ""
        self._constants: dict[tuple[str, str], str] = {}
        self._known: dict[Any, Value] = {}
        """Most constants are scalar offsets, which are found here without being printed."""

    def text(self) -> str:
        return "\n".join([*self.entry, *self.body])

    def emit(self, operation: str) -> None:
        self.lines.append(operation + self._location)

    def assign(self, operation: str, lines: list[str] | None = None) -> str:
        """Emit an operation with one result, at the insertion point or into `lines`, and name that result."""
        name = next(self.names)
        (self.lines if lines is None else lines).append(f"{name} = {operation}{self._location}")
        return name

    def define(self, operation: str, dtype: np.dtype, width: int = 0) -> Value:
        return Value(self, self.assign(operation), dtype, width)

    @contextlib.contextmanager
    def at(self, lines: list[str]) -> Iterator[list[str]]:
        """Move the insertion point. A region joins its parent as it closes, so this can hoist out of one."""
        outer, self.lines = self.lines, lines
        yield lines
        self.lines = outer

    @contextlib.contextmanager
    def located(self, sources: Sequence[Source]) -> Iterator[None]:
        """Attribute the operations that are emitted inside to these lines of the user's."""
        outer, self._location = self._location, placeholder(len(self.sources))
        self.sources.append(sources)
        yield
        self._location = outer

    @contextlib.contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        bounds = [(self.constant(x) if isinstance(x, int) else x).name for x in (start, stop, step)]
        counter = Value(self, next(self.names), INDEX)
        with self.at([]) as body:
            yield counter
        self.lines += ["scf.for {} = {} to {} step {} : i64 {{".format(counter.name, *bounds), *body]
        self.emit("}")

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.at([]) as body:
            yield
        self.lines += [f"scf.if {condition.name} {{", *body]
        self.emit("}")

    def literal(self, text: str, dtype: np.dtype, width: int) -> Value:
        """A constant in MLIR's syntax. Each is defined once, at the entry."""
        key = text, type_name(dtype, width)
        if key not in self._constants:
            typed = f"dense<{text}> : {key[1]}" if width else text if dtype == BOOL else " : ".join(key)
            self._constants[key] = self.assign(f"arith.constant {typed}", self.entry)
        return Value(self, self._constants[key], dtype, width)

    def constant_bits(self, bits: bytes, dtype: np.dtype, width: int = 0) -> Value:
        if (found := self._known.get(key := (bits, dtype, width))) is None:
            number = int.from_bytes(bits, "little", signed=dtype not in FLOATS)
            text = f"0x{number:X}" if dtype in FLOATS else str(bool(number) if dtype == BOOL else number)
            found = self._known[key] = self.literal(text if dtype in FLOATS else text.lower(), dtype, width)
        return found

    def constant(self, value: Any, dtype: np.dtype = INDEX, width: int = 0) -> Value:
        if type(value) is Dim:
            return self._size(value, dtype, width)
        if dtype is not INDEX or width:
            return self.constant_bits(np.asarray(value, dtype).tobytes(), dtype, width)
        if value not in self._known:
            self._known[value] = self.literal(str(int(value)), dtype, 0)
        return self._known[value]

    def symbol(self, number: int) -> Value:
        """Load the value of a dynamic size's symbol."""
        raise AssertionError("this function is not given dynamic sizes")

    def _size(self, size: Dim, dtype: np.dtype, width: int) -> Value:
        """A dynamic size is computed once, at the entry."""
        if (found := self._known.get(key := (size.key, dtype, width))) is None:
            with self.at(self.entry):
                if width:
                    x = self._size(size, dtype, 0)
                    found = self.define(
                        f"vector.broadcast {x.name} : {x.type} to {type_name(dtype, width)}", dtype, width
                    )
                elif dtype != INDEX:
                    found = self.cast(self._size(size, INDEX, 0), dtype)
                else:
                    terms = [
                        math.prod(map(self._factor, x), start=self.constant(n)) for x, n in size.terms.items()
                    ]
                    found = sum(terms[1:], terms[0])
            self._known[key] = found
        return found

    def _factor(self, factor: Any) -> Value:
        if factor not in self._known:
            if isinstance(factor, Symbol):
                self._known[factor] = self.symbol(factor.number)
            else:
                x, y = map(self.constant, factor.operands)
                self._known[factor] = x.minimum(y) if isinstance(factor, Minimum) else x.trunc_div(y)
        return self._known[factor]

    def apply(self, op: Op, x: Value, *others: Value) -> Value:
        """A basic operation of the kernel IR, on values of one type. Emitters use `Value`'s operators."""
        if op is ops.NOT:
            return x ^ self.constant_bits(b"\xff" * x.dtype.itemsize, x.dtype, x.width)
        instruction = _instruction(op, x.dtype)
        if not instruction:
            if op is ops.NEG and x.dtype.kind in "iu":
                return 0 - x
            raise TypeError(f"there is no instruction for {op} on {x.dtype}")
        names = x.name
        for other in others:
            names += ", " + other.name
        dtype = BOOL if instruction[-1] == "," else x.dtype
        return Value(self, self.assign(f"{instruction} {names} : {x.type}"), dtype, x.width)

    def select(self, condition: Value, picked: Value, other: Value) -> Value:
        operands = f"{condition.name}, {picked.name}, {other.name} : {condition.type}, {picked.type}"
        return self.define(f"arith.select {operands}", picked.dtype, picked.width)

    def cast(self, x: Value, dtype: np.dtype, *, bits: bool = False) -> Value:
        """C's conversion, or with `bits` the same bits as another dtype."""
        target = type_name(dtype, x.width)
        if x.type == target:
            return Value(self, x.name, dtype, x.width)
        grows, signed = x.dtype == BOOL or dtype.itemsize > x.dtype.itemsize, x.dtype.kind == "i"
        if bits:
            instruction = "bitcast"
        elif x.dtype in FLOATS:
            to_integer = "fptosi" if dtype.kind == "i" else "fptoui"
            instruction = to_integer if dtype not in FLOATS else "extf" if grows else "truncf"
        elif dtype in FLOATS:
            instruction = "sitofp" if signed else "uitofp"
        else:
            instruction = "trunci" if not grows else "extsi" if signed else "extui"
        return self.define(f"arith.{instruction} {x.name} : {x.type} to {target}", dtype, x.width)

    def combine(self, how: Op, x: Value, y: Value) -> Value:
        """One step of a reduction. A NaN wins a maximum or a minimum."""
        if x.dtype == BOOL:
            return x | y if how in (ops.ADD, ops.MAX) else x & y
        if how in (ops.MAX, ops.MIN) and x.dtype in FLOATS:
            keeps = x > y if how is ops.MAX else x < y
            return self.select(x != x, x, self.select(keeps, x, y))
        return self.apply(how, x, y)
