"""SciPy's functions on `Array`."""

from tracejit.numpy.namespace import counterparts as _counterparts
from tracejit.scipy import linalg, ndimage, signal, sparse, special, stats

__all__ = ["linalg", "ndimage", "signal", "sparse", "special", "stats"]

_counterparts["scipy.special"] = special
