"""Tracing a user's function, whose arguments and results are pytrees."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tracejit.api import float0
from tracejit.api.arguments import Function, flatten_with_float0
from tracejit.api.variables import load, store
from tracejit.runtime.settings import config
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library
from tracejit.trace.dtypes import Weakness
from tracejit.trace.errors import limits, located, unmask
from tracejit.trace.ir.program import Program, Var
from tracejit.trace.observation import observed, unobserved
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.tracing.concretization import run_pending_effects
from tracejit.trace.tracing.state import State, Variable
from tracejit.trace.tracing.tracer import Known, Trace, current_trace, is_tracer
from tracejit.trace.types import ArrayType
from tracejit.transforms.stabilize.matching import Rewrite, stabilize

Spec = tuple[ArrayType, Weakness]
"""A type, and whether the value is weak."""

checks: list[Callable[[Trace, Function, bool], None]] = []
"""Each gets a trace that has ended, its function, and whether that is jitted. `compat` adds JAX's."""


@dataclasses.dataclass
class Traced:
    program: Program
    """(captured values, `reads`, the leaves of the arguments) -> (the leaves of the result, `writes`)."""
    captured: list[Array]
    structure: PyTreeDef
    weak: list[Weakness]
    reusable: bool
    """Whether it holds outside the enclosing trace: it used none of its tracers or refs."""
    reads: list[Variable]
    """The variables that a repeated trace uses. In any other their values are captured."""
    writes: list[Variable]
    rewrites: tuple[Rewrite, ...] = ()
    """The stability rules that fired, in the functions that it calls too."""
    levels: int = 1
    """How deep transforms and control flow are nested in it, itself included."""
    length: int = 0
    """Its equations, with those of the jitted functions that it calls."""
    depends_on_origins: bool = False
    """Whether it holds only for scalar arguments of the same origins: Python's, NumPy's or Array."""
    parameters: dict[Variable, int] = dataclasses.field(default_factory=dict)
    """The refs that stood for those among the arguments, each with the number of the leaf with its value."""
    used: frozenset[Variable] = frozenset()
    """If there are any of those, the variables that it reached in another way."""
    float0_results: frozenset[int] = frozenset()
    """The numbers of the result's leaves that were float0 arrays."""

    @property
    def returned(self) -> PyTreeDef:
        """The structure that builds what the function returns."""
        return float0.restoring(self.structure, self.float0_results)

    @property
    def specs(self) -> list[Spec]:
        return list(zip(self.program.output_types, self.weak))

    def held_values(self) -> list[Array]:
        """The Program's operands that come before the arguments, as they are now."""
        return [*self.captured, *map(load, self.reads)]

    def targets(self, leaves: Sequence[Any]) -> list[Variable]:
        """The variables that a call sets, given the leaves of its arguments."""
        if not self.parameters:
            return self.writes
        passed = {parameter: leaves[n] for parameter, n in self.parameters.items()}
        targets, reached = [passed.get(x, x) for x in self.writes], [*passed.values(), *self.used]
        if len(set(reached)) < len(reached):
            for ref in (x for x in targets if reached.count(x) > 1):
                raise located(
                    ValueError,
                    f"a function sets a {ref.type} ref that it is given twice, or is given and captures, "
                    "so a write under one name would not be seen under the other. Give it the ref once.",
                )
        return targets

    def results(self, values: Iterable[Array], leaves: Sequence[Any] = ()) -> Any:
        """What the function returns, given the Program's outputs. This makes its writes, so call it once."""
        outputs, count = list(values), len(self.weak)
        for variable, value in zip(self.targets(leaves), outputs[count:], strict=True):
            store(variable, value)
        return pytree.unflatten(self.returned, with_weakness(outputs[:count], self.weak))

    def fits_variables(self) -> bool:
        """Whether the variables that it reads still have the types that it was traced for."""
        inputs = self.program.inputs[len(self.captured) :]
        return all(variable.type is x.type for variable, x in zip(self.reads, inputs))

    def writing(self, variables: Sequence[Variable]) -> Traced:
        """The same, but it sets exactly these variables, the additional ones to the values they have."""
        program, count = self.program, len(self.weak)
        if list(variables) == self.writes:
            return self
        outputs = dict(zip(self.writes, program.outputs[count:]))
        kept = {variable: Var(variable.type) for variable in variables if variable not in outputs}
        outputs.update(kept)
        program = Program(
            [*kept.values(), *program.inputs],
            program.equations,
            [*program.outputs[:count], *map(outputs.__getitem__, variables)],
        )
        captured = [*map(load, kept), *self.captured]
        return dataclasses.replace(self, program=program, captured=captured, writes=list(variables))


def with_weakness(values: Iterable[Array], weak: Iterable[Weakness]) -> list[Array]:
    return [x if x.weakness == flag else x.with_weak_type(flag) for x, flag in zip(values, weak, strict=True)]


def spec_of(x: Array) -> Spec:
    return x.type, x.weakness


@unobserved
@as_library
def trace_function(
    name: str,
    function: Function,
    specs: Sequence[Spec],
    describe: Callable[[int], str] | None = None,
    known: Sequence[Known | None] | None = None,
    *,
    writable: bool = False,
    repeated: bool = False,
    jitted: bool = False,
    immediate: bool = False,
    shielded: tuple[Trace, ...] = (),
    as_written: bool = False,
    captures_literals: bool = False,
) -> Traced:
    """Trace `function(*leaves)`. With `known` arguments, Python can branch on their values.

    The function may set outer variables if `writable`. A `repeated` Program holds for any values of them.
    A `jitted` one counts toward the enclosing trace's length at each call, and not here. `as_written`
    leaves out the stability rules. `Trace` explains `immediate` and `shielded`. With `captures_literals`,
    the Program holds for any values in the closure's arrays, even those that are filled with one number.
    """
    with Trace(name, transparent=known is not None, immediate=immediate) as trace:
        trace.shielded = shielded
        if captures_literals:
            trace.literal_scope = object()
        trace.derivatives = tuple(x for x in trace.derivatives if x not in shielded)
        if known and any(x and x.differentiated for x in known):
            trace.derivatives += (trace,)
        trace.depth += 1
        limits.require_nesting(name, trace.depth)
        state = trace.state = State(writable, repeated)
        trace.describe_input = describe or trace.describe_input
        inputs = [trace.add_input(*spec, known[n] if known else None) for n, spec in enumerate(specs)]
        advice = "Register its class as a pytree, or return only arrays."
        try:
            given = observed(function, *inputs)
            results, structure, zeros = flatten_with_float0(given, name, "the result", advice)
        except Exception as error:
            if trace.eager:  # what it printed before it failed is what the user needs to see
                run_pending_effects(trace)
            unmask(error)
            raise
        program, captured = trace.finish(results)
    for check in checks:
        check(trace, function, jitted)
    reads, writes = list(state.inputs), list(state.written)
    reusable = not (trace.saw_outer_value or any(map(is_tracer, captured)) or any(x.home for x in reads))
    # Unique Programs would share a hash, and fill the cache with entries that each look-up compares in turn.
    stabilized = inspect.unwrap(stabilize) if trace.is_unique else stabilize
    program, fired = stabilized(program) if config.stabilize and not as_written else (program, ())
    weak, rewrites = [x.weakness for x in results], tuple(dict.fromkeys([*trace.rewrites, *fired]))
    levels, length = trace.levels + 1, len(trace.equations) + trace.inlined
    traced = Traced(program, captured, structure, weak, reusable, reads, writes, rewrites, levels, length)
    traced.depends_on_origins, traced.float0_results = trace.depends_on_origins, zeros
    if state.parameters:
        traced.parameters = state.parameters
        traced.used = frozenset(x for x in state.values if x.home is not trace)
    note_call(traced, 0 if jitted else trace.inlined)
    return traced


def note_call(traced: Traced, inlined: int) -> None:
    """Tell the enclosing trace of a function that it calls, which may have been traced long before."""
    if (trace := current_trace.get()) is not None:
        trace.rewrites.extend(traced.rewrites)
        trace.depends_on_origins |= traced.depends_on_origins
        trace.levels = max(trace.levels, traced.levels)
        limits.require_nesting(trace.name, trace.depth + traced.levels)
        note_length(inlined)


def note_length(count: int) -> None:
    """Count, toward the enclosing trace's limit, equations that it holds inside its own."""
    if (trace := current_trace.get()) is not None and not trace.eager:
        trace.inlined += count
        if trace.inlined + len(trace.equations) > limits.MAX_LENGTH:
            raise limits.too_long(trace.name)
