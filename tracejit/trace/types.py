"""The type of an array in the IR."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from tracejit.runtime.process.forks import registry_lock
from tracejit.trace import dtypes
from tracejit.trace.errors import limits, located
from tracejit.trace.sizes import Dim, WeakTableKey, open_scopes

Shape = tuple[int, ...]
Rule = TypeVar("Rule", bound=Callable[..., Any])

_interned: weakref.WeakValueDictionary[tuple[Any, ...], ArrayType] = weakref.WeakValueDictionary()


class ArrayType:
    """A shape and a dtype. Types are interned: equal types are the same object."""

    __slots__ = ("__weakref__", "dtype", "ndim", "shape", "size")
    shape: Shape
    dtype: np.dtype
    ndim: int
    size: int

    def __new__(cls, shape: Shape, dtype: np.dtype) -> ArrayType:
        found = _interned.get((shape, dtype))
        if found is not None:
            return found
        made = super().__new__(cls)
        made.shape, made.dtype = (
            tuple([n if type(n) is Dim else int(n) for n in shape]),
            dtypes.canonical(dtype),
        )
        made.ndim, made.size = len(shape), math.prod(made.shape)
        if made.ndim > limits.MAX_RANK:
            raise limits.too_many_axes("shape", f"{made.ndim}. Merge some with reshape")
        if type(made.size) is not Dim and made.nbytes >= limits.MAX_BYTES:
            raise located(MemoryError, f"cannot allocate {made.nbytes:,} bytes for an array of {made}.")
        key = made.shape, made.dtype
        with registry_lock:
            return _interned.setdefault(WeakTableKey(key) if Dim in map(type, made.shape) else key, made)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayType, (self.shape, self.dtype)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Iterable[int]) -> ArrayType:
        """The type with this shape and the same dtype."""
        return ArrayType(tuple(shape), self.dtype)

    def with_dtype(self, dtype: np.dtype) -> ArrayType:
        """The type with this dtype and the same shape."""
        return ArrayType(self.shape, dtype)

    def stacked(self, count: int) -> ArrayType:
        """The type of `count` of these along a new first axis."""
        return ArrayType((count, *self.shape), self.dtype)

    def __repr__(self) -> str:
        return f"{dtypes.name(self.dtype)}[{','.join(map(repr, self.shape))}]"


def remembered(rule: Rule) -> Rule:
    """A type rule that keeps its recent answers. It always runs for dynamic sizes, as it may add guards."""
    known = functools.lru_cache(maxsize=1024)(rule)

    @functools.wraps(rule)
    def infer(*args: Any, **params: Any) -> Any:
        return (rule if open_scopes else known)(*args, **params)

    return infer  # type: ignore[return-value]
