"""The samplers that `stats` calls. `random` imports this package, so it registers them here."""

from collections.abc import Callable

from tracejit.trace.array import Array

samplers: dict[str, Callable[..., Array]] = {}
