"""Calling compiled code that reads and sets variables. A call sets all its variables or none."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tracejit.api.tracing import Traced
from tracejit.execution import dispatch
from tracejit.execution.backends.interface import Backend, Invoke
from tracejit.execution.in_place import calls_back, checks_alone, safe_to_overwrite
from tracejit.runtime.native.llvm_jit import compile_lock
from tracejit.runtime.process.forks import uninterrupted
from tracejit.runtime.process.interrupts import deferring_interrupts
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import is_plain
from tracejit.trace.errors import located
from tracejit.trace.tracing.state import Variable


def _variable_inputs(traced: Traced) -> dict[Variable, int]:
    """The input that holds each variable's value."""
    first, arguments = len(traced.captured), len(traced.captured) + len(traced.reads)
    reads = {variable: first + n for n, variable in enumerate(traced.reads)}
    return reads | {ref: arguments + n for ref, n in traced.parameters.items()}


def overwritten_inputs(traced: Traced) -> tuple[int, ...]:
    """The inputs that hold the variables which a call updates in place."""
    return safe_to_overwrite(traced.program, sorted(map(_variable_inputs(traced).__getitem__, traced.writes)))


class _Stateful:
    """Like `invoke`, it takes the captured values and the arguments, and gives the function's results."""

    def __init__(self, traced: Traced, operands: Sequence[Any], donated: Sequence[int]) -> None:
        self.traced, self.donated, self.overwritten = traced, donated, overwritten_inputs(traced)
        self.first, inputs = len(traced.captured), _variable_inputs(traced)
        self.written = list(map(inputs.__getitem__, traced.writes))
        places = set(inputs.values())
        self.only_read = sorted(places - set(self.written))
        given: list[Any] = [*operands[: self.first], *traced.reads, *operands[self.first :]]
        self.weak = [n not in places and x.weakness for n, x in enumerate(given)]
        self.calls_back = calls_back(traced.program)
        self.in_lock_order = sorted(traced.reads, key=id)
        self.bound: dict[bool, tuple[Invoke | None, Invoke]] = {}
        """By whether the operands are plain, which a write can change: the checks, and the call."""

    def _bind(self, plain: bool, home: Backend | None = None) -> tuple[Invoke | None, Invoke]:
        program, checks = self.traced.program, None
        if self.overwritten and program.effects:
            checks = dispatch.bind(checks_alone(program), plain, self.weak, [], home=home)
        weak = self.traced.weak + [False] * len(self.written)
        return checks, dispatch.bind(program, plain, self.weak, weak, self.donated, self.overwritten, home)

    def __call__(self, *args: Any) -> tuple[Array, ...] | None:
        traced, leaves, variables = self.traced, args[self.first :], self.in_lock_order
        operands, targets = [*args[: self.first], *traced.reads, *leaves], traced.targets(leaves)
        if traced.parameters:
            variables = sorted([*variables, *(leaves[n] for n in traced.parameters.values())], key=id)
        locked = []
        try:
            for variable in variables:
                variable.lock.acquire()
                locked.append(variable)
            for n in self.written:
                operands[n].require_usable(traced=False)
                operands[n] = operands[n].held
            for n in self.only_read:  # calls that only read a variable may overlap
                variable, operands[n] = operands[n], operands[n].snapshot()
                locked.remove(variable)
                variable.lock.release()
            return self._run(operands, targets)
        finally:
            for variable in locked:
                variable.lock.release()

    def _run(self, operands: list[Any], targets: Sequence[Variable]) -> tuple[Array, ...] | None:
        plain = is_plain(operands)
        if plain not in self.bound:
            with compile_lock:
                self.bound[plain] = self._bind(plain)
        checks, invoke = self.bound[plain]
        if self.calls_back:
            return self._store(_refusing_lost_writes(invoke, operands, targets), targets)
        if not self.overwritten:
            return self._store(invoke(*operands), targets)
        if checks is not None and checks(*operands) is None:
            return None
        with deferring_interrupts():
            return uninterrupted(lambda: self._store(invoke(*operands), targets))

    def _store(self, results: Any, targets: Sequence[Variable]) -> tuple[Array, ...] | None:
        if results is None:
            return None
        count = len(self.traced.weak)
        # No bytecode runs between these assignments, so Ctrl-C cannot come between them.
        list(map(setattr, targets, itertools.repeat("held"), results[count:]))
        return results[:count]


def _refusing_lost_writes(invoke: Invoke, operands: list[Any], targets: Sequence[Variable]) -> Any:
    """Other threads wait for the variables' locks, so only a callback can have set one meanwhile."""
    before = [variable.held for variable in targets]
    results = invoke(*operands)
    for variable, old in zip(targets, before):
        if getattr(variable, "held", None) is not old:
            raise located(
                RuntimeError,
                f"a callback set a {variable.noun} that the jitted function around it also sets, "
                "so one write would be lost. Return the value through io_callback, and set it outside.",
            )
    return results


def bind(
    traced: Traced, operands: Sequence[Any], donated: Sequence[int], home: Backend | None = None
) -> Invoke:
    """The compiled function of captured values and arguments like these. It returns None for any others.

    With a `home`, all compiling is done now, and it is for that device alone.
    """
    if traced.reads or traced.parameters:
        call = _Stateful(traced, operands, donated)
        if home is not None:
            plain = is_plain([*operands, *(variable.snapshot() for variable in traced.reads)])
            call.bound = {plain: call._bind(plain, home), not plain: (None, lambda *operands: None)}
        return call
    weak = [x.weakness for x in operands]
    return dispatch.bind(traced.program, is_plain(operands), weak, traced.weak, donated, home=home)
