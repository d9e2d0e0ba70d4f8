"""The exceptions and warnings of tracejit's own."""

from tracejit.trace.errors import (
    CompilerError,
    ConcretizationTypeError,
    NonConcreteBooleanIndexError,
    StaleTraceError,
    TracerArrayConversionError,
    TracerBoolConversionError,
    UnexpectedTracerError,
)
from tracejit.trace.warnings import PerformanceWarning

__all__ = [
    "CompilerError",
    "ConcretizationTypeError",
    "NonConcreteBooleanIndexError",
    "PerformanceWarning",
    "StaleTraceError",
    "TracerArrayConversionError",
    "TracerBoolConversionError",
    "UnexpectedTracerError",
]
