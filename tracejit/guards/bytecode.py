"""Where an instruction's operands are: CPython's value stack, read in place.

A running frame does not always store its stack's height, so that is computed from the bytecode.
"""

from __future__ import annotations

import ctypes
import dis
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

WORD = ctypes.sizeof(ctypes.c_size_t)
_ALL_MEMORY = sys.maxsize // WORD
words: Any = (ctypes.c_size_t * _ALL_MEMORY).from_address(0)
"""Memory by word. The positions below index it, and `objects`. An empty slot has a word below `EMPTY`."""
EMPTY = 4
_TAG = 3
"""From Python 3.14 on, a slot's lowest bits say who owns the reference."""


class _TaggedObjects:
    def __getitem__(self, position: int | slice) -> Any:
        if isinstance(position, slice):
            return [self[n] for n in range(position.start, position.stop)]
        word = words[position]
        return None if word & _TAG == _TAG else ctypes.cast(word & ~_TAG, ctypes.py_object).value


objects: Any = (
    _TaggedObjects() if sys.version_info >= (3, 14) else (ctypes.py_object * _ALL_MEMORY).from_address(0)
)

_FRAME_DATA = object.__basicsize__ // WORD + 1
"""Where a frame object points to the interpreter's frame: after the object's header and `f_back`."""
_CACHE, _RESUME = dis.opmap["CACHE"], dis.opmap["RESUME"]
_JUMPS = {
    opcode: -2 if "BACKWARD" in dis.opname[opcode] else 2
    for opcode in dis.hasjrel
    if dis.opname[opcode] != "END_ASYNC_FOR"  # whose argument only tells tools where the loop began
}
"""How many bytes a jump goes for each unit of its argument."""
_TERMINATORS = ("JUMP_BACKWARD", "JUMP_FORWARD", "RAISE_VARARGS", "RERAISE", "RETURN_CONST", "RETURN_VALUE")
_NO_FALL_THROUGH = frozenset(opcode for name, opcode in dis.opmap.items() if name.startswith(_TERMINATORS))


def _header_words() -> int:
    """The size of the interpreter's frame ahead of its variables, found by looking for one."""
    marker = object()
    start = words[id(sys._getframe()) // WORD + _FRAME_DATA] // WORD
    size = 0
    while words[start + size] & ~_TAG != id(marker):
        size += 1
    return size


_HEADER_WORDS = _header_words()


def first_variable(frame: FrameType) -> int:
    """The position of a running frame's first variable. The others follow, and then its stack."""
    return words[id(frame) // WORD + _FRAME_DATA] // WORD + _HEADER_WORDS


def variable_names(code: CodeType) -> list[str]:
    return [*dict.fromkeys(code.co_varnames + code.co_cellvars), *code.co_freevars]


class Instruction(NamedTuple):
    start: int
    """Its offset, or that of its first EXTENDED_ARG, which is what Python reports."""
    end: int
    opcode: int
    argument: int


def decode(code: CodeType) -> dict[int, Instruction]:
    """By their starts. `dis.get_instructions` takes five times as long, which would show in a first call."""
    raw, instructions, start, argument = code.co_code, {}, 0, 0
    offsets = [offset for offset in range(0, len(raw), 2) if raw[offset] != _CACHE]
    for offset, end in zip(offsets, [*offsets[1:], len(raw)]):
        argument = argument << 8 | raw[offset + 1]
        if raw[offset] != dis.EXTENDED_ARG:
            instructions[start] = Instruction(start, end, raw[offset], argument)
            start, argument = end, 0
    return instructions


def stack_heights(code: CodeType, instructions: dict[int, Instruction]) -> dict[int, int]:
    """The height before each instruction that can run after the function's prologue."""
    pending = [(next(x.start for x in instructions.values() if x.opcode == _RESUME), 0)]
    if code.co_exceptiontable:
        pending += [(x.target, x.depth + x.lasti + 1) for x in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]
    heights: dict[int, int] = {}
    while pending:
        start, height = pending.pop()
        while start not in heights:
            heights[start] = height
            _, start, opcode, argument = instructions[start]
            given = argument if opcode >= dis.HAVE_ARGUMENT else None
            if opcode in _JUMPS:
                target = start + _JUMPS[opcode] * argument
                pending.append((target, height + dis.stack_effect(opcode, given, jump=True)))
            if opcode in _NO_FALL_THROUGH:
                break
            height += dis.stack_effect(opcode, given, jump=False)
    return heights
