"""Derivatives. Each traces its function with known arguments, rewrites the Program, and evaluates that."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.api.annotations import call_checked
from tracejit.api.arguments import Function, flatten_arrays, name_of, require_function
from tracejit.api.autodiff.linear_maps import Pullback, Pushforward, Signature
from tracejit.api.inspection import stand_in
from tracejit.api.named_axes import axes_to_settle, settlements
from tracejit.api.tracing import Traced, spec_of, trace_function
from tracejit.primitives.distributed.collectives import mesh_index
from tracejit.primitives.elementwise import convert
from tracejit.trace import meshes
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import hooks
from tracejit.trace.arrays.scalars import Origin, standing_for
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import Flags, drop_where, keep_where, merge_lists, split_list
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import Known, current_trace, zeros
from tracejit.transforms.autodiff.coupling import mark_uncoupled
from tracejit.transforms.autodiff.jvp import is_float, jvp_program
from tracejit.transforms.caching import cached
from tracejit.transforms.dead_code import eliminate_dead_code, keep_outputs
from tracejit.transforms.optimize.outlining import outline_layers
from tracejit.transforms.partial_eval import PartialEval, partial_eval


class Differentiated:
    """A function traced at a point. The Program's outputs are its result, its `aux` and its writes."""

    def __init__(
        self,
        operation: str,
        function: Function,
        primals: Sequence[Any],
        has_aux: bool,
        abstract: bool = False,
    ) -> None:
        require_function(function, operation)
        self.name = name = f"{operation}({name_of(function)})"
        self.primals, self.structure = flatten_arrays(tuple(primals), name, "the differentiated argument ")
        self.has_aux = has_aux

        def call(*leaves: Array) -> Any:
            if operation == "linearize" and (trace := current_trace.get()) and trace.folds:
                # Residuals are taken from before their views. They must have the same shapes in and out of
                # `jit`, since a loop may start with one linear function and carry another.
                trace.views = {}
            if any(x.weakness for x in leaves):
                pairs = zip(leaves, pytree.flatten(tuple(primals))[0])
                leaves = tuple(standing_for(x, given, least=Origin.DIFFERENTIATED) for x, given in pairs)
            result, aux = call_checked(function, pytree.unflatten(self.structure, leaves), {}), None
            if has_aux:
                if not isinstance(result, tuple | list) or len(result) != 2:
                    raise located(
                        TypeError, f"{name}: with has_aux=True the function must return a pair (value, aux)."
                    )
                result, aux = result
            self.aux_leaves, self.aux_structure = pytree.flatten(aux)
            values, structure = flatten_arrays(
                result, name, "the result", "Return the rest with has_aux=True."
            )
            return pytree.unflatten(structure, values), [x for x in self.aux_leaves if isinstance(x, Array)]

        known = None if abstract else [Known(x, is_float(x)) for x in self.primals]
        specs = list(map(spec_of, self.primals))
        self.traced: Traced = trace_function(name, call, specs, known=known, writable=not abstract)
        self.outputs = len(self.traced.program.outputs)
        self.operands = self.traced.captured + self.primals
        self.has_tangent_in = (False,) * len(self.traced.captured) + tuple(map(is_float, self.primals))
        self.result_structure = self.traced.structure.child(0)
        self.result_types = self.traced.program.output_types[: self.result_structure.num_leaves]
        self.wants_tangent = tuple(map(is_float, self.result_types))
        self.axes = axes_to_settle(self.traced.program)
        self.signature = Signature(
            name,
            self.structure,
            tuple(specs),
            self.result_structure,
            tuple(zip(self.result_types, self.traced.weak)),
        )

    def results(self, outputs: Sequence[Array]) -> tuple[Any, tuple[Any, ...]]:
        """The function's value, and its aux in a tuple that is empty without `has_aux`."""
        value, arrays = self.traced.results(outputs)
        is_array = [isinstance(x, Array) for x in self.aux_leaves]
        leaves = merge_lists(is_array, arrays, drop_where(self.aux_leaves, is_array))
        return value, (pytree.unflatten(self.aux_structure, leaves),) * self.has_aux

    def linearized(self) -> PartialEval:
        """The derivative's Program, divided into what needs no tangent and what is linear in them."""
        return _linearized(self.traced.program, self.has_tangent_in, self.wants_tangent)

    def linearize(self) -> tuple[list[Array], list[Array], Program]:
        """The outputs, the residuals, and the Program (residuals, tangents) -> the result's tangents."""
        parts = self.linearized()
        outputs, computed = split_list(evaluate(parts.known, self.operands), self.outputs)
        return outputs, keep_where(self.operands, parts.forwarded) + computed, parts.rest

    def pullback(self) -> tuple[list[Array], Pullback]:
        """The outputs, and the function of their cotangent."""
        outputs, residuals, linear = self.linearize()
        results = keep_where(outputs[: len(self.wants_tangent)], self.wants_tangent) if self.axes else []
        primals = self.primals if self.axes or meshes.in_use or hooks.nominal else []
        return outputs, Pullback(self.settled_signature(linear), linear, residuals, primals, results)

    def settled_signature(self, linear: Program) -> Signature:
        if not self.axes:
            return self.signature
        return dataclasses.replace(self.signature, settlements=settlements(self.traced.program, linear))


def with_fixed_parts(tree: Any) -> Any:
    """A container with `__differentiable__` keeps its indices out of its leaves, so its gradient has them."""
    holds = lambda x: hasattr(type(x), "__differentiable__")
    leaves, structure = pytree.flatten(tree, holds)
    if not any(map(holds, leaves)):
        return tree
    return pytree.unflatten(structure, [x.__differentiable__() if holds(x) else x for x in leaves])


@cached
def _with_tangents(program: Program, has_tangent_in: Flags, wants_tangent: Flags) -> Program:
    """The JVP, with tangents for exactly the outputs in `wants_tangent`. Any after those are aux."""
    wants_tangent += (False,) * (len(program.outputs) - len(wants_tangent))
    program = outline_layers(mark_uncoupled(eliminate_dead_code(program), wants_tangent))
    both, has_tangent = jvp_program(program, has_tangent_in, wants_tangent)
    return keep_outputs(both, (True,) * len(wants_tangent) + tuple(keep_where(wants_tangent, has_tangent)))[0]


@cached
def _linearized(program: Program, has_tangent_in: Flags, wants_tangent: Flags) -> PartialEval:
    tangent_outputs = (False,) * len(program.outputs) + (True,) * sum(wants_tangent)
    parts = partial_eval(
        _with_tangents(program, has_tangent_in, wants_tangent),
        (False,) * len(has_tangent_in) + (True,) * sum(has_tangent_in),
        tangent_outputs,
    )
    if parts.unknown != tangent_outputs:
        raise located(
            TypeError,
            "a custom_jvp rule computed its primal result from the tangents. "
            "Only its second result may use them.",
        )
    return parts


@takes_callbacks("fun")
def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fun(*primals)`, and its derivative along `tangents` by forward mode; then the aux, if `has_aux`.

    Integers have no derivative: their tangents are ignored, and come back as integer zeros.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise located(
            TypeError,
            "jvp: primals and tangents must be tuples, with an item for each argument: jvp(f, (x,), (t,)).",
        )
    point = Differentiated("jvp", fun, primals, has_aux)
    both = _with_tangents(point.traced.program, point.has_tangent_in, point.wants_tangent)
    outputs, tangents_out = split_list(
        evaluate(both, point.operands + point.signature.tangents(tangents)), point.outputs
    )
    value, aux = point.results(outputs)
    return value, point.signature.like_result(tangents_out, point.signature.indices(outputs)), *aux


@takes_callbacks("fun")
def linearize(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from tangents to its derivative that does not compute it again.

    That function is a pytree, so a jitted function may take it or return it.
    """
    point = Differentiated("linearize", fun, primals, has_aux)
    outputs, residuals, linear = point.linearize()
    value, aux = point.results(outputs)
    return value, Pushforward(point.signature, linear, residuals, point.signature.indices(outputs)), *aux


@takes_callbacks("fun")
def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from its cotangent to a tuple of the arguments' cotangents.

    That function is a pytree, so a jitted function may take it or return it.
    """
    point = Differentiated("vjp", fun, with_fixed_parts(primals), has_aux)
    outputs, pullback = point.pullback()
    value, aux = point.results(outputs)
    return value, pullback, *aux


@takes_callbacks("fun")
def linear_transpose(fun: Function, *primals: Any) -> Callable[[Any], tuple[Any, ...]]:
    """The transpose of a linear function. Only the shapes and dtypes of `primals` are used."""
    leaves, structure = pytree.flatten(primals)
    stand_ins = pytree.unflatten(structure, map(stand_in, leaves))
    point = Differentiated("linear_transpose", fun, stand_ins, False, abstract=True)
    if not all(point.has_tangent_in[len(point.traced.captured) :]) or not all(point.wants_tangent):
        raise located(
            TypeError,
            f"{point.name}: the arguments and results must be floats. Convert integers with .astype(float).",
        )
    arguments, results = point.primals if meshes.in_use else [], []
    if point.axes:  # these are never computed. A mere shape and dtype counts as differing between ranks
        index = sum(mesh_index(axis=axis) for axis in point.axes)
        arguments = [
            x if isinstance(x, Array) else zeros(y.type) * index for x, y in zip(leaves, point.primals)
        ]
        arguments = [convert(x, dtype=y.dtype) for x, y in zip(arguments, point.primals)]
        results = evaluate(point.traced.program, point.traced.captured + arguments)
    parts = partial_eval(point.traced.program, point.has_tangent_in, point.wants_tangent)
    residuals = keep_where(point.traced.captured, parts.forwarded) + evaluate(
        parts.known, point.traced.captured
    )
    return Pullback(point.settled_signature(parts.rest), parts.rest, residuals, arguments, results)
