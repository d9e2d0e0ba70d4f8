"""Progress bars for compiled loops.

The loop is split into an outer and an inner one. Only the outer one reports, so a step costs no more.
"""

from __future__ import annotations

import dataclasses
import threading
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tracejit.control_flow.traced_loop import TracedLoop
from tracejit.primitives import elementwise
from tracejit.primitives.higher_order import control
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.runtime.host_functions import HostFunction
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors.source_lines import user_source
from tracejit.trace.lists import split_list
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import full

UPDATES = 64
"""The most times that a bar moves, however long its loop is."""

_thread = threading.local()


def open_bar(name: str, total: int | None, **options: Any) -> Any:
    """A tqdm bar of steps: a widget in a notebook that has ipywidgets, and text anywhere else."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm
    return tqdm(total=total, desc=name, unit="step", **options)


def _open_bars() -> dict[Hashable, Any]:
    return vars(_thread).setdefault("bars", {})


@dataclasses.dataclass(frozen=True)
class _Report(HostFunction):
    """A host function that opens, moves or closes the bar of one loop."""

    action: str
    name: str
    loop: Hashable = dataclasses.field(repr=False)
    holds_resources = True

    def describe(self) -> str:
        return f"the progress bar {self.name!r}"

    def __call__(self, count: np.ndarray) -> list[np.ndarray]:
        bars = _open_bars()
        if self.action == "open":
            self.release()
            bars[self.loop] = open_bar(self.name, int(count), leave=not bars)
        elif (bar := bars.get(self.loop)) is not None:
            bar.update(max(int(count), bar.n) - bar.n)
            if self.action == "close":
                self.release()
        return []

    def release(self) -> None:
        """Close the bar where it stands."""
        if (bar := _open_bars().pop(self.loop, None)) is not None:
            bar.close()


def with_progress(
    name: str, loop: TracedLoop, total: Array, stride: Array, run: Callable[[TracedLoop], list[Array]]
) -> list[Array]:
    """`run(loop)` under a bar of `total` steps, which each iteration advances by `stride`.

    The loop that `run` gets has one more const and one more carry, both last.
    """
    # Nested loops may share a source line, so the number of bars inside tells them apart.
    inner = sum(
        isinstance(equation.params.get("function"), _Report) for equation in loop.body.all_equations()
    )
    identity = user_source(), inner

    def report(action: str, count: Array) -> None:
        always = full(True, (), dtypes.BOOL)
        callback(always, count, function=_Report(action, name, identity), results=(), pure=False)

    def counting(*args: Array) -> list[Array]:
        consts, (advance,), carry, (done,), rows = split_list(args, len(loop.consts), 1, len(loop.start), 1)
        report("move", done)
        carry, ys = split_list(evaluate(loop.body, consts + carry + rows), len(carry))
        return [*carry, done + advance, *ys]

    consts, carry, rows = split_list(loop.body.input_types, len(loop.consts), len(loop.start))
    body = stage(counting, [*consts, control.COUNTER, *carry, control.COUNTER, *rows])
    zero = full(0, (), dtypes.INT64)
    total = elementwise.maximum(total, zero)
    report("open", total)
    results = run(TracedLoop(body, [*loop.consts, stride], [*loop.start, zero]))
    report("close", total)
    return results[: len(carry)] + results[len(carry) + 1 :]
