"""JAX's spelling of `tracejit.export.export`, with what its `Exported` has beyond ours."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tracejit.api.arguments import Function
from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.api.jit.jitted import jitted_functions
from tracejit.compat.interpreters.avals import ShapedArray
from tracejit.compat.staging import Wrapped
from tracejit.compat.trees.treedef import PyTreeDef
from tracejit.export import portable, register_namedtuple_serialization, register_pytree_node_serialization
from tracejit.export.traced import ANY_PLATFORM, TracedFunction, platform_of, tracer_of
from tracejit.runtime.devices import current_device
from tracejit.trace.boundary import public, publish
from tracejit.trace.errors import located

__all__ = [
    "DisabledSafetyCheck",
    "Exported",
    "default_export_platform",
    "deserialize",
    "export",
    "register_namedtuple_serialization",
    "register_pytree_node_serialization",
]

_CUSTOM_CALL = "custom_call:"


@dataclasses.dataclass(frozen=True, repr=False)
class DisabledSafetyCheck:
    """A check that an exported function leaves out."""

    _impl: str

    @classmethod
    def platform(cls) -> DisabledSafetyCheck:
        """Let it be called on a platform that it was not exported for."""
        return cls(ANY_PLATFORM)

    @classmethod
    def custom_call(cls, target_name: str) -> DisabledSafetyCheck:
        """This is only remembered, since tracejit has none of XLA's custom calls."""
        return cls(_CUSTOM_CALL + target_name)

    def is_custom_call(self) -> str | None:
        """The target that `custom_call` was given, or None."""
        return self._impl.removeprefix(_CUSTOM_CALL) if self._impl.startswith(_CUSTOM_CALL) else None

    def __repr__(self) -> str:
        return self._impl


def _avals(types: Sequence[ShapeDtypeStruct]) -> tuple[ShapedArray, ...]:
    return tuple(ShapedArray(x.shape, x.dtype, x.weakness) for x in types)


class Exported(portable.ExportedProgram):
    """A function that was traced for arguments of given types. It holds tracejit's IR, and no StableHLO."""

    nr_devices = 1
    ordered_effects = unordered_effects = ()
    uses_global_constants = False

    @property
    def in_tree(self) -> PyTreeDef:  # type: ignore[override]
        return PyTreeDef(self._traced.in_tree)

    @property
    def out_tree(self) -> PyTreeDef:  # type: ignore[override]
        return PyTreeDef(self._traced.out_tree)

    @property
    def in_avals(self) -> tuple[ShapedArray, ...]:
        return _avals(self._traced.in_avals)

    @property
    def out_avals(self) -> tuple[ShapedArray, ...]:
        return _avals(self._traced.out_avals)

    @property
    def disabled_safety_checks(self) -> tuple[DisabledSafetyCheck, ...]:
        return tuple(map(DisabledSafetyCheck, self._traced.disabled_checks))

    @property
    def in_shardings_hlo(self) -> tuple[None, ...]:
        return (None,) * len(self._traced.in_avals)

    @property
    def out_shardings_hlo(self) -> tuple[None, ...]:
        return (None,) * len(self._traced.out_avals)

    def in_shardings_jax(self, mesh: Any) -> tuple[None, ...]:
        """None for each argument, since the function runs on one device."""
        return self.in_shardings_hlo

    def out_shardings_jax(self, mesh: Any) -> tuple[None, ...]:
        """None for each result."""
        return self.out_shardings_hlo

    def mlir_module(self, serialized: bool = True) -> NoReturn:
        """Always an error."""
        raise located(NotImplementedError, _no_stablehlo("mlir_module"))

    def __getattr__(self, name: str) -> NoReturn:
        of_module = name in ("mlir_module_serialized", "calling_convention_version", "module_kept_var_idx")
        raise AttributeError(_no_stablehlo(name) if of_module else f"Exported has no attribute {name!r}.")


def _no_stablehlo(name: str) -> str:
    return (
        f"Exported.{name} is not available: in this process `jax` is tracejit, which makes no StableHLO. "
        "To see tracejit's own MLIR, use jax.jit(exported.call).lower(...).as_text()."
    )


def default_export_platform() -> str:
    """The default device's: "cpu" or "cuda"."""
    return platform_of(current_device())


def export(
    fun_jit: Function,
    *,
    platforms: Sequence[str] | None = None,
    disabled_checks: Sequence[DisabledSafetyCheck] = (),
) -> Callable[..., Exported]:
    """A function that takes examples of a jitted function's arguments, and traces it for them."""
    # Most of the functions of JAX's libraries are jitted, and ours are not.
    is_library = str(getattr(fun_jit, "__module__", "")).startswith("jax.")
    if not isinstance(fun_jit, Wrapped) and not is_library:
        problem = f"the function must be the result of `jit`, but got {fun_jit!r}"
        raise located(ValueError, f"export: {problem}.")
    checks = tuple(disabled_checks)
    if not all(isinstance(check, DisabledSafetyCheck) for check in checks):
        problem = f"disabled_checks must hold DisabledSafetyChecks, but got {checks!r}"
        raise located(TypeError, f"export: {problem}.")
    inner = getattr(fun_jit, "__wrapped__", None)
    is_placed = hasattr(inner, "clear_cache") and fun_jit not in jitted_functions  # as by `jit(device=...)`
    trace = tracer_of(inner if inner and is_placed else fun_jit, platforms, tuple(map(str, checks)))

    def exported(*args: Any, **kwargs: Any) -> Exported:
        return Exported(trace(*args, **kwargs))

    return public(exported)


def _strong(function: TracedFunction) -> TracedFunction:
    in_avals, out_avals = (
        tuple(x.update(weak_type=False) for x in types) for types in (function.in_avals, function.out_avals)
    )
    backward = function.stored_vjp and _strong(function.stored_vjp)
    return dataclasses.replace(function, in_avals=in_avals, out_avals=out_avals, stored_vjp=backward)


def deserialize(blob: bytes | bytearray) -> Exported:
    """The function whose `serialize` gave these bytes. As in JAX, none of its types is weak any longer."""
    return Exported(_strong(portable.read(blob)))


publish(globals())
