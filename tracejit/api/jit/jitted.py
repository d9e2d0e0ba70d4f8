"""A jitted function: trace once for each signature, compile, and call."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from tracejit.api import float0
from tracejit.api.annotations import call_checked
from tracejit.api.arguments import (
    MAKE_STATIC,
    Function,
    argument_numbers,
    as_arrays,
    describe_argument,
    name_of,
    positional_names,
)
from tracejit.api.debugging.retracing import require_same_trace
from tracejit.api.jit import stateful
from tracejit.api.jit.donation import usable_donations
from tracejit.api.jit.fastpath import MISS, FastPath, write_fast_path
from tracejit.api.jit.recompiles import Change, CompileHistory, Signature, nearest, outdated
from tracejit.api.named_axes import summed_axes
from tracejit.api.refs import ref_positions, with_parameters, with_refs, with_values
from tracejit.api.tracing import Spec, Traced, note_call, spec_of, trace_function
from tracejit.api.variables import load
from tracejit.execution import caches
from tracejit.execution.backends import cpu
from tracejit.execution.backends.interface import Invoke
from tracejit.execution.debugging import nans
from tracejit.execution.dispatch import has_nominal_results, is_debugging
from tracejit.guards.borrowing import Borrowed, borrow_captures, captured_values
from tracejit.guards.checks import Guards
from tracejit.guards.kinds import is_constant
from tracejit.guards.recording import record_reads
from tracejit.primitives.higher_order import calls
from tracejit.runtime import timeline
from tracejit.runtime.native.llvm_jit import compile_lock
from tracejit.runtime.process.collector import collector_paused
from tracejit.runtime.settings import UNTRACED, config
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import copy_from_numpy
from tracejit.trace.arrays.placement import hooks, is_plain, pinned
from tracejit.trace.arrays.scalars import origin_of, standing_for
from tracejit.trace.boundary import as_library, as_user, follows_jax
from tracejit.trace.errors import located
from tracejit.trace.observation import tell, unobserved
from tracejit.trace.pytrees import pytree, registry
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.pytrees.static_values import hashable_key, static_key
from tracejit.trace.tracing.tracer import current_trace
from tracejit.transforms.constants import lift_constants

_SIGNATURES = 512
"""For how many signatures one function keeps traces."""
_VARIANTS = 8
"""How many traces it keeps for one signature, as for a flag that it reads and that goes back and forth."""
_OUTDATED_BYTES = 1 << 20
"""An outdated trace that holds more is dropped, since its arrays have most likely been replaced for good."""
_FAST_PATHS = 4
"""How many of the latest signatures a call tries before it flattens its arguments."""

jitted_functions: weakref.WeakKeyDictionary[Function, weakref.ref[Jitted]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass
class CallArguments:
    tree: tuple[tuple[Any, ...], dict[str, Any]]
    """(args, kwargs), with None in place of each static argument."""
    leaves: list[Any]
    structure: PyTreeDef
    orders: tuple[tuple[Any, ...], ...]
    """The keys of each dict in their order, which the function can see but structures do not compare."""
    keys: list[Any]
    """Those of the keys that are objects, and not plain constants."""
    static: dict[int | str, Any]
    static_data: list[Any]
    """That of each registered container, children first."""

    @property
    def refs(self) -> tuple[int, ...]:
        """Which leaves are refs."""
        return ref_positions(self.leaves)

    @property
    def roots(self) -> list[Any]:
        """The Python objects that the function gets as they are."""
        held = [x for data in self.static_data for x in registry.static_values(data)]
        return [*self.static.values(), *held, *self.keys]


@dataclasses.dataclass
class CachedTrace:
    traced: Traced
    guards: Guards
    captured: list[Array | Borrowed]
    invoke: Invoke | None = None
    fast_path: FastPath | None = None

    def is_worth_keeping(self) -> bool:
        """Once it has failed its guards, in case what it read changes back."""
        constants = sum(x.nbytes for x in self.captured if isinstance(x, Array))
        return constants + self.guards.held_bytes() <= _OUTDATED_BYTES

    def with_captures(self, values: Sequence[Any]) -> Traced:
        """The trace with the captured values of a call whose guards read `values`."""
        return dataclasses.replace(self.traced, captured=captured_values(self.captured, values))


def select_arguments(
    function: Function, numbers: Any, names: str | Iterable[str] | None, option: str
) -> frozenset[int | str]:
    """Chosen arguments, each by position and by name, since a caller may pass it either way."""
    positions = argument_numbers(numbers, "jit", f"{option}_argnums")
    keywords = [names] if isinstance(names, str) else list(names or ())
    if not positions and not keywords:
        return frozenset()
    known, code = positional_names(function), getattr(function, "__code__", None)
    if code and not hasattr(function, "__wrapped__"):
        open_positions = code.co_flags & inspect.CO_VARARGS
        open_names = code.co_flags & inspect.CO_VARKEYWORDS
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        unknown: list[Any] = [
            n for n in positions if not open_positions and not -len(known) <= n < code.co_argcount
        ]
        starred = code.co_varnames[len(parameters) : len(parameters) + bool(open_positions)]
        unknown += [name for name in keywords if name in starred or not (open_names or name in parameters)]
        if unknown:
            problem = f"{name_of(function)} has no argument {unknown[0]!r} to mark as {option}"
            raise located(ValueError, f"jit: {problem}. It takes {parameters}.")
        if not open_positions:
            positions = tuple(n + len(known) if n < 0 else n for n in positions)
    if numbers is not None and names is not None and follows_jax():
        return frozenset([*positions, *keywords])  # both are given for a wrapper whose signature misleads
    pairs = [pair for pair in enumerate(known) if pair[0] in positions or pair[1] in keywords]
    return frozenset([*positions, *keywords, *(x for pair in pairs for x in pair)])


class Jitted:
    """The state of one jitted function. That runs as the user's code, unless it is marked `as_library`."""

    def __init__(
        self,
        function: Function,
        static: frozenset[int | str] = frozenset(),
        donated: frozenset[int | str] = frozenset(),
    ) -> None:
        self.function, self.static, self.donated = function, static, donated
        self.name = f"jit({name_of(function)})"
        self.entries: dict[Signature, list[CachedTrace]] = {}
        """For each signature, the latest trace first."""
        self.clear()
        caches.owners.add(self)

    def clear(self) -> None:
        self.entries.clear()
        self.depends_on_origins = False
        """Whether a trace told Python's scalars from NumPy's and from arrays, so that signatures must."""
        self.speculates = True
        """False once a guard has failed on something that the trace may not have read."""
        self.misses = 0
        """How many calls in a row have found their trace outdated."""
        self.history = CompileHistory(self.name, self.function)
        self.forget_fast_paths()

    def forget_fast_paths(self) -> None:
        self.fast_path: FastPath = lambda args, kwargs: MISS
        self.recent: list[FastPath] = []
        """The latest call paths, of which `fast_path` is the first."""

    def _prefer(self, path: FastPath) -> None:
        self.fast_path = path
        self.recent = [path, *[other for other in self.recent if other is not path][: _FAST_PATHS - 1]]

    def flatten(self, args: Sequence[Any], kwargs: dict[str, Any]) -> CallArguments:
        static: dict[int | str, Any] = {}
        if self.static:
            static.update(
                (n, x) for n, x in enumerate(args) if n in self.static or n - len(args) in self.static
            )
            static.update((name, kwargs[name]) for name in sorted(kwargs) if name in self.static)
            args = [None if n in static else x for n, x in enumerate(args)]
            kwargs = {name: None if name in static else x for name, x in kwargs.items()}
        tree = tuple(args), kwargs
        orders: list[tuple[Any, ...]] = []
        keys: list[Any] = []

        def note_order(node: Any) -> bool:
            if isinstance(node, dict) and not pytree.is_rebuilt_sorted(node):
                orders.append(tuple(key if type(key) is str else static_key(key) for key in node))
                keys.extend(key for key in node if type(key) is not str and not is_constant(key))
            elif node is tree:  # flattening starts again when it meets a new class
                orders.clear()
                keys.clear()
            return False

        leaves, structure = pytree.flatten(tree, note_order)
        return CallArguments(
            tree, leaves, structure, tuple(orders), keys, static, pytree.static_data(structure)
        )

    def arrays(self, arguments: CallArguments, borrow: bool = False) -> list[Array]:
        describe = functools.partial(describe_argument, self.function, arguments.structure)
        return as_arrays(with_values(arguments.leaves), self.name, describe, MAKE_STATIC, borrow=borrow)

    @unobserved
    def _apply(self, arguments: CallArguments, *leaves: Array) -> Any:
        if hooks.nominal:
            hooks.nominal.note_inputs(leaves, arguments.leaves)
        given = with_parameters(list(map(standing_for, leaves, arguments.leaves)), arguments.leaves)
        (args, kwargs), static = pytree.unflatten(arguments.structure, given), arguments.static
        args = tuple(static.get(n, x) for n, x in enumerate(args))
        return call_checked(as_user(self.function), args, {k: static.get(k, x) for k, x in kwargs.items()})

    def trace(self, arguments: CallArguments, specs: Sequence[Spec], as_written: bool = False) -> Traced:
        describe = functools.partial(describe_argument, self.function, arguments.structure)
        function = functools.partial(self._apply, arguments)
        return trace_function(
            self.name,
            function,
            specs,
            describe,
            writable=True,
            repeated=True,
            jitted=True,
            as_written=as_written,
        )

    def donated_inputs(self, arguments: CallArguments, traced: Traced) -> list[int]:
        if not self.donated:
            return []
        count = arguments.structure.child(0).num_children
        chosen = {*self.donated, *(n + count for n in self.donated if isinstance(n, int) and n < 0)}
        numbers = [
            len(traced.captured) + len(traced.reads) + n
            for n, path in enumerate(arguments.structure.paths())
            if path[1] in chosen and n not in traced.parameters.values()
        ]
        return usable_donations(traced.program, numbers) if follows_jax() else numbers

    def _static_keys(self, arguments: CallArguments) -> tuple[tuple[int | str, Hashable], ...]:
        for place, value in arguments.static.items():
            try:
                hash(value)
            except TypeError:
                raise located(
                    TypeError,
                    f"{self.name}: the static argument {place!r} is a "
                    f"{type(value).__name__}, which is not hashable. "
                    "Use a tuple or a frozen dataclass, or pass an array as an ordinary argument.",
                ) from None
        return tuple((place, hashable_key(value)) for place, value in arguments.static.items())

    def entry_for(self, arguments: CallArguments, arrays: Sequence[Array]) -> tuple[CachedTrace, list[Array]]:
        """A trace that holds for this call, and the values that it captures."""
        key = self.signature(arguments, arrays, tuple(map(spec_of, arrays)))
        if (found := self.find(key, arguments)) is not None:
            return found
        self.note_miss(key, arguments)
        return self.traced_anew(key, arguments)

    def signature(
        self, arguments: CallArguments, arrays: Sequence[Array], specs: tuple[Spec, ...]
    ) -> Signature:
        settings = [item for item in config.values().items() if item[0] not in UNTRACED]
        settings.append(("shardings", hooks.nominal.of(arguments.leaves) if hooks.nominal else ()))
        return Signature(
            arguments.structure,
            arguments.orders,
            specs,
            self._static_keys(arguments),
            (*settings, ("on the CPU", is_plain(arrays)), ("shard_map", summed_axes())),
            tuple(map(registry.static_data_key, arguments.static_data)),
            tuple(arguments.static.values()),
            tuple(map(origin_of, arguments.leaves)) if self.depends_on_origins else (),
            arguments.refs,
            float0.positions(arguments.leaves),
        )

    def find(self, key: Signature, arguments: CallArguments) -> tuple[CachedTrace, list[Array]] | None:
        roots = arguments.roots
        for entry in self.entries.get(key, ()):
            values = entry.guards.check(roots)
            if values is not None and entry.traced.fits_variables() and entry.guards.deferred_hold():
                tell("include", entry.guards, values)
                self.misses = 0
                if config.debug_mode:
                    fresh, fresh_values, _ = self._record(arguments, key.specs)
                    require_same_trace(
                        self.name, entry.with_captures(values), fresh.with_captures(fresh_values)
                    )
                return entry, captured_values(entry.captured, values)
        return None

    def note_miss(
        self, key: Signature, arguments: CallArguments, changes: list[Change] | None = None
    ) -> None:
        """The function is about to be traced, because of these `changes` if the caller knows them."""
        variants, roots = self.entries.get(key, []), arguments.roots
        pytree.require_shallow(arguments.structure, self.name)
        if variants:  # a second miss may be due to a write by a call that was not observed
            self.misses += 1
            self.speculates &= self.misses < 2 and not variants[0].guards.fail_speculatively(roots)
        self.history.note(
            key.specs,
            lambda: (
                outdated(variants[0].guards, roots)
                if variants
                else changes or nearest(key, self.entries, self.function)
            ),
            is_outdated=bool(variants),
        )

    def traced_anew(
        self, key: Signature, arguments: CallArguments, finish: Callable[..., None] | None = None
    ) -> tuple[CachedTrace, list[Array]]:
        """The new trace is kept unless `finish(entry, arguments, captured values)` raises."""
        variants = self.entries.get(key, [])
        entry, values, is_complete = self._record(arguments, key.specs)
        captured = captured_values(entry.captured, values)
        if finish:
            finish(entry, arguments, captured)
        if variants:
            self.forget_fast_paths()  # they would keep the old values alive
        if entry.traced.reusable and is_complete:
            if entry.traced.depends_on_origins:
                self.depends_on_origins = True
                key = dataclasses.replace(key, origins=tuple(map(origin_of, arguments.leaves)))
            self.entries[key] = [entry, *[x for x in variants if x.is_worth_keeping()][: _VARIANTS - 1]]
            for old in list(self.entries)[:-_SIGNATURES]:  # a copy, since other threads may be adding theirs
                self.entries.pop(old, None)
        return entry, captured

    def _record(self, arguments: CallArguments, specs: Sequence[Spec]) -> tuple[CachedTrace, list[Any], bool]:
        """A new trace, the values of its guards, and whether all that it read was seen."""
        roots = arguments.roots
        known: dict[int | str, str] = dict(enumerate(positional_names(self.function) if self.static else ()))
        names = [known.get(place, str(place)) for place in arguments.static]
        names += ["a container's static data"] * (len(roots) - len(names))
        trace = functools.partial(self.trace, arguments, specs)
        with collector_paused():
            traced, reading = record_reads(trace, self.function, roots, names, self.speculates)
        program, constants = lift_constants(traced.program)
        if constants:
            held = [*map(copy_from_numpy, constants), *traced.captured]
            traced = dataclasses.replace(traced, program=program, captured=held)
        traced, captured = borrow_captures(traced, reading)
        return CachedTrace(traced, reading.guards, captured), reading.values, reading.record.is_complete

    def run_uncompiled(self, entry: CachedTrace, operands: Sequence[Array]) -> list[Array] | None:
        """The outputs, if this call is better made without compiling."""
        return None

    def call_another_signature(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for path in self.recent[1:]:
            result = path(args, kwargs)
            if result is not MISS:
                self._prefer(path)
                return result
        return self.call(args, kwargs)

    @unobserved
    @as_library
    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = self.flatten(args, kwargs)
        if config.disable_jit:
            result = self._apply(arguments, *with_refs(self.arrays(arguments), arguments.leaves))
            nans.require_clean(result)
            return result
        arrays = self.arrays(arguments, borrow=True)
        entry, captured = self.entry_for(arguments, arrays)
        traced = entry.traced
        if current_trace.get() is not None:
            note_call(traced, traced.length)
            name, values = name_of(self.function), map(load, traced.reads)
            outputs = calls.call(*captured, *values, *arrays, name=name, body=traced.program, compiled=True)
            return traced.results(outputs, arguments.leaves)
        operands = [*map(pinned, captured), *with_refs(map(pinned, arrays), arguments.leaves)]
        del arrays  # a ref is updated in place only if nothing else holds its value
        if is_debugging():
            invoke = stateful.bind(traced, operands, self.donated_inputs(arguments, traced))
            return pytree.unflatten(traced.returned, invoke(*operands))  # type: ignore[arg-type]
        if entry.invoke is None and (results := self.run_uncompiled(entry, operands)) is not None:
            return traced.results(results)
        if is_first_call := entry.invoke is None:
            with compile_lock:  # it may import modules, whose locks a fork would leave held
                entry.invoke = stateful.bind(traced, operands, self.donated_inputs(arguments, traced))
                cpu.keep_for(self.function, traced.program)
        assert entry.invoke is not None
        if is_first_call or timeline.events is not None or has_nominal_results(traced.program, operands):
            # A fast path would record no time, and compare no shardings.
            with timeline.span(self.name):
                return pytree.unflatten(traced.returned, entry.invoke(*operands))  # type: ignore[arg-type]
        if entry.fast_path is None or entry.fast_path in self.recent:  # the settings have changed
            entry.fast_path = write_fast_path(  # a second call suggests that there will be many
                arguments.tree,
                arguments.structure,
                arguments.static,
                entry.guards,
                arguments.roots,
                entry.invoke,
                entry.captured,
                traced.returned,
                traced.depends_on_origins,
            )
        self._prefer(entry.fast_path)
        run = functools.partial(entry.invoke, *operands)
        return pytree.unflatten(
            traced.returned, self.history.run_timing_guards(entry.guards, arguments.roots, run)
        )
