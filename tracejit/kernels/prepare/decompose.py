"""Rewriting a Program into the smaller set of primitives that fusion knows.

Afterwards there are no empty arrays, index checks or arg-reductions, and no sums in half precision. The only
calls are those that the back end is to make.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from tracejit.kernels.prepare.ordering import reads_before_updates
from tracejit.kernels.prepare.recomputation import recompute
from tracejit.kernels.prepare.scatters import lower_scatters
from tracejit.kernels.prepare.transposed_operands import arrange_consts
from tracejit.kernels.prepare.window_updates import as_selection, updates_in_place
from tracejit.primitives import checks, elementwise, indexing, reductions, views
from tracejit.primitives.elementwise import convert, like
from tracejit.primitives.higher_order import calls
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.primitives.indexing import scatter
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Atom, Equation, Program, Var
from tracejit.trace.ir.regions import Regions, called_body, trip_count
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import rewrite
from tracejit.trace.sizes import is_dynamic
from tracejit.trace.tracing.interpreter import replay
from tracejit.trace.tracing.tracer import full, zeros


def _fused_reference(x: np.ndarray, y: np.ndarray, z: np.ndarray, signs: tuple[int, int]) -> np.ndarray:
    return (signs[0] * x.astype(np.float64) * y + signs[1] * z).astype(x.dtype)


fused_multiply_add = elementwise.elementwise(
    "fma", lambda x, y, z, signs: x, _fused_reference, traits=Traits(sums=True)
)
"""signs[0] * x * y + signs[1] * z, rounded once. It exists only below `decompose`."""


def decompose(program: Program, carries: Sequence[Atom] = ()) -> Program:
    """If it is the body of a loop, `carries` are the inputs that it gives new values."""
    in_place = updates_in_place(program, carries) if carries else set()
    rule = functools.partial(_decompose, functools.cache(decompose), in_place)
    return reads_before_updates(recompute(_contract(lower_scatters(rewrite(program, rule)))))


def _decompose(
    once: Callable[[Program], Program],
    in_place: Container[Equation],
    equation: Equation,
    operands: list[Array],
) -> list[Array] | Program | None:
    primitive, params = equation.primitive, equation.params
    if primitive is calls.call and "compiled" not in params:  # `simplify` chose to keep it
        return _without_empty(primitive.bind(operands, {**params, "body": once(params["body"])}))
    if primitive.regions:
        return called_body(equation) or _control_flow(equation, operands)
    if not primitive.multiple:
        result = equation.outputs[0].type
        if result.size == 0:
            return [zeros(result)]
        if not all(x.size for x in operands):
            return [_of_empty_operands(equation, operands)]
        # `lower_scatters` widens only the part of the array that it must.
        accumulates = primitive.family == "reduction" or (primitive.traits.sums and primitive is not scatter)
        if accumulates and result.dtype in dtypes.HALF:
            wide = [convert(x, dtype=dtypes.FLOAT32) if x.dtype == result.dtype else x for x in operands]
            return [convert(primitive(*wide, **params), dtype=result.dtype)]
    if primitive is scatter and equation not in in_place:
        selected = as_selection(equation, *operands[:2])
        return None if selected is None else [selected]
    if primitive in _RULES:
        return _RULES[primitive](*operands, **params)
    return _without_empty(replay(equation, operands)) if primitive.multiple else None


def _without_empty(results: Sequence[Array]) -> list[Array]:
    return [x if x.size else zeros(x.type) for x in results]


def _of_empty_operands(equation: Equation, operands: list[Array]) -> Array:
    result = equation.outputs[0].type
    if equation.primitive is views.concatenate:
        return views.concatenate(*[x for x in operands if x.size], **equation.params)
    if equation.primitive is scatter:
        return operands[0]
    if equation.primitive in reductions.COMBINERS:
        identity = reductions.identity(reductions.COMBINERS[equation.primitive], result.dtype)
        return full(identity, result.shape, result.dtype)
    return zeros(result)


def _check(check: checks.Check, x: Array, **params: Any) -> list[Array]:
    """A call into Python, made only if some value is out of range, that raises for the first such."""
    if x.size == 0:
        return []
    flat = views.reshape(x, shape=(x.size,))
    (low, high), (least, greatest) = checks.RANGES[check](**params), dtypes.extremes(x.dtype)
    bad = elementwise.lt(flat, like(max(low, least), flat))
    beyond = like(True, bad) if high < least else elementwise.lt(like(min(high, greatest), flat), flat)
    bad = elementwise.bitwise_or(bad, beyond)
    if x.size != 1:
        first = reductions.first_position(bad, 0)
        bad, flat = first < x.size, indexing.gather(flat, first, axes=(0,), sizes=(1,))
    operands = [flat]
    if is_dynamic(params.get("size")):
        operands.append(full(params.pop("size"), (), dtypes.INT64))
    raiser = Raiser(
        checks.range_error if len(operands) == 1 else checks.sized_error, (check, *params.items())
    )
    return callback(views.reshape(bad, shape=()), *operands, function=raiser, results=(), pure=False)


def _control_flow(equation: Equation, operands: list[Array]) -> list[Array]:
    regions = Regions(equation)
    _, consts, carries, _ = regions.split(operands)
    if regions.length == 0:
        return [*carries, *(zeros(y.type) for y in equation.outputs[regions.carries :])]
    carried = slice(regions.consts, regions.consts + regions.carries * regions.is_loop)
    bodies, added = [decompose(body, body.inputs[carried]) for body in regions.bodies], list[Array]()
    if regions.is_loop:
        bodies[0], added = arrange_consts(bodies[0], consts, trip_count(equation))
    test = regions.test and decompose(regions.test).ignoring(added)
    params = regions.rebuilt(bodies, test, len(added) + regions.consts)
    return _without_empty(equation.primitive.bind([*added, *operands], params))


def _custom_linear(*operands: Array, name: str, source: Source, **params: Any) -> list[Array]:
    raise calls.forward_mode_error(name, source)


_RULES: dict[Primitive[Any], Callable[..., list[Array] | None]] = {
    elementwise.stop_gradient: lambda x: [x],
    reductions.argmax: lambda x, axis: [reductions.position_of_extreme(reductions.argmax, x, axis)],
    reductions.argmin: lambda x, axis: [reductions.position_of_extreme(reductions.argmin, x, axis)],
    **{check: functools.partial(_check, check) for check in checks.RANGES},
    calls.custom_linear: _custom_linear,
}


def _contract(program: Program) -> Program:
    """Fuse a multiplication into the addition that is its only use.

    Deciding this here gives each variable one value, however often kernels recompute it. Left to
    LLVM, `x * s - max(x * s)` could round the two products differently, and overflow `exp`.
    """
    uses = program.uses()
    products: dict[Atom, Equation] = {}
    equations = []
    for equation in program.equations:
        result: Var | None = equation.outputs[0] if equation.outputs else None
        if equation.primitive is elementwise.mul and result and uses[result] == 1:
            if result.type.dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
                products[result] = equation
        elif equation.primitive in (elementwise.add, elementwise.sub):
            sign = 1 if equation.primitive is elementwise.add else -1
            x, y = equation.inputs
            for term, other, signs in ((y, x, (sign, 1)), (x, y, (1, sign))):
                if term in products:
                    operands, params = (*products[term].inputs, other), {"signs": signs}
                    equation = Equation(
                        fused_multiply_add, operands, params, equation.outputs, equation.source
                    )
                    break
        equations.append(equation)
    return Program(program.inputs, equations, program.outputs)
