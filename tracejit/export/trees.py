"""The shape of arguments and results, in a form that needs none of the author's classes."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import optree

from tracejit.execution.serialization import Decoder, Encoder, Unstorable
from tracejit.trace.errors import located
from tracejit.trace.pytrees import layout, pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.pytrees.registry import NAMESPACE

_Kind = optree.PyTreeKind
_SEQUENCES = {_Kind.TUPLE: "tuple", _Kind.LIST: "list", _Kind.DEQUE: "list", _Kind.STRUCTSEQUENCE: "tuple"}


def plain_value(value: Any, role: str) -> Any:
    try:
        return Encoder().value(value)
    except Unstorable as error:
        raise located(
            TypeError,
            f"export: {role} holds a {type(error.args[0]).__name__}, which cannot be stored. Only numbers, "
            "strings, dtypes and containers of them can. Let the function capture it instead.",
        ) from None


def key_of(step: Any) -> Any:
    return next(iter(vars(step).values())) if hasattr(step, "__dict__") else str(step)


def _static_data(node: Any) -> Any:
    data = optree.register_pytree_node.get(type(node), namespace=NAMESPACE).flatten_func(node)[1]  # type: ignore[union-attr]
    return plain_value(getattr(data, "static", data) or None, f"the static data of a {type(node).__name__}")


def describe(structure: PyTreeDef) -> Any:
    """JSON data: "array", None, or a node's kind, keys and children. Leaves are in `flatten`'s order."""
    return _describe(structure, pytree.unflatten(structure, range(structure.num_leaves)))


def _describe(structure: PyTreeDef, node: Any) -> Any:
    kind = structure.kind
    if kind in (_Kind.LEAF, _Kind.NONE):
        return "array" if kind == _Kind.LEAF else None
    values, level = pytree.one_level(node, keys=True)
    steps = [path[0] for path in layout.key_paths(level)]
    described: dict[str, Any] = {"children": list(map(_describe, structure.children(), values))}
    if kind in _SEQUENCES:
        return {"kind": _SEQUENCES[kind], **described}
    keys = list(map(key_of, steps))
    described["keys"] = [plain_value(key, "a key") for key in keys]
    if kind == _Kind.NAMEDTUPLE:
        return {"kind": "namedtuple", "name": type(node).__name__, **described}
    if kind == _Kind.CUSTOM:
        return {"kind": "object", "name": type(node).__name__, "static": _static_data(node), **described}
    return {"kind": "dict", "order": [plain_value(key, "a key") for key in node], **described}


class StoredTree:
    """A stored structure, ready to build results and to take arguments apart."""

    def __init__(self, data: Any) -> None:
        decode = Decoder([]).value
        self.kind = data["kind"] if isinstance(data, dict) else data
        self.data = data if isinstance(data, dict) else {"children": []}
        self.children = list(map(StoredTree, self.data["children"]))
        self.keys = list(map(decode, self.data.get("keys", range(len(self.children)))))
        self.order = list(map(decode, self.data.get("order", ()))) or self.keys
        self.static = decode(self.data.get("static"))
        if self.kind == "namedtuple":
            self.record = collections.namedtuple(self.data["name"], self.keys, rename=True)  # type: ignore[misc]

    def build(self, leaves: Iterator[Any]) -> Any:
        """An object of the author's becomes a dict of its fields, the static ones included."""
        if self.kind in ("array", None):
            return next(leaves) if self.kind else None
        parts = [child.build(leaves) for child in self.children]
        if self.kind in ("tuple", "list"):
            return parts if self.kind == "list" else tuple(parts)
        if self.kind == "namedtuple":
            return self.record(*parts)
        fields = dict(zip(self.keys, parts))
        return {key: fields[key] for key in self.order} | self._static_fields()

    def _static_fields(self) -> dict[Any, Any]:
        if self.static is None:
            return {}
        return self.static if isinstance(self.static, dict) else {"static": self.static}

    def leaves(self, value: Any, path: str) -> Iterator[tuple[str, Any]]:
        """The leaves of an argument, with their paths. Raises ValueError if it is built otherwise."""
        if self.kind == "array":
            yield path, value
            return
        fields = self._fields(value)
        if fields is None or set(fields) != set(self.keys):
            outline = self.build(itertools.repeat(...))
            raise ValueError(f"{path} should be like {outline!r}".replace("Ellipsis", "array"))
        for key, child in zip(self.keys, self.children):
            yield from child.leaves(fields[key], f"{path}[{key!r}]")

    def _fields(self, value: Any) -> dict[Any, Any] | None:
        if self.kind is None or value is None:
            return {} if self.kind is None and value is None else None
        if isinstance(value, dict):
            static = self._static_fields()
            if self.kind in ("tuple", "list") or any(value.get(key, x) != x for key, x in static.items()):
                return None
            return {key: x for key, x in value.items() if key not in static}
        if isinstance(value, Sequence) and self.kind in ("tuple", "list", "namedtuple"):
            keys = getattr(value, "_fields", self.keys) if self.kind == "namedtuple" else range(len(value))
            return dict(zip(keys, value)) if len(value) == len(self.keys) else None
        children, structure = pytree.flatten(value, lambda x: x is not value)
        if self.kind != "object" or structure.kind != _Kind.CUSTOM:
            return None
        given = StoredTree(_describe(structure, value))
        return dict(zip(given.keys, children)) if given.data["static"] == self.data["static"] else None
