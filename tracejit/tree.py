"""Functions over pytrees: nested containers with arrays, or anything else, at their leaves.

The containers are tuples, lists, dictionaries (in the order of their keys), named tuples, None (which
is empty), dataclasses, classes that define `__tree_flatten__` and `__tree_unflatten__`, and classes
registered through `tracejit.tree_util`. Every `is_leaf` is a test that stops the descent at a node.
"""

from __future__ import annotations

import builtins
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tracejit.runtime.process import exits
from tracejit.trace.boundary import publish
from tracejit.trace.errors import located
from tracejit.trace.pytrees import layout, pytree
from tracejit.trace.pytrees.pytree import PyTreeDef

__all__ = [
    "all",
    "broadcast",
    "flatten",
    "flatten_with_path",
    "leaves",
    "leaves_with_path",
    "map",
    "map_with_path",
    "reduce",
    "reduce_associative",
    "static",
    "structure",
    "transpose",
    "unflatten",
]

IsLeaf = Callable[..., bool] | None
Path = tuple[Any, ...]

_NOT_GIVEN: Any = object()
exits.callers_of_optree.add(__name__)


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves from left to right, and the structure that `unflatten` puts them back in."""
    return pytree.flatten(tree, is_leaf)


def unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """The pytree with this structure and these leaves."""
    _require_structure("tree.unflatten", "its first argument", treedef)
    given = list(leaves)
    if len(given) != treedef.num_leaves:
        problem = f"{treedef} has {treedef.num_leaves} leaves, but got {len(given)}."
        raise located(ValueError, f"tree.unflatten: {problem}")
    return treedef.unflatten(given)


def _require_structure(name: str, role: str, treedef: Any) -> None:
    if not isinstance(treedef, PyTreeDef):
        problem = f"expected a structure as {role}, but got {type(treedef).__name__}."
        raise located(TypeError, f"{name}: {problem} Make one with tree.structure.")


def leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves, from left to right."""
    return pytree.flatten(tree, is_leaf)[0]


def structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    """The containers without their leaves. Structures can be compared and hashed."""
    return pytree.flatten(tree, is_leaf)[1]


def _columns(name: str, treedef: PyTreeDef, rest: Sequence[Any]) -> list[list[Any]]:
    return [pytree.subtrees(name, treedef, other, f"rest[{number}]") for number, other in enumerate(rest)]


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """The tree of `f(leaf, *others)`. The `rest` have its structure, and may have subtrees at its leaves."""
    values, treedef = pytree.flatten(tree, is_leaf)
    columns = [values, *_columns("tree.map", treedef, rest)] if rest else [values]
    return pytree.unflatten_mapped(treedef, columns, [f(*row) for row in zip(*columns)])


def _flatten_by_path(
    tree: Any, is_leaf: Callable[[Path, Any], bool], path: Path
) -> tuple[list[Any], PyTreeDef]:
    if is_leaf(path, tree):
        return pytree.flatten(tree, lambda _: True)
    children, level = pytree.one_level(tree, keys=True)
    if level.is_leaf():
        return children, level
    parts = [_flatten_by_path(x, is_leaf, path + step) for x, step in zip(children, layout.key_paths(level))]
    treedefs = (treedef for _, treedef in parts)
    return [leaf for found, _ in parts for leaf in found], level.transform(None, lambda _: next(treedefs))


def flatten_with_path(
    tree: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[Path, Any]], PyTreeDef]:
    """Like `flatten`, with (path, leaf) pairs. A path is a tuple of keys, which `tree_util.keystr` prints.

    With `is_leaf_takes_path`, the test is called as `is_leaf(path, node)`.
    """
    if is_leaf is not None and is_leaf_takes_path:
        values, treedef = _flatten_by_path(tree, is_leaf, ())
    else:
        values, treedef = pytree.flatten_with_keys(tree, is_leaf)
    return list(zip(layout.key_paths(treedef), values)), treedef


def leaves_with_path(
    tree: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> list[tuple[Path, Any]]:
    """The (path, leaf) pairs of `flatten_with_path`."""
    return flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def map_with_path(
    f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> Any:
    """Like `map`, but calls `f(path, leaf, *others)`."""
    pairs, treedef = flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    columns = [[leaf for _, leaf in pairs], *_columns("tree.map_with_path", treedef, rest)]
    results = [f(path, *row) for (path, _), *row in zip(pairs, *columns)]
    return pytree.unflatten_mapped(treedef, columns, results)


def all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return builtins.all(leaves(tree, is_leaf))


def reduce(
    function: Callable[[Any, Any], Any], tree: Any, initializer: Any = _NOT_GIVEN, is_leaf: IsLeaf = None
) -> Any:
    """Fold the leaves from the left, starting with `initializer` if there is one."""
    values = ([] if initializer is _NOT_GIVEN else [initializer]) + leaves(tree, is_leaf)
    if not values:
        raise located(TypeError, "tree.reduce: the tree has no leaves. Pass an initializer.")
    return functools.reduce(function, values)


def reduce_associative(
    operation: Callable[[Any, Any], Any], tree: Any, *, identity: Any = _NOT_GIVEN, is_leaf: IsLeaf = None
) -> Any:
    """Combine the leaves in order, as a balanced tree of operations. With no leaves, `identity`."""
    values = leaves(tree, is_leaf)
    if not values and identity is _NOT_GIVEN:
        raise located(TypeError, "tree.reduce_associative: the tree has no leaves. Pass an identity.")

    def combined(part: list[Any]) -> Any:
        middle = len(part) // 2
        return operation(combined(part[:middle]), combined(part[middle:])) if middle else part[0]

    return combined(values) if values else identity


def broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """`full_tree`, with each leaf replaced by the leaf of `prefix_tree` that stands above it."""
    values, treedef = pytree.flatten(prefix_tree, is_leaf)
    parts = builtins.map(structure, pytree.subtrees("tree.broadcast", treedef, full_tree, "full_tree"))
    return treedef.unflatten([part.unflatten([x] * part.num_leaves) for x, part in zip(values, parts)])


def transpose(outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any) -> Any:
    """Turn an outer tree of inner trees into an inner tree of outer trees.

    With None for `inner_treedef`, it is the structure of the first inner tree.
    """
    name = "tree.transpose"
    _require_structure(name, "outer_treedef", outer_treedef)
    if inner_treedef is None:
        parts = pytree.subtrees(name, outer_treedef, pytree_to_transpose, "the tree")
        if not parts:
            raise located(ValueError, f"{name}: the outer tree has no leaves, so give inner_treedef.")
        inner_treedef = structure(parts[0])
    _require_structure(name, "inner_treedef", inner_treedef)
    values, got = pytree.flatten(pytree_to_transpose)
    expected, count = outer_treedef.compose(inner_treedef), inner_treedef.num_leaves
    if got != expected:
        raise located(TypeError, f"{name}: {pytree.describe_difference(expected, got, 'the tree')}.")
    return inner_treedef.unflatten([outer_treedef.unflatten(values[n::count]) for n in range(count)])


def static(**kwargs: Any) -> Any:
    """A `dataclasses.field` that is static data, and not a child."""
    kwargs["metadata"] = {"static": True, **(kwargs.get("metadata") or {})}
    return dataclasses.field(**kwargs)


publish(globals(), transparent=True)
