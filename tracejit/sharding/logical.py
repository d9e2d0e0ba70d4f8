"""`shard_map` on logical devices. They share one process and its memory, so each mesh axis is a batch."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tracejit.primitives.distributed.collectives import mesh_index
from tracejit.primitives.higher_order.control import COUNTER
from tracejit.primitives.views import iota, reshaped, slice_axis, transpose
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.ir.regions import Regions
from tracejit.trace.lists import split_list
from tracejit.trace.meshes import Layout, Mesh
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import evaluate, interpret, replay
from tracejit.transforms.batching import batch_program


def _asks_for_index(program: Program) -> bool:
    return any(equation.primitive is mesh_index for equation in program.all_equations())


def _taking_indices(program: Program, mesh: Mesh) -> Program:
    """The Program with the position along each mesh axis as its first inputs, in place of `mesh_index`."""
    count = len(mesh.axis_names)

    def apply(indices: Sequence[Array], equation: Equation, operands: list[Array]) -> Sequence[Array]:
        primitive = equation.primitive
        if primitive is mesh_index:
            return [indices[mesh.axis_names.index(equation.params["axis"].name)]]
        if not primitive.regions or not any(map(_asks_for_index, equation.programs())):
            return replay(equation, operands)
        regions = Regions(equation)
        if regions.interface.is_fixed:  # a custom derivative's operands cannot change
            return replay(equation, operands)
        bodies = [_taking_indices(body, mesh) for body in regions.bodies]
        test = regions.test and _taking_indices(regions.test, mesh)
        selector, rest = split_list(operands, regions.selectors)
        return primitive.bind(
            [*selector, *indices, *rest], regions.rebuilt(bodies, test, regions.consts + count)
        )

    def run(*args: Array) -> list[Array]:
        return interpret(program, args[count:], functools.partial(apply, args[:count]))

    return stage(run, [COUNTER] * count + program.input_types)


def _labels(layout: Layout) -> list[Any]:
    """The axes of an array that is cut into its parts: mesh axes by name, and a part's own by number."""
    return [label for number, names in enumerate(layout) for label in (*names, number)]


def _stacked(x: Array, layout: Layout, mesh: Mesh) -> Array:
    """The parts of an array, along a leading axis for each mesh axis that divides it."""
    labels, sizes = _labels(layout), [size // mesh.parts(names) for size, names in zip(x.shape, layout)]
    cut = reshaped(x, [mesh.shape[label] if label in mesh.shape else sizes[label] for label in labels])
    order = [labels.index(label) for label in (*mesh.axis_names, *range(x.ndim)) if label in labels]
    return transpose(cut, permutation=tuple(order))


def _joined(y: Array, layout: Layout, mesh: Mesh) -> Array:
    """An array from every device's part. Along a mesh axis that does not divide it, the first one counts."""
    labels, every = _labels(layout), [*mesh.axis_names, *range(len(layout))]
    copies = [name for name in mesh.axis_names if name not in labels]
    for name in copies:
        y = slice_axis(y, every.index(name), 0, 1)
    shape = [size * mesh.parts(names) for size, names in zip(y.shape[len(mesh.axis_names) :], layout)]
    return reshaped(transpose(y, permutation=tuple(map(every.index, copies + labels))), shape)


def on_logical_devices(
    body: Program, mesh: Mesh, inputs: Sequence[Layout], outputs: Sequence[Layout], *operands: Array
) -> list[Array]:
    """The whole results of a `shard_map`'s body, from its whole operands."""
    program = _taking_indices(body, mesh)
    for name, size in reversed(mesh.shape.items()):
        mapped = [name == other for other in mesh.axis_names] + [name in _labels(x) for x in inputs]
        program = batch_program(program, tuple(mapped), size, (True,) * len(outputs))[0]
    indices = [iota(shape=(size,), axis=0) for size in mesh.axis_sizes]
    parts = [_stacked(x, layout, mesh) for x, layout in zip(operands, inputs)]
    return [_joined(y, layout, mesh) for y, layout in zip(evaluate(program, indices + parts), outputs)]
