"""Getting Python to report a thread's instructions, beside any debugger, profiler or coverage tool."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

from tracejit.guards.frames import Observer
from tracejit.guards.instructions import Activation
from tracejit.guards.kinds import NEVER_OBSERVED, code_origin
from tracejit.guards.sites import sites_of
from tracejit.trace.errors.source_lines import PACKAGE_FILES
from tracejit.trace.observation import pausable, thread

Result = TypeVar("Result")


class _HookState(threading.local):
    observer: Observer | None = None
    hook: _TraceFunction | None = None


_thread = _HookState()


_probe = eval(compile("lambda: None", "<probe>", "eval"), {"__name__": __name__})
"""Called to see whether Python reports it, which it does not from inside a debugger's prompt."""


class _TraceFunction:
    """For Python 3.11. It passes each event on to the trace function that the thread had before."""

    def __init__(self) -> None:
        self.previous: Any = None
        self.function = self._on_call
        self.frames: dict[FrameType, list[Any]] = {}
        """For each frame that we trace: our local function, the other tool's, and its `f_trace_lines`."""

    def install(self) -> None:
        """Take the thread's hook, and our frames' hooks, from whoever has them now."""
        if (current := sys.gettrace()) is not self.function:
            self.previous = current
        for frame, local in self.frames.items():
            if frame.f_trace is not local[0]:
                local[1], frame.f_trace = frame.f_trace, local[0]
            frame.f_trace_lines = local[1] is not None and local[2]
        if self.previous is None and self.function not in pausable:
            pausable.append(self.function)
        elif self.previous is not None and self.function in pausable:
            pausable.remove(self.function)
        sys.settrace(self.function)

    def remove(self) -> None:
        if self.function in pausable:
            pausable.remove(self.function)
        if sys.gettrace() is self.function:
            sys.settrace(self.previous)

    def _forward(self, function: Any, frame: FrameType, event: str, argument: Any) -> Any:
        """The other tool sees itself installed, and may replace or remove itself."""
        sys.settrace(self.previous)
        try:
            return function(frame, event, argument)
        finally:
            self.install()

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        other = self.previous and self._forward(self.previous, frame, event, argument)
        if frame.f_code.co_filename.startswith(PACKAGE_FILES) or (observer := _thread.observer) is None:
            return other
        activation = observer.enter(frame)
        if activation is None and observer.muted_by is not frame:
            return other
        return self._follow(observer, frame, activation, other)

    def attach(self, observer: Observer, frame: FrameType, activation: Activation) -> None:
        frame.f_trace = self._follow(observer, frame, activation, frame.f_trace)

    def _follow(self, observer: Observer, frame: FrameType, activation: Activation | None, other: Any) -> Any:
        local = self._local_function(observer, activation)
        self.frames[frame] = [local, other, frame.f_trace_lines]
        frame.f_trace_opcodes = activation is not None
        frame.f_trace_lines &= other is not None
        return local

    def _local_function(self, observer: Observer, activation: Activation | None) -> Any:
        site_at: Any = (activation.sites if activation else {}).get
        base = activation.base if activation else 0

        def on_event(frame: FrameType, event: str, argument: Any) -> None:
            if event != "opcode":
                self._on_event(observer, frame, event, argument)
            elif site := site_at(frame.f_lasti):
                site[0](activation, base + site[1], site[2])

        return on_event

    def _on_event(self, observer: Observer, frame: FrameType, event: str, argument: Any) -> None:
        local = self.frames[frame]
        if frame is observer.muted_by and sys.gettrace() is not self.function:  # as after `breakpoint()`
            self.install()
        if local[1] is not None:
            local[1] = self._forward(local[1], frame, event, argument) or local[1]
        if event == "return":
            del self.frames[frame]
            frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = local[1], local[2], False
            observer.leave(frame, argument)


def _start_tracing() -> Callable[[], bool]:
    outer, was_paused, before = _thread.hook, thread.paused, sys.gettrace()
    hook = _thread.hook = outer or _TraceFunction()
    hook.install()
    _probe()
    if hook.previous is None:  # until the user's function is called
        sys.settrace(None)
        thread.paused = hook.function

    def stop() -> bool:
        is_intact = thread.paused is hook.function or sys.gettrace() is hook.function
        _thread.hook, thread.paused = outer, was_paused
        if outer is None:
            hook.remove()
        elif is_intact and hook.previous is None:
            sys.settrace(before)
        return is_intact

    return stop


class _Monitor:
    """For Python 3.12 and later. Its events are on in every thread, for as long as any thread traces."""

    def __init__(self, monitoring: Any) -> None:
        self.monitoring, self.events = monitoring, monitoring.events
        self.lock, self.users, self.tool = threading.Lock(), 0, 0
        self.codes: dict[int, CodeType] = {}
        """The code whose instructions are reported."""

    def _subscribe(self) -> None:
        monitoring, events = self.monitoring, self.events
        # The numbers that Python sets aside for debuggers, coverage and profilers come last.
        free = [tool for tool in (4, 3, 5, 2, 1, 0) if monitoring.get_tool(tool) is None]
        if not free:
            raise RuntimeError("jit: tracing needs one of sys.monitoring's six tool ids, and all are in use.")
        self.tool = free[0]
        monitoring.use_tool_id(self.tool, "tracejit")
        for event, callback in [
            (events.PY_START, self._on_start),
            (events.PY_RESUME, self._on_start),
            (events.PY_THROW, self._on_start),
            (events.INSTRUCTION, self._on_instruction),
            (events.PY_RETURN, self._on_return),
            (events.PY_YIELD, self._on_return),
            (events.PY_UNWIND, self._on_return),
        ]:
            monitoring.register_callback(self.tool, event, callback)
        monitoring.set_events(
            self.tool, events.PY_START | events.PY_RESUME | events.PY_THROW | events.PY_UNWIND
        )

    def _unsubscribe(self) -> None:
        self.monitoring.set_events(self.tool, 0)
        while self.codes:
            self.monitoring.set_local_events(self.tool, self.codes.popitem()[1], 0)
        self.monitoring.free_tool_id(self.tool)

    def _on_start(self, code: CodeType, offset: int, error: BaseException | None = None) -> Any:
        if code.co_filename.startswith(PACKAGE_FILES):
            return self.monitoring.DISABLE if error is None else None
        if (observer := _thread.observer) is not None:
            frame, events = sys._getframe(1), self.events
            if code.co_filename == "<string>" and code_origin(code, frame.f_globals) in NEVER_OBSERVED:
                return self.monitoring.DISABLE if error is None else None
            activation = observer.enter(frame)
            if (activation or observer.muted_by is frame) and id(code) not in self.codes:
                self.codes[id(code)] = code
                wanted = events.PY_RETURN | events.PY_YIELD | (events.INSTRUCTION if activation else 0)
                self.monitoring.set_local_events(self.tool, code, wanted)
        return None

    def _on_instruction(self, code: CodeType, offset: int) -> Any:
        if (site := sites_of(code).get(offset)) is None:
            return self.monitoring.DISABLE
        if (observer := _thread.observer) and (activation := observer.active.get(sys._getframe(1))):
            site[0](activation, activation.base + site[1], site[2])
        return None

    def _on_return(self, code: CodeType, offset: int, result: Any) -> None:
        if id(code) in self.codes and (observer := _thread.observer) is not None:
            observer.leave(sys._getframe(1), result)

    def start(self) -> Callable[[], bool]:
        with self.lock:
            if not self.users:
                self._subscribe()
            self.users += 1
        _probe()
        return self._stop

    def _stop(self) -> bool:
        with self.lock:
            self.users -= 1
            if not self.users:
                self._unsubscribe()
        return True


_start: Callable[[], Callable[[], bool]]
"""Turns the events on. What it returns turns them off, and says whether none can have been lost."""
if sys.version_info >= (3, 12):
    _start = _Monitor(sys.monitoring).start
else:
    _start = _start_tracing


def observe(observer: Observer, function: Callable[[], Result]) -> Result:
    """Report a call's instructions to `observer`, and not to the one of an enclosing trace."""
    outer, _thread.observer = _thread.observer, observer
    try:
        stop = _start()
        observer.record.is_complete, observer.root = bool(observer.origins), sys._getframe()
        if _thread.hook is not None:
            observer.attach = functools.partial(_thread.hook.attach, observer)
        try:
            return function()
        finally:
            observer.record.is_complete &= stop()
    finally:
        _thread.observer = outer
        observer.close()
