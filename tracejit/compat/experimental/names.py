"""The larger modules of `jax.experimental`, each loaded when it is first imported."""

from __future__ import annotations

from typing import Any

from tracejit.compat.registry import provider, public_members


@provider("jax.experimental.checkify", "jax._src.checkify")
def _checkify() -> dict[str, Any]:
    from tracejit.compat.experimental import checkify

    return public_members(checkify)
