"""LLVM IR that finds the case for a call's sizes, and works out how large each of its arrays is."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from tracejit.export.cases import Case, Cases
from tracejit.trace.sizes.dims import GREATEST_SIZE, LEAST_SIZE, Compound, Quotient, terms_of


class _Arithmetic:
    """Straight-line code that leaves for the label `failure` if a requirement fails or a number overflows."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.failure, self.numbers = "none", itertools.count()
        self.symbols: dict[Any, str] = {}

    def emit(self, instruction: str) -> str:
        self.lines.append(f"{(name := f'%v{next(self.numbers)}')} = {instruction}")
        return name

    def require(self, comparison: str, x: object, y: object, type: str = "i64") -> None:
        holds, label = self.emit(f"icmp {comparison} {type} {x}, {y}"), f"holds{next(self.numbers)}"
        self.lines.append(f"br i1 {holds}, label %{label}, label %{self.failure}\n{label}:")

    def checked(self, operation: str, x: str, y: str) -> str:
        pair = self.emit(f"call {{i64, i1}} @llvm.s{operation}.with.overflow.i64(i64 {x}, i64 {y})")
        self.require("eq", self.emit(f"extractvalue {{i64, i1}} {pair}, 1"), 0, "i1")
        return self.emit(f"extractvalue {{i64, i1}} {pair}, 0")

    def _factor(self, factor: Any) -> str:
        if not isinstance(factor, Compound):
            return self.symbols[factor]
        x, y = map(self.size, factor.operands)
        if not isinstance(factor, Quotient):
            return self.emit(f"call i64 @llvm.smin.i64(i64 {x}, i64 {y})")
        self.require("sgt", y, 0)
        return self.emit(f"sdiv i64 {x}, {y}")

    def size(self, size: Any) -> str:
        add, multiply = (functools.partial(self.checked, operation) for operation in ("add", "mul"))
        terms = terms_of(size).items()
        products = [
            functools.reduce(multiply, map(self._factor, x), str(min(n, 2**63 - 1))) for x, n in terms
        ]
        return functools.reduce(add, products or ["0"])

    def store(self, table: str, values: Sequence[str]) -> None:
        for n, value in enumerate(values):
            self.lines.append(
                f"store i64 {value}, ptr {self.emit(f'getelementptr i64, ptr {table}, i64 {n}')}"
            )


def _require_fit(code: _Arithmetic, case: Case, shapes: Sequence[Sequence[str]]) -> None:
    for x in case.pattern.solutions:
        excess = code.checked("sub", shapes[x.array][x.axis], code.size(x.offset))
        value = code.symbols[x.symbol] = code.emit(f"sdiv i64 {excess}, {x.slope}")
        code.require("sge", value, LEAST_SIZE)
        code.require("sle", value, GREATEST_SIZE)
    for guard in case.guards:
        code.require("ne" if guard.differs else "sge", code.size(guard.size), 0)
    for expected, shape in zip(case.pattern.shapes, shapes):
        for size, actual in zip(expected, shape):
            code.require("eq", code.size(size), actual)


def select_function(cases: Cases, arenas: Sequence[int]) -> Iterator[str]:
    """`@select` takes the declared sizes, and returns a case's number, or -1.

    It fills `symbols` with that case's, and `bytes` with the sizes of the arguments, results and arena.
    """
    code, declared = _Arithmetic(), cases.declared
    names = declared.scope.symbols if declared else []
    for x in names:
        code.symbols[x] = f"%size{x.number}"
        code.require("sge", code.symbols[x], x.least)
        code.require("sle", code.symbols[x], x.greatest)
    shapes = [list(map(code.size, shape)) for shape in declared.shapes] if declared else []
    for number, (case, arena) in enumerate(zip(cases.all, arenas)):
        code.failure = f"after{number}"
        _require_fit(code, case, shapes)
        code.store("%symbols", [code.symbols[x] for x in case.scope.symbols])
        sizes = [*(x.nbytes for x in (*case.types, *case.program.output_types)), arena]
        code.store("%bytes", list(map(code.size, sizes)))
        code.lines.append(f"ret i64 {number}\n{code.failure}:")
    given = "".join(f"i64 %size{x.number}, " for x in names)
    yield f"define internal i64 @select({given}ptr %symbols, ptr %bytes) {{"
    yield from code.lines
    yield "br label %none\nnone:\nret i64 -1\n}"
