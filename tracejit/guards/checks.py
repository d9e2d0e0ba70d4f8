"""Guards: the reads of a trace, in order, each with a test of what it must give."""

from __future__ import annotations

import dataclasses
import keyword
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracejit.guards import readers
from tracejit.guards.readers import MISSING, GuardReader
from tracejit.trace.array import Concrete
from tracejit.trace.arrays.placement import NominalArray, Placed, Sharded
from tracejit.trace.observation import tell
from tracejit.trace.pytrees.static_values import has_key, static_key

FAILURES = (AttributeError, LookupError, TypeError, ValueError)
"""What a read may raise once its object has changed."""
ROOTS = -1
"""In place of an owner: the static values of the call."""

_ARRAYS = (np.ndarray, Concrete, NominalArray, Placed, Sharded)
_ITEM_BYTES = 200
"""Comparing an item of a container takes as long as comparing this many bytes of an array."""


class Comparison:
    SAME = "same"
    EQUAL = "equal"
    """By `static_key`."""
    TYPE = "type"
    """Any object of the same class will do. Later guards check what was read from it."""
    ALIKE = "alike"
    """A function with the same code, globals and closure values. Later guards check its defaults."""
    ALIAS = "alias"
    """It is the object that an earlier guard read."""


def is_alike(value: Any, function: Any, read: Sequence[int]) -> bool:
    """`read` numbers the variables of the closure that the trace read."""
    if value is function:
        return True
    if type(value) is not types.FunctionType or value.__code__ is not function.__code__:
        return False
    cells = [(value.__closure__[n], function.__closure__[n]) for n in read]  # type: ignore[index]
    return (
        value.__globals__ is function.__globals__
        and all(getattr(function, x) or not getattr(value, x) for x in ("__defaults__", "__kwdefaults__"))
        and all(readers.CELL.read(new, None) is readers.CELL.read(old, None) for new, old in cells)
    )


@dataclasses.dataclass(slots=True)
class Guard:
    reader: GuardReader
    owner: int
    """The earlier guard whose value it reads from."""
    key: Any
    test: str
    expected: Any
    name: str = ""
    cells: tuple[int, ...] = ()
    """For `is_alike`."""

    def accepts(self, value: Any, values: Sequence[Any]) -> bool:
        if self.test is Comparison.TYPE:
            return type(value) is self.expected
        if self.test is Comparison.ALIAS:
            return value is values[self.expected]
        if value is self.expected:
            return True
        if self.test is Comparison.ALIKE:
            return is_alike(value, self.expected, self.cells)
        return self.test is Comparison.EQUAL and has_key(value, static_key(self.expected))


class Guards:
    def __init__(self, guards: list[Guard], deferred: Sequence[list[Guards]] = ()) -> None:
        self.guards, self.deferred = guards, deferred
        """For each rule that is traced only when it is needed, its guards once it has been."""
        self.speculative: set[int] = set()
        """Those on what the trace may not have read."""
        self.volatile: set[int] = set()
        """Those that have been seen to read another object, and yet may hold."""
        self.is_lowering = False
        """They are those of a rule that compiling traced, on which every call's result depends."""

    def of_lowerings(self) -> list[Guards]:
        """Those of the deferred guards, at any depth, that a call must check even outside a transform."""
        rules = [guards for traced in self.deferred for guards in traced]
        found = [x for guards in rules for x in [guards] * guards.is_lowering + guards.of_lowerings()]
        return list(dict.fromkeys(x for x in found if x.guards))

    def deferred_hold(self) -> bool:
        """Whether the guards of the rules that were traced late hold."""
        for guards in (guards for traced in self.deferred for guards in traced):
            if (values := guards.check(())) is None or not guards.deferred_hold():
                return False
            tell("include", guards, values)
        return True

    def _read(self, roots: Sequence[Any]) -> list[Any]:
        """The value of each guard, up to the first that fails."""
        values: list[Any] = []
        for guard in self.guards:
            try:
                value = guard.reader.read(roots if guard.owner == ROOTS else values[guard.owner], guard.key)
            except FAILURES:
                break
            if not guard.accepts(value, values):
                break
            values.append(value)
        return values

    def check(self, roots: Sequence[Any]) -> list[Any] | None:
        """The value of each guard, or None if the trace does not hold any more."""
        values = self._read(roots)
        return values if len(values) == len(self.guards) else None

    def fail_speculatively(self, roots: Sequence[Any]) -> bool:
        """Whether the first to fail may be on something that does not matter."""
        if self.speculative and len(self._read(roots)) in self.speculative:
            return True
        return any(guards.fail_speculatively(()) for traced in self.deferred for guards in traced)

    def explain(self, roots: Sequence[Any]) -> str:
        """What has changed. Empty if nothing has."""
        failed = len(self._read(roots))
        if failed == len(self.guards):
            return ""
        guard = self.guards[failed]
        verb = "changed" if guard.reader.whole else "was rebound"
        return f"{self.describe(failed)} {verb}"

    def describe(self, number: int) -> str:
        path = self.path(number)
        return f"the variable {path}" if path.isidentifier() else path or "an object that it read"

    def path(self, number: int) -> str:
        """How the user's code names a guard's value."""
        path = ""
        while not (guard := self.guards[number]).name and guard.owner != ROOTS:
            owner = self.guards[guard.owner]
            if guard.reader is readers.ITEM and owner.reader in (readers.NAMESPACE, readers.CONSTANT):
                path = f".{guard.key}{path}"
            elif guard.reader in (readers.ITEM, readers.INDEX, readers.CONTAINS):
                path = f"[{guard.key!r}]{path}"
            elif guard.reader is readers.FIELD:
                path = f".{guard.key}{path}"
            elif guard.reader is readers.SLOT:
                path = f".{_slot_name(guard.key, self._class_of(guard.owner))}{path}"
            number = guard.owner
        return (guard.name + path).removeprefix(".")

    def largest_comparison(self) -> tuple[int, int]:
        """The work of the costliest guard, in bytes compared, and its number."""
        units = {readers.BYTES: 1, readers.MEMBERS: _ITEM_BYTES, readers.VALUES: _ITEM_BYTES}
        costs = [(len(x.key) * units[x.reader], n) for n, x in enumerate(self.guards) if x.reader in units]
        return max(costs, default=(0, 0))

    def held_bytes(self) -> int:
        """The size of the arrays and copies that it keeps alive."""
        copies = sum(len(x.key) for x in self.guards if x.reader is readers.BYTES)
        return copies + sum(x.expected.nbytes for x in self.guards if type(x.expected) in _ARRAYS)

    def write(
        self, roots: Sequence[str], constant: Callable[[Any], str], known: Mapping[int, Any]
    ) -> tuple[list[str], list[str]]:
        """As Python source: conditions that are true or raise on failure, and each value's name.

        The guards whose values are `known` get no condition.
        """
        conditions: list[str] = []
        names: list[str] = []
        used = {x.owner for x in self.guards} | {
            x.expected for x in self.guards if x.test is Comparison.ALIAS
        }
        for number, guard in enumerate(self.guards):
            if number in known or guard.reader is readers.CONSTANT:
                names.append(constant(known.get(number, guard.key)))
                continue
            name = f"g{number}"
            if guard.reader is readers.ROOT:
                value = roots[guard.key]
            else:
                value = self._expression(guard, names[guard.owner], constant)
            if (
                guard.expected is MISSING
                and guard.reader is readers.ITEM
                and self._class_of(guard.owner) is dict
            ):
                conditions.append(f"{constant(guard.key)} in {names[guard.owner]}")
            elif guard.test is Comparison.SAME:
                name = constant(guard.expected)
                conditions.append(f"{value} is not {name}")
            elif guard.test is Comparison.ALIAS:
                name = names[guard.expected]
                conditions.append(f"{value} is not {name}")
            elif guard.test is Comparison.ALIKE:
                alike = f"{constant(is_alike)}({name} := {value}, {constant(guard.expected)}, {guard.cells})"
                conditions.append(f"not {alike}")
            elif guard.test is Comparison.TYPE:
                conditions.append(f"type({name} := {value}) is not {constant(guard.expected)}")
            else:
                name = name if number in used else "value"
                expected, key = constant(guard.expected), constant(static_key(guard.expected))
                differs = f"not {constant(has_key)}({name}, {key})"
                conditions.append(f"(({name} := {value}) is not {expected} and {differs})")
            names.append(name)
        return conditions, names

    def _expression(self, guard: Guard, owner: str, constant: Callable[[Any], str]) -> str:
        reader, source, cls = guard.reader, guard.reader.source, self._class_of(guard.owner)
        is_plain = cls in (dict, list, tuple, set, frozenset)
        if guard.expected is MISSING:
            source = ""
        elif is_plain:
            source = _ON_PLAIN_CONTAINERS.get(reader, source)
        elif reader is readers.FIELD and guard.key.isidentifier() and not keyword.iskeyword(guard.key):
            source = f"{{0}}.{guard.key}"
        elif reader is readers.NAMESPACE and guard.key is cls.__getattribute__:
            source = "{0}.__dict__"
        return (source or f"{constant(reader.read)}({{0}}, {{1}})").format(owner, constant(guard.key))

    def _class_of(self, number: int) -> Any:
        guard = self.guards[number]
        return guard.expected if guard.test is Comparison.TYPE else type(guard.expected)


def _slot_name(descriptor: Any, cls: type) -> str:
    return next((name for base in cls.__mro__ for name, x in vars(base).items() if x is descriptor), "?")


_ON_PLAIN_CONTAINERS = {
    readers.ITEM: "{0}[{1}]",
    readers.INDEX: "{0}[{1}]",
    readers.CONTAINS: "({1} in {0})",
    readers.LENGTH: "len({0})",
    readers.TRUTH: "(not not {0})",
}
