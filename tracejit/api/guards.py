"""Finding the global and closure variables that a function reads, itself or through the user's helpers."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import functools
import itertools
import os
import site
import sysconfig
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_LIBRARIES = (*(folder + os.sep for folder in (*_INSTALLED, _PACKAGE)), "<frozen", "<tracejit")
_MAX_ITEMS = 64
"""How far into a container to look for functions."""
_PLAIN = (int, float, str, bytes, bool, type(None))


@dataclasses.dataclass
class Guards:
    """Variables, with the values that they had when a function was traced."""

    names: list[tuple[dict[str, Any], str, Any]]
    cells: list[tuple[types.CellType, Any]]

    def hold(self) -> bool:
        try:
            return all(space[name] is value for space, name, value in self.names) and all(
                cell.cell_contents is value for cell, value in self.cells
            )
        except (KeyError, ValueError):  # deleted
            return False


class _Uses(NamedTuple):
    read: frozenset[str]
    written: frozenset[str]
    attributes: frozenset[str]


@functools.lru_cache(maxsize=4096)
def _uses(code: types.CodeType) -> _Uses:
    found: dict[str, set[str]] = {"read": set(), "written": set(), "attributes": set()}
    roles = {"LOAD_GLOBAL": "read", "LOAD_NAME": "read", "STORE_GLOBAL": "written", "STORE_DEREF": "written"}
    roles.update(LOAD_ATTR="attributes", LOAD_METHOD="attributes", LOAD_SUPER_ATTR="attributes")
    for instruction in dis.get_instructions(code):
        if instruction.opname in roles:
            found[roles[instruction.opname]].add(instruction.argval)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            for role, names in _uses(inner)._asdict().items():
                found[role] |= names
    found["written"].difference_update(code.co_cellvars)
    return _Uses(**{role: frozenset(names) for role, names in found.items()})


def _is_users(file: str | None) -> bool:
    return file is not None and not file.startswith(_LIBRARIES)


class _Search:
    def __init__(self) -> None:
        self.names: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = {}
        self.cells: dict[int, tuple[types.CellType, Any]] = {}
        self.written: set[Any] = set()
        self.attributes = {"__call__", "__init__", "__post_init__", "__getitem__"}
        self.holders: list[Any] = []
        """Modules, classes and objects, whose attributes matter if some code names them."""
        self.seen: dict[int, Any] = {}

    def run(self, roots: Iterable[Any]) -> Guards:
        pending = list(roots)
        while pending:
            while pending:
                value = pending.pop()
                if id(value) not in self.seen and type(value) not in _PLAIN:
                    self.seen[id(value)] = value
                    pending += self._leads(value)
            pending = [
                x
                for holder in self.holders
                for x in self._members(holder)
                if id(x) not in self.seen and type(x) not in _PLAIN
            ]
        # A variable that the function assigns itself, such as a count of its calls, is its own state.
        return Guards(
            *(
                [guard for key, guard in found.items() if key not in self.written]
                for found in (self.names, self.cells)
            )
        )  # type: ignore[arg-type]

    def _leads(self, value: Any) -> list[Any]:
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if isinstance(value, functools.partial):
            return [value.func, *value.args, *value.keywords.values()]
        if isinstance(value, types.ModuleType):
            self.holders += [value] if _is_users(vars(value).get("__file__")) else []
            return []
        if isinstance(value, list | tuple | dict):
            items = list(itertools.islice(value.values() if isinstance(value, dict) else value, _MAX_ITEMS))
            return items if type(value) in (list, tuple, dict) else [*items, type(value)]
        if isinstance(value, type):
            self.holders += [base for base in value.__mro__ if base.__module__ != "builtins"]
            return []
        self.holders += [value] if type(value).__dictoffset__ else []
        return [type(value), *getattr(type(value), "user_functions", lambda _: ())(value)]

    def _function(self, function: types.FunctionType) -> list[Any]:
        code, leads = function.__code__, []
        users = _is_users(code.co_filename)
        uses = _uses(code) if users else _Uses(frozenset(), frozenset(), frozenset())
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # not assigned yet
                if users:
                    self.cells[id(cell)] = cell, cell.cell_contents
                    self.written.update([id(cell)] if name in uses.written else [])
                if users or callable(cell.cell_contents):  # a library's decorator holds the user's function
                    leads.append(cell.cell_contents)
        space = function.__globals__
        for name in uses.read & space.keys():
            self.names[id(space), name] = space, name, space[name]
            leads.append(space[name])
        self.written.update((id(space), name) for name in uses.written.difference(code.co_freevars))
        self.attributes |= uses.attributes
        defaults = (
            [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()] if users else []
        )
        return [*leads, *defaults, getattr(function, "__wrapped__", None)]

    def _members(self, holder: Any) -> list[Any]:
        space = vars(holder)
        named = [name for name in (*self.attributes, "__wrapped__") if name in space]
        if isinstance(holder, types.ModuleType):
            self.names.update(((id(space), name), (space, name, space[name])) for name in named)
        return [space[name] for name in named]


def find_guards(*roots: Any) -> Guards:
    """The variables that these functions, or the methods of these objects, may read.

    Installed libraries are taken not to change. An object whose class has a method
    `user_functions` also leads to the functions that it returns.
    """
    return _Search().run(roots)
