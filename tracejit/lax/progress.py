"""Progress bars for compiled loops."""

from __future__ import annotations

import dataclasses
import threading
from typing import Any

import numpy as np

from tracejit.primitives import control, elementwise
from tracejit.primitives.callbacks import callback
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.conversion import to_array
from tracejit.trace.errors import Source, user_source
from tracejit.trace.interpreter import evaluate
from tracejit.trace.program import Program
from tracejit.trace.tracer import full, stage

_UPDATES = 64
"""A loop calls Python between this many times and half as many, however long it is."""

_open = threading.local()


@dataclasses.dataclass(frozen=True)
class _Report:
    """A host function that opens, moves or closes the bar of the loop at a source line."""

    action: str
    name: str
    source: Source

    def __call__(self, count: np.ndarray) -> list[np.ndarray]:
        from tqdm.auto import tqdm

        bars: dict[Any, Any] = vars(_open).setdefault("bars", {})
        if self.action == "open":
            if self.source in bars:  # its last run was interrupted
                bars.pop(self.source).close()
            bars[self.source] = tqdm(total=max(int(count), 0), desc=self.name, unit="step", leave=not bars)
        elif (bar := bars.get(self.source)) is not None:
            bar.update(max(int(count), bar.n) - bar.n)
            if self.action == "close":
                bars.pop(self.source).close()
        return []


@dataclasses.dataclass
class Progress:
    name: str
    source: Source
    total: Array
    known_total: int | None

    @staticmethod
    def start(name: str, total: int | Array) -> Progress:
        bar = Progress(name, user_source(), to_array(total, name), total if isinstance(total, int) else None)
        bar._report("open", full(True, (), dtypes.BOOL), bar.total)
        return bar

    def _report(self, action: str, when: Array, count: Array) -> None:
        callback(when, count, function=_Report(action, self.name, self.source), results=(), pure=False)

    def tick(self, done: Array) -> None:
        """Inside the loop. It reports when the low bits of the count are zero, which is cheap to test."""
        mask: Any
        if self.known_total is not None:
            mask = (1 << (self.known_total // _UPDATES).bit_length()) - 1
        else:
            mask = elementwise.maximum(self.total // _UPDATES, self.zero())
            for distance in (1, 2, 4, 8, 16, 32):
                mask |= mask >> distance
        self._report("move", (done & mask) == 0, done)

    def finish(self) -> None:
        self._report("close", full(True, (), dtypes.BOOL), self.total)

    def zero(self) -> Array:
        return full(0, (), dtypes.INT64)

    def counting(self, body: Program, consts: int) -> Program:
        """A scan's body with a count of the steps as its first carry."""

        def run(*args: Array) -> list[Array]:
            self.tick(args[consts])
            return [args[consts] + 1, *evaluate(body, args[:consts] + args[consts + 1 :])]

        return stage(run, [*body.input_types[:consts], control.COUNTER, *body.input_types[consts:]])
