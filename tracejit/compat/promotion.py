"""JAX's options against implicit promotion: `jax_numpy_dtype_promotion` and `jax_numpy_rank_promotion`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.operands import Kind, kind_of, shape_of
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.errors.warnings import warn

SETTINGS = {"dtype_promotion": ("standard", "strict"), "rank_promotion": ("allow", "warn", "raise")}

# fmt: off
_ELEMENTWISE = frozenset({
    "add", "arctan2", "bitwise_and", "bitwise_or", "bitwise_xor", "copysign", "divide", "divmod", "equal",
    "float_power", "floor_divide", "fmax", "fmin", "fmod", "greater", "greater_equal", "hypot",
    "left_shift", "less", "less_equal", "logaddexp", "logaddexp2", "maximum", "minimum", "multiply",
    "nextafter", "not_equal", "remainder", "right_shift", "subtract", "xlog1py", "xlogy",
})
_PAIRS = _ELEMENTWISE | {
    "allclose", "append", "cross", "dot", "inner", "isclose", "kron", "matmul", "outer", "power", "tensordot",
    "vdot", "heaviside",
}
# fmt: on
_JOINS = frozenset({"column_stack", "concatenate", "dstack", "hstack", "stack", "vstack"})
_BROADCASTS = _ELEMENTWISE | {"allclose", "isclose", "logical_and", "logical_or", "logical_xor", "power"}
_OPERANDS = (Array, np.ndarray, np.generic, int, float, complex)


class TypePromotionError(ValueError):
    """Operands of different dtypes met under `jax_numpy_dtype_promotion="strict"`."""


def require_strict(name: str, kinds: Sequence[Kind]) -> None:
    """Under the strict rule only a weak value changes its dtype, and never to bool or to a lower kind."""
    strong = {dtype for dtype, weak in kinds if not weak or dtype == dtypes.BOOL}
    if not strong or config.dtype_promotion != "strict":
        return
    if len(strong) > 1 or max(dtypes.kind(dtype) for dtype, _ in kinds) > dtypes.kind(*strong):
        listed = " and ".join(f"weak {dtype}" if weak else dtypes.name(dtype) for dtype, weak in kinds)
        problem = f"{listed} have no implicit promotion under jax_numpy_dtype_promotion='strict'."
        raise located(TypePromotionError, f"{name}: {problem} Convert one with .astype.")


def _promoted(name: str, args: Sequence[Any]) -> Sequence[Any]:
    """The arguments that JAX brings to one dtype."""
    if name in _JOINS:
        return args[0] if args and isinstance(args[0], list | tuple) else ()
    if name in ("clip", "einsum"):
        return args
    return args[1:3] if name == "where" else args[:2] if name in _PAIRS else ()


def check_promotion(name: str, args: Sequence[Any]) -> None:
    """Apply both options to a call of the user's."""
    if config.dtype_promotion == "strict":
        operands = [x for x in _promoted(name, args) if isinstance(x, _OPERANDS)]
        if name == "power":  # any base takes one integer as its exponent
            operands = [x for x in operands if shape_of(x) or kind_of(name, x)[0] not in dtypes.BITWISE]
        require_strict(name, [kind_of(name, x) for x in operands])
    if (name in _BROADCASTS or name == "clip") and config.rank_promotion != "allow":
        shapes = [x.shape for x in args[: 3 if name == "clip" else 2] if getattr(x, "shape", ())]
        if len(set(map(len, shapes))) > 1:
            message = (
                f"{name}: the shapes {' and '.join(map(str, shapes))} need rank promotion, and "
                f"jax_numpy_rank_promotion is {config.rank_promotion!r}. Add the missing axes, as in x[None]."
            )
            if config.rank_promotion == "raise":
                raise located(ValueError, message)
            warn(message)
