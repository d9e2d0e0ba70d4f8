"""Compiling the arrays that rules make. The back ends know only literals, whose elements are all equal."""

from __future__ import annotations

import dataclasses

import numpy as np

from tracejit.primitives import views
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.primitives.higher_order.control import SMALL_ARRAY
from tracejit.runtime.host_functions import HostFunction
from tracejit.runtime.storable import stored_as
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.rewriter import constant
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import ArrayType


@stored_as("host constant")
@dataclasses.dataclass(frozen=True)
class _HostConstant(HostFunction):
    data: bytes
    type: ArrayType

    def describe(self) -> str:
        return f"a {self.type} constant in a primitive's rule"

    def __call__(self, *arguments: np.ndarray) -> list[np.ndarray]:
        return constant.run([], vars(self))


def constant_lowering(data: bytes, type: ArrayType) -> Array:
    """A small array is written into the code. A large one is copied from Python when it is needed."""
    values = np.frombuffer(data, type.dtype)
    if data == values[:1].tobytes() * type.size:
        return full(values[0] if type.size else 0, type.shape, type.dtype)
    if type.size <= SMALL_ARRAY:
        elements = [full(x, (1,), type.dtype) for x in values]
        return views.reshaped(views.concatenate(*elements, axis=0), type.shape)
    always = full(True, (), dtypes.BOOL)
    return callback(always, function=_HostConstant(data, type), results=(type,), pure=True)[0]
