"""`jax.experimental.array_serialization`, which libraries import at their top. Nothing in it can be used."""

from __future__ import annotations

from typing import Any, NoReturn

from tracejit.compat.registry import provide
from tracejit.trace.errors import located


def _refuse(name: str) -> NoReturn:
    problem = "in this process `jax` is tracejit, which does not have it. Save checkpoints with Orbax."
    raise located(NotImplementedError, f"array_serialization.{name}: {problem}")


class GlobalAsyncCheckpointManagerBase:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse(type(self).__name__)


class GlobalAsyncCheckpointManager(GlobalAsyncCheckpointManagerBase):
    pass


provide(
    "jax.experimental.array_serialization.serialization",
    GlobalAsyncCheckpointManager=GlobalAsyncCheckpointManager,
    GlobalAsyncCheckpointManagerBase=GlobalAsyncCheckpointManagerBase,
    get_tensorstore_spec=lambda *args, **kwargs: _refuse("get_tensorstore_spec"),
)
