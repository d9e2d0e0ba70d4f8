"""The user's source line, and exceptions that carry it."""

from __future__ import annotations

import linecache
import os
import re
import sys
from types import FrameType
from typing import NamedTuple, TypeVar

from tracejit.runtime.package import ROOT

PACKAGE_FILES = (ROOT, "<tracejit")
_ABSOLUTE_PATH = re.compile(r"""[\s"'#=]/[^\s/]+/""")

Error = TypeVar("Error", bound=Exception)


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
        """For what may be given to others, who should not learn the author's folders."""
        is_quoted = self.text and not _ABSOLUTE_PATH.search(self.text)
        return f"{self.brief}: {self.text}" if is_quoted else self.brief


class StoredSource(Source):
    """A line that an exported file names. A file here may have the same name, so its text is unknown."""

    @property
    def text(self) -> str:
        return ""


class DerivedSource(Source):
    """The line of an operation, for the equations that compute its derivative. It equals the plain one."""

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


def located(kind: type[Error], message: str, source: Source | None = None) -> Error:
    """An exception whose message ends with the user's line. Start the message with the operation."""
    source = source or user_source()
    error = kind(f"{message}\n  at {source.describe()}")
    error.source = source  # type: ignore[attr-defined]
    return error


class ArgumentName(str):
    """What a message calls a leaf of a function's arguments."""

    static_advice: str
    """How to make that leaf static under `jit`, as a sentence that starts in lower case."""


CANNOT_WRITE = (
    "cannot write a traced value to a NumPy array. Write a = tnp.asarray(a).at[i].set(x), or .add(x)"
)


def unmask(error: Exception) -> None:
    """Raise our error if NumPy hid it, as it does for `ndarray[i] = tracer`."""
    is_masking = type(error) is ValueError and isinstance(error.__cause__, ConcretizationTypeError)
    if is_masking and str(error).startswith("setting an array element with a sequence"):
        unmasked = TracerArrayConversionError(f"{CANNOT_WRITE}.\n{error.__cause__}")
        raise unmasked.with_traceback(error.__traceback__) from None


class ConcretizationTypeError(TypeError):
    """Python asked for the value of an array that has none while it is being traced."""


class TracerBoolConversionError(ConcretizationTypeError):
    """`if`, `while`, `and`, `or` or `not` met an array that has no value while it is being traced."""


class TracerArrayConversionError(ConcretizationTypeError):
    """NumPy asked for the contents of a traced array."""


class NonConcreteBooleanIndexError(IndexError):
    """A traced boolean mask was used as an index, so the result's shape is not known."""


class UnexpectedTracerError(RuntimeError):
    """A traced array was used after the function that made it had returned."""


class CompilerError(AssertionError):
    """A check caught tracejit itself making a malformed Program or a wrong result."""


class StaleTraceError(RuntimeError):
    """`debug_mode` found that a jitted function no longer traces to the code that it has cached."""
