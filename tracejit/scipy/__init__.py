"""SciPy's functions on `Array`."""

from tracejit.scipy import linalg, ndimage, sparse, special, stats

__all__ = ["linalg", "ndimage", "sparse", "special", "stats"]
