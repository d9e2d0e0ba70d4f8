"""Writing MLIR text: values, their types, and one method for each kind of instruction.

A vector may have any width, as a loop's tail does. It is held in the next power of two, because
LLVM breaks any other vector into scalars wherever it crosses a block. The spare lanes hold junk,
and never reach memory or a reduction.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.kernels.ir.ops import Op

POINTER = "!llvm.ptr"
BYTE, INT32 = np.dtype(np.uint8), np.dtype(np.int32)
FLOATS = (np.dtype(np.float32), np.dtype(np.float64))

# name: (float, signed, unsigned)
_ARITHMETIC = {
    "add": ("arith.addf", "arith.addi", "arith.addi"),
    "sub": ("arith.subf", "arith.subi", "arith.subi"),
    "mul": ("arith.mulf", "arith.muli", "arith.muli"),
    "div": ("arith.divf", "", ""),
    "raw_div": ("", "arith.divsi", "arith.divui"),
    "raw_rem": ("arith.remf", "arith.remsi", "arith.remui"),
    "raw_shl": ("", "arith.shli", "arith.shli"),
    "raw_shr": ("", "arith.shrsi", "arith.shrui"),
    "max": ("", "arith.maxsi", "arith.maxui"),
    "min": ("", "arith.minsi", "arith.minui"),
    "neg": ("arith.negf", "", ""),
    "abs": ("math.absf", "", ""),
    "round": ("math.roundeven", "", ""),
    "popcount": ("", "math.ctpop", "math.ctpop"),
    "leading_zeros": ("", "math.ctlz", "math.ctlz"),
    "eq": ("arith.cmpf oeq,", "arith.cmpi eq,", "arith.cmpi eq,"),
    "ne": ("arith.cmpf une,", "arith.cmpi ne,", "arith.cmpi ne,"),
    "lt": ("arith.cmpf olt,", "arith.cmpi slt,", "arith.cmpi ult,"),
    "le": ("arith.cmpf ole,", "arith.cmpi sle,", "arith.cmpi ule,"),
    **{name: ("", f"arith.{name}i", f"arith.{name}i") for name in ("and", "or", "xor")},
    **{name: (f"math.{name}", "", "") for name in ("sqrt", "fma", "floor", "ceil", "trunc", "copysign")},
}


def padded(width: int) -> int:
    return width and 1 << (width - 1).bit_length()


def _pieces(width: int) -> list[int]:
    """The powers of two that add up to a width, largest first."""
    return [1 << bit for bit in reversed(range(width.bit_length())) if width >> bit & 1]


@functools.cache
def type_name(dtype: np.dtype, width: int = 0) -> str:
    """Halves are 16-bit integers, because LLVM would call helpers for them that are not there."""
    scalar = "i1" if dtype == BOOL else f"{'f' if dtype in FLOATS else 'i'}{8 * dtype.itemsize}"
    return f"vector<{padded(width)}x{scalar}>" if width else scalar


def in_memory(dtype: np.dtype) -> np.dtype:
    """A bool takes a byte: a stored vector of i1 would be packed into bits."""
    return BYTE if dtype == BOOL else dtype


class Value(NamedTuple):
    name: str
    dtype: np.dtype
    width: int = 0
    """The number of lanes, or 0 for a scalar."""

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.width)


def table_definitions(tables: dict[tuple[np.dtype, bytes], str], space: int = 0) -> list[str]:
    return [
        f'llvm.mlir.global private constant @{name}(dense<"0x{data.hex()}"> : tensor<{len(data)}xi8>) '
        f"{{addr_space = {space} : i32, alignment = 64 : i64}} : !llvm.array<{len(data)} x i8>"
        for (_, data), name in tables.items()
    ]


class Function:
    """What the blocks of one function share: names, and the constants and locals at its entry."""

    def __init__(self, tables: dict[tuple[np.dtype, bytes], str], kind: type[Code] | None = None) -> None:
        self.tables = tables
        self.names = (f"%{number}" for number in itertools.count())
        self.entry = (kind or Code)(self)
        self.constants: dict[tuple[str, str], str] = {}

    def text(self, lines: Sequence[str]) -> str:
        return "\n".join([*self.entry.lines, *lines])


class Code:
    """A list of instructions that grows at its end."""

    max_shuffled_stride = 4
    """Up to this stride, a load reads the elements in between too, and shuffles them away."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.lines: list[str] = []

    def assign(self, text: str) -> str:
        name = next(self.function.names)
        self.lines.append(f"{name} = {text}")
        return name

    def _constant(self, text: str, dtype: np.dtype, width: int) -> Value:
        constants, type = self.function.constants, type_name(dtype, width)
        if (text, type) not in constants:
            typed = f"dense<{text}> : {type}" if width else text if dtype == BOOL else f"{text} : {type}"
            constants[text, type] = self.function.entry.assign(f"arith.constant {typed}")
        return Value(constants[text, type], dtype, width)

    def constant_bits(self, bits: bytes, dtype: np.dtype, width: int = 0) -> Value:
        if dtype == BOOL:
            return self._constant("true" if any(bits) else "false", dtype, width)
        number = int.from_bytes(bits, "little", signed=dtype not in FLOATS)
        return self._constant(f"0x{number:X}" if dtype in FLOATS else str(number), dtype, width)

    def constant(self, value: Any, dtype: np.dtype = INDEX, width: int = 0) -> Value:
        if dtype is INDEX:
            return self._constant(str(int(value)), dtype, width)
        return self.constant_bits(np.asarray(value, dtype).tobytes(), dtype, width)

    def steps(self, width: int, stride: int = 1, dtype: np.dtype = INDEX) -> Value:
        """0, stride, 2 * stride and so on. Spare lanes repeat the last, so bounds hold for them too."""
        return self._constant(
            str([min(lane, width - 1) * stride for lane in range(padded(width))]), dtype, width
        )

    def real_lanes(self, width: int, mask: Value | None = None) -> Value:
        """A mask that leaves out the spare lanes."""
        if mask and width == padded(width):
            return mask
        real = self._constant(str([lane < width for lane in range(padded(width))]).lower(), BOOL, width)
        return self.apply("and", mask, real) if mask else real

    def splat(self, x: Value, width: int) -> Value:
        if x.width == width:
            return x
        return Value(
            self.assign(f"vector.broadcast {x.name} : {x.type} to {type_name(x.dtype, width)}"),
            x.dtype,
            width,
        )

    def apply(self, op: str, x: Value, *others: Value | int) -> Value:
        """A basic operation on values of one type."""
        if op == "not":
            return self.apply("xor", x, self.constant_bits(b"\xff" * x.dtype.itemsize, x.dtype, x.width))
        if op == "neg" and x.dtype not in FLOATS:
            return self.apply("sub", self.constant(0, x.dtype, x.width), x)
        if op == "rsqrt14":
            return self._rsqrt14(x)
        instruction = _ARITHMETIC[op][0 if x.dtype in FLOATS else 1 if x.dtype.kind == "i" else 2]
        assert instruction, f"{op} is not basic on {x.dtype}"
        names = [(self.constant(y, x.dtype, x.width) if isinstance(y, int) else y).name for y in (x, *others)]
        name = self.assign(f"{instruction} {', '.join(names)} : {x.type}")
        return Value(name, BOOL if instruction[-1] == "," else x.dtype, x.width)

    def _rsqrt14(self, x: Value) -> Value:
        """AVX-512's estimate of 1 / sqrt(x). It takes whole registers only."""
        if not x.width:
            return self.lane(self._rsqrt14(self.splat(x, 16 // x.dtype.itemsize)), 0)
        lanes = padded(x.width)
        bits = 8 * x.dtype.itemsize * lanes
        if bits < 128:
            doubled = self._rsqrt14(self.shuffle(x, x, range(2 * lanes)))
            return self.shuffle(doubled, doubled, range(x.width))
        if bits > 512:
            low, high = (self._rsqrt14(self.shuffle(x, x, range(n, n + lanes // 2))) for n in (0, lanes // 2))
            return self.shuffle(low, high, range(x.width))
        intrinsic = f"llvm.x86.avx512.rsqrt14.{'ps' if x.dtype.itemsize == 4 else 'pd'}.{bits}"
        mask = self.constant(-1, np.dtype(np.int16 if lanes > 8 else np.int8))
        operands = f"({x.name}, {x.name}, {mask.name}) : ({x.type}, {x.type}, {mask.type})"
        return x._replace(name=self.assign(f'llvm.call_intrinsic "{intrinsic}"{operands} -> {x.type}'))

    def select(self, condition: Value, picked: Value, other: Value) -> Value:
        names = f"{condition.name}, {picked.name}, {other.name}"
        return picked._replace(name=self.assign(f"arith.select {names} : {condition.type}, {picked.type}"))

    def cast(self, x: Value, dtype: np.dtype, *, bits: bool = False) -> Value:
        source, target = x.type, type_name(dtype, x.width)
        if source == target:
            return x._replace(dtype=dtype)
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
        return Value(self.assign(f"arith.{instruction} {x.name} : {source} to {target}"), dtype, x.width)

    def combine(self, how: Op, x: Value, y: Value) -> Value:
        """One step of a reduction. A NaN wins a maximum or a minimum."""
        if x.dtype == BOOL:
            return self.apply("or" if how in (ops.ADD, ops.MAX) else "and", x, y)
        if how in (ops.MAX, ops.MIN) and x.dtype in FLOATS:
            keeps = self.apply("lt", y, x) if how is ops.MAX else self.apply("lt", x, y)
            return self.select(self.apply("ne", x, x), x, self.select(keeps, x, y))
        return self.apply(how.name, x, y)

    def shuffle(self, x: Value, y: Value, lanes: Sequence[int]) -> Value:
        """Lanes of x and then y, spare ones counted. The last one chosen fills the result's spare lanes."""
        chosen = [*lanes, *[lanes[-1]] * (padded(len(lanes)) - len(lanes))]
        name = self.assign(f"vector.shuffle {x.name}, {y.name} {chosen} : {x.type}, {y.type}")
        return Value(name, x.dtype, len(lanes))

    def reordered(self, x: Value, lanes: Sequence[int], width: int) -> Value:
        """A shuffle between memory's order and that of a loop with `width` lanes.

        For AVX-512 without VBMI, LLVM never finishes some shuffles of 64 bytes that it makes by merging a
        tail's shuffles and dropping their spare lanes. Fences prevent both. They would slow whole vectors.
        """
        if type_name(x.dtype) != "i8" or padded(x.width) < 64 or width == padded(width):
            return self.shuffle(x, x, lanes)
        x = self._fenced(x)
        return self._fenced(self.shuffle(x, x, lanes))

    def _fenced(self, x: Value) -> Value:
        """The same bytes, which LLVM cannot trace to their source. Its fence takes floats only."""
        floats = type_name(FLOATS[0], padded(x.width) // 4)
        name = self.assign(f"llvm.bitcast {x.name} : {x.type} to {floats}")
        name = self.assign(f'llvm.call_intrinsic "llvm.arithmetic.fence"({name}) : ({floats}) -> {floats}')
        return x._replace(name=self.assign(f"llvm.bitcast {name} : {floats} to {x.type}"))

    def interleaved(self, vectors: Sequence[Value]) -> Value:
        """Lane 0 of each vector, then lane 1 of each, and so on."""
        count, width, room = len(vectors), vectors[0].width, padded(vectors[0].width)
        joined = [*vectors, *[vectors[-1]] * (padded(count) - count)]
        while len(joined) > 1:
            joined = [
                self.shuffle(x, y, range(2 * padded(x.width))) for x, y in zip(joined[::2], joined[1::2])
            ]
        return self.reordered(
            joined[0], [n * room + lane for lane in range(width) for n in range(count)], width
        )

    def transposed(self, rows: Sequence[Value]) -> list[Value]:
        """The columns of a square of vectors. Each round swaps the off-diagonal blocks of one size."""
        side, rows = len(rows), list(rows)
        for bit in (1 << level for level in range(side.bit_length() - 1)):
            upper = [n - bit + side if n & bit else n for n in range(side)]
            lower = [n + side if n & bit else n + bit for n in range(side)]
            for n in (n for n in range(side) if not n & bit):
                pair = rows[n], rows[n + bit]
                rows[n], rows[n + bit] = self.shuffle(*pair, upper), self.shuffle(*pair, lower)
        return rows

    def lane(self, x: Value, position: int) -> Value:
        return Value(
            self.assign(f"vector.extract {x.name}[{position}] : {type_name(x.dtype)} from {x.type}"), x.dtype
        )

    def across_lanes(self, how: Op, x: Value, identity: Any) -> Value:
        """Combine the lanes of a vector, as a tree."""
        width = padded(x.width)
        if width != x.width:
            x = self.select(self.real_lanes(x.width), x, self.constant(identity, x.dtype, x.width))
        while width > 1:
            width //= 2
            x = self.combine(
                how, self.shuffle(x, x, range(width)), self.shuffle(x, x, range(width, 2 * width))
            )
        return self.lane(x, 0)

    def any_lane(self, x: Value) -> Value:
        if not x.width:
            return x
        x = self.real_lanes(x.width, x)
        return Value(self.assign(f'"llvm.intr.vector.reduce.or"({x.name}) : ({x.type}) -> i1'), BOOL)

    # Memory. An access has the alignment of one element unless it is given one: vectors start anywhere.

    def local(self, nbytes: int) -> str:
        """Memory on the stack. LLVM keeps it in registers if it is only used at known offsets."""
        one, type = self.constant(1).name, f"!llvm.array<{max(nbytes, 1)} x i8>"
        alignment = 64 if nbytes >= 64 else 8
        return self.function.entry.assign(
            f"llvm.alloca {one} x {type} {{alignment = {alignment} : i64}} : (i64) -> {POINTER}"
        )

    def table(self, dtype: np.dtype, contents: bytes) -> str:
        tables = self.function.tables
        return self.assign(
            f"llvm.mlir.addressof @{tables.setdefault((dtype, contents), f'table{len(tables)}')} : {POINTER}"
        )

    def address(self, pointer: str, offset: Value | int, dtype: np.dtype = BYTE) -> str:
        """The address of an element, or a vector of addresses."""
        if isinstance(offset, int):
            if offset == 0:
                return pointer
            offset = self.constant(offset)
        result = f"vector<{padded(offset.width)}x{POINTER}>" if offset.width else POINTER
        element = type_name(in_memory(dtype))
        return self.assign(
            f"llvm.getelementptr {pointer}[{offset.name}] : ({POINTER}, {offset.type}) -> {result}, {element}"
        )

    def load_pointer(self, table: str, position: int) -> str:
        return self.assign(f"llvm.load {self.address(table, 8 * position)} : {POINTER} -> {POINTER}")

    def store_pointer(self, pointer: str, table: str, position: int) -> None:
        self.lines.append(f"llvm.store {pointer}, {self.address(table, 8 * position)} : {POINTER}, {POINTER}")

    def to_memory(self, x: Value) -> Value:
        """The form in which to store a value, and to reorder it: AVX-512 moves a mask's bits one by one."""
        return self.cast(x, in_memory(x.dtype))

    def from_memory(self, x: Value, dtype: np.dtype) -> Value:
        return self.apply("ne", x, 0) if dtype == BOOL else x

    def load(
        self,
        address: str,
        dtype: np.dtype,
        width: int = 0,
        mask: Value | None = None,
        apart: bool = False,
        alignment: int = 0,
    ) -> Value:
        """Consecutive elements, or with `apart` one from each of a vector of addresses."""
        stored, pieces = in_memory(dtype), _pieces(width)
        type, alignment = type_name(stored, width), alignment or dtype.itemsize
        if mask or apart or len(pieces) > 2:
            mask, zeros = self.real_lanes(width, mask), self.constant(0, stored, width)
            kind, pointers = ("gather", f"vector<{padded(width)}x{POINTER}>") if apart else ("load", POINTER)
            name = self.assign(
                f"llvm.intr.masked.{kind} {address}, {mask.name}, {zeros.name} "
                f"{{alignment = {dtype.itemsize} : i32}} : ({pointers}, {mask.type}, {type}) -> {type}"
            )
        elif len(pieces) == 2:
            head, tail = pieces
            rest = self.load(self.address(address, head, stored), stored, tail)
            rest = self.shuffle(rest, rest, [lane % tail for lane in range(head)])
            name = self.shuffle(self.load(address, stored, head), rest, range(2 * head)).name
        else:
            name = self.assign(f"llvm.load {address} {{alignment = {alignment} : i64}} : {POINTER} -> {type}")
        return self.from_memory(Value(name, stored, width), dtype)

    def store(
        self, x: Value, address: str, mask: Value | None = None, apart: bool = False, alignment: int = 0
    ) -> None:
        x, pieces = self.to_memory(x), _pieces(x.width)
        alignment = x.dtype.itemsize if mask or apart or not alignment else alignment
        if mask or apart or len(pieces) > 2:
            mask = self.real_lanes(x.width, mask)
            kind, pointers = (
                ("scatter", f"vector<{padded(x.width)}x{POINTER}>") if apart else ("store", POINTER)
            )
            self.lines.append(
                f"llvm.intr.masked.{kind} {x.name}, {address}, {mask.name} {{alignment = {alignment} : i32}} "
                f": {x.type}, {mask.type} into {pointers}"
            )
        elif len(pieces) == 2:
            self.store(self.shuffle(x, x, range(pieces[0])), address)
            self.store(
                self.shuffle(x, x, range(pieces[0], x.width)), self.address(address, pieces[0], x.dtype)
            )
        else:
            self.lines.append(
                f"llvm.store {x.name}, {address} {{alignment = {alignment} : i64}} : {x.type}, {POINTER}"
            )

    def prefetch(self, address: str) -> None:
        hints = "cache = 1 : i32, hint = 2 : i32, rw = 0 : i32"
        self.lines.append(f'"llvm.intr.prefetch"({address}) <{{{hints}}}> : ({POINTER}) -> ()')

    # Structure. A region's code is added when it closes, so this code can still grow ahead of it.

    @contextlib.contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[tuple[Code, Value]]:
        bounds = [(self.constant(x) if isinstance(x, int) else x).name for x in (start, stop, step)]
        body, counter = type(self)(self.function), next(self.function.names)
        yield body, Value(counter, INDEX)
        self.lines += ["scf.for {} = {} to {} step {} : i64 {{".format(counter, *bounds), *body.lines, "}"]

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[Code]:
        body = type(self)(self.function)
        yield body
        self.lines += [f"scf.if {condition.name} {{", *body.lines, "}"]


class Cell:
    """A mutable scalar or vector."""

    def __init__(self, code: Code, initial: Value) -> None:
        self.dtype, self.width = initial.dtype, initial.width
        self.address = code.local(initial.dtype.itemsize * max(padded(initial.width), 1))
        self.set(code, initial)

    def get(self, code: Code) -> Value:
        return code.load(self.address, self.dtype, padded(self.width))._replace(width=self.width)

    def set(self, code: Code, value: Value) -> None:
        code.store(value._replace(width=padded(value.width)), self.address)


def update_lanes(
    code: Code, address: str, dtype: np.dtype, width: int, change: Callable[[Value], Value]
) -> None:
    """Change the first `width` lanes of an accumulator, which has room for the spare ones, and keeps them."""
    old = code.load(address, dtype, padded(width))._replace(width=width)
    new = change(old) if width == padded(width) else code.select(code.real_lanes(width), change(old), old)
    code.store(new._replace(width=padded(width)), address)
