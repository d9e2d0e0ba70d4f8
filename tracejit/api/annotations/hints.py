"""From a type hint to the pattern that checks it, if jaxtyping has a part in it."""

from __future__ import annotations

import builtins
import collections.abc
import dataclasses
import inspect
import re
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any

import jaxtyping

from tracejit.api.annotations.axes import Shaped
from tracejit.api.annotations.patterns import (
    Anything,
    Both,
    Either,
    Fields,
    HintPattern,
    Instance,
    Items,
    TreePattern,
)
from tracejit.trace.errors import located

_SEQUENCES = (list, collections.deque, collections.abc.Sequence, collections.abc.MutableSequence)
_SPELLED_OUT = (typing.Annotated, typing.Final, typing.Required, typing.NotRequired)


class TreeHint(type):
    """The base of the metaclass of `tracejit.typing.PyTree`."""


class _HintNamespace(dict[str, Any]):
    """A name that is local, or imported only for type checkers, is jaxtyping's or else means anything."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self.names = names

    def __missing__(self, name: str) -> Any:
        for space in (self.names, vars(builtins), vars(jaxtyping)):
            if name in space:
                return space[name]
        return getattr(typing, name, Any)


def _evaluated(text: str, names: Mapping[str, Any]) -> Any:
    namespace = _HintNamespace(names)
    try:
        return eval(text, {}, namespace)
    except Exception as error:
        homes = (type(namespace[name]).__module__ for name in re.findall(r"(\w+)\[", text))
        if isinstance(error, ValueError) and any(home.startswith("jaxtyping.") for home in homes):
            raise located(jaxtyping.AnnotationError, f"the annotation {text} is malformed: {error}") from None
        return Any  # an annotation may be any text


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or typing.is_typeddict(kind) or hasattr(kind, "_fields")


@dataclasses.dataclass(frozen=True)
class _HintReader:
    names: Mapping[str, Any]
    inside: tuple[Any, ...] = ()
    """The strings, aliases and classes that are being read. One that holds itself is read once."""

    def entering(self, hint: Any) -> _HintReader:
        return _HintReader(self.names, (*self.inside, hint))

    def plain(self, hint: Any) -> tuple[Any, _HintReader]:
        """The hint without quotes, aliases and metadata, and the reader for its parts."""
        if isinstance(hint, typing.ForwardRef):
            return self.plain(hint.__forward_arg__)
        if any(hint == x if isinstance(hint, str) else hint is x for x in self.inside):
            return Any, self
        if isinstance(hint, str):
            return self.entering(hint).plain(_evaluated(hint, self.names))
        if type(hint).__name__ == "TypeAliasType":
            return self.entering(hint).plain(hint.__value__)
        if typing.get_origin(hint) in _SPELLED_OUT:
            return self.plain(typing.get_args(hint)[0])
        return hint, self

    def pattern(self, hint: Any) -> HintPattern | None:
        hint, reader = self.plain(hint)
        origin, parts = typing.get_origin(hint), typing.get_args(hint)
        if origin in (typing.Union, types.UnionType):
            return reader.deciding(hint) if any(map(reader.pattern, parts)) else None
        if origin is tuple and parts[-1:] != (...,):
            places = list(map(reader.pattern, parts))
            fixed = any(places) and not any(map(_is_unpacked, parts))
            return Items(tuple, [x or Anything() for x in places], False) if fixed else None
        is_mapping = isinstance(origin, type) and issubclass(origin, Mapping) and len(parts) == 2
        if parts and (is_mapping or origin is tuple or origin in _SEQUENCES):
            item = reader.pattern(parts[is_mapping])
            return item and Items(typing.cast(type, origin), [item], True)
        kind = origin or hint
        if not isinstance(kind, type):
            return None
        if issubclass(kind, jaxtyping.AbstractArray):
            return Shaped(kind) if hasattr(kind, "dim_str") else None
        is_tree = isinstance(kind, TreeHint) or type(kind).__module__ == "jaxtyping._pytree_type"
        if is_tree and hasattr(kind, "leaftype"):
            return TreePattern(reader.deciding(kind.leaftype), kind.structure)  # type: ignore[attr-defined]
        return reader.record(kind) if _is_record(kind) and kind not in reader.inside else None

    def deciding(self, hint: Any) -> HintPattern:
        """A pattern for any hint, where values that fit must be told from those that do not."""
        hint, reader = self.plain(hint)
        kind = type(None) if hint is None else typing.get_origin(hint) or hint
        if kind in (typing.Union, types.UnionType):
            choices = map(reader.deciding, typing.get_args(hint))
            return Either(sorted(choices, key=lambda choice: isinstance(choice, Instance | Anything)))
        pattern = reader.pattern(hint)
        if pattern and not isinstance(pattern, Fields):
            return pattern
        kind = dict if typing.is_typeddict(kind) else kind
        try:
            isinstance(None, kind)
        except (TypeError, jaxtyping.AnnotationError):  # Any, a TypeVar, a Protocol and the like
            return Anything()
        if not isinstance(kind, type):
            return Anything()
        return Both(Instance(kind), pattern) if pattern else Instance(kind)

    def record(self, kind: type) -> Fields | None:
        fields: dict[str, HintPattern | None] = {}
        for base in reversed(kind.__mro__):
            names = getattr(sys.modules.get(base.__module__), "__dict__", {})
            reader = _HintReader(names, (*[x for x in self.inside if not isinstance(x, str)], kind))
            fields |= {name: reader.pattern(hint) for name, hint in inspect.get_annotations(base).items()}
        checked = {name: pattern for name, pattern in fields.items() if pattern}
        return Fields(kind, checked) if checked else None


def _is_unpacked(hint: Any) -> bool:
    return getattr(hint, "__unpacked__", False) or typing.get_origin(hint) is typing.Unpack


def pattern_of(hint: Any, names: Mapping[str, Any]) -> HintPattern | None:
    """The pattern for a hint, or None if it holds no annotation of jaxtyping's. Strings use `names`."""
    return _HintReader(names).pattern(hint)
