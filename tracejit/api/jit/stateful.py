"""Calling compiled code that reads and sets shared variables. A call sets all its variables or none."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tracejit.api.tracing import Traced
from tracejit.execution import dispatch
from tracejit.execution.backends.interface import Invoke
from tracejit.execution.in_place import calls_back, checks_alone, safe_to_overwrite
from tracejit.runtime.native.llvm_jit import compile_lock
from tracejit.runtime.process.forks import uninterrupted
from tracejit.runtime.process.interrupts import deferring_interrupts
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import is_plain
from tracejit.trace.errors import located


def overwritten_inputs(traced: Traced) -> tuple[int, ...]:
    """The inputs that hold the variables which a call updates in place."""
    first, written = len(traced.captured), set(traced.writes)
    candidates = [first + n for n, variable in enumerate(traced.reads) if variable in written]
    return safe_to_overwrite(traced.program, candidates)


class _Stateful:
    """Like `invoke`, it takes the captured values and the arguments, and gives the function's results."""

    def __init__(self, traced: Traced, operands: Sequence[Array], donated: Sequence[int]) -> None:
        self.traced, self.donated, self.overwritten = traced, donated, overwritten_inputs(traced)
        self.first, self.written = len(traced.captured), set(traced.writes)
        self.weak = [x.weakness for x in operands]
        self.weak[self.first : self.first] = [False] * len(traced.reads)
        self.calls_back = calls_back(traced.program)
        self.in_lock_order = sorted(traced.reads, key=id)
        self.bound: dict[bool, tuple[Invoke | None, Invoke]] = {}
        """By whether the operands are plain, which `set_value` can change: the checks, and the call."""

    def _bind(self, plain: bool) -> tuple[Invoke | None, Invoke]:
        program, checks = self.traced.program, None
        if self.overwritten and program.effects:
            checks = dispatch.bind(checks_alone(program), plain, self.weak, [])
        weak = self.traced.weak + [False] * len(self.written)
        return checks, dispatch.bind(program, plain, self.weak, weak, self.donated, self.overwritten)

    def __call__(self, *args: Any) -> tuple[Array, ...] | None:
        locked = []
        try:
            for variable in self.in_lock_order:
                variable.lock.acquire()
                locked.append(variable)
            values = [x.held if x in self.written else x.snapshot() for x in self.traced.reads]
            if len(locked) > len(self.written):  # calls that only read a variable may overlap
                only_read = [x for x in locked if x not in self.written]
                locked = [x for x in locked if x in self.written]
                for variable in only_read:
                    variable.lock.release()
            return self._run([*args[: self.first], *values, *args[self.first :]])
        finally:
            for variable in locked:
                variable.lock.release()

    def _run(self, operands: list[Any]) -> tuple[Array, ...] | None:
        plain = is_plain(operands)
        if plain not in self.bound:
            with compile_lock:
                self.bound[plain] = self._bind(plain)
        checks, invoke = self.bound[plain]
        if self.calls_back:
            return self._store(self._refusing_lost_writes(invoke, operands))
        if not self.overwritten:
            return self._store(invoke(*operands))
        if checks is not None and checks(*operands) is None:
            return None
        with deferring_interrupts():
            return uninterrupted(lambda: self._store(invoke(*operands)))

    def _refusing_lost_writes(self, invoke: Invoke, operands: list[Any]) -> Any:
        """Other threads wait for the variables' locks, so only a callback can have set one meanwhile."""
        before = [variable.held for variable in self.traced.writes]
        results = invoke(*operands)
        if any(variable.held is not x for variable, x in zip(self.traced.writes, before)):
            raise located(
                RuntimeError,
                "set_value: a callback set a shared variable that the jitted function around it also sets, "
                "so one write would be lost. Return the value through io_callback, and set it outside.",
            )
        return results

    def _store(self, results: Any) -> tuple[Array, ...] | None:
        if results is None:
            return None
        count = len(self.traced.weak)
        # No bytecode runs between these assignments, so Ctrl-C cannot come between them.
        list(map(setattr, self.traced.writes, itertools.repeat("held"), results[count:]))
        return results[:count]


def bind(traced: Traced, operands: Sequence[Array], donated: Sequence[int]) -> Invoke:
    """The compiled function of captured values and arguments like these. It returns None for any others."""
    if traced.reads:
        return _Stateful(traced, operands, donated)
    weak = [x.weakness for x in operands]
    return dispatch.bind(traced.program, is_plain(operands), weak, traced.weak, donated)
