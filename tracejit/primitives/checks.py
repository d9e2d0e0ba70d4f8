"""Checks that integers are in range. They have no results, and stay even though nothing uses them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.primitives.elementwise import require_dtype
from tracejit.runtime.storable import stored_as
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.ir.program import CHECKS
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.tracer import current_trace, literal_of
from tracejit.trace.types import ArrayType

Check = Primitive[list[Any]]

RANGES: dict[Check, Callable[..., tuple[int, int]]] = {}
"""(**params) -> the least and the greatest value that a check admits."""
ERRORS: dict[Check, Callable[..., Exception]] = {}
"""(the first value that it refuses, **params) -> its exception."""


def index_error(index: Any, size: int, axis: int, source: Source) -> IndexError:
    return located(
        IndexError,
        f"index {index} is out of bounds for axis {axis} with size {size}. To clamp or ignore bad indices, "
        'pass mode="clip", "fill" or "drop", as in x.at[i].get(mode="clip").',
        source,
    )


def _overflow_error(value: Any, dtype: np.dtype, source: Source, exponent: bool = False) -> Exception:
    if exponent:
        problem = f"integers cannot be raised to a negative power, but got the exponent {value}"
        return located(ValueError, f"power: {problem}. Use a float base or exponent.", source)
    return located(
        OverflowError, f"the integer {value} does not fit in {dtype}. Convert to a wider dtype first.", source
    )


@stored_as("range check")
def range_error(value: Any, check: Check, *params: tuple[str, Any]) -> Exception:
    """What compiled code raises for a value that fails a check."""
    return ERRORS[check](value.item(), **dict(params))


@stored_as("sized range check")
def sized_error(value: Any, size: Any, check: Check, *params: tuple[str, Any]) -> Exception:
    """The same, where the size of the axis is dynamic."""
    return range_error(value, check, ("size", size.item()), *params)


def _check(name: str, limits: Callable[..., tuple[int, int]], error: Callable[..., Exception]) -> Check:
    def infer(x: ArrayType, **params: Any) -> list[ArrayType]:
        require_dtype(name, x, dtypes.INTEGER)
        return []

    def reference(x: np.ndarray, **params: Any) -> list[np.ndarray]:
        low, high = limits(**params)
        bad = (x < low) | (x > high)
        if bad.any():
            raise error(x[bad].flat[0], **params)
        return []

    primitive: Check = Primitive(
        name,
        infer,
        reference,
        multiple=True,
        effects=lambda **params: CHECKS,
        traits=Traits(core_rank=0, drawn_as="effect"),
    )
    RANGES[primitive], ERRORS[primitive] = limits, error
    return primitive


check_index = _check("check_index", lambda size, **params: (-size, size - 1), index_error)
"""check_index(index, size, axis, source) raises IndexError unless -size <= index < size everywhere."""

check_fit = _check("check_fit", lambda dtype, **params: dtypes.extremes(dtype), _overflow_error)
"""check_fit(x, dtype, source) raises OverflowError unless `dtype` holds every element.

With `exponent=True` the error is that of a negative power.
"""


def _require_fit(x: Array, dtype: np.dtype, **params: Any) -> None:
    trace, literal = current_trace.get(), literal_of(x)
    params.update(dtype=dtype, source=(trace and trace.source) or user_source())
    if literal is None:
        check_fit(x, **params)
    else:
        check_fit.run([np.asarray(literal.value)], params)


def require_weak_fit(x: Array, dtype: np.dtype) -> None:
    """Weak integers stand for Python ints, which must fit the dtype that they take on."""
    if x.weakness and x.dtype == dtypes.INT64 and x.size and dtype in dtypes.INTEGER - {dtypes.INT64}:
        _require_fit(x, dtype)


def require_weak_exponent(x: Array) -> None:
    """Weak integers stand for Python ints, which as exponents of integers cannot be negative."""
    if x.weakness and x.dtype == dtypes.INT64 and x.size:
        _require_fit(x, dtypes.UINT64, exponent=True)
