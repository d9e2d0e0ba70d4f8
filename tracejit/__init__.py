"""A tracing JIT for Python: `jit`, `grad` and `vmap` on fused, vectorized, threaded native code."""

from tracejit import debug, dtypes, errors, flatten_util, lax, nn, numpy, ops, random, scipy, tree, tree_util
from tracejit.api.autodiff import grad, jvp, linear_transpose, linearize, value_and_grad, vjp
from tracejit.api.callbacks import effects_barrier, io_callback, numpy_function, pure_callback
from tracejit.api.checkpoint import checkpoint, remat
from tracejit.api.compilation import clear_caches
from tracejit.api.compilation import run_compiled as _run_compiled
from tracejit.api.custom import custom_jvp, custom_vjp
from tracejit.api.differences import check_grads
from tracejit.api.explain import explain
from tracejit.api.inspection import ShapeDtypeStruct, eval_shape, make_ir, typeof
from tracejit.api.jacobians import hessian, jacfwd, jacobian, jacrev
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
    "check_grads",
    "checkpoint",
    "clear_caches",
    "config",
    "custom_jvp",
    "custom_vjp",
    "debug",
    "disable_jit",
    "dtypes",
    "effects_barrier",
    "errors",
    "eval_shape",
    "explain",
    "flatten_util",
    "grad",
    "hessian",
    "io_callback",
    "is_tracer",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "lax",
    "linear_transpose",
    "linearize",
    "make_ir",
    "nn",
    "numpy",
    "numpy_function",
    "ops",
    "pure_callback",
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
