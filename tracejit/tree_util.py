"""Registering classes as pytree containers, paths into pytrees, and the long names of `tracejit.tree`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from tracejit.trace.boundary import call_user, publish
from tracejit.trace.errors import located
from tracejit.trace.nodes import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey
from tracejit.trace.pytrees import registry
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.tree import all as tree_all
from tracejit.tree import flatten as tree_flatten
from tracejit.tree import flatten_with_path as tree_flatten_with_path
from tracejit.tree import leaves as tree_leaves
from tracejit.tree import leaves_with_path as tree_leaves_with_path
from tracejit.tree import map as tree_map
from tracejit.tree import map_with_path as tree_map_with_path
from tracejit.tree import reduce as tree_reduce
from tracejit.tree import structure as tree_structure
from tracejit.tree import transpose as tree_transpose
from tracejit.tree import unflatten as tree_unflatten

# fmt: off
__all__ = [
    "DictKey", "FlattenedIndexKey", "GetAttrKey", "Partial", "PyTreeDef", "SequenceKey", "keystr",
    "register_dataclass", "register_pytree_node", "register_pytree_node_class",
    "register_pytree_with_keys_class", "register_static", "tree_all", "tree_flatten",
    "tree_flatten_with_path", "tree_leaves", "tree_leaves_with_path", "tree_map", "tree_map_with_path",
    "tree_reduce", "tree_structure", "tree_transpose", "tree_unflatten",
]
# fmt: on

Class = TypeVar("Class", bound=type)


def keystr(keys: Iterable[Any], *, simple: bool = False, separator: str = "") -> str:
    """A path as text: `['w'][0].bias`, or `w/0/bias` when `simple` with the separator "/"."""

    def bare(key: Any) -> Any:
        is_standard = isinstance(key, DictKey | FlattenedIndexKey | GetAttrKey | SequenceKey)
        return next(iter(vars(key).values())) if is_standard else key

    return separator.join(str(bare(key) if simple else key) for key in keys)


def register_pytree_node(
    nodetype: type,
    flatten_func: Callable[[Any], Any],
    unflatten_func: Callable[[Any, Any], Any],
    flatten_with_keys_func: Callable[[Any], Any] | None = None,
) -> None:
    """Make a class a container: `flatten_func(node)` gives (children, static data), and
    `unflatten_func(static data, children)` rebuilds it.

    Static data is compared with `==`. `flatten_with_keys_func` gives (key, child) pairs as the children.
    """
    flatten = registry.checked_flatten(flatten_with_keys_func or flatten_func, bool(flatten_with_keys_func))
    registry.register("register_pytree_node", nodetype, flatten, functools.partial(call_user, unflatten_func))


def _register_methods(operation: str, cls: Any, method: str) -> None:
    if not hasattr(cls, method) or not hasattr(cls, "tree_unflatten"):
        needed = f"a method {method}(self) and a class method tree_unflatten(cls, static_data, children)"
        raise located(TypeError, f"{operation}: expected a class with {needed}, but got {cls!r}.")
    flatten = registry.checked_flatten(getattr(cls, method), keyed=method != "tree_flatten")
    registry.register(operation, cls, flatten, functools.partial(call_user, cls.tree_unflatten))


def register_pytree_node_class(cls: Class) -> Class:
    """A decorator that registers a class by its `tree_flatten` and `tree_unflatten` methods."""
    _register_methods("register_pytree_node_class", cls, "tree_flatten")
    return cls


def register_pytree_with_keys_class(cls: Class) -> Class:
    """A decorator that registers a class by its `tree_flatten_with_keys` and `tree_unflatten` methods."""
    _register_methods("register_pytree_with_keys_class", cls, "tree_flatten_with_keys")
    return cls


def register_static(cls: Class) -> Class:
    """Make instances of a class containers with no leaves, so that `jit` treats them as static arguments."""
    registry.register("register_static", cls, lambda node: ((), node, None), lambda node, _: node)
    return cls


def register_dataclass(
    nodetype: Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> Class:
    """Say which attributes of a class are children (`data_fields`) and which are static (`meta_fields`).

    Without the lists, the fields with `metadata={"static": True}` are the static ones; a dataclass
    is treated so even if it is never registered. As in JAX, a class registered here is rebuilt by
    calling it with these fields as keywords, so `drop_fields` get their defaults and
    `__post_init__` runs. That of an unregistered dataclass does not.
    """
    name = "register_dataclass"
    if (data_fields is None) != (meta_fields is None):
        raise located(TypeError, f"{name}: give both data_fields and meta_fields, or neither.")
    is_dataclass = isinstance(nodetype, type) and dataclasses.is_dataclass(nodetype)
    accepted = {field.name for field in dataclasses.fields(nodetype) if field.init} if is_dataclass else set()
    accepted.difference_update(drop_fields)
    if data_fields is None or meta_fields is None:
        if not is_dataclass:
            raise located(TypeError, f"{name}: {nodetype!r} is not a dataclass, so list its fields.")
        data_fields, meta_fields = (
            [x for x in part if x in accepted] for part in registry.marked_fields(nodetype)
        )
    listed = [*data_fields, *meta_fields]
    if len(set(listed)) != len(listed) or (is_dataclass and set(listed) != accepted):
        expected = f"each of {sorted(accepted)}" if is_dataclass else "each field"
        problem = f"data_fields and meta_fields must name {expected} once, but they name {listed}."
        raise located(ValueError, f"{name}: {problem} Put a field to leave out in drop_fields.")
    flatten = registry.attribute_flatten(data_fields, meta_fields)
    rebuild = lambda fields, values: nodetype(**fields.named(values))
    registry.register(name, nodetype, flatten, functools.partial(call_user, rebuild))
    return nodetype


@dataclasses.dataclass(frozen=True)
class _Opaque:
    """Hides a `functools.partial` from another, which would take over its arguments."""

    __wrapped__: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


class Partial(functools.partial):
    """A `functools.partial` that is a pytree, so that it can be passed to a transformed function.

    Its arguments are its children, and its function is static.
    """

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **kw: Any) -> Partial:
        if isinstance(func, Partial):
            return cls(func.func, *func.args, *args, **func.keywords | kw)
        return super().__new__(
            cls, _Opaque(func) if isinstance(func, functools.partial) else func, *args, **kw
        )


registry.register(
    "Partial",
    Partial,
    lambda node: ((node.args, node.keywords), node.func, (GetAttrKey("args"), GetAttrKey("keywords"))),
    lambda func, children: Partial(func, *children[0], **children[1]),
)


publish(globals(), transparent=True)
