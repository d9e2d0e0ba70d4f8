"""Registering classes as pytree containers, paths into pytrees, and the long names of `tracejit.tree`."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import optree

from tracejit.trace.boundary import call_user, publish
from tracejit.trace.errors import located
from tracejit.trace.nodes import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey
from tracejit.trace.pytrees import layout, pytree, registry
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.tree import all as tree_all
from tracejit.tree import broadcast as tree_broadcast
from tracejit.tree import flatten as tree_flatten
from tracejit.tree import flatten_with_path as tree_flatten_with_path
from tracejit.tree import leaves as tree_leaves
from tracejit.tree import leaves_with_path as tree_leaves_with_path
from tracejit.tree import map as tree_map
from tracejit.tree import map_with_path as tree_map_with_path
from tracejit.tree import reduce as tree_reduce
from tracejit.tree import reduce_associative as tree_reduce_associative
from tracejit.tree import structure as tree_structure
from tracejit.tree import transpose as tree_transpose
from tracejit.tree import unflatten as tree_unflatten

# fmt: off
__all__ = [
    "DictKey", "FlattenedIndexKey", "GetAttrKey", "KeyEntry", "KeyPath", "Partial", "PyTreeDef",
    "SequenceKey", "all_leaves", "flatten_one_level", "flatten_one_level_with_keys", "is_tree_node",
    "keystr", "register_dataclass", "register_pytree_node", "register_pytree_node_class",
    "register_pytree_with_keys", "register_pytree_with_keys_class", "register_static", "tree_all",
    "tree_broadcast", "tree_flatten", "tree_flatten_with_path", "tree_leaves", "tree_leaves_with_path",
    "tree_map", "tree_map_with_path", "tree_reduce", "tree_reduce_associative", "tree_structure",
    "tree_transpose", "tree_unflatten", "treedef_children", "treedef_is_leaf", "treedef_tuple",
]
# fmt: on

Class = TypeVar("Class", bound=type)
KeyEntry = TypeVar("KeyEntry", bound=Hashable)
"""For annotations: one step of a path, such as a `DictKey`."""
KeyPath = tuple[KeyEntry, ...]
"""For annotations: the steps from the root of a pytree to a leaf."""


def is_tree_node(typ: type) -> bool:
    """Whether instances of this class are containers, and not leaves."""
    if typ not in registry.seen:
        registry.register_implicitly([typ])
    if typ in registry.containers or typ in layout.BUILT_IN or optree.is_namedtuple_class(typ):
        return True
    return not registry.jax_rules and (typ is collections.deque or optree.is_structseq_class(typ))


def all_leaves(iterable: Iterable[Any], is_leaf: Callable[[Any], bool] | None = None) -> bool:
    """Whether none of these values is a container."""
    return all((is_leaf is not None and is_leaf(x)) or not is_tree_node(type(x)) for x in iterable)


def _one_level(operation: str, tree: Any, keys: bool) -> tuple[list[Any], layout.Node, Any]:
    children, level = pytree.one_level(tree, keys)
    node = layout.Node(*layout.nodes_of(level)[-1])
    if node.kind == layout.LEAF:
        raise located(ValueError, f"{operation}: a {type(tree).__name__} is a leaf, so it has no children.")
    if node.kind == layout.DEFAULT_DICT:
        return children, node, (node.data[0], tuple(node.data[1]))
    return children, node, tuple(node.data) if node.kind in (layout.DICT, layout.ORDERED_DICT) else node.data


def flatten_one_level(tree: Any) -> tuple[Sequence[Any], Any]:
    """A container's children, which are not flattened further, and its static data."""
    children, _, data = _one_level("flatten_one_level", tree, keys=False)
    return children, data


def flatten_one_level_with_keys(tree: Any) -> tuple[Sequence[tuple[Any, Any]], Any]:
    """Like `flatten_one_level`, with (key, child) pairs."""
    children, node, data = _one_level("flatten_one_level_with_keys", tree, keys=True)
    return list(zip(layout.child_keys(node), children)), data


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structure of each child of the root."""
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether a structure has no children: it is a leaf, None or an empty container."""
    return treedef.num_nodes == 1


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple of trees with these structures."""
    return optree.treespec_tuple(treedefs, namespace=registry.NAMESPACE)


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
    _register("register_pytree_node", nodetype, flatten_func, flatten_with_keys_func, unflatten_func)


def register_pytree_with_keys(
    nodetype: type,
    flatten_with_keys: Callable[[Any], Any],
    unflatten_func: Callable[[Any, Any], Any],
    flatten_func: Callable[[Any], Any] | None = None,
) -> None:
    """Like `register_pytree_node`, with (key, child) pairs as the children of `flatten_with_keys`.

    `flatten_func` is a quicker way to the same children, for where no keys are needed.
    """
    _register("register_pytree_with_keys", nodetype, flatten_func, flatten_with_keys, unflatten_func)


def _register(operation: str, cls: type, plain: Any, with_keys: Any, unflatten: Any) -> None:
    keyed = None if with_keys is None else registry.checked_flatten(with_keys, keyed=True)
    rebuild = functools.partial(call_user, unflatten)
    if plain is None and keyed is not None:
        registry.register(operation, cls, keyed, rebuild)
    else:
        registry.register(operation, cls, registry.checked_flatten(plain), rebuild, keyed)


def _register_methods(operation: str, cls: Any, method: str) -> None:
    if not hasattr(cls, method) or not hasattr(cls, "tree_unflatten"):
        needed = f"a method {method}(self) and a class method tree_unflatten(cls, static_data, children)"
        raise located(TypeError, f"{operation}: expected a class with {needed}, but got {cls!r}.")
    with_keys = None if method == "tree_flatten" else getattr(cls, method)
    _register(operation, cls, getattr(cls, "tree_flatten", None), with_keys, cls.tree_unflatten)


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
    registry.register(name, nodetype, *registry.field_functions(nodetype, data_fields, meta_fields))
    return nodetype


@dataclasses.dataclass(frozen=True, eq=False)
class _Opaque:
    """Hides a `functools.partial` from another, which would take over its arguments."""

    __wrapped__: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ == (other.__wrapped__ if type(other) is _Opaque else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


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


_PARTIAL_KEYS = GetAttrKey("args"), GetAttrKey("keywords")
registry.register(
    "Partial",
    Partial,
    lambda node: ((node.args, node.keywords), node.func, None if registry.jax_rules else _PARTIAL_KEYS),
    lambda func, children: Partial(func, *children[0], **children[1]),
)


publish(globals(), transparent=True)
