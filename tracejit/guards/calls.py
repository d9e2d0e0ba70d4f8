"""What native functions and the package's own read from their arguments, since neither is observed."""

from __future__ import annotations

import contextvars
import functools
import inspect
import itertools
import operator
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.guards import readers
from tracejit.guards.kinds import CONTAINERS, INERT, SUPPORT, CodeOrigin, Kind, code_origin, compares_by_value
from tracejit.guards.objects import ObjectRecord, find_in_classes

ReadRule = Callable[[ObjectRecord, Sequence[Any]], None]
"""Notes what a native function reads from these arguments. A method's first is its object."""

_BOUND = (types.BuiltinMethodType, types.MethodWrapperType)
_UNBOUND = (types.MethodDescriptorType, types.WrapperDescriptorType)
_ATTRIBUTE_READERS = (operator.attrgetter, operator.methodcaller)
_TYPE_ONLY = frozenset({"empty_like", "ndim", "ones_like", "result_type", "shape", "size", "zeros_like"})
"""The functions, NumPy's and ours, that read only an array's shape and dtype."""


def _nothing(record: ObjectRecord, args: Sequence[Any]) -> None:
    """It only stores its arguments, or looks at their classes."""


def _iterate(record: ObjectRecord, args: Sequence[Any]) -> None:
    for value in args:
        record.iterate(value)


def _copy(record: ObjectRecord, args: Sequence[Any]) -> None:
    for value in args:
        if record.kinds[type(value)] is not Kind.NUMPY:
            record.iterate(value, values=True)
            if record.kinds[type(value)] is Kind.SEQUENCE:  # of pairs
                _iterate(record, [x for x in readers.members(value) if type(x) in (list, tuple)])


def _expose(record: ObjectRecord, args: Sequence[Any]) -> None:
    reads_attributes = any(type(x) in _ATTRIBUTE_READERS or x is getattr or x is vars for x in args)
    for value in args:
        record.expose(value, may_change=True)
    if reads_attributes:
        _expose_attributes(record, args)


def _expose_attributes(record: ObjectRecord, args: Sequence[Any]) -> None:
    for value in args:
        record.expose_attributes(value)


def _map(record: ObjectRecord, args: Sequence[Any]) -> None:
    origin = _origin(record, args[0])
    if origin is CodeOrigin.OWN:
        record.pass_to_package(args, is_operand=True)
    elif origin is CodeOrigin.USER:
        _iterate(record, args[1:])
    else:
        _expose(record, args)


def _get_attribute(record: ObjectRecord, args: Sequence[Any]) -> None:
    if len(args) > 1 and isinstance(args[1], str):
        record.attribute(args[0], args[1])
        if len(args) > 2 and type(args[2]) is int:
            record.counters.add((id(record.namespace(args[0])), args[1]))


def _set_attribute(record: ObjectRecord, args: Sequence[Any]) -> None:
    if len(args) > 1 and isinstance(args[1], str):
        record.set_attribute(*args[:3])


def _get_item(record: ObjectRecord, args: Sequence[Any]) -> None:
    if len(args) > 1:
        record.item(args[0], args[1])
        if len(args) > 2 and type(args[2]) is int and id(args[0]) in record.tracked:
            record.counters.add((id(args[0]), args[1]))


def _set_item(record: ObjectRecord, args: Sequence[Any]) -> None:
    if len(args) > 1:
        record.set_item(*args[:3])


def _set_default(record: ObjectRecord, args: Sequence[Any]) -> None:
    _get_item(record, args[:2])
    if len(args) > 1 and id(args[0]) in record.tracked and not dict.__contains__(args[0], args[1]):
        record.set_item(*args[:3])


def _pop(record: ObjectRecord, args: Sequence[Any]) -> None:
    if record.kinds[type(args[0])] is Kind.DICT:
        _get_item(record, args)
        _set_item(record, args[:2])
    else:
        record.mutate(args[0])
        record.iterate(args[0])


def _mutate(record: ObjectRecord, args: Sequence[Any]) -> None:
    record.mutate(args[0])


def _extend(record: ObjectRecord, args: Sequence[Any]) -> None:
    record.mutate(args[0])
    (_copy if record.kinds[type(args[0])] is Kind.DICT else _iterate)(record, args[1:])


def _namespace(record: ObjectRecord, args: Sequence[Any]) -> None:
    record.namespace(args[0])


def _identity(record: ObjectRecord, args: Sequence[Any]) -> None:
    """`id(x)` depends on identity, but equality is enough for an object that compares by value."""
    is_value = id(args[0]) in record.tracked and compares_by_value(type(args[0]))
    record.depend_on_equality(args[0]) if is_value else record.require_identity(args[0])


def _length(record: ObjectRecord, args: Sequence[Any]) -> None:
    record.read_length(args[0])


def _contains(record: ObjectRecord, args: Sequence[Any]) -> None:
    if len(args) > 1:
        record.contains(args[0], args[1])


def _next(record: ObjectRecord, args: Sequence[Any]) -> None:
    if type(args[0]) is not types.GeneratorType:
        record.require_identity(args[0])


def _dir(record: ObjectRecord, args: Sequence[Any]) -> None:
    record.iterate(record.namespace(args[0]))


def _table(*rows: tuple[ReadRule, Sequence[Any]]) -> dict[Any, ReadRule]:
    return {key: rule for rule, keys in rows for key in keys}


_FUNCTIONS = _table(
    (_nothing, [callable, isinstance, issubclass, print, slice, super, type, functools.partial]),
    (_nothing, [types.MethodType, types.SimpleNamespace, object.__new__]),
    (_iterate, [enumerate, iter, list, reversed, tuple, zip, tuple.__new__]),
    (_iterate, [itertools.chain, itertools.cycle, itertools.islice, itertools.pairwise]),
    (_iterate, [itertools.product, itertools.zip_longest]),
    (_copy, [dict]),
    (_map, [filter, map, functools.reduce]),
    (_get_attribute, [getattr, hasattr, inspect.getattr_static]),
    (_expose_attributes, [inspect.getmembers]),
    (_set_attribute, [setattr, delattr]),
    (_get_item, [operator.getitem]),
    (_set_item, [operator.setitem]),
    (_namespace, [vars]),
    (_dir, [dir]),
    (_identity, [id, weakref.ref]),
    (_length, [len]),
    (_next, [next]),
    (lambda record, args: record.read_length(args[0], readers.TRUTH), [bool]),
)
_METHODS = _table(
    (_get_attribute, ["__getattribute__"]),
    (_set_attribute, ["__setattr__", "__delattr__"]),
    (_expose_attributes, ["__getstate__", "__reduce__", "__reduce_ex__", "format", "format_map"]),
    (_expose_attributes, ["dump", "dumps"]),
)
_CONTAINER_METHODS = _METHODS | _table(
    (_get_item, ["__getitem__", "get"]),
    (_set_item, ["__setitem__", "__delitem__", "add", "discard"]),
    (_set_default, ["setdefault"]),
    (_pop, ["pop", "popleft"]),
    (_mutate, ["append", "appendleft", "clear", "insert", "move_to_end"]),
    (_extend, ["__init__", "extend", "extendleft", "update"]),
    (_contains, ["__contains__"]),
    (_length, ["__len__"]),
    (_iterate, ["__iter__", "__reversed__"]),
    (_nothing, ["items", "keys", "values"]),  # what is done with the view reads the dict
    (_copy, ["copy"]),
)
_STORING = frozenset({_extend, _mutate, _set_attribute, _set_default, _set_item})
_RULES = {id(function): rule for function, rule in _FUNCTIONS.items()}


def _note_context_variable(record: ObjectRecord, name: str, variable: Any) -> None:
    if (number := record.tracked.get(id(variable))) is not None:
        record.read(readers.CONTEXT, number) if name == "get" else record.write(readers.CONTEXT, number, None)


def _unknown(native: Any) -> ReadRule:
    """Python's and NumPy's own functions leave attributes alone. A library's serializer does not."""
    package = str(getattr(native, "__module__", None) or "builtins").partition(".")[0]
    return _expose if package in SUPPORT else _expose_attributes


def _method_rule(record: ObjectRecord, name: str, owner: Any) -> ReadRule:
    if type(owner) is contextvars.ContextVar:
        _note_context_variable(record, name, owner)
        return _nothing
    if type(owner) is types.MappingProxyType or record.kinds[type(owner)] in CONTAINERS:
        return _CONTAINER_METHODS.get(name, _expose)
    if name == "__init__" and record.kinds[type(owner)] is Kind.INSTANCE:
        return _nothing
    return _METHODS.get(name) or _unknown(type(owner))


def _python_method(record: ObjectRecord, callee: Any) -> Any:
    """The Python function that calling an object or a class runs, or None."""
    found = record.inherited(type(callee), "__call__")
    if type(found) is not types.FunctionType and issubclass(type(callee), type):
        for name in ("__new__", "__init__"):
            found = find_in_classes(callee.__mro__, name)
            found = found.__func__ if type(found) is staticmethod else found
            if type(found) is types.FunctionType:
                break
    return found if type(found) is types.FunctionType else None


def _forwards(cls: type) -> bool:
    """Whether it is a bound method or a partial. A subclass of partial counts unless it has its own call."""
    if issubclass(cls, functools.partial):
        return find_in_classes(cls.__mro__, "__call__") is vars(functools.partial)["__call__"]
    return cls is types.MethodType


def record_call(record: ObjectRecord, callee: Any, args: list[Any]) -> bool:
    """Note what an unobserved callee reads. Returns whether native code sees the results of its callbacks."""
    while _forwards(type(callee)):
        if type(callee) is types.MethodType:
            callee, args = callee.__func__, [callee.__self__, *args]
        else:
            callee, args = callee.func, [*callee.args, *args, *callee.keywords.values()]
    cls, rule = type(callee), _RULES.get(id(callee))
    if (
        rule is None
        and cls in _BOUND
        and not issubclass(type(callee.__self__), types.ModuleType | type(None))
    ):
        args = [callee.__self__, *args]
        rule = _method_rule(record, callee.__name__, args[0])
    elif cls in _UNBOUND and args:
        rule = _method_rule(record, callee.__name__, args[0])
    elif cls is weakref.ref and id(callee) in record.tracked:
        record.read(readers.CALL, record.tracked[id(callee)], ((), ()))
    elif rule is None:
        function = callee if cls is types.FunctionType else _python_method(record, callee)
        if function is not None:
            _record_python_call(record, callee, function, args)
            return False
        if cls is type(np.shape) and callee.__name__ in _TYPE_ONLY:
            _expose(record, [x for x in args if type(x) is not np.ndarray])
            return False
        rule = (
            _expose_attributes
            if cls in _ATTRIBUTE_READERS
            else _METHODS.get(_name(callee)) or _unknown(callee)
        )
    if rule is not None and args:
        rule(record, args)
        if rule in _STORING:
            record.note_store(args[1:], args[0])
    return rule in (_expose, _expose_attributes, _map)


def _name(callee: Any) -> str:
    return callee.__name__ if type(callee) is types.BuiltinFunctionType else ""


def _record_python_call(record: ObjectRecord, callee: Any, function: Any, args: list[Any]) -> None:
    if INERT.issuperset(map(type, args)):
        return
    origin = code_origin(function.__code__, function.__globals__)
    if origin is CodeOrigin.OWN:
        wrapped = getattr(function, "__wrapped__", None)
        callbacks = [_origin(record, x) for x in args if callable(x) and not issubclass(type(x), type)]
        is_transform = hasattr(function, "clear_cache") or hasattr(wrapped, "is_transformed")
        is_transform = is_transform or function is not callee or bool(callbacks)
        if not {CodeOrigin.USER, CodeOrigin.OWN}.issuperset(callbacks):  # as in `tree.map(np.sum, weights)`
            _expose(record, args)
        for value in args:
            if type(value) is not np.ndarray or value is not args[0] or function.__name__ not in _TYPE_ONLY:
                record.pass_to_package(value, is_operand=not is_transform)
    elif issubclass(type(callee), type) and record.kinds[callee] is not Kind.INSTANCE:
        _copy(record, args)  # a built-in base class gets them too


def _origin(record: ObjectRecord, callee: Any) -> str | None:
    """Whose Python code a call runs. None for native code."""
    while _forwards(type(callee)):
        callee = callee.__func__ if type(callee) is types.MethodType else callee.func
    function = callee if type(callee) is types.FunctionType else _python_method(record, callee)
    return function and code_origin(function.__code__, function.__globals__)
