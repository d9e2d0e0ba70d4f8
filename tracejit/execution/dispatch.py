"""Sending each call, and each eager operation, to the device that its operands call for."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.api.debugging import strict
from tracejit.api.devices import committed_device, current_device, device_of
from tracejit.execution.backends import cpu, distributed
from tracejit.execution.backends.cpu import Invoke, pinned
from tracejit.execution.debugging import calls as debugged
from tracejit.execution.debugging import nans
from tracejit.primitives import views
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.primitives.higher_order.calls import install_dispatcher
from tracejit.runtime.devices import CPU, Device
from tracejit.runtime.settings import config
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import Placed, Residence, hooks, is_plain
from tracejit.trace.dtypes import Weakness
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE
from tracejit.trace.ir.program import Program
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import run_reference
from tracejit.trace.types import ArrayType


def _on_cpu(
    run: Callable[[list[Array]], Sequence[Array]], operands: Sequence[Array], committed: bool
) -> list[Array]:
    results = run([Concrete(x.to_numpy(), x.type) if isinstance(x, Placed) else x for x in operands])
    if not committed and current_device() is CPU:
        return list(results)
    return [Placed(Residence(CPU, committed, y.to_numpy()), y.type) for y in results]


class _Routed:
    """A Program, compiled for each device when first called there. Like `invoke`, it checks types."""

    def __init__(
        self,
        program: Program,
        weak_inputs: Sequence[Weakness],
        weak_outputs: Sequence[Weakness],
        donated: Sequence[int],
        lent: Sequence[int] = (),
        strict: bool = False,
    ) -> None:
        self.strict = strict
        self.program, self.weak_outputs, self.donated, self.lent = program, weak_outputs, donated, lent
        self.signature = list(zip(program.input_types, weak_inputs))
        self.functions: dict[Device, Any] = {}
        self.rank_calls: dict[Any, distributed.RankCall] = {}

    def __call__(self, *args: Any) -> tuple[Array, ...] | None:
        if [(x.type, x.weakness) if isinstance(x, Concrete) else None for x in args] != self.signature:
            return None
        device = committed_device(args) or current_device()  # this may raise, and must not delete anything
        if self.strict:
            strict.refuse_transfers("jit", args, device)
        try:
            results = self.run(args)
        finally:
            for number in self.donated:
                args[number].delete()
        for result, weak in zip(results, self.weak_outputs):
            result.weakness = weak
        return tuple(results)

    def run(self, args: Sequence[Array]) -> list[Array]:
        mesh = distributed.mesh_for(self.program, args)
        if mesh is None:
            return self.run_here(args)
        key = (
            mesh,
            debugged.is_debugging(),
            *(shard and shard.layout for shard in map(distributed.shard_of, args)),
        )
        if key not in self.rank_calls:
            self.rank_calls[key] = distributed.RankCall(self.program, mesh, args, _bind_part)
        return self.rank_calls[key](args)

    def run_here(self, args: Sequence[Array]) -> list[Array]:
        home = committed_device(args)
        device = home or current_device()
        if device is not CPU and device not in self.functions:
            from tracejit.execution.backends.gpu import GpuFunction

            function = GpuFunction(self.program, device, (*self.donated, *self.lent))
            self.functions[device] = cpu.abandoning(self.program, function)
        if device is CPU:
            if CPU not in self.functions:
                self.functions[CPU] = cpu.bind(self.program, [None] * len(args), self.weak_outputs)
            return _on_cpu(lambda arrays: self.functions[CPU](*map(pinned, arrays)), args, home is not None)
        return self.functions[device](args, home is not None)


class _Debugged(_Routed):
    """Under a debugging setting. A fault is raised here, before any shared variable is set."""

    def run_here(self, args: Sequence[Array]) -> list[Array]:
        results = debugged.run_program(self.program, args, _run_program, (*self.donated, *self.lent))
        nans.require_clean(results)
        return results


def _bind_part(program: Program, plain: bool) -> Invoke:
    return bind_types(program, plain, [False] * len(program.inputs), [False] * len(program.outputs))


def bind(
    program: Program, operands: Sequence[Array], weak_outputs: Sequence[Weakness], donated: Sequence[int]
) -> Invoke:
    """The compiled Program, as a function of arrays like these. It returns None for any others."""
    return bind_types(program, is_plain(operands), [x.weakness for x in operands], weak_outputs, donated)


def bind_types(
    program: Program,
    plain: bool,
    weak_inputs: Sequence[Weakness],
    weak_outputs: Sequence[Weakness],
    donated: Sequence[int] = (),
    lent: Sequence[int] = (),
) -> Invoke:
    """Like `bind`. A `lent` array is overwritten as a donated one is, but is never marked as deleted."""
    if debugged.is_debugging() or not plain or distributed.mesh_for(program, ()):
        kind = _Debugged if debugged.is_debugging() else _Routed
        return kind(program, weak_inputs, weak_outputs, donated, lent, config.strict_mode)
    return cpu.bind(program, weak_inputs, weak_outputs, donated, lent)


def run_program(program: Program, operands: Sequence[Array]) -> list[Array]:
    if distributed.mesh_for(program, operands):
        return _routed(program, config.num_threads, config.vector_bits, config.device).run(operands)
    if debugged.is_debugging():
        return debugged.run_program(program, operands, _run_program)
    return _run_program(program, operands)


def _run_program(program: Program, operands: Sequence[Array]) -> list[Array]:
    if config.disable_jit:
        return [Concrete(x) for x in run_reference(program, [x.to_numpy() for x in operands])]
    if is_plain(operands):
        return cpu.run_compiled(program, operands)
    return _routed(program, config.num_threads, config.vector_bits).run(list(map(pinned, operands)))


@functools.lru_cache(maxsize=2048)
def _routed(program: Program, *settings: Any) -> _Routed:
    """An eager operation has no function to keep its code, so the latest ones are kept here."""
    return _Routed(program, [False] * len(program.inputs), [False] * len(program.outputs), ())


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
    home, is_sharded = committed_device(operands), any(map(distributed.shard_of, operands))
    if ((home or current_device()) is CPU and not is_sharded) or primitive is callback:
        return _on_cpu(lambda arrays: primitive.on_numpy(arrays, params), operands, home is CPU)
    if (
        primitive is views.reshape
        and not is_sharded
        and isinstance(x := operands[0], Placed)
        and x.residence
        and x.residence.host is None
    ):
        return [Placed(x.residence, x.type.with_shape(params["shape"]))]
    # An array that is one number repeated, as a Python operand is, crosses to the device as that number.
    filled = [not isinstance(x, Placed) and x.size > 1 and not any(x.to_numpy().strides) for x in operands]
    sent = [
        Concrete(x.to_numpy().flat[:1].reshape(())) if is_filled else x
        for x, is_filled in zip(operands, filled)
    ]
    return run_program(
        _one_operation(primitive, tuple(zip([x.type for x in operands], filled)), tuple(params.items())), sent
    )


def clear_caches() -> None:
    """Forget every trace and all loaded code, and free each device's pooled memory. The disk cache stays."""
    cpu.clear()
    _one_operation.cache_clear()
    _routed.cache_clear()
    for name in ("tracejit.execution.backends.gpu", "tracejit.execution.debugging.verification"):
        if module := sys.modules.get(name):
            module.clear()


def _devices_of(self: Array) -> set[Device]:
    """A set that holds the array's one device."""
    return {device_of(self)}


def install_devices() -> None:
    """Connect the lower layers, and Array, to the devices."""
    install_dispatcher(run_program)
    hooks.default_device, hooks.run_primitive = current_device, _run_primitive
    members = {"device": property(device_of), "devices": _devices_of}
    for name, member in members.items():
        setattr(Array, name, member)
