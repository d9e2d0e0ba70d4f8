"""Finding the global and closure variables that a function reads, itself or through the user's helpers."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import functools
import itertools
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tracejit.trace.array import Concrete
from tracejit.trace.tracer import Tracer

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_LIBRARIES = (*(folder + os.sep for folder in (*_INSTALLED, _PACKAGE)), "<frozen", "<tracejit")
_EVERY_ITEM, _EVERY_KIND = 64, 10_000
"""How far into a container to follow every item, and how far to follow one item of each kind."""
_PLAIN = frozenset({int, float, str, bytes, bool, type(None), np.ndarray, Concrete, Tracer})
_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
_SPECIAL = "call init post_init getitem getattr iter next len bool enter exit neg abs wrapped".split()  # noqa: SIM905
_IMPLICIT = frozenset(
    f"__{name}__" for name in [*_SPECIAL, *(side + name for name in _OPERATORS for side in ("", "r", "i"))]
)
"""Attributes that code uses without naming them."""

Namespace = Mapping[str, Any]


@dataclasses.dataclass
class Guards:
    """Variables, with the values that they had when a function was traced. The keys identify them."""

    names: dict[tuple[int, str], tuple[Namespace, str, Any]] = dataclasses.field(default_factory=dict)
    cells: dict[int, tuple[types.CellType, Any]] = dataclasses.field(default_factory=dict)

    def hold(self) -> bool:
        try:
            return all(space[name] is value for space, name, value in self.names.values()) and all(
                cell.cell_contents is value for cell, value in self.cells.values()
            )
        except (KeyError, ValueError):  # deleted
            return False

    def unchanged_since(self, before: Guards) -> Guards:
        """Without what tracing itself changed, such as a count of calls: that is the function's own state.

        A variable that was None has only been given its first value, and stays.
        """

        def kept(now: dict[Any, Any], earlier: dict[Any, Any]) -> dict[Any, Any]:
            old = {key: guard[-1] for key, guard in earlier.items() if guard[-1] is not None}
            return {key: guard for key, guard in now.items() if old.get(key, guard[-1]) is guard[-1]}

        return Guards(kept(self.names, before.names), kept(self.cells, before.cells))


class _LiveCode(Mapping[str, types.CodeType]):
    """A function's code, under its name. IPython's %autoreload replaces it, and rebinds no variable."""

    def __init__(self, function: types.FunctionType) -> None:
        self.function = function

    def __getitem__(self, name: str) -> types.CodeType:
        return self.function.__code__

    def __iter__(self) -> Iterator[str]:
        yield self.function.__qualname__

    def __len__(self) -> int:
        return 1


class _Uses(NamedTuple):
    globals: set[str]
    attributes: set[str]
    modules: set[str]


_ROLES = {
    **dict.fromkeys(["LOAD_GLOBAL", "LOAD_NAME"], "globals"),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"], "attributes"),
    "IMPORT_NAME": "modules",
}


@functools.lru_cache(maxsize=4096)
def _uses(code: types.CodeType) -> _Uses:
    """The names that this code, and any code inside it, reads."""
    uses = _Uses(set(), set(), set())
    for instruction in dis.get_instructions(code):
        if instruction.opname in _ROLES:
            getattr(uses, _ROLES[instruction.opname]).add(instruction.argval)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            for names, more in zip(uses, _uses(inner)):
                names |= more
    return uses


def _is_users(file: str | None) -> bool:
    return file is not None and not file.startswith(_LIBRARIES)


def _is_users_module(module: Any) -> bool:
    space = getattr(module, "__dict__", {})
    return space.get("__name__") == "__main__" or _is_users(space.get("__file__"))


def _items(container: list[Any] | tuple[Any, ...] | dict[Any, Any]) -> list[Any]:
    """The items worth following. A long container is usually data, in which they are all alike."""
    items = list(
        itertools.islice(container.values() if isinstance(container, dict) else container, _EVERY_KIND)
    )
    kinds = {x.__code__ if type(x) is types.FunctionType else type(x): x for x in items[_EVERY_ITEM:]}
    return [*items[:_EVERY_ITEM], *kinds.values()]


class _Search:
    def __init__(self) -> None:
        self.guards = Guards()
        self.attributes = set(_IMPLICIT)
        self.holders: list[Any] = []
        """Modules, classes and objects, whose attributes matter if some code names them."""
        self.seen: dict[int, Any] = {}

    def run(self, roots: Iterable[Any]) -> Guards:
        pending = list(roots)
        while pending:
            while pending:
                value = pending.pop()
                if self._is_new(value):
                    self.seen[id(value)] = value
                    pending += self._leads(value)
            pending = [x for holder in self.holders for x in self._members(holder) if self._is_new(x)]
        return self.guards

    def _is_new(self, value: Any) -> bool:
        return type(value) not in _PLAIN and id(value) not in self.seen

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
            self.holders += [value] if _is_users_module(value) else []
            return []
        if isinstance(value, list | tuple | dict):
            return [*_items(value), type(value)]
        if isinstance(value, type):
            self.holders += [
                base for base in value.__mro__ if _is_users_module(sys.modules.get(base.__module__))
            ]
            return []
        self.holders.append(value)
        return [type(value), *getattr(type(value), "user_functions", lambda _: ())(value)]

    def _function(self, function: types.FunctionType) -> list[Any]:
        users, leads = _is_users(function.__code__.co_filename), [getattr(function, "__wrapped__", None)]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not assigned yet
                if users:
                    self.guards.cells[id(cell)] = cell, cell.cell_contents
                if users or callable(cell.cell_contents):  # a library's decorator holds the user's function
                    leads.append(cell.cell_contents)
        if users:
            uses, space = _uses(function.__code__), function.__globals__
            self.attributes |= uses.attributes
            leads += self._watch(space, space, uses.globals)
            if "IPython" in sys.modules and space.get("__name__") != "__main__":
                self._watch(function, _LiveCode(function), {function.__qualname__})
            for name in uses.modules:
                spellings = name, name.partition(".")[0], f"{space.get('__package__')}.{name}".rstrip(".")
                leads += map(sys.modules.get, spellings)
            leads += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return leads

    def _watch(self, owner: Any, space: Namespace, names: set[str]) -> list[Any]:
        found = {name: space[name] for name in names if name in space}
        self.guards.names.update(((id(owner), name), (space, name, x)) for name, x in found.items())
        return list(found.values())

    def _members(self, holder: Any) -> list[Any]:
        if isinstance(holder, types.ModuleType | type):
            return self._watch(
                holder if isinstance(holder, type) else vars(holder), vars(holder), self.attributes
            )
        # An object's attributes are followed but not watched: they often change between calls.
        space = vars(holder) if type(holder).__dictoffset__ else {}
        members = [space[name] for name in self.attributes.intersection(space)]
        for base in type(holder).__mro__:
            for name in self.attributes.intersection(vars(base)) if "__slots__" in vars(base) else ():
                if isinstance(slot := vars(base)[name], types.MemberDescriptorType):
                    with contextlib.suppress(AttributeError):  # not assigned yet
                        members.append(slot.__get__(holder))
        return members


def find_guards(*roots: Any) -> Guards:
    """The variables that these functions, or the methods of these objects, may read.

    They are globals, closure variables, and attributes of modules and classes. Installed libraries
    are taken not to change. An object whose class has a method `user_functions` also leads to the
    functions that it returns.
    """
    return _Search().run(roots)
