"""Augmented assignment of a tracer to a NumPy array: `total += x`.

The array cannot hold a tracer, so the name is bound to one instead. That equals NumPy's update only if
nothing else refers to the array, which its reference count tells. Otherwise the statement is refused.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import inspect
import itertools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import numpy as np

from tracejit.numpy.conversion import astype
from tracejit.numpy.interop import dispatch
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.boundary import shorten
from tracejit.trace.errors import ConcretizationTypeError, TracerArrayConversionError, located
from tracejit.trace.tracing.tracer import Tracer, current_trace

_UFUNCS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}


class _Rebound(Tracer):
    """A tracer where the plain Python call has a NumPy array, whose later updates are checked as well."""

    __slots__ = ()


class _Probe(Tracer):
    """An operand for which an update gives its count of references. That differs between Pythons."""

    __slots__ = ()

    def __init__(self) -> None:
        pass


def _references(target: Any, frame: FrameType) -> int:
    """Without those from the copy of its locals that a frame keeps before Python 3.13, which may be stale."""
    names = frame.f_locals
    is_copy = type(names) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    copies = sum([x is target for x in names.values()]) if is_copy else 0
    return sys.getrefcount(target) - copies


@functools.cache
def _fewest_references(kind: type) -> Any:
    """What `_references` gives for a target that has one name."""
    target: Any = np.zeros(1) if kind is np.ndarray else _Rebound.__new__(_Rebound)
    target += _Probe()
    return target


@functools.lru_cache(maxsize=256)
def _local_stores(code: CodeType) -> frozenset[int]:
    """The offsets of the instructions whose results go to the function's own variables."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    return frozenset(
        step.offset
        for step, store in itertools.pairwise(steps)
        if store.opname.startswith("STORE_FAST")
        or (store.opname == "STORE_DEREF" and store.argval in code.co_cellvars)
    )


def _has_own_memory(x: np.ndarray) -> bool:
    """Whether it owns its memory, or is the only view of an array that does and has no name."""
    if x.base is None:
        return x.flags.owndata
    return isinstance(x.base, np.ndarray) and x.base.flags.owndata and sys.getrefcount(x.base) == 2


def _rebound(ufunc: np.ufunc, target: Any, operand: Any) -> Array:
    """The updated value, which keeps the target's shape and dtype."""
    result = dispatch.namesake(ufunc)(target, dispatch.as_operand(operand))
    if result.shape != target.shape or dtypes.kind(result.dtype) > dtypes.kind(target.dtype):
        raise located(
            TypeError if result.shape == target.shape else ValueError,
            f"{ufunc.__name__}: the result is {result.type}, which cannot update a NumPy array of "
            f"{target.dtype} and the shape {target.shape} in place. Write a = a + x, or the like.",
        )
    result = astype(result, target.dtype)
    return _Rebound(result.builder, result.atom) if isinstance(result, Tracer) else result


def _refusal(ufunc: np.ufunc) -> Exception:
    return located(
        TracerArrayConversionError,
        f"{ufunc.__name__}: cannot write a traced value to a NumPy array, and other code can see this one, "
        "so it would miss the update. Write a = a + x, or the like, and return the result.",
    )


def _update_array(ufunc: np.ufunc, target: np.ndarray, operand: Tracer, is_private: bool) -> Any:
    if is_private:
        return _rebound(ufunc, target, operand)
    trace = current_trace.get()
    if trace is None or trace.eager:  # the statement runs once for each call, so it can really be done
        with contextlib.suppress(ConcretizationTypeError):
            return ufunc(target, np.asarray(operand), out=target)
    raise _refusal(ufunc)


def tracer_ufunc(self: Tracer, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """`Tracer.__array_ufunc__`. No wrapper may stand before it, since that would add references."""
    try:
        frame = sys._getframe(1)
        is_update = "out" in options and method == "__call__" and dispatch.is_augmented_assignment(frame)
        if not (is_update and dispatch.is_reflected_operator(ufunc, inputs)):
            return Array.__array_ufunc__(self, ufunc, method, *inputs, **options)  # type: ignore[attr-defined]
        references = _references(inputs[0], frame)
        if type(self) is _Probe:
            return references
        is_private = (
            references <= _fewest_references(np.ndarray)
            and frame.f_lasti in _local_stores(frame.f_code)
            and _has_own_memory(inputs[0])
        )
        return _update_array(ufunc, inputs[0], self, is_private)
    except Exception as error:
        shorten(error)
        raise


def _update_method(ufunc: np.ufunc) -> Callable[[_Rebound, Any], Any]:
    def update(self: _Rebound, operand: Any) -> Any:
        try:
            frame = sys._getframe(1)
            if type(operand) is _Probe:
                return _references(self, frame)
            if _references(self, frame) > _fewest_references(_Rebound):
                gc.collect()  # a transform that has returned may have left its arguments in a cycle
                if _references(self, frame) > _fewest_references(_Rebound):
                    raise _refusal(ufunc)
            return _rebound(ufunc, self, operand)
        except Exception as error:
            shorten(error)
            raise

    return update


for _name, _ufunc in _UFUNCS.items():
    setattr(_Rebound, f"__i{_name}__", _update_method(_ufunc))
