"""The exact structure of arguments and results as JSON data, for classes that the user has given a name.

The data extends that of `trees`, so `export.load` reads it too. Only `deserialize` needs the classes.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from tracejit.execution.serialization import Decoder, Encoder, Unstorable
from tracejit.export import trees
from tracejit.export.errors import LoadError
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.pytrees import layout, pytree, registry
from tracejit.trace.pytrees.layout import Node
from tracejit.trace.pytrees.pytree import PyTreeDef

Class = TypeVar("Class", bound=type)

_SEQUENCES = {layout.TUPLE: "tuple", layout.LIST: "list"}
_REGISTER = "export.register_pytree_node_serialization or export.register_namedtuple_serialization"


class _Registration(NamedTuple):
    cls: Any
    name: str
    serialize: Callable[[Any], bytes]
    deserialize: Callable[[bytes], Any]
    from_children: Callable[[Any, Sequence[Any]], Any] | None


_by_class: dict[type, _Registration] = {}
_by_name: dict[str, _Registration] = {}


def _register(operation: str, new: _Registration) -> None:
    if not isinstance(new.name, str):
        raise located(TypeError, f"{operation}: serialized_name must be a string, but got {new.name!r}.")
    if old := _by_class.get(new.cls) or _by_name.get(new.name):
        problem = (
            f"Duplicate serialization registration: {old.cls.__name__} already has the name {old.name!r}"
        )
        raise located(ValueError, f"{operation}: {problem}.")
    _by_class[new.cls] = _by_name[new.name] = new


@takes_callbacks("serialize_auxdata", "deserialize_auxdata", "from_children")
def register_pytree_node_serialization(
    nodetype: Class,
    *,
    serialized_name: str,
    serialize_auxdata: Callable[[Any], bytes],
    deserialize_auxdata: Callable[[bytes], Any],
    from_children: Callable[[Any, Sequence[Any]], Any] | None = None,
) -> Class:
    """Let `serialize` store a pytree class under a name, which the process that deserializes registers too.

    The two functions turn its static data into bytes and back. That of a dataclass is the tuple of its
    static fields. `from_children(static data, children)` replaces the class's own way to be rebuilt.
    """
    operation = "register_pytree_node_serialization"
    if isinstance(nodetype, type):
        registry.register_implicitly([nodetype])
    if not isinstance(nodetype, type) or not (nodetype in registry.containers or from_children):
        problem = f"{nodetype!r} is not a pytree container. Register it with tree_util first"
        raise located(ValueError, f"{operation}: {problem}.")
    new = _Registration(nodetype, serialized_name, serialize_auxdata, deserialize_auxdata, from_children)
    _register(operation, new)
    return nodetype


def register_namedtuple_serialization(nodetype: Class, *, serialized_name: str) -> Class:
    """Let `serialize` store a named tuple under a name, which the process that deserializes registers too."""
    operation, cls = "register_namedtuple_serialization", nodetype
    if not isinstance(cls, type) or not issubclass(cls, tuple) or not hasattr(cls, "_fields"):
        raise located(ValueError, f"{operation}: expected the class of a named tuple, but got {cls!r}.")
    build = lambda _, children: cls(*children)
    _register(operation, _Registration(cls, serialized_name, lambda _: b"", lambda _: None, build))
    return nodetype


def describe(structure: PyTreeDef) -> Any:
    node = Node(*layout.nodes_of(structure)[-1])
    if node.kind in (layout.LEAF, layout.NONE):
        return "array" if node.kind == layout.LEAF else None
    described: dict[str, Any] = {"children": list(map(describe, structure.children()))}
    if node.kind in _SEQUENCES:
        return {"kind": _SEQUENCES[node.kind], **described}
    if node.kind in (layout.DICT, layout.ORDERED_DICT):
        keys, order = ([trees.plain_value(x, "a key") for x in xs] for xs in (node.data, node.order or ()))
        return {"kind": "dict", "keys": keys, "order": order, "sorted": node.kind == layout.DICT, **described}
    cls: Any = structure.type
    if (found := _by_class.get(cls)) is None:
        problem = f"the arguments or the result hold the unregistered type {cls.__name__}"
        raise located(ValueError, f"serialize: {problem}. Give it a name with {_REGISTER}.")
    described |= {"name": cls.__name__, "registered": found.name}
    described["keys"] = [trees.plain_value(trees.key_of(x), "a key") for x in layout.child_keys(node)]
    static = data = None if node.kind == layout.NAMED_TUPLE else node.data
    if (fields := registry.static_fields(data)) is not None:
        static, data, described["static_fields"] = fields or None, tuple(fields.values()), list(fields)
    try:
        described["static"] = Encoder().value(static) or None
    except Unstorable:  # only `export.load` would show it
        described["static"] = None
    if not isinstance(content := found.serialize(data), bytes | bytearray):
        problem = f"the serialize_auxdata of {cls.__name__} must return bytes, but returned {content!r}"
        raise located(TypeError, f"serialize: {problem}.")
    kind = "namedtuple" if node.kind == layout.NAMED_TUPLE else "object"
    return {"kind": kind, "data": content.hex(), **described}


def _parent(root: Sequence[Any], children: Sequence[PyTreeDef]) -> PyTreeDef:
    below = [node for child in children for node in layout.nodes_of(child)]
    num_leaves = sum(child.num_leaves for child in children)
    return layout.from_nodes(
        [*below, tuple(Node(*root)._replace(num_leaves=num_leaves, num_nodes=len(below) + 1))]
    )


def _root_of(example: Any) -> Sequence[Any]:
    return layout.nodes_of(pytree.one_level(example)[1])[-1]


def rebuild(data: Any) -> PyTreeDef:
    """The inverse of `describe`."""
    if not isinstance(data, dict):
        return pytree.flatten(0 if data else None)[1]
    children, decode = list(map(rebuild, data["children"])), Decoder([]).value
    if data["kind"] in ("list", "tuple"):
        return _parent(_root_of((list if data["kind"] == "list" else tuple)(range(len(children)))), children)
    keys = list(map(decode, data["keys"]))
    if data["kind"] == "dict":
        cls = dict if data["sorted"] else collections.OrderedDict
        return _parent(_root_of(cls.fromkeys(list(map(decode, data["order"])) or keys, 0)), children)
    if (found := _by_name.get(data["registered"])) is None:
        problem = f"the function uses a class whose serialized_name, {data['registered']!r}, is unregistered"
        raise located(LoadError, f"export.deserialize: {problem}. First call {_REGISTER}.")
    static = found.deserialize(bytes.fromhex(data["data"]))
    if found.from_children:
        node = found.from_children(static, [child.unflatten([0] * child.num_leaves) for child in children])
        root = _root_of(node)
    elif "static_fields" in data:
        node = found.cls.__new__(found.cls)
        for name, value in (dict.fromkeys(keys, 0) | dict(zip(data["static_fields"], static))).items():
            object.__setattr__(node, name, value)
        root = _root_of(node)
    else:
        root = Node(layout.CUSTOM, len(children), static, None, found.cls, 0, 0, None)
    made = Node(*root)
    fields = made.data._fields if made.kind == layout.NAMED_TUPLE else keys
    if made.arity != len(children) or list(fields) != keys:
        problem = f"{found.cls.__name__} has other children than the {keys} that it was serialized with"
        raise located(LoadError, f"export.deserialize: {problem}.")
    return _parent(root, children)
