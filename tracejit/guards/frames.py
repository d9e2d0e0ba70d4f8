"""Which frames of a trace are observed."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from types import FrameType
from typing import Any

from tracejit.guards import readers
from tracejit.guards.bytecode import EMPTY, first_variable, objects, words
from tracejit.guards.instructions import Activation
from tracejit.guards.kinds import INERT, NEVER_OBSERVED, CodeOrigin, code_origin
from tracejit.guards.objects import ObjectRecord, find_in_classes
from tracejit.guards.readers import MISSING
from tracejit.guards.repeats import Repeats
from tracejit.guards.sites import sites_of

_IMPORTING = ("_find_and_load", "_handle_fromlist", "import_module")
_WRITING = ("flush", "write", "writelines")


def _is_printing(frame: FrameType) -> bool:
    """Whether it is a method of a standard stream. Notebooks and test runners write theirs in Python."""
    if frame.f_code.co_name not in _WRITING or not frame.f_code.co_argcount:
        return False
    first = first_variable(frame)
    owner = objects[first] if words[first] >= EMPTY else None
    owner = readers.CELL.read(owner, None) if type(owner) is types.CellType else owner
    return owner is sys.stdout or owner is sys.stderr


class Observer:
    """Follows the frames of one trace."""

    def __init__(self, record: ObjectRecord) -> None:
        self.record = record
        self.active: dict[FrameType | None, Activation] = {}
        self.origins: dict[int, str] = {}
        """By the id of a module's globals."""
        self.namespaces: list[dict[str, Any]] = []
        """Those globals, kept so that their ids are not reused."""
        self.operands: dict[int, int] = {}
        """By id, the code that can reach nothing but its arguments, and how many it has."""
        self.codes: list[types.CodeType] = []
        self.muted_by: FrameType | None = None
        """A frame that imports, logs or prints. Nothing is observed until it ends."""
        self.repeats, record.note_store = Repeats(record), self._note_reachable
        self.root: FrameType | None = None
        """The frame that began to observe."""
        self.attach: Callable[[FrameType, Activation], None] = lambda frame, activation: None
        """Turns on the events of a frame that is already running."""

    def _note_reachable(self, value: Any, holder: Any = None) -> None:
        """A value comes within reach of the frames that were left out, which must not read an open one."""
        if type(value) in INERT:
            return
        reach = self.repeats.reach
        if not self.repeats.left_out and id(holder) not in reach.adopted:
            reach.forget(holder)  # cheaper than finding whether the value is open
            return
        if reach.is_closed(value):
            return
        self.repeats.note_open(holder)
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self.root:
            if id(frame.f_code) in self.repeats.left_out and frame not in self.active:
                self.active[frame] = Activation(
                    self.record, frame, sites_of(frame.f_code), first_variable(frame)
                )
                self.attach(frame, self.active[frame])
            frame = frame.f_back

    def close(self) -> None:
        """Finish the guards, and let go of the trace's objects without waiting for the garbage collector."""
        if self.repeats.left_out:
            self.repeats.reach.guard_keys()
        del self.record.note_store, self.repeats, self.root, self.attach

    def _origin(self, frame: FrameType) -> str:
        self.namespaces.append(frame.f_globals)
        return self.origins.setdefault(id(frame.f_globals), code_origin(frame.f_code, frame.f_globals))

    def enter(self, frame: FrameType) -> Activation | None:
        """A frame that is not the package's starts or resumes."""
        if self.muted_by is not None or self.record.is_busy:
            return None
        code, record, repeats = frame.f_code, self.record, self.repeats
        if count := self.operands.get(id(code)):
            base = first_variable(frame)
            if INERT.issuperset(map(type, objects[base : base + count])):
                return None
        if (function := repeats.functions.get(id(code))) is not None and repeats.covers(function, frame):
            return None
        origin = self.origins.get(id(frame.f_globals)) or self._origin(frame)
        if origin in NEVER_OBSERVED:
            return None
        if origin is CodeOrigin.BOOKKEEPING or code.co_name == "__del__" or _is_printing(frame):
            self.muted_by = frame
            record.has_imported |= code.co_name in _IMPORTING
            return None
        if origin is CodeOrigin.SUPPORT and frame.f_back not in self.active and id(code) not in record.codes:
            return None
        sites, base = sites_of(code), first_variable(frame)
        if sites.operands and INERT.issuperset(map(type, objects[base : base + sites.operands])):
            self.operands[id(code)] = sites.operands
            self.codes.append(code)
            return None  # as with most functions that `tree.map` calls
        if id(code) not in repeats.functions:
            repeats.add(frame)
        activation = self.active[frame] = Activation(record, frame, sites, base)
        is_unseen = code.co_name.startswith("__") or (repeats.left_out and frame.f_back not in self.active)
        if code.co_argcount and is_unseen and words[activation.base] >= EMPTY:
            owner = objects[activation.base]  # no instruction that was observed looked this method up
            if type(owner) is types.CellType:
                owner = readers.CELL.read(owner, None)
            if (
                code.co_name.startswith("__")
                or find_in_classes(type(owner).__mro__, code.co_name) is not MISSING
            ):
                record.inherited(type(owner), code.co_name)
        return activation

    def leave(self, frame: FrameType, result: Any) -> None:
        """A frame returns, yields or raises."""
        if frame is self.muted_by:
            self.muted_by = None
        if self.active.pop(frame, None) is None or type(result) in INERT:
            return
        caller = self.active.get(frame.f_back)
        is_exposed = id(frame) in self.record.exposed_generators or frame.f_code.co_name == "__array__"
        if is_exposed or (caller is not None and caller.frame.f_lasti in caller.native_call):
            self.record.expose(result)
        elif caller is None:
            self.record.pass_to_package(result, is_operand=False)
        if caller is None:
            self._note_reachable(result)
