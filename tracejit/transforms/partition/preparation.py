"""Rewriting a Program into operations that each have a simple way to be divided."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.primitives import elementwise, reductions, views
from tracejit.primitives.distributed import collectives, layouts, settling
from tracejit.primitives.higher_order import calls, control
from tracejit.trace.array import Array
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Atom, Equation, Program
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.lists import split_list
from tracejit.trace.meshes import Layout, Mesh
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import Values, replay, visit
from tracejit.trace.types import ArrayType, Shape
from tracejit.transforms.caching import cached
from tracejit.transforms.dead_code import eliminate_dead_code
from tracejit.transforms.optimize.recognition import recognize_attention

_ON_A_MESH = (layouts.relayout, layouts.to_local, layouts.from_local)


@cached
def meshes_of(program: Program) -> frozenset[Mesh]:
    """The meshes of several ranks that a Program names."""
    found = set()
    for equation in program.all_equations():
        if equation.primitive in _ON_A_MESH:
            found.add(equation.params["mesh"])
        elif (
            isinstance(axis := equation.params.get("axis"), collectives.Axis)
            and axis.mesh
            and axis.mesh.size > 1
        ):
            found.add(axis.mesh)
    return frozenset(found)


def mentions_mesh(program: Program) -> bool:
    return bool(meshes_of(program))


@cached
def flattened(program: Program) -> Program:
    """Without calls, which have been differentiated by now, and without what nothing needs."""
    inlined = stage(lambda *args: _inlined(program, args), program.input_types)
    return eliminate_dead_code(stage(lambda *args: _with_grids(inlined, args), program.input_types))


def _grid_type(*types: ArrayType, body: Program, consts: int, grid: Shape) -> list[ArrayType]:
    return [y.with_shape(grid + y.shape) for y in body.output_types]


over_grid: Primitive[list[Array]] = Primitive("over_grid", _grid_type, layouts.needs_partition, multiple=True)
"""over_grid(*consts, *xs, body, consts, grid): independent steps, along several first axes.

As a scan they have one flat axis, of which a rank's part of the grid need not be a range.
"""


def _with_grids(program: Program, args: Sequence[Array]) -> list[Array]:
    values = Values(zip(program.inputs, args))
    unreshaped: dict[Atom, Array] = {}
    for equation in visit(program.equations):
        operands, params = values.read(equation.inputs), equation.params
        if equation.primitive is views.reshape:
            x = unreshaped[equation.outputs[0]] = unreshaped.get(equation.inputs[0], operands[0])
            results = [x if x.shape == params["shape"] else views.reshape(x, **params)]
        elif grid := _grid_of(equation, unreshaped):
            consts, rows = split_list(operands, params["consts"])
            given = [unreshaped.get(x, own) for x, own in zip(equation.inputs[len(consts) :], rows)]
            given = [views.reshape(x, shape=grid + row.shape[1:]) for x, row in zip(given, rows)]
            made = over_grid(*consts, *given, body=params["body"], consts=len(consts), grid=grid)
            unreshaped.update(zip(equation.outputs, made))
            results = [views.reshape(x, shape=y.type.shape) for x, y in zip(made, equation.outputs)]
        else:
            results = replay(equation, operands)
        values.update(zip(equation.outputs, results))
    return values.read(program.outputs)


def _grid_of(equation: Equation, unreshaped: dict[Atom, Array]) -> Shape:
    """The axes that were merged to make the steps of a scan, if those are independent."""
    if equation.primitive is not control.scan or equation.params["carries"] or equation.effects:
        return ()
    for x in (
        equation.inputs[equation.params["consts"] :] if not mentions_mesh(equation.params["body"]) else ()
    ):
        before, row = unreshaped[x].shape if x in unreshaped else (), x.type.shape[1:]
        count = len(before) - len(row)
        if count > 1 and before[count:] == row and x.type.size:
            return before[:count]
    return ()


def _inlined(program: Program, args: Sequence[Array]) -> list[Array]:
    program = recognize_attention(program)
    values = Values(zip(program.inputs, args))
    for equation in visit(program.equations):
        operands = values.read(equation.inputs)
        if equation.primitive in (calls.call, calls.checkpoint, calls.custom_jvp) and not equation.params.get(
            "repeated"
        ):
            results = _inlined(equation.params["body"], operands)
        elif equation.primitive is settling.settle:
            results = [settling.undifferentiated(*operands, **equation.params)]
        else:  # the Programs that a library's primitive holds run whole, and stay as they are
            params = equation.params if equation.primitive.lowering else map_programs(equation, flattened)
            results = equation.primitive.bind(operands, params)
        values.update(zip(equation.outputs, results))
    return values.read(program.outputs)


def in_stages(equation: Equation, given: Sequence[Layout]) -> Program | None:
    """An operation along divided axes, as several that need less communication. Otherwise None."""
    if equation.primitive in (reductions.argmax, reductions.argmin) and given[0][equation.params["axis"]]:
        return _position_of_extreme(
            equation.primitive, equation.inputs[0].type, equation.params["axis"], equation.source
        )
    axes = equation.params["axes"] if equation.primitive.name == "fourier" else ()
    if len(axes) > 1 and (divided := tuple(axis for axis in axes if given[0][axis])):
        return _fourier_stages(
            equation.primitive, equation.inputs[0].type, divided, equation.source, **equation.params
        )
    return None


@cached
def _position_of_extreme(primitive: Primitive[Array], type: ArrayType, axis: int, source: Source) -> Program:
    def run(x: Array) -> list[Array]:
        extreme = reductions.reduce_max if primitive is reductions.argmax else reductions.reduce_min
        hit = (x == reductions.spread(extreme(x, axes=(axis,)), x.shape, (axis,))) | (x != x)
        positions = views.iota(shape=x.shape, axis=axis)
        candidates = elementwise.select(hit, positions, elementwise.like(x.shape[axis], positions))
        return [reductions.reduce_min(candidates, axes=(axis,))]

    return stage(run, [type], source)


@cached
def _fourier_stages(
    fourier: Primitive[Array],
    type: ArrayType,
    divided: views.Axes,
    source: Source,
    kind: str,
    axes: views.Axes,
    length: int,
) -> Program:
    """First along the axes that are whole, and then along the others. A real axis is first, or last."""
    first = tuple(axis for axis in axes if axis not in divided)
    if kind == "rfftn":
        first = first if axes[-1] in first else axes[-1:]
    else:
        first = tuple(axis for axis in first if kind != "irfftn" or axis != axes[-1]) or axes[:1]
    rest = tuple(axis for axis in axes if axis not in first)
    kinds = {"rfftn": ("rfftn", "fftn"), "irfftn": ("ifftn", "irfftn")}.get(kind, (kind, kind))

    def run(x: Array) -> list[Array]:
        for own, along in zip(kinds, (first, rest)):
            x = fourier(x, kind=own, axes=along, length=length if own == "irfftn" else x.shape[along[-1]])
        return [x]

    return stage(run, [type], source)
