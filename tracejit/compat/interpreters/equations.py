"""The IR's equations as JAX would write them: its primitives, its order of operands, its parameters."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit import lax
from tracejit.compat.interpreters.builtins import named, untranslated
from tracejit.compat.interpreters.jaxprs import ClosedJaxpr, Jaxpr, Translation
from tracejit.compat.interpreters.primitives import JaxApplication
from tracejit.primitives.elementwise import convert, mul
from tracejit.primitives.higher_order.composite import is_composite
from tracejit.primitives.views import broadcast
from tracejit.trace import dtypes
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, Var
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.types import ArrayType

_SAME = """abs add and cbrt ceil complex conj cos div eq erf erf_inv erfc exp exp2 expm1 floor imag log log1p
    logistic max min mul ne neg nextafter not optimization_barrier or pow real reduce_precision reduce_prod
    reduce_sum rem rsqrt shift_left sign sin sqrt stop_gradient sub tan tanh transpose xor"""
_RENAMED = {name: name for name in _SAME.split()} | {
    "betainc": "regularized_incomplete_beta",
    "gammainc": "igamma",
    "gammaincc": "igammac",
    "popcount": "population_count",
}
"""Primitives whose operands and parameters are JAX's."""
_BROADCASTING = "add and div eq le lt max min mul ne or pow rem sub xor"
"""In JAX these stretch their operands' sizes of 1 by themselves."""
_COMPOSITES = {name: name for name in ("cosh", "digamma", "lgamma", "sinh")} | {
    f"arc{name}": f"a{name}" for name in ("cos", "cosh", "sin", "sinh", "tanh")
}
"""Functions of the libraries that are primitives in JAX."""


class _Form(NamedTuple):
    name: str
    operands: Sequence[Atom]
    params: dict[str, Any]


def _form(name: str, /, *operands: Atom, **params: Any) -> _Form:
    return _Form(name, operands, params)


def _scalar(value: Any, like: Atom) -> Literal:
    return Literal(value, ArrayType((), like.type.dtype))


def _comparison(name: str, mirrored: str) -> Callable[..., _Form]:
    """The IR has no `>`, so a number on the left is taken to have been written on the right."""
    return lambda x, y: _form(mirrored, y, x) if isinstance(x, Literal) else _form(name, x, y)


def _extreme(name: str, on_bools: str) -> Callable[..., _Form]:
    return lambda x, axes: _form(on_bools if x.type.dtype == dtypes.BOOL else name, x, axes=axes)


def _position(name: str) -> Callable[..., _Form]:
    return lambda x, axis: _form(name, x, axes=(axis,), index_dtype=dtypes.INT64)


def _all_starts(x: Atom, starts: Sequence[Atom], axes: Sequence[int]) -> list[Atom]:
    given = dict(zip(axes, starts))
    return [given.get(axis, _scalar(0, starts[0])) for axis in range(x.type.ndim)]


def _gather(x: Atom, *starts: Atom, axes: Sequence[int], sizes: Sequence[int], **_: Any) -> _Form | None:
    if starts[0].type.shape:
        return None
    window = tuple((dict(enumerate(x.type.shape)) | dict(zip(axes, sizes))).values())
    return _form("dynamic_slice", x, *_all_starts(x, starts, axes), slice_sizes=window)


def _reshape(x: Atom, shape: tuple[int, ...]) -> _Form:
    """One that only adds axes of size 1 is taken to have been written as `x[None]` or `expand_dims`."""
    axes = iter(range(len(shape)))
    kept = tuple(next((axis for axis in axes if shape[axis] == size), None) for size in x.type.shape)
    if len(shape) > len(kept) and None not in kept and x.type.size:
        return _form("broadcast_in_dim", x, shape=shape, broadcast_dimensions=kept, sharding=None)
    return _form("reshape", x, new_sizes=shape, dimensions=None, sharding=None)


def _cumulative(x: Atom, axis: int, combine: str, reverse: bool) -> _Form | None:
    name = {"add": "cumsum", "mul": "cumprod", "max": "cummax", "min": "cummin"}.get(combine)
    return _form(name, x, axis=axis, reverse=reverse) if name and x.type.dtype != dtypes.BOOL else None


def _while(*operands: Atom, test: ClosedJaxpr, body: ClosedJaxpr, consts: int) -> _Form:
    counts = {"cond_nconsts": consts, "body_nconsts": consts}
    return _form("while", *operands[:consts], *operands, cond_jaxpr=test, body_jaxpr=body, **counts)


_FORMS: dict[str, Callable[..., _Form | None]] = {
    "argmax": _position("argmax"),
    "argmin": _position("argmin"),
    "atan2": lambda y, x: _form("atan", y) if x == Literal(1, x.type) else _form("atan2", y, x),
    "bitcast": lambda x, dtype: (
        None if dtypes.KEY in (dtype, x.type.dtype) else _form("bitcast_convert_type", x, new_dtype=dtype)
    ),
    "broadcast": lambda x, shape, axes: _form(
        "broadcast_in_dim", x, shape=shape, broadcast_dimensions=axes, sharding=None
    ),
    "call": lambda *xs, body, **params: _form("jit", *xs, jaxpr=body, **params),
    "checkpoint": lambda *xs, body, **params: _form("remat2", *xs, jaxpr=body.jaxpr, **params),
    "concatenate": lambda *xs, axis: _form("concatenate", *xs, dimension=axis),
    "cond": lambda *xs, branches: _form("cond", *xs, branches=branches),
    "convert": lambda x, dtype: _form(
        "convert_element_type", x, new_dtype=dtype, weak_type=False, sharding=None
    ),
    "cumulative": _cumulative,
    "custom_jvp": lambda *xs, body, captured, **params: _form(
        "custom_jvp_call", *xs, call_jaxpr=body, num_consts=captured, **params
    ),
    "gather": _gather,
    "iota": lambda shape, axis: _form("iota", dtype=dtypes.INT64, shape=shape, dimension=axis, sharding=None),
    "le": _comparison("le", "ge"),
    "lt": _comparison("lt", "gt"),
    "pad": lambda x, padding: _form("pad", x, _scalar(0, x), padding_config=padding),
    "reduce_max": _extreme("reduce_max", "reduce_or"),
    "reduce_min": _extreme("reduce_min", "reduce_and"),
    "reshape": _reshape,
    "reverse": lambda x, axes: _form("rev", x, dimensions=axes),
    "round": lambda x: _form("round", x, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN),
    "scan": lambda *xs, body, consts, carries, **params: _form(
        "scan", *xs, jaxpr=body, num_consts=consts, num_carry=carries, unroll=1, **params
    ),
    "select": lambda which, x, y: _form("select_n", which, y, x),
    "shift_right": lambda x, y: _form(
        "shift_right_arithmetic" if x.type.dtype in dtypes.SIGNED else "shift_right_logical", x, y
    ),
    "slice": lambda x, starts, stops, steps: _form(
        "slice", x, start_indices=starts, limit_indices=stops, strides=steps if set(steps) - {1} else None
    ),
    "sort": lambda *xs, keys: _form(
        "sort", *xs, dimension=xs[0].type.ndim - 1, is_stable=True, num_keys=keys
    ),
    "while": _while,
}


def _dot_general(equation: Equation) -> _Form:
    params, (result,) = equation.params, equation.outputs
    numbers = {"dimension_numbers": (params["contract"], params["batch"]), "precision": None}
    return _form("dot_general", *equation.inputs, **numbers, preferred_element_type=result.type.dtype)


def _translated(equation: Equation) -> tuple[Any, Sequence[Atom], dict[str, Any]]:
    name, operands = equation.primitive.name, equation.inputs
    if isinstance(application := equation.params.get("application"), JaxApplication):
        return application.primitive, operands, application.params
    if (function := equation.params.get("name", "")) in _COMPOSITES and is_composite(equation, function):
        return named(_COMPOSITES[function]), operands, {}
    params = map_programs(equation, lambda program: ClosedJaxpr(Jaxpr.of(program), []))
    if name in _RENAMED:
        return named(_RENAMED[name]), operands, params
    if name == "dot_general":
        form: _Form | None = _dot_general(equation)
    else:
        form = _FORMS[name](*operands, **params) if name in _FORMS else None
    if form is None:
        return untranslated(equation.primitive), operands, params
    return named(form.name), form.operands, form.params


def _power(equations: Sequence[Equation], start: int, uses: collections.Counter[Atom]) -> tuple[int, int]:
    """(The exponent, how many equations) of the repeated squaring that starts here, perhaps (1, 0)."""
    base = last = equations[start].inputs[0]
    exponent, count = 1, 0
    for equation in equations[start:]:
        if equation.primitive is not mul:
            break
        if equation.inputs == (last, last) and (not count or uses[last] == 2):
            exponent *= 2
        elif equation.inputs == (last, base) and exponent % 2 == 0 and uses[last] == 1:
            exponent += 1
        else:
            break
        last, count = equation.outputs[0], count + 1
    return exponent, count


def _integer_pow(
    equations: Sequence[Equation], start: int, uses: collections.Counter[Atom]
) -> tuple[int, int] | None:
    """(The exponent, how many equations) of a power that starts here, which may be taken in a wider float."""
    first = equations[start]
    if first.primitive is mul and isinstance(first.inputs[0], Var):
        exponent, count = _power(equations, start, uses)
        return (exponent, count) if count else None
    if first.primitive is not convert or start + 2 >= len(equations):
        return None
    (x,), (wide,), second = first.inputs, first.outputs, equations[start + 1]
    is_wider = {x.type.dtype, wide.type.dtype} <= set(dtypes.FLOATING)
    if not is_wider or wide.type.dtype.itemsize <= x.type.dtype.itemsize or second.inputs != (wide, wide):
        return None
    exponent, count = _power(equations, start + 1, uses)
    *steps, last = equations[start + 1 : start + count + 2]
    if (
        len(steps) != count
        or not count
        or last.primitive is not convert
        or last.outputs[0].type is not x.type
    ):
        return None
    is_private = uses[wide] == sum(step.inputs.count(wide) for step in steps) and uses[last.inputs[0]] == 1
    return (exponent, count + 2) if is_private and last.inputs == steps[-1].outputs else None


def _implicit_broadcasts(program: Program, uses: collections.Counter[Atom]) -> dict[Atom, Atom]:
    """The operand of each broadcast that JAX leaves to its one user: it only stretches sizes of 1."""
    stretched: dict[Atom, Atom] = {
        y: x
        for equation in program.equations
        if equation.primitive is broadcast
        for x, y in zip(equation.inputs, equation.outputs)
        if isinstance(x, Var) and x.type.ndim == y.type.ndim and uses[y] == 1
        if tuple(equation.params["axes"]) == tuple(range(x.type.ndim))
    }
    implicit: dict[Atom, Atom] = {}
    for equation in program.equations:
        if equation.primitive.name in _BROADCASTING.split() and Literal not in map(type, equation.inputs):
            shapes = [stretched.get(x, x).type.shape for x in equation.inputs]
            if np.broadcast_shapes(*shapes) == equation.outputs[0].type.shape:
                implicit |= {x: stretched[x] for x in equation.inputs if x in stretched}
    return implicit


def translate(program: Program) -> Iterator[Translation]:
    uses, position = program.uses(), 0
    implicit = _implicit_broadcasts(program, uses)
    equations = [x for x in program.equations if implicit.keys().isdisjoint(x.outputs)]
    while position < len(equations):
        equation = equations[position]
        exponent, count = _integer_pow(equations, position, uses) or (None, 1)
        position += count
        if exponent is None:
            primitive, operands, params = _translated(equation)
            yield Translation(primitive, [implicit.get(x, x) for x in operands], params, equation)
        else:
            yield Translation(
                named("integer_pow"), equation.inputs[:1], {"y": exponent}, equations[position - 1]
            )


Jaxpr.translate = translate
