"""JAX's `PyTreeDef`, around the structure that tracejit's transforms use."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from tracejit.runtime.process import exits
from tracejit.trace.errors import located
from tracejit.trace.pytrees import layout, pytree, registry
from tracejit.trace.pytrees.layout import Node

exits.callers_of_optree.add(__name__)

_CLASSES = {kind: cls for cls, kind in layout.BUILT_IN.items()}
_LEAF = Node(layout.LEAF, 0, None, None, None, 1, 1, None)


def _node_data(node: Node) -> tuple[type, Any] | None:
    if node.kind == layout.LEAF:
        return None
    if node.kind == layout.NAMED_TUPLE:
        return node.data, None
    if node.kind == layout.ORDERED_DICT:
        return _CLASSES[node.kind], tuple(node.data)
    if node.kind == layout.DEFAULT_DICT:
        return _CLASSES[node.kind], (node.data[0], tuple(node.data[1]))
    return node.cls or _CLASSES[node.kind], list(node.data) if node.kind == layout.DICT else node.data


def _parent(cls: type, data: Any, arity: int, num_leaves: int, num_nodes: int) -> Node:
    """The inverse of `_node_data`."""
    kind, order = layout.CUSTOM if cls in registry.containers else layout.BUILT_IN.get(cls), None
    if kind is None:
        if not issubclass(cls, tuple) or not hasattr(cls, "_fields"):
            raise located(ValueError, f"PyTreeDef: {cls.__name__} is not a pytree container.")
        kind, data = layout.NAMED_TUPLE, cls
    elif kind == layout.DEFAULT_DICT:
        data, order = (data[0], list(data[1])), layout.order_of(data[1])
    elif kind in (layout.DICT, layout.ORDERED_DICT):
        data, order = list(data), layout.order_of(data) if kind == layout.DICT else None
    names = cls._fields if kind == layout.NAMED_TUPLE else data if kind == layout.ORDERED_DICT else order  # type: ignore[attr-defined]
    if (names is not None and len(names) != arity) or (kind == layout.NONE and arity):
        problem = f"a {cls.__name__} with this node data cannot have {arity} children."
        raise located(ValueError, f"PyTreeDef: {problem}")
    return Node(kind, arity, data, None, cls if kind == layout.CUSTOM else None, num_leaves, num_nodes, order)


def _text(node: Node, children: list[str]) -> str:
    listed = ", ".join(children)
    if node.kind in (layout.LEAF, layout.NONE):
        return "*" if node.kind == layout.LEAF else "None"
    if node.kind == layout.TUPLE:
        return f"({listed},)" if len(children) == 1 else f"({listed})"
    if node.kind == layout.LIST:
        return f"[{listed}]"
    if node.kind == layout.DICT:
        return "{" + ", ".join(f"{key!r}: {child}" for key, child in zip(node.data, children)) + "}"
    if node.kind == layout.NAMED_TUPLE:
        return f"CustomNode(namedtuple[{node.data.__name__}], [{listed}])"
    cls, data = _node_data(node)  # type: ignore[misc]
    return f"CustomNode({cls.__name__}[{data}], [{listed}])"


class PyTreeDef:
    """The containers of a pytree, without its leaves."""

    __slots__ = ("__weakref__", "_hash", "structure")

    def __init__(self, structure: pytree.PyTreeDef) -> None:
        self.structure = structure

    @property
    def num_leaves(self) -> int:
        return self.structure.num_leaves

    @property
    def num_nodes(self) -> int:
        """How many containers and leaves there are."""
        return self.structure.num_nodes

    def unflatten(self, leaves: Iterable[Any], /) -> Any:
        """The pytree with these leaves."""
        return self.structure.unflatten(leaves)

    def flatten_up_to(self, tree: Any, /) -> list[Any]:
        """What `tree` has at each leaf of this structure. Raises ValueError if this is not its prefix."""
        return pytree.subtrees("flatten_up_to", self.structure, tree, "tree")

    def children(self) -> list[PyTreeDef]:
        """The structure of each child of the root."""
        return list(map(PyTreeDef, self.structure.children()))

    def compose(self, inner: PyTreeDef, /) -> PyTreeDef:
        """This structure, with `inner` in place of each leaf."""
        return PyTreeDef(self.structure.compose(inner.structure))

    def node_data(self) -> tuple[type, Any] | None:
        """The class and the static data of the root. None for a leaf."""
        return _node_data(Node(*layout.nodes_of(self.structure)[-1]))

    @staticmethod
    def from_node_data_and_children(
        registry: Any, node_data: tuple[type, Any] | None, children: Iterable[PyTreeDef]
    ) -> PyTreeDef:
        """The structure that has this `node_data()` and these `children()`."""
        if node_data is None:
            return PyTreeDef(layout.from_nodes([_LEAF]))
        parts = [child.structure for child in children]
        nodes = [node for part in parts for node in layout.nodes_of(part)]
        root = _parent(*node_data, len(parts), sum(part.num_leaves for part in parts), len(nodes) + 1)
        return PyTreeDef(layout.from_nodes([*nodes, root]))

    def _fold(self, visit: Callable[[Node, list[Any]], Any]) -> Any:
        stack: list[Any] = []
        for node in itertools.starmap(Node, layout.nodes_of(self.structure)):
            start = len(stack) - node.arity
            stack[start:] = [visit(node, stack[start:])]
        return stack[0]

    def walk(
        self, f_node: Callable[[Any, Any], Any], f_leaf: Callable[[Any], Any] | None, leaves: Iterable[Any]
    ) -> Any:
        """Fold from the leaves up, with `f_node(children, static data)` and `f_leaf(leaf)`."""
        given = list(leaves)
        if len(given) != self.num_leaves:
            raise located(ValueError, f"walk: {self} has {self.num_leaves} leaves, but got {len(given)}.")
        rest = iter(given) if f_leaf is None else map(f_leaf, given)

        def visit(node: Node, children: list[Any]) -> Any:
            if (found := _node_data(node)) is None:
                return next(rest)
            return f_node(tuple(children), node.data if node.kind == layout.NAMED_TUPLE else found[1])

        return self._fold(visit)

    def from_iterable_tree(self, tree: Any, /) -> Any:
        """The pytree whose containers get their children from the nested iterables of `tree`."""
        pending, leaves = [tree], []
        for node in itertools.starmap(Node, reversed(layout.nodes_of(self.structure))):
            value = pending.pop()
            if node.kind == layout.LEAF:
                leaves.append(value)
            elif len(children := list(value)) == node.arity:
                pending += children
            else:
                problem = f"a container of {self} has {node.arity} children, but got {len(children)}."
                raise located(ValueError, f"from_iterable_tree: {problem}")
        return self.structure.unflatten(reversed(leaves))

    def __eq__(self, other: object) -> bool:
        return type(other) is PyTreeDef and self.structure == other.structure

    def __hash__(self) -> int:
        """Static data is left out, since it need not be hashable."""
        try:
            return self._hash
        except AttributeError:
            self._hash: int = hash(tuple([(x[0], x[1], x[4]) for x in layout.nodes_of(self.structure)]))
            return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return PyTreeDef, (self.structure,)

    def __repr__(self) -> str:
        return f"PyTreeDef({self._fold(_text)})"
