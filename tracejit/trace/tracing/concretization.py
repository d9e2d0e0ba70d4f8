"""Computing a tracer's value in the middle of a trace, when Python asks for it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import sys
from types import FrameType

import numpy as np

from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.contract import zero_tangent
from tracejit.trace.errors import (
    ConcretizationTypeError,
    TracerArrayConversionError,
    TracerBoolConversionError,
    located,
)
from tracejit.trace.errors.blame import ArgumentName
from tracejit.trace.errors.source_lines import PACKAGE_FILES
from tracejit.trace.ir.effects import without_effects
from tracejit.trace.ir.program import CALLS_PYTHON, Atom, Equation, Literal, Var
from tracejit.trace.observation import tell
from tracejit.trace.tracing.tracer import Trace, Tracer, current_trace, outside_trace

_ERRORS = {"bool()": TracerBoolConversionError, "numpy.asarray()": TracerArrayConversionError}
_ADVICE = {
    "bool()": "For a branch or a loop on a traced value, use where, lax.cond or lax.while_loop.",
    "numpy.asarray()": (
        "Use tracejit.numpy instead of numpy on traced values. To plot or log one, return it, or pass it to "
        "debug.callback."
    ),
}


class _Abstract(Exception):
    """A value cannot be known yet. The message says what it depends on."""

    def __init__(self, cause: str, static_advice: str = "") -> None:
        super().__init__(cause)
        self.static_advice = static_advice


@dataclasses.dataclass
class _Value:
    array: Array
    differentiated: frozenset[Trace] = frozenset()
    """The traces whose derivatives pass through it."""


class _Concretizer:
    """What is known of one trace's variables. Each equation is indexed once and run at most once."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.values: dict[Var, _Value] = {}
        self.definitions: dict[Var, Equation] = {}
        self.indexed = 0

    def catch_up(self) -> None:
        """Index the new equations. An eager trace also runs their effects, in order."""
        equations = self.trace.equations
        while self.indexed < len(equations):
            equation = equations[self.indexed]
            self.definitions.update(dict.fromkeys(equation.outputs, equation))
            if equation.effects and self.trace.eager:
                self._run_effect(equation)
            else:
                self.indexed += 1

    def can_catch_up(self) -> bool:
        """Whether the pending effects can run now, and leave the trace what its derivative needs."""
        try:
            for equation in self.trace.equations[self.indexed :]:
                if equation.effects and any(equation.programs()):
                    without_effects(equation)
        except TypeError:  # an io_callback's result, inside a jitted call, a loop or a branch
            return False
        return True

    def index_only(self) -> None:
        for equation in self.trace.equations[self.indexed :]:
            self.definitions.update(dict.fromkeys(equation.outputs, equation))

    def _run_effect(self, equation: Equation) -> None:
        # It leaves the trace first, so that a function that catches its error can go on.
        del self.trace.equations[self.indexed]
        self._run(equation, [self.value(x) for x in equation.inputs])
        if any(self.values[x].differentiated for x in equation.outputs):
            self.trace.equations[self.indexed : self.indexed] = without_effects(equation)
        else:
            for x in equation.outputs:
                self.trace.capture(x, self.values[x].array)

    def value(self, atom: Atom) -> _Value:
        if isinstance(atom, Literal):
            return _Value(Concrete(atom.to_numpy(), atom.type))
        pending = [atom]
        while pending:
            variable = pending[-1]
            if variable in self.values:
                pending.pop()
            elif variable not in self.definitions:
                self.values[variable] = self._input(variable)
            else:
                equation = self.definitions[variable]
                if equation.effects & CALLS_PYTHON:
                    raise _Abstract(f"the effect at {equation.source.describe()}\ninside {self.trace.name}")
                missing = [x for x in equation.inputs if isinstance(x, Var) and x not in self.values]
                pending += missing
                if not missing:
                    self._run(equation, [self.value(x) for x in equation.inputs])
        return self.values[atom]

    def _input(self, variable: Var) -> _Value:
        known = self.trace.known.get(variable)
        if known is None:
            if variable in self.trace.state.inputs.values():
                raise _Abstract(f"a ref or a shared variable that {self.trace.name} reads")
            described = self.trace.describe_input(self.trace.inputs.index(variable))
            is_jitted = isinstance(described, ArgumentName) and self.trace.name.startswith("jit(")
            advice = described.static_advice if is_jitted and not variable.type.shape else ""  # type: ignore[attr-defined]
            raise _Abstract(f"{described} of {self.trace.name}", advice)
        outer = _resolve(known.value)
        traces = outer.differentiated
        if self.trace.shielded and variable in self.trace.inputs:
            traces = traces.difference(self.trace.shielded)
        return _Value(outer.array, traces | {self.trace} if known.differentiated else traces)

    def _run(self, equation: Equation, operands: list[_Value]) -> None:
        results = equation.primitive.bind([x.array for x in operands], equation.params)
        sources = () if equation.primitive.jvp is zero_tangent else operands
        traces = frozenset[Trace]().union(*(x.differentiated for x in sources))
        for variable, y in zip(equation.outputs, results):
            self.values[variable] = _Value(y, traces) if y.dtype in dtypes.INEXACT else _Value(y)


def _state(trace: Trace) -> _Concretizer:
    if trace.concretizer is None:
        trace.concretizer = _Concretizer(trace)
    return trace.concretizer


def _resolve(x: Array) -> _Value:
    if not isinstance(x, Tracer):
        tell("depend_on_values", x)
        return _Value(x)
    if isinstance(x.atom, Var) and not x.builder.active:
        raise x.leak_error()
    return _state(x.builder).value(x.atom)


def _enclosing(trace: Trace | None) -> list[Trace]:
    """A trace and those around it, innermost first."""
    traces = []
    while trace is not None and trace.active:
        traces.append(trace)
        trace = trace.parent
    return traces


def run_pending_effects(innermost: Trace) -> None:
    """Run what the eager ones among this trace and those around it have put off, in program order."""
    with outside_trace():
        for trace in reversed(_enclosing(innermost)):
            _state(trace).catch_up()


def _foreign_advice() -> str:
    """For SciPy's sparse matrices, whose operators convert the other operand, if one is what asks."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE_FILES):
        frame = frame.f_back
    if frame is None or not str(frame.f_globals.get("__name__")).startswith("scipy.sparse."):
        return ""
    return "SciPy's sparse matrices take no traced values. Convert one with tracejit.sparse.CSR.from_scipy."


def concretize(tracer: Tracer, purpose: str, drops_derivative: bool) -> np.ndarray:
    if isinstance(tracer.atom, Literal):
        return tracer.atom.to_numpy()
    traces = _enclosing(current_trace.get() or tracer.builder)
    try:
        run_pending_effects(current_trace.get() or tracer.builder)
        with outside_trace():
            value = _resolve(tracer)
    except _Abstract as cause:
        advice = _foreign_advice() or _ADVICE.get(
            purpose, "Compute it from shapes and Python numbers instead."
        )
        if cause.static_advice:
            advice += f" Or pass a Python number, and {cause.static_advice}"
        raise located(
            _ERRORS.get(purpose, ConcretizationTypeError),
            f"{purpose} needs the value of a traced {tracer.type} array, but it depends on {cause}, "
            f"and is not known while tracing. {advice}",
        ) from None
    if drops_derivative and value.differentiated:
        advice = _foreign_advice() or (
            "Use tracejit.numpy instead of math or numpy. To plot or log the value, or to treat it as a "
            "constant, pass lax.stop_gradient(x)."
        )
        raise located(
            _ERRORS.get(purpose, ConcretizationTypeError),
            f"{purpose} would drop the derivative of a {tracer.type} array that is being differentiated. "
            f"{advice}",
        )
    for inner in itertools.takewhile(lambda trace: trace is not tracer.builder, traces):
        inner.saw_outer_value = True
    return value.array.to_numpy()


def peek(tracer: Tracer) -> Concrete | None:
    """The value of an eager trace's tracer, to show. None if it cannot be had without changing a result."""
    trace = current_trace.get()
    traces = _enclosing(trace)
    if trace is None or not tracer.builder.eager or tracer.builder not in traces:
        return None
    with contextlib.suppress(_Abstract):
        if all(_state(outer).can_catch_up() for outer in traces if outer.eager):
            run_pending_effects(trace)
        else:
            for outer in traces:
                _state(outer).index_only()
        with outside_trace():
            return Concrete(_resolve(tracer).array.to_numpy(), tracer.type, tracer.weakness)
    return None
