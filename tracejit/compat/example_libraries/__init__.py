"""Adapters for `jax.example_libraries`, each loaded when it is first imported."""

from __future__ import annotations

from typing import Any

from tracejit.compat.registry import provider, public_members


@provider("jax.example_libraries.optimizers")
def _optimizers() -> dict[str, Any]:
    from tracejit.compat.example_libraries import optimizers

    return public_members(optimizers)


@provider("jax.example_libraries.stax")
def _stax() -> dict[str, Any]:
    from tracejit.compat.example_libraries import stax

    return public_members(stax)
