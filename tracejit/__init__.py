"""A tracing JIT for Python: `jit`, `grad` and `vmap` on fused, vectorized, threaded native code."""

from tracejit import dtypes, errors, lax, nn, numpy, ops, scipy
from tracejit.numpy.methods import install_methods as _install_methods
from tracejit.runtime.settings import config
from tracejit.trace.array import Array
from tracejit.trace.tracer import is_tracer

__version__ = "0.1.0"

_install_methods()

__all__ = ["Array", "config", "dtypes", "errors", "is_tracer", "lax", "nn", "numpy", "ops", "scipy"]
