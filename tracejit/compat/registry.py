"""What each module of `jax` has beyond its namesake in tracejit, or in place of it."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

Provider = Callable[[], dict[str, Any]]

_providers: dict[str, list[Provider]] = {}


def provider(*modules: str) -> Callable[[Provider], Provider]:
    """Decorate a function that gives names to these modules. It runs when one of them is imported."""

    def register(function: Provider) -> Provider:
        for module in modules:
            _providers.setdefault(module, []).append(function)
            while module := module.rpartition(".")[0]:
                _providers.setdefault(module, [])
        return function

    return register


def provide(*modules: str, **names: Any) -> None:
    """Give names to these modules."""
    provider(*modules)(lambda: names)


def public_members(module: ModuleType) -> dict[str, Any]:
    """What a module's `__all__` names."""
    return {name: getattr(module, name) for name in module.__all__}


def is_provided(module: str) -> bool:
    return module in _providers


def provided_names(module: str) -> dict[str, Any]:
    return {name: value for function in _providers.get(module, ()) for name, value in function().items()}
