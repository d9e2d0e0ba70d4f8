"""The operators and methods of `Array`, which are functions of this library."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.numpy import conversion, namespace, scalar_operators
from tracejit.numpy.arguments import is_sequence
from tracejit.numpy.creation import matrices
from tracejit.numpy.elementwise import arithmetic, complex_numbers, logic
from tracejit.numpy.elementwise.bits import reinterpreted
from tracejit.numpy.indexing import reading, selection
from tracejit.numpy.indexing.updates import Indexer
from tracejit.numpy.interop import augmented, dispatch, dlpack
from tracejit.numpy.manipulation import joining, shapes
from tracejit.numpy.products import matrix_products
from tracejit.numpy.reducing import reductions
from tracejit.numpy.sorting import masks, searching, sorts
from tracejit.numpy.statistics import moments
from tracejit.sharding.arrays import sharding_of
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.scalars import TracedScalar
from tracejit.trace.errors import located
from tracejit.trace.observation import unobserved
from tracejit.trace.tracing.tracer import Tracer

# Sequences are refused here with advice. Python would otherwise repeat them, or compare identities.
_OPERANDS = (Array, float, int, np.ndarray, np.generic, list, tuple, complex)

_REFLECTED: dict[str, Callable[[Any, Any], Any]] = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "divmod": arithmetic.divmod,
    "pow": arithmetic.power,
    "matmul": matrix_products.matmul,
    "and": logic.bitwise_and,
    "or": logic.bitwise_or,
    "xor": logic.bitwise_xor,
    "lshift": logic.left_shift,
    "rshift": logic.right_shift,
}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": logic.equal,
    "ne": logic.not_equal,
    "lt": logic.less,
    "le": logic.less_equal,
    "gt": logic.greater,
    "ge": logic.greater_equal,
}


def _operator(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Array, Any], Any]:
    def forward(self: Array, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        if type(self) is TracedScalar or self.type is scalar_operators.FLAG:
            return scalar_operators.apply(function, self, other)
        return function(self, other)

    def backward(self: Array, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        if type(self) is TracedScalar or self.type is scalar_operators.FLAG:
            return scalar_operators.apply(function, other, self)
        return function(other, self)

    forward.__name__ = backward.__name__ = function.__name__
    return backward if reflected else forward


def _reshape(self: Array, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
    """The same elements in another shape, given as one tuple or as separate sizes."""
    return shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order)


def _transpose(self: Array, *axes: Any) -> Array:
    """Put the axes in the order given as one tuple or as separate numbers, by default the reverse one."""
    if len(axes) == 1 and (axes[0] is None or is_sequence(axes[0])):
        return shapes.transpose(self, axes[0])
    return shapes.transpose(self, axes or None)


def _astype(self: Array, dtype: Any, copy: bool = False, device: namespace.DeviceLike = None) -> Array:
    """The values in another dtype."""
    return conversion.astype(self, dtype, copy=copy, device=device)


def _not_whole(x: Array, target: np.dtype) -> ValueError:
    return located(ValueError, f"view: the last axis of {x.type} does not hold a whole number of {target}.")


def _view(self: Array, dtype: Any) -> Array:
    target = self.dtype if dtype is None else dtypes.canonical(dtype, "view")
    if target == self.dtype:
        return self.with_weak_type(False)
    if self.dtype in dtypes.COMPLEX:
        parts = joining.stack([self.real, self.imag], -1)
        result = _view(shapes.reshape(parts, (*self.shape[:-1], 2 * math.prod(self.shape[-1:]))), target)
        return result[0] if not self.ndim and target.itemsize == self.itemsize else result
    if target in dtypes.COMPLEX:
        if math.prod(self.shape[-1:]) * self.itemsize % target.itemsize:
            raise _not_whole(self, target)
        parts = _view(shapes.atleast_1d(self), dtypes.PART[target])
        result = complex_numbers.from_parts(parts[..., 0::2], parts[..., 1::2])
        return result if self.ndim else result[0]
    x, bits = (
        conversion.astype(self, np.uint8) if self.dtype == dtypes.BOOL else self,
        dtypes.UINT8 if target == dtypes.BOOL else target,
    )
    if x.itemsize != bits.itemsize and (not x.ndim or x.shape[-1] * x.itemsize % bits.itemsize):
        raise _not_whole(self, target)
    if x.itemsize == bits.itemsize:
        return conversion.astype(reinterpreted("view", x, bits), target)
    count = x.shape[-1] * x.itemsize // bits.itemsize
    if x.itemsize < bits.itemsize:
        x = shapes.reshape(x, (*x.shape[:-1], count, bits.itemsize // x.itemsize))
    return conversion.astype(
        shapes.reshape(reinterpreted("view", x, bits), (*self.shape[:-1], count)), target
    )


def _view_method(self: Array, dtype: Any = None, *more: Any) -> Array:
    """The same bytes as another dtype. If its width differs, so does the length of the last axis."""
    if more or isinstance(dtype, int | tuple):
        raise located(TypeError, "view: it takes one dtype, as in NumPy. For another shape, use reshape.")
    return _view(self, dtype)


def _flatten(self: Array, order: str = "C") -> Array:
    """The elements along one axis."""
    if not isinstance(order, str):
        advice = "To keep some axes, use reshape, as in x.reshape(len(x), -1)."
        raise located(TypeError, f"flatten: it takes an order, as in NumPy, but got {order!r}. {advice}")
    return shapes.ravel(self, order)


def _contains(self: Array, value: Any) -> bool:
    return bool(reductions.any(logic.equal(self, value)))


_METHODS: dict[str, Any] = {
    "__abs__": scalar_operators.unary(arithmetic.absolute),
    "__array_function__": dispatch.array_function,
    "__array_namespace__": namespace.array_namespace,
    "__array_ufunc__": dispatch.array_ufunc,
    "__contains__": _contains,
    "__dlpack__": dlpack.dlpack,
    "__dlpack_device__": dlpack.dlpack_device,
    "__getitem__": reading.read,
    "__invert__": scalar_operators.unary(logic.invert),
    "__neg__": scalar_operators.unary(arithmetic.negative),
    "__pos__": scalar_operators.unary(arithmetic.positive),
    "__round__": scalar_operators.rounded,
    "T": property(unobserved(shapes.transpose)),
    "at": property(Indexer),
    "mT": property(unobserved(shapes.matrix_transpose)),
    "sharding": property(sharding_of),
    "real": property(unobserved(complex_numbers.real)),
    "imag": property(unobserved(complex_numbers.imag)),
    "astype": _astype,
    "compress": masks.compress_method,
    "conj": complex_numbers.conjugate,
    "view": _view_method,
    "flatten": _flatten,
    "reshape": _reshape,
    "to_device": namespace.to_device,
    "transpose": _transpose,
}
_NAMESAKES: list[Callable[..., Any]] = [
    *(complex_numbers.conjugate, searching.nonzero, searching.searchsorted, selection.choose, selection.take),
    *(
        arithmetic.clip,
        arithmetic.round,
        conversion.copy,
        joining.repeat,
        matrices.diagonal,
        matrix_products.trace,
    ),
    *(
        matrix_products.dot,
        shapes.ravel,
        shapes.squeeze,
        shapes.swapaxes,
        moments.mean,
        moments.std,
        moments.var,
    ),
    *(
        reductions.all,
        reductions.any,
        reductions.argmax,
        reductions.argmin,
        reductions.cumprod,
        reductions.cumsum,
    ),
    *(sorts.argpartition, sorts.argsort, sorts.sort),
    *(reductions.max, reductions.min, reductions.prod, reductions.ptp, reductions.sum),
]


def install_methods() -> None:
    """Give `Array` its operators and methods. The package calls this once, when it is imported."""
    methods = {**_METHODS, **{function.__name__: function for function in _NAMESAKES}}
    for name, function in (_REFLECTED | _COMPARISONS).items():
        methods[f"__{name}__"] = _operator(function)
    for name, function in _REFLECTED.items():
        methods[f"__r{name}__"] = _operator(function, reflected=True)
    for name, method in methods.items():
        setattr(Array, name, method)
    Tracer.__array_ufunc__ = augmented.tracer_ufunc  # type: ignore[attr-defined]
