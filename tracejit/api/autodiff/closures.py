"""Custom derivatives for functions that close over arrays."""

from __future__ import annotations

from typing import Any

from tracejit.api.arguments import Function, flatten_arrays, name_of, require_function, transformed, wraps
from tracejit.api.autodiff.custom import custom_vjp
from tracejit.api.inspection import trace_shapes
from tracejit.api.tracing import with_weakness
from tracejit.primitives.elementwise import convert
from tracejit.trace.array import Array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.lists import merge_lists, partition_list, split_list
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import is_tracer


@takes_callbacks("fun")
def closure_convert(fun: Function, *example_args: Any) -> tuple[Function, list[Array]]:
    """`fun` with the traced arrays of its closure as further arguments, and a list of those arrays.

    Call the result as `converted(*args, *arrays)`, with arguments like the examples. A custom derivative can
    then cover the arrays that the function closed over.
    """
    require_function(fun, "closure_convert")
    name = f"closure_convert({name_of(fun)})"
    traced, structure = trace_shapes(name, fun, example_args, {}), pytree.flatten(example_args)[1]
    is_traced = list(map(is_tracer, traced.captured))
    hoisted, data = partition_list(traced.captured, is_traced)
    program, result, weak = traced.program, traced.structure, traced.weak

    @transformed
    def converted(*args: Any) -> Any:
        own, arrays = split_list(args, len(example_args))
        leaves, given = flatten_arrays(own, name, "args")
        if given != structure or len(arrays) != sum(is_traced):
            problem = (
                f"expected arguments like the {len(example_args)} examples, and then {sum(is_traced)} arrays"
            )
            raise located(TypeError, f"{name}: {problem}.")
        operands = merge_lists(is_traced, flatten_arrays(arrays, name, "the arrays")[0], data) + leaves
        for n, (x, type) in enumerate(zip(operands, program.input_types)):
            if x.shape != type.shape or not (x.weakness or x.dtype == type.dtype):
                raise located(TypeError, f"{name}: it was traced for {type}, but got {x.type}.")
            operands[n] = x if x.type is type else convert(x, dtype=type.dtype)
        return pytree.unflatten(result, with_weakness(evaluate(program, operands), weak))

    return converted, hoisted


@takes_callbacks("fun")
def custom_gradient(fun: Function) -> Function:
    """Decorate a function that returns (result, a function from its cotangent to the arguments').

    With several arguments, that function returns a tuple. This is `custom_vjp` with a closure.
    """

    @custom_vjp
    @wraps(fun, "custom_gradient", guarded=False)
    def wrapped(*args: Any) -> Any:
        return fun(*args)[0]

    def forward(*args: Any) -> Any:
        result, pull_back = fun(*args)
        return result, (pull_back, len(args))

    def backward(residuals: Any, cotangent: Any) -> Any:
        pull_back, count = residuals
        made = pull_back(cotangent)
        return made if count != 1 or (type(made) is tuple and len(made) == 1) else (made,)

    wrapped.defvjp(forward, backward)
    return wrapped
