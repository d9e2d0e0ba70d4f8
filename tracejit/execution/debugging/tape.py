"""Running a Program many times while its prints and callbacks happen once."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

import numpy as np

from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.runtime.host_functions import HostFunction
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.tracing.interpreter import run_reference
from tracejit.trace.types import ArrayType


class _Tape:
    def __init__(self) -> None:
        self.results: dict[_Taped, list[Sequence[np.ndarray]]] = collections.defaultdict(list)
        self.played: collections.Counter[_Taped] | None = None


_current: ContextVar[_Tape] = ContextVar("tracejit_tape")


@dataclasses.dataclass(frozen=True)
class _Taped(HostFunction):
    function: HostFunction
    types: tuple[ArrayType, ...]

    def __call__(self, *args: np.ndarray) -> Sequence[np.ndarray]:
        tape = _current.get()
        recorded = tape.results[self]
        if tape.played is None:
            recorded.append([np.array(x) for x in self.function(*args)])
            return recorded[-1]
        if not recorded:  # rounding led this run into a branch that the real one did not take
            return [np.zeros(type.shape, type.dtype) for type in self.types]
        tape.played[self] += 1
        return recorded[(tape.played[self] - 1) % len(recorded)]


def taped(program: Program) -> Program:
    """The Program, with each impure callback recorded on its first run and played back on later ones."""

    def changed(equation: Equation) -> Equation:
        params = map_programs(equation, taped)
        if equation.primitive is callback and equation.effects and not isinstance(params["function"], Raiser):
            params["function"] = _Taped(params["function"], params["results"])
        return equation.replace(params=params)

    return Program(program.inputs, map(changed, program.equations), program.outputs)


@contextlib.contextmanager
def recording() -> Iterator[None]:
    token = _current.set(_Tape())
    try:
        yield
    finally:
        _current.reset(token)


def retyped(arrays: Sequence[np.ndarray], types: Sequence[ArrayType]) -> list[np.ndarray]:
    """Below `simplify`, a complex number is a pair of reals in the same bytes."""
    return [
        x if x.dtype == type.dtype else np.ascontiguousarray(x).view(type.dtype).reshape(type.shape)
        for x, type in zip(arrays, types, strict=True)
    ]


def interpreted(program: Program, args: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Run a Program on NumPy, with the tape played from its start. It may be inside another such run."""
    tape = _current.get()
    outer, tape.played = tape.played, collections.Counter()
    try:
        return run_reference(program, retyped(args, program.input_types))
    finally:
        tape.played = outer
