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
from tracejit.lower_mlir.cpu.size_tables import SizeTable, load_size
from tracejit.runtime.native import context

SUBROUTINE = 0
"""In place of a number of threads: the function is one like the entry point."""
_PARAMETERS = {
    **dict.fromkeys(["%words", "%functions", "%values", "%table", "%places", "%context"], POINTER),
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


class LaunchLists:
    """Those of one function like the entry point. They share its tables of functions and of sizes."""

    def __init__(self, code: Builder, module: CpuModule) -> None:
        self.code, self.module, self.sizes = code, module, SizeTable()
        self.functions: dict[str, int] = {}
        self.most_places = 0

    def write(self, launches: Sequence[Launch]) -> None:
        """Make them in order, and stop at the first that fails."""
        code, word, words = self.code, self.sizes.word, []
        for x in launches:
            function = self.functions.setdefault(x.function, len(self.functions))
            words += [function, x.threads, word(x.tasks), word(x.surplus), len(x.places)]
            words += [n for base, offset in x.places for n in (base, word(offset))]
            self.most_places = max(self.most_places, len(x.places))
        table = code.constant_table(INDEX, np.array(words, INDEX).tobytes())
        operands = [table, *list(_PARAMETERS)[1:-1], code.constant(len(launches)).name]
        code.emit(f"llvm.call @launch({', '.join(operands)}) : ({', '.join(_PARAMETERS.values())}) -> ()")

    def finish(self) -> None:
        """Make the shared tables, at the function's entry."""
        if not self.functions:
            return
        code, self.module.helpers["launch"] = self.code, _walker()
        counts = {
            "%functions": len(self.functions),
            "%values": len(self.sizes.rows),
            "%places": self.most_places,
        }
        with code.at(code.entry):
            for name, count in counts.items():
                code.emit(f"{name} = llvm.bitcast {code.alloca(8 * max(count, 1))} : {POINTER} to {POINTER}")
            for name, position in self.functions.items():
                code.store_pointer(code.address_of(name), "%functions", position)
            self.sizes.write_evaluation(code, self.module.helpers, "%values")


@functools.cache
def _walker() -> str:
    code = Builder({})
    start = Cell(code, code.constant(0))

    def word(position: Value) -> Value:
        return code.load(code.address("%words", position, INDEX), INDEX)

    def size(position: Value) -> Value:
        return load_size(code, word(position), "%values")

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
            code.store_pointer(address, code.address("%places", n, INDEX), 0)
        goes_on = code.load(code.address("%context", context.FAILED, INDEX), INDEX) == 0
        is_shared = (threads.minimum(tasks) > 1) & (size(first + 3) >= 0)
        with code.when(goes_on & (threads == SUBROUTINE)):
            call(function, "%places", "%context")
        with code.when(goes_on & is_shared):
            parallel = code.load_pointer("%context", context.PARALLEL)
            call(parallel, "%context", function, "%places", tasks, threads.minimum(tasks))
        with code.when(goes_on & ~is_shared & (threads != SUBROUTINE)), code.loop(0, tasks) as task:
            call(function, "%places", task, code.constant(0))
    signature = ", ".join(f"{name}: {type}" for name, type in _PARAMETERS.items())
    return f"llvm.func internal @launch({signature}) {{\n{code.text()}\nllvm.return\n}}"
