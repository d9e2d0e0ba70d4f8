"""The keys that name a child of a pytree's node. Pickles name this module."""

import dataclasses
from collections.abc import Hashable


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    """A step of a path: the item at a position of a list or a tuple."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclasses.dataclass(frozen=True)
class DictKey:
    """A step of a path: the value under a key of a dictionary."""

    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    """A step of a path: a field of a dataclass or of a named tuple."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"


@dataclasses.dataclass(frozen=True)
class FlattenedIndexKey:
    """A step of a path: a child, by position, of a class that gives its children no keys."""

    key: int

    def __str__(self) -> str:
        return f"[<flat index {self.key}>]"
