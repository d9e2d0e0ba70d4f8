"""The modules of `jax`: each shows the public names of its namesake in tracejit, under JAX's rules."""

from __future__ import annotations

import importlib
import importlib.abc
import inspect
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import tracejit
from tracejit.compat import (  # noqa: F401 (each of these provides names)
    devices,
    example_libraries,
    exporting,
    interpreters,
    keys,
    operations,
    solvers,
    spellings,
)
from tracejit.compat.experimental import names as _experimental  # noqa: F401
from tracejit.compat.narrowing import function_rules
from tracejit.compat.placeholders import placeholder, reason_for
from tracejit.compat.registry import is_provided, provided_names
from tracejit.compat.support import names as _support  # noqa: F401
from tracejit.compat.support import packaging
from tracejit.compat.trees import functions  # noqa: F401
from tracejit.trace.boundary import public, public_names, unwrap

_ARRAY_MODULES = (
    "jax.dlpack",
    "jax.flatten_util",
    "jax.image",
    "jax.lax",
    "jax.nn",
    "jax.numpy",
    "jax.ops",
    "jax.random",
    "jax.scipy",
)
"""The modules whose functions make arrays. Transforms follow the `narrow_inputs` setting by themselves."""
_NOT_NARROWED = frozenset(
    {
        "array_repr",
        "array_str",
        "can_cast",
        "finfo",
        "frombuffer",
        "fromfile",
        "iinfo",
        "is_supported_dtype",
        "isdtype",
        "result_type",
        "save",
        "savez",
    }
)
"""Functions of those modules that must see a 64-bit dtype or NumPy array as it is."""


def _namesake(name: str) -> ModuleType | None:
    """The namesake in tracejit of a module of `jax`, or None."""
    if name == "jax":
        return tracejit
    parent, _, last = name.rpartition(".")
    holder = _namesake(parent)
    if holder is None or name in ("jax.compat", "jax.extend") or last not in public_names(vars(holder)):
        return None
    return getattr(holder, last) if inspect.ismodule(getattr(holder, last)) else None


def _exists(name: str) -> bool:
    return is_provided(name) or _namesake(name) is not None


def _missing_message(name: str) -> str:
    return (
        f"{name} is not available: in this process `jax` is tracejit {tracejit.__version__}, "
        "which does not have that name. If JAX has it, run the program without tracejit."
    )


class JaxModule(ModuleType):
    """A module of `jax`. Its submodules are imported when they are first named."""

    def __getattr__(self, name: str) -> Any:
        if _exists(f"{self.__name__}.{name}"):
            return importlib.import_module(f"{self.__name__}.{name}")
        if reason := reason_for(f"{self.__name__}.{name}"):
            return placeholder(f"{self.__name__}.{name}", reason)
        raise AttributeError(_missing_message(f"{self.__name__}.{name}"), name=name, obj=self)


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers every import of `jax` and of what is below it."""

    def __init__(self) -> None:
        self._functions: dict[Any, Any] = {}

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname.partition(".")[0] != "jax":
            return None
        if not _exists(fullname) and not reason_for(fullname):
            # Without `name=`, so that `from jax import x` shows this message instead of Python's own.
            raise ModuleNotFoundError(_missing_message(fullname))
        return ModuleSpec(fullname, self, origin="tracejit", is_package=True)

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        return packaging.distributions("jax") if getattr(context, "name", None) == "jax" else iter(())

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return JaxModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        name, source = module.__name__, _namesake(module.__name__)
        members = {} if source is None else {key: getattr(source, key) for key in public_names(vars(source))}
        members = {key: value for key, value in members.items() if not inspect.ismodule(value)}
        members |= provided_names(name)
        if name.startswith(_ARRAY_MODULES):
            members = {
                key: x if key in _NOT_NARROWED else self._adapted(name, key, x) for key, x in members.items()
            }
        vars(module).update(members, __all__=[key for key in members if not key.startswith("_")])
        module.__doc__ = f"{name}, as tracejit provides it."

    def _adapted(self, module: str, key: str, value: Any) -> Any:
        if not inspect.isroutine(value):
            return value
        if value not in self._functions:  # so that two names of one function stay one
            made = self._functions[value] = public(unwrap(value), function_rules)
            made.__module__, made.__qualname__ = module, key  # where pickle finds it
        return self._functions[value]
