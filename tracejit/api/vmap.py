"""`vmap`: a function of one example, applied to many."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tracejit.api import named_axes
from tracejit.api.annotations import call_checked
from tracejit.api.arguments import Function, as_arrays, as_count, describe_argument, name_of, wraps
from tracejit.api.refs import with_parameters, with_values
from tracejit.api.tracing import trace_function
from tracejit.primitives.distributed.collectives import Axis
from tracejit.primitives.views import iota, move_axis
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import hooks
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.lists import drop_where, keep_where, merge_lists, not_none, split_list
from tracejit.trace.observation import unobserved
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.transforms.autodiff.jvp import without_rules
from tracejit.transforms.batching import batch_program


def _axes(name: str, option: str, axes: Any, structure: PyTreeDef) -> list[int | None]:
    if axes is None or type(axes) is int:
        return [axes] * structure.num_leaves
    try:
        given = pytree.broadcast_prefix(axes, structure)
    except ValueError:
        what, root = (
            ("an entry for each positional argument", "args")
            if option == "in_axes"
            else ("the structure of the result", "the result")
        )
        outline = pytree.flatten(axes, lambda x: x is None)[1]
        problem = pytree.describe_difference(outline, structure, root, as_prefix=True)
        raise located(ValueError, f"{name}: {option} must have {what}. For {axes!r}, {problem}.") from None
    if not all(
        axis is None or (isinstance(axis, int | np.integer) and not isinstance(axis, bool)) for axis in given
    ):
        raise located(TypeError, f"{name}: {option} must hold integers or None, but got {axes!r}.")
    return given


def _in_range(name: str, axis: int, ndim: int, describe: Callable[[], str], advice: str) -> int:
    if not -ndim <= axis < ndim:
        raise located(
            ValueError,
            f"{name}: axis {axis} is out of range for {describe()}, which has {ndim} axes.{advice}",
        )
    return int(axis) % ndim


@takes_callbacks("fun")
def vmap(
    fun: Function,
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable = None,
    axis_size: int | None = None,
    spmd_axis_name: Hashable = None,
) -> Function:
    """Map a function over an axis of its arguments, as one computation on whole arrays.

    `in_axes` gives the mapped axis of each positional argument, or None for one that the whole batch
    shares; `out_axes` says where that axis goes in each result. Both may be pytrees, or prefixes
    of them. Keyword arguments are mapped over their first axis. `axis_size` gives the batch
    size, and is needed only if nothing is mapped. With an `axis_name`, `lax.psum` and its
    relatives work across the batch. `spmd_axis_name` changes nothing: layouts follow from the operands.
    """
    if isinstance(in_axes, dict):
        problem = f"in_axes has an entry for each positional argument, but got {in_axes!r}"
        raise located(TypeError, f"vmap: {problem}. For one argument that is a dict, put it in a tuple.")

    @wraps(fun, "vmap")
    @unobserved
    def mapped(*args: Any, **kwargs: Any) -> Any:
        name = f"vmap({name_of(fun)})"
        leaves, structure = pytree.flatten((args, kwargs))
        axes = _axes(
            name, "in_axes", tuple(in_axes) if isinstance(in_axes, list) else in_axes, structure.child(0)
        )
        axes += [0] * (len(leaves) - len(axes))
        flags = not_none(axes)
        numbers = keep_where(range(len(leaves)), flags)

        def describe(n: int) -> str:
            return describe_argument(fun, structure, numbers[n]) if n < len(numbers) else "axis_index"

        advice = " Use None in in_axes for an argument that is not mapped."
        arrays = as_arrays(with_values(keep_where(leaves, flags)), name, describe, advice.strip())
        for n, (x, axis) in enumerate(zip(arrays, [axis for axis in axes if axis is not None])):
            arrays[n] = move_axis(x, _in_range(name, axis, x.ndim, functools.partial(describe, n), advice), 0)
        batch_size = _batch_size(name, arrays, axis_size, describe)

        indices = [] if axis_name is None else [iota(shape=(batch_size,), axis=0)]
        arrays += indices

        def call(*traced: Array) -> Any:
            given, own = split_list(traced, len(numbers))
            if hooks.nominal:
                hooks.nominal.note_inputs(traced, arrays)
            example = with_parameters(merge_lists(flags, given, drop_where(leaves, flags)), leaves)
            example_args, example_kwargs = pytree.unflatten(structure, example)
            with named_axes.binding([(Axis(axis_name, batch_size, None), index) for index in own]):
                return call_checked(fun, example_args, example_kwargs)

        specs = [(x.type.with_shape(x.shape[1:]), x.weakness) for x in arrays]
        traced = trace_function(name, call, specs, describe, writable=True, immediate=True)
        places = _axes(name, "out_axes", out_axes, traced.structure)
        places += [axes[traced.parameters[x]] if x in traced.parameters else None for x in traced.writes]
        inputs = (False,) * len(traced.captured) + (True,) * len(arrays)
        batched, outputs = batch_program(traced.program, inputs, batch_size, not_none(places))

        def result_name(n: int) -> str:
            return "the result" + pytree.leaf_paths(traced.structure)[n]

        for variable in keep_where(traced.writes, outputs[len(traced.weak) :]):
            if variable not in traced.parameters:
                raise located(
                    ValueError,
                    f"{name}: a {variable.noun} ({variable.type}) is set to a value that differs across the "
                    "batch, but the whole batch shares it. Return the values, and set it outside vmap, or "
                    "map over a ref with a row for each element.",
                )
        # Every float from a custom derivative is mapped, even one whose value the whole batch shares.
        repeated = [place is None and varies for place, varies in zip(places, outputs)]
        for n in keep_where(range(len(places)), repeated):
            if not batch_size or batch_program(without_rules(traced.program), inputs, batch_size)[1][n]:
                raise located(
                    ValueError,
                    f"{name}: out_axes is None for {result_name(n)}, but it differs across the batch.",
                )
        values = [
            y[0] if flag else y for y, flag in zip(evaluate(batched, traced.captured + arrays), repeated)
        ]
        if hooks.nominal:
            values = [y if n is None else hooks.nominal.after_vmap(arrays, y) for y, n in zip(values, places)]
        placed = [
            y
            if place is None
            else move_axis(y, 0, _in_range(name, place, y.ndim, functools.partial(result_name, n), ""))
            for n, (y, place) in enumerate(zip(values, places))
        ]
        return traced.results(placed, leaves)

    return mapped


def _batch_size(name: str, arrays: list[Array], axis_size: int | None, describe: Callable[[int], str]) -> int:
    if not arrays and axis_size is None:
        raise located(
            ValueError, f"{name}: no argument is mapped. Give an integer in in_axes, or pass axis_size."
        )
    batch_size = arrays[0].shape[0] if axis_size is None else as_count(axis_size, name, "axis_size")
    for n, x in enumerate(arrays):
        if x.shape[0] != batch_size:
            first = describe(0) if axis_size is None else "axis_size"
            raise located(
                ValueError,
                f"{name}: the mapped axes must have one size, but {first} has {batch_size} and "
                f"{describe(n)} has {x.shape[0]}. Use None in in_axes for an argument that is not mapped.",
            )
    return batch_size
