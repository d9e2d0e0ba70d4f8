"""Calling Python from a Program."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.primitives.higher_order.calls import Multiple, require_types
from tracejit.runtime.host_functions import HostFunction
from tracejit.runtime.storable import stored_as
from tracejit.trace import dtypes
from tracejit.trace.contract import Traits
from tracejit.trace.ir.program import CALLS_PYTHON
from tracejit.trace.primitive import Primitive
from tracejit.trace.types import ArrayType

PREDICATE = ArrayType((), dtypes.BOOL)


def _callback_type(
    predicate: ArrayType, *types: ArrayType, results: tuple[ArrayType, ...], **params: Any
) -> Any:
    require_types("callback", [PREDICATE], [predicate])
    return results


def _callback_reference(
    predicate: np.ndarray,
    *args: np.ndarray,
    function: HostFunction,
    results: tuple[ArrayType, ...],
    pure: bool,
) -> list[np.ndarray]:
    if not predicate:
        return [np.zeros(type.shape, type.dtype) for type in results]
    return [np.array(x) for x in function(*(np.array(x, order="C") for x in args))]


callback: Multiple = Primitive(
    "callback",
    _callback_type,
    _callback_reference,
    multiple=True,
    effects=lambda pure, **params: 0 if pure else CALLS_PYTHON,
    traits=Traits(exact=True, drawn_as="effect"),
)
"""callback(predicate, *args, function, results, pure) calls `function` if the predicate holds.

`function` is a HostFunction. If it is not called the results are zeros. A `pure` one may be dropped
or repeated.
"""


@stored_as("raiser")
@dataclasses.dataclass(frozen=True)
class Raiser(HostFunction):
    """A host function that raises the exception that `make(*args, *details)` returns."""

    make: Callable[..., Exception]
    details: tuple[Any, ...]

    def __call__(self, *args: np.ndarray) -> list[np.ndarray]:
        raise self.make(*args, *self.details)
