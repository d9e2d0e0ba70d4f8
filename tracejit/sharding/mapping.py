"""`shard_map`: a function of one rank's parts, with explicit collectives."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tracejit.api import named_axes
from tracejit.api.annotations import call_checked
from tracejit.api.arguments import Function, as_arrays, describe_argument, name_of, wraps
from tracejit.api.named_axes import Settling
from tracejit.api.tracing import Traced, trace_function
from tracejit.primitives.distributed import collectives, layouts
from tracejit.primitives.higher_order import calls
from tracejit.sharding.logical import on_logical_devices
from tracejit.sharding.nominal import with_sharding
from tracejit.sharding.specs import NamedSharding, PartitionSpec, required_mesh
from tracejit.sharding.varying import note_body
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_user
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.meshes import Layout, Mesh, replicated
from tracejit.trace.pytrees import pytree
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.transforms.partition.variation import settled, varying


def _layouts(
    name: str, option: str, specs: Any, structure: Any, ranks: Sequence[int], mesh: Mesh
) -> list[Layout]:
    try:
        given = pytree.broadcast_prefix(specs, structure)
    except ValueError:
        what = "an entry for each argument" if option == "in_specs" else "the structure of the result"
        raise located(ValueError, f"{name}: {option} must have {what}, but is {specs!r}.") from None
    if not all(spec is None or isinstance(spec, PartitionSpec) for spec in given):
        raise located(TypeError, f"{name}: {option} must hold PartitionSpecs, but is {specs!r}.")
    if any(spec is not None and (spec.unreduced or spec.reduced) for spec in given):
        problem = f"{option} cannot have unreduced or reduced axes, but is {specs!r}. Use psum"
        raise located(NotImplementedError, f"{name}: {problem}.")
    named = [NamedSharding(mesh, PartitionSpec() if spec is None else spec) for spec in given]
    return [sharding.layout(ndim, name) for sharding, ndim in zip(named, ranks)]


def _checked_body(
    name: str,
    traced: Traced,
    inputs: Sequence[Layout],
    outputs: Sequence[Layout],
    mesh: Mesh,
    settling: Settling,
) -> Program:
    """The body with its gradients settled, once its results are known to be copies where they should be."""
    body = traced.program
    for axis in mesh.axis_names:
        uses = lambda layout, axis=axis: any(axis in axes for axes in layout)
        body = settled(
            body, tuple(map(uses, inputs)), axis, settling is Settling.ALL and mesh.shape[axis] > 1
        )
        for number, differs in enumerate(varying(body, tuple(map(uses, inputs)), axis)):
            if differs and not uses(outputs[number]):
                raise located(
                    ValueError,
                    f"{name}: the result{pytree.leaf_paths(traced.structure)[number]} may differ along the "
                    f"mesh axis {axis!r}, which its out_specs does not name. Name it there, or reduce over "
                    "it with psum or pmean. If you know that it does not differ, pass check_vma=False.",
                )
    return body


def shard_map(
    f: Function | None = None,
    /,
    *,
    mesh: Mesh | None = None,
    in_specs: Any,
    out_specs: Any,
    check_vma: bool = True,
) -> Any:
    """Run `f` on each rank's parts of the arguments, and join its results into sharded arrays.

    `in_specs` and `out_specs` are PartitionSpecs, or pytrees of them. A divided axis must divide evenly.
    Inside, `lax.psum` and its relatives communicate along the mesh's axes, and captured arrays are whole.
    A result must be the same along a mesh axis that its spec does not name, which `check_vma` checks.
    Without `f`, this returns a decorator.
    """
    if f is None:
        return functools.partial(
            shard_map, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_vma
        )
    return mapped_over_ranks(
        f, mesh, in_specs, out_specs, Settling.COMMUNICATING if check_vma else Settling.NONE
    )


def mapped_over_ranks(f: Function, mesh: Any, in_specs: Any, out_specs: Any, settling: Settling) -> Function:
    """`shard_map`, with a choice of rule for the derivatives inside. With NONE nothing is checked."""

    @wraps(f, "shard_map")
    def mapped(*args: Any) -> Any:
        name = f"shard_map({name_of(f)})"
        if named_axes.inside_shard_map():
            raise located(
                ValueError, f"{name}: it cannot be inside another. One shard_map covers every axis."
            )
        on, (leaves, structure) = required_mesh(name, mesh), pytree.flatten((args, {}))
        describe = functools.partial(describe_argument, f, structure)
        arrays = as_arrays(leaves, name, describe, "Let the function capture it.", borrow=True)
        specs = tuple(in_specs) if isinstance(in_specs, list) else in_specs
        inputs = _layouts(name, "in_specs", specs, structure.child(0), [x.ndim for x in arrays], on)
        for number, (x, layout) in enumerate(zip(arrays, inputs)):
            for axis, (size, axes) in enumerate(zip(x.shape, layout)):
                if size % on.parts(axes):
                    problem = f"{on.parts(axes)} ranks cannot share axis {axis} of {describe(number)} equally"
                    problem += f": its size is {size}"
                    raise located(ValueError, f"{name}: {problem}. Pad it, or use jit, which takes any size.")

        def call(*parts: Array) -> Any:
            note_body(on, inputs)
            axes = [collectives.Axis(axis, size, on) for axis, size in on.shape.items()]
            with named_axes.binding([(axis, collectives.mesh_index(axis=axis)) for axis in axes], settling):
                return call_checked(as_user(f), *pytree.unflatten(structure, parts))

        local = [
            (layouts.to_local.infer(x.type, on, layout), x.weakness) for x, layout in zip(arrays, inputs)
        ]
        traced = trace_function(name, call, local, describe)
        inputs = [replicated(x.ndim) for x in traced.captured] + inputs
        outputs = _layouts(
            name, "out_specs", out_specs, traced.structure, [y.ndim for y, _ in traced.specs], on
        )
        is_checked = settling is not Settling.NONE
        body = _checked_body(name, traced, inputs, outputs, on, settling) if is_checked else traced.program

        def whole(*operands: Array) -> list[Array]:
            parts = [layouts.to_local(x, mesh=on, layout=layout) for x, layout in zip(operands, inputs)]
            results = zip(evaluate(body, parts), outputs)
            return [layouts.from_local(y, mesh=on, layout=layout, summed=False) for y, layout in results]

        operands = [*traced.captured, *arrays]
        run = functools.partial(on_logical_devices, body, on, inputs, outputs) if on.is_logical else whole
        program = body if on.size == 1 else stage(run, [x.type for x in operands])
        results = calls.call(*operands, name=name, body=program, compiled=True)
        if on.is_logical:
            shardings = [NamedSharding(on, PartitionSpec(*layout)) for layout in outputs]
            results = list(map(with_sharding, results, shardings))
        return traced.results(results)

    return mapped
