"""Checking and naming what the user hands to a transform: the function, its arguments and the options."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from optree import PyTreeAccessor, PyTreeKind

from tracejit.api import float0
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import conversion_advice, scalar_type, to_input
from tracejit.trace.boundary import follows_jax, public, unwrap_callback
from tracejit.trace.errors import located
from tracejit.trace.errors.blame import ArgumentName, blame
from tracejit.trace.errors.source_lines import PACKAGE_FILES
from tracejit.trace.nodes import GetAttrKey
from tracejit.trace.observation import unobserved
from tracejit.trace.pytrees import pytree, registry
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.sizes import as_size
from tracejit.trace.tracing.state import Variable
from tracejit.trace.tracing.tracer import is_tracer

Function = Callable[..., Any]


Wrapper = TypeVar("Wrapper", bound=Function)

MAKE_STATIC = "Mark it static with static_argnums or static_argnames."
"""As the advice of `as_arrays`, it gives way to advice for the container that the leaf is in."""
_ATTRIBUTE_CLASSES = {"__annotations__": dict, "__name__": str, "__qualname__": str, "__type_params__": tuple}
"""What these must be on a function. A callable object may have anything under their names."""


def name_of(function: Function) -> str:
    function = unwrap_callback(function)
    name = getattr(function, "__name__", None)
    return name if name and isinstance(name, str) else name_of(getattr(function, "func", type(function)))


def is_array_like(x: Any) -> bool:
    return isinstance(x, Array | np.ndarray) or scalar_type(x) is not None


def as_arrays(
    leaves: Sequence[Any],
    operation: str,
    describe: Callable[[int], str],
    advice: str = "",
    *,
    borrow: bool = False,
) -> list[Array]:
    """The leaves as Arrays. `describe(number)` names a leaf that is not one."""
    arrays = []
    for number, leaf in enumerate(leaves):
        if not is_array_like(leaf):
            name = describe(number)
            problem = f"{name} is a {type(leaf).__name__}, but must be an array or a number."
            if advice == MAKE_STATIC and not isinstance(leaf, Hashable):
                advice = "Register its class as a pytree, or pass something hashable and mark that static."
            elif advice == MAKE_STATIC and isinstance(name, ArgumentName):
                advice = as_sentence(name.static_advice)
            if isinstance(leaf, Variable):
                problem += " A function may use a ref from its closure, but can neither return nor carry one."
            raise located(TypeError, f"{operation}: {problem} {conversion_advice(leaf) or advice}".rstrip())
        try:
            arrays.append(to_input(leaf, operation, borrow=borrow))
        except TypeError as error:
            blame(error, describe(number))
            raise
    return arrays


@unobserved
def flatten_arrays(tree: Any, operation: str, name: str, advice: str = "") -> tuple[list[Array], PyTreeDef]:
    leaves, structure = pytree.flatten(tree)
    return leaves_as_arrays(leaves, structure, operation, name, advice), structure


@unobserved
def flatten_with_float0(
    tree: Any, operation: str, name: str, advice: str = ""
) -> tuple[list[Array], PyTreeDef, frozenset[int]]:
    """`flatten_arrays`, and the numbers of the leaves that were float0 arrays."""
    leaves, structure = pytree.flatten(tree)
    return leaves_as_arrays(leaves, structure, operation, name, advice), structure, float0.positions(leaves)


def leaves_as_arrays(
    leaves: Sequence[Any], structure: PyTreeDef, operation: str, name: str, advice: str = ""
) -> list[Array]:
    pytree.require_shallow(structure, operation)
    if not all(map(is_array_like, leaves)):
        path = next(path for path, x in zip(pytree.accessors(structure), leaves) if not is_array_like(x))
        advice = as_sentence(static_field_advice(path)) or advice
    return as_arrays(leaves, operation, lambda n: name + pytree.leaf_paths(structure)[n], advice)


def as_sentence(advice: str) -> str:
    return advice[:1].upper() + advice[1:]


def argument_name(positional: Sequence[str], place: int | str) -> str:
    if isinstance(place, str):
        return place
    return positional[place] if place < len(positional) else f"args[{place}]"


def leaf_name(positional: Sequence[str], accessor: PyTreeAccessor) -> str:
    """Name a leaf of `(args, kwargs)` as the function's author would."""
    return accessor[2:].codify(argument_name(positional, accessor[1].entry))


def describe_argument(function: Function, structure: PyTreeDef, number: int) -> str:
    accessor = pytree.accessors(structure)[number]
    described = ArgumentName(f"the argument {leaf_name(positional_names(function), accessor)}")
    rest = accessor[2:]
    described.static_advice = static_field_advice(rest) or (
        "make it an argument of its own, which static_argnums or static_argnames can mark static."
        if rest
        else "mark the argument static, with static_argnums or static_argnames."
    )
    return described


def static_field_advice(path: Sequence[Any]) -> str:
    """How to make a leaf static data of the innermost class on its path, if there is one."""
    entry = next((entry for entry in reversed(path) if entry.kind == PyTreeKind.CUSTOM), None)
    if entry is None:
        return ""
    owner, key = entry.type.__name__, registry.key_of(entry)
    if not dataclasses.is_dataclass(entry.type) or not isinstance(key, GetAttrKey):
        return (
            f"make it static: have {owner}'s flatten function return it as static data, and not as a child."
        )
    field = f"the field {key.name}" if entry is path[-1] else "a field that holds it, and no array,"
    return (
        f'make it static: declare {field} in {owner} with dataclasses.field(metadata={{"static": True}}), '
        "or list it in meta_fields if you pass those to register_dataclass."
    )


def positional_names(function: Function) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def argument_numbers(numbers: Any, operation: str, option: str) -> tuple[int, ...]:
    try:
        given = () if numbers is None else numbers if isinstance(numbers, Iterable) else (numbers,)
        return tuple(map(operator.index, given))
    except TypeError:
        raise located(
            TypeError, f"{operation}: {option} must be an int or ints, but got {numbers!r}."
        ) from None


def as_count(value: Any, operation: str, option: str) -> int:
    try:
        count = as_size(value)
    except TypeError:
        if is_tracer(value):
            raise
        count = -1
    if count < 0:
        raise located(ValueError, f"{operation}: {option} must be an integer, 0 or more, but got {value!r}.")
    return count


def require_function(function: Any, operation: str) -> None:
    if not callable(function):
        raise located(TypeError, f"{operation}: expected a function, but got {type(function).__name__}.")


def wraps(function: Function, operation: str, guarded: bool = True) -> Callable[[Wrapper], Wrapper]:
    """Give a transformed function the name, docstring and signature of the original.

    With `guarded` it gets a `public` wrapper too.
    """
    require_function(function, operation)
    function = unwrap_callback(function)
    names = [
        name
        for name in functools.WRAPPER_ASSIGNMENTS
        if isinstance(getattr(function, name, None), _ATTRIBUTE_CLASSES.get(name, object))
    ]
    rename = functools.wraps(function, names, updated=())

    def wrap(made: Any) -> Any:
        made = rename(transformed(rename(made)) if guarded else made)
        if follows_jax() and inspect.isfunction(made):
            made.__dict__ = {**_attributes(function), **vars(made)}
        return made

    return wrap


def _attributes(function: Any) -> dict[str, Any]:
    """Those that JAX copies to a transformed function: a callable object's fields, for one."""
    while inspect.isfunction(function) and function.__code__.co_filename.startswith(PACKAGE_FILES):
        function = getattr(function, "__wrapped__", None)
    fields = getattr(function, "__dict__", None)
    if type(fields) is not dict or type(function).__module__.partition(".")[0] == "tracejit":
        return {}
    return {name: x for name, x in fields.items() if not str(name).startswith("__")}


def transformed(function: Wrapper) -> Wrapper:
    """The `public` wrapper of a function that a transform made, which is more than one operation."""
    function.is_transformed = True  # type: ignore[attr-defined]
    return public(function)
