"""SciPy's functions on `Array`."""

from tracejit.scipy import special

__all__ = ["special"]
