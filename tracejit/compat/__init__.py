"""Running code that was written for JAX: `install()` makes `import jax` give tracejit."""

from __future__ import annotations

import sys

from tracejit.trace.boundary import array_rules, publish
from tracejit.trace.pytrees import registry as containers

__all__ = ["install"]


def install() -> None:
    """Make `import jax` give tracejit for the rest of this process, whether or not JAX is installed.

    JAX's rules then hold for all arrays: 64-bit values narrow to 32 bits unless `jax_enable_x64` is
    set, reads out of bounds clamp, and updates out of bounds are dropped. The workers of `multiprocessing`
    inherit all that. Call it before anything imports JAX. A second call does nothing.
    """
    from tracejit.api import tracing
    from tracejit.api.callbacks import functions as callbacks  # only here, to keep `import tracejit` quick
    from tracejit.compat import methods, modules, options
    from tracejit.compat.devices.backends import name_in_jax
    from tracejit.compat.support import children, packaging, trace_checks
    from tracejit.compat.support.callbacks import JaxConvention
    from tracejit.control_flow import promotion
    from tracejit.execution.dispatch import clear_caches
    from tracejit.runtime import devices

    if any(isinstance(finder, modules.Finder) for finder in sys.meta_path):
        return
    if sys.modules.get("jax") is not None:
        raise RuntimeError(
            "compat.install: JAX itself is already imported, and its arrays do not mix with tracejit's. "
            "Call install() before the first `import jax`, or run `python -m tracejit script.py`."
        )
    options.adopt_rules()
    containers.adopt_jax_rules()
    callbacks.convention = JaxConvention()
    tracing.checks.append(trace_checks.check_trace)
    promotion.retraces_for_weakness = False
    methods.leave_data_to_numpy()
    devices.printed_names = name_in_jax
    array_rules.intercept = methods.call_method
    clear_caches()  # some derivatives differ from here on
    sys.meta_path.insert(0, modules.Finder())
    sys.meta_path.append(packaging.JaxlibFinder())
    children.pass_on_to_workers()


publish(globals())
