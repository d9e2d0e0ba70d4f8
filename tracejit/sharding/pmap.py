"""`pmap`: a function that runs on every rank, with an axis for the rank's one device."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from tracejit.api.arguments import Function, argument_numbers, as_arrays, describe_argument, name_of, wraps
from tracejit.api.devices import option_for_each_leaf
from tracejit.api.jit.decorator import jit
from tracejit.primitives.views import replaced, reshaped
from tracejit.runtime.devices import Device
from tracejit.runtime.mpi.ranks import process_count
from tracejit.sharding.mapping import shard_map
from tracejit.sharding.parts import local_part, make_array_from_single_device_arrays
from tracejit.sharding.specs import NamedSharding, PartitionSpec, make_mesh
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.boundary import as_library, as_user
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import current_trace

_UNNAMED = "<pmap>"


def _position(name: str, option: str, axis: Any, ndim: int) -> int:
    if not isinstance(axis, int) or not -ndim <= axis < ndim:
        problem = f"expected None or one of {ndim} axes in {option}, but got {axis!r}"
        raise located(ValueError, f"{name}: {problem}.")
    return axis % ndim


def _with_shape(x: Array, shape: tuple[int, ...]) -> Array:
    return reshaped(x, shape).with_weak_type(x.weakness)


def pmap(
    fun: Function,
    axis_name: str | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Iterable[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Iterable[int] = (),
) -> Function:
    """Compile `fun`, and run it on every rank, where collectives over `axis_name` join them.

    Arguments and results are each rank's own. Their mapped axis counts the rank's devices, so its size is 1.
    Keyword arguments are mapped along their first axis. Nothing is donated.
    """
    name, count = f"pmap({name_of(fun)})", process_count()
    static = argument_numbers(static_broadcasted_argnums, "pmap", "static_broadcasted_argnums")
    if axis_size not in (None, count) or (devices is not None and len(devices) != count):
        problem = f"it runs on one device of each rank, which makes {count}"
        raise located(ValueError, f"{name}: {problem}, but got axis_size={axis_size} and devices={devices}.")
    mesh = make_mesh(count, _UNNAMED if axis_name is None else axis_name)
    sharding = NamedSharding(mesh, PartitionSpec(*mesh.axis_names))
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    def by_rank(x: Array) -> Array:
        """Each rank's `x`, along a new first axis."""
        part = _with_shape(x, (1, *x.shape))
        whole = (
            make_array_from_single_device_arrays((count, *x.shape), sharding, [part]) if count > 1 else part
        )
        return whole.with_weak_type(x.weakness)

    @functools.partial(jit, static_argnums=0)
    @as_library
    @wraps(fun, "pmap")
    def on_ranks(fixed: tuple[tuple[int, Any], ...], args: Any, kwargs: Any) -> Any:
        def on_rank(*parts: Any) -> Any:
            leaves, structure = pytree.flatten(parts)
            own, keywords = pytree.unflatten(structure, [_with_shape(x, x.shape[1:]) for x in leaves])
            result = as_user(fun)(*[dict(fixed).get(n, x) for n, x in enumerate(own)], **keywords)
            leaves, structure = pytree.flatten(result)
            arrays = [to_input(y, name) for y in leaves]
            return pytree.unflatten(structure, [_with_shape(y, (1, *y.shape)) for y in arrays])

        specs = {"in_specs": sharding.spec, "out_specs": sharding.spec}
        return shard_map(as_library(on_rank), mesh=mesh, check_vma=False, **specs)(args, kwargs)

    def without_axis(x: Array, axis: int | None) -> Array:
        if axis is None:
            return x
        if x.shape[axis := _position(name, "in_axes", axis, x.ndim)] != 1:
            problem = f"a rank has one device, so expected axis {axis} of {x.type} to have the size 1"
            raise located(ValueError, f"{name}: {problem}. Use vmap for a batch, or mpiexec for more ranks.")
        return _with_shape(x, replaced(x.shape, axis))

    def with_axis(y: Array, axis: int | None) -> Array:
        shape = list(y.shape[1:])
        if axis is not None:
            shape.insert(_position(name, "out_axes", axis, y.ndim), 1)
        return _with_shape(local_part(y), tuple(shape))

    @wraps(fun, "pmap")
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if count > 1 and current_trace.get() is not None:
            raise located(ValueError, f"{name}: on several ranks it cannot be transformed. Use shard_map.")
        if max(static, default=-1) >= len(args):
            problem = (
                f"static_broadcasted_argnums is {static}, but there are {len(args)} positional arguments"
            )
            raise located(ValueError, f"{name}: {problem}.")
        dynamic = tuple(None if n in static else x for n, x in enumerate(args))
        leaves, structure = pytree.flatten((dynamic, kwargs))
        given = in_axes
        if type(given) is tuple:
            given = tuple(None if n in static else axes for n, axes in enumerate(given))
        axes = option_for_each_leaf(name, "in_axes", (given, 0), structure)
        if all(axis is None for axis in axes):
            raise located(ValueError, f"{name}: expected at least one argument with a mapped axis.")
        arrays = as_arrays(leaves, name, functools.partial(describe_argument, fun, structure))
        operands = pytree.unflatten(structure, map(by_rank, map(without_axis, arrays, axes)))
        results, structure = pytree.flatten(on_ranks(tuple((n, args[n]) for n in static), *operands))
        axes = option_for_each_leaf(name, "out_axes", out_axes, structure)
        return pytree.unflatten(structure, map(with_axis, results, axes))

    return mapped
