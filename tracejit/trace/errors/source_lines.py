"""The user's source lines, for messages and profiles. No result depends on one."""

from __future__ import annotations

import linecache
import os
import re
import sys
from types import FrameType
from typing import NamedTuple

from tracejit.runtime.package import ROOT

PACKAGE_FILES = (ROOT, "<tracejit")
"""How the file names of the package's code start, generated code included."""
_ABSOLUTE_PATH = re.compile(r"""[\s"'#=]/[^\s/]+/""")


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"Cell {cell}, line {self.line}" if (cell := self.cell) else f"{self.file}:{self.line}"

    def __repr__(self) -> str:
        return f"Source({self.brief})"

    @property
    def cell(self) -> str | None:
        """IPython's name for the cell that holds the line, such as "In[3]". Its file is a temporary one."""
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        naming = getattr(getattr(shell, "compile", None), "format_code_name", None)
        label = naming and naming(self.file)
        return label[1] if label else None

    @property
    def name(self) -> str:
        """The cell, or the file without its folders."""
        return self.cell or os.path.basename(self.file)

    @property
    def brief(self) -> str:
        return f"{self.name}:{self.line}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def describe(self) -> str:
        return f"{self}: {self.text}" if self.text else str(self)

    def describe_publicly(self) -> str:
        """Like `describe`, with no absolute path: for exported files, which go to other people."""
        is_quoted = self.text and not _ABSOLUTE_PATH.search(self.text)
        return f"{self.brief}: {self.text}" if is_quoted else self.brief


class StoredSource(Source):
    """A line that an exported file names. A file here may have the same name, so its text is unknown."""

    @property
    def text(self) -> str:
        return ""


class DerivedSource(Source):
    """The line of an operation, on an equation of its derivative. It compares equal to a plain Source."""

    derivative_of: str


def derived(source: Source, operation: str) -> Source:
    if isinstance(source, DerivedSource):
        return source
    made = DerivedSource(*source)
    made.derivative_of = operation
    return made


UNKNOWN_SOURCE = Source("<unknown>", 0)


def is_users(source: Source) -> bool:
    return not source.file.startswith(PACKAGE_FILES)


def user_source(skip: int = 0) -> Source:
    """The innermost line on the stack that is not in this package. `skip` callers are known to be in it."""
    frame: FrameType | None = sys._getframe(1 + skip)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(PACKAGE_FILES):
            return Source(file, frame.f_lineno)
        frame = frame.f_back
    return UNKNOWN_SOURCE
