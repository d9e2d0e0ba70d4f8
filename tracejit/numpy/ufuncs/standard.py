"""The element-wise functions that are ufuncs, with the methods that have faster forms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tracejit.numpy.elementwise import arithmetic, elementary, logic
from tracejit.numpy.operands import ArrayLike, as_bool, cast, cast_with_warning
from tracejit.numpy.reducing import reductions
from tracejit.numpy.ufuncs.folds import accumulate_by_doubling
from tracejit.numpy.ufuncs.objects import Method, ufunc
from tracejit.primitives.reductions import cumulative
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import public, unwrap


class StandardUfunc(ufunc):
    """One that a module holds. It shows its function's signature and docstring, and is pickled by name."""

    __qualname__: str

    def __new__(cls, call: Callable[..., Array], module: str, attributes: dict[str, Any]) -> Any:
        self = functools.partial.__new__(cls, call)
        functools.update_wrapper(self, unwrap(call), updated=())
        vars(self).update(attributes, __module__=module)
        return self

    if TYPE_CHECKING:

        def __call__(self, /, *operands: ArrayLike) -> Array: ...

    def __reduce__(self) -> str:
        return self.__qualname__


def _standard(
    function: Callable[..., Array], identity: Any, nin: int = 2, associative: bool = True, **methods: Method
) -> StandardUfunc:
    attributes = {"nin": nin, "nargs": nin, "nout": 1, "identity": identity}
    attributes |= {"_methods": methods, "_is_associative": associative}
    return StandardUfunc(public(function), "tracejit.numpy", attributes)


def _converted(name: str, a: Any, dtype: Any) -> Array:
    x = to_array(a, name)
    return x if dtype is None else cast_with_warning(name, x, dtypes.canonical(dtype, name))


def _running(name: str, combine: str) -> Method:
    """Integers keep their dtype, unlike in `cumsum`, and bools are counted."""

    def accumulate(a: Array, axis: int, dtype: Any) -> Array:
        x = reductions.in_accumulator_dtype(name, a, dtype, promote_integers=False)
        return cumulative(x, axis=axis, combine=combine, reverse=False)

    return accumulate


def _extreme(function: Callable[..., Array], combine: str, reduction: Method) -> StandardUfunc:
    name = function.__name__

    def reduce(a: Any, dtype: Any, **options: Any) -> Array:
        return reduction(_converted(f"{name}.reduce", a, dtype), **options)

    def accumulate(a: Array, axis: int, dtype: Any) -> Array:
        x = _converted(f"{name}.accumulate", a, dtype)
        if x.dtype in dtypes.COMPLEX:
            return accumulate_by_doubling(function, x, axis)
        return cumulative(x, axis=axis, combine=combine, reverse=False)

    at = lambda x, index, values: getattr(x.at[index], combine)(values)
    return _standard(function, None, reduce=reduce, accumulate=accumulate, at=at)


def _logical(function: Callable[..., Array], identity: bool, reduction: Method) -> StandardUfunc:
    name = f"{function.__name__}.reduce"

    def reduce(a: Any, dtype: Any, initial: Any, **options: Any) -> Array:
        total = reduction(as_bool(name, a), **options)
        return _converted(name, total if initial is None else function(initial, total), dtype)

    return _standard(function, identity, reduce=reduce)


def _parity(x: Array, **options: Any) -> Array:
    return reductions.sum(cast(x, dtypes.UINT8), promote_integers=False, **options) & 1 != 0


add = _standard(
    arithmetic.add,
    0,
    reduce=reductions.sum,
    accumulate=_running("add.accumulate", "add"),
    at=lambda x, index, values: x.at[index].add(values),
)
multiply = _standard(
    arithmetic.multiply,
    1,
    reduce=reductions.prod,
    accumulate=_running("multiply.accumulate", "mul"),
    at=lambda x, index, values: x.at[index].multiply(values),
)
subtract = _standard(
    arithmetic.subtract, None, associative=False, at=lambda x, index, values: x.at[index].subtract(values)
)
negative = _standard(arithmetic.negative, None, nin=1)
maximum = _extreme(arithmetic.maximum, "max", reductions.max)
minimum = _extreme(arithmetic.minimum, "min", reductions.min)
logical_and = _logical(logic.logical_and, True, reductions.all)
logical_or = _logical(logic.logical_or, False, reductions.any)
logical_xor = _logical(logic.logical_xor, False, _parity)
bitwise_and = _standard(logic.bitwise_and, -1)
bitwise_or = _standard(logic.bitwise_or, 0)
bitwise_xor = _standard(logic.bitwise_xor, 0)
logaddexp = _standard(elementary.logaddexp, -math.inf)
logaddexp2 = _standard(elementary.logaddexp2, -math.inf)
