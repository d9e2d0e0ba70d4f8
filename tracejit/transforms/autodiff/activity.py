"""Activity analysis in the middle of a trace: which values will have a tangent when it is differentiated."""

from __future__ import annotations

import dataclasses

from tracejit.trace.array import Array
from tracejit.trace.contract import zero_tangent
from tracejit.trace.ir.program import Atom, Equation, Program, Var
from tracejit.trace.lists import Flags, keep_where
from tracejit.trace.tracing.tracer import Trace, Tracer, outside_trace
from tracejit.transforms.autodiff.jvp import is_float, jvp_program


@dataclasses.dataclass
class _Activity:
    """What is known of one trace's variables, for one derivative."""

    active: set[Atom] = dataclasses.field(default_factory=set)
    known: int = 0
    equations: set[Equation] = dataclasses.field(default_factory=set)


def has_tangent(x: Array, derivative: Trace) -> bool:
    """Whether `x` has a tangent that is not a symbolic zero, for one of its trace's `derivatives`."""
    if not isinstance(x, Tracer) or derivative not in (trace := x.builder).derivatives or not is_float(x):
        return False
    trace.activity = trace.activity or {}
    state = trace.activity.setdefault(derivative, _Activity())
    for variable, known in list(trace.known.items())[state.known :]:
        if known.differentiated if trace is derivative else has_tangent(known.value, derivative):
            state.active.add(variable)
    state.known = len(trace.known)
    for equation in _unseen(trace, state):
        flags = tuple(operand in state.active for operand in equation.inputs)
        if any(flags):
            state.active.update(keep_where(equation.outputs, _active_results(equation, flags)))
    return x.atom in state.active


def _unseen(trace: Trace, state: _Activity) -> list[Equation]:
    """The equations since the last question. Their numbers change when an eager trace runs its effects."""
    fresh = []
    for equation in reversed(trace.equations):
        if equation in state.equations:
            break
        fresh.append(equation)
    state.equations.update(fresh)
    return fresh[::-1]


def _active_results(equation: Equation, flags: Flags) -> Flags:
    primitive, floats = equation.primitive, tuple(is_float(y.type) for y in equation.outputs)
    if primitive.jvp is zero_tangent:
        return (False,) * len(floats)
    if primitive.jvp:
        return floats
    inputs = [Var(x.type) for x in equation.inputs]
    try:
        with outside_trace():
            return jvp_program(Program(inputs, [equation.replace(inputs)], equation.outputs), flags)[1]
    except Exception:  # the derivative itself raises this, if it needs the equation
        return floats
