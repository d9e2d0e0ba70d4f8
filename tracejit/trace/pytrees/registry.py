"""Which classes are containers of a pytree, and how each is taken apart and rebuilt."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import optree

from tracejit.runtime.process.forks import registry_lock
from tracejit.trace.array import Array
from tracejit.trace.boundary import call_user
from tracejit.trace.errors import located
from tracejit.trace.nodes import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey
from tracejit.trace.observation import recordings, tell
from tracejit.trace.pytrees.static_values import static_key

NAMESPACE = "tracejit"
KEYED = "tracejit.keyed"
"""The namespace in which a class that has a second function, for the keys of its children, uses that."""

jax_rules = False
"""Whether a class of the user's is a container only if it is registered, and dicts are rebuilt sorted."""

Flatten = Callable[[Any], tuple[Any, Any, Any]]
"""node -> (children, static data, a key for each child or None)."""
Unflatten = Callable[[Any, Any], Any]

seen: set[type] = set()
"""The classes that `register_implicitly` has already looked at."""

registered: list[type] = []
"""Every registration so far. Its length tells whether a class may now be flattened another way."""

indexed: dict[type, Callable[[Sequence[Sequence[Any]], Sequence[Any]], Sequence[Any]]] = {}
"""Classes whose leaves after the first are indices, such as sparse matrices. Each has a check of a map:
(the leaves of each argument, the resulting leaves) -> the leaves to use."""
containers: set[type] = set()
"""The registered classes."""
keyed_apart: set[type] = set()
"""Those of them whose children have keys only in the namespace `KEYED`."""

_implicit: set[type] = set()
_REMEMBERED_CLASSES = 1024
"""How many classes `seen` may keep alive."""
_ITERABLE = (tuple, list, Iterable)
"""The first two are much quicker to test for."""


class _PathEntry(optree.PyTreeEntry):
    """A step into a registered class. optree numbers the children that were given no keys."""

    __slots__ = ()

    def codify(self, node: str = "") -> str:
        return f"{node}{key_of(self)}"


def key_of(entry: optree.PyTreeEntry) -> Any:
    """One of optree's steps, as a key of a public path."""
    if isinstance(entry, _PathEntry):
        return FlattenedIndexKey(entry.entry) if isinstance(entry.entry, int) else entry.entry
    if isinstance(entry, optree.NamedTupleEntry | optree.StructSequenceEntry):
        return GetAttrKey(entry.field)
    return SequenceKey(entry.entry) if isinstance(entry, optree.SequenceEntry) else DictKey(entry.entry)


def register(
    operation: str, cls: type, flatten: Flatten, unflatten: Unflatten, keyed: Flatten | None = None
) -> None:
    """Make a class a container. This replaces an implicit registration, but not an explicit one.

    `keyed` is a slower `flatten` that gives keys too.
    """
    if not isinstance(cls, type):
        raise located(TypeError, f"{operation}: expected a class, but got {cls!r}.")
    with registry_lock, warnings.catch_warnings():
        # optree warns that this overrides its handling of a named tuple, which is what was asked.
        warnings.simplefilter("ignore", UserWarning)
        if cls in _implicit:
            _forget(cls)
        try:
            for namespace, function in (NAMESPACE, flatten), (KEYED, keyed or flatten):
                optree.register_pytree_node(
                    cls, function, unflatten, path_entry_type=_PathEntry, namespace=namespace
                )
        except ValueError:
            problem = f"{cls.__name__} is a pytree container already. Register a class only once."
            raise located(ValueError, f"{operation}: {problem}") from None
        containers.add(cls)
        registered.append(cls)
        seen.add(cls)
        if keyed:
            keyed_apart.add(cls)


def _forget(cls: type) -> None:
    _implicit.remove(cls)
    containers.remove(cls)
    for namespace in (NAMESPACE, KEYED):
        optree.unregister_pytree_node(cls, namespace=namespace)


def adopt_jax_rules() -> None:
    """Follow JAX's rules from now on, for the classes that were met before too."""
    global jax_rules
    with registry_lock:
        jax_rules = True
        for cls in [cls for cls in _implicit if _natural_functions(cls) is None]:
            _forget(cls)
            registered.append(cls)


def register_implicitly(classes: Iterable[type]) -> None:
    """Register those of these classes that are containers with no registration."""
    with registry_lock:
        if len(seen) > len(registered) + _REMEMBERED_CLASSES:  # it keeps them alive
            seen.clear()
        for cls in set(classes) - seen:
            functions = _natural_functions(cls)
            if functions and optree.register_pytree_node.get(cls, namespace=NAMESPACE) is None:
                register("flatten", cls, *functions)
                _implicit.add(cls)
            seen.add(cls)


def flatten_function(cls: type) -> Callable[[Any], Any]:
    """How a registered class is taken apart."""
    with registry_lock:  # optree takes a lock of its own
        return optree.register_pytree_node.get(cls, namespace=NAMESPACE).flatten_func  # type: ignore[union-attr]


def _natural_functions(cls: Any) -> tuple[Flatten, Unflatten] | None:
    if jax_rules and not cls.__module__.startswith("tracejit."):
        return None
    if hasattr(cls, "__tree_flatten__") and hasattr(cls, "__tree_unflatten__"):
        return checked_flatten(cls.__tree_flatten__), functools.partial(call_user, cls.__tree_unflatten__)
    # The package's own dataclasses, such as ShapeDtypeStruct and the keys above, are plain values.
    if hasattr(cls, "__dataclass_fields__") and not any(map(_is_own_dataclass, cls.__mro__)):
        return attribute_flatten(*marked_fields(cls), keep_others=True), functools.partial(_rebuild, cls)
    return None


def _is_own_dataclass(cls: type) -> bool:
    return cls.__module__.startswith("tracejit.") and dataclasses.is_dataclass(cls)


def checked_flatten(function: Callable[[Any], Any], keyed: bool = False) -> Flatten:
    """A user's function from a node to (children, static data). `keyed` children are (key, child) pairs."""

    def flatten(node: Any) -> tuple[Any, Any, Any]:
        result = call_user(function, node)
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[0], _ITERABLE):
            raise located(
                TypeError,
                f"flatten: the function that flattens a {type(node).__name__} must return a pair "
                f"(children, static data), whose children are a tuple or a list, but it returned {result!r}.",
            )
        children = tuple(result[0])
        if keyed:
            return [child for _, child in children], result[1], [key for key, _ in children]
        return children, result[1], None

    return flatten


@dataclasses.dataclass(frozen=True, repr=False)
class _Fields:
    """What a structure keeps of a dataclass."""

    children: tuple[str, ...]
    static: dict[str, Any] = dataclasses.field(compare=False)
    fingerprint: tuple[Any, ...]

    def named(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.children, values), **self.static)

    def __repr__(self) -> str:
        return f"({', '.join([*self.children, *(f'{name}={x!r}' for name, x in self.static.items())])})"


def _fingerprint(value: Any, node: Any, name: str) -> Any:
    """A static field as it is now. Unlike Python, a trace tells 1, 1.0 and True apart."""
    if isinstance(value, Array | np.ndarray):
        raise located(
            TypeError,
            f"flatten: the static field {type(node).__name__}.{name} holds an array. "
            "Make it an ordinary field, or store a tuple of numbers.",
        )
    if isinstance(value, tuple | list | dict):
        items = value.items() if isinstance(value, dict) else value
        return type(value), *[_fingerprint(item, node, name) for item in items]
    return static_key(value)


def static_values(data: Any) -> list[Any]:
    """The user's objects in the static data of a registered class."""
    return list(data.static.values()) if type(data) is _Fields else [data]


def static_fields(data: Any) -> dict[str, Any] | None:
    """The static fields by name, if this is the static data of a class that is flattened by its fields."""
    return data.static if type(data) is _Fields else None


def static_data_key(data: Any) -> Any:
    """The `static_key` of a node's static data."""
    return data if type(data) is _Fields else static_key(data)


def marked_fields(cls: type) -> tuple[list[str], list[str]]:
    """The names of a dataclass's children, and of its fields with `metadata={"static": True}`."""
    static = [field.name for field in dataclasses.fields(cls) if field.metadata.get("static")]
    return [field.name for field in dataclasses.fields(cls) if field.name not in static], static


def attribute_flatten(children: Sequence[str], static: Sequence[str], keep_others: bool = False) -> Flatten:
    """Flattens a node by its attributes. With `keep_others`, those that are not listed are children too."""
    children, static, listed = tuple(children), tuple(static), {*children, *static}

    def flatten(node: Any) -> tuple[Any, Any, Any]:
        if recordings:
            tell("depend_on_fields", node)
        names = [name for name in children if hasattr(node, name)]
        if keep_others:
            others = getattr(node, "__dict__", {}).keys() - listed
            names += sorted(name for name in others if not _is_incidental(type(node), name))
        fixed = {name: getattr(node, name) for name in static if hasattr(node, name)}
        fingerprint = tuple([(name, _fingerprint(value, node, name)) for name, value in fixed.items()])
        fields = _Fields(tuple(names), fixed, fingerprint)
        return [getattr(node, name) for name in names], fields, list(map(GetAttrKey, names))

    return flatten


def field_functions(cls: type, children: Sequence[str], static: Sequence[str]) -> tuple[Flatten, Unflatten]:
    """For a class that is rebuilt by calling it with these attributes as keywords."""
    if not jax_rules:
        rebuild = lambda fields, values: cls(**fields.named(values))
        return attribute_flatten(children, static), functools.partial(call_user, rebuild)
    names, keys, count = (*children, *static), tuple(map(GetAttrKey, children)), len(children)

    def flatten(node: Any) -> tuple[Any, Any, Any]:
        if recordings:
            tell("depend_on_fields", node)
        values = tuple(map(getattr, itertools.repeat(node), names))
        return values[:count], values[count:], keys

    def unflatten(data: Any, values: Any) -> Any:
        return cls(**dict(zip(names, (*values, *data))))

    return flatten, functools.partial(call_user, unflatten)


def _is_incidental(cls: type, name: str) -> bool:
    return name.startswith("__") or isinstance(getattr(cls, name, None), functools.cached_property)


def _rebuild(cls: Any, fields: _Fields, values: Sequence[Any]) -> Any:
    """No `__init__` runs: the children may be tracers, axes or None, which its checks would refuse."""
    node = cls.__new__(cls)
    for name, value in fields.named(values).items():
        object.__setattr__(node, name, value)
    return node
