"""One level of a tree, as saving and loading both see it, and the names of places in a tree."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import optree

from tracejit.export.checkpoints import values
from tracejit.trace.errors import limits
from tracejit.trace.nodes import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey
from tracejit.trace.pytrees import layout, pytree, registry

VERSION = 1
VERSION_KEY, MANIFEST_KEY, CHECKSUMS_KEY, DIGEST_KEY = KEYS = tuple(
    f"tracejit.tree.{name}" for name in ("version", "manifest", "crc32", "sha256")
)
"""The keys of a file's metadata."""

Path = tuple[Any, ...]
_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
STEPS = {DictKey: "key", FlattenedIndexKey: "key", GetAttrKey: "name", SequenceKey: "idx"}


class Container(NamedTuple):
    kind: str
    """"dict", "list", "tuple", "deque", "namedtuple" or "object"."""
    steps: Sequence[Any]
    children: Sequence[Any]
    rebuild: Callable[[Sequence[Any]], Any]
    static: dict[str, Any] = {}  # noqa: RUF012 (nothing writes to it)
    """What an object keeps beside its children, by name."""


def key_of(step: Any) -> Any:
    """A class may call its children anything. What has no plain key is called by its text."""
    return getattr(step, STEPS[type(step)]) if type(step) in STEPS else str(step)


def place(path: Path) -> str:
    """For messages."""
    return "tree" + "".join(map(str, path))


def with_article(name: str) -> str:
    return f"an {name}" if name.startswith(tuple("aeioAEIO")) else f"a {name}"


def tensor_name(path: Path) -> str:
    """The keys with dots between them, as PyTorch names parameters."""
    name = ".".join(str(key_of(step)) for step in path) if path else "value"
    return name.encode(errors="backslashreplace").decode()


def is_matrix(node: Any) -> bool:
    """Whether it is one of `tracejit.sparse`, which need not be loaded to tell."""
    return type(node) in registry.indexed


def opened(operation: str, node: Any, path: Path) -> Container | None:
    """None for a leaf. Dataclasses and deques are containers here under JAX's rules too."""
    if len(path) > limits.MAX_TREE_DEPTH:
        raise limits.tree_too_deep(operation)
    cls = type(node)
    if node is None:
        return None
    if cls in _DICTS:
        return Container("dict", [*map(DictKey, node)], [*node.values()], functools.partial(_refilled, node))
    if cls in (list, tuple, collections.deque):
        rebuild: Any = functools.partial(cls, maxlen=node.maxlen) if cls is collections.deque else cls
        return Container(cls.__name__, [*map(SequenceKey, range(len(node)))], [*node], rebuild)
    children, level = pytree.one_level(node, keys=True)
    is_dataclass = dataclasses.is_dataclass(cls)
    fields = [x.name for x in dataclasses.fields(cls) if hasattr(node, x.name)] if is_dataclass else []
    if level.is_leaf():
        if not is_dataclass or cls.__module__.startswith("tracejit."):
            return None
        fields += sorted(getattr(node, "__dict__", {}).keys() - {*fields})
        rebuild = functools.partial(_with_fields, node, fields)
        return Container("object", [*map(GetAttrKey, fields)], [getattr(node, x) for x in fields], rebuild)
    root = layout.Node(*layout.nodes_of(level)[-1])
    steps = layout.child_keys(root)
    if level.kind != optree.PyTreeKind.CUSTOM:
        return Container(
            "namedtuple" if isinstance(node, tuple) else "dict", steps, children, level.unflatten
        )
    if is_dataclass and all(type(step) is GetAttrKey for step in steps):
        static = {name: getattr(node, name) for name in fields if GetAttrKey(name) not in steps}
    else:
        static = {} if root.data is None else {"static": root.data}
    return Container("object", steps, children, level.unflatten, static)


def encoded_keys(container: Container) -> list[Any]:
    """Raises Unstorable for a dict's key. An object's children can still be told apart by their order."""
    return [values.encode(key_of(step), partial=container.kind != "dict") for step in container.steps]


def _refilled(node: dict[Any, Any], children: Sequence[Any]) -> dict[Any, Any]:
    made = node.copy()
    made.update(zip(node, children))
    return made


def _with_fields(node: Any, fields: Sequence[str], children: Sequence[Any]) -> Any:
    made = copy.copy(node)
    for name, child in zip(fields, children):
        object.__setattr__(made, name, child)
    return made
