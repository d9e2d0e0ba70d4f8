"""Saying why a jitted function is traced again: in a log if asked, and in a warning if it keeps happening."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import logging
import reprlib
import time
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from tracejit.api.arguments import Function, describe_argument, positional_names
from tracejit.api.tracing import Spec
from tracejit.guards.checks import Guards
from tracejit.guards.readers import BYTES
from tracejit.runtime.settings import SETTINGS, config
from tracejit.trace.arrays.scalars import Origin
from tracejit.trace.boundary import follows_jax
from tracejit.trace.dtypes import FROM_INTEGERS
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.errors.warnings import PerformanceWarning, warn
from tracejit.trace.pytrees import layout, pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.sizes import is_dynamic
from tracejit.trace.tracing.tracer import current_trace

TOO_OFTEN = 10
"""A function that compiles this many times is most likely doing so by mistake."""
_COSTLY_BYTES = 1 << 18
"""Comparing fewer bytes than this takes a few microseconds, which is never worth a warning."""

_logger = logging.getLogger("tracejit")
_KEEP = "Keep it the same."
_PAD = "Pad arrays to a few sizes, and keep their dtypes the same."
_REUSE = "Pass the same object each time, or give its class __eq__ and __hash__."
_PASS = "Pass a value that changes as an ordinary argument."


@dataclasses.dataclass(frozen=True)
class Signature:
    """Everything about a call that its trace depends on."""

    structure: PyTreeDef
    orders: tuple[tuple[Any, ...], ...]
    specs: tuple[Spec, ...]
    static: tuple[tuple[int | str, Hashable], ...]
    settings: tuple[tuple[str, Any], ...]
    static_data: tuple[Any, ...] = dataclasses.field(hash=False)
    """The keys of the containers' static data, which need not be hashable."""
    static_values: tuple[Any, ...] = dataclasses.field(compare=False, default=())
    origins: tuple[Origin | None, ...] = ()
    """Those of the leaves, if the function tells Python's scalars from NumPy's and from arrays."""
    refs: tuple[int, ...] = ()
    """Which leaves are refs."""
    float0_leaves: frozenset[int] = frozenset()
    """Which leaves are float0 arrays, whose specs say bool."""


@dataclasses.dataclass(frozen=True)
class Change:
    what: str
    advice: str


def _spec(spec: Spec) -> str:
    origin = " made from integers" if spec[1] == FROM_INTEGERS else ""
    return f"a weak {spec[0]}{origin}" if spec[1] else str(spec[0])


def _changes(old: Signature, new: Signature, function: Function) -> list[Change]:
    found, positional = [], dict(enumerate(positional_names(function)))
    if old.structure != new.structure:
        difference = pytree.describe_difference(old.structure, new.structure, "(args, kwargs)")
        found.append(Change(f"the arguments have another structure: {difference}", _KEEP))
    elif old.orders != new.orders:
        what = "a dict or the keywords are in another order, or have keys of other types"
        found.append(Change(what, _KEEP))
    elif old.static_data != new.static_data:
        found.append(Change("a container's static data changed", _PASS))
    elif old.refs != new.refs:
        found.append(Change("an argument changed between a ref and an array", _KEEP))
    for number, (before, after) in enumerate(zip(old.specs, new.specs) if not found else ()):
        if before != after:
            leaf = describe_argument(function, new.structure, number)
            found.append(Change(f"{leaf} changed from {_spec(before)} to {_spec(after)}", _PAD))
    if not found and old.origins != new.origins:
        what = "a scalar argument changed between a Python number, a NumPy scalar and an array"
        found.append(Change(what, _KEEP))
    earlier = {place: (key, value) for (place, key), value in zip(old.static, old.static_values)}
    for (place, key), value in zip(new.static, new.static_values):
        if place in earlier and earlier[place][0] != key:
            name, was = positional.get(place, place), reprlib.repr(earlier[place][1])  # type: ignore[arg-type]
            what = f"the static argument {name} changed from {was} to {reprlib.repr(value)}"
            found.append(Change(what, _REUSE if " at 0x" in repr(value) else _PASS))
    for (name, was), (_, value) in zip(old.settings, new.settings):
        if was != value:
            what = f"the setting {name} changed from {was!r} to {value!r}"
            found.append(Change(what if name in SETTINGS else "it runs on another device", _KEEP))
    return found


def outdated(guards: Guards, roots: Sequence[Any]) -> list[Change]:
    """Why a trace with the right signature no longer holds."""
    return [Change(guards.explain(roots) or "a shared variable has another type", _PASS)]


def nearest(new: Signature, known: Iterable[Signature], function: Function) -> list[Change]:
    """What sets a call apart from the most similar of the latest ones."""

    def distance(old: Signature) -> tuple[bool, int]:
        pairs = zip((*old.specs, *old.static, *old.settings), (*new.specs, *new.static, *new.settings))
        return old.structure != new.structure, sum(before != after for before, after in pairs)

    latest = list(known)[: -TOO_OFTEN - 1 : -1]
    changes = _changes(min(latest, key=distance), new, function) if latest else []
    argument = _dynamic_shapes_for(new, latest, function) if changes and changes[0].advice == _PAD else None
    advice = f"To compile once for every size, pass dynamic_shapes={argument!r} to jit."
    return [Change(changes[0].what, advice), *changes[1:]] if argument else changes


def _dynamic_shapes_for(new: Signature, known: Iterable[Signature], function: Function) -> Any:
    """The argument under which these calls would have had one trace, if their sizes differ."""
    kinds = lambda key: (key.structure, [(type.ndim, type.dtype) for type, _ in key.specs])
    calls = [[type.shape for type, _ in key.specs] for key in (new, *known) if kinds(key) == kinds(new)]
    names: dict[tuple[int, ...], str] = {}
    texts = []
    for shapes in zip(*calls):
        if any(is_dynamic(*shape) for shape in shapes):
            return None
        sizes = [
            names.setdefault(seen, f"n{len(names) or ''}") if len(set(seen)) > 1 else str(seen[0])
            for seen in zip(*shapes)
        ]
        texts.append(", ".join(sizes) if len(set(shapes)) > 1 else None)
    if not set(layout.classes_in(new.structure)) <= {None, dict, list, tuple, type(None)}:
        return "auto" if names else None  # a class of the user's may not hold text
    (args, kwargs), positional = pytree.unflatten(new.structure, texts), positional_names(function)
    given = {positional[n] if n < len(positional) else n: x for n, x in enumerate(args)} | kwargs
    return {place: x for place, x in given.items() if pytree.flatten(x)[0]}


@dataclasses.dataclass
class _LastClosure:
    """The closure of the last function made from some code, and how often its floats have changed."""

    numbers: dict[str, Any]
    others: list[int]
    count: int = 0


_last_closures: weakref.WeakKeyDictionary[types.CodeType, dict[Source, _LastClosure]] = (
    weakref.WeakKeyDictionary()
)


def _closure_changes(function: Function) -> tuple[list[Change], int]:
    """For `jit(lambda x: rate * x)` in a loop: each function is new, but only a number has changed."""
    function = inspect.unwrap(function)
    if not isinstance(function, types.FunctionType) or not function.__closure__:
        return [], 0
    try:
        cells = dict(
            zip(function.__code__.co_freevars, [cell.cell_contents for cell in function.__closure__])
        )
    except ValueError:  # not assigned yet
        return [], 0
    now = _LastClosure({name: x for name, x in cells.items() if type(x) is float}, [])
    now.others = [id(x) for x in cells.values() if type(x) is not float and not hasattr(x, "shape")]
    by_line = _last_closures.setdefault(
        function.__code__, collections.defaultdict(lambda: _LastClosure({}, []))
    )
    last, by_line[user_source()] = by_line[user_source()], now
    changed = [name for name, x in now.numbers.items() if last.numbers.get(name, x) != x]
    if not changed or last.others != now.others:
        return [], 0
    now.count, name = last.count + 1, changed[0]
    what = f"it was made again, and its closure's {name} changed from {last.numbers[name]} to {cells[name]}"
    return [Change(what, f"Call jit once, outside the loop. {_PASS}")], now.count + 1


class CompileHistory:
    """How often one jitted function has compiled."""

    def __init__(self, name: str, function: Function) -> None:
        self.name, self.function, self.count = name, function, 0
        self.has_warned = False
        # A library's private function compiles for each shape by design, and users cannot change that.
        self.is_private = str(getattr(function, "__module__", "")).startswith("tracejit.") and getattr(
            function, "__name__", ""
        ).startswith("_")

    def run_timing_guards(self, guards: Guards, roots: Sequence[Any], run: Callable[[], Any]) -> Any:
        """Run compiled code, and warn once if checking its guards takes longer."""
        size, number = guards.largest_comparison()
        if self.has_warned or size < _COSTLY_BYTES:
            return run()
        start = time.thread_time()  # which leaves out the time that other processes take
        guards.check(roots)
        checking, start = time.thread_time() - start, time.perf_counter()
        results = run()
        if checking > time.perf_counter() - start:
            self.has_warned, name = True, guards.path(number) or "array"
            advice = f"make it read-only: {name}.flags.writeable = False"
            if guards.guards[number].reader is not BYTES:
                advice = "make it a tuple, or a read-only NumPy array"
            warn(
                f"{self.name}: Python or NumPy computed with {guards.describe(number)} while tracing, so "
                "each call checks it for changes, which takes longer than the call itself. Compute with "
                f"tracejit.numpy instead, or pass it as an argument. If it never changes, {advice}.",
                PerformanceWarning,
            )
        return results

    def log(self, fact: str, source: Source | None = None) -> None:
        if config.log_compiles:
            _logger.warning("%s %s\n  at %s", self.name, fact, (source or user_source()).describe())

    def note(self, specs: Iterable[Spec], changes: Callable[[], list[Change]], is_outdated: bool) -> None:
        """The function is about to be traced. `changes` says what is new about the call.

        Under JAX's rules only a trace that `is_outdated` is warned of, since JAX compiles for the others too.
        """
        compiles = current_trace.get() is None
        remade, count = _closure_changes(self.function) if compiles and not self.count else ([], 0)
        self.count += compiles
        warns = compiles and max(self.count, count) == TOO_OFTEN and not self.is_private
        warns &= is_outdated or not follows_jax()
        if not config.log_compiles and not warns:
            return
        found = changes() or remade
        why = "; ".join(change.what for change in found[:3]) + "; and more" * (len(found) > 3)
        if config.log_compiles:
            action = f"{'compiling' if compiles else 'tracing'} {self.name}"
            first = f"{action} for ({', '.join(map(_spec, specs))})"
            _logger.warning(
                "%s\n  at %s", f"{action} again: {why}" if found else first, user_source().describe()
            )
        if warns and found:
            warn(
                f"{self.name} has compiled {TOO_OFTEN} times, this time because {why}. {found[0].advice} "
                "tracejit.log_compiles() shows every reason.",
                PerformanceWarning,
            )
