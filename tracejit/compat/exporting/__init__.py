"""`jax.export`, on tracejit's own files."""

from __future__ import annotations

from typing import Any

from tracejit.compat.registry import provider, public_members


@provider("jax.export")
def _names() -> dict[str, Any]:
    from tracejit import export
    from tracejit.compat.exporting import exported  # only here, since it loads `tracejit.export`

    shared = "SymbolicScope", "is_symbolic_dim", "symbolic_args_specs", "symbolic_shape"
    return public_members(exported) | {name: getattr(export, name) for name in shared}
