"""Updating a NumPy array in place with a tracer: `total += x`.

The array cannot hold a tracer, so we return one, and Python binds the name to it. That equals NumPy's update
only if the array itself is never seen again. So it must have no other reference, and it must be freed by the
assignment. The second test tells `total += x` from `np.add(total, x, out=total)`, which arrives here as the
same call but drops the result. It also catches references that Python does not count.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.numpy.conversion import astype
from tracejit.numpy.interop import dispatch
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.boundary import array_method
from tracejit.trace.errors import ConcretizationTypeError, TracerArrayConversionError, located
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.errors.tracebacks import shorten
from tracejit.trace.ir.program import Atom
from tracejit.trace.tracing.tracer import Tracer

_COUNTS_ALL_REFERENCES = sys.version_info < (3, 14)
"""Later Pythons lend a local variable to a call without counting it."""


def _refusal(ufunc: np.ufunc, source: Source | None = None) -> Exception:
    return located(
        TracerArrayConversionError,
        f"{ufunc.__name__}: cannot write a traced value to a NumPy array, and other code can see this one, "
        "so it would miss the update. Remove out=, or write a = a + x for a += x, and return the result.",
        source,
    )


class Replacement:
    """A check, for the end of the trace, that `result` took the place of `target` at once."""

    def __init__(self, ufunc: np.ufunc, target: Any, result: Tracer) -> None:
        self.ufunc, self.source, self.atom = ufunc, user_source(), result.atom
        self.equations, self.position = result.builder.equations, len(result.builder.equations)
        self.result, self.target = weakref.ref(result), weakref.ref(target, self._note_freed)
        self.is_replaced = False
        result.builder.final_checks.append(self.check)

    def _note_freed(self, target: Any) -> None:
        self.is_replaced = self.result() is not None and len(self.equations) == self.position

    def check(self, outputs: Sequence[Atom]) -> None:
        if not self.is_replaced:
            raise _refusal(self.ufunc, self.source)


class _Probe(Tracer):
    """An operand for which an update returns the target's reference count, which differs between Pythons."""

    __slots__ = ()

    def __init__(self) -> None:
        pass


@functools.cache
def _fewest_references(kind: type) -> Any:
    """The reference count that an update sees for a target with one name."""
    target: Any = np.zeros(1) if kind is np.ndarray else _Rebound.__new__(_Rebound)
    target += _Probe()
    return target


def _has_own_memory(x: np.ndarray) -> bool:
    """Whether it owns its memory, or is the only view of an array that does and has no name."""
    if x.base is None:
        return x.flags.owndata
    return isinstance(x.base, np.ndarray) and x.base.flags.owndata and sys.getrefcount(x.base) == 2


def _rebind(ufunc: np.ufunc, target: Any, operand: Any) -> Array:
    """The updated value, which keeps the target's shape and dtype."""
    result = dispatch.namesake(ufunc)(target, dispatch.as_operand(operand))
    if result.shape != target.shape or dtypes.kind(result.dtype) > dtypes.kind(target.dtype):
        raise located(
            TypeError if result.shape == target.shape else ValueError,
            f"{ufunc.__name__}: the result is {result.type}, which cannot update a NumPy array of "
            f"{target.dtype} and the shape {target.shape} in place. Write a = a + x, or the like.",
        )
    result = astype(result, target.dtype)
    if isinstance(result, Tracer):
        result = _Rebound(result.builder, result.atom)
        Replacement(ufunc, target, result)
    return result


def update_array(target: np.ndarray, operand: Tracer, ufunc: np.ufunc, is_private: bool) -> Any:
    if not (is_private and _COUNTS_ALL_REFERENCES):
        with contextlib.suppress(ConcretizationTypeError):  # NumPy itself can write a value that is known
            return ufunc(target, np.asarray(operand), out=target)
    if not is_private:
        raise _refusal(ufunc)
    return _rebind(ufunc, target, operand)


_update_array, _update_tracer = array_method(update_array), array_method(_rebind)
_apply_ufunc = array_method(dispatch.array_ufunc)


def array_ufunc(self: Array, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """`Array.__array_ufunc__`. It counts references before a wrapper adds its own."""
    try:
        if not (options and dispatch.is_traced_update(ufunc, method, inputs, options)):
            return _apply_ufunc(self, ufunc, method, *inputs, **options)
        references = sys.getrefcount(inputs[0])
        if type(self) is _Probe:
            return references
        is_private = references <= _fewest_references(np.ndarray) and _has_own_memory(inputs[0])
        return _update_array(inputs[0], inputs[1], ufunc, is_private)
    except Exception as error:
        shorten(error)
        raise


def _in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def update(self: _Rebound, operand: Any) -> Any:
        try:
            if type(operand) is _Probe:
                return sys.getrefcount(self)
            if sys.getrefcount(self) > _fewest_references(_Rebound):
                gc.collect()  # a transform that has returned may have left its arguments in a cycle
                if sys.getrefcount(self) > _fewest_references(_Rebound):
                    raise _refusal(ufunc)
            return _update_tracer(ufunc, self, operand)
        except Exception as error:
            shorten(error)
            raise

    return update


class _Rebound(Tracer):
    """A tracer where the plain Python call has a NumPy array, so that its later updates are checked too."""

    __slots__ = ()
    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ifloordiv__, __imod__ = map(_in_place, (np.divide, np.floor_divide, np.remainder))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    __ilshift__, __irshift__ = map(_in_place, (np.left_shift, np.right_shift))
    __ipow__, __imatmul__ = map(_in_place, (np.power, np.matmul))
