"""SciPy's functions on `Array`."""

from tracejit.scipy import linalg, ndimage, signal, sparse, special, stats

__all__ = ["linalg", "ndimage", "signal", "sparse", "special", "stats"]
