"""Saving a compiled function: as one file that Python loads, or as an object file for a C program."""

from tracejit.export.c.library import save_c
from tracejit.export.errors import (
    DamagedFileError,
    ForeignFileError,
    LoadError,
    NewerFileError,
    TruncatedFileError,
)
from tracejit.export.loading import Exported, load
from tracejit.export.saving import save
from tracejit.trace.boundary import publish as _publish

__all__ = [
    "DamagedFileError",
    "Exported",
    "ForeignFileError",
    "LoadError",
    "NewerFileError",
    "TruncatedFileError",
    "load",
    "save",
    "save_c",
]

_publish(globals())
