"""Loads, stores, stack slots and constant tables. A pointer is the name of an SSA value."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.lower_mlir.builder.core import CoreBuilder, Value
from tracejit.lower_mlir.builder.types import BYTE, POINTER, in_memory, padded, pointer_type, type_name
from tracejit.lower_mlir.builder.vectors import shuffle, valid_lanes

CACHE_LINE = 64
Tables = dict[tuple[np.dtype, bytes], str]
"""The symbol of each constant table of a module."""


def table_definitions(tables: Tables, space: int = 0) -> list[str]:
    return [
        f'llvm.mlir.global private constant @{name}(dense<"0x{data.hex()}"> : tensor<{len(data)}xi8>) '
        f"{{addr_space = {space} : i32, alignment = {CACHE_LINE} : i64}} : !llvm.array<{len(data)} x i8>"
        for (_, data), name in tables.items()
    ]


@functools.cache
def _powers_of_two(width: int) -> Sequence[int]:
    """Those that add up to a width, largest first. Two plain accesses are cheaper than a masked one."""
    return [1 << bit for bit in reversed(range(width.bit_length())) if width >> bit & 1]


class Builder(CoreBuilder):
    """One function. An access has the alignment of an element unless given one: vectors start anywhere."""

    max_shuffled_stride = 4
    """Up to this stride, a load reads the elements in between too, and shuffles them away."""

    def __init__(self, tables: Tables) -> None:
        super().__init__()
        self.tables = tables
        self.sizes: Callable[[], str] | None = None
        """Gives the address of the values of the dynamic sizes' symbols."""

    def symbol(self, number: int) -> Value:
        return (
            self.load(self.address(self.sizes(), number, INDEX), INDEX)
            if self.sizes
            else super().symbol(number)
        )

    def alloca(self, nbytes: int) -> str:
        """Memory on the stack. LLVM keeps it in registers if it is only used at known offsets."""
        slot = f"{self.constant(1).name} x !llvm.array<{max(int(nbytes), 1)} x i8>"
        alignment = CACHE_LINE if nbytes >= CACHE_LINE else 8
        return self.assign(f"llvm.alloca {slot} {{alignment = {alignment}}} : (i64) -> {POINTER}", self.entry)

    def address_of(self, symbol: str) -> str:
        return self.assign(f"llvm.mlir.addressof @{symbol} : {POINTER}")

    def constant_table(self, dtype: np.dtype, contents: bytes) -> str:
        return self.address_of(self.tables.setdefault((dtype, contents), f"table{len(self.tables)}"))

    def address(self, pointer: str, offset: Value | int, dtype: np.dtype = BYTE) -> str:
        """The address of an element, or a vector of addresses."""
        if isinstance(offset, int):
            if offset == 0:
                return pointer
            offset = self.constant(offset)
        types = f"({POINTER}, {offset.type}) -> {pointer_type(offset.width)}, {type_name(in_memory(dtype))}"
        return self.assign(f"llvm.getelementptr {pointer}[{offset.name}] : {types}")

    def load_pointer(self, table: str, position: int) -> str:
        return self.assign(f"llvm.load {self.address(table, 8 * position)} : {POINTER} -> {POINTER}")

    def store_pointer(self, pointer: str, table: str, position: int) -> None:
        self.emit(f"llvm.store {pointer}, {self.address(table, 8 * position)} : {POINTER}, {POINTER}")

    def to_memory(self, x: Value) -> Value:
        """The form in which to store a value, and to reorder it: AVX-512 moves a mask's bits one by one."""
        return self.cast(x, BYTE) if x.dtype == BOOL else x

    def from_memory(self, x: Value, dtype: np.dtype) -> Value:
        return x != 0 if dtype == BOOL else x

    def load(
        self,
        address: str,
        dtype: np.dtype,
        width: int = 0,
        mask: Value | None = None,
        gather: bool = False,
        alignment: int = 0,
    ) -> Value:
        """Consecutive elements, or with `gather` one from each of a vector of addresses."""
        stored, pieces = in_memory(dtype), _powers_of_two(width)
        type, alignment = type_name(stored, width), alignment or dtype.itemsize
        if mask is not None or gather or len(pieces) > 2:
            mask, zeros = valid_lanes(self, width, mask), self.constant(0, stored, width)
            kind, pointers = ("gather", pointer_type(width)) if gather else ("load", POINTER)
            name = self.assign(
                f"llvm.intr.masked.{kind} {address}, {mask.name}, {zeros.name} "
                f"{{alignment = {dtype.itemsize} : i32}} : ({pointers}, {mask.type}, {type}) -> {type}"
            )
        elif len(pieces) == 2:
            head, tail = pieces
            rest = self.load(self.address(address, head, stored), stored, tail)
            rest = shuffle(rest, [lane % tail for lane in range(head)])
            name = shuffle(self.load(address, stored, head), range(2 * head), rest).name
        else:
            name = self.assign(f"llvm.load {address} {{alignment = {alignment}}} : {POINTER} -> {type}")
        return self.from_memory(Value(self, name, stored, width), dtype)

    def store(
        self, x: Value, address: str, mask: Value | None = None, scatter: bool = False, alignment: int = 0
    ) -> None:
        x, pieces = self.to_memory(x), _powers_of_two(x.width)
        alignment = x.dtype.itemsize if mask is not None or scatter or not alignment else alignment
        if mask is not None or scatter or len(pieces) > 2:
            mask = valid_lanes(self, x.width, mask)
            kind, pointers = ("scatter", pointer_type(x.width)) if scatter else ("store", POINTER)
            self.emit(
                f"llvm.intr.masked.{kind} {x.name}, {address}, {mask.name} {{alignment = {alignment} : i32}} "
                f": {x.type}, {mask.type} into {pointers}"
            )
        elif len(pieces) == 2:
            self.store(shuffle(x, range(pieces[0])), address)
            self.store(shuffle(x, range(pieces[0], x.width)), self.address(address, pieces[0], x.dtype))
        else:
            self.emit(f"llvm.store {x.name}, {address} {{alignment = {alignment}}} : {x.type}, {POINTER}")

    def _copy(self, source: str, destination: str, nbytes: Value) -> None:
        operands, types = f"{destination}, {source}, {nbytes.name}", f"{POINTER}, {POINTER}, i64"
        self.emit(f'"llvm.intr.memcpy"({operands}) <{{isVolatile = false}}> : ({types}) -> ()')

    def load_first(self, address: str, dtype: np.dtype, width: int, count: Value) -> Value:
        """The first `count` lanes, and then zeros. Without a masked load, LLVM would branch for each lane."""
        slot = self.alloca(padded(width) * dtype.itemsize)
        self.store(self.constant(0, in_memory(dtype), padded(width)), slot)
        self._copy(address, slot, count * dtype.itemsize)
        return self.load(slot, dtype, width)

    def store_first(self, x: Value, address: str, count: Value) -> None:
        slot = self.alloca(padded(x.width) * x.dtype.itemsize)
        self.store(x, slot)
        self._copy(slot, address, count * x.dtype.itemsize)

    def update_lanes(
        self,
        address: str,
        dtype: np.dtype,
        width: int,
        change: Callable[[Value], Value],
        mask: Value | None = None,
    ) -> None:
        """Change those of an accumulator's `width` lanes that `mask` allows. Its padding stays as it is."""
        old = self.load(address, dtype, padded(width)).with_width(width)
        new = change(old)
        if mask is not None or width != padded(width):
            new = self.select(valid_lanes(self, width, mask), new, old)
        self.store(new.with_width(padded(width)), address)

    def prefetch(self, address: str) -> None:
        hints = "cache = 1 : i32, hint = 2 : i32, rw = 0 : i32"
        self.emit(f'"llvm.intr.prefetch"({address}) <{{{hints}}}> : ({POINTER}) -> ()')


class Cell:
    """A mutable scalar or vector, in a stack slot that LLVM turns into a register."""

    def __init__(self, code: Builder, initial: Value) -> None:
        self.code, self.dtype, self.width = code, initial.dtype, initial.width
        self.address = code.alloca(initial.dtype.itemsize * max(padded(initial.width), 1))
        self.set(initial)

    def get(self) -> Value:
        return self.code.load(self.address, self.dtype, padded(self.width)).with_width(self.width)

    def set(self, value: Value) -> None:
        self.code.store(value.with_width(padded(value.width)), self.address)
