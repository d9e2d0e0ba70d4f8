"""The exceptions and warnings of tracejit's own."""

from tracejit.runtime.mpi.ranks import RankMismatchError
from tracejit.trace.errors import (
    CompilerError,
    ConcretizationTypeError,
    NonConcreteBooleanIndexError,
    StaleTraceError,
    TracerArrayConversionError,
    TracerBoolConversionError,
    UnexpectedTracerError,
)
from tracejit.trace.errors.warnings import PerformanceWarning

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
