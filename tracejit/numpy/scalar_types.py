"""The dtypes by name, and questions about them."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from tracejit.numpy.conversion import asarray
from tracejit.numpy.namespace import DTYPE_KINDS
from tracejit.numpy.operands import Kind, kind_of, shape_of
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import SCALARS, scalar_type
from tracejit.trace.boundary import array_method
from tracejit.trace.errors import located
from tracejit.trace.observation import DATA_TYPES


class ScalarType:
    """A dtype's name, such as `float32`. It serves as a dtype, and calling it makes an Array."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.__name__ = dtype, dtype.name

    def _asarray(self, x: Any) -> Array:
        return asarray(x, self.dtype)

    __call__ = array_method(_asarray)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, ScalarType):
            return self.dtype == other.dtype
        return other is self.dtype.type or (isinstance(other, np.dtype) and other == self.dtype)

    def __hash__(self) -> int:
        return hash(self.dtype.type)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self.dtype.type)

    def __repr__(self) -> str:
        return f"tracejit.numpy.{self.__name__}"


DATA_TYPES.add(ScalarType)
bool_ = ScalarType(dtypes.BOOL)
int8, int16, int32, int64 = map(ScalarType, (dtypes.INT8, dtypes.INT16, dtypes.INT32, dtypes.INT64))
uint8, uint16, uint32, uint64 = map(ScalarType, (dtypes.UINT8, dtypes.UINT16, dtypes.UINT32, dtypes.UINT64))
float16, float32, float64 = map(ScalarType, (dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64))
bfloat16 = ScalarType(dtypes.BFLOAT16)
complex64, complex128 = ScalarType(dtypes.COMPLEX64), ScalarType(dtypes.COMPLEX128)
csingle, cdouble = complex64, complex128
float_, complex_ = float, complex
"""As dtypes, Python's `float` and `complex` have the precision of the default float."""


def _dtype_of(name: str, x: Any) -> np.dtype:
    given = x.dtype if isinstance(x, Array | np.ndarray | np.generic | ScalarType) else x
    return dtypes.canonical(given, name) if (small := _small_dtype(given)) is None else small


def _small_dtype(given: Any) -> np.dtype | None:
    """One of the dtypes of 8 bits or fewer, such as float8_e5m2. No Array has one, but they have limits."""
    try:
        dtype = np.dtype(given)
    except TypeError:
        return None
    return dtype if dtype.type.__module__ == "ml_dtypes" and dtype.itemsize == 1 else None


def canonicalize_dtype(dtype: Any, allow_extended_dtype: bool = False) -> np.dtype:
    """The dtype that a `dtype=` argument means. `float` is the default float, and nothing is narrowed."""
    found = _dtype_of("canonicalize_dtype", dtype)
    if found == dtypes.KEY and not allow_extended_dtype:
        raise located(ValueError, "canonicalize_dtype: got a key's dtype. Pass allow_extended_dtype=True.")
    return found


def finfo(dtype: Any) -> np.finfo:
    """The limits of a float dtype, bfloat16 included, or of the parts of a complex one."""
    found = _dtype_of("finfo", dtype)
    return ml_dtypes.finfo(dtypes.PART.get(found, found))


def iinfo(int_type: Any) -> np.iinfo:
    """The limits of an integer dtype."""
    found = _dtype_of("iinfo", int_type)
    return np.iinfo(found) if found in dtypes.ANY else ml_dtypes.iinfo(found)


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Whether a dtype is, or belongs to, another or a category such as `floating`. bfloat16 is a float."""
    first, second = (
        x if isinstance(x, type) and issubclass(x, np.generic) else np.dtype(x).type for x in (arg1, arg2)
    )
    if first.__module__ == "ml_dtypes":  # NumPy puts these in no category
        name = first.__name__
        category = (
            np.floating if "float" in name else np.unsignedinteger if "uint" in name else np.signedinteger
        )
        return first is second or issubclass(np.complexfloating if "complex" in name else category, second)
    return issubclass(first, second)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is of a kind: a dtype, a name such as "real floating", or a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str) and kind not in DTYPE_KINDS:
        raise located(
            ValueError, f"isdtype: expected a dtype or one of {list(DTYPE_KINDS)}, but got {kind!r}."
        )
    members: Any = DTYPE_KINDS[kind] if isinstance(kind, str) else {dtypes.canonical(kind, "isdtype")}
    return dtypes.canonical(dtype, "isdtype") in members


def _kind(name: str, x: Any) -> Kind:
    if x is int or x is float or x is complex:
        return SCALARS[x]
    if isinstance(x, Array | np.ndarray) or scalar_type(x):
        return kind_of(name, x)
    return dtypes.canonical(x, name), False


def result_kind(name: str, args: tuple[Any, ...]) -> Kind:
    if not args:
        raise located(ValueError, f"{name}: expected at least one array or dtype, but got none.")
    dtype, weak = dtypes.promote([_kind(name, x) for x in args])
    deciding = [x for x in args if _kind(name, x)[0] == dtype]
    if weak and deciding and all(x is float or x is complex for x in deciding):
        return dtypes.canonical(deciding[0]), False
    return dtype, weak


def result_type(*args: Any) -> np.dtype:
    """The promoted dtype of arrays, numbers and dtypes. A weak result is float64 or int64.

    The class `float` yields to any other float, and is otherwise the default float.
    """
    return result_kind("result_type", args)[0]


def promote_types(a: Any, b: Any) -> np.dtype:
    """The dtype that two dtypes promote to. Unlike in NumPy, an integer never widens a float."""
    return result_kind("promote_types", (a, b))[0]


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether NumPy's rule of this name allows the conversion."""
    return np.can_cast(_dtype_of("can_cast", from_), dtypes.canonical(to, "can_cast"), casting)


def isscalar(element: Any) -> bool:
    """Whether this is a number or, unlike in NumPy, an array with no axes."""
    return np.isscalar(element) or (isinstance(element, Array | np.ndarray) and not shape_of(element))
