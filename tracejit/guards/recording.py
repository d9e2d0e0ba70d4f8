"""Making a record while a function is traced, and choosing the guards to keep."""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from tracejit.guards import readers
from tracejit.guards.calls import record_call
from tracejit.guards.checks import FAILURES, ROOTS, Comparison, Guard, Guards
from tracejit.guards.frames import Observer
from tracejit.guards.hooks import observe
from tracejit.guards.kinds import Kind
from tracejit.guards.objects import ObjectRecord
from tracejit.guards.readers import MISSING
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Program
from tracejit.trace.observation import recordings, tell, thread
from tracejit.trace.pytrees import pytree


class TraceResult(Protocol):
    """What the guards need of the dataclass that tracing a function returns."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    program: Program
    captured: list[Array]
    structure: pytree.PyTreeDef


Traced = TypeVar("Traced", bound=TraceResult)


class TraceRecord(ObjectRecord):
    def include(self, guards: Guards, values: Sequence[Any]) -> None:
        """A trace calls a jitted function, and so reads what that function's trace read."""
        known = set(map(id, self.deferred)) if guards.deferred else ()
        self.deferred += [x for x in guards.deferred if id(x) not in known]
        count = len(self.guards)
        self._read_again(guards, values)
        if guards.speculative:
            self.speculative.update(range(count, len(self.guards)))

    def _read_again(self, guards: Guards, values: Sequence[Any]) -> None:
        for guard, value in zip(guards.guards, values):
            if guard.owner == ROOTS:
                is_namespace = type(value) is dict and guard.reader is readers.CONSTANT
                if is_namespace or (type(value) is types.CellType and id(value) not in self.new_cells):
                    self.track(value, guard.name)
                continue
            holder, reader = values[guard.owner], guard.reader
            if (owner := self.tracked.get(id(holder))) is None:
                continue
            if reader in (readers.BYTES, readers.READ_ONLY):
                self.depend_on_values(holder)
            elif reader is readers.ITSELF and guard.test is Comparison.EQUAL:
                self.depend_on_equality(holder)
            elif reader is readers.ITSELF:
                self.require_identity(holder)
            elif reader in (readers.MEMBERS, readers.VALUES):
                self.iterate(holder, values=reader is readers.VALUES)
            elif self.kinds[type(holder)] is Kind.SEQUENCE and id(holder) in self.mutated:
                self.item(holder, guard.key) if reader is readers.INDEX else self.read_length(holder)
            elif reader not in (readers.LAYOUT, readers.ARRAY_TYPE, readers.UNCHANGED):
                self.read(reader, owner, guard.key)


class RecordedReads(NamedTuple):
    """What a trace read."""

    record: ObjectRecord
    guards: Guards
    values: list[Any]
    """What each of the guards read."""
    numbers: dict[int, int]
    """For the guards of the record that are checked at each call, their numbers in `guards`."""


def record_reads(
    trace: Callable[[], Traced],
    function: Any,
    static: Sequence[Any],
    names: Sequence[str],
    speculates: bool = True,
) -> tuple[Traced, RecordedReads]:
    """Run `trace`, which calls `function` with these static values."""
    record, outer = TraceRecord(), thread.record
    record.speculates = speculates and (outer is None or outer.speculates)
    _begin(record, function, static, names)
    recordings.append(record)
    thread.record = record
    try:
        traced = observe(Observer(record), trace)
        record.keep_unchanged(pytree.static_data(traced.structure))
    finally:  # an enclosing trace may catch an error, and then depends on its cause
        thread.record = outer
        recordings.remove(record)
        reading = _end(record, outer)
    return traced, reading


def with_deferred_guards(trace: Callable[..., Traced], is_lowering: bool = False) -> Callable[..., Traced]:
    """For a rule that may be traced after the current trace has ended and been cached."""
    if thread.record is None:
        return trace
    traced_guards: list[Guards] = []
    thread.record.deferred.append(traced_guards)

    def recorded(*args: Any) -> Traced:
        traced, reading = record_reads(lambda: trace(*args), None, (), ())
        reading.guards.is_lowering = is_lowering
        traced_guards.append(reading.guards)
        return traced

    return recorded


def _begin(record: ObjectRecord, function: Any, static: Sequence[Any], names: Sequence[str]) -> None:
    record.add_roots(function, static, names)
    while function is not None:  # the package's wrappers pass their arguments on
        record_call(record, function, list(static))
        is_wrapper = type(function) is types.FunctionType and id(function.__code__) not in record.codes
        function = getattr(function, "__wrapped__", None) if is_wrapper else None


def _end(record: ObjectRecord, outer: ObjectRecord | None) -> RecordedReads:
    record.read_defaults()
    record.guard_array_values()
    for guard in record.guards:
        if guard.test is Comparison.ALIKE:
            cells = enumerate(guard.expected.__closure__ or ())
            guard.cells = tuple(n for n, cell in cells if id(cell) in record.tracked)
    reading = _GuardFilter(record).choose()
    reading.guards.speculative = {reading.numbers[n] for n in record.speculative if n in reading.numbers}
    if outer is not None:
        tell("include", reading.guards, reading.values)
        outer.is_complete &= record.is_complete
        outer.has_imported |= record.has_imported
        outer.counters |= record.counters
        outer.written = record.written | outer.written
        outer.mutated = record.mutated | outer.mutated
    return reading


class _GuardFilter:
    """Drops the guards that the trace's own writes have made false, which would fail at every call.

    State that the trace restored, such as a stack of contexts, or that it initialized lazily, stays guarded.
    """

    def __init__(self, record: ObjectRecord) -> None:
        self.record = record
        self.kept: list[Guard] = []
        self.values: list[Any] = []
        self.numbers: dict[int, int] = {}
        self.detached: dict[int, int] = {}
        self.from_static: set[int] = set()
        self.altered = {holder for holder, _ in record.written} | record.mutated.keys()
        self.has_initialized = not record.unset.isdisjoint(record.written)

    def _holds(self, number: int) -> bool:
        guard, values = self.record.guards[number], self.record.values
        if guard.owner == ROOTS or guard.reader in (readers.BYTES, readers.CALL):
            return True
        try:
            value = guard.reader.read(values[guard.owner], guard.key)
        except FAILURES:
            return False
        return value is values[number] or (guard.test is Comparison.EQUAL and guard.accepts(value, values))

    def _is_wanted(self, number: int) -> bool:
        record, guard = self.record, self.record.guards[number]
        if guard.owner == ROOTS:
            return True
        holder, value = record.values[guard.owner], record.values[number]
        place = id(holder), None if guard.reader.whole else guard.key
        is_weak = type(guard.key) is weakref.ref and id(holder) in self.altered
        if is_weak and id(guard.key()) not in record.tracked:
            return False  # the trace made the key, so no later call can look it up
        if number in record.rereads:
            is_state = record.written.get(place, True)
            is_count = type(value) is int and is_state and place in record.counters
            return (is_state or self.has_initialized) and not is_count and self._holds(number)
        if (before := record.mutated.get(id(holder))) is not None and len(before) != len(holder):
            # A list that grows.
            return guard.reader is readers.INDEX and guard.key >= 0 and self._holds(number)
        if id(holder) in self.altered and (
            guard.reader.whole or place in record.written or id(holder) in record.mutated
        ):
            return self._holds(number)
        if record.has_imported and (value is MISSING or value is False or guard.reader.whole):
            return self._holds(number)
        return True  # if another thread has changed it, the next call traces again

    def _keep(self, guard: Guard, value: Any) -> int:
        self.kept.append(guard)
        self.values.append(value)
        return len(self.kept) - 1

    def _detach(self, number: int) -> int:
        """A guard that holds the object which guard `number` read, and does not look it up again."""
        if number not in self.detached:
            value = self.record.values[number]
            name = Guards(self.record.guards).path(number)
            self.detached[number] = self._keep(
                Guard(readers.CONSTANT, ROOTS, value, Comparison.SAME, value, name), value
            )
        return self.detached[number]

    def _renumber(self, number: int) -> int:
        return self.numbers[number] if number in self.numbers else self._detach(number)

    def choose(self) -> RecordedReads:
        record, transient = self.record, set()
        if not self.altered and not record.has_imported:  # the usual case
            same = {n: n for n in range(len(record.guards))}
            return RecordedReads(record, Guards(record.guards, record.deferred), record.values, same)
        needed = {guard.owner for guard in record.guards}
        for number, guard in enumerate(record.guards):
            if guard.owner in transient or not self._is_wanted(number):
                if guard.owner in transient or (number in record.rereads and not self._holds(number)):
                    transient.add(number)  # the trace made it, and has let go of it
                continue
            if guard.reader is readers.CONSTANT and number not in needed:
                continue
            owner, expected = guard.owner, guard.expected
            if guard.reader is readers.ROOT or owner in self.from_static:
                self.from_static.add(number)
            if number in record.rereads and owner in self.from_static:
                owner = self._detach(owner)  # an equal static value need not have been used yet
            elif owner != ROOTS:
                owner = self._renumber(owner)
            if guard.test is Comparison.ALIAS:
                expected = self._renumber(expected)
            kept = Guard(guard.reader, owner, guard.key, guard.test, expected, guard.name, guard.cells)
            self.numbers[number] = self._keep(kept, record.values[number])
        return RecordedReads(record, Guards(self.kept, record.deferred), self.values, self.numbers)
