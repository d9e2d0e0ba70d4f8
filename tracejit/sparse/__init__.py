"""Sparse matrices that work under `jit`, `grad` and `vmap`."""

import sys as _sys

from tracejit.sparse.formats import COO, CSR, structured_dot
from tracejit.trace.boundary import open_entrances as _open_entrances

__all__ = ["COO", "CSR", "structured_dot"]

_open_entrances(_sys.modules[__name__], [COO.__base__])
