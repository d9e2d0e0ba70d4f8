"""The operators and methods of `Array` that are library functions. Importing this module attaches them."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from tracejit.numpy import conversion, namespace, scalar_operators
from tracejit.numpy.arguments import is_sequence
from tracejit.numpy.creation import matrices
from tracejit.numpy.elementwise import arithmetic, complex_numbers, logic
from tracejit.numpy.indexing import reading, selection
from tracejit.numpy.indexing.updates import Indexer
from tracejit.numpy.interop import augmented, cuda_arrays, dispatch, dlpack
from tracejit.numpy.manipulation import joining, shapes
from tracejit.numpy.manipulation.bit_packing import reinterpreted
from tracejit.numpy.products import matrix_products
from tracejit.numpy.reducing import reductions
from tracejit.numpy.sorting import searching, sorts
from tracejit.numpy.statistics import moments
from tracejit.sharding import parts
from tracejit.sharding.arrays import sharding_of
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.scalars import TracedScalar
from tracejit.trace.boundary import array_method as method
from tracejit.trace.boundary import public, pure
from tracejit.trace.errors import located

Method = Callable[..., Any]

_OPERANDS = (Array, float, int, np.ndarray, np.generic, complex)
_ARITHMETIC = "add and divmod floordiv lshift matmul mod mul or pow rshift sub truediv xor"


def _is_plain_sequence(x: Any) -> bool:
    """One is refused with advice. Python would otherwise repeat it, or compare identities.

    A subclass with arithmetic of its own, such as a named tuple of arrays, is left to that.
    """
    return isinstance(x, list | tuple) and not any(
        isinstance(getattr(type(x), f"__r{name}__", None), FunctionType) for name in _ARITHMETIC.split()
    )


def _operator(function: Callable[[Any, Any], Any]) -> tuple[Method, Method]:
    """The operator's method, and the reflected one."""

    def forward(self: Array, other: Any) -> Any:
        if not isinstance(other, _OPERANDS) and not _is_plain_sequence(other):
            return NotImplemented
        if type(self) is TracedScalar or self.type is scalar_operators.FLAG:
            return scalar_operators.apply(function, self, other)
        return function(self, other)

    def backward(self: Array, other: Any) -> Any:
        if not isinstance(other, _OPERANDS) and not isinstance(other, list | tuple):
            return NotImplemented
        if type(self) is TracedScalar or self.type is scalar_operators.FLAG:
            return scalar_operators.apply(function, other, self)
        return function(other, self)

    forward.__name__ = backward.__name__ = function.__name__
    return method(forward), method(backward)


def _unary(function: Callable[[Array], Array]) -> Method:
    return method(scalar_operators.unary(function))


def _property(function: Callable[[Array], Array]) -> property:
    return property(public(pure(function)))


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


def _view_method(self: Array, dtype: Any = None, *more: Any, type: None = None) -> Array:
    """The same bytes as another dtype. If its width differs, so does the length of the last axis."""
    if more or type is not None or isinstance(dtype, int | tuple):
        raise located(TypeError, "view: it takes one dtype, as in NumPy. For another shape, use reshape.")
    return _view(self, dtype)


def _flatten(self: Array, order: str = "C") -> Array:
    """The elements along one axis."""
    if not isinstance(order, str):
        advice = "To keep some axes, use reshape, as in x.reshape(len(x), -1)."
        raise located(TypeError, f"flatten: it takes an order, as in NumPy, but got {order!r}. {advice}")
    return shapes.ravel(self, order)


def _byteswap(self: Array) -> Array:
    """The array with the bytes of each number in reverse order."""
    if self.dtype.kind == "c":
        return _view_method(_byteswap(_view_method(self[..., None], self.real.dtype)), self.dtype)[..., 0]
    if self.itemsize == 1:
        return self
    return _view_method(_view_method(self[..., None], np.uint8)[..., ::-1], self.dtype)[..., 0]


def _contains(self: Array, value: Any) -> bool:
    return bool(reductions.any(logic.equal(self, value)))


def abstract_value(self: Array) -> Any:
    """JAX's name for `typeof(x)`. It exists only where `import jax` gives tracejit."""
    raise located(AttributeError, "aval: that is JAX's attribute. Use tracejit.typeof(x).")


class ArrayMethods:
    """The definition of each member that `Array` only declares."""

    __add__, __radd__ = _operator(arithmetic.add)
    __sub__, __rsub__ = _operator(arithmetic.subtract)
    __mul__, __rmul__ = _operator(arithmetic.multiply)
    __truediv__, __rtruediv__ = _operator(arithmetic.divide)
    __floordiv__, __rfloordiv__ = _operator(arithmetic.floor_divide)
    __mod__, __rmod__ = _operator(arithmetic.remainder)
    __divmod__, __rdivmod__ = _operator(arithmetic.divmod)
    __pow__, __rpow__ = _operator(arithmetic.power)
    __matmul__, __rmatmul__ = _operator(matrix_products.matmul)
    __and__, __rand__ = _operator(logic.bitwise_and)
    __or__, __ror__ = _operator(logic.bitwise_or)
    __xor__, __rxor__ = _operator(logic.bitwise_xor)
    __lshift__, __rlshift__ = _operator(logic.left_shift)
    __rshift__, __rrshift__ = _operator(logic.right_shift)
    __eq__, __ne__ = _operator(logic.equal)[0], _operator(logic.not_equal)[0]
    __lt__, __le__ = _operator(logic.less)[0], _operator(logic.less_equal)[0]
    __gt__, __ge__ = _operator(logic.greater)[0], _operator(logic.greater_equal)[0]
    __neg__, __pos__ = _unary(arithmetic.negative), _unary(arithmetic.positive)
    __abs__, __invert__ = _unary(arithmetic.absolute), _unary(logic.invert)
    __round__ = method(scalar_operators.rounded)
    __getitem__, __contains__, at = method(reading.read), method(_contains), property(Indexer)

    __array_ufunc__, __array_function__ = augmented.array_ufunc, method(dispatch.array_function)
    __array_namespace__ = method(namespace.array_namespace)
    __dlpack__, __dlpack_device__ = public(dlpack.dlpack), public(dlpack.dlpack_device)
    __cuda_array_interface__ = property(cuda_arrays.interface_of)
    to_device = method(namespace.to_device)
    sharding, aval = property(sharding_of), property(method(abstract_value))
    addressable_shards, global_shards = property(parts.addressable_shards), property(parts.global_shards)
    addressable_data, unsafe_buffer_pointer = public(parts.addressable_data), public(parts.buffer_pointer)
    is_fully_addressable = property(parts.is_fully_addressable)
    is_fully_replicated = property(parts.is_fully_replicated)
    committed, format = property(parts.is_committed), property(parts.format_of)
    copy_to_host_async, is_ready = public(parts.copy_to_host_async), public(parts.is_ready)
    on_device_size_in_bytes, byteswap = public(parts.local_bytes), method(_byteswap)

    T, mT = _property(shapes.transpose), _property(shapes.matrix_transpose)
    real, imag = _property(complex_numbers.real), _property(complex_numbers.imag)
    conj = conjugate = method(complex_numbers.conjugate)
    astype, view, copy = method(_astype), method(_view_method), method(conversion.copy)
    reshape, transpose, flatten = method(_reshape), method(_transpose), method(_flatten)
    ravel, squeeze, swapaxes = method(shapes.ravel), method(shapes.squeeze), method(shapes.swapaxes)
    take, choose, compress = (
        method(selection.take),
        method(selection.choose),
        method(searching.compress_method),
    )
    repeat, diagonal = method(joining.repeat), method(matrices.diagonal)
    clip, round = method(arithmetic.clip), method(arithmetic.round)
    dot, trace = method(matrix_products.dot), method(matrix_products.trace)
    sum, prod = method(reductions.sum), method(reductions.prod)
    cumsum, cumprod = method(reductions.cumsum), method(reductions.cumprod)
    all, any = method(reductions.all), method(reductions.any)
    max, min, ptp = method(reductions.max), method(reductions.min), method(reductions.ptp)
    argmax, argmin = method(reductions.argmax), method(reductions.argmin)
    mean, std, var = method(moments.mean), method(moments.std), method(moments.var)
    sort, argsort, argpartition = method(sorts.sort), method(sorts.argsort), method(sorts.argpartition)
    nonzero, searchsorted = method(searching.nonzero), method(searching.searchsorted)


for _name, _member in vars(ArrayMethods).items():
    if isinstance(_member, FunctionType | property):
        setattr(Array, _name, _member)
