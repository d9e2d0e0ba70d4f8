"""Running a Program that was traced for dense arrays on operands of which some are Tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracejit import control_flow
from tracejit.api.tracing import trace_function
from tracejit.primitives import elementwise, products, reductions, views
from tracejit.primitives.higher_order import calls, control
from tracejit.primitives.higher_order.composite import composite, is_composite
from tracejit.sparse.tensors import arithmetic, layout, shapes
from tracejit.sparse.tensors.arithmetic import Operand
from tracejit.sparse.tensors.layout import Tensor
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Equation, Literal, Program
from tracejit.trace.ir.regions import called_body
from tracejit.trace.lists import split_list
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.interpreter import interpret, replay
from tracejit.trace.tracing.tracer import full, outside_trace
from tracejit.trace.types import ArrayType

_TO_DENSE = "todense"


@composite(_TO_DENSE)
def made_dense(x: Array) -> Array:
    """`x` itself. Where a Tensor stands for `x`, this is where it becomes dense."""
    return x


def run(program: Program, operands: Sequence[Operand]) -> list[Operand]:
    return interpret(program, operands, _apply)


def apply(name: str, function: Callable[..., Any], operands: Sequence[Tensor]) -> Any:
    """Call a function of dense arrays on Tensors. Any array among its results may be a Tensor."""
    specs = [(ArrayType(x.shape, x.data.dtype), False) for x in operands]
    traced = trace_function(name, function, specs)
    outputs = zip(run(traced.program, [*traced.captured, *operands]), traced.weak)
    return pytree.unflatten(
        traced.structure, [x if isinstance(x, Tensor) else x.with_weak_type(w) for x, w in outputs]
    )


def _refusal(equation: Equation, problem: str) -> Exception:
    name = equation.params.get("name", equation.primitive)
    message = f"sparsify: {name} of a sparse array {problem}. Apply sparse.todense to it first."
    return located(NotImplementedError, message, equation.source)


def _apply(equation: Equation, operands: list[Operand]) -> Sequence[Operand] | Program:
    primitive, params = equation.primitive, equation.params
    if not any(isinstance(x, Tensor) for x in operands):
        return replay(equation, operands)
    if primitive is calls.call and params["name"] == _TO_DENSE and not params["compiled"]:
        return [layout.to_dense(*operands)]
    if primitive in _RULES:
        return primitive.listed(_RULES[primitive](*operands, **params))
    if primitive.family == "elementwise":
        return [_elementwise(equation, operands)]
    if primitive is calls.custom_jvp and not is_composite(equation, params["name"]):
        raise _refusal(equation, "would lose its custom derivative")
    if (body := called_body(equation)) is None:
        raise _refusal(equation, "is not supported")
    return body


def _elementwise(equation: Equation, operands: list[Operand]) -> Tensor:
    """A function of one Tensor and constants, which must map zero to zero."""
    if len({atom for atom in equation.inputs if not isinstance(atom, Literal)}) > 1:
        raise _refusal(equation, "and another array is not supported")
    x = next(x for x in operands if isinstance(x, Tensor))

    def function(values: Array) -> Array:
        args = [
            full(atom.value, values.shape, atom.type.dtype) if isinstance(atom, Literal) else values
            for atom in equation.inputs
        ]
        return equation.primitive(*args, **equation.params)

    with outside_trace():
        if function(full(0, (), x.data.dtype)) != 0:
            raise _refusal(equation, "would be dense")
    inexact = {x.data.dtype, equation.outputs[0].type.dtype} <= dtypes.INEXACT
    return arithmetic.map_entries(
        function, x, is_linear=equation.primitive is elementwise.convert and inexact
    )


def _sum(x: Tensor, axes: Sequence[int]) -> Operand:
    total = shapes.reduce_sum(x, axes)
    return total if total.shape else layout.to_dense(total)


def _concatenate(*parts: Operand, axis: int) -> Operand:
    if all(isinstance(x, Tensor) for x in parts):
        return shapes.concatenate(parts, axis)
    return views.concatenate(*map(arithmetic.densified, parts), axis=axis)


def _scan(
    *operands: Operand, body: Program, consts: int, carries: int, length: int, reverse: bool
) -> list[Operand]:
    fixed, start, xs = split_list(operands, consts, carries)
    xs = [layout.with_layout(x, x.n_batch or 1) if isinstance(x, Tensor) else x for x in xs]
    step = lambda carry, rows: tuple(map(list, split_list(run(body, [*fixed, *carry, *rows]), carries)))
    final, ys = control_flow.scan(step, list(start), xs, length, reverse)
    return [*final, *ys]


def _while(*operands: Operand, test: Program, body: Program, consts: int) -> list[Operand]:
    fixed, start = split_list(operands, consts)
    return control_flow.while_loop(
        lambda carry: run(test, [*fixed, *carry])[0], lambda carry: run(body, [*fixed, *carry]), list(start)
    )


def _cond(index: Array, *operands: Operand, branches: Sequence[Program]) -> list[Operand]:
    return control_flow.switch(index, [functools.partial(run, branch, operands) for branch in branches])


_RULES: dict[Any, Callable[..., Any]] = {
    elementwise.neg: arithmetic.negative,
    elementwise.add: arithmetic.add,
    elementwise.sub: lambda x, y: arithmetic.add(x, arithmetic.negative(y)),
    elementwise.mul: arithmetic.multiply,
    elementwise.div: arithmetic.divide,
    products.dot_general: lambda x, y, contract, batch, **params: arithmetic.dot(x, y, contract, batch),
    reductions.reduce_sum: _sum,
    views.broadcast: shapes.broadcast,
    views.concatenate: _concatenate,
    views.reshape: shapes.reshape,
    views.reverse: shapes.reverse,
    views.static_slice: lambda x, starts, stops, steps: shapes.select_ranges(
        x, [*map(range, starts, stops, steps)]
    ),
    views.transpose: shapes.transpose,
    control.cond: _cond,
    control.scan: _scan,
    control.while_loop: _while,
}
