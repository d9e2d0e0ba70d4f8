"""Sending each call, and each eager operation, to the back end that its operands call for."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tracejit.execution import backends, caches, device_transfers
from tracejit.execution.backends import any_size, cpu, distributed
from tracejit.execution.backends.distributed import RanksBackend
from tracejit.execution.backends.interface import Backend, Donated, Invoke, Run
from tracejit.execution.debugging import nans
from tracejit.primitives import views
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.runtime.settings import changed, config
from tracejit.trace import meshes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import ROUTED_CLASSES, hooks, is_plain, pinned, shard_of
from tracejit.trace.dtypes import Weakness
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE
from tracejit.trace.ir.program import Program
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.sizes.scopes import SizeScope
from tracejit.trace.tracing.interpreter import run_reference
from tracejit.trace.types import ArrayType
from tracejit.transforms.caching import clear_rewrites

_DEBUGGING = frozenset({"debug_infs", "debug_mode", "debug_nans"})
"""The settings that replace the native call path."""


def is_debugging() -> bool:
    return not changed.isdisjoint(_DEBUGGING) and any(getattr(config, name) for name in _DEBUGGING)


def has_nominal_results(program: Program, operands: Sequence[Array]) -> bool:
    return hooks.nominal is not None and hooks.nominal.concerns(program, operands)


def ranks_for(program: Program | None, operands: Sequence[Any]) -> RanksBackend | None:
    """None unless the Program or an operand names a mesh."""
    if (mesh := distributed.mesh_for(program, operands)) is None:
        return None
    return RanksBackend(mesh, tuple(x.layout if x else None for x in map(shard_of, operands)), _bind_part)


def backend_for(program: Program | None, operands: Sequence[Any]) -> Backend:
    """The ranks of a mesh that the Program or an operand names, or else a device."""
    on_device = backends.device_backend_for(operands)  # which also refuses operands on different devices
    return (meshes.in_use and ranks_for(program, operands)) or on_device


class _Routed:
    """An `Invoke` that compiles its Program for each back end when it is first called there."""

    def __init__(
        self,
        program: Program,
        weak_inputs: Sequence[Weakness],
        weak_outputs: Sequence[Weakness],
        donated: Sequence[int] = (),
        lent: Sequence[int] = (),
        strict: bool = False,
    ) -> None:
        self.program, self.weak_outputs, self.strict = program, weak_outputs, strict
        self.donated, self.overwritten = donated, (*donated, *lent)
        self.signature = list(zip(program.input_types, weak_inputs))
        self.compiled: dict[Backend, Run] = {}
        self.direct: Invoke | None = None
        """The back end's own call path, from the second call that it could serve."""
        self.kinds: Any = None
        """The back end and the classes of the arguments that `direct` was last asked for."""

    def accepts(self, args: Sequence[Any]) -> bool:
        return [(x.type, x.weakness) if isinstance(x, Concrete) else None for x in args] == self.signature

    def __call__(self, *args: Any) -> tuple[Array, ...] | None:
        if self.direct is not None and (made := self.direct(*args)) is not None:
            return made
        if not self.accepts(args):
            return None
        backend = backend_for(self.program, args)  # this may raise, and must not delete anything
        if backend in self.compiled:
            self._prepare_direct(backend, args)
        if self.strict:
            device_transfers.refuse_transfers("jit", args, backends.device_backend_for(args).device)
        try:
            results = self.run(backend, args)
            if hooks.nominal:
                results = hooks.nominal.after_program(self.program, args, results)
        finally:
            for number in self.donated:
                args[number].delete()
        for result, weak in zip(results, self.weak_outputs):
            result.weakness = weak
        return tuple(results)

    def _prepare_direct(self, backend: Backend, args: Sequence[Array]) -> None:
        if (kinds := (backend, *map(type, args))) != self.kinds:
            direct = backend.direct(self.program, args, self.weak_outputs, self.donated, self.overwritten)
            self.direct, self.kinds = direct or self.direct, kinds

    def run(self, backend: Backend, args: Sequence[Array]) -> list[Array]:
        if (run := self.compiled.get(backend)) is None:
            run = self.compiled[backend] = backend.compile(self.program, self.overwritten)
        return run(args)


class _RoutedAnySize(_Routed):
    """A Program with dynamic sizes. Compiling may ask about them, so it is done at once, for one device."""

    def compile_for(self, backend: Backend, scope: SizeScope) -> _RoutedAnySize:
        self.compiled[backend] = backend.compile(self.program, self.overwritten)
        self.solve = any_size.solver_for(self.program.input_types, scope)
        return self

    def accepts(self, args: Sequence[Any]) -> bool:
        return (
            [x.weakness if isinstance(x, Concrete) else None for x in args] == [x for _, x in self.signature]
            and self.solve([x.type for x in args]) is not None
            and backend_for(self.program, args) in self.compiled
        )


class _Debugged(_Routed):
    """Under a debugging setting. A fault is raised here, before any shared variable is set."""

    def run(self, backend: Backend, args: Sequence[Array]) -> list[Array]:
        if isinstance(backend, RanksBackend):  # each rank's part comes back here
            return super().run(backend, args)
        results = _run_checked(self.program, args, self.overwritten)
        nans.require_clean(results)
        return results


def _bind_part(program: Program, plain: bool) -> Invoke:
    return bind(program, plain, [False] * len(program.inputs), [False] * len(program.outputs))


def bind(
    program: Program,
    plain: bool,
    weak_inputs: Sequence[Weakness],
    weak_outputs: Sequence[Weakness],
    donated: Sequence[int] = (),
    lent: Sequence[int] = (),
    home: Backend | None = None,
) -> Invoke:
    """The compiled Program, for arrays that are `plain` or not. With dynamic sizes, the others need a `home`.

    A `lent` array is overwritten as a donated one is, but is never marked as deleted.
    """
    if home is not None and not plain and (scope := any_size.scope_of(program)):
        routed = _RoutedAnySize(program, weak_inputs, weak_outputs, donated, lent, config.strict_mode)
        return routed.compile_for(home, scope)
    if is_debugging() or not plain or distributed.mesh_for(program, ()) or has_nominal_results(program, ()):
        kind = _Debugged if is_debugging() else _Routed
        return kind(program, weak_inputs, weak_outputs, donated, lent, config.strict_mode)
    return cpu.bind(program, weak_inputs, weak_outputs, donated, lent)


def run_program(program: Program, operands: Sequence[Array]) -> list[Array]:
    """Compile and run a Program that no jitted function holds, such as that of an eager loop."""
    if distributed.mesh_for(program, operands):
        settings = config.codegen(), config.device, is_debugging()
        return _recent(program, *settings).run(backend_for(program, operands), operands)
    results = _run_checked(program, operands) if is_debugging() else _run_unchecked(program, operands)
    return hooks.nominal.after_program(program, operands, results) if hooks.nominal else results


def _run_checked(program: Program, operands: Sequence[Array], donated: Donated = ()) -> list[Array]:
    """Under a debugging setting. It overwrites no operand, though it checks code that would."""
    run: nans.Run = _run_unchecked
    if config.debug_mode and not config.disable_jit:
        from tracejit.execution.debugging.verification import run_verified

        # A Program with shadows has more inputs, so the numbers of the donated ones are not its own.
        run = functools.partial(run_verified, donated=() if nans.watched() else donated)
    return nans.run_program(program, operands, run) if nans.watched() else run(program, operands)


def _run_unchecked(program: Program, operands: Sequence[Array]) -> list[Array]:
    if config.disable_jit:
        return [Concrete(x) for x in run_reference(program, [x.to_numpy() for x in operands])]
    if is_plain(operands):
        return cpu.run_plain(program, operands)
    routed = _recent(program, config.codegen())
    return routed.run(backends.device_backend_for(operands), list(map(pinned, operands)))


@functools.lru_cache(maxsize=2048)
def _recent(program: Program, *settings: Any) -> _Routed:
    """An eager operation has no function to keep its code, so the latest ones are kept here."""
    return _Routed(program, [False] * len(program.inputs), [False] * len(program.outputs))


@functools.lru_cache(maxsize=4096)
def _one_operation(
    primitive: Primitive[Any],
    operands: tuple[tuple[ArrayType, Weakness], ...],
    params: tuple[tuple[str, Any], ...],
) -> Program:
    def run(*args: Array) -> list[Array]:
        whole = [
            views.broadcast(x, shape=type.shape, axes=()) if is_filled else x
            for x, (type, is_filled) in zip(args, operands)
        ]
        return primitive.bind(whole, dict(params))

    return stage(
        run, [type.with_shape(()) if is_filled else type for type, is_filled in operands], UNKNOWN_SOURCE
    )


def _run_primitive(
    primitive: Primitive[Any], operands: Sequence[Array], params: dict[str, Any]
) -> list[Array]:
    """An eager operation whose operands are not plain."""
    backend = cpu.BACKEND if primitive is callback else backend_for(None, operands)
    if (results := backend.shortcut(primitive, operands, params)) is not None:
        return (
            hooks.nominal.after_primitive(primitive, params, operands, results) if hooks.nominal else results
        )
    # An array that is one number repeated, as a Python operand is, crosses to the device as that number.
    filled = [
        type(x) not in ROUTED_CLASSES and x.size > 1 and not any(x.to_numpy().strides) for x in operands
    ]
    sent = [
        Concrete(x.to_numpy().flat[:1].reshape(())) if is_filled else x
        for x, is_filled in zip(operands, filled)
    ]
    return run_program(
        _one_operation(primitive, tuple(zip([x.type for x in operands], filled)), tuple(params.items())), sent
    )


def clear_caches() -> None:
    """Forget every trace and all loaded code, and free each device's pooled memory. The disk cache stays."""
    caches.clear()
    for backend in list(backends.in_use.values()):
        backend.clear()


caches.on_clear(_one_operation.cache_clear, _recent.cache_clear, clear_rewrites)
hooks.run_primitive, hooks.run_program, hooks.gather = _run_primitive, run_program, distributed.gather
