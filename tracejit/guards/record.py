"""The reads and writes of one trace.

An object is *tracked* if the trace reached it from something older than itself: a global, a closure, a class,
a static value. Only reads from tracked objects become guards. Any other object was made by the trace.
"""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Hashable, Sequence
from typing import Any

from tracejit.guards import readers
from tracejit.guards.checks import ROOTS, Comparison, Guard, Guards
from tracejit.guards.kinds import CodeOrigin, Kind, code_origin, is_constant, is_own_class, kind_of_class
from tracejit.guards.readers import MISSING, GuardReader
from tracejit.trace.pytrees.registry import static_values
from tracejit.trace.pytrees.static_values import static_key
from tracejit.trace.tracing.tracer import Tracer

Place = tuple[int, Hashable]
"""An object's id, and a key in it."""

_GUARDED_BY_CLASS = (Kind.NUMPY, Kind.ARRAY, Kind.DICT, Kind.SEQUENCE, Kind.SET, Kind.INSTANCE)
_NO_IMPLICIT_READS = frozenset({Kind.CONSTANT, Kind.DICT, Kind.SEQUENCE, Kind.SET})


def _is_tracer(value: Any) -> bool:
    return issubclass(type(value), Tracer)  # `isinstance` would run a proxy's code


def _is_users_function(value: Any) -> bool:
    return (
        type(value) is types.FunctionType
        and code_origin(value.__code__, value.__globals__) is CodeOrigin.USER
    )


class _Kinds(dict[type, str]):
    def __missing__(self, cls: type) -> str:
        kind = self[cls] = kind_of_class(cls)
        return kind


class BaseRecord:
    def __init__(self) -> None:
        self.guards: list[Guard] = []
        self.values: list[Any] = []
        """What each guard read. Holding them keeps their ids from being reused."""
        self.tracked: dict[int, int] = {}
        """By an object's id, the guard that first read it."""
        self.kinds = _Kinds()
        self.latest: dict[tuple[int, GuardReader, Hashable], int] = {}
        self.new_cells: set[int] = set()
        """By id, the closure cells that the trace made."""
        self.codes: set[int] = set()
        """The code of the tracked functions."""
        self.written: dict[Place, bool] = {}
        """The places that the trace assigned, and whether it had read them before."""
        self.unset: set[Place] = set()
        """Places that were absent, None or False when they were first read."""
        self.counters: set[Place] = set()
        """The integers that the trace increased, or decreased by one: call counters, which get no guard."""
        self.rereads: set[int] = set()
        """The guards that read a value that the trace itself had assigned."""
        self.mutated: dict[int, Any] = {}
        """By id, the containers that may have changed in any place. For a sequence, what it held before."""
        self.guarded_globals: dict[int, set[Hashable]] = collections.defaultdict(set)
        """By a namespace's id, the globals that have been read and not assigned since."""
        self.deferred: list[list[Guards]] = []
        self.speculates = True
        self.speculative: set[int] = set()
        """The guards on what was not seen to be read: see `reach.py`."""
        self.is_busy = self.has_imported = False
        self.is_complete = True
        """False if some code ran unobserved, as it does when a debugger takes the hook away."""

    def add(self, reader: GuardReader, owner: int, key: Any, value: Any, name: str = "") -> int:
        """Guard a read that gave `value`."""
        number, kind = len(self.guards), self.kinds[type(value)]
        if value is None or value is MISSING or type(value) is bool:
            test, expected, kind = Comparison.SAME, value, Kind.CONSTANT
        elif kind is Kind.CONSTANT or (type(value) in (tuple, frozenset) and is_constant(value)):
            test, expected = Comparison.EQUAL, value
        elif self.tracked.setdefault(id(value), number) != number:
            test, expected = Comparison.ALIAS, self.tracked[id(value)]
        elif kind in _GUARDED_BY_CLASS and reader is not readers.CONSTANT:
            test, expected = Comparison.TYPE, type(value)
        elif _is_users_function(value) and self._is_in_static(owner):
            test, expected = Comparison.ALIKE, value  # the static value's own `==` let it pass
        else:
            test, expected = Comparison.EQUAL if kind is Kind.VALUE else Comparison.SAME, value
        self.guards.append(Guard(reader, owner, key, test, expected, name))
        self.values.append(value)
        if test is not Comparison.ALIAS and kind not in _NO_IMPLICIT_READS:
            self._guard_new_object(number, value, kind)
        return number

    def _is_in_static(self, number: int) -> bool:
        while number != ROOTS and self.guards[number].reader is not readers.ROOT:
            number = self.guards[number].owner
        return number != ROOTS

    def require(self, reader: GuardReader, owner: int, key: Any, expected: Any = True) -> None:
        """Guard a read that must give this very object."""
        self.guards.append(Guard(reader, owner, key, Comparison.SAME, expected))
        self.values.append(expected)

    def track(self, value: Any, name: str = "") -> int | None:
        """Track an object that is older than the trace and is the same at every call. Returns its guard."""
        number = self.tracked.get(id(value))
        if number is None and not is_constant(value):
            return self.add(readers.CONSTANT, ROOTS, value, value, name)
        return number

    def add_roots(self, function: Any, static: Sequence[Any], names: Sequence[str]) -> None:
        self.track(function)
        for position, (value, name) in enumerate(zip(static, names, strict=True)):
            if not is_constant(value):
                self.add(readers.ROOT, ROOTS, position, value, name)

    def read(self, reader: GuardReader, owner: int, key: Any = None, name: str = "") -> Any:
        """Read from a tracked object, and guard the result unless that is done already."""
        holder = self.values[owner]
        value, last = reader.read(holder, key), self.latest.get((owner, reader, key))
        if last is not None and self.values[last] is value:
            return value
        place = id(holder), key
        is_reread = place in self.written or (last is not None and place[0] in self.mutated)
        if last is not None and not is_reread:  # a getter made an equal object, or the guard will fail
            return value
        if is_reread and (_is_tracer(value) or reader.whole):
            return value
        number = self.latest[owner, reader, key] = self.add(reader, owner, key, value, name)
        if is_reread:
            self.rereads.add(number)
        elif value is MISSING or value is None or value is False:
            self.unset.add(place)
        return value

    def write(self, reader: GuardReader, owner: int, key: Any, value: Any = MISSING) -> None:
        """The trace is about to assign or delete a place in a tracked object."""
        place = id(self.values[owner]), key
        if place[0] in self.guarded_globals:
            self.guarded_globals[place[0]].discard(key)
        if (
            type(value) is int
            and type(old := reader.read(self.values[owner], key)) is int
            and value >= old - 1
        ):
            self.counters.add(place)
        if place not in self.written:
            self.written[place] = place in self.unset or (owner, reader, key) in self.latest
            if place in self.unset and value is not MISSING and not _is_tracer(value):
                # A value that is made on first use. From now on the function will read it.
                number = self.latest[owner, reader, key] = self.add(reader, owner, key, value)
                self.rereads.add(number)

    def _guard_new_object(self, number: int, value: Any, kind: str) -> None:
        """Guard what any use of a newly tracked object reads, and track the objects that it holds."""
        cls = type(value)
        if kind is Kind.NUMPY:
            self.require(readers.LAYOUT, number, (value.shape, value.dtype))
        elif kind is Kind.ARRAY:
            self.require(readers.ARRAY_TYPE, number, (value.type, value.weakness))
        elif cls is types.FunctionType:
            self._guard_new_function(number, value)
        elif cls is types.MethodType:
            self.track(value.__func__)
            self.track(value.__self__, "self")
        elif cls in (types.BuiltinMethodType, types.MethodWrapperType):
            self.track(value.__self__)
        elif cls in (staticmethod, classmethod, property):
            self.track(value.fget if cls is property else value.__func__)
        elif issubclass(cls, functools.partial):
            for part in (value.func, *value.args):
                self.track(part)
            self.read(readers.FIELD, number, "keywords")
            self.read_items(value.keywords)
        elif is_own_class(cls):
            for name in getattr(cls, "user_functions", ()):
                self.read_items(self.read(readers.FIELD, number, name))

    def _guard_new_function(self, number: int, function: types.FunctionType) -> None:
        origin = code_origin(function.__code__, function.__globals__)
        if origin is CodeOrigin.OWN:  # a transform's result, which holds the user's functions
            held: list[Any] = [readers.CELL.read(cell, None) for cell in function.__closure__ or ()]
            for value in [*held, *vars(function).values()]:
                for part in value if issubclass(type(value), tuple) else (value,):
                    if callable(part):
                        self.track(part)
            return
        self.codes.add(id(function.__code__))
        if origin is CodeOrigin.USER:
            self.require(readers.FIELD, number, "__code__", function.__code__)  # %autoreload replaces it
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(function, name):
                    self.read_items(self.read(readers.FIELD, number, name))

    def read_items(self, container: Any) -> None:
        """Read each item of a plain tuple or dict."""
        number = self.tracked.get(id(container))
        if number is None or type(container) not in (tuple, dict):
            return
        self.read(readers.LENGTH, number)
        for key in list(container) if type(container) is dict else range(len(container)):
            self.read(readers.ITEM if type(container) is dict else readers.INDEX, number, key)

    def keep_unchanged(self, static_data: Sequence[Any]) -> None:
        """Guard the mutable static data in the result: each call returns the same objects."""
        for value in (value for data in static_data for value in static_values(data)):
            if self.kinds[type(value)] in _GUARDED_BY_CLASS and not is_constant(value):
                self.guards.append(
                    Guard(readers.CONSTANT, ROOTS, value, Comparison.SAME, value, "static data")
                )
                self.values.append(value)
                self.require(readers.UNCHANGED, len(self.guards) - 1, static_key(value))

    def note_result(self, function: Any, args: tuple[Any, ...], result: Any) -> None:
        """A tracked function that is cheap to call again, such as a cache, has returned."""
        key = self.tracked[id(function)], readers.CALL, (args, ())
        if key not in self.latest and not _is_tracer(result):
            self.latest[key] = self.add(readers.CALL, key[0], key[2], result)
