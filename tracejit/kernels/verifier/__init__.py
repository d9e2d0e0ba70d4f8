"""Checks of what fusion, `normalize` and the buffer plan make. They run under `check_ir` and `debug_mode`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.kernels.verifier.structure import MalformedError
from tracejit.runtime.settings import config
from tracejit.trace.errors import CompilerError, located


def verify(maker: str, check: Callable[..., None], *made: Any) -> None:
    """Run a check on what a pass has made, if the settings ask for that."""
    if config.check_ir or config.debug_mode:
        try:
            check(*made)
        except MalformedError as error:
            source = next(iter(getattr(error.culprit, "sources", ())), None)
            message = f"the pass {maker} made malformed kernel IR: {error.problem}, in\n{error.culprit.text}"
            raise located(CompilerError, message, source) from None
