"""Tracing a user's function, whose arguments and results are pytrees."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from tracejit.api.shared import Shared
from tracejit.runtime.settings import config
from tracejit.trace import limits, pytree
from tracejit.trace.array import Array
from tracejit.trace.boundary import entrance
from tracejit.trace.conversion import is_foreign, scalar_type, to_input
from tracejit.trace.errors import located
from tracejit.trace.forcing import run_pending_effects
from tracejit.trace.interpreter import evaluate
from tracejit.trace.program import Program, Var
from tracejit.trace.pytree import PyTreeDef
from tracejit.trace.refusals import blame
from tracejit.trace.state import State
from tracejit.trace.tracer import Known, Trace, Tracer, current_trace, is_tracer, stage
from tracejit.trace.types import ArrayType
from tracejit.transforms.stabilize import Rewrite, stabilize

Function = Callable[..., Any]
Wrapper = TypeVar("Wrapper", bound=Function)
Spec = tuple[ArrayType, bool]
"""A type, and whether the value is weak."""


@dataclasses.dataclass
class Traced:
    program: Program
    """(captured values, `reads`, the leaves of the arguments) -> (the leaves of the result, `writes`)."""
    captured: list[Array]
    structure: PyTreeDef
    weak: list[bool]
    reusable: bool
    """Whether it holds outside the enclosing trace: it neither captured nor forced one of its tracers."""
    reads: list[Shared]
    """The shared variables that a repeated trace uses. In any other their values are captured."""
    writes: list[Shared]
    rewrites: tuple[Rewrite, ...] = ()
    """The stability rules that fired, in the functions that it calls too."""
    levels: int = 1
    """How deep transforms and control flow are nested in it, itself included."""
    length: int = 0
    """Its equations, with those of the jitted functions that it calls."""

    @property
    def specs(self) -> list[Spec]:
        return list(zip(self.program.output_types, self.weak))

    def results(self, values: Iterable[Array]) -> Any:
        """What the function returns, given the Program's outputs. This makes its writes, so call it once."""
        outputs, count = list(values), len(self.weak)
        for variable, value in zip(self.writes, outputs[count:], strict=True):
            variable.set_value(value.with_weak_type(False))
        return pytree.unflatten(self.structure, with_weakness(outputs[:count], self.weak))

    def fits_variables(self) -> bool:
        """Whether the variables that it reads still have the types that it was traced for."""
        inputs = self.program.inputs[len(self.captured) :]
        return all(variable.type is x.type for variable, x in zip(self.reads, inputs))

    def writing(self, variables: Sequence[Shared]) -> Traced:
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
        captured = [variable.get_value() for variable in kept] + self.captured
        return dataclasses.replace(self, program=program, captured=captured, writes=list(variables))


def with_weakness(values: Iterable[Array], weak: Iterable[bool]) -> list[Array]:
    return [
        x if x.weak_type == flag else x.with_weak_type(flag) for x, flag in zip(values, weak, strict=True)
    ]


def spec_of(x: Array) -> Spec:
    return x.type, x.weak_type


def name_of(function: Function) -> str:
    return getattr(function, "__name__", None) or name_of(getattr(function, "func", type(function)))


def is_array_like(x: Any) -> bool:
    return isinstance(x, Array | np.ndarray) or scalar_type(x) is not None


def as_arrays(
    leaves: Sequence[Any],
    operation: str,
    describe: Callable[[int], str],
    advice: str = "",
    *,
    borrow: bool = False,
) -> list[Array]:
    """The leaves as Arrays. `describe(number)` names a leaf that is not one."""
    arrays = []
    for number, leaf in enumerate(leaves):
        if not is_array_like(leaf):
            problem = f"{describe(number)} is a {type(leaf).__name__}, but must be an array or a number."
            advice = "Wrap it in tracejit.numpy.asarray." if is_foreign(leaf) else advice
            raise located(TypeError, f"{operation}: {problem} {advice}".rstrip())
        try:
            arrays.append(to_input(leaf, operation, borrow=borrow))
        except TypeError as error:
            blame(error, describe(number))
            raise
    return arrays


def flatten_arrays(tree: Any, operation: str, name: str, advice: str = "") -> tuple[list[Array], PyTreeDef]:
    leaves, structure = pytree.flatten(tree)
    pytree.require_shallow(structure, operation)
    return as_arrays(leaves, operation, lambda n: name + pytree.leaf_paths(structure)[n], advice), structure


def trace_function(
    name: str,
    function: Function,
    specs: Sequence[Spec],
    describe: Callable[[int], str] | None = None,
    known: Sequence[Known] | None = None,
    *,
    writable: bool = False,
    repeated: bool = False,
    jitted: bool = False,
) -> Traced:
    """Trace `function(*leaves)`. With `known` arguments, Python can branch on their values.

    The function may set shared variables if `writable`. A `repeated` Program holds for any values of them.
    A `jitted` one counts toward the enclosing trace's length at each call, and not here.
    """
    with Trace(name, transparent=known is not None) as trace:
        trace.depth += 1
        limits.require_nesting(name, trace.depth)
        state = trace.state = State(writable, repeated)
        trace.describe_input = describe or trace.describe_input
        inputs = [trace.add_input(*spec, known[n] if known else None) for n, spec in enumerate(specs)]
        advice = "Register its class as a pytree, or return only arrays."
        try:
            results, structure = flatten_arrays(function(*inputs), name, "the result", advice)
        except Exception:
            if trace.eager:  # what it printed before it failed is what the user needs to see
                run_pending_effects(trace)
            raise
        program, captured = trace.finish(results)
    reusable = not trace.saw_outer_value and not any(map(is_tracer, captured))
    reads, writes = (cast(list[Shared], list(variables)) for variables in (state.inputs, state.written))
    program, fired = stabilize(program) if config.stabilize else (program, ())
    weak, rewrites = [x.weak_type for x in results], tuple(dict.fromkeys([*trace.rewrites, *fired]))
    levels, length = trace.levels + 1, len(trace.equations) + trace.inlined
    traced = Traced(program, captured, structure, weak, reusable, reads, writes, rewrites, levels, length)
    note_call(traced, 0 if jitted else trace.inlined)
    return traced


def note_call(traced: Traced, inlined: int) -> None:
    """Tell the enclosing trace of a function that it calls, which may have been traced long before."""
    if (trace := current_trace.get()) is not None:
        trace.rewrites.extend(traced.rewrites)
        trace.levels = max(trace.levels, traced.levels)
        limits.require_nesting(trace.name, trace.depth + traced.levels)
        if not trace.eager:
            trace.inlined += inlined
            if trace.inlined + len(trace.equations) > limits.MAX_LENGTH:
                raise limits.too_long(trace.name)


def describe_argument(function: Function, structure: PyTreeDef, number: int) -> str:
    """Name a leaf of `(args, kwargs)` as the function's author would."""
    group, key, *rest = structure.accessors()[number]
    name = key.entry
    if group.entry == 0:
        positional = positional_names(function)
        name = positional[key.entry] if key.entry < len(positional) else f"args[{key.entry}]"
    return "the argument " + functools.reduce(lambda code, entry: entry.codify(code), rest, name)


def positional_names(function: Function) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def argument_numbers(numbers: Any, operation: str, option: str) -> tuple[int, ...]:
    try:
        given = () if numbers is None else numbers if isinstance(numbers, Iterable) else (numbers,)
        return tuple(map(operator.index, given))
    except TypeError:
        raise located(
            TypeError, f"{operation}: {option} must be an int or ints, but got {numbers!r}."
        ) from None


def as_count(value: Any, operation: str, option: str) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        if is_tracer(value):
            raise
        count = -1
    if count < 0:
        raise located(ValueError, f"{operation}: {option} must be an integer, 0 or more, but got {value!r}.")
    return count


def require_function(function: Any, operation: str) -> None:
    if not callable(function):
        raise located(TypeError, f"{operation}: expected a function, but got {type(function).__name__}.")


def wraps(function: Function, operation: str, guarded: bool = True) -> Callable[[Wrapper], Wrapper]:
    """Give a transformed function the name, docstring and signature of the original, and an entrance."""
    require_function(function, operation)
    rename = functools.wraps(function, updated=())

    return lambda made: rename(transformed(rename(made)) if guarded else made)  # type: ignore[return-value]


def transformed(function: Wrapper) -> Wrapper:
    """The entrance of a function that a transform made, which is more than one operation."""
    function.is_transformed = True  # type: ignore[attr-defined]
    return entrance(function)


def capture_key(x: Array) -> Any:
    return (x.builder, x.atom) if isinstance(x, Tracer) else id(x)


def _distinct_captures(traced: Traced) -> Traced:
    """A value can be there twice: from a closure, and as what a shared variable holds."""
    keys = list(map(capture_key, traced.captured))
    distinct = dict(zip(keys, traced.captured))
    if len(distinct) == len(keys):
        return traced

    def run(*args: Array) -> list[Array]:
        given = dict(zip(distinct, args))
        return evaluate(traced.program, [*map(given.__getitem__, keys), *args[len(distinct) :]])

    types = [x.type for x in distinct.values()] + traced.program.input_types[len(keys) :]
    return dataclasses.replace(traced, program=stage(run, types), captured=list(distinct.values()))


def share_captures(traces: Sequence[Traced]) -> tuple[list[Array], list[Program]]:
    """Everything that these traces captured, and their Programs rewritten to take all of it."""
    captured = {capture_key(x): x for traced in traces for x in traced.captured}
    programs = []
    for traced in map(_distinct_captures, traces):
        program, own = traced.program, dict(zip(map(capture_key, traced.captured), traced.program.inputs))
        inputs = [own.get(key) or Var(x.type) for key, x in captured.items()]
        programs.append(
            Program([*inputs, *program.inputs[len(traced.captured) :]], program.equations, program.outputs)
        )
    return list(captured.values()), programs
