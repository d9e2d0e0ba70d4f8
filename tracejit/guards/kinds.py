"""Classifying values by how they can change, and code by whether it is observed."""

from __future__ import annotations

import collections
import enum
import os
import sys
import types
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import NominalArray, Placed, Sharded
from tracejit.trace.arrays.scalars import TracedScalar
from tracejit.trace.errors.source_lines import PACKAGE_FILES
from tracejit.trace.tracing.tracer import Tracer


class Kind:
    """Not an Enum, whose members take Python 3.11 ten times as long to look up."""

    CONSTANT = "constant"
    NUMPY = "numpy"
    ARRAY = "array"
    DICT = "dict"
    SEQUENCE = "sequence"
    SET = "set"
    INSTANCE = "instance"
    """All its state is in attributes."""
    VALUE = "value"
    """Opaque, and compared by value."""
    OPAQUE = "opaque"


CONTAINERS = (Kind.DICT, Kind.SEQUENCE, Kind.SET)
CONSTANTS = frozenset({bool, bytes, complex, float, int, range, str, type(None), type(...)})
INERT = CONSTANTS | {Tracer, TracedScalar, Concrete, NominalArray, Placed, Sharded}
"""Classes of which no instruction can read anything that changes. Arrays report their own use."""

_BY_BASE: tuple[tuple[Any, str], ...] = (
    (np.void, Kind.OPAQUE),
    (np.generic | np.dtype, Kind.CONSTANT),
    (dict, Kind.DICT),
    (list | tuple | collections.deque, Kind.SEQUENCE),
    (set | frozenset, Kind.SET),
    (enum.Enum | Array | weakref.ref, Kind.OPAQUE),
)
_IMMUTABLE_TYPE = 1 << 8
"""CPython's Py_TPFLAGS_IMMUTABLETYPE."""
_STATELESS_BASES = (object, types.SimpleNamespace)


def is_mutable_class(cls: type) -> bool:
    """Whether the user could rebind its attributes. The package's own classes are taken not to change."""
    return not cls.__flags__ & _IMMUTABLE_TYPE and not is_own_class(cls)


def is_own_class(cls: type) -> bool:
    return str(cls.__module__).startswith("tracejit.")


def _is_plain_python(cls: type) -> bool:
    return is_mutable_class(cls) and type(vars(cls).get("__new__")) is not types.BuiltinFunctionType


def compares_by_value(cls: Any) -> bool:
    return cls.__eq__ is not object.__eq__ and cls.__hash__ is not None and not is_array_class(cls)


def is_array_class(cls: type) -> bool:
    """Whether it holds numbers that can change, which NumPy can read."""
    if issubclass(cls, Array):
        return False
    is_buffer = cls.__name__ in ("array", "bytearray", "memoryview") and not is_mutable_class(cls)
    return is_buffer or any("__array__" in vars(base) for base in cls.__mro__)


def kind_of_class(cls: type) -> str:
    if cls in CONSTANTS:
        return Kind.CONSTANT
    if cls is np.ndarray:
        return Kind.NUMPY
    if cls in (Concrete, Placed):  # not Sharded, since a trace can see such an array's layout
        return Kind.ARRAY
    for base, kind in _BY_BASE:
        if issubclass(cls, base):
            return kind
    if cls is not object and all(base in _STATELESS_BASES or _is_plain_python(base) for base in cls.__mro__):
        return Kind.INSTANCE
    return Kind.VALUE if compares_by_value(cls) else Kind.OPAQUE


def are_constants(values: Iterable[Any]) -> bool:
    """Whether nothing in them can change. Pass a collection, since it is read twice."""
    return CONSTANTS.issuperset(map(type, values)) or all(map(is_constant, values))


def is_constant(value: Any) -> bool:
    cls = type(value)
    if cls is tuple or cls is frozenset:
        return are_constants(value)
    return cls in CONSTANTS or (issubclass(cls, (np.generic, np.dtype)) and not issubclass(cls, np.void))


class CodeOrigin:
    OWN = "own"
    """The package's code, which is not observed."""
    BOOKKEEPING = "bookkeeping"
    """Nothing that it reads, or that what it calls reads, can matter to a result."""
    STORAGE = "storage"
    """A named tuple's constructor, which reads nothing."""
    SUPPORT = "support"
    """Libraries that the package uses too. They are observed when the user's code calls them."""
    USER = "user"


NEVER_OBSERVED = (CodeOrigin.OWN, CodeOrigin.STORAGE)
_BOOKKEEPING = frozenset(
    {"_frozen_importlib", "_frozen_importlib_external", "importlib", "logging", "warnings", "_py_warnings"}
    | {"inspect", "linecache", "re", "traceback", "tqdm", "bdb", "pdb", "ipdb", "debugpy"}
    | {"IPython", "ipykernel", "loguru", "rich", "structlog"}
)
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
SUPPORT = sys.stdlib_module_names | {"ml_dtypes", "numpy", "opt_einsum", "optree"}


def code_origin(code: types.CodeType, namespace: dict[str, Any]) -> str:
    package = str(dict.get(namespace, "__name__")).partition(".")[0]
    if package == "tracejit" or code.co_filename.startswith(PACKAGE_FILES):
        return CodeOrigin.OWN
    if package.startswith("namedtuple_"):
        return CodeOrigin.STORAGE
    if package in _BOOKKEEPING:
        return CodeOrigin.BOOKKEEPING
    return CodeOrigin.SUPPORT if package in SUPPORT else CodeOrigin.USER


def is_installed(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of a library's module, or of code that was generated with no module."""
    name, path = str(dict.get(namespace, "__name__")), dict.get(namespace, "__file__")
    if not isinstance(path, str):
        return name not in sys.modules or name in sys.stdlib_module_names
    return "site-packages" in path or "dist-packages" in path or path.startswith(_STANDARD_LIBRARY)


def is_installed_namespace(value: Any) -> bool:
    """Whether it is the globals of a library's module, or the members of one of its classes."""
    if type(value) is not dict:
        return False
    if "__builtins__" in value:
        return is_installed(value)
    module = sys.modules.get(str(value.get("__module__")))
    return module is not None and is_installed(vars(module))
