"""A loop's body after tracing, and the ways to run it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from tracejit.primitives import views
from tracejit.primitives.higher_order import control
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import split_list
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import evaluate


@dataclasses.dataclass(frozen=True)
class TracedLoop:
    body: Program
    """(consts, carries, a row of each x) -> (carries, ys)."""
    consts: list[Array]
    start: list[Array]

    def repeat_while(self, test: Program) -> list[Array]:
        """The last carries. `test` takes what the body takes."""
        return control.while_loop(
            *self.consts, *self.start, test=test, body=self.body, consts=len(self.consts)
        )

    def scan(self, rows: Sequence[Array], length: int, reverse: bool, copies: int = 1) -> list[Array]:
        """The last carries and the stacked ys, with the body unrolled `copies` times."""
        if copies > 1:
            unrolled = TracedLoop(self._repeated(copies, reverse), self.consts, self.start)
            return self.in_groups(rows, length, reverse, copies, unrolled.scan)
        counts = {"consts": len(self.consts), "carries": len(self.start), "length": length}
        return control.scan(*self.consts, *self.start, *rows, body=self.body, reverse=reverse, **counts)

    def in_groups(
        self, rows: Sequence[Array], length: int, reverse: bool, copies: int, run: Callable[..., list[Array]]
    ) -> list[Array]:
        """Like `scan`. `run(rows, length, reverse)` scans the whole groups of `copies` steps."""
        groups, left = divmod(length, copies)
        whole = slice(left, None) if reverse else slice(length - left)
        grouped = [views.reshape(x[whole], shape=(groups, copies, *x.shape[1:])) for x in rows]
        carry, ys = split_list(run(grouped, groups, reverse), len(self.start))
        ys = [views.reshape(y, shape=(length - left, *y.shape[2:])) for y in ys]
        if left:
            rest = [x[:left] if reverse else x[length - left :] for x in rows]
            carry, more = split_list(
                TracedLoop(self.body, self.consts, carry).scan(rest, left, reverse), len(carry)
            )
            ys = [views.concatenate(*(pair[::-1] if reverse else pair), axis=0) for pair in zip(ys, more)]
        return carry + ys

    def _repeated(self, copies: int, reverse: bool) -> Program:
        """A body that takes `copies` steps, on that many rows."""

        def run(*args: Array) -> list[Array]:
            consts, carry, rows = split_list(list(args), len(self.consts), len(self.start))
            ys = {}
            for n in reversed(range(copies)) if reverse else range(copies):
                carry, ys[n] = split_list(
                    evaluate(self.body, consts + carry + [x[n] for x in rows]), len(carry)
                )
            columns = zip(*(ys[n] for n in range(copies)))
            return carry + [views.concatenate(*(y[None] for y in column), axis=0) for column in columns]

        return self._on_groups(run, copies)

    def nested(self, steps: int, reverse: bool, copies: int) -> TracedLoop:
        """A loop whose body is a scan of this many steps."""

        def run(*args: Array) -> list[Array]:
            consts, carry, rows = split_list(list(args), len(self.consts), len(self.start))
            return TracedLoop(self.body, consts, carry).scan(rows, steps, reverse, copies)

        return TracedLoop(self._on_groups(run, steps), self.consts, self.start)

    def _on_groups(self, run: Callable[..., list[Array]], steps: int) -> Program:
        fixed, row_types = split_list(self.body.input_types, len(self.consts) + len(self.start))
        return stage(run, fixed + [type.stacked(steps) for type in row_types])
