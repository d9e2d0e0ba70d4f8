"""The exceptions and warnings of tracejit's own."""

from tracejit.runtime.ranks import RankMismatchError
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
    "RankMismatchError",
    "StaleTraceError",
    "TracerArrayConversionError",
    "TracerBoolConversionError",
    "UnexpectedTracerError",
]
