"""A structure as the list of its nodes, children first, which is how optree pickles one.

That list is the only quick way to look at every node, and the only way to change one.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import optree

from tracejit.runtime.process import exits
from tracejit.trace.nodes import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey
from tracejit.trace.pytrees.registry import NAMESPACE

exits.callers_of_optree.add(__name__)

_Kind = optree.PyTreeKind
CUSTOM, LEAF, NONE, TUPLE, LIST = map(int, (_Kind.CUSTOM, _Kind.LEAF, _Kind.NONE, _Kind.TUPLE, _Kind.LIST))
DICT, ORDERED_DICT, DEFAULT_DICT = map(int, (_Kind.DICT, _Kind.ORDEREDDICT, _Kind.DEFAULTDICT))
NAMED_TUPLE = int(_Kind.NAMEDTUPLE)
BUILT_IN: dict[type, int] = {
    type(None): NONE,
    tuple: TUPLE,
    list: LIST,
    dict: DICT,
    collections.OrderedDict: ORDERED_DICT,
    collections.defaultdict: DEFAULT_DICT,
}
"""The classes that are containers under JAX's rules with no registration, apart from named tuples."""
_JAX_KINDS = frozenset({CUSTOM, LEAF, NAMED_TUPLE, *BUILT_IN.values()})
_CLASS = operator.itemgetter(4)


class Node(NamedTuple):
    kind: int
    arity: int
    data: Any
    """A dict's sorted keys, a defaultdict's factory and keys, a named tuple's class, or static data."""
    keys: Sequence[Any] | None
    """What a registered class calls its children."""
    cls: type | None
    """That of a registered class."""
    num_leaves: int
    num_nodes: int
    order: Any
    """The keys of a dict or a defaultdict, in the order in which it is rebuilt."""


def nodes_of(structure: optree.PyTreeSpec) -> Sequence[tuple[Any, ...]]:
    """Plain tuples with the fields of `Node`."""
    return structure.__getstate__()[0]  # type: ignore[index]


def classes_in(structure: optree.PyTreeSpec) -> Iterable[type | None]:
    """The `cls` of each node."""
    return map(_CLASS, nodes_of(structure))


def from_nodes(nodes: Iterable[tuple[Any, ...]]) -> optree.PyTreeSpec:
    structure = optree.PyTreeSpec.__new__(optree.PyTreeSpec)
    structure.__setstate__((tuple(nodes), False, NAMESPACE))  # type: ignore[attr-defined]
    return structure


def order_of(keys: Iterable[Any]) -> Any:
    """A `Node.order`, whose class depends on optree's version."""
    example: Any = dict.fromkeys(keys)
    return nodes_of(optree.tree_structure(example))[-1][7]


def as_in_jax(structure: optree.PyTreeSpec) -> optree.PyTreeSpec | None:
    """The structure that rebuilds its dicts in sorted order. None if it opens what JAX takes for a leaf."""
    nodes, changed = nodes_of(structure), None
    for number, node in enumerate(nodes):
        if node[7]:
            keys = node[2] if node[0] == DICT else node[2][1]
            if list(node[7]) != keys and node[0] in _JAX_KINDS:
                changed = changed or list(nodes)
                changed[number] = (*node[:7], dict.fromkeys(keys) if type(node[7]) is dict else list(keys))
        if node[0] not in _JAX_KINDS:
            return None
    return structure if changed is None else from_nodes(changed)


def is_leaf_in_jax(value: Any) -> bool:
    """Whether this is one of the containers that optree opens and JAX does not."""
    cls = type(value)
    if cls is collections.deque or cls.__name__ == "frozendict" or optree.is_structseq_class(cls):
        return optree.register_pytree_node.get(cls, namespace=NAMESPACE).kind != _Kind.CUSTOM  # type: ignore[union-attr]
    return False


def child_keys(node: Node) -> Sequence[Any]:
    """The step of a path that leads to each child."""
    if node.kind == CUSTOM:
        return list(map(FlattenedIndexKey, range(node.arity))) if node.keys is None else node.keys
    if node.kind == DEFAULT_DICT:
        return list(map(DictKey, node.data[1]))
    if isinstance(node.data, list):
        return list(map(DictKey, node.data))
    if node.kind == NAMED_TUPLE:
        return list(map(GetAttrKey, node.data._fields))
    if isinstance(node.data, type):
        return list(map(GetAttrKey, optree.structseq_fields(node.data)))
    return list(map(SequenceKey, range(node.arity)))


def key_paths(structure: optree.PyTreeSpec) -> list[tuple[Any, ...]]:
    """Where each leaf is, as a tuple of keys."""
    pending: list[tuple[Any, ...]] = [()]
    paths = []
    for node in reversed(nodes_of(structure)):
        path = pending.pop()
        if node[0] == LEAF:
            paths.append(path)
        elif node[1]:
            pending += [(*path, key) for key in child_keys(Node(*node))]
    return paths[::-1]
