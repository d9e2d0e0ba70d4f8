"""Matching values against what jaxtyping annotations ask for, and saying where they differ.

jaxtyping's own `isinstance` would refuse a tracer for `np.ndarray`, and knows neither weak values
nor which argument gave a name its size.
"""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import AnnotationError

from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.types import Shape

_NUMBER_KINDS = {bool: 0, int: 1, float: 2, complex: 3}


class HintMismatch(Exception):
    """A value does not match. The message starts with the value's name."""


class WrongKind(HintMismatch):
    """A value is not even the right kind of thing, such as None for an array."""


@dataclasses.dataclass
class Bindings:
    """What the names stand for so far. The first four fields have the form of jaxtyping's own."""

    sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    shapes: dict[str, tuple[bool, Shape]] = dataclasses.field(default_factory=dict)
    """For each `*name`: whether it may still grow by broadcasting, and its sizes."""
    structures: dict[str, PyTreeDef] = dataclasses.field(default_factory=dict)
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    origins: dict[str, str] = dataclasses.field(default_factory=dict)
    """Where each name was bound."""
    unresolved: list[str] = dataclasses.field(default_factory=list)
    """Why some check had to wait for a name."""
    leaf: str | None = None
    """What sets `?name` apart in the current leaf of a named structure."""
    exact: bool = False
    """Whether classes count, as for `isinstance`. Otherwise a tracer may have been any array or number."""
    stacked: bool = False
    """Whether arrays may have more leading axes than their annotations."""

    def copy(self) -> Bindings:
        own = {name: x.copy() for name, x in vars(self).items() if isinstance(x, dict | list)}
        return dataclasses.replace(self, **own)  # type: ignore[arg-type]

    def adopt(self, trial: Bindings) -> None:
        for name in ("sizes", "shapes", "structures", "origins"):
            getattr(self, name).update(getattr(trial, name))
        self.unresolved[:] = trial.unresolved

    def origin(self, key: str) -> str:
        return f" in {self.origins[key]}" if key in self.origins else ""


class HintPattern(abc.ABC):
    @abc.abstractmethod
    def match(self, value: Any, name: str, bindings: Bindings) -> None:
        """Bind the names that the value decides, or raise HintMismatch."""

    def claims(self, value: Any, bindings: Bindings) -> bool:
        """Whether a node of a pytree is one leaf for this pattern, even if it is a container."""
        return False


def match_together(items: Sequence[tuple[HintPattern, Any, str]], bindings: Bindings) -> None:
    """Match values in order. If one uses a name that a later one binds, they are all matched again."""
    for _ in range(2):
        bindings.unresolved.clear()
        for pattern, value, name in items:
            pattern.match(value, name, bindings)
        if not bindings.unresolved:
            return
    raise AnnotationError(bindings.unresolved[0])


def is_array(value: Any) -> bool:
    return type(value) in _NUMBER_KINDS or (hasattr(value, "shape") and hasattr(value, "dtype"))


def dtype_of(value: Any) -> tuple[Any, bool]:
    if type(value) in _NUMBER_KINDS:
        return np.dtype(type(value)), type(value) is not bool
    return value.dtype, getattr(value, "weak_type", type(value) in (np.float64, np.int64))


def dtype_name(dtype: Any) -> str:
    if isinstance(dtype, np.dtype):
        return "prng_key" if dtype == dtypes.KEY else str(dtype)
    return str(dtype).rpartition(".")[2]


def describe(value: Any) -> str:
    if not is_array(value):
        return "None" if value is None else f"a {type(value).__name__}"
    dtype = dtype_name(dtype_of(value)[0]).removeprefix("prng_")
    return f"{dtype}[{','.join(map(str, getattr(value, 'shape', ())))}]"


@dataclasses.dataclass(frozen=True)
class Instance(HintPattern):
    """An ordinary class, where it decides something: in a union with annotated arrays, or as a leaf."""

    kind: type

    def match(self, value: Any, name: str, bindings: Bindings) -> None:
        if not self.claims(value, bindings):
            wanted = "None" if self.kind is type(None) else self.kind.__name__
            raise WrongKind(f"{name} should be {wanted}, but is {describe(value)}")

    def claims(self, value: Any, bindings: Bindings) -> bool:
        kind = self.kind
        if isinstance(value, kind) or _NUMBER_KINDS.get(type(value), 4) < _NUMBER_KINDS.get(kind, 0):
            return True
        if bindings.exact or not (isinstance(value, Array | np.ndarray) or np.isscalar(value)):
            return False
        if kind in _NUMBER_KINDS and is_array(value):
            return not np.ndim(value) and dtypes.kind(dtype_of(value)[0]) <= _NUMBER_KINDS[kind]
        is_number = issubclass(kind, np.generic) or kind.__module__ == "numbers"
        return is_array(value) and (not np.ndim(value) if is_number else hasattr(kind, "shape"))


class Anything(HintPattern):
    def match(self, value: Any, name: str, bindings: Bindings) -> None:
        return


@dataclasses.dataclass(frozen=True)
class Either(HintPattern):
    choices: Sequence[HintPattern]

    def match(self, value: Any, name: str, bindings: Bindings) -> None:
        failures = []
        for choice in self.choices:
            trial = bindings.copy()
            try:
                choice.match(value, name, trial)
            except HintMismatch as mismatch:
                failures.append(mismatch)
            else:
                return bindings.adopt(trial)
        near = [x for x in failures if not isinstance(x, WrongKind)]
        # Choices that differ only in the array's class fail alike.
        reasons = {str(x).rpartition(": ")[2] if near else str(x): str(x) for x in reversed(near or failures)}
        raise (HintMismatch if near else WrongKind)("; or ".join(reversed(reasons.values())))

    def claims(self, value: Any, bindings: Bindings) -> bool:
        return any(choice.claims(value, bindings) for choice in self.choices)


@dataclasses.dataclass(frozen=True)
class Items(HintPattern):
    """A tuple with a pattern for each place, or, if `repeated`, a sequence or a mapping with one for all."""

    kind: type
    patterns: Sequence[HintPattern]
    repeated: bool

    def _entries(self, value: Any) -> list[tuple[Any, Any]] | None:
        if issubclass(self.kind, Mapping):
            return list(value.items()) if isinstance(value, Mapping) else None
        fits = isinstance(value, Sequence) and not isinstance(value, str)
        return (
            list(enumerate(value)) if fits and (self.repeated or len(value) == len(self.patterns)) else None
        )

    def match(self, value: Any, name: str, bindings: Bindings) -> None:
        entries = self._entries(value)
        if entries is None or (bindings.exact and not isinstance(value, self.kind)):
            wanted = self.kind.__name__ + f" of {len(self.patterns)}" * (not self.repeated)
            length = f" of {len(value)}" if isinstance(value, tuple | list) else ""
            raise WrongKind(f"{name} should be a {wanted}, but is {describe(value)}{length}")
        for number, (key, item) in enumerate(entries):
            self.patterns[0 if self.repeated else number].match(item, f"{name}[{key!r}]", bindings)

    def claims(self, value: Any, bindings: Bindings) -> bool:
        entries = self._entries(value) if isinstance(value, self.kind) else None
        return entries is not None and all(
            pattern.claims(item, bindings) or not isinstance(item, tuple | list | dict)
            for n, (_, item) in enumerate(entries)
            for pattern in [self.patterns[0 if self.repeated else n]]
        )


@dataclasses.dataclass(frozen=True)
class Fields(HintPattern):
    """A dataclass, a named tuple or a TypedDict with annotated fields.

    Its names are its own, since two layers of one class differ in size. `vmap` and `scan` make
    records whose fields are stacked, and partitions leave None in them.
    """

    kind: type
    fields: Mapping[str, HintPattern]

    def match(self, value: Any, name: str, bindings: Bindings) -> None:
        fields: Iterable[tuple[HintPattern, Any, str]]
        if not self.claims(value, bindings):
            return
        if isinstance(value, dict):
            fields = [(x, value.get(key), f"{name}[{key!r}]") for key, x in self.fields.items()]
        else:
            fields = [(x, getattr(value, key, None), f"{name}.{key}") for key, x in self.fields.items()]
        own = Bindings(arguments={"self": value}, exact=bindings.exact, stacked=True)
        match_together([field for field in fields if field[1] is not None], own)

    def claims(self, value: Any, bindings: Bindings) -> bool:
        return isinstance(value, dict if issubclass(self.kind, dict) else self.kind)


@dataclasses.dataclass(frozen=True)
class Both(HintPattern):
    first: HintPattern
    second: HintPattern

    def match(self, value: Any, name: str, bindings: Bindings) -> None:
        self.first.match(value, name, bindings)
        self.second.match(value, name, bindings)

    def claims(self, value: Any, bindings: Bindings) -> bool:
        return self.first.claims(value, bindings)


@dataclasses.dataclass(frozen=True)
class TreePattern(HintPattern):
    """`PyTree[leaf]` or `PyTree[leaf, structure]`."""

    leaf: HintPattern
    structure: str | None

    def match(self, value: Any, name: str, bindings: Bindings) -> None:
        if value is None:
            return
        leaves, structure = pytree.flatten(value, lambda node: self.leaf.claims(node, bindings))
        if self.structure:
            self._match_structure(self.structure.split(), structure, name, bindings)
        outer = bindings.leaf
        for number, (leaf, path) in enumerate(zip(leaves, pytree.leaf_paths(structure))):
            if self.structure:
                bindings.leaf = f"{outer or ''}(Leaf {number} in structure {self.structure}) "
            self.leaf.match(leaf, name + path, bindings)
        bindings.leaf = outer

    def _match_structure(self, words: list[str], got: PyTreeDef, name: str, bindings: Bindings) -> None:
        known = bindings.structures
        if len(words) == 1 and words[0] not in known and words != ["..."]:
            known[words[0]], bindings.origins[f"<{words[0]}"] = got, name
        wanted = pytree.flatten(0)[1]
        for word in words:
            if word in known:
                wanted = wanted.compose(known[word])
            elif word != "...":
                problem = f"uses {word}, which no other PyTree binds."
                return bindings.unresolved.append(f'the structure "{self.structure}" of {name} {problem}')
        if words[0] == "...":
            if _ends_in(got, wanted):
                return
            problem = "some of its leaves lie outside a subtree of that structure"
        elif wanted == got or (words[-1] == "..." and wanted.is_prefix(got)):
            return
        else:
            problem = pytree.describe_difference(wanted, got, name, as_prefix=words[-1] == "...")
        origin = bindings.origin(f"<{self.structure}")
        raise HintMismatch(
            f'{name} should have the structure "{self.structure}"{origin and " as"}{origin}: {problem}'
        )


def _ends_in(structure: PyTreeDef, suffix: PyTreeDef) -> bool:
    if structure == suffix:
        return True
    return not structure.is_leaf() and all(_ends_in(child, suffix) for child in structure.children())
