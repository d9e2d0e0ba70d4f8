"""JAX's current mesh, its axis types, and its ways to arrange devices."""

from __future__ import annotations

import contextlib
import enum
import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

import tracejit
from tracejit.api.arguments import Function, flatten_arrays, name_of, wraps
from tracejit.api.named_axes import Settling
from tracejit.compat.devices import backends
from tracejit.compat.registry import provide
from tracejit.runtime.devices import Device
from tracejit.sharding import (
    PartitionSpec,
    SingleDeviceSharding,
    default_mesh,
    get_default_mesh,
    relayout,
)
from tracejit.sharding.mapping import mapped_over_ranks
from tracejit.sharding.nominal import nominal_of
from tracejit.sharding.specs import required_mesh
from tracejit.trace.errors import located
from tracejit.trace.meshes import NO_MESH, AbstractMesh, AxisType, Mesh
from tracejit.trace.pytrees import pytree


def make_mesh(
    axis_shapes: Sequence[int],
    axis_names: Sequence[str],
    axis_types: Sequence[AxisType] | None = None,
    *,
    devices: Sequence[Device] | None = None,
) -> Mesh:
    """`tracejit.make_mesh`, whose `devices` are Devices, and whose axes are explicit by default."""
    if axis_types is None:
        axis_types = (AxisType.Explicit,) * (1 if isinstance(axis_names, str) else len(axis_names))
    chosen = backends.devices() if devices is None else devices
    return tracejit.make_mesh(axis_shapes, axis_names, axis_types, devices=chosen)


def get_mesh() -> Mesh | AbstractMesh:
    """The default mesh, or else one that is `empty`."""
    return get_default_mesh() or NO_MESH


def get_abstract_mesh() -> AbstractMesh:
    """The axes of the default mesh, or else none."""
    return get_mesh().abstract_mesh


def use_abstract_mesh(mesh: AbstractMesh) -> contextlib.AbstractContextManager[Any]:
    """In this `with` block the default mesh has these axes."""
    if mesh.empty:
        return tracejit.config.override(mesh=False)
    return default_mesh(required_mesh("use_abstract_mesh", mesh).update(axis_types=mesh.axis_types))


def _with_axis_type(axes: str | Sequence[str] | None, kind: AxisType) -> Any:
    mesh = get_abstract_mesh()
    names = mesh.axis_names if axes is None else (axes,) if isinstance(axes, str) else axes
    if unknown := [name for name in names if name not in mesh.shape]:
        problem = f"the default mesh has the axes {mesh.axis_names}, but not {unknown[0]!r}"
        raise located(ValueError, f"{kind.name.lower()}_axes: {problem}.")
    return use_abstract_mesh(mesh.update_axis_types(dict.fromkeys(names, kind)))


def reshard(xs: Any, out_shardings: Any) -> Any:
    """Another name for `relayout`."""
    return relayout(xs, out_shardings)


def auto_axes(f: Function | None = None, /, *, axes: Any = None, out_sharding: Any = None) -> Any:
    """`f`, run with these axes of the default mesh marked `Auto`. Its results get `out_sharding`."""
    if f is None:
        return functools.partial(auto_axes, axes=axes, out_sharding=out_sharding)

    @functools.wraps(f)
    def run(*args: Any, out_sharding: Any = out_sharding, **kwargs: Any) -> Any:
        with _with_axis_type(axes, AxisType.Auto):
            result = f(*args, **kwargs)
        return result if out_sharding is None else relayout(result, out_sharding)

    return run


def explicit_axes(f: Function | None = None, /, *, axes: Any = None, in_sharding: Any = None) -> Any:
    """`f`, run with these axes of the default mesh marked `Explicit`. Its arguments get `in_sharding`."""
    if f is None:
        return functools.partial(explicit_axes, axes=axes, in_sharding=in_sharding)

    @functools.wraps(f)
    def run(*args: Any, in_sharding: Any = in_sharding, **kwargs: Any) -> Any:
        with _with_axis_type(axes, AxisType.Explicit):
            return f(*(args if in_sharding is None else relayout(args, in_sharding)), **kwargs)

    return run


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """The devices in an array of this shape, in their order. The options concern only a TPU's network."""
    chosen = backends.devices() if devices is None else devices
    if math.prod(mesh_shape) != len(chosen):
        problem = (
            f"the shape {tuple(mesh_shape)} needs {math.prod(mesh_shape)} devices, but got {len(chosen)}"
        )
        raise located(ValueError, f"create_device_mesh: {problem}.")
    return np.array(chosen).reshape(mesh_shape)


def create_hybrid_device_mesh(
    mesh_shape: Sequence[int],
    dcn_mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    process_is_granule: bool = False,
    should_sort_granules_by_key: bool = True,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """A grid of `dcn_mesh_shape` blocks, each of `mesh_shape` consecutive devices."""
    if (count := len(mesh_shape)) != len(dcn_mesh_shape):
        problem = f"expected shapes of one length, but got {mesh_shape} and {dcn_mesh_shape}"
        raise located(ValueError, f"create_hybrid_device_mesh: {problem}.")
    blocks = create_device_mesh((*dcn_mesh_shape, *mesh_shape), devices)
    interleaved = blocks.transpose([n for axis in range(count) for n in (axis, axis + count)])
    return interleaved.reshape(np.multiply(dcn_mesh_shape, mesh_shape))


class _Inference(enum.Enum):
    Infer = enum.auto()


def _inferred_specs(name: str, mesh: Mesh, args: tuple[Any, ...]) -> Any:
    """The specs that arguments have. Other specs would give other numbers, so none is guessed."""

    def spec(x: Any) -> PartitionSpec:
        if mesh.size == 1 or not np.ndim(x):
            return PartitionSpec()
        found = nominal_of(x)
        if not mesh.is_logical or not mesh.are_all_axes_explicit:
            problem = "they are only inferred on logical devices, whose mesh has explicit axes"
        elif not found.is_certain or found.sharding is None or found.sharding.mesh.shape != mesh.shape:
            problem = (
                f"the sharding of an argument of the shape {np.shape(x)} is not known. Or reshard it first"
            )
        else:
            return found.sharding.spec
        raise located(TypeError, f"{name}: give in_specs: {problem}.")

    return tracejit.tree.map(spec, args)


def shard_map(
    f: Function | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = _Inference.Infer,
    mesh: Mesh | AbstractMesh | None = None,
    axis_names: Collection[str] = frozenset(),
    check_vma: bool = True,
) -> Any:
    """`tracejit.shard_map`, in which a replicated value's cotangent is always summed over the ranks."""
    if f is None:
        options: dict[str, Any] = {"mesh": mesh, "axis_names": axis_names, "check_vma": check_vma}
        return functools.partial(shard_map, in_specs=in_specs, out_specs=out_specs, **options)
    if axis_names:
        sizes = required_mesh("shard_map", mesh).shape
        if left := [name for name, size in sizes.items() if size > 1 and name not in axis_names]:
            problem = f"tracejit maps over every axis of a mesh, but axis_names leaves out {left}"
            raise located(NotImplementedError, f"shard_map: {problem}.")
    settling = Settling.ALL if check_vma else Settling.NONE
    if in_specs is not _Inference.Infer:
        return mapped_over_ranks(f, mesh, in_specs, out_specs, settling)

    @wraps(f, "shard_map")
    def mapped(*args: Any) -> Any:
        name = f"shard_map({name_of(f)})"
        specs = _inferred_specs(name, required_mesh(name, mesh), args)
        return mapped_over_ranks(f, mesh, specs, out_specs, settling)(*args)

    return mapped


def _with_mapped_axes(name: str, tree: Any, axes: Any, axis_name: str, to_front: bool) -> tuple[Any, Any]:
    """A pytree with its mapped axes moved to the front or back from there, and its PartitionSpecs."""
    leaves, structure = flatten_arrays(tree, name, "args")
    try:
        given = pytree.broadcast_prefix(axes, structure)
    except ValueError:
        raise located(
            ValueError, f"{name}: the axes {axes!r} do not have the structure of the arrays."
        ) from None
    moves = [() if axis is None else (axis, 0) if to_front else (0, axis) for axis in given]
    moved = [tracejit.numpy.moveaxis(x, *move) if move else x for x, move in zip(leaves, moves)]
    specs = [tracejit.P(axis_name) if move else tracejit.P() for move in moves]
    return structure.unflatten(moved), structure.unflatten(specs)


def smap(f: Function | None = None, /, *, in_axes: Any, out_axes: Any, axis_name: str) -> Any:
    """`shard_map` over one axis of the current mesh, with `vmap`'s way to say which axes are divided."""
    if f is None:
        return functools.partial(smap, in_axes=in_axes, out_axes=out_axes, axis_name=axis_name)
    name, inputs = f"smap({name_of(f)})", tuple(in_axes) if isinstance(in_axes, list) else in_axes
    out_specs = tracejit.tree.map(lambda _: tracejit.P(axis_name), out_axes)

    def on_parts(*parts: Any) -> Any:
        result = f(*_with_mapped_axes(name, parts, inputs, axis_name, False)[0])
        return _with_mapped_axes(name, result, out_axes, axis_name, True)[0]

    @wraps(f, "smap")
    def mapped(*args: Any) -> Any:
        required_mesh(name)
        moved, specs = _with_mapped_axes(name, args, inputs, axis_name, True)
        run = shard_map(
            wraps(f, "smap")(on_parts), in_specs=specs, out_specs=out_specs, axis_names={axis_name}
        )
        return _with_mapped_axes(name, run(*moved), out_axes, axis_name, False)[0]

    return mapped


def _older_shard_map(f: Function, mesh: Any, in_specs: Any, out_specs: Any, check_rep: bool = True) -> Any:
    """`jax.shard_map`, with its older signature."""
    return shard_map(f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep)


provide("jax", make_mesh=make_mesh, reshard=reshard, shard_map=shard_map, smap=smap)
provide(
    "jax.sharding",
    auto_axes=auto_axes,
    explicit_axes=explicit_axes,
    get_abstract_mesh=get_abstract_mesh,
    get_mesh=get_mesh,
    make_single_device_sharding=SingleDeviceSharding,
    reshard=reshard,
    use_abstract_mesh=use_abstract_mesh,
)
provide(
    "jax.experimental.mesh_utils",
    create_device_mesh=create_device_mesh,
    create_hybrid_device_mesh=create_hybrid_device_mesh,
)
provide("jax.experimental.shard_map", shard_map=_older_shard_map)
