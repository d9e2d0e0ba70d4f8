"""The larger modules of `jax.experimental`, each loaded when it is first imported."""

from __future__ import annotations

from typing import Any

from tracejit.compat.registry import provider, public_members


@provider("jax.experimental.checkify", "jax._src.checkify")
def _checkify() -> dict[str, Any]:
    from tracejit.experimental import checkify

    return public_members(checkify)


@provider("jax.experimental.sparse")
def _sparse() -> dict[str, Any]:
    from tracejit.compat.experimental.sparse import functions

    return {name: x for name, x in public_members(functions).items() if name != "spsolve"}


@provider("jax.experimental.sparse.linalg")
def _sparse_linalg() -> dict[str, Any]:
    from tracejit.compat.experimental.sparse import functions

    return {"spsolve": functions.spsolve}


@provider("jax.experimental.ode")
def _ode() -> dict[str, Any]:
    from tracejit.experimental import ode

    return public_members(ode)
