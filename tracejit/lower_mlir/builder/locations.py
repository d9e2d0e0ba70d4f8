"""The user's source lines, as MLIR locations.

A function is written with numbered placeholders, so that kernels from different lines have equal text and
compile once. The module turns each placeholder into an alias, defined as the lines of all those kernels.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from tracejit.trace.errors import Source

_PLACEHOLDER = " loc(#"


def placeholder(number: int) -> str:
    return f"{_PLACEHOLDER}{number})"


def _location(source: Source) -> str:
    """Folders are private. Punctuation is escaped, since `@` would be taken for the start of a symbol."""
    name = re.sub(rb"[^\w .<>\[\]-]", lambda found: b"\\%02X" % found[0][0], os.fsencode(source.name))
    return f'"{name.decode()}":{source.line or 0}:0'


class Locations:
    """The source lines behind the placeholders of a module's functions."""

    def __init__(self) -> None:
        self._sources: dict[str, list[dict[Source, None]]] = {}

    def add(self, function: str, placeholders: Sequence[Iterable[Source]]) -> None:
        """Record one more use of a function, with the lines of each of its placeholders."""
        recorded = self._sources.setdefault(function, [{} for _ in placeholders])
        for known, sources in zip(recorded, placeholders):
            known.update(dict.fromkeys(sources))

    def resolve(self, function: str, text: str) -> str:
        """The function's text with aliases in place of its placeholders."""
        return text.replace(_PLACEHOLDER, f"{_PLACEHOLDER}{function}_")

    def aliases(self, functions: Iterable[str]) -> list[str]:
        """The definitions that these functions need, which go at the top of their module."""
        return [
            f"#{function}_{number} = loc(fused[{', '.join(map(_location, sources))}])"
            for function in functions
            for number, sources in enumerate(self._sources[function])
        ]


def lines_named_by(diagnostic: str, module: str) -> list[str]:
    """The user's lines in a diagnostic about a module, each as "file:line".

    The verifier and the passes give an operation's location. The parser gives a line of the module's text.
    """
    rows = module.splitlines()
    parsed = [rows[int(n) - 1] for n in re.findall(r'"-":(\d+):', diagnostic) if int(n) <= len(rows)]
    aliases = tuple(f"{alias} =" for row in parsed for alias in re.findall(r"loc\((#\w+)\)", row))
    text = " ".join([diagnostic, *(row for row in rows if row.startswith(aliases))])
    return list(dict.fromkeys(f"{file}:{line}" for file, line in re.findall(r'"([^"]*)":(\d+):0\b', text)))
