"""Steady calls on a GPU, written out as straight-line Python around one native call for each executable.

A jitted function has one executable. An eager function has a *tape* of those that its operations run, which
is recorded on arrays that have no memory, and so gives the same bits as the function.
"""

from __future__ import annotations

import ctypes
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NoReturn

from tracejit.execution.backends.interface import Invoke
from tracejit.gpu_nvptx.driver.allocator import Allocation
from tracejit.gpu_nvptx.driver.executable import GpuExecutable
from tracejit.gpu_nvptx.gpus import Gpu, opened
from tracejit.runtime.devices import Device, current_device
from tracejit.runtime.settings import config, overrides
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import Placed, Residence, hooks
from tracejit.trace.dtypes import Weakness
from tracejit.trace.tracing import short_path, tapes
from tracejit.trace.tracing.tapes import Unrepeatable
from tracejit.trace.types import ArrayType

_WORD_BYTES = 8
"""A scalar on the host of up to this size travels in the table of addresses, with no copy of its own."""
_C_SCALARS = (ctypes.c_double, ctypes.c_int64)
"""What holds a Python number that the call path of `jit` has wrapped."""
_CONSTANT_BYTES = 64 * 1024
"""The largest constant that a tape keeps on the device."""


def is_exclusive(x: Any, gpu: Gpu) -> bool:
    """Whether nothing else shares this array's memory. Each count includes the reference that takes it."""
    if type(x) is not Placed or x.holder is None or not gpu.allocator.is_private(x.holder.memory):
        return False
    return sys.getrefcount(x.holder) == 2 and sys.getrefcount(x.holder.memory) == 2


def wait_if_timed(gpu: Gpu) -> None:
    """IPython's %timeit and %time would otherwise time the queueing alone."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename not in ("<magic-timeit>", "<timed exec>", "<timed eval>"):
        frame = frame.f_back
    if frame is not None:
        gpu.synchronize()


class _CallWriter:
    def __init__(self, device: Device) -> None:
        self.gpu, self.lines = opened[device], list[str]()
        self.space: dict[str, Any] = {"gpu": self.gpu, "device": device, "modules": sys.modules}
        self.space.update(new=object.__new__, hooks=hooks, wait_if_timed=wait_if_timed)

    def constant(self, value: Any) -> str:
        self.space[name := f"k{len(self.space)}"] = value
        return name

    def _new(self, name: str, cls: type, **fields: str) -> list[str]:
        """Lines that make an object. Calling its class would take as long as the rest of this."""
        return [f"{name} = new({self.constant(cls)})", *(f"{name}.{key} = {x}" for key, x in fields.items())]

    def _take(self, name: str, nbytes: int) -> None:
        take = f"{name} = gpu.allocator.take({nbytes})"
        if (idle := self.gpu.allocator.idle_blocks(nbytes)) is None:
            self.lines.append(take)
            return
        home = self.constant(idle)
        made = self._new(name, Allocation, _home=home, address="address", nbytes=str(nbytes))
        self.lines += [f"try: address = {home}.pop()", "except IndexError: address = None"]
        self.lines += [f"if address is None: {take}", f"else: {'; '.join(made)}"]

    def run(
        self, executable: GpuExecutable, arguments: Sequence[str], inline: Sequence[int] = ()
    ) -> list[str]:
        """Call it on these memories, or for those in `inline` on their bytes. Gives the results' memories."""
        program, held = executable.program, self.constant(executable)  # it holds the launcher's table
        results = [f"m{len(self.lines)}x{n}" for n in range(len(program.result_bytes))]
        if not executable.is_straight:
            self.lines.append(f"[{', '.join(results)}] = {held}([{', '.join(arguments)}])")
            return results
        for n, (name, size) in enumerate(zip(results, program.result_bytes)):
            if n in program.reused:
                self.lines.append(f"{name} = {arguments[program.reused[n]]}")
            else:
                self._take(name, size)
        words = [x if n in inline else f"{x}.address" for n, x in enumerate([*arguments, *results])]
        if executable.uses_arena:
            self._take("arena", program.arena_bytes)
            words.append("arena.address")
        layout = struct.Struct("".join("8s" if n in inline else "Q" for n in range(len(words))) + "8x")
        launcher = executable.launcher(tuple(inline))
        self.lines.append(f"{self.constant(launcher)}({self.constant(layout.pack)}({', '.join(words)}))")
        self.lines += ["del arena"] * executable.uses_arena
        return results

    def array(self, memory: str, committed: str, type: ArrayType, weak: Weakness) -> str:
        name = f"y{len(self.lines)}"
        where = {"device": "device", "committed": committed, "host": "None", "accelerator": "gpu"}
        kind = {"type": self.constant(type), "weakness": self.constant(weak)}
        self.lines += self._new("residence", Residence, memory=memory, **where)
        self.lines += self._new(
            name, Placed, holder="residence", host="None", address="None", owner="None", **kind
        )
        return name

    def function(self, parameters: Sequence[str], result: str) -> Callable[..., Any]:
        ending = ["if 'IPython' in modules: wait_if_timed(gpu)", f"return {result}"]
        source = "\n ".join([f"def run({', '.join(parameters)}):", *self.lines, *ending])
        exec(tapes.compiled(source), self.space)
        return self.space.pop("run")


def direct_call(
    executable: GpuExecutable,
    device: Device,
    example: Sequence[Array],
    results: Sequence[tuple[ArrayType, Weakness]],
    donated: Sequence[int],
    overwritten: Sequence[int],
) -> Invoke | None:
    """The executable, for arguments of the example's types that are where its own are. Others give None.

    There is none unless each array is on the device, or is a scalar on the host that nothing overwrites.
    """
    inline = [n for n, x in enumerate(example) if type(x) is Concrete]
    if any(example[n].ndim or example[n].nbytes > _WORD_BYTES or n in overwritten for n in inline):
        return None
    if any(type(x) not in (Concrete, Placed) for x in example):
        return None
    writer, names = _CallWriter(device), [f"a{n}" for n in range(len(example))]
    constant, lines, arguments, residences = writer.constant, writer.lines, [], []
    for name, x in zip(names, example):
        differs = f"{name}.type is not {constant(x.type)} or {name}.weakness != {constant(x.weakness)}"
        lines.append(f"if type({name}) is not {constant(type(x))} or {differs}: return None")
    for n in overwritten:  # before this function has references of its own
        lines.append(f"if not {constant(is_exclusive)}(a{n}, gpu): return None")
    for n, name in enumerate(names):
        if n not in inline:
            lines.append(f"if (r{n} := {name}.holder) is None or r{n}.accelerator is not gpu: return None")
            residences.append(f"r{n}")
        arguments.append(f"{constant(_bytes_of)}({name})" if n in inline else f"r{n}.memory")
    if overwritten and len(residences) > 1:
        lines.append(f"held = [{', '.join(residences)}]")
        twice = f"any(held.count(x) > 1 for x in [{', '.join(f'r{n}' for n in overwritten)}])"
        lines.append(f"if len(set(held)) < {len(residences)} and {twice}: return None")
    lines.append(f"committed = {' or '.join(f'{x}.committed' for x in residences) or False}")
    is_elsewhere = f"{constant(current_device)}().name != device.name"
    if current_device() == device:  # it is quicker to see that no setting has changed
        base, blocks = f"{constant(config)}.base", f"{constant(overrides.get)}()"
        has_changed = f"{base} is not {constant(config.base)} or {blocks} != {constant(overrides.get())}"
        is_elsewhere = f"({has_changed}) and {is_elsewhere}"
    lines.append(f"if hooks.nominal or not committed and {is_elsewhere}: return None")
    for n in inline:  # a deleted one raises here, before anything is donated
        value = arguments[n] if executable.is_straight else f"gpu.upload(a{n}.to_numpy())"
        lines.append(f"s{n} = {value}")
        arguments[n] = f"s{n}"
    start = len(lines)
    memories = writer.run(executable, arguments, inline)
    if donated:  # even after an error, since they may be half overwritten
        deletions = "; ".join(f"a{n}.delete()" for n in donated)
        lines[start:] = ["try:", *(" " + line for line in lines[start:]), f"finally: {deletions}"]
    arrays = [writer.array(memory, "committed", *result) for memory, result in zip(memories, results)]
    return writer.function(names, f"({''.join(x + ', ' for x in arrays)})")


def _bytes_of(x: Concrete) -> bytes:
    if x.host is None and type(x.owner) in _C_SCALARS:
        return bytes(x.owner)
    return x.to_numpy().tobytes()


class _Variable:
    """Stands for device memory, and for the GPU that holds it, while a tape is recorded."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getattr__(self, name: str) -> NoReturn:
        raise Unrepeatable  # something wants its address or its values


class DeviceTape(tapes.Tape):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device, self.writer = device, _CallWriter(device)
        self.calls: list[tuple[GpuExecutable, list[Any], list[_Variable]]] = []

    def placeholder(
        self, memory: _Variable, committed: bool, type: ArrayType, weak: Weakness = False
    ) -> Placed:
        return Placed(Residence(self.device, committed, None, memory, memory), type, weak)

    def call(self, executable: GpuExecutable, arguments: list[Any]) -> list[_Variable] | None:
        """Record a call. None if its operands are constants, so that it is to run now."""
        if not any(type(x) is _Variable for x in arguments):
            return None
        constants = [x for x in arguments if type(x) is not _Variable]
        if executable.allocator is not self.writer.gpu.allocator or executable.program.reused:
            raise Unrepeatable
        if len(self.calls) >= tapes.MOST_CALLS or any(x.nbytes > _CONSTANT_BYTES for x in constants):
            raise Unrepeatable
        self.calls.append((executable, arguments, [_Variable("") for _ in executable.program.result_bytes]))
        return self.calls[-1][2]

    def _returned(self, x: Any, given: Sequence[Any], kept: set[_Variable]) -> Callable[[], str]:
        """What writes a result's expression, once the variables have names."""
        if type(x) in (tuple, list):
            parts, form = [self._returned(y, given, kept) for y in x], "({})" if type(x) is tuple else "[{}]"
            return lambda: form.format("".join(part() + ", " for part in parts))
        for n, argument in enumerate(given):
            if x is argument:
                return lambda: f"a{n}"
        if type(x) is not Placed or type(memory := x.holder.memory) is not _Variable:
            raise Unrepeatable
        kept.add(memory)
        return lambda: self.writer.array(memory.name, str(x.holder.committed), x.type, x.weakness)

    def function(self, result: Any, given: Sequence[Any]) -> Callable[..., Any]:
        writer, kept = self.writer, set[_Variable]()
        returned = self._returned(result, given, kept)
        last = {x: n for n, call in enumerate(self.calls) for x in (*call[2], *call[1])}
        for n, (executable, arguments, results) in enumerate(self.calls):
            names = [x.name if type(x) is _Variable else writer.constant(x) for x in arguments]
            for variable, name in zip(results, writer.run(executable, names)):
                variable.name = name
            # Temporaries go back to the allocator as early as the function's own would.
            dead = [x for x in {*arguments, *results} - kept if type(x) is _Variable and last[x] == n]
            writer.lines += sorted(f"del {x.name}" for x in dead if x.name.isidentifier())
        return writer.function([f"a{n}" for n in range(len(given))], returned())


def record(function: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any] | None:
    """As `tapes.record`, for arrays that are all in one GPU's memory. The caller checks their kinds."""
    residences = [x.holder for x in args if type(x) is Placed]
    device = residences[0].device
    if any(x.accelerator is not opened.get(device) or x.host is not None for x in residences):
        return None
    if hooks.nominal or (not any(x.committed for x in residences) and current_device() != device):
        return None
    tape, thread = DeviceTape(device), threading.get_ident()
    given = [
        tape.placeholder(_Variable(f"a{n}.holder.memory"), x.holder.committed, x.type, x.weakness)
        if type(x) is Placed
        else x
        for n, x in enumerate(args)
    ]
    if tapes.taping.setdefault(thread, tape) is not tape:
        return None
    try:
        return tape.function(function(*given), given)
    except (Unrepeatable, Exception):  # the call itself will raise that
        return None
    finally:
        del tapes.taping[thread]


short_path.on_device.record, short_path.on_device.array_class = record, Placed
