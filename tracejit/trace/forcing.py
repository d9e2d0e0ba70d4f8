"""Computing a tracer's value in the middle of a trace, when Python asks for it."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np

from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.errors import (
    ConcretizationTypeError,
    TracerArrayConversionError,
    TracerBoolConversionError,
    located,
)
from tracejit.trace.program import CALLS_PYTHON, Atom, Equation, Literal, Var
from tracejit.trace.tracer import Trace, Tracer, current_trace, outside_trace

_ERRORS = {"bool()": TracerBoolConversionError, "numpy.asarray()": TracerArrayConversionError}
_ADVICE = {
    "bool()": "For a branch or a loop on a traced value, use where, lax.cond or lax.while_loop.",
    "numpy.asarray()": "Use tracejit.numpy instead of numpy on traced values.",
}


class _Abstract(Exception):
    """A value cannot be known yet. The message says what it depends on."""

    def __init__(self, cause: str, could_be_static: bool = False) -> None:
        super().__init__(cause)
        self.could_be_static = could_be_static


@dataclasses.dataclass
class _Value:
    array: Array
    differentiated: bool


class _Forcing:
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
            step = equations[self.indexed]
            self.definitions.update(dict.fromkeys(step.outputs, step))
            if step.effects and self.trace.eager:
                self._run_effect(step)
            else:
                self.indexed += 1

    def _run_effect(self, step: Equation) -> None:
        from tracejit.trace.effects import without_effects

        # It leaves the trace first, so that a function that catches its error can go on.
        del self.trace.equations[self.indexed]
        self._run(step, [self.value(x) for x in step.inputs])
        if any(self.values[x].differentiated for x in step.outputs):
            self.trace.equations[self.indexed : self.indexed] = without_effects(step)
        else:
            for x in step.outputs:
                self.trace.capture(x, self.values[x].array)

    def value(self, atom: Atom) -> _Value:
        if isinstance(atom, Literal):
            return _Value(Concrete(atom.to_numpy(), atom.type), False)
        pending = [atom]
        while pending:
            variable = pending[-1]
            if variable in self.values:
                pending.pop()
            elif variable not in self.definitions:
                self.values[variable] = self._input(variable)
            else:
                step = self.definitions[variable]
                if step.effects & CALLS_PYTHON:
                    raise _Abstract(f"the effect at {step.source.describe()}\ninside {self.trace.name}")
                missing = [x for x in step.inputs if isinstance(x, Var) and x not in self.values]
                pending += missing
                if not missing:
                    self._run(step, [self.value(x) for x in step.inputs])
        return self.values[atom]

    def _input(self, variable: Var) -> _Value:
        known = self.trace.known.get(variable)
        if known is None:
            if variable in self.trace.state.inputs.values():
                raise _Abstract(f"a shared variable that {self.trace.name} reads")
            described = self.trace.describe_input(self.trace.inputs.index(variable))
            raise _Abstract(f"{described} of {self.trace.name}", self.trace.name.startswith("jit("))
        outer = _resolve(known.value)
        return _Value(outer.array, outer.differentiated or known.differentiated)

    def _run(self, step: Equation, operands: list[_Value]) -> None:
        results = step.primitive.bind([x.array for x in operands], step.params)
        has_derivative = step.primitive.jvp is not None or step.primitive.multiple
        differentiated = has_derivative and any(x.differentiated for x in operands)
        for variable, result in zip(step.outputs, results):
            self.values[variable] = _Value(result, differentiated and result.dtype in dtypes.INEXACT)


def _state(trace: Trace) -> _Forcing:
    if trace.forcing is None:
        trace.forcing = _Forcing(trace)
    return trace.forcing


def _resolve(x: Array) -> _Value:
    if not isinstance(x, Tracer):
        return _Value(x, False)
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


def force(tracer: Tracer, purpose: str, drops_derivative: bool) -> np.ndarray:
    if isinstance(tracer.atom, Literal):
        return tracer.atom.to_numpy()
    traces = _enclosing(current_trace.get() or tracer.builder)
    try:
        run_pending_effects(current_trace.get() or tracer.builder)
        with outside_trace():
            value = _resolve(tracer)
    except _Abstract as cause:
        advice = _ADVICE.get(purpose, "Compute it from shapes and Python numbers instead.")
        if cause.could_be_static:
            advice += " Or mark the argument static, with static_argnums or static_argnames."
        raise located(
            _ERRORS.get(purpose, ConcretizationTypeError),
            f"{purpose} needs the value of a traced {tracer.type} array, but it depends on {cause}, "
            f"and is not known while tracing. {advice}",
        ) from None
    if drops_derivative and value.differentiated:
        raise located(
            _ERRORS.get(purpose, ConcretizationTypeError),
            f"{purpose} would drop the derivative of a {tracer.type} array that is being differentiated. "
            "Use tracejit.numpy instead of math or numpy, or lax.stop_gradient(x) if that is what you mean.",
        )
    for inner in itertools.takewhile(lambda trace: trace is not tracer.builder, traces):
        inner.saw_outer_value = True
    return value.array.to_numpy()
