"""Derivatives. Each traces its function with known arguments, rewrites the Program, and evaluates that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.api.annotations import call_checked
from tracejit.api.inspection import stand_in, typeof
from tracejit.api.tracing import (
    Function,
    Traced,
    argument_numbers,
    flatten_arrays,
    is_array_like,
    name_of,
    require_function,
    spec_of,
    trace_function,
    transformed,
    with_weakness,
    wraps,
)
from tracejit.primitives.elementwise import convert
from tracejit.primitives.layouts import relayout_like
from tracejit.trace import dtypes, pytree
from tracejit.trace.array import Array
from tracejit.trace.conversion import require_supported
from tracejit.trace.errors import located
from tracejit.trace.interpreter import evaluate
from tracejit.trace.placement import hooks
from tracejit.trace.program import Program
from tracejit.trace.pytree import PyTreeDef
from tracejit.trace.tracer import Known, full, zeros
from tracejit.trace.types import ArrayType
from tracejit.transforms.flags import Flags, cached, cut, flagged, merge
from tracejit.transforms.jvp import is_float, jvp_program
from tracejit.transforms.prune import keeping, prune
from tracejit.transforms.split import Split, split
from tracejit.transforms.transpose import DENSE, ZERO, transpose_program


class _Differentiated:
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
        self.moving = (False,) * len(self.traced.captured) + tuple(map(is_float, self.primals))
        self.result_structure = self.traced.structure.child(0)
        self.result_types = self.traced.program.output_types[: self.result_structure.num_leaves]
        self.wanted = tuple(map(is_float, self.result_types))

    def results(self, outputs: Sequence[Array]) -> tuple[Any, tuple[Any, ...]]:
        """The function's value, and its aux in a tuple that is empty without `has_aux`."""
        value, arrays = self.traced.results(outputs)
        is_array = [isinstance(x, Array) for x in self.aux_leaves]
        leaves = merge(is_array, arrays, [x for x in self.aux_leaves if not isinstance(x, Array)])
        return value, (pytree.unflatten(self.aux_structure, leaves),) * self.has_aux

    def like_result(self, tangents: Sequence[Array]) -> Any:
        weak = self.traced.weak[: len(self.wanted)]
        return pytree.unflatten(
            self.result_structure, with_weakness(_filled(self.wanted, tangents, self.result_types), weak)
        )

    def like_primals(self, reached: Sequence[bool], cotangents: Sequence[Array]) -> Any:
        flags = merge(map(is_float, self.primals), reached)
        values = _filled(flags, cotangents, [x.type for x in self.primals])
        if hooks.has_meshes:  # a gradient lies as its argument does
            values = [relayout_like(y, x, free=0) if y.ndim else y for y, x in zip(values, self.primals)]
        return pytree.unflatten(self.structure, with_weakness(values, [x.weak_type for x in self.primals]))

    def linearize(self) -> tuple[list[Array], list[Array], Program]:
        """The outputs, the residuals, and the Program (residuals, tangents) -> the result's tangents."""
        parts = _linearized(self.traced.program, self.moving, self.wanted)
        outputs, computed = cut(evaluate(parts.known, self.operands), self.outputs)
        return outputs, flagged(self.operands, parts.forwarded) + computed, parts.rest


def _held(tree: Any) -> Any:
    """A container with `__differentiable__` keeps its indices out of its leaves, so its gradient has them."""
    holds = lambda x: hasattr(type(x), "__differentiable__")
    leaves, structure = pytree.flatten(tree, holds)
    if not any(map(holds, leaves)):
        return tree
    return pytree.unflatten(structure, [x.__differentiable__() if holds(x) else x for x in leaves])


def _filled(flags: Sequence[bool], values: Sequence[Array], types: Sequence[ArrayType]) -> list[Array]:
    return [zeros(type) if x is None else x for x, type in zip(merge(flags, values), types)]


@cached
def _with_tangents(program: Program, moving: Flags, wanted: Flags) -> Program:
    """The JVP, with tangents for exactly the `wanted` outputs. Any after those are aux."""
    wanted += (False,) * (len(program.outputs) - len(wanted))
    both, has_tangent = jvp_program(prune(program), moving, wanted)
    return keeping(both, (True,) * len(wanted) + tuple(flagged(wanted, has_tangent)))[0]


@cached
def _linearized(program: Program, moving: Flags, wanted: Flags) -> Split:
    tangent_outputs = (False,) * len(program.outputs) + (True,) * sum(wanted)
    parts = split(
        _with_tangents(program, moving, wanted),
        (False,) * len(moving) + (True,) * sum(moving),
        tangent_outputs,
    )
    if parts.unknown != tangent_outputs:
        raise located(
            TypeError,
            "a custom_jvp rule computed its primal result from the tangents. "
            "Only its second result may use them.",
        )
    return parts


def _directions(
    name: str, tree: Any, structure: PyTreeDef, types: Sequence[ArrayType], weak: Sequence[bool], role: str
) -> list[Array]:
    """The leaves of a tangent or a cotangent that belong to floats, each of the type of its primal."""
    leaves, given = flatten_arrays(tree, name, role)
    if given != structure:
        raise located(TypeError, f"{name}: {pytree.describe_difference(structure, given, role)}.")
    directions = []
    for number, (x, type) in enumerate(zip(leaves, types)):
        if is_float(type):
            if x.shape != type.shape or (x.dtype != type.dtype and not x.weak_type and not weak[number]):
                kind = ValueError if x.shape != type.shape else TypeError
                path = role + pytree.leaf_paths(structure)[number]
                raise located(kind, f"{name}: {path} should be {type}, like its primal, but is {x.type}.")
            directions.append(x if x.type is type else convert(x, dtype=type.dtype))
    return directions


def _tangents(point: _Differentiated, tangents: Sequence[Any]) -> list[Array]:
    types, weak = [x.type for x in point.primals], [x.weak_type for x in point.primals]
    return _directions(point.name, tuple(tangents), point.structure, types, weak, "tangents")


def _pullback(
    point: _Differentiated, residuals: list[Array], linear: Program
) -> Callable[[Any], tuple[Any, ...]]:
    flags = (False,) * len(residuals) + (True,) * (len(linear.inputs) - len(residuals))

    @transformed
    def pull_back(cotangent: Any) -> tuple[Any, ...]:
        """The cotangent of each argument, given that of the result."""
        given = _directions(
            point.name, cotangent, point.result_structure, point.result_types, point.traced.weak, "cotangent"
        )
        transposed, kinds = transpose_program(linear, flags, (DENSE,) * len(given))
        return point.like_primals([kind != ZERO for kind in kinds], evaluate(transposed, residuals + given))

    return pull_back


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
    point = _Differentiated("jvp", fun, primals, has_aux)
    both = _with_tangents(point.traced.program, point.moving, point.wanted)
    outputs, moved = cut(evaluate(both, point.operands + _tangents(point, tangents)), point.outputs)
    value, aux = point.results(outputs)
    return value, point.like_result(moved), *aux


def linearize(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from tangents to its derivative that does not compute it again."""
    point = _Differentiated("linearize", fun, primals, has_aux)
    outputs, residuals, linear = point.linearize()
    value, aux = point.results(outputs)
    return (
        value,
        transformed(lambda *given: point.like_result(evaluate(linear, residuals + _tangents(point, given)))),
        *aux,
    )


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from its cotangent to a tuple of the arguments' cotangents."""
    point = _Differentiated("vjp", fun, _held(primals), has_aux)
    outputs, residuals, linear = point.linearize()
    value, aux = point.results(outputs)
    return value, _pullback(point, residuals, linear), *aux


def linear_transpose(fun: Function, *primals: Any) -> Callable[[Any], tuple[Any, ...]]:
    """The transpose of a linear function. Only the shapes and dtypes of `primals` are used."""
    leaves, structure = pytree.flatten(primals)
    stand_ins = pytree.unflatten(structure, map(stand_in, leaves))
    point = _Differentiated("linear_transpose", fun, stand_ins, False, abstract=True)
    if not all(point.moving[len(point.traced.captured) :]) or not all(point.wanted):
        raise located(
            TypeError,
            f"{point.name}: the arguments and results must be floats. Convert integers with .astype(float).",
        )
    parts = split(point.traced.program, point.moving, point.wanted)
    residuals = flagged(point.traced.captured, parts.forwarded) + evaluate(parts.known, point.traced.captured)
    return _pullback(point, residuals, parts.rest)


def restrict(
    fun: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: Any,
    operation: str,
    allow_int: bool = False,
) -> tuple[Function, tuple[Any, ...]]:
    """`fun` as a function of the arguments that `argnums` names, and their values."""
    name, numbers = f"{operation}({name_of(fun)})", argument_numbers(argnums, operation, "argnums")
    places = [n % len(args) for n in numbers if -len(args) <= n < len(args)]
    if len(set(places)) != len(numbers):
        raise located(
            TypeError,
            f"{name}: argnums={argnums} must name distinct positional arguments, "
            f"but the call has {len(args)}.",
        )
    for place in places:
        leaves, structure = pytree.flatten(args[place])
        pytree.require_shallow(structure, name)
        for number, leaf in enumerate(leaves):
            if isinstance(leaf, np.ndarray):
                require_supported(leaf, name)
            if not is_array_like(leaf) or not (allow_int or is_float(typeof(leaf))):
                path, got = pytree.leaf_paths(structure)[number], getattr(leaf, "dtype", type(leaf).__name__)
                raise located(
                    TypeError,
                    f"{name}: argument {place}{path} is {got}, but only floats can be differentiated. "
                    "Write 1.0 for 1, use .astype(float), or leave it out of argnums.",
                )

    @wraps(fun, operation)
    def restricted(*chosen: Any) -> Any:
        given = dict(zip(places, chosen))
        return call_checked(fun, [given.get(n, x) for n, x in enumerate(args)], kwargs)

    return restricted, tuple(args[place] for place in places)


def require_holomorphic(
    name: str, holomorphic: bool, arguments: Sequence[Any], results: Sequence[Any], seeded: str
) -> None:
    """Seeding the "argument" or the "result" with ones is enough only if it is real, or by promise."""
    if holomorphic and not all(x.dtype in dtypes.COMPLEX for x in (*arguments, *results)):
        raise located(TypeError, f"{name}: with holomorphic=True the arguments and results must be complex.")
    if not holomorphic and any(
        x.dtype in dtypes.COMPLEX for x in (results if seeded == "result" else arguments)
    ):
        advice = "Pass holomorphic=True if the function is, or use jvp or vjp."
        raise located(TypeError, f"{name}: the {seeded} is complex. {advice}")


def _value_and_grad(
    operation: str,
    fun: Function,
    argnums: Any,
    has_aux: bool,
    holomorphic: bool,
    allow_int: bool,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> tuple[Any, tuple[Any, ...], Any]:
    chosen = argument_numbers(argnums, operation, "argnums")
    args = [_held(x) if n in chosen or n - len(args) in chosen else x for n, x in enumerate(args)]
    point = _Differentiated(operation, *restrict(fun, args, kwargs, argnums, operation, allow_int), has_aux)
    if not point.result_structure.is_leaf() or point.result_types[0].shape or not point.wanted[0]:
        container = point.result_structure.type
        got = (
            point.result_types[0]
            if container is None
            else f"a {container.__name__}".replace("a NoneType", "None")
        )
        raise located(
            TypeError,
            f"{point.name}: the function must return one float scalar, but it returned {got}. "
            "Reduce it with .sum() or .mean(), pass has_aux=True for extra results, or use jacrev or vjp.",
        )
    require_holomorphic(point.name, holomorphic, point.primals, point.result_types, "result")
    outputs, residuals, linear = point.linearize()
    value, aux = point.results(outputs)
    gradients = _pullback(point, residuals, linear)(full(1, (), value.dtype))
    return value, aux, gradients if isinstance(argnums, Sequence) else gradients[0]


def grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """The gradient of a function that returns a float scalar, by the arguments that `argnums` names.

    With `has_aux`, `fun` returns (value, aux) and this returns (gradient, aux). Outside `jit`,
    the function may branch on its arguments' values with Python's `if` and `while`.
    With `allow_int`, those arguments may hold integers and bools, whose gradients are zeros.
    By a complex argument x + iy, the gradient is d/dx - i d/dy, as in JAX. A complex result needs
    `holomorphic=True`, the promise that makes this its complex derivative.
    """

    @wraps(fun, "grad")
    def gradient(*args: Any, **kwargs: Any) -> Any:
        _, aux, gradients = _value_and_grad(
            "grad", fun, argnums, has_aux, holomorphic, allow_int, args, kwargs
        )
        return (gradients, *aux) if has_aux else gradients

    return gradient


def value_and_grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """Like `grad`, but returns (value, gradient), or ((value, aux), gradient) with `has_aux`."""

    @wraps(fun, "value_and_grad")
    def both(*args: Any, **kwargs: Any) -> Any:
        value, aux, gradients = _value_and_grad(
            "value_and_grad", fun, argnums, has_aux, holomorphic, allow_int, args, kwargs
        )
        return (value, *aux) if has_aux else value, gradients

    return both
