"""Code for a profile: each thread notes which step it is in, and counts how often it has begun each."""

from __future__ import annotations

import numpy as np

from tracejit.kernels.ir.expression import INDEX
from tracejit.kernels.ir.steps import Step, StepBlock, all_steps, blocks_of
from tracejit.lower_mlir.builder import POINTER, Builder, Value

SYMBOL = "probes"
OUTSIDE = 0


class Probes:
    """A row of `table` is a thread's: the number of its step, and then a count for each step from 1 on."""

    def __init__(self, block: StepBlock, threads: int) -> None:
        self.steps = [step for step in all_steps(block) if not blocks_of(step)]
        self.numbers = {step: number for number, step in enumerate(self.steps, 1)}
        self.table = np.zeros((threads, len(self.steps) + 16), np.int64)  # threads share no cache line

    def declaration(self) -> str:
        return f"llvm.mlir.global external @{SYMBOL}() : i64"

    def mark(self, code: Builder, worker: Value, step: Step | None, lanes: int = 1) -> None:
        row = code.address(code.address_of(SYMBOL), worker * self.table.shape[1], INDEX)
        number = OUTSIDE if step is None else self.numbers[step]
        code.emit(f"llvm.store volatile {code.constant(number).name}, {row} : i64, {POINTER}")
        if number:
            count = code.address(row, number, INDEX)
            code.store(code.load(count, INDEX) + lanes, count)
