"""The package's exceptions, whose messages end with the user's source line."""

from __future__ import annotations

from typing import TypeVar

from tracejit.trace.errors.source_lines import Source, user_source

Error = TypeVar("Error", bound=Exception)


def located(kind: type[Error], message: str, source: Source | None = None) -> Error:
    """An exception whose message ends with the user's line. Start the message with the operation."""
    source = source or user_source()
    error = kind(f"{message}\n  at {source.describe()}")
    error.source = source  # type: ignore[attr-defined]
    return error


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


class CustomDerivativeError(TypeError):
    """A function with a custom derivative depends on a differentiated value that its rule does not cover."""


class CompilerError(AssertionError):
    """A check caught tracejit itself making a malformed Program or a wrong result."""


class StaleTraceError(RuntimeError):
    """`debug_mode` found that a jitted function no longer traces to the code that it has cached."""
