"""Jaxprs, as views of Programs. A Program's captured inputs are its jaxpr's constants."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tracejit.api.arguments import Function, argument_numbers, name_of, wraps
from tracejit.api.inspection import result_shapes, trace_shapes
from tracejit.api.tracing import Traced, trace_function, with_weakness
from tracejit.compat.interpreters.avals import ShapedArray, aval_of, spec_of_aval
from tracejit.compat.interpreters.printing import format_equation, format_jaxpr
from tracejit.extend.programs import conformed
from tracejit.runtime.process.forks import cached_property
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_user, public
from tracejit.trace.dtypes import Weakness
from tracejit.trace.errors import located
from tracejit.trace.ir import program as ir
from tracejit.trace.lists import merge_lists, partition_list
from tracejit.trace.rewriter import with_constants
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import full, outside_trace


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


class SourceInfo(NamedTuple):
    """A view has neither a traceback nor scopes."""

    traceback: Any = None
    name_stack: str = ""


class EquationContext:
    """The settings that JAX restores around an equation. None is needed here."""

    manager = contextlib.nullcontext()


@dataclasses.dataclass(eq=False, repr=False)
class JaxprEqn:
    invars: Sequence[Var | Literal]
    outvars: Sequence[Var]
    primitive: Any
    params: dict[str, Any]
    effects: frozenset[Any] = frozenset()
    source_info: Any = dataclasses.field(default_factory=SourceInfo)
    ctx: Any = dataclasses.field(default_factory=EquationContext)

    def replace(self, **changes: Any) -> JaxprEqn:
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        return format_equation(self)


class Translation(NamedTuple):
    """An equation in JAX's terms."""

    primitive: Any
    operands: Sequence[ir.Atom]
    params: dict[str, Any]
    equation: ir.Equation
    """The equation of the IR that has its results."""


class Jaxpr:
    """A view of a Program, or equations that become one when they are run.

    Jaxprs of equal Programs are equal, so one that is a static argument causes no new trace.
    """

    translate: Callable[[ir.Program], Iterator[Translation]]
    """`equations.py` sets it."""

    def __init__(
        self,
        constvars: Sequence[Var],
        invars: Sequence[Var],
        outvars: Sequence[Var | Literal],
        eqns: Sequence[JaxprEqn],
        effects: Any = frozenset(),
        debug_info: Any = None,
    ) -> None:
        self.constvars, self.invars = list(constvars), list(invars)
        self.outvars, self.eqns = list(outvars), list(eqns)
        self.consts, self.debug_info = len(constvars), debug_info
        self.weak: tuple[Weakness, ...] = tuple(spec_of_aval(y.aval)[1] for y in outvars)

    @classmethod
    def of(cls, program: ir.Program, consts: int = 0, weak: Sequence[Weakness] = ()) -> Jaxpr:
        view = cls.__new__(cls)
        view.program, view.consts, view.debug_info = program, consts, None
        view.weak = tuple(weak) or (False,) * len(program.outputs)
        return view

    def replace(self, **changes: Any) -> Jaxpr:
        names = ("constvars", "invars", "outvars", "eqns", "debug_info")
        return Jaxpr(**{name: getattr(self, name) for name in names} | changes)

    @cached_property
    def program(self) -> ir.Program:
        specs = [spec_of_aval(x.aval) for x in self.constvars + self.invars]
        with outside_trace():
            traced = trace_function("a jaxpr", self._bind_equations, specs, as_written=True)
        return with_constants(traced.program, traced.captured)

    def _bind_equations(self, *args: Array) -> list[Array]:
        values = dict(zip(self.constvars + self.invars, args))

        def read(x: Var | Literal) -> Any:
            if isinstance(x, Var) and x not in values:
                raise located(ValueError, f"Jaxpr: {x} is used before any equation defines it.")
            return x.val if isinstance(x, Literal) else values[x]

        for eqn in self.eqns:
            results = eqn.primitive.bind(*map(read, eqn.invars), **eqn.params)
            values.update(zip(eqn.outvars, results if eqn.primitive.multiple_results else [results]))
        types = [spec_of_aval(y.aval)[0] for y in self.outvars]
        return conformed("Jaxpr's outvars", list(map(read, self.outvars)), types)

    def __hash__(self) -> int:
        return hash(self.program)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Jaxpr):
            return NotImplemented
        return (self.program, self.consts, self.weak) == (other.program, other.consts, other.weak)

    def __repr__(self) -> str:
        return format_jaxpr(self)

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
        shape, dtype = () if broadcasts else x.type.shape, x.type.dtype
        if dtype in dtypes.NARROWER or dtype == dtypes.KEY:  # which NumPy's data would not stay
            return Literal(full(x.value, shape, dtype), ShapedArray(shape, dtype))
        return Literal(x.to_numpy() if shape else x.value, ShapedArray(shape, dtype))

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
        for primitive, inputs, params, equation in Jaxpr.translate(self.program):
            is_scalar = equation.primitive.family == "elementwise" and ir.Var in map(type, inputs)
            operands = [self._atom(x, is_scalar) for x in inputs]
            results = list(map(self._atom, equation.outputs))
            views.append(JaxprEqn(operands, results, primitive, dict(params), effects_of(equation.effects)))
        return views

    @property
    def effects(self) -> frozenset[Any]:
        return effects_of(self.program.effects)

    @property
    def in_avals(self) -> list[ShapedArray]:
        return [x.aval for x in self.invars]

    @property
    def out_avals(self) -> list[ShapedArray]:
        return [aval_of(spec) for spec in zip(self.program.output_types, self.weak)]


class Effect:
    """The base of JAX's effects."""


_CALLS_PYTHON = Effect()


def effects_of(flags: int) -> frozenset[Any]:
    return frozenset([_CALLS_PYTHON] if flags & ir.CALLS_PYTHON else [])


class ClosedJaxpr:
    """A jaxpr, with the values of its constants. It has the jaxpr's attributes too."""

    def __init__(self, jaxpr: Jaxpr, consts: Sequence[Any]) -> None:
        self.jaxpr, self.consts = jaxpr, list(consts)

    @property
    def literals(self) -> list[Any]:
        return self.consts

    def replace(self, *, jaxpr: Jaxpr | None = None, consts: Sequence[Any] | None = None) -> ClosedJaxpr:
        return ClosedJaxpr(self.jaxpr if jaxpr is None else jaxpr, self.consts if consts is None else consts)

    def map_jaxpr(self, f: Callable[[Jaxpr], Jaxpr]) -> ClosedJaxpr:
        return self.replace(jaxpr=f(self.jaxpr))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "jaxpr":
            raise AttributeError(name)
        return getattr(self.jaxpr, name)

    def __repr__(self) -> str:
        return repr(self.jaxpr)

    def _repr_html_(self) -> str:
        return self.jaxpr.program._repr_html_()


def closed(traced: Traced) -> ClosedJaxpr:
    return ClosedJaxpr(Jaxpr.of(traced.program, len(traced.captured), traced.weak), traced.captured)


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
    """The jaxprs among an equation's parameters."""
    for value in params.values():
        for x in value if isinstance(value, tuple) else (value,):
            if isinstance(x, Jaxpr | ClosedJaxpr):
                yield x if isinstance(x, Jaxpr) else x.jaxpr


def subjaxprs(jaxpr: Jaxpr) -> Iterator[Jaxpr]:
    """The jaxprs that the equations of this one hold, but not those inside them."""
    return (inner for equation in jaxpr.eqns for inner in jaxprs_in_params(equation.params))


def make_jaxpr(
    fun: Function, static_argnums: int | Sequence[int] = (), axis_env: Any = None, return_shape: bool = False
) -> Function:
    """A function that takes `fun`'s arguments and returns its ClosedJaxpr."""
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
        # Libraries run one trace's jaxpr on the constants of another, so no constant may be built in.
        name = f"make_jaxpr({name_of(fun)})"
        traced = trace_shapes(name, function, dynamic, kwargs, captures_literals=True)
        return (closed(traced), result_shapes(traced)) if return_shape else closed(traced)

    for name in ("__name__", "__qualname__"):
        setattr(traced_function, name, f"make_jaxpr({getattr(traced_function, name)})")
    traced_function.__module__ = "jax"
    return traced_function
