"""The options of JAX's `jit` that say where a function runs, and how its arrays are laid out."""

from __future__ import annotations

from typing import Any

from tracejit.api.arguments import Function, is_array_like, name_of, wraps
from tracejit.api.devices import default_device, device_put, option_for_each_leaf
from tracejit.compat.devices.backends import is_only_device, local_devices
from tracejit.execution import backends
from tracejit.runtime.devices import Device
from tracejit.sharding.arrays import relayout
from tracejit.sharding.specs import PartitionSpec, Sharding, SingleDeviceSharding
from tracejit.trace.arrays.formats import Format
from tracejit.trace.boundary import as_user
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree

Static = frozenset[int | str]


def _sharding(given: Any) -> Any:
    return given.sharding if isinstance(given, Format) else given


def _shardings_in(tree: Any) -> list[Any]:
    return [x for x in map(_sharding, pytree.flatten(tree)[0]) if x is not None]


def chosen_device(in_shardings: Any, out_shardings: Any, device: Any, backend: str | None) -> Device | None:
    """The one device that these options name, if they name any."""
    if device is not None and not isinstance(device, Device):
        raise located(TypeError, f"jit: expected a Device as device, but got {device!r}.")
    named = [device, backend and local_devices(backend=backend)[0]]
    for option, tree in (("in_shardings", in_shardings), ("out_shardings", out_shardings)):
        for sharding in _shardings_in(tree):
            if not isinstance(sharding, Sharding | PartitionSpec):
                problem = f"expected a Sharding, a PartitionSpec or None in {option}, but got {sharding!r}"
                raise located(TypeError, f"jit: {problem}.")
            named.append(sharding.device if isinstance(sharding, SingleDeviceSharding) else None)
    found = {x.name: x for x in named if x}
    if len(found) > 1:
        raise located(ValueError, f"jit: a function runs on one device, but got {' and '.join(found)}.")
    return next(iter(found.values()), None)


def _in_layouts(name: str, option: str, tree: Any, shardings: Any) -> Any:
    leaves, structure = pytree.flatten(tree)
    given = map(_sharding, option_for_each_leaf(name, option, shardings, structure))
    return pytree.unflatten(
        structure, [x if own is None else relayout(x, own) for x, own in zip(leaves, given)]
    )


def laid_out(fun: Function, static: Static, in_shardings: Any, out_shardings: Any) -> Function:
    """`fun`, with its results and its positional arguments that are not static put in these layouts."""
    if not _shardings_in((in_shardings, out_shardings)):
        return fun
    name = f"jit({name_of(fun)})"
    inputs = tuple(in_shardings) if isinstance(in_shardings, list) else in_shardings

    @wraps(fun, "jit")
    def run(*args: Any, **kwargs: Any) -> Any:
        dynamic = {n: x for n, x in enumerate(args) if static.isdisjoint((n, n - len(args)))}
        moved = dict(zip(dynamic, _in_layouts(name, "in_shardings", tuple(dynamic.values()), inputs)))
        result = as_user(fun)(*[moved.get(n, x) for n, x in enumerate(args)], **kwargs)
        return _in_layouts(name, "out_shardings", result, out_shardings)

    return run


def on_device(jitted: Any, static: Static, device: Device) -> Function:
    """A jitted function whose arguments are first moved to a device."""

    def move(tree: Any) -> Any:
        leaves, structure = pytree.flatten(tree)
        return pytree.unflatten(structure, [device_put(x, device) if is_array_like(x) else x for x in leaves])

    @wraps(jitted, "jit", guarded=False)
    def run(*args: Any, **kwargs: Any) -> Any:
        if is_only_device(device) and len(backends.in_use) == 1:  # so no array is anywhere else
            return jitted(*args, **kwargs)
        args = tuple(move(x) if static.isdisjoint((n, n - len(args))) else x for n, x in enumerate(args))
        kwargs = {key: x if key in static else move(x) for key, x in kwargs.items()}
        with default_device(device):
            return move(jitted(*args, **kwargs))

    run.clear_cache = jitted.clear_cache  # type: ignore[attr-defined]
    return run
