"""The steps for equations that nothing fuses with: control flow, calls, and hand-written kernels."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tracejit.kernels.fusion.groups import FusionOptions
from tracejit.kernels.fusion.stored import StoredValues
from tracejit.kernels.ir import steps
from tracejit.kernels.lowering import literal_value
from tracejit.primitives import indexing
from tracejit.primitives.higher_order import calls, control
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.primitives.higher_order.foreign import foreign_call
from tracejit.trace.ir.program import Equation, Program, Var
from tracejit.trace.sizes import estimating, hint

Fuse = Callable[[Program, FusionOptions], steps.StepBlock]

_TASK_BYTES = 512 * 1024
"""A step whose values are at most this large runs in one core's cache."""


def step_for(
    equation: Equation, number: int, stored: StoredValues, options: FusionOptions, fuse: Fuse, fuse_once: Fuse
) -> steps.Step:
    """Step `number`, with its bodies fused. `fuse_once` gives one block for equal Programs."""
    primitive, params, sources = equation.primitive, equation.params, (equation.source,)
    results = [stored.buffer(x) for x in equation.outputs]
    types = [x.type for x in equation.inputs]
    if primitive.lowering:
        inputs = [
            stored.require(x, number, equation) if isinstance(x, Var) else literal_value(x)
            for x in equation.inputs
        ]
        buffers = [x for x in inputs if isinstance(x, steps.Buffer)]
        return steps.CustomKernel(buffers, results, sources, primitive.name, (), inputs, types, params)
    shared = [stored.require(x, number, equation) for x in equation.inputs], results, sources
    if primitive is calls.call:
        return steps.Call(*shared, params["name"], fuse_once(params["body"], options))
    if primitive is control.scan:
        is_parallel = not options.in_lanes and params["carries"] == 0 and not _makes_calls(params["body"])
        in_lanes = (
            is_parallel and hint(params["length"]) >= options.min_lanes and control.is_small(params["body"])
        )
        in_tasks = is_parallel and not in_lanes and options.shares_steps and _is_shareable(equation)
        inner = dataclasses.replace(
            options, in_lanes=options.in_lanes or in_lanes, shares_steps=options.shares_steps and not in_tasks
        )
        body = fuse(params["body"], inner)
        return steps.Loop(*shared, **{**params, "body": body}, in_lanes=in_lanes, in_tasks=in_tasks)
    if primitive is control.while_loop:
        test, body = fuse(params["test"], options), fuse(params["body"], options)
        return steps.Loop(*shared, body, params["consts"], len(results), test)
    if primitive is control.cond:
        return steps.Branch(*shared, [fuse(branch, options) for branch in params["branches"]])
    if primitive is foreign_call:
        return steps.ForeignCall(*shared, **params)
    assert primitive is callback, f"fusion makes no step for {primitive}"
    return steps.HostCall(*shared, params["function"], types[1:], params["results"])


@estimating
def _makes_calls(body: Program) -> bool:
    return any(x.primitive is calls.call for x in body.all_equations())


def _is_shareable(scan: Equation) -> bool:
    """Whether threads should share a scan's steps. A large step is better shared kernel by kernel."""
    if scan.params["length"] < 2 or scan.effects:
        return False
    equations = list(scan.params["body"].all_equations())
    computed = [x for x in equations if x.primitive.family != "view" and not x.primitive.multiple]
    return all(x.primitive is not foreign_call for x in equations) and all(
        x.primitive is indexing.scatter or x.outputs[0].type.nbytes <= _TASK_BYTES for x in computed
    )
