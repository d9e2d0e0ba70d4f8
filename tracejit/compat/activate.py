"""Importing this module calls `compat.install()`, for tools that can only import: `pytest -p`, say."""

from tracejit import compat

compat.install()
