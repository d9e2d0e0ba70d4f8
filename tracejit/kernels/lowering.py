"""Each primitive as a scalar expression: which elements it reads, and what it does with them."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tracejit.kernels.ir import expression, index, ops
from tracejit.kernels.ir.expression import TRUE, Expr, constant, select
from tracejit.kernels.ir.index import ZERO, Index
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.ir.steps import Axes, reduce, stored_dtype
from tracejit.kernels.math import OPERATIONS
from tracejit.primitives import reductions, views
from tracejit.primitives.products import dot_general, free_axes
from tracejit.primitives.sizes import size_value
from tracejit.primitives.windows import windows
from tracejit.trace import dtypes
from tracejit.trace.ir.program import Atom, Equation, Literal
from tracejit.trace.sizes import estimating, hint, known_at_most
from tracejit.trace.types import Shape

Reads = list[tuple[Atom, Index]]
_TILED_SIDE, _TILED_CONTRACTION, _TILED_WORK = 8, 4, 2048
"""Tiles need one side this long, and more than this contraction length and number of multiplications."""


def literal_value(literal: Literal) -> Expr:
    dtype = literal.type.dtype
    return constant(literal.value["key"] if dtype == dtypes.KEY else literal.value, stored_dtype(dtype))


class Elementwise(NamedTuple):
    equation: Equation
    rsqrt: Callable[[Expr], Expr] | None
    """The target's own expansion, if it has one."""

    def build(self, args: Sequence[Expr]) -> Expr:
        name, params = self.equation.primitive.name, self.equation.params
        if name == "rsqrt" and self.rsqrt and args[0].dtype in ops.MACHINE_FLOATS:
            return self.rsqrt(*args)
        if name == "select":
            return select(*args)
        if name == "convert":
            return expression.convert(args[0], params["dtype"])
        if name == "bitcast":
            return expression.bitcast(args[0], stored_dtype(params["dtype"]))
        if name == "fma":
            (x, y, z), (product_sign, term_sign) = args, params["signs"]
            return expression.fma(x if product_sign > 0 else -x, y, z if term_sign > 0 else -z)
        return index.arithmetic(OPERATIONS[name], args)


class Selection(NamedTuple):
    """The first operand whose condition holds. Failing that the `default`, or with none the last operand."""

    conditions: Sequence[Expr]
    default: Expr | None = None

    def build(self, args: Sequence[Expr]) -> Expr:
        result = args[-1] if self.default is None else self.default
        for position in reversed(range(len(self.conditions))):
            result = select(self.conditions[position], args[position], result)
        return result


class Reduction(NamedTuple):
    """Of one operand, or of the product of two."""

    combine: Op
    over: Axes

    def build(self, args: Sequence[Expr]) -> Expr:
        return reduce(self.combine, self.over, args[0] * args[1] if len(args) > 1 else args[0])


Formula = Elementwise | Selection | Reduction
"""How an element is made from the elements that it reads."""
IDENTITY = Selection(())


def _zero(equation: Equation) -> Expr:
    return constant(0, stored_dtype(equation.outputs[0].type.dtype))


def _pad(equation: Equation, at: Index) -> tuple[Reads, Selection]:
    (x,) = equation.inputs
    inside, source = TRUE, []
    for position, size, (before, _, gap) in zip(at, x.type.shape, equation.params["padding"]):
        position = index.shift(position, -before)
        inside &= index.within(position, size + (size - 1) * gap)
        inside &= expression.equal(index.modulo(position, gap + 1), 0)
        source.append(ZERO if size == 1 else index.floor_div(position, gap + 1))
    return [(x, tuple(source))], Selection([inside], _zero(equation))


def _concatenate(equation: Equation, at: Index) -> tuple[Reads, Selection]:
    axis = equation.params["axis"]
    position, reads, stops = at[axis], [], []
    edges = [0, *itertools.accumulate(x.type.shape[axis] for x in equation.inputs)]
    for x, start, stop in zip(equation.inputs, edges, edges[1:]):
        if not known_at_most(stop, position.low) and not known_at_most(position.high + 1, start):
            inner = ZERO if stop - start == 1 else index.shift(position, -start)
            reads.append((x, (*at[:axis], inner, *at[axis + 1 :])))
            stops.append(stop)
    return reads, Selection([position < stop for stop in stops[:-1]], None if reads else _zero(equation))


def view_reads(equation: Equation, at: Index) -> tuple[Reads, Selection]:
    """The elements that a view reads for its element `at`, and how it picks among them."""
    primitive, params = equation.primitive, equation.params
    if primitive is views.iota:
        return [], Selection((), at[params["axis"]])
    if primitive is size_value:
        return [], Selection((), constant(params["size"], expression.INDEX))
    if primitive is views.pad:
        return _pad(equation, at)
    if primitive is views.concatenate:
        return _concatenate(equation, at)
    (x,) = equation.inputs
    shape = x.type.shape
    source: Sequence[Expr]
    if primitive is views.reshape:
        source = _reshaped(at, params["shape"], shape)
    elif primitive is views.transpose:
        source = [at[axis] for axis in views.inverse_permutation(params["permutation"])]
    elif primitive is views.broadcast:
        source = [ZERO if size == 1 else at[axis] for size, axis in zip(shape, params["axes"])]
    elif primitive is windows:
        along = index.affine([(at[params["axis"]], params["stride"]), (at[-1], params["dilation"])])
        source = [along if n == params["axis"] else position for n, position in enumerate(at[:-1])]
    elif primitive is views.reverse:
        source = [index.shift(p, shape[n] - 1, -1) if n in params["axes"] else p for n, p in enumerate(at)]
    else:
        source = list(map(index.shift, at, params["starts"], params["steps"]))
    return [(x, tuple(source))], IDENTITY


def _reshaped(at: Index, shape: Shape, source_shape: Shape) -> Index:
    if [size for size in shape if size != 1] == [size for size in source_shape if size != 1]:
        positions = iter([position for position, size in zip(at, shape) if size != 1])
        return tuple(ZERO if size == 1 else next(positions) for size in source_shape)
    return index.unflatten(index.flatten(at, shape), source_shape)


@dataclasses.dataclass(frozen=True)
class Contraction:
    """A reduction or a dot_general, as a loop nest over `shape` of which the `reduced` axes are combined."""

    combine: Op
    shape: Shape
    reduced: tuple[int, ...]
    kept: tuple[int, ...]
    """The axis of `shape` for each axis of the result."""
    operands: tuple[tuple[Atom, tuple[int, ...]], ...]
    """Each operand, with the axis of `shape` for each of its own. Two are multiplied."""

    @property
    def length(self) -> int:
        """How many values meet in each element of the result."""
        return math.prod(self.shape[axis] for axis in self.reduced)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reads(self, at: Index) -> Reads:
        return [(x, tuple(at[axis] for axis in axes)) for x, axes in self.operands]


def contraction_of(equation: Equation) -> Contraction | None:
    if equation.primitive in reductions.COMBINERS:
        (x,), axes = equation.inputs, tuple(sorted(equation.params["axes"]))
        everything = tuple(range(x.type.ndim))
        combine = ops.BY_NAME[reductions.COMBINERS[equation.primitive]]
        return Contraction(
            combine, x.type.shape, axes, views.other_axes(x.type.ndim, axes), ((x, everything),)
        )
    if equation.primitive is not dot_general:
        return None
    contract, batch = equation.params["contract"], equation.params["batch"]
    free = free_axes(equation.inputs[0].type, equation.inputs[1].type, contract, batch)
    # The nest follows the layout of the larger operand, and then the other's own axes.
    major = int(hint(equation.inputs[1].type.size) > hint(equation.inputs[0].type.size))
    minor, large, small = 1 - major, equation.inputs[major].type, equation.inputs[1 - major].type
    places = {major: dict(enumerate(range(large.ndim)))}
    places[minor] = dict(zip(contract[minor] + batch[minor], contract[major] + batch[major]))
    places[minor].update((axis, large.ndim + n) for n, axis in enumerate(free[minor]))
    return Contraction(
        ops.ADD,
        large.shape + tuple(small.shape[axis] for axis in free[minor]),
        tuple(sorted(contract[major])),
        tuple([places[0][axis] for axis in batch[0] + free[0]] + [places[1][axis] for axis in free[1]]),
        tuple(
            (x, tuple(places[n][axis] for axis in range(x.type.ndim))) for n, x in enumerate(equation.inputs)
        ),
    )


@estimating
def is_tiled_matmul(equation: Equation) -> bool:
    """Whether tiles pay: both operands are reused, and there is enough work to repay packing."""
    if equation.primitive is not dot_general:
        return False
    x, y = (operand.type for operand in equation.inputs)
    if x.dtype.itemsize < 4 and x.dtype.kind not in "iu":
        return False
    free = free_axes(x, y, equation.params["contract"], equation.params["batch"])
    rows, columns = (math.prod(operand.shape[axis] for axis in axes) for operand, axes in zip((x, y), free))
    length = math.prod(x.shape[axis] for axis in equation.params["contract"][0])
    is_large = max(rows, columns) >= _TILED_SIDE and rows * columns * length > _TILED_WORK
    return min(rows, columns) > 1 and length > _TILED_CONTRACTION and is_large
