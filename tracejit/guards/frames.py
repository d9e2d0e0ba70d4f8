"""Which frames of a trace are observed."""

from __future__ import annotations

import sys
import types
from types import FrameType
from typing import Any

from tracejit.guards import readers
from tracejit.guards.bytecode import EMPTY, first_variable, objects, words
from tracejit.guards.instructions import Activation
from tracejit.guards.kinds import INERT, NEVER_OBSERVED, CodeOrigin, code_origin
from tracejit.guards.objects import ObjectRecord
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
        self.muted_by: FrameType | None = None
        """A frame that imports, logs or prints. Nothing is observed until it ends."""

    def _origin(self, frame: FrameType) -> str:
        self.namespaces.append(frame.f_globals)
        return self.origins.setdefault(id(frame.f_globals), code_origin(frame.f_code, frame.f_globals))

    def enter(self, frame: FrameType) -> Activation | None:
        """A frame that is not the package's starts or resumes."""
        if self.muted_by is not None or self.record.is_busy:
            return None
        code, record = frame.f_code, self.record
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
            return None  # as with most functions that `tree.map` calls
        activation = self.active[frame] = Activation(record, frame, sites, base)
        if code.co_argcount and code.co_name.startswith("__") and words[activation.base] >= EMPTY:
            owner = objects[activation.base]  # no instruction looked this method up
            if type(owner) is types.CellType:
                owner = readers.CELL.read(owner, None)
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
