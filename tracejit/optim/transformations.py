"""Stateful functions of gradients, and how they combine and apply."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import tracejit.numpy as tnp
from tracejit import tree
from tracejit.api.arguments import flatten_arrays
from tracejit.numpy.operands import cast, widened
from tracejit.runtime.storable import stored_as
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import is_tracer


class GradientTransformation(NamedTuple):
    """`init(params)` gives a state, and `update(updates, state, params=None)` new updates and a new state."""

    init: Callable[[Any], Any]
    update: Callable[..., tuple[Any, Any]]


@stored_as("empty state")
class EmptyState(NamedTuple):
    pass


def transformation(init: Callable[[Any], Any], update: Callable[..., Any]) -> GradientTransformation:
    return GradientTransformation(as_library(init), as_library(update))


def stateless(change: Callable[[Any, Any], Any]) -> GradientTransformation:
    """The transformation whose updates are `change(updates, params)`."""
    return transformation(
        lambda params: EmptyState(), lambda updates, state, params=None: (change(updates, params), state)
    )


def map_leaves(name: str, function: Callable[..., Array], **trees: Any) -> Any:
    """`tree.map` over arrays that must agree in shape, since broadcasting would hide the mistake."""
    (first, (leaves, structure)), *others = [
        (role, flatten_arrays(x, name, role)) for role, x in trees.items()
    ]
    for _, (number, *_) in pytree.indexed_nodes(structure):
        matrix = first + pytree.leaf_paths(structure)[number].removesuffix(".data")
        problem = f"{matrix} has a varying pattern, whose indices are leaves and cannot be optimized"
        raise located(TypeError, f"{name}: {problem}. Use its .fixed(), or optimize its .data.")
    for role, (more, other_structure) in others:
        if other_structure != structure:
            problem = pytree.describe_difference(structure, other_structure, role)
            raise located(ValueError, f"{name}: {problem}. It must match {first}.")
        for number, (x, y) in enumerate(zip(leaves, more)):
            if x.shape != y.shape:
                path = pytree.leaf_paths(structure)[number]
                raise located(ValueError, f"{name}: {first}{path} is {x.type}, but {role}{path} is {y.type}.")
    return pytree.unflatten(structure, map(function, leaves, *(more for _, (more, _) in others)))


def converted_like(x: Any, model: Array) -> Array:
    return cast(tnp.asarray(x, model.dtype), model.dtype, model.weakness)


def require_not_negative(name: str, **options: Any) -> None:
    for option, value in options.items():
        if not is_tracer(value) and not value >= 0:
            raise located(ValueError, f"{name}: {option} cannot be negative, but is {value}.")


def chain(*args: GradientTransformation) -> GradientTransformation:
    """Apply transformations in order. The state is a tuple of theirs."""
    for number, part in enumerate(args):
        if not (hasattr(part, "init") and hasattr(part, "update")):
            problem = f"argument {number} is a {type(part).__name__}, but must have init and update"
            raise located(TypeError, f"chain: {problem}. Write chain(clip_by_global_norm(1.0), adam(1e-3)).")

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        if not isinstance(state, tuple | list) or len(state) != len(args):
            problem = f"expected a state of {len(args)} parts, as this optimizer's init returns"
            raise located(ValueError, f"update: {problem}. The arguments are (updates, state, params).")
        states = []
        for part, own in zip(args, state):
            updates, own = part.update(updates, own, params)
            states.append(own)
        return updates, tuple(states)

    return GradientTransformation(lambda params: tuple(part.init(params) for part in args), update)


def clip_by_global_norm(max_norm: Any) -> GradientTransformation:
    """Scale all updates by one factor, so that their joint Euclidean norm is at most `max_norm`."""
    name = "clip_by_global_norm"
    require_not_negative(name, max_norm=max_norm)

    def clip(updates: Any, params: Any) -> Any:
        norms = tree.leaves(map_leaves(name, lambda x: tnp.linalg.norm(widened(x)), updates=updates))
        norm = tnp.linalg.norm(tnp.asarray(norms, dtypes.FLOAT64))
        factor = tnp.where(norm <= max_norm, 1, max_norm / norm).with_weak_type(True)
        return map_leaves(name, lambda x: converted_like(widened(x) * factor, x), updates=updates)

    return stateless(clip)


def apply_updates(params: Any, updates: Any) -> Any:
    """`params + updates` at each leaf, in the parameter's dtype."""
    return map_leaves(
        "apply_updates", lambda x, change: converted_like(x + change, x), params=params, updates=updates
    )
