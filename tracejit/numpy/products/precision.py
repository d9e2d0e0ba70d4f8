"""What `precision=` may be. Each value is a least precision, which a multiplication may exceed."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located


class Precision(enum.Enum):
    """The least precision of a matrix multiplication.

    `HIGH` allows TF32, and `DEFAULT` follows the setting.
    """

    DEFAULT = "default"
    HIGH = "high"
    HIGHEST = "highest"

    @classmethod
    def _missing_(cls, value: object) -> Precision | None:
        return _OTHER_NAMES.get(value) if isinstance(value, Hashable) else None


_OTHER_NAMES: dict[Any, Precision] = {
    **dict.fromkeys((0, None, "fastest", "bfloat16"), Precision.DEFAULT),
    **dict.fromkeys((1, "bfloat16_3x", "tensorfloat32"), Precision.HIGH),
    **dict.fromkeys((2, "float32"), Precision.HIGHEST),
}


class DotAlgorithm(NamedTuple):
    """A precision, given as the narrowest dtypes that a multiplication may round its operands and sums to.

    The multiplication keeps the full precision of its operands.
    """

    lhs_precision_type: Any
    rhs_precision_type: Any
    accumulation_type: Any
    lhs_component_count: int = 1
    rhs_component_count: int = 1
    num_primitive_operations: int = 1
    allow_imprecise_accumulation: bool = False


class DotAlgorithmPreset(enum.Enum):
    """The usual `DotAlgorithm`s, named for the dtypes of the operands and of the sums.

    Each name is also a `precision=`, as a string.
    """

    DEFAULT = enum.auto()
    ANY_F8_ANY_F8_F32 = enum.auto()
    ANY_F8_ANY_F8_F32_FAST_ACCUM = enum.auto()
    ANY_F8_ANY_F8_ANY = enum.auto()
    ANY_F8_ANY_F8_ANY_FAST_ACCUM = enum.auto()
    F16_F16_F16 = enum.auto()
    F16_F16_F32 = enum.auto()
    BF16_BF16_BF16 = enum.auto()
    BF16_BF16_F32 = enum.auto()
    BF16_BF16_F32_X3 = enum.auto()
    BF16_BF16_F32_X6 = enum.auto()
    BF16_BF16_F32_X9 = enum.auto()
    TF32_TF32_F32 = enum.auto()
    TF32_TF32_F32_X3 = enum.auto()
    F32_F32_F32 = enum.auto()
    F64_F64_F64 = enum.auto()


PrecisionLike = str | Precision | DotAlgorithm | DotAlgorithmPreset | tuple[str | Precision, ...] | None
"""The annotation for a `precision=` argument."""

_ALLOWS_TF32: dict[Any, bool | None] = {
    **{
        key: "_X" not in preset.name and not preset.name.startswith(("F32", "F64"))
        for preset in DotAlgorithmPreset
        for key in (preset, preset.name)
    },
    **dict.fromkeys((None, Precision.DEFAULT, "default", DotAlgorithmPreset.DEFAULT, "DEFAULT")),
    **dict.fromkeys((Precision.HIGH, "high", "fastest", "bfloat16", "tensorfloat32"), True),
    **dict.fromkeys((Precision.HIGHEST, "highest", "float32", "bfloat16_3x"), False),
}


def as_setting(precision: Any) -> Any:
    """The value of `default_matmul_precision` that is at least this precise. Anything else stays as it is."""
    if not isinstance(precision, Hashable) or precision not in _ALLOWS_TF32 or _needs_float64(precision):
        return precision
    return "tensorfloat32" if _ALLOWS_TF32[precision] else "float32"


def _needs_float64(precision: Any) -> bool:
    if isinstance(precision, DotAlgorithm):
        return np.dtype(precision.accumulation_type) == dtypes.FLOAT64
    return precision in (DotAlgorithmPreset.F64_F64_F64, "F64_F64_F64")


def precision_options(name: str, precision: Any, x: Array) -> dict[str, Any]:
    """The options of `dot_general` that a `precision=` argument means, for operands like `x`."""
    if (
        precision is not None
        and _needs_float64(precision)
        and dtypes.PART.get(x.dtype, x.dtype) != dtypes.FLOAT64
    ):
        raise located(
            ValueError, f"{name}: {precision} needs float64, but got {x.type}. Convert it with .astype."
        )
    if isinstance(precision, DotAlgorithm):
        return {}
    levels = precision if isinstance(precision, tuple | list) else (precision,)
    if not all(isinstance(level, Hashable) and level in _ALLOWS_TF32 for level in levels):
        raise located(
            ValueError,
            f"{name}: expected None, a lax.Precision, 'default', 'high' or 'highest' as the precision, "
            f"but got {precision!r}.",
        )
    default = config.default_matmul_precision == "tensorfloat32"
    allowed = all(default if _ALLOWS_TF32[level] is None else _ALLOWS_TF32[level] for level in levels)
    return {"tf32": True} if allowed and x.dtype == dtypes.FLOAT32 else {}
