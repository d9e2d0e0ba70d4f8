"""A tracing JIT for Python: `jit`, `grad` and `vmap` on fused, vectorized, threaded native code."""

from typing import Any as _Any

from tracejit import (
    ad_checkpoint,
    checkpoint_policies,
    compat,
    custom_batching,
    custom_derivatives,
    debug,
    dlpack,
    dtypes,
    errors,
    extend,
    flatten_util,
    image,
    lax,
    nn,
    numpy,
    ops,
    optim,
    random,
    ref,
    scipy,
    sharding,
    test_util,
    tree,
    tree_util,
)
from tracejit import stability as _stability  # noqa: F401 (it registers its rules)
from tracejit.api.autodiff.checkpoint import checkpoint, remat
from tracejit.api.autodiff.closures import closure_convert, custom_gradient
from tracejit.api.autodiff.custom import custom_jvp, custom_vjp
from tracejit.api.autodiff.derivatives import jvp, linear_transpose, linearize, vjp
from tracejit.api.autodiff.differences import check_grads
from tracejit.api.autodiff.gradients import grad, value_and_grad
from tracejit.api.autodiff.jacobians import hessian, jacfwd, jacobian, jacrev
from tracejit.api.callbacks.functions import effects_barrier, io_callback, numpy_function, pure_callback
from tracejit.api.debugging import debug_infs, debug_mode, debug_nans, log_compiles, strict_mode
from tracejit.api.devices import (
    block_until_ready,
    copy_to_host_async,
    default_backend,
    default_device,
    default_matmul_precision,
    device_count,
    device_get,
    device_put,
    devices,
    local_devices,
    process_indices,
)
from tracejit.api.inspection import ShapeDtypeStruct, make_ir, typeof
from tracejit.api.inspection.explain import explain
from tracejit.api.inspection.shapes import eval_shape
from tracejit.api.jit.decorator import disable_jit, jit
from tracejit.api.scopes import named_call, named_scope
from tracejit.api.shared import Shared, shared
from tracejit.api.vmap import vmap
from tracejit.execution import eager_kernels as _eager_kernels  # noqa: F401 (it sets the hooks)
from tracejit.execution.dispatch import clear_caches
from tracejit.execution.warm_up import warm_up_if_interactive as _warm_up_if_interactive
from tracejit.numpy import methods as _methods  # noqa: F401 (it gives Array its operators)
from tracejit.numpy.indexing.index_parsing import ds
from tracejit.ref import Ref, empty_ref, free_ref, freeze, new_ref
from tracejit.runtime.devices import Device
from tracejit.runtime.mpi.ranks import process_count, process_index
from tracejit.runtime.package import VERSION as _VERSION
from tracejit.runtime.settings import config
from tracejit.sharding.mapping import shard_map
from tracejit.sharding.parts import (
    make_array_from_callback,
    make_array_from_process_local_data,
    make_array_from_single_device_arrays,
)
from tracejit.sharding.pmap import pmap
from tracejit.sharding.specs import NamedSharding, make_mesh, set_mesh
from tracejit.sharding.specs import PartitionSpec as P
from tracejit.steps import run_steps
from tracejit.trace.array import Array
from tracejit.trace.boundary import publish as _publish
from tracejit.trace.tracing.tracer import ensure_compile_time_eval, is_tracer

__version__ = _VERSION

__all__ = [
    "Array",
    "Device",
    "NamedSharding",
    "P",
    "Ref",
    "ShapeDtypeStruct",
    "Shared",
    "ad_checkpoint",
    "block_until_ready",
    "check_grads",
    "checkpoint",
    "checkpoint_policies",
    "clear_caches",
    "closure_convert",
    "compat",
    "config",
    "copy_to_host_async",
    "custom_batching",
    "custom_derivatives",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "debug",
    "debug_infs",
    "debug_mode",
    "debug_nans",
    "default_backend",
    "default_device",
    "default_matmul_precision",
    "device_count",
    "device_get",
    "device_put",
    "devices",
    "disable_jit",
    "dlpack",
    "ds",
    "dtypes",
    "effects_barrier",
    "empty_ref",
    "ensure_compile_time_eval",
    "errors",
    "eval_shape",
    "explain",
    "extend",
    "flatten_util",
    "free_ref",
    "freeze",
    "grad",
    "hessian",
    "image",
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
    "local_devices",
    "log_compiles",
    "make_array_from_callback",
    "make_array_from_process_local_data",
    "make_array_from_single_device_arrays",
    "make_ir",
    "make_mesh",
    "named_call",
    "named_scope",
    "new_ref",
    "nn",
    "numpy",
    "numpy_function",
    "ops",
    "optim",
    "pmap",
    "process_count",
    "process_index",
    "process_indices",
    "pure_callback",
    "random",
    "ref",
    "remat",
    "run_steps",
    "scipy",
    "set_mesh",
    "shard_map",
    "sharding",
    "shared",
    "strict_mode",
    "test_util",
    "tree",
    "tree_util",
    "typeof",
    "value_and_grad",
    "vjp",
    "vmap",
]

_publish(globals())
_warm_up_if_interactive()


def load_ipython_extension(ipython: _Any) -> None:
    """`%load_ext tracejit` is `compat.install()`."""
    compat.install()


def __getattr__(name: str) -> _Any:
    """The modules that are loaded when they are first named."""
    if name == "experimental":
        import tracejit.experimental
    elif name == "export":
        import tracejit.export
    elif name == "sparse":
        import tracejit.sparse
    elif name == "typing":
        import tracejit.typing
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(tracejit, name)
