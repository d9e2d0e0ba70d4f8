"""Python numbers and NumPy arrays as Arrays."""

from __future__ import annotations

import array as standard_array
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tracejit.runtime.buffers import aligned_empty
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import adopt
from tracejit.trace.arrays.scalars import TracedScalar
from tracejit.trace.errors import located
from tracejit.trace.errors.blame import with_culprit
from tracejit.trace.observation import recordings, tell
from tracejit.trace.sizes import Dim
from tracejit.trace.tracing.state import Variable
from tracejit.trace.tracing.tracer import current_trace, full

SCALARS: dict[type, tuple[np.dtype, bool]] = {
    bool: (dtypes.BOOL, False),
    int: (dtypes.INT64, True),
    float: (dtypes.FLOAT64, True),
    complex: (dtypes.COMPLEX128, True),
    np.complex128: (dtypes.COMPLEX128, True),
    np.int64: (dtypes.INT64, True),
    np.float64: (dtypes.FLOAT64, True),
}
"""The (dtype, weak) of the commonest scalar classes."""

_WRAP = "Wrap it in tracejit.numpy.asarray."
_BUFFERS = (memoryview, bytearray, standard_array.array)
_PROTOCOLS = ("__array__", "__array_interface__", "__cuda_array_interface__")

users_operands: ContextVar[Sequence[Any]] = ContextVar("tracejit_operands", default=())
"""Under `strict_mode`: what the user passed to the function that is running."""


def scalar_type(x: Any) -> tuple[np.dtype, bool] | None:
    """The (dtype, weak) of a Python or NumPy scalar, or None if `x` is not one."""
    found = SCALARS.get(type(x))
    if found is not None:
        return found
    if isinstance(x, np.generic):
        return (x.dtype, False) if x.dtype in dtypes.ANY else None
    return SCALARS[int] if isinstance(x, int) else SCALARS[float] if isinstance(x, float) else None


def require_fit(value: int, dtype: np.dtype, operation: str) -> None:
    low, high = dtypes.extremes(dtype)
    if not low <= value <= high:
        raise located(
            OverflowError,
            f"{operation}: the integer {value} does not fit in {dtype}. Convert to a wider dtype first.",
        )


def copy_from_numpy(array: np.ndarray) -> Concrete:
    """An Array with its own aligned, contiguous copy of the data."""
    host = aligned_empty(array.shape, dtypes.canonical(array.dtype, "asarray"))
    host[...] = array
    return adopt(host)


def to_array(x: Any, operation: str, *, borrow: bool = False) -> Array:
    """An operand as an Array. Only a caller that keeps no view of it may `borrow` a NumPy array."""
    if isinstance(x, Array):
        return x.with_weak_type(x.weakness) if type(x) is TracedScalar else x
    scalar = scalar_type(x)
    if scalar is not None:
        if isinstance(x, int) and scalar[1] and type(x) is not Dim:
            require_fit(x, dtypes.INT64, operation)
        return full(x, (), *scalar)
    if isinstance(x, np.ndarray) and not hasattr(x, "_mask"):
        if not x.itemsize and x.dtype == dtypes.FLOAT0:
            return full(False, x.shape, dtypes.BOOL)
        dtype = dtypes.canonical(x.dtype, operation)
        trace = current_trace.get()
        if trace is not None:
            copy = trace.copy_of(x, copy_from_numpy)
            tell("note_copy", x, copy)
            return copy
        return Concrete(np.asarray(x)) if borrow and dtype == x.dtype else copy_from_numpy(x)
    advice = _WRAP if isinstance(x, list | tuple | range) else conversion_advice(x)
    message = f"{operation}: expected an array or a number, but got {type(x).__name__}. {advice}"
    raise with_culprit(located(TypeError, message.rstrip()), x)


def conversion_advice(x: Any) -> str:
    """How to get an array from something that is like one. Empty if `x` is not."""
    if isinstance(x, Variable):
        return x.how_to_read
    if hasattr(x, "get_value"):
        return "Read it with .get_value()."
    if isinstance(x, np.ndarray):
        return "Its mask would be lost: use .filled(value)."
    if hasattr(x, "to_scipy"):
        return "For a product with a sparse matrix use @, for its entries .data, and for an array .todense()."
    if hasattr(x, "tocsr") and hasattr(x, "toarray"):
        return "Convert it with tracejit.sparse.CSR.from_scipy, or to a dense array with .toarray()."
    return _WRAP if is_foreign(x) else ""


def require_supported(x: np.ndarray, operation: str) -> None:
    """Refuse what `to_array` would, without converting anything."""
    if hasattr(x, "_mask"):
        to_array(x, operation)
    dtypes.canonical(x.dtype, operation)


def is_foreign(x: Any) -> bool:
    """Whether `x` is another library's array, which `asarray` converts."""
    if isinstance(x, Array | np.ndarray | np.generic | Variable) or hasattr(type(x), "get_value"):
        return False
    return isinstance(x, _BUFFERS) or any(hasattr(x, name) for name in _PROTOCOLS)


def narrowed_numpy(x: np.ndarray | np.generic) -> Any:
    """NumPy data in 32 bits if it has 64. Integers wrap, and floats overflow to infinity."""
    narrow = dtypes.NARROWER.get(x.dtype if x.dtype.isnative else x.dtype.newbyteorder("="))
    if narrow is None:
        return x
    with np.errstate(all="ignore"):
        narrowed = x.astype(narrow)
    if recordings and isinstance(x, np.ndarray):
        tell("note_variant", x, narrowed)
    return narrowed


def to_input(x: Any, operation: str, *, borrow: bool = False) -> Array:
    """An argument of a transform or a loop as an Array, in 32 bits under the `narrow_inputs` setting."""
    if isinstance(x, Array) or not config.narrow_inputs:
        return to_array(x, operation, borrow=borrow)
    if isinstance(x, np.ndarray | np.generic):
        return to_array(narrowed_numpy(x), operation, borrow=borrow)
    scalar = scalar_type(x)
    if scalar is None or not scalar[1]:
        return to_array(x, operation)
    if isinstance(x, int):
        require_fit(x, dtypes.INT32, operation)
    return full(x, (), dtypes.NARROWER[scalar[0]], True)
