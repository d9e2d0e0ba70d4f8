"""`cond` and `switch`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from tracejit.api import float0
from tracejit.api.arguments import Function, is_array_like
from tracejit.api.captures import share_captures
from tracejit.api.tracing import Spec, trace_function
from tracejit.control_flow.promotion import common_specs, control_scalar, converted_to
from tracejit.primitives import elementwise
from tracejit.primitives.higher_order import control
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.dtypes import Weakness
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import split_list
from tracejit.trace.observation import unobserved
from tracejit.trace.pytrees import pytree
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import evaluate


def _promoting(name: str, program: Program, weak: Sequence[Weakness], specs: Sequence[Spec]) -> Program:
    """A branch's Program, with its results converted to the types that all branches share."""

    def run(*args: Array) -> list[Array]:
        results, written = split_list(evaluate(program, args), len(specs))
        return [
            converted_to(x.with_weak_type(flag), spec) for x, flag, spec in zip(results, weak, specs)
        ] + written

    settled = all(x is type for x, (type, _) in zip(program.output_types, specs))
    return program if settled else stage(run, program.input_types)


@unobserved
def _choose(name: str, index: Array, functions: dict[str, Function], operands: Sequence[Any]) -> Any:
    """Run the function at position `index`. The keys are what errors call them."""
    if not all(map(callable, functions.values())):
        raise located(
            TypeError, f"{name}: each branch must be a function. To pick between values, use where."
        )
    leaves, structure = pytree.flatten(tuple(operands))
    arrays = [to_input(x, name) if is_array_like(x) and not float0.is_float0(x) else x for x in leaves]
    arguments = lambda: pytree.unflatten(structure, arrays)  # each branch gets containers of its own
    traces = [
        trace_function(f"{label} of {name}", functools.partial(f, *arguments()), [], writable=True)
        for label, f in functions.items()
    ]
    writes = list(dict.fromkeys(variable for traced in traces for variable in traced.writes))
    traces = [traced.writing(writes) for traced in traces]
    specs, returned, first = traces[0].specs, traces[0].structure, next(iter(functions))
    for label, traced in zip(functions, traces):
        advice = f"Make {label} return the same structure and shapes as {first}."
        specs = common_specs(name, "the result", advice, (specs, returned), (traced.specs, traced.structure))
    captured, programs = share_captures(traces)
    branches = tuple(_promoting(name, program, x.weak, specs) for program, x in zip(programs, traces))
    outputs = control.cond(index, *captured, branches=branches)
    zeros = frozenset.intersection(*[traced.float0_results for traced in traces])
    return dataclasses.replace(traces[0], weak=[weak for _, weak in specs], float0_results=zeros).results(
        outputs
    )


def _operands(name: str, operands: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
    if set(named) - {"operand"} or (named and operands):
        advice = "pass the operands by position, or one alone as operand="
        raise located(TypeError, f"{name}: {advice}, but got {list(named)}.")
    return list(named.values()) if named else operands


@takes_callbacks("true_fun", "false_fun")
def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any, **named: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, and otherwise `false_fun(*operands)`. Only one of them runs.

    Their results must agree in structure and shapes; dtypes are promoted. A single operand may be
    passed as `operand=`.
    """
    truth = control_scalar("cond", pred, dtypes.ORDERED, "the predicate must be a scalar")
    index = elementwise.convert(truth if truth.dtype == dtypes.BOOL else truth != 0, dtype=dtypes.INT64)
    functions = {"false_fun": false_fun, "true_fun": true_fun}
    return _choose("cond", index, functions, _operands("cond", operands, named))


@takes_callbacks("branches")
def switch(index: Any, branches: Sequence[Function], *operands: Any, **named: Any) -> Any:
    """`branches[index](*operands)`, with the index clamped into range. See `cond`."""
    number = control_scalar("switch", index, dtypes.BITWISE, "the index must be an integer scalar")
    if not isinstance(branches, Iterable):
        got = type(branches).__name__
        raise located(TypeError, f"switch: branches must be a sequence of functions, but got a {got}.")
    functions = {f"branch {n}": function for n, function in enumerate(branches)}
    if not functions:
        raise located(ValueError, "switch: there must be at least one branch.")
    last = len(functions) - 1
    if number.dtype == dtypes.UINT64:  # a large one would be negative as int64
        number = elementwise.minimum(number, elementwise.like(last, number))
    number = elementwise.convert(number, dtype=dtypes.INT64)
    number = elementwise.maximum(number, elementwise.like(0, number))
    number = elementwise.minimum(number, elementwise.like(last, number))
    return _choose("switch", number, functions, _operands("switch", operands, named))
