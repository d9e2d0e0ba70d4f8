"""Reading the operands of layers and losses, and refusing bad ones in the layer's own terms."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.numpy.index_values import as_index, gather_rows
from tracejit.numpy.indexing.selection import index_operand
from tracejit.numpy.operands import Kind, broadcasted, cast, conform, widened_floats
from tracejit.primitives.elementwise import require_dtype, stop_gradient
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.primitives.views import reshaped
from tracejit.runtime.storable import stored_as
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.tracing.tracer import is_tracer
from tracejit.trace.types import Shape


def float_operands(name: str, *operands: Any) -> tuple[list[Array], Kind]:
    """The operands in the dtype to compute in, float32 for half precision, and the kind of the result."""
    arrays, kind = widened_floats(name, *operands, borrow=True)
    require_dtype(name, arrays[0].type, dtypes.FLOATING)
    return arrays, kind


def in_dtype_of(name: str, given: Any, x: Array) -> Array:
    """A weight or an option in the dtype of `x`, so that it does not change the dtype of the result."""
    return conform(name, given, (x.dtype, x.weakness), borrow=True)


def parameter(name: str, role: str, given: Any, shape: Shape, x: Array) -> Array:
    """`in_dtype_of`, for an operand that must have this shape."""
    array = in_dtype_of(name, given, x)
    require_shape(name, role, array, shape, f"for an input of shape {x.shape}")
    return array


def indices(name: str, role: str, given: Any) -> Array:
    """An operand that holds classes, rows or lengths, as int64."""
    dtype = getattr(given, "dtype", dtypes.INT64)
    if dtype not in dtypes.INTEGER and given.size:
        raise located(TypeError, f"{name}: expected integers as {role}, but got {dtype}. Use .astype(int).")
    return cast(as_index(index_operand(name, given)), dtypes.INT64)


def require_shape(name: str, role: str, x: Array, shape: Shape, reason: str) -> None:
    if x.shape != shape:
        raise located(ValueError, f"{name}: expected {role} of shape {shape} {reason}, but got {x.shape}.")


def require_layout(name: str, role: str, x: Array, fits: bool, layout: str) -> None:
    if not fits:
        raise located(ValueError, f"{name}: expected {role} of shape {layout}, but got {x.shape}.")


def require_key(name: str, purpose: str, key: Any, keyword: str = "key") -> None:
    if key is None:
        raise located(
            TypeError,
            f"{name}: {purpose} at random needs a key. Pass {keyword}=tracejit.random.key(0), "
            "and a new one from random.split at each step.",
        )


def is_zero(option: Any) -> bool:
    """Whether an option is known to be 0, so that the work it asks for can be left out."""
    return not isinstance(option, Array) and option == 0


@stored_as("layer check")
def _refusal(value: Any, kind: type[Exception], message: str, source: Source) -> Exception:
    return located(kind, message.format(str(value)), source)


def require(holds: Any, values: Any, message: str, kind: type[Exception] = ValueError) -> None:
    """Raise unless `holds` is true everywhere, in compiled code too.

    The `{}` in `message` shows the first of `values` where it is not.
    """
    if not isinstance(holds, Array):
        if not np.all(holds):
            raise _refusal(np.ravel(values)[np.argmin(holds)], kind, message, user_source())
    elif holds.size and (is_tracer(holds) or not holds.to_numpy().all()):
        failed = reshaped(~holds, (holds.size,))
        values = reshaped(broadcasted("check", stop_gradient(values), holds.shape), failed.shape)
        first = gather_rows(values, failed.argmax())
        raiser = Raiser(_refusal, (kind, message, user_source()))
        callback(failed.any(), first, function=raiser, results=(), pure=False)


def require_probability(name: str, role: str, p: Any) -> None:
    require((p >= 0) & (p <= 1), p, f"{name}: expected {role} to be between 0 and 1, but got {{}}.")


def require_classes(name: str, target: Array, classes: int, exempt: Array | None = None) -> None:
    inside = (target >= 0) & (target < classes)
    message = f"{name}: class index {{}} is out of bounds for {classes} classes."
    require(inside if exempt is None else inside | exempt, target, message, IndexError)
