"""Rewriting a Program into the smaller set of primitives that fusion knows.

Afterwards there are no calls, no empty arrays, no index checks or arg-reductions, and no sums of halves.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.kernels.prepare.ordering import reads_before_updates
from tracejit.kernels.prepare.recomputation import recompute
from tracejit.kernels.prepare.scatters import lower_scatters
from tracejit.kernels.prepare.transposed_operands import arrange_consts
from tracejit.primitives import checks, elementwise, indexing, reductions, views
from tracejit.primitives.elementwise import convert, like, select
from tracejit.primitives.higher_order import calls, control
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.primitives.products import dot_general
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Atom, Equation, Program, Var
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import Values, replay, visit
from tracejit.trace.tracing.tracer import full, literal_of, zeros


def _fused_reference(x: np.ndarray, y: np.ndarray, z: np.ndarray, signs: tuple[int, int]) -> np.ndarray:
    return (signs[0] * x.astype(np.float64) * y + signs[1] * z).astype(x.dtype)


fused_multiply_add = elementwise.elementwise("fma", lambda x, y, z, signs: x, _fused_reference)
"""signs[0] * x * y + signs[1] * z, rounded once. It exists only below `decompose`."""

_ACCUMULATING = (*reductions.COMBINERS, reductions.cumulative, dot_general)


def decompose(program: Program) -> Program:
    smaller = stage(lambda *args: _apply(program, args), program.input_types)
    return reads_before_updates(recompute(_contract(lower_scatters(smaller))))


def _apply(program: Program, args: Sequence[Array]) -> list[Array]:
    values = Values(zip(program.inputs, args))
    for equation in visit(program.equations):
        results = _decompose(equation, values.read(equation.inputs))
        values.update((x, y if x.type.size else zeros(x.type)) for x, y in zip(equation.outputs, results))
    return values.read(program.outputs)


def _decompose(equation: Equation, operands: list[Array]) -> list[Array]:
    primitive, params = equation.primitive, equation.params
    if not primitive.multiple:
        result = equation.outputs[0].type
        if result.size == 0:
            return [zeros(result)]
        if not all(x.size for x in operands):
            return [_of_empty_operands(equation, operands)]
        if primitive in _ACCUMULATING and result.dtype in dtypes.HALF:
            wide = [convert(x, dtype=dtypes.FLOAT32) if x.dtype == result.dtype else x for x in operands]
            return [convert(primitive(*wide, **params), dtype=result.dtype)]
    rule = _RULES.get(primitive)
    results = rule(*operands, **params) if rule else None
    return replay(equation, operands) if results is None else results


def _of_empty_operands(equation: Equation, operands: list[Array]) -> Array:
    result = equation.outputs[0].type
    if equation.primitive is views.concatenate:
        return views.concatenate(*[x for x in operands if x.size], **equation.params)
    if equation.primitive is indexing.scatter:
        return operands[0]
    if equation.primitive in reductions.COMBINERS:
        return full(
            reductions.identity(reductions.COMBINERS[equation.primitive], result.dtype),
            result.shape,
            result.dtype,
        )
    return zeros(result)


def _first_position(mask: Array, axis: int) -> Array:
    """Where `mask` first holds along an axis, or that axis's size if it never does."""
    size = mask.shape[axis]
    positions = views.iota(shape=mask.shape, axis=axis)
    if size < 2**31:  # twice as many to a vector
        positions = convert(positions, dtype=dtypes.INT32)
    first = reductions.reduce_min(select(mask, positions, like(size, positions)), axes=(axis,))
    return convert(first, dtype=dtypes.INT64)


def _position_of(extreme: elementwise.Operation) -> Callable[..., list[Array]]:
    def rule(x: Array, axis: int) -> list[Array]:
        x = convert(x, dtype=dtypes.FLOAT32) if x.dtype in dtypes.HALF else x
        best = reductions.spread(extreme(x, axes=(axis,)), x.shape, (axis,))
        return [_first_position(elementwise.bitwise_or(elementwise.eq(x, best), elementwise.ne(x, x)), axis)]

    return rule


def _check(check: checks.Check, x: Array, **params: Any) -> list[Array]:
    """A call into Python, made only if some value is out of range, that raises for the first such."""
    if x.size == 0:
        return []
    flat = views.reshape(x, shape=(x.size,))
    (low, high), (least, greatest) = checks.RANGES[check](**params), dtypes.extremes(x.dtype)
    bad = elementwise.lt(flat, like(max(low, least), flat))
    beyond = like(True, bad) if high < least else elementwise.lt(like(min(high, greatest), flat), flat)
    bad = elementwise.bitwise_or(bad, beyond)
    if x.size > 1:
        first = _first_position(bad, 0)
        bad, flat = first < x.size, indexing.gather(flat, first, axes=(0,), sizes=(1,))
    raiser = Raiser(checks.range_error, (check, *params.items()))
    return callback(views.reshape(bad, shape=()), flat, function=raiser, results=(), pure=False)


def _scatter(x: Array, updates: Array, *starts: Array, axes: views.Axes, combine: str, unique: bool) -> Any:
    """Setting most of an array at a known place is one pass that picks, and fuses with what it reads."""
    known = [literal_of(start) for start in starts]
    if combine != "set" or starts[0].ndim or None in known or 2 * updates.size < x.size:
        return None
    first = {axis: int(start.value) for axis, start in zip(axes, known) if start}
    padding = tuple(
        (first.get(axis, 0), size - window - first.get(axis, 0), 0)
        for axis, (size, window) in enumerate(zip(x.shape, updates.shape))
    )
    if min(map(min, padding)) < 0:
        return [x]
    inside = views.pad(full(True, updates.shape, dtypes.BOOL), padding=padding)
    return [select(inside, views.pad(updates, padding=padding), x)]


def _scan(*operands: Array, body: Program, **params: Any) -> list[Array]:
    consts, carries = params["consts"], params["carries"]
    if params["length"] == 0:
        return [
            *operands[consts : consts + carries],
            *(zeros(y.stacked(0)) for y in body.output_types[carries:]),
        ]
    body, added = arrange_consts(decompose(body), operands[:consts], params["length"])
    return control.scan(*added, *operands, body=body, **{**params, "consts": len(added) + consts})


def _while(*operands: Array, test: Program, body: Program, consts: int) -> list[Array]:
    body, added = arrange_consts(decompose(body), operands[:consts])
    test = decompose(test)
    test = Program([*(Var(x.type) for x in added), *test.inputs], test.equations, test.outputs)
    return control.while_loop(*added, *operands, test=test, body=body, consts=len(added) + consts)


def _custom_linear(*operands: Array, name: str, source: Source, **params: Any) -> list[Array]:
    raise calls.forward_mode_error(name, source)


def _inline(*operands: Array, body: Program, **params: Any) -> list[Array]:
    return _apply(body, operands)


_RULES: dict[Any, Callable[..., Any]] = {
    elementwise.stop_gradient: lambda x: [x],
    reductions.argmax: _position_of(reductions.reduce_max),
    reductions.argmin: _position_of(reductions.reduce_min),
    **{check: functools.partial(_check, check) for check in checks.RANGES},
    indexing.scatter: _scatter,
    calls.call: _inline,
    calls.checkpoint: _inline,
    calls.custom_jvp: _inline,
    calls.custom_linear: _custom_linear,
    control.scan: _scan,
    control.while_loop: _while,
    control.cond: lambda *operands, branches: control.cond(
        *operands, branches=tuple(map(decompose, branches))
    ),
}


def _contract(program: Program) -> Program:
    """Fuse a product into the sum that is its only use.

    Deciding this here gives each variable one value, however often kernels recompute it. Left to
    LLVM, `x * s - max(x * s)` could round the two products differently, and overflow `exp`.
    """
    uses = collections.Counter(x for equation in program.equations for x in equation.inputs)
    uses.update(program.outputs)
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
                    operands = (*products[term].inputs, other)
                    params = {"signs": signs}
                    equation = Equation(
                        fused_multiply_add, operands, params, equation.outputs, equation.source
                    )
                    break
        equations.append(equation)
    return Program(program.inputs, equations, program.outputs)
