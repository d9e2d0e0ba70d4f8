"""The samplers that `stats` and `spatial` call. `random` imports this package, so it registers them here."""

from collections.abc import Callable

from tracejit.trace.array import Array

samplers: dict[str, Callable[..., Array]] = {}
