"""Minimizing a smooth function of a vector."""

from tracejit.scipy.optimize.bfgs import OptimizeResults, minimize
from tracejit.trace.boundary import publish as _publish

__all__ = ["OptimizeResults", "minimize"]

_publish(globals())
