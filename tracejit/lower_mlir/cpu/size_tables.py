"""Dynamic sizes as a constant table of arithmetic, which one small function evaluates.

A program has hundreds of offsets and counts of tasks, each a polynomial that is needed once a call. As code,
they would take LLVM half as long as all the kernels do.

A *word* stands for a size: itself if it is not negative, and otherwise the result of row `~word`.
"""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np

from tracejit.kernels.ir.ops import INDEX
from tracejit.lower_mlir.builder import POINTER, Builder, Value
from tracejit.trace.sizes.dims import Dim, Minimum, Symbol


class _Kind(enum.IntEnum):
    """What a row (kind, a, b, c) computes."""

    SUM = 0
    """c + a * b"""
    DIFFERENCE = 1
    """c - a * b"""
    MINIMUM = 2
    QUOTIENT = 3
    SYMBOL = 4
    """The value of the symbol numbered a."""


_ROW = 4


class SizeTable:
    def __init__(self) -> None:
        self.rows: dict[tuple[int, int, int, int], int] = {}
        self.words: dict[Any, int] = {}

    def _row(self, kind: _Kind, a: int, b: int = 0, c: int = 0) -> int:
        return self.rows.setdefault((kind, a, b, c), ~len(self.rows))

    def _factor(self, factor: Any) -> int:
        if isinstance(factor, Symbol):
            return self._row(_Kind.SYMBOL, factor.number)
        kind = _Kind.MINIMUM if isinstance(factor, Minimum) else _Kind.QUOTIENT
        return self._row(kind, *map(self.word, factor.operands))

    def word(self, size: Any) -> int:
        if type(size) is not Dim:
            return size if size >= 0 else self._row(_Kind.DIFFERENCE, -size, 1)
        if size.key not in self.words:
            total = self.word(size.terms.get((), 0))
            for monomial, n in size.terms.items():
                if monomial:
                    product, *others = map(self._factor, monomial)
                    for other in others:
                        product = self._row(_Kind.SUM, product, other)
                    kind = _Kind.SUM if n > 0 else _Kind.DIFFERENCE
                    total = product if (n, total) == (1, 0) else self._row(kind, abs(n), product, total)
            self.words[size.key] = total
        return self.words[size.key]

    def write_evaluation(self, code: Builder, helpers: dict[str, str], values: str) -> None:
        """Fill `values`, which has a place for each row."""
        if self.rows:
            assert code.sizes
            helpers["evaluate"] = _evaluator()
            table = code.constant_table(INDEX, np.array(list(self.rows), INDEX).tobytes())
            operands = ", ".join([table, code.sizes(), values, code.constant(len(self.rows)).name])
            code.emit(f"llvm.call @evaluate({operands}) : ({POINTER}, {POINTER}, {POINTER}, i64) -> ()")


def load_size(code: Builder, word: Value, values: str) -> Value:
    computed = code.load(code.address(values, (~word).maximum(0), INDEX), INDEX)
    return code.select(word < 0, computed, word)


@functools.cache
def _evaluator() -> str:
    code = Builder({})
    with code.loop(0, Value(code, "%count", INDEX)) as number:
        row, result = code.address("%rows", number * _ROW, INDEX), code.address("%values", number, INDEX)
        kind, *words = (code.load(code.address(row, n, INDEX), INDEX) for n in range(_ROW))
        a, b, c = (load_size(code, word, "%values") for word in words)
        total = code.select(kind == int(_Kind.SUM), c + a * b, c - a * b)
        code.store(code.select(kind == int(_Kind.MINIMUM), a.minimum(b), total), result)
        with code.when(kind == int(_Kind.QUOTIENT)):
            code.store(a.trunc_div(b), result)
        with code.when(kind == int(_Kind.SYMBOL)):
            code.store(code.load(code.address("%sizes", a, INDEX), INDEX), result)
    signature = f"%rows: {POINTER}, %sizes: {POINTER}, %values: {POINTER}, %count: i64"
    return f"llvm.func internal @evaluate({signature}) {{\n{code.text()}\nllvm.return\n}}"
