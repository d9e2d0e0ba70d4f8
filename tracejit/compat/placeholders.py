"""JAX's modules that have no meaning here. Libraries import them at their top, so they can be imported.

Every name in one is a class, which can be subclassed, tested with `isinstance` and put in annotations.
Calling it raises NotImplementedError. `provide` can give such a module real names too.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable
from typing import Any

from tracejit.compat.registry import provide
from tracejit.trace.errors import located

_reasons: dict[str, str] = {}


def unavailable(*modules: str, reason: str) -> None:
    """Make these modules, and all below them, placeholders. `reason` is a sentence for the error."""
    provide(*modules)
    _reasons.update(dict.fromkeys(modules, reason))


def reason_for(name: str) -> str | None:
    """Why this is a placeholder, or None if it is not one."""
    if name.rpartition(".")[2].startswith("__"):  # tools probe for these
        return None
    while name and name not in _reasons:
        name = name.rpartition(".")[0]
    return _reasons.get(name)


class _Placeholder(abc.ABCMeta):
    """The class of placeholders and of their subclasses, which are ordinary classes."""

    __instancecheck__ = type.__instancecheck__  # libraries test every leaf, and ABCMeta's test is slow

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if "_stands_for" not in vars(cls):
            return super().__call__(*args, **kwargs)
        name, reason = vars(cls)["_stands_for"]
        raise located(NotImplementedError, f"{name} cannot run: in this process `jax` is tracejit. {reason}")

    def __getattr__(cls, attribute: str) -> Any:
        if "_stands_for" not in vars(cls) or attribute.startswith("__") or attribute == "_is_protocol":
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {attribute!r}")
        name, reason = vars(cls)["_stands_for"]
        return placeholder(f"{name}.{attribute}", reason)


class _Base:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """A library may make an instance of its subclass as it is imported."""

    def __class_getitem__(cls, item: Any) -> Any:
        return getattr(super(), "__class_getitem__", lambda _: cls)(item)


@functools.cache
def placeholder(name: str, reason: str) -> Any:
    """A stand-in for the function or class with this full name."""
    module, _, last = name.rpartition(".")
    members = {"_stands_for": (name, reason), "__module__": module, "__doc__": reason}
    return _Placeholder(last, (_Base,), members)


def declaration(name: str) -> Callable[..., Any]:
    """A stand-in for a decorator or a registration, which libraries call as they are imported.

    What it gives is a placeholder.
    """
    return lambda *args, **kwargs: placeholder(name, reason_for(name))
