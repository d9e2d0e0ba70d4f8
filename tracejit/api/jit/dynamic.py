"""`jit` with `dynamic_shapes`: finding a trace that serves a call's sizes, or making the most general one."""

from __future__ import annotations

import dataclasses
import gc
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tracejit.api.arguments import Function
from tracejit.api.jit import stateful
from tracejit.api.jit.declared_shapes import DeclaredShapes, ObservedShapes
from tracejit.api.jit.jitted import CachedTrace, CallArguments, Jitted
from tracejit.api.jit.recompiles import Change, Signature
from tracejit.api.tracing import Spec, Traced
from tracejit.execution import dispatch
from tracejit.execution.backends import device_backend_for, distributed
from tracejit.execution.backends.interface import Backend
from tracejit.execution.interpretation import interpreted, is_quick_to_interpret
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.runtime.native.llvm_jit import compile_lock
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import NominalArray, Sharded, is_plain
from tracejit.trace.errors.source_lines import user_source
from tracejit.trace.ir.program import Program
from tracejit.trace.pytrees import layout
from tracejit.trace.sizes import is_dynamic
from tracejit.trace.sizes.dims import Dim
from tracejit.trace.sizes.patterns import ShapePattern, Sizing, restated
from tracejit.trace.sizes.scopes import Specialization
from tracejit.trace.tracing.tracer import current_trace

_KEPT_PATTERNS = 512
"""For how many ranges of sizes one function keeps traces."""


@dataclasses.dataclass(eq=False)
class _Range:
    """The shapes that some traces serve."""

    pattern: ShapePattern
    solve: Callable[..., tuple[int, ...] | None]


def _dynamic_sizes(roots: Iterable[Any]) -> Iterable[Dim]:
    """Those that these objects hold, other than through globals."""
    seen, pending = set(), list(roots)
    while pending:
        if type(value := pending.pop()) is Dim:
            yield value
        elif id(value) not in seen and not issubclass(type(value), (type, types.ModuleType, types.FrameType)):
            seen.add(id(value))
            is_function = type(value) is types.FunctionType
            pending += [value.__closure__, value.__defaults__] if is_function else gc.get_referents(value)


def _home(arrays: Sequence[Array]) -> tuple[Backend, bool] | None:
    """The back end of the one device that has these arrays, if one has, and whether they are plain."""
    if any(type(x) in (Sharded, NominalArray) for x in arrays):
        return None
    return device_backend_for(arrays), is_plain(arrays)


def _is_on_one_device(program: Program) -> bool:
    return not (distributed.mesh_for(program, ()) or dispatch.has_nominal_results(program, ()))


def _stays_home(traced: Traced, captured: Sequence[Array], arrays: Sequence[Array]) -> bool:
    """Whether what it uses besides its arguments leaves it on their device."""
    return _home([*arrays, *captured, *(variable.snapshot() for variable in traced.reads)]) == _home(arrays)


def fix_escaping_sizes(traced: Traced) -> None:
    """A size that Python will see after the trace, in the result or in a callback, must be a number."""
    calls = [x for x in traced.program.all_equations() if x.primitive is callback]
    for size in _dynamic_sizes([layout.nodes_of(traced.structure), *(x.params["function"] for x in calls)]):
        if size.scope.is_open:
            int(size)


class DynamicJitted(Jitted):
    def __init__(
        self, function: Function, static: frozenset[int | str], donated: frozenset[int | str], shapes: Any
    ) -> None:
        self.is_automatic = isinstance(shapes, str) and shapes == "auto"
        super().__init__(function, static, donated)
        if not self.is_automatic:
            self.shapes: DeclaredShapes | ObservedShapes = DeclaredShapes(self.name, function, shapes, static)

    def clear(self) -> None:
        super().clear()
        self.ranges: list[_Range] = []
        """The latest first."""
        self.has_run = False
        if self.is_automatic:
            self.shapes = ObservedShapes(self.function)

    def entry_for(self, arguments: CallArguments, arrays: Sequence[Array]) -> tuple[CachedTrace, list[Array]]:
        if current_trace.get() is not None:  # it is inlined, with whatever sizes its caller has
            return super().entry_for(arguments, arrays)
        shapes = [x.shape for x in arrays]
        declared = self.shapes.sizing(arguments.structure, shapes)
        if (
            dispatch.is_debugging()
            or _home(arrays) is None
            or any(is_dynamic(*declared.pattern.shapes[n]) for n in arguments.refs)
        ):
            self.history.log("is specialized, as it is on a mesh, under a debugging mode, and for refs")
            return super().entry_for(arguments, arrays)
        fitting = [(x, x.solve(*shapes)) for x in self.ranges if len(x.pattern.shapes) == len(shapes)]
        fitting = [(x, values) for x, values in fitting if values is not None]
        outdated = None
        for known, values in fitting:
            key = self.signature(arguments, arrays, self._specs(known.pattern, arrays))
            if (found := self.find(key, arguments)) and (
                not values or _stays_home(found[0].traced, found[1], arrays)
            ):
                return found
            if outdated is None and key in self.entries:
                outdated = Sizing(known.pattern, dict(zip(known.pattern.scope.symbols, values or ())))
        if outdated is not None and (claim := outdated.pattern.scope.claim).acquire(blocking=False):
            try:  # in the same symbols, an equal Program finds its code
                return self._generalized(outdated, arguments, arrays, None)
            finally:
                claim.release()
        return self._generalized(
            restated(declared), arguments, arrays, None if fitting else self._misfit(declared)
        )

    def signature(
        self, arguments: CallArguments, arrays: Sequence[Array], specs: tuple[Spec, ...]
    ) -> Signature:
        """Code for dynamic sizes is made while they are traced, so each device has traces of its own."""
        key = super().signature(arguments, arrays, specs)
        device = str(device_backend_for(arrays).device)
        return dataclasses.replace(key, settings=(*key.settings, ("the arguments' device", device)))

    def run_uncompiled(self, entry: CachedTrace, operands: Sequence[Array]) -> list[Array] | None:
        """Under "auto", only the second call shows which code is worth compiling."""
        traced, is_first, self.has_run = entry.traced, not self.has_run, True
        is_pure = not (traced.reads or traced.parameters or self.donated)
        if not (self.is_automatic and is_first and is_pure and is_plain(operands)):
            return None
        is_quick = _is_on_one_device(traced.program) and is_quick_to_interpret(traced.program)
        return interpreted(traced.program, operands) if is_quick else None

    def _misfit(self, declared: Sizing) -> list[Change] | None:
        """Why no trace serves a call, if its sizes are the reason."""
        ranks = [
            list(map(len, x.shapes)) for x in (declared.pattern, *(known.pattern for known in self.ranges))
        ]
        if not declared.values or ranks[0] not in ranks[1:]:
            return None
        sizes = ", ".join(f"{symbol.name} = {value}" for symbol, value in declared.values.items())
        advice = "log_compiles shows the lines that need a dynamic size's value, or compare it."
        return [Change(f"no earlier trace holds for {sizes}", advice)]

    @staticmethod
    def _specs(pattern: ShapePattern, arrays: Sequence[Array]) -> tuple[Spec, ...]:
        return tuple((x.type.with_shape(shape), x.weakness) for x, shape in zip(arrays, pattern.shapes))

    def _generalized(
        self, sizing: Sizing, arguments: CallArguments, arrays: Sequence[Array], changes: list[Change] | None
    ) -> tuple[CachedTrace, list[Array]]:
        """Trace and compile, each time with fewer symbols, until that asks for the value of none."""
        is_noted = False
        while True:
            pattern, values = sizing
            key = self.signature(arguments, arrays, self._specs(pattern, arrays))
            if not is_noted:
                self.note_miss(key, arguments, changes)
            is_noted = True
            try:
                with pattern.scope.opened(list(values.values())):
                    entry, captured = self.traced_anew(key, arguments, self._compile if values else None)
                break
            except Specialization as specialization:
                self.history.log(f"is specialized to {specialization}", specialization.source)
                sizing = restated(sizing, specialization)
            except Exception as error:
                if not values:
                    raise
                # With the numbers themselves, this either works or raises the error in the user's terms.
                whole = Specialization(dict(values), user_source())
                problem = str(error).partition("\n")[0]
                self.history.log(f"is specialized to {whole}, since a dynamic size gave: {problem}")
                sizing = restated(sizing, whole)
        for guard in pattern.scope.guards:
            self.history.log(f"holds only while {guard}", guard.source)
        others = [x for x in self.ranges if x.pattern is not pattern]
        self.ranges = [_Range(pattern, pattern.solver()), *others[: _KEPT_PATTERNS - 1]]
        return entry, captured

    def _compile(self, entry: CachedTrace, arguments: CallArguments, captured: Sequence[Array]) -> None:
        """Compiling may ask about sizes too, so it is done while their scope is open."""
        traced, inputs = entry.traced, entry.traced.program.input_types
        fix_escaping_sizes(traced)
        arrays = self.arrays(arguments, borrow=True)
        if not (_stays_home(traced, captured, arrays) and _is_on_one_device(traced.program)):
            for size in (size for type in inputs for size in type.shape):
                int(size)
        operands = [*captured, *arrays]
        with compile_lock:
            entry.invoke = stateful.bind(
                traced, operands, self.donated_inputs(arguments, traced), device_backend_for(arrays)
            )
