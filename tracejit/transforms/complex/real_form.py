"""A simplified Program without complex numbers, so that no back end has to know them.

Each complex value becomes two real arrays. Where its memory is seen from outside (an argument, a
result, a callback, LAPACK) it is one real array with a last axis of 2, which has the same bytes.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.primitives import complex_parts, elementwise, indexing, reductions, views
from tracejit.primitives.elementwise import convert, like
from tracejit.primitives.higher_order import calls, control
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.primitives.higher_order.foreign import foreign_call
from tracejit.primitives.products import dot_general
from tracejit.runtime.host_functions import HostFunction
from tracejit.runtime.storable import stored_as
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Equation, Literal, Program
from tracejit.trace.ir.regions import Regions
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import interpret, replay
from tracejit.trace.tracing.tracer import from_literal, full
from tracejit.trace.types import ArrayType
from tracejit.transforms.complex.complex_math import FUNCTIONS, multiply

Parts = tuple[Array, ...]
"""A real value alone, or the two parts of a complex one."""


def _is_complex(x: Any) -> bool:
    return x.dtype in dtypes.COMPLEX


def has_complex(program: Program) -> bool:
    atoms = (x for equation in program.equations for x in (*equation.inputs, *equation.outputs))
    types = {x.type for group in (program.inputs, program.outputs, atoms) for x in group}
    bodies = {id(body): body for equation in program.equations for body in equation.programs()}
    return any(map(_is_complex, types)) or any(map(has_complex, bodies.values()))


def _interleaved_type(type: ArrayType) -> ArrayType:
    return ArrayType((*type.shape, 2), dtypes.PART[type.dtype]) if _is_complex(type) else type


def _interleaved(parts: Parts) -> Array:
    return views.concatenate(*[x[..., None] for x in parts], axis=parts[0].ndim) if parts[1:] else parts[0]


def _separated(arrays: Sequence[Array], types: Sequence[ArrayType]) -> list[Parts]:
    return [
        (x[..., 0], x[..., 1]) if _is_complex(type) else (x,) for x, type in zip(arrays, types, strict=True)
    ]


def real_form(program: Program) -> Program:
    def run(*args: Array) -> list[Array]:
        return list(map(_interleaved, _run(program, _separated(args, program.input_types))))

    return stage(run, list(map(_interleaved_type, program.input_types)))


def _flat(values: Sequence[Parts]) -> list[Array]:
    return [x for parts in values for x in parts]


def _grouped(arrays: Sequence[Array], types: Sequence[ArrayType]) -> list[Parts]:
    items = iter(arrays)
    return [tuple(next(items) for _ in range(1 + _is_complex(type))) for type in types]


def _inner(program: Program) -> Program:
    """The body of a loop or a branch, with two inputs or outputs for each complex one."""
    types = [
        part
        for x in program.input_types
        for part in ([x.with_dtype(dtypes.PART[x.dtype])] * 2 if _is_complex(x) else [x])
    ]
    return stage(lambda *args: _flat(_run(program, _grouped(args, program.input_types))), types)


def _run(program: Program, args: Sequence[Parts]) -> list[Parts]:
    return interpret(program, args, _in_parts, _literal_parts)


def _literal_parts(x: Literal) -> Parts:
    if _is_complex(x.type):
        return tuple(full(part, x.type.shape, part.dtype) for part in (x.value.real, x.value.imag))
    return (from_literal(x),)


def _in_parts(equation: Equation, operands: list[Parts]) -> list[Parts]:
    if equation.primitive.regions:
        params = Regions(equation).expanded(_inner, list(map(len, operands)))
        return _grouped(equation.primitive.bind(_flat(operands), params), [x.type for x in equation.outputs])
    if not any(_is_complex(x.type) for x in (*equation.inputs, *equation.outputs)):
        return [(y,) for y in replay(equation, _flat(operands))]
    return _outside(equation, operands) if equation.primitive.multiple else [_apply(equation, operands)]


@stored_as("complex host")
@dataclasses.dataclass(frozen=True)
class _Reinterpreting(HostFunction):
    """A host function of complex arrays, as one of the real arrays that have their bytes."""

    function: HostFunction
    types: tuple[ArrayType, ...]

    def __call__(self, *args: np.ndarray) -> list[np.ndarray]:
        results = self.function(
            *[x.view(type.dtype).reshape(type.shape) for x, type in zip(args, self.types)]
        )
        return [np.stack([y.real, y.imag], -1) if _is_complex(y) else y for y in results]

    def unwrapped(self) -> HostFunction:
        return self.function.unwrapped()


def _outside(equation: Equation, operands: list[Parts]) -> list[Parts]:
    params, types = dict(equation.params), [x.type for x in equation.outputs]
    if equation.primitive is callback:
        function = _Reinterpreting(params["function"], tuple(x.type for x in equation.inputs[1:]))
        params["function"] = Raiser(function, ()) if isinstance(params["function"], Raiser) else function  # type: ignore[arg-type]
        params["results"] = tuple(map(_interleaved_type, types))
    elif equation.primitive is not foreign_call:
        raise calls.forward_mode_error(params["name"], params["source"])
    return _separated(equation.primitive.bind(list(map(_interleaved, operands)), params), types)


def _apply(equation: Equation, operands: list[Parts]) -> Parts:
    primitive, params = equation.primitive, equation.params
    if primitive in FUNCTIONS:
        return FUNCTIONS[primitive](*operands)
    if primitive in _RULES and params.get("combine", "mul") == "mul":
        return _RULES[primitive](*operands, **params)
    if not primitive.transpose:
        problem = f"the primitive {primitive} has no rule for complex numbers, and no definition"
        raise located(NotImplementedError, f"{problem}.", equation.source)
    # What remains is linear over the reals, with real indices and conditions.
    return tuple(primitive(*[parts[n % len(parts)] for parts in operands], **params) for n in (0, 1))


def _convert(x: Parts, dtype: np.dtype) -> Parts:
    if dtype == dtypes.BOOL:
        return ((x[0] != 0) | (x[1] != 0),)
    if dtype not in dtypes.COMPLEX:
        return (convert(x[0], dtype=dtype),)
    parts = [convert(part, dtype=dtypes.PART[dtype]) for part in x]
    return parts[0], parts[1] if parts[1:] else like(0, parts[0])


def _dot(x: Parts, y: Parts, **params: Any) -> Parts:
    (same, crossed), (other_crossed, other_same) = ([dot_general(a, b, **params) for b in y] for a in x)
    return same - other_same, crossed + other_crossed


def _ones(like_parts: Parts, axis: int, count: int) -> Parts:
    shape = (*like_parts[0].shape[:axis], count, *like_parts[0].shape[axis + 1 :])
    return full(1, shape, like_parts[0].dtype), full(0, shape, like_parts[0].dtype)


def _reduce_prod(x: Any, axes: views.Axes) -> Parts:
    """As a tree: each round multiplies the first half by the second."""
    kept = views.other_axes(x[0].ndim, axes)
    shape = (math.prod(x[0].shape[axis] for axis in axes), *(x[0].shape[axis] for axis in kept))
    x = [views.reshape(views.transpose(part, permutation=(*axes, *kept)), shape=shape) for part in x]
    while (half := len(x[0]) // 2) > 0:
        product = multiply((x[0][:half], x[1][:half]), (x[0][half : 2 * half], x[1][half : 2 * half]))
        x = [views.concatenate(new, old[2 * half :], axis=0) for new, old in zip(product, x)]
    return tuple(part[0] for part in (x if len(x[0]) else _ones(x, 0, 1)))


def _cumulative_product(x: Any, axis: int, combine: str, reverse: bool) -> Parts:
    """By doubling distances."""
    for level in range(max(x[0].shape[axis] - 1, 0).bit_length()):
        earlier = [reductions.delayed(part, axis, 1 << level, fill, reverse) for part, fill in zip(x, (1, 0))]
        x = multiply(x, (earlier[0], earlier[1]))
    return x


def _scatter_product(
    x: Parts, updates: Parts, *starts: Parts, axes: views.Axes, combine: str, unique: bool
) -> Parts:
    """One position after another, unless no two meet."""
    corners, sizes = _flat(starts), indexing.window_sizes(updates[0], _flat(starts), axes)

    def update(*args: Array) -> list[Array]:
        old = [indexing.gather(part, *args[4:], axes=axes, sizes=sizes) for part in args[:2]]
        new = multiply((old[0], old[1]), (args[2], args[3]))
        return [
            indexing.scatter(part, y, *args[4:], axes=axes, combine="set", unique=True)
            for part, y in zip(args, new)
        ]

    if unique:
        return tuple(update(*x, *updates, *corners))
    count, rank = corners[0].size, corners[0].ndim
    if not count:  # and then a window need not fit, so no step could be traced
        return x
    rows = [views.reshape(y, shape=(count, *y.shape[rank:])) for y in (*updates, *corners)]
    body = stage(update, [part.type for part in x] + [y.type.with_shape(y.shape[1:]) for y in rows])
    return tuple(control.scan(*x, *rows, body=body, consts=0, carries=2, length=count, reverse=False))


_RULES: dict[Primitive[Any], Callable[..., Parts]] = {
    complex_parts.real: lambda z: z[:1],
    complex_parts.imag: lambda z: z[1:],
    complex_parts.make_complex: lambda x, y: x + y,
    complex_parts.conj: lambda z: (z[0], -z[1]),
    elementwise.eq: lambda z, w: ((z[0] == w[0]) & (z[1] == w[1]),),
    elementwise.ne: lambda z, w: ((z[0] != w[0]) | (z[1] != w[1]),),
    convert: _convert,
    dot_general: _dot,
    reductions.reduce_prod: _reduce_prod,
    reductions.cumulative: _cumulative_product,
    indexing.scatter: _scatter_product,
}
