"""Making arrays in a layout, and moving them between layouts."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from tracejit.api.arguments import flatten_arrays, is_array_like
from tracejit.api.devices import put_on
from tracejit.api.named_axes import inside_shard_map
from tracejit.api.tracing import trace_function
from tracejit.primitives.distributed import layouts
from tracejit.primitives.higher_order import calls
from tracejit.runtime.devices import CPU, MEMORY_KIND, LogicalDevice
from tracejit.sharding.nominal import nominal_of, with_sharding, with_sharding_of
from tracejit.sharding.specs import NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding, as_sharding
from tracejit.trace import meshes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.arrays.placement import hooks, shard_of
from tracejit.trace.errors import located
from tracejit.trace.meshes import replicated
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import current_trace, is_tracer

Function = TypeVar("Function", bound=Callable[..., Any])


def sharding_of(x: Array) -> Sharding:
    """How the array is laid out. Inside a transform that is not yet decided: use `relayout_like` there."""
    if is_tracer(x) and meshes.in_use:
        raise located(AttributeError, "sharding: a traced array has no layout yet. Use relayout_like(y, x).")
    shard = shard_of(x)
    if shard is None:
        nominal = None if inside_shard_map() else nominal_of(x).sharding
        return nominal or SingleDeviceSharding(x.device)
    return NamedSharding(shard.mesh, PartitionSpec(*shard.layout))


def _relayout_one(operation: str, x: Array, given: Any) -> Array:
    sharding, shard = as_sharding(operation, given), shard_of(x)
    if isinstance(sharding, SingleDeviceSharding):
        return with_sharding(_whole(x), sharding)
    layout = sharding.layout(x.ndim, operation)
    if inside_shard_map():
        raise located(ValueError, f"{operation}: inside shard_map every array is one rank's own.")
    if not sharding.mesh.is_multi_process:
        return with_sharding(x, sharding)
    if sharding.spec.unreduced or sharding.spec.reduced or sharding.memory_kind != MEMORY_KIND:
        problem = (
            f"on several ranks there are no unreduced or reduced axes and no host memory, but got {sharding}"
        )
        raise located(NotImplementedError, f"{operation}: {problem}.")
    if shard and shard.mesh != sharding.mesh:
        x = _whole(x)  # one computation has one mesh, so inside a transform this is refused
    return layouts.relayout(x, mesh=sharding.mesh, layout=layout)


def _whole(x: Array) -> Array:
    shard = shard_of(x)
    return layouts.relayout(x, mesh=shard.mesh, layout=replicated(x.ndim)) if shard else x


def _flatten_borrowing(operation: str, tree: Any) -> tuple[list[Array], pytree.PyTreeDef]:
    """NumPy arrays are borrowed where only a part of each will be copied."""
    leaves, structure = pytree.flatten(tree)
    if meshes.in_use and all(map(is_array_like, leaves)):
        return [to_input(x, operation, borrow=True) for x in leaves], structure
    return flatten_arrays(tree, operation, "x")


def relayout(x: Any, sharding: Any) -> Any:
    """The arrays of a pytree in a layout: a NamedSharding, a PartitionSpec, or a pytree of those.

    An ordinary array must be the same on every rank, and each keeps its part. Otherwise the ranks exchange
    only what they lack. It works inside transforms, and its derivative is the identity.
    """
    leaves, structure = _flatten_borrowing("relayout", x)
    try:
        shardings = pytree.broadcast_prefix(sharding, structure)
    except ValueError:
        problem = f"expected one sharding, or a pytree of them like that of x, but got {sharding!r}"
        raise located(ValueError, f"relayout: {problem}.") from None
    results = [_relayout_one("relayout", leaf, own) for leaf, own in zip(leaves, shardings)]
    originals = pytree.flatten(x)[0]  # what was borrowed and came back as it was must be copied after all
    copied = [
        to_input(old, "relayout") if y is leaf else y for y, leaf, old in zip(results, leaves, originals)
    ]
    return pytree.unflatten(structure, copied)


@put_on.register(NamedSharding)
@put_on.register(PartitionSpec)
def _put_sharded(sharding: NamedSharding | PartitionSpec, x: Any) -> Any:
    return relayout(x, sharding)


@put_on.register
def _put_on_one_device(sharding: SingleDeviceSharding, x: Any) -> Any:
    device = CPU if isinstance(sharding.device, LogicalDevice) else sharding.device
    return with_sharding(put_on(device, x), sharding)


@put_on.register
def _put_on_logical_device(device: LogicalDevice, x: Any) -> Any:
    return _put_on_one_device(SingleDeviceSharding(device), x)


def like(x: Array, other: Any) -> Array:
    """`x` laid out as `other`, if that is an array of its rank."""
    if not isinstance(other, Array) or other.ndim != x.ndim:
        return x
    if not meshes.in_use:
        return x if inside_shard_map() else with_sharding_of(x, other)
    if not x.ndim and not inside_shard_map():  # where it differs between ranks if `other` does
        return x
    if current_trace.get() is not None:
        return layouts.relayout_like(x, other, free=0)
    return _relayout_one("relayout_like", x, sharding_of(other))


def relayout_like(x: Any, other: Any) -> Any:
    """The arrays of a pytree, each laid out as its counterpart in `other`. It works inside transforms."""
    (leaves, structure), (models, given) = (flatten_arrays(t, "relayout_like", "x") for t in (x, other))
    if given != structure:
        problem = pytree.describe_difference(structure, given, "other")
        raise located(ValueError, f"relayout_like: {problem}.")
    for leaf, model in zip(leaves, models):
        if leaf.ndim != model.ndim:
            problem = f"expected arrays with the same number of axes, but got {leaf.type} and {model.type}"
            raise located(ValueError, f"relayout_like: {problem}.")
    return pytree.unflatten(structure, map(like, leaves, models))


def made_in_layout(name: str, make: Callable[[], Array], sharding: Any) -> Any:
    """The array that `make` gives, of which each rank computes only its part."""
    run = lambda: _relayout_one(name, make(), sharding)
    if isinstance(given := as_sharding(name, sharding), SingleDeviceSharding) or given.mesh.is_logical:
        return run()
    # One compiled call, so that the layout reaches back to where the values are made.
    traced = trace_function(name, run, [], known=[])
    return traced.results(calls.call(*traced.captured, name=name, body=traced.program, compiled=True))


def with_out_sharding(function: Function) -> Function:
    """Give a constructor or a sampler `out_sharding=`. A `_like` form otherwise follows its model."""
    name = function.__name__
    is_like = name.endswith("_like")

    @functools.wraps(function)
    def make(*args: Any, out_sharding: Any = None, **kwargs: Any) -> Any:
        if out_sharding is None:
            result = function(*args, **kwargs)
            return like(result, args[0]) if is_like and args and (meshes.in_use or hooks.nominal) else result
        return made_in_layout(name, lambda: function(*args, **kwargs), out_sharding)

    make.__signature__ = _extended_signature(function)  # type: ignore[attr-defined]
    return make  # type: ignore[return-value]


def _extended_signature(function: Callable[..., Any]) -> inspect.Signature:
    signature = inspect.signature(function)
    added = inspect.Parameter("out_sharding", inspect.Parameter.KEYWORD_ONLY, default=None, annotation="Any")
    return signature.replace(parameters=[*signature.parameters.values(), added])
