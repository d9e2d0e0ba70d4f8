"""Consecutive launches as a constant table, which one small function walks.

As code, each launch would be a dozen instructions that run once, and in a deep model LLVM would spend more
time on those than on the kernels.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracejit.kernels.ir.ops import INDEX
from tracejit.lower_mlir.builder import POINTER, Builder, Cell, Value
from tracejit.lower_mlir.cpu.module import CpuModule
from tracejit.runtime.native import context
from tracejit.trace.sizes import Dim

SUBROUTINE = 0
"""In place of a number of threads: the function is one like the entry point."""
_PARAMETERS = {
    **dict.fromkeys(["%words", "%functions", "%values", "%table", "%arguments", "%context"], POINTER),
    "%count": "i64",
}
_HEADER = 5
"""The words of a launch that come before its addresses."""


class Place(NamedTuple):
    """An address: an offset from one of those in the entry point's table."""

    base: int
    offset: int = 0


class Launch(NamedTuple):
    function: str
    places: Sequence[Place]
    tasks: int
    threads: int
    surplus: int = 0
    """Threads are used only if this is not negative. It is the work beyond the least that repays them."""


def write_launches(code: Builder, module: CpuModule, launches: Sequence[Launch]) -> None:
    """Make them in order, from a function like the entry point, and stop at the first that fails."""
    functions = {name: n for n, name in enumerate(dict.fromkeys(x.function for x in launches))}
    dynamic: dict[object, tuple[int, int]] = {}

    def word(size: int) -> int:
        """A negative word is the complement of a position among the values that are computed."""
        return ~dynamic.setdefault(size.key, (len(dynamic), size))[0] if type(size) is Dim else size

    words = []
    for x in launches:
        words += [functions[x.function], x.threads, word(x.tasks), word(x.surplus), len(x.places)]
        words += [n for base, offset in x.places for n in (base, word(offset))]
    addresses, values = code.alloca(8 * len(functions)), code.alloca(8 * len(dynamic))
    for name, position in functions.items():
        code.store_pointer(code.address_of(name), addresses, position)
    for position, size in dynamic.values():
        code.store(code.constant(size), code.address(values, position, INDEX))
    table = code.constant_table(INDEX, np.array(words, INDEX).tobytes())
    arguments = code.alloca(8 * max(len(x.places) for x in launches))
    operands = [table, addresses, values, "%table", arguments, "%context", code.constant(len(launches)).name]
    module.helpers["launch"] = _walker()
    code.emit(f"llvm.call @launch({', '.join(operands)}) : ({', '.join(_PARAMETERS.values())}) -> ()")


@functools.cache
def _walker() -> str:
    code = Builder({})
    start = Cell(code, code.constant(0))

    def word(position: Value) -> Value:
        return code.load(code.address("%words", position, INDEX), INDEX)

    def size(position: Value) -> Value:
        given = word(position)
        computed = code.load(code.address("%values", (~given).maximum(0), INDEX), INDEX)
        return code.select(given < 0, computed, given)

    def pointer(table: str, position: Value) -> str:
        return code.load_pointer(code.address(table, position, INDEX), 0)

    def call(function: str, *operands: str | Value) -> None:
        names = ", ".join(x if isinstance(x, str) else x.name for x in operands)
        types = ", ".join(POINTER if isinstance(x, str) else x.type for x in operands)
        code.emit(f"llvm.call {function}({names}) : {POINTER}, ({types}) -> ()")

    with code.loop(0, Value(code, "%count", INDEX)):
        first = start.get()
        function, threads, tasks = pointer("%functions", word(first)), word(first + 1), size(first + 2)
        count = word(first + 4)
        start.set(first + _HEADER + 2 * count)
        with code.loop(0, count) as n:
            at = first + _HEADER + 2 * n
            address = code.address(pointer("%table", word(at)), size(at + 1))
            code.store_pointer(address, code.address("%arguments", n, INDEX), 0)
        goes_on = code.load(code.address("%context", context.FAILED, INDEX), INDEX) == 0
        is_shared = (threads.minimum(tasks) > 1) & (size(first + 3) >= 0)
        with code.when(goes_on & (threads == SUBROUTINE)):
            call(function, "%arguments", "%context")
        with code.when(goes_on & is_shared):
            parallel = code.load_pointer("%context", context.PARALLEL)
            call(parallel, "%context", function, "%arguments", tasks, threads.minimum(tasks))
        with code.when(goes_on & ~is_shared & (threads != SUBROUTINE)), code.loop(0, tasks) as task:
            call(function, "%arguments", task, code.constant(0))
    signature = ", ".join(f"{name}: {type}" for name, type in _PARAMETERS.items())
    return f"llvm.func internal @launch({signature}) {{\n{code.text()}\nllvm.return\n}}"
