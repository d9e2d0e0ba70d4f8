"""Resolve a kernel's operands to slots. Registers, literals and addresses of variables all get one."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.dtypes import BOOL, DTYPES, U32, U64, storage
from tracejit.gpu_nvptx.simulator.machine.faults import InvalidPtx
from tracejit.gpu_nvptx.simulator.machine.memory import VARIABLE_AREAS, WINDOWS
from tracejit.gpu_nvptx.simulator.ptx.syntax import PtxVariable, literal_bits

Getter = Callable[[list[Any]], np.ndarray]

_DECLARATION = re.compile(r"\.(\w+)\s+(.*)", re.DOTALL)
_NUMBERED = re.compile(r"(.*?)(\d+)")
_ADDRESS = re.compile(r"\[\s*([%\w$]+)\s*(?:\+\s*(-?\w+)\s*)?\]")
_SPECIAL = re.compile(r"%(?:n?(?:tid|ctaid)\.[xyz]|laneid|warpid|lanemask_(?:eq|lt|le|gt|ge))")


class VariableLayout:
    """Addresses for variables, with gaps between them so that an overrun lands in none."""

    def __init__(self, parent: VariableLayout | None = None) -> None:
        self.variables: dict[str, tuple[PtxVariable, int]] = dict(parent.variables) if parent else {}
        self._next: dict[str, int] = dict(parent._next if parent else VARIABLE_AREAS)

    def add(self, variable: PtxVariable) -> None:
        """Give a variable a generic address that has the declared alignment and no better."""
        base = self._next[variable.space] + (1 << 20)
        self.variables[variable.name] = variable, base + variable.alignment
        self._next[variable.space] = base + (variable.nbytes >> 20 << 20) + (1 << 20)


class Symbols:
    """The names visible in a kernel. It notes the slots that the current instruction reads and writes."""

    def __init__(self, layout: VariableLayout, target: int) -> None:
        self.layout = VariableLayout(layout)
        self.target = target
        self.dtypes: list[np.dtype] = []
        self.initial: list[np.ndarray | None] = []
        self.specials: dict[str, int] = {}
        self.used_variables: set[str] = set()
        self.uses_warps = False
        self.uses_warp_barriers = False
        self.reads: list[int] = []
        self.writes: list[int] = []
        self._names: dict[str, int] = {}
        self._families: dict[str, tuple[np.dtype, int]] = {}
        self._outer: list[tuple[dict[str, int], dict[str, tuple[np.dtype, int]]]] = []
        self._constants: dict[tuple[str, np.dtype], int] = {}
        self.carry = self._new_slot(BOOL)

    def require(self, capability: int) -> None:
        """Refuse an instruction that the module's target lacks."""
        if capability > self.target:
            raise InvalidPtx(f"this instruction needs sm_{capability}, but the target is sm_{self.target}")

    def enter(self) -> None:
        """Open a block in braces."""
        self._outer.append((self._names, self._families))
        self._names, self._families = {}, {}

    def leave(self) -> None:
        """Close a block in braces."""
        self._names, self._families = self._outer.pop()

    def declare(self, text: str) -> None:
        """Declare the registers of a `.reg` directive."""
        match = _DECLARATION.fullmatch(text)
        if match is None or match[1] not in DTYPES:
            raise InvalidPtx("unknown type of register")
        dtype = storage(DTYPES[match[1]])
        for item in match[2].split(","):
            name, _, count = item.strip().rstrip(">").partition("<")
            if count.isdigit():
                self._families[name] = dtype, int(count)
            else:
                self._names[name] = self._new_slot(dtype)

    def _new_slot(self, dtype: np.dtype, value: np.ndarray | None = None) -> int:
        self.dtypes.append(dtype)
        self.initial.append(value)
        return len(self.dtypes) - 1

    def _register(self, name: str) -> int | None:
        if (slot := self._names.get(name)) is not None:
            return slot
        numbered = _NUMBERED.fullmatch(name)
        for names, families in ((self._names, self._families), *self._outer[::-1]):
            if name in names:
                return names[name]
            if numbered and numbered[1] in families and int(numbered[2]) < families[numbered[1]][1]:
                names[name] = self._new_slot(families[numbered[1]][0])
                return names[name]
        return None

    def _check_width(self, name: str, slot: int, dtype: np.dtype, may_be_wider: bool) -> None:
        held = self.dtypes[slot]
        fits = held.itemsize == dtype.itemsize or (may_be_wider and held.itemsize > dtype.itemsize)
        if not fits or (held is BOOL) != (dtype is BOOL):
            expected = "a predicate" if dtype is BOOL else f"{8 * dtype.itemsize} bits"
            raise InvalidPtx(f"expected an operand of {expected}, got {name}")

    def _constant(self, text: str, dtype: np.dtype) -> int:
        name, _, offset = (part.strip() for part in text.partition("+"))
        if name in self.layout.variables:
            variable, address = self.layout.variables[name]
            self.used_variables.add(name)
            bits = address - WINDOWS[variable.space] + literal_bits(offset or "0", U64)
            bits %= 1 << 8 * dtype.itemsize
        else:
            bits = 32 if text == "WARP_SZ" else literal_bits(text, dtype)
        return self._new_slot(storage(dtype), np.array([[bits]], storage(dtype)))

    def read(self, text: str, dtype: np.dtype, may_be_wider: bool = False) -> int:
        """The slot of a source operand."""
        if (slot := self._constants.get((text, dtype))) is not None:
            return slot
        if (slot := self._register(text)) is not None:
            self.reads.append(slot)
        elif _SPECIAL.fullmatch(text):
            slot = self.specials[text] = self.specials.get(text) or self._new_slot(U32)
        else:
            slot = self._constants[text, dtype] = self._constant(text, dtype)
        self._check_width(text, slot, dtype, may_be_wider)
        return slot

    def write(self, text: str, dtype: np.dtype, may_be_wider: bool = False) -> int:
        """The slot of a destination."""
        slot = self._new_slot(storage(dtype)) if text == "_" else self._register(text)
        if slot is None:
            raise InvalidPtx(f"`{text}` is not a declared register")
        self._check_width(text, slot, dtype, may_be_wider)
        self.writes.append(slot)
        return slot

    def predicate(self, text: str) -> Getter:
        """A predicate that `!` may negate."""
        slot = self.read(text.removeprefix("!"), BOOL)
        return (lambda registers: ~registers[slot]) if text[0] == "!" else (lambda registers: registers[slot])

    def address(self, text: str, space: str) -> Getter:
        """An address in brackets."""
        match = _ADDRESS.fullmatch(text)
        if match is None:
            raise InvalidPtx(f"expected an address in brackets, got `{text}`")
        slot = self.read(match[1], U64 if self._register(match[1]) is None else U32, may_be_wider=True)
        dtype = self.dtypes[slot]
        offset = literal_bits(match[2] or "0", dtype)
        if space == "generic" and match[1] in self.layout.variables:
            offset = (offset + WINDOWS[self.layout.variables[match[1]][0].space]) % 2**64
        if offset == 0:
            return lambda registers: registers[slot]
        addend = np.array([[offset]], dtype)
        return lambda registers: registers[slot] + addend


def expect(operands: list[str], *counts: int) -> list[str]:
    """The operands, if there are as many as one of the counts."""
    if len(operands) not in counts:
        raise InvalidPtx(f"expected {' or '.join(map(str, counts))} operands, got {len(operands)}")
    return operands
