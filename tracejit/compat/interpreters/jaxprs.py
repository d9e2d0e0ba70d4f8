"""Jaxprs, as read-only views of Programs. A Program's captured inputs are its jaxpr's constants."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import Function, argument_numbers, name_of, wraps
from tracejit.api.inspection import ShapeDtypeStruct, trace_shapes
from tracejit.api.tracing import Traced, with_weakness
from tracejit.compat.interpreters.avals import ShapedArray, aval_of
from tracejit.extend.programs import conformed
from tracejit.runtime.process.forks import cached_property
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_user, public
from tracejit.trace.dtypes import Weakness
from tracejit.trace.errors import located
from tracejit.trace.ir import program as ir
from tracejit.trace.lists import merge_lists, partition_list
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.interpreter import evaluate


class Var:
    """A variable of a jaxpr."""

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"Var(id={id(self)}):{self.aval}"


class DropVar(Var):
    """A result that nothing uses. A view names every result, so it has none of these."""


@dataclasses.dataclass(eq=False)
class Literal:
    """A number, or an array that is filled with one."""

    val: Any
    aval: ShapedArray


@dataclasses.dataclass(eq=False)
class JaxprEqn:
    invars: list[Var | Literal]
    outvars: list[Var]
    primitive: Any
    params: dict[str, Any]
    effects: frozenset[Any] = frozenset()
    source_info: Any = None


class Jaxpr:
    """Jaxprs of equal Programs are equal, so one that is a static argument causes no new trace."""

    describe: Any
    """Equation -> (JAX's primitive, its parameters). `builtins.py` sets it."""

    def __init__(self, program: Any, consts: int = 0, weak: Sequence[Weakness] = (), **parts: Any) -> None:
        if parts or not isinstance(program, ir.Program):
            problem = "tracejit's jaxprs are read-only. Evaluate one with your changes, under make_jaxpr."
            raise located(NotImplementedError, f"Jaxpr: {problem}")
        self.program, self.consts, self.weak = program, consts, tuple(weak) or (False,) * len(program.outputs)

    def __hash__(self) -> int:
        return hash(self.program)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Jaxpr):
            return NotImplemented
        return (self.program, self.consts, self.weak) == (other.program, other.consts, other.weak)

    def __repr__(self) -> str:
        return repr(self.program)

    def pretty_print(self, **options: Any) -> str:
        return repr(self)

    @cached_property
    def _variables(self) -> dict[ir.Atom, Var]:
        program = self.program
        variables = [*program.inputs, *(y for equation in program.equations for y in equation.outputs)]
        weak = dict(zip(program.outputs, self.weak))
        return {x: Var(aval_of((x.type, weak.get(x, False)))) for x in variables}

    def _atom(self, x: ir.Atom, broadcasts: bool = False) -> Any:
        if isinstance(x, ir.Var):
            return self._variables[x]
        value = x.value if broadcasts or not x.type.shape else x.to_numpy()
        return Literal(value, ShapedArray(np.shape(value), x.type.dtype))

    @cached_property
    def constvars(self) -> list[Var]:
        return list(map(self._atom, self.program.inputs[: self.consts]))

    @cached_property
    def invars(self) -> list[Var]:
        return list(map(self._atom, self.program.inputs[self.consts :]))

    @cached_property
    def outvars(self) -> list[Var | Literal]:
        return list(map(self._atom, self.program.outputs))

    @cached_property
    def eqns(self) -> list[JaxprEqn]:
        views = []
        for equation in self.program.equations:
            is_scalar = equation.primitive.family == "elementwise" and ir.Var in map(type, equation.inputs)
            operands = [self._atom(x, is_scalar) for x in equation.inputs]
            results = list(map(self._atom, equation.outputs))
            views.append(JaxprEqn(operands, results, *Jaxpr.describe(equation), _effects(equation.effects)))
        return views

    @property
    def effects(self) -> frozenset[Any]:
        return _effects(self.program.effects)

    @property
    def in_avals(self) -> list[ShapedArray]:
        return [x.aval for x in self.invars]

    @property
    def out_avals(self) -> list[ShapedArray]:
        return [aval_of(spec) for spec in zip(self.program.output_types, self.weak)]


class Effect:
    """The base of JAX's effects."""


_CALLS_PYTHON = Effect()


def _effects(flags: int) -> frozenset[Any]:
    return frozenset([_CALLS_PYTHON] if flags & ir.CALLS_PYTHON else [])


class ClosedJaxpr:
    """A jaxpr, with the values of its constants. It has the jaxpr's attributes too."""

    def __init__(self, jaxpr: Jaxpr, consts: Sequence[Any]) -> None:
        self.jaxpr, self.consts = jaxpr, list(consts)

    @property
    def literals(self) -> list[Any]:
        return self.consts

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "jaxpr":
            raise AttributeError(name)
        return getattr(self.jaxpr, name)

    def __repr__(self) -> str:
        return repr(self.jaxpr)

    def _repr_html_(self) -> str:
        return self.jaxpr.program._repr_html_()


def closed(traced: Traced) -> ClosedJaxpr:
    return ClosedJaxpr(Jaxpr(traced.program, len(traced.captured), traced.weak), traced.captured)


@public
def eval_jaxpr(
    jaxpr: Jaxpr, consts: Sequence[Any], *args: Any, propagate_source_info: bool = True
) -> list[Array]:
    """The outputs of a jaxpr, for these constants and arguments."""
    operands = conformed("eval_jaxpr", [*consts, *args], jaxpr.program.input_types)
    return with_weakness(evaluate(jaxpr.program, operands), jaxpr.weak)


def jaxpr_as_fun(closed_jaxpr: ClosedJaxpr, *args: Any) -> Any:
    """A closed jaxpr as a function that returns a list; or with arguments, that list."""
    function = functools.partial(eval_jaxpr, closed_jaxpr.jaxpr, closed_jaxpr.consts)
    return function(*args) if args else function


def jaxprs_in_params(params: dict[str, Any]) -> Iterator[Jaxpr]:
    for value in params.values():
        for x in value if isinstance(value, tuple) else (value,):
            if isinstance(x, Jaxpr | ClosedJaxpr):
                yield x if isinstance(x, Jaxpr) else x.jaxpr


def subjaxprs(jaxpr: Jaxpr) -> Iterator[Jaxpr]:
    return (inner for equation in jaxpr.eqns for inner in jaxprs_in_params(equation.params))


def make_jaxpr(
    fun: Function, static_argnums: int | Sequence[int] = (), axis_env: Any = None, return_shape: bool = False
) -> Function:
    """A function that takes `fun`'s arguments and returns its ClosedJaxpr, which prints as tracejit's IR."""
    static = argument_numbers(static_argnums, "make_jaxpr", "static_argnums")
    if axis_env:
        raise located(
            NotImplementedError, "make_jaxpr: tracejit has no axis_env. Trace a vmap with an axis_name."
        )

    @wraps(fun, "make_jaxpr")
    def traced_function(*args: Any, **kwargs: Any) -> Any:
        flags = [n in static or n - len(args) in static for n in range(len(args))]
        fixed, dynamic = partition_list(args, flags)
        function = as_user(fun)
        if fixed:
            function = lambda *given, **named: as_user(fun)(*merge_lists(flags, fixed, given), **named)
        traced = trace_shapes(f"make_jaxpr({name_of(fun)})", function, dynamic, kwargs)
        if not return_shape:
            return closed(traced)
        shapes = [ShapeDtypeStruct(type.shape, type.dtype, weak_type=weak) for type, weak in traced.specs]
        return closed(traced), pytree.unflatten(traced.structure, shapes)

    return traced_function
