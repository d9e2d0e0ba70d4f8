"""The package's warnings. Each points at the user's line, and `strict_mode` raises it instead."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable

from tracejit.runtime.settings import config
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import PACKAGE_FILES


class PerformanceWarning(UserWarning):
    """The program is right, but much slower than it need be."""


class _Hook:
    call: Callable[[], None] = staticmethod(lambda: None)


before_warning = _Hook()
"""A tape would not repeat a warning, so recording one ends here."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """End the message with what to write instead."""
    before_warning.call()
    if config.strict_mode:
        raise located(category, message)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FILES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
