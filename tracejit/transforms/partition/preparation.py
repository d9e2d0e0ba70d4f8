"""Rewriting a Program into operations that each have a simple way to be divided."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tracejit.primitives import reductions, views
from tracejit.primitives.distributed import layouts, settling
from tracejit.primitives.higher_order import control
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Atom, Equation, Program
from tracejit.trace.ir.regions import called_body, map_programs
from tracejit.trace.lists import split_list
from tracejit.trace.meshes import Layout
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import definition_of, expansion, rewrite
from tracejit.trace.types import ArrayType, Shape
from tracejit.transforms.caching import cached
from tracejit.transforms.dead_code import eliminate_dead_code
from tracejit.transforms.optimize.recognition import recognize_attention
from tracejit.transforms.partition.variation import meshes_of


def has_independent_steps(equation: Equation) -> bool:
    """Whether it is a scan whose steps the ranks could divide between them."""
    is_map = equation.primitive is control.scan and not equation.params["carries"]
    return is_map and not equation.effects and not meshes_of(equation.params["body"])


@cached
def flattened(program: Program) -> Program:
    """Without calls, which have been differentiated by now, and without what nothing needs."""
    return eliminate_dead_code(_with_grids(rewrite(recognize_attention(program), _without_calls)))


def _grid_type(*types: ArrayType, body: Program, consts: int, grid: Shape) -> list[ArrayType]:
    return [y.with_shape(grid + y.shape) for y in body.output_types]


over_grid: Primitive[list[Array]] = Primitive("over_grid", _grid_type, layouts.needs_partition, multiple=True)
"""over_grid(*consts, *xs, body, consts, grid): independent steps, along several first axes.

As a scan they have one flat axis, of which a rank's part of the grid need not be a range.
"""


def _with_grids(program: Program) -> Program:
    unreshaped: dict[Atom, Array] = {}

    def regridded(equation: Equation, operands: list[Array]) -> list[Array] | None:
        params = equation.params
        if equation.primitive is views.reshape:
            x = unreshaped[equation.outputs[0]] = unreshaped.get(equation.inputs[0], operands[0])
            return [views.reshaped(x, params["shape"])]
        if not (grid := _grid_of(equation, unreshaped)):
            return None
        consts, rows = split_list(operands, params["consts"])
        xs = [unreshaped.get(x, own) for x, own in zip(equation.inputs[len(consts) :], rows)]
        xs = [views.reshape(x, shape=grid + row.shape[1:]) for x, row in zip(xs, rows)]
        made = over_grid(*consts, *xs, body=params["body"], consts=len(consts), grid=grid)
        unreshaped.update(zip(equation.outputs, made))
        return [views.reshape(x, shape=y.type.shape) for x, y in zip(made, equation.outputs)]

    return rewrite(program, regridded)


def _grid_of(equation: Equation, unreshaped: dict[Atom, Array]) -> Shape:
    """The axes that were merged to make the steps of a scan, if those are independent."""
    for x in equation.inputs[equation.params["consts"] :] if has_independent_steps(equation) else ():
        before, row = unreshaped[x].shape if x in unreshaped else (), x.type.shape[1:]
        count = len(before) - len(row)
        if count > 1 and before[count:] == row and x.type.size:
            return before[:count]
    return ()


def _without_calls(equation: Equation, operands: list[Array]) -> list[Array] | Program | None:
    primitive = equation.primitive
    if (body := called_body(equation)) and not equation.params.get("repeated"):
        return recognize_attention(body)
    if primitive is settling.settle:
        settling.refuse_undecided()
    if primitive.definition and not primitive.lowering:
        return definition_of(equation, "sharding")
    # Programs that a primitive holds other than as regions run whole, and stay as they are.
    return primitive.bind(operands, map_programs(equation, flattened)) if primitive.regions else None


def in_stages(equation: Equation, given: Sequence[Layout]) -> Program | None:
    """An operation along divided axes, as several that need less communication. Otherwise None."""
    if equation.primitive in (reductions.argmax, reductions.argmin) and given[0][equation.params["axis"]]:
        in_two = functools.partial(reductions.position_of_extreme, equation.primitive)
        return expansion(equation, in_two, "stages")
    axes = equation.params["axes"] if equation.primitive.traits.separable else ()
    if len(axes) > 1 and (divided := tuple(axis for axis in axes if given[0][axis])):
        assert equation.primitive.in_stages
        return expansion(equation, functools.partial(equation.primitive.in_stages, divided=divided), "stages")
    return None
