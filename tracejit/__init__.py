"""A tracing JIT for Python: `jit`, `grad` and `vmap` on fused, vectorized, threaded native code."""

from tracejit import dtypes, errors, flatten_util, lax, nn, numpy, ops, random, scipy, tree, tree_util
from tracejit.api.autodiff import grad, jvp, linear_transpose, linearize, value_and_grad, vjp
from tracejit.api.checkpoint import checkpoint, remat
from tracejit.api.compilation import clear_caches
from tracejit.api.compilation import run_compiled as _run_compiled
from tracejit.api.custom import custom_jvp, custom_vjp
from tracejit.api.explain import explain
from tracejit.api.inspection import ShapeDtypeStruct, eval_shape, make_ir, typeof
from tracejit.api.jit import block_until_ready, disable_jit, jit
from tracejit.api.vmap import vmap
from tracejit.numpy.methods import install_methods as _install_methods
from tracejit.primitives.calls import install_dispatcher as _install_dispatcher
from tracejit.runtime.settings import config
from tracejit.trace.array import Array
from tracejit.trace.tracer import is_tracer

__version__ = "0.1.0"

_install_methods()
_install_dispatcher(_run_compiled)

__all__ = [
    "Array",
    "ShapeDtypeStruct",
    "block_until_ready",
    "checkpoint",
    "clear_caches",
    "config",
    "custom_jvp",
    "custom_vjp",
    "disable_jit",
    "dtypes",
    "errors",
    "eval_shape",
    "explain",
    "flatten_util",
    "grad",
    "is_tracer",
    "jit",
    "jvp",
    "lax",
    "linear_transpose",
    "linearize",
    "make_ir",
    "nn",
    "numpy",
    "ops",
    "random",
    "remat",
    "scipy",
    "tree",
    "tree_util",
    "typeof",
    "value_and_grad",
    "vjp",
    "vmap",
]
