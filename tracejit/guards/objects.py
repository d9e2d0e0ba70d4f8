"""What operations read from the attributes of instances, classes and modules."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import gc
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tracejit.guards import readers
from tracejit.guards.containers import ContainerRecord
from tracejit.guards.kinds import (
    CONTAINERS,
    INERT,
    Kind,
    is_array_class,
    is_constant,
    is_mutable_class,
    is_own_class,
)
from tracejit.guards.readers import MISSING
from tracejit.trace.pytrees.registry import containers

_LAYOUT_NAMES = frozenset({"__class__", "dtype", "itemsize", "nbytes", "ndim", "shape", "size"})
_SLOTS = (types.MemberDescriptorType, type(collections.namedtuple("Pair", "first").first))  # type: ignore[attr-defined]
_GLOBAL_HOLDERS = (type, types.ModuleType)
_COMPUTED = frozenset({"__class__", "__doc__", "__module__", "__name__", "__qualname__", "__weakref__"})
"""Attributes that built-in classes compute, and that no result depends on."""


def class_namespace(cls: type) -> dict[str, Any]:
    """The dict behind the read-only `vars(cls)`."""
    return gc.get_referents(type.__dict__["__dict__"].__get__(cls))[0]


def find_in_classes(classes: Iterable[type], name: str) -> Any:
    for cls in classes:
        if (found := cls.__dict__.get(name, MISSING)) is not MISSING:
            return found
    return MISSING


def _is_own_module(namespace: dict[str, Any]) -> bool:
    name = str(namespace.get("__name__"))
    return (
        name.partition(".")[0] == "tracejit" or getattr(namespace.get("__spec__"), "origin", "") == "tracejit"
    )


class ObjectRecord(ContainerRecord):
    def __init__(self) -> None:
        super().__init__()
        self.own_modules: set[int] = set()
        self.slots: dict[type, list[Any]] = {}
        self.note_store: Callable[[Any, Any], None] = lambda value, holder: None
        """Is told of each value that observed code puts into a holder."""
        self.instance_dicts: dict[int, dict[str, Any]] = {}
        """By id, the `__dict__` of tracked instances."""
        self.members: dict[tuple[type, str], Any] = {}
        """The attributes of classes that have been read, since the trace last assigned to one."""

    def variable(self, namespace: dict[str, Any], name: str) -> Any:
        """Read a global, or a member of a module or a class."""
        return self.read(readers.ITEM, self.track(namespace), name)  # type: ignore[arg-type]

    def class_attribute(self, classes: Iterable[type], name: str) -> Any:
        for cls in classes:
            if is_mutable_class(cls):
                found = self.read(readers.ITEM, self.track(class_namespace(cls), cls.__name__), name)  # type: ignore[arg-type]
            else:
                found = cls.__dict__.get(name, MISSING)
            if found is not MISSING:
                return found
        return MISSING

    def inherited(self, cls: type, name: str) -> Any:
        """What a class has or inherits under a name."""
        if (cls, name) not in self.members:
            self.members[cls, name] = self.class_attribute(cls.__mro__, name)
        return self.members[cls, name]

    def namespace(self, owner: Any) -> dict[str, Any] | None:
        """An object's `__dict__`, which is tracked if the object is."""
        cls: Any = type(owner)
        if (space := self.instance_dicts.get(id(owner))) is not None:
            return space
        if issubclass(cls, _GLOBAL_HOLDERS):
            is_class = issubclass(cls, type)
            space = class_namespace(owner) if is_class else object.__getattribute__(owner, "__dict__")
            self.track(space, owner.__name__ if is_class else str(space.get("__name__")))
            return space
        get = (
            threading.local.__getattribute__ if issubclass(cls, threading.local) else object.__getattribute__
        )
        if not cls.__dictoffset__ and get is object.__getattribute__:
            return None
        try:
            if (number := self.tracked.get(id(owner))) is None:
                return get(owner, "__dict__")
            return self.instance_dicts.setdefault(id(owner), self.read(readers.NAMESPACE, number, get))
        except AttributeError:
            return None

    def attribute(self, owner: Any, name: str) -> None:
        cls = type(owner)
        if self.kinds[cls] is Kind.INSTANCE:
            self._instance_attribute(owner, name)
        elif issubclass(cls, types.ModuleType):
            self._module_attribute(owner, name)
        elif issubclass(cls, np.ndarray) and name not in _LAYOUT_NAMES:
            self.depend_on_values(owner)
            if cls is not np.ndarray:
                self._instance_attribute(owner, name)
        elif issubclass(cls, type):
            if name == "__dict__":
                self.namespace(owner)
            elif self.class_attribute(owner.__mro__, name) is MISSING:
                self.class_attribute(cls.__mro__, name)
        elif cls is super:
            self.super_attribute(owner.__thisclass__, owner.__self__, name)
        elif cls in weakref.ProxyTypes:
            with contextlib.suppress(ReferenceError):
                target = owner.__getattribute__.__self__
                if id(owner) in self.tracked:
                    self.read(readers.CALL, self.track(weakref.ref(target)), ((), ()))  # type: ignore[arg-type]
                self.attribute(target, name)
        elif cls is not np.ndarray and (id(owner) in self.tracked or is_mutable_class(cls)):
            self._instance_attribute(owner, name)

    def _module_attribute(self, module: Any, name: str) -> None:
        if id(module) in self.own_modules or (module is sys and name in ("stderr", "stdout")):
            return
        if _is_own_module(object.__getattribute__(module, "__dict__")):
            self.own_modules.add(id(module))
        elif (space := self.namespace(module)) and name != "__dict__":
            self.variable(space, name)

    def module_members(self, module: Any) -> dict[str, Any]:
        """Those that can be rebound. The package's own modules are taken not to change."""
        space = object.__getattribute__(module, "__dict__")
        return {} if _is_own_module(space) else self.namespace(module) or {}

    def super_attribute(self, cls: type, instance: Any, name: str) -> None:
        is_class = issubclass(type(instance), type) and cls in instance.__mro__
        order = instance.__mro__ if is_class else type(instance).__mro__
        if cls in order:
            self.class_attribute(order[order.index(cls) + 1 :], name)

    def _instance_attribute(self, owner: Any, name: str) -> None:
        cls, number = type(owner), self.tracked.get(id(owner))
        space, found = self.namespace(owner), self.inherited(cls, name)
        if name == "__dict__":
            return
        if space is not None and (found is MISSING or not hasattr(type(found), "__set__")):
            if id(space) in self.tracked:
                self.read(readers.ITEM, self.tracked[id(space)], name)
            if dict.__contains__(space, name):
                return
        if number is None:
            return
        if type(found) in _SLOTS:
            self.read(readers.SLOT, number, found)
        elif type(found) is property and type(found.fget) is not types.FunctionType:
            self.expose_attributes(owner)
        elif found is MISSING and self.kinds[cls] is Kind.DICT:  # as with `__getattr__ = dict.get`
            if type(find_in_classes(cls.__mro__, "__getattr__")) is not types.FunctionType:
                self.item(owner, name)
        elif self.kinds[cls] in (Kind.OPAQUE, Kind.VALUE) and name not in _COMPUTED and not is_own_class(cls):
            if is_array_class(cls) and name not in _LAYOUT_NAMES:
                self.depend_on_values(owner)
            elif type(found) is types.GetSetDescriptorType:
                with contextlib.suppress(Exception):  # the instruction itself will raise it
                    value = found.__get__(owner)
                    if is_constant(value) or value is found.__get__(owner):
                        self.read(readers.SLOT, number, found)

    def set_attribute(self, owner: Any, name: str, value: Any = MISSING) -> None:
        cls = type(owner)
        if id(owner) not in self.tracked and not issubclass(cls, _GLOBAL_HOLDERS):
            return
        if issubclass(cls, type):
            self.members.clear()
        if type(found := find_in_classes(cls.__mro__, name)) in _SLOTS and id(owner) in self.tracked:
            self.write(readers.SLOT, self.tracked[id(owner)], found, value)
        elif (space := self.namespace(owner)) is not None:
            self.set_item(space, name, value)
            if self.kinds[cls] is Kind.DICT:  # as with `__setattr__ = dict.__setitem__`
                self.mutate(owner)

    def expose_attributes(self, value: Any) -> None:
        """Native code gets a value and reads attributes, as `attrgetter` and `pickle` do."""
        pending, seen = [value], set()
        while pending:
            for part in self._reachable(pending.pop(), ""):
                kind = self.kinds[type(part)]
                is_opaque = kind is Kind.OPAQUE or (kind is Kind.VALUE and is_own_class(type(part)))
                if id(part) not in seen and not is_opaque:
                    seen.add(id(part))
                    pending += self.fields(part)
                self.depend_on_values(part)

    def fields(self, owner: Any) -> list[Any]:
        """The values of an object's own attributes, now read."""
        number, space, fields = self.tracked.get(id(owner)), self.namespace(owner), []
        if (slots := self.slots.get(type(owner))) is None:
            members = (x for cls in filter(is_mutable_class, type(owner).__mro__) for x in vars(cls).values())
            slots = self.slots[type(owner)] = [x for x in members if type(x) is types.MemberDescriptorType]
        for slot in slots:
            fields.append(
                readers.SLOT.read(owner, slot) if number is None else self.read(readers.SLOT, number, slot)
            )
        return fields if space is None else [space, *fields]

    def depend_on_fields(self, node: Any) -> None:
        for field in self.fields(node):
            self.pass_to_package(field, is_operand=False)

    def pass_to_package(self, value: Any, is_operand: bool) -> None:
        """A value is passed to the package: as an operand, or else to be passed on to the user's code."""
        for part in () if type(value) in INERT else self._reachable(value, ""):
            if (number := self.tracked.get(id(part))) is None:
                continue
            kind = self.kinds[type(part)]
            if kind is Kind.NUMPY and part.ndim:  # many functions take one with no axes as a Python number
                self.expect_copy(number, is_operand)
            elif kind not in CONTAINERS:
                self.depend_on_values(part)
                if dataclasses.is_dataclass(type(part)):
                    continue  # flattening reports its fields
                self.depend_on_equality(part)
                if is_operand and kind is Kind.INSTANCE and type(part) not in containers:
                    self.expose_attributes(part)  # as of a SciPy matrix

    def depend_on_identity(self, value: Any) -> None:
        if type(value) is types.FunctionType:
            held = [readers.CELL.read(cell, None) for cell in value.__closure__ or ()]
            held += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        elif type(value) is functools.partial:
            self.depend_on_identity(value.func)
            held = [*value.args, *value.keywords.values()]
        else:
            held = [value.__self__] if type(value) in (types.MethodType, types.BuiltinMethodType) else []
        for part in (value, *held):
            self.require_identity(part)
