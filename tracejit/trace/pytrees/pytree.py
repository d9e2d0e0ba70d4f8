"""Pytrees: nested containers with arrays at their leaves, on optree."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import optree

from tracejit.runtime.process import exits
from tracejit.trace.errors import limits, located
from tracejit.trace.pytrees import layout, registry
from tracejit.trace.pytrees.registry import NAMESPACE

PyTreeDef = optree.PyTreeSpec
exits.callers_of_optree.add(__name__)
_flatten = optree._C.flatten
"""`optree.tree_flatten` with no Python frame, which is slow while `jit` observes."""


def flatten(
    tree: Any, is_leaf: Callable[[Any], bool] | None = None, namespace: str = NAMESPACE
) -> tuple[list[Any], PyTreeDef]:
    """The leaves and the structure. A dataclass is registered the first time it turns up as a leaf."""
    while True:
        # Another thread may register a class between the two steps; `count` is from before both.
        count = len(registry.registered)
        try:
            leaves, structure = _flatten(tree, is_leaf, False, namespace)
        except RecursionError as error:
            if "flattening" not in str(error):  # Python's own, and not optree's
                raise
            raise limits.tree_too_deep("flatten") from None
        if exits.closing:
            exits.make_way()
        if not registry.seen.issuperset(map(type, leaves)) or count != len(registry.registered):
            registry.register_implicitly(map(type, leaves))
            if count != len(registry.registered):
                continue
        if not registry.jax_rules:
            return leaves, structure
        if (adjusted := layout.as_in_jax(structure)) is not None:
            return leaves, adjusted
        is_leaf = functools.partial(_stops_in_jax, is_leaf)  # a test of every node is slow, so it comes late


def _stops_in_jax(is_leaf: Callable[[Any], bool] | None, node: Any) -> bool:
    return bool(is_leaf is not None and is_leaf(node)) or layout.is_leaf_in_jax(node)


def flatten_with_keys(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], PyTreeDef]:
    """`flatten`, with a structure that has the keys of every registered class, for `layout.key_paths`."""
    if not registry.keyed_apart:
        return flatten(tree, is_leaf)
    leaves, structure = flatten(tree, is_leaf, registry.KEYED)
    return leaves, layout.from_nodes(layout.nodes_of(structure))


def one_level(node: Any, keys: bool = False) -> tuple[list[Any], PyTreeDef]:
    """A container's children, and its structure with them as leaves. A leaf is its own only leaf."""
    return (flatten_with_keys if keys else flatten)(node, lambda value: value is not node)


def subtrees(operation: str, structure: PyTreeDef, tree: Any, role: str) -> list[Any]:
    """What `tree` has at each leaf of `structure`."""
    try:
        return structure.flatten_up_to(tree)
    except ValueError:
        got = flatten(tree)[1]
        if structure.is_prefix(got):
            raise
    problem = describe_difference(structure, got, role, as_prefix=True)
    raise located(ValueError, f"{operation}: the trees must have one structure, but {problem}.")


def is_rebuilt_sorted(node: dict[Any, Any]) -> bool:
    """Whether the structure says all that a traced function can see of a dict's keys."""
    return registry.jax_rules and type(node) is dict and {str}.issuperset(map(type, node))


def require_shallow(structure: PyTreeDef, operation: str) -> None:
    """Refuse a tree that is too deep to trace. Transforms put two levels of their own around the user's."""
    most = limits.MAX_TREE_DEPTH + 2
    if structure.num_nodes - structure.num_leaves > most:
        depth: Any = structure.walk(
            [0] * structure.num_leaves, lambda kind, data, depths: 1 + max(depths) if depths else 0
        )
        if depth > most:
            raise limits.tree_too_deep(operation)


def unflatten(structure: PyTreeDef, leaves: Iterable[Any]) -> Any:
    return structure.unflatten(leaves)


def indexed_nodes(structure: PyTreeDef) -> list[tuple[type, tuple[int, ...]]]:
    """The class, and the numbers of the leaves, of each node that has indices among its leaves."""
    found = []

    def visit(kind: Any, static: Any, children: Any) -> None:
        if kind in registry.indexed and len(children) > 1 and None not in children:
            found.append((kind, tuple(children)))

    if registry.indexed and not registry.indexed.keys().isdisjoint(layout.classes_in(structure)):
        structure.walk(range(structure.num_leaves), visit)
    return found


def unflatten_mapped(structure: PyTreeDef, columns: Sequence[Sequence[Any]], results: list[Any]) -> Any:
    """The result of `tree.map`, with sparse matrices checked. `columns` has the leaves of each argument."""
    for kind, numbers in indexed_nodes(structure):
        *given, made = ([column[n] for n in numbers] for column in (*columns, results))
        for number, leaf in zip(numbers, registry.indexed[kind](given, made)):
            results[number] = leaf
    return structure.unflatten(results)


def static_data(structure: PyTreeDef) -> list[Any]:
    """The static data of each registered container, children first."""
    found: list[Any] = []

    def note(cls: type, data: Any, children: Any) -> None:
        if cls in registry.containers:
            found.append(data)

    structure.walk([None] * structure.num_leaves, note)
    return found


def accessors(structure: PyTreeDef) -> list[optree.PyTreeAccessor]:
    """Where each leaf is, for messages. A class that gives its keys apart is rebuilt, to ask for them."""
    if not registry.keyed_apart.isdisjoint(layout.classes_in(structure)):
        with contextlib.suppress(Exception):  # it may refuse the placeholders
            keyed = flatten_with_keys(structure.unflatten([object()] * structure.num_leaves))[1]
            if keyed.num_leaves == structure.num_leaves:
                structure = keyed
    return structure.accessors()


def leaf_paths(structure: PyTreeDef) -> list[str]:
    """Where each leaf is, as code to append to the tree's name: `['w'][0]`."""
    return [accessor.codify("") for accessor in accessors(structure)]


def broadcast_prefix(prefix: Any, structure: PyTreeDef) -> list[Any]:
    """One leaf of `prefix` for each leaf of `structure`. None is a leaf of the prefix.

    Raises ValueError if it is not a prefix.
    """
    values, outline = flatten(prefix, lambda x: x is None)
    subtrees = outline.flatten_up_to(unflatten(structure, range(structure.num_leaves)))
    return [value for value, subtree in zip(values, subtrees) for _ in flatten(subtree)[0]]


def describe_difference(expected: PyTreeDef, got: PyTreeDef, name: str, as_prefix: bool = False) -> str:
    """Say where two different structures first differ. `name` is what to call the root.

    With `as_prefix`, a subtree where `expected` has a leaf is not a difference.
    """
    if expected.one_level() == got.one_level() and not expected.is_leaf():
        entries = accessors(expected.one_level() or expected)
        for entry, first, second in zip(entries, expected.children(), got.children()):
            if not first.is_prefix(second) if as_prefix else first != second:
                return describe_difference(first, second, entry.codify(name), as_prefix)
    return f"{name} should be {_outline(expected)}, but is {_outline(got)}"


def _outline(structure: PyTreeDef) -> str:
    if structure.is_leaf():
        return "an array"
    text = repr(structure).removeprefix("PyTreeSpec(").removesuffix(")")
    return text.removesuffix(f", namespace={NAMESPACE!r}")
