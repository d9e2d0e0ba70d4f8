"""The tree functions that take or give JAX's `PyTreeDef`."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tracejit import tree as trees
from tracejit import tree_util
from tracejit.compat.registry import provide, provider
from tracejit.compat.trees.treedef import PyTreeDef
from tracejit.trace.boundary import public_names, publish, unwrap
from tracejit.trace.errors import located
from tracejit.trace.pytrees import layout, pytree, registry
from tracejit.tree import IsLeaf, Path

__all__ = ["flatten", "flatten_with_path", "structure", "transpose", "treedef_tuple", "unflatten"]


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves from left to right, and the structure that `unflatten` puts them back in."""
    leaves, found = pytree.flatten(tree, is_leaf)
    return leaves, PyTreeDef(found)


def structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    """The containers without their leaves. Structures can be compared and hashed."""
    return PyTreeDef(pytree.flatten(tree, is_leaf)[1])


def unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """The pytree with this structure and these leaves."""
    if type(treedef) is PyTreeDef:
        return treedef.structure.unflatten(leaves)
    return treedef.unflatten(leaves)


def flatten_with_path(
    tree: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[Path, Any]], PyTreeDef]:
    """Like `flatten`, with (path, leaf) pairs."""
    pairs, found = unwrap(trees.flatten_with_path)(tree, is_leaf, is_leaf_takes_path)
    return pairs, PyTreeDef(found)


def transpose(outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any) -> Any:
    """Turn an outer tree of inner trees into an inner tree of outer trees. Only the leaves are counted."""
    leaves, got = flatten(pytree_to_transpose)
    if inner_treedef is None:
        inner_treedef = structure(outer_treedef.flatten_up_to(pytree_to_transpose)[0])
    count = inner_treedef.num_leaves
    if len(leaves) != count * outer_treedef.num_leaves:
        expected = outer_treedef.compose(inner_treedef)
        raise located(TypeError, f"tree.transpose: Mismatch between the tree, {got}, and {expected}.")
    return inner_treedef.unflatten([outer_treedef.unflatten(leaves[n::count]) for n in range(count)])


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple of trees with these structures."""
    return PyTreeDef.from_node_data_and_children(None, (tuple, None), treedefs)


def _rebuild(cls: type, data: Any, children: Iterable[Any]) -> Any:
    parts = list(children)
    level = PyTreeDef.from_node_data_and_children(None, (cls, data), [structure(0)] * len(parts))
    return level.unflatten(parts)


class _Containers(Mapping[type, Any]):
    """Each container class, with its functions `to_iter` and `from_iter`. Named tuples are not listed."""

    def __contains__(self, cls: object) -> bool:
        return cls in layout.BUILT_IN or cls in registry.containers

    def __getitem__(self, cls: type) -> Any:
        if cls not in self:
            raise KeyError(cls)
        rebuild = functools.partial(_rebuild, cls)
        return types.SimpleNamespace(to_iter=tree_util.flatten_one_level, from_iter=rebuild)

    def __iter__(self) -> Iterator[type]:
        return iter([*layout.BUILT_IN, *registry.containers])

    def __len__(self) -> int:
        return len(layout.BUILT_IN) + len(registry.containers)


class PyTreeRegistry:
    """`default_registry`: the same functions, as methods. Those of one level give None for a leaf."""

    def flatten(self, tree: Any, leaf_predicate: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
        return flatten(tree, leaf_predicate)

    def flatten_with_path(self, tree: Any, leaf_predicate: IsLeaf = None) -> Any:
        return flatten_with_path(tree, leaf_predicate, is_leaf_takes_path=True)

    def flatten_one_level(self, tree: Any) -> Any:
        return tree_util.flatten_one_level(tree) if self.is_node(type(tree)) else None

    def flatten_one_level_with_keys(self, tree: Any) -> Any:
        return tree_util.flatten_one_level_with_keys(tree) if self.is_node(type(tree)) else None

    def is_node(self, cls: type) -> bool:
        return tree_util.is_tree_node(cls)


publish(globals(), transparent=True)

_SHORT = {name: globals()[name] for name in __all__ if name != "treedef_tuple"}
_LONG = {f"tree_{name}": function for name, function in _SHORT.items()}
_LONG.update(PyTreeDef=PyTreeDef, default_registry=PyTreeRegistry(), treedef_tuple=treedef_tuple)
provide("jax.tree", **_SHORT)
provide("jax.tree_util", **_LONG)


@provider("jax._src.tree_util")
def _internal_names() -> dict[str, Any]:
    shared = {name: getattr(tree_util, name) for name in public_names(vars(tree_util))}
    return shared | _LONG | {"_registry": _Containers()}
