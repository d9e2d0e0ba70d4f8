"""Short tracebacks: an error that reaches the user shows only the user's frames."""

from __future__ import annotations

from types import TracebackType

from tracejit.runtime.settings import config
from tracejit.trace.errors.source_lines import PACKAGE_FILES, Source

excluded: list[str] = []
"""Files and folders of libraries that asked for their frames to be left out too."""


def _is_ours(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_filename.startswith(PACKAGE_FILES)


def shorten(error: BaseException) -> None:
    """Take the package's frames out of a traceback. Follow it with a bare `raise`, which adds none.

    They stay if the package raised the error without `located`, since that is a bug to report.
    """
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    is_located = isinstance(getattr(error, "source", None), Source)
    if config.full_tracebacks or (not is_located and len(entries) > 1 and _is_ours(entries[-1])):
        return
    kept = None
    for entry in reversed(entries):
        is_excluded = entry is not entries[-1] and entry.tb_frame.f_code.co_filename.startswith(
            tuple(excluded)
        )
        if not _is_ours(entry) and not is_excluded:
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept
