"""Showing a rule that is traced late the variables of its closure as they were when its function was called.

Without that, each rule that a Python loop defines would see the loop variable's last value.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Iterable, Iterator
from typing import Any

from tracejit.guards.readers import CELL, MISSING
from tracejit.trace.boundary import unwrap
from tracejit.trace.errors.source_lines import PACKAGE_FILES
from tracejit.trace.observation import thread

Snapshot = list[tuple[types.CellType, Any]]


def snapshot(functions: Iterable[Any]) -> Snapshot:
    """Their closures' variables, and those of the functions in them.

    Under `jit`, only the variables that the trace made. A later call must see the others as they are by then.
    """
    pending, seen, found, record = list(functions), set(), [], thread.record
    for function in map(unwrap, pending):
        if type(function) is functools.partial:
            pending.append(function.func)
        elif type(function) is types.FunctionType and not function.__code__.co_filename.startswith(
            PACKAGE_FILES
        ):
            for cell in function.__closure__ or ():
                if id(cell) not in seen and (value := CELL.read(cell, None)) is not MISSING:
                    seen.add(id(cell))
                    pending.append(value)
                    if record is None or id(cell) in record.new_cells:
                        found.append((cell, value))
    return found


@contextlib.contextmanager
def restored(variables: Snapshot) -> Iterator[None]:
    """Inside the block they have those values again. What it assigns to one stays."""
    changed = [(cell, old, now) for cell, old in variables if (now := CELL.read(cell, None)) is not old]
    for cell, old, _ in changed:
        cell.cell_contents = old
        if thread.record is not None:  # a guard on it would fail as soon as the block ends
            thread.record.new_cells.add(id(cell))
    try:
        yield
    finally:
        for cell, old, now in changed:
            if CELL.read(cell, None) is old and now is not MISSING:
                cell.cell_contents = now
