"""`BCOO`, `BCSR`, and the operators that all of JAX's sparse classes share. Each stores a Tensor."""

from __future__ import annotations

import abc
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

import tracejit.numpy as tnp
from tracejit import tree_util
from tracejit.api.arguments import is_array_like
from tracejit.compat.narrowing import narrowed_dtype, narrowed_operand, narrowed_result
from tracejit.sparse.tensors import arithmetic, compression, interpreter, layout, shapes
from tracejit.sparse.tensors.layout import Tensor
from tracejit.sparse.validation import checked_capacity, refuse_if, require_scipy
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.boundary import public_methods
from tracejit.trace.errors import located
from tracejit.trace.errors.warnings import warn
from tracejit.trace.types import Shape


class SparseEfficiencyError(ValueError):
    """An operation would store far more than the entries."""


class SparseEfficiencyWarning(UserWarning):
    """An operation stores far more than the entries."""


def as_array(x: Any, name: str) -> Array:
    array = to_input(tnp.asarray(x) if isinstance(x, list | tuple) else x, name)
    return narrowed_result(array.with_weak_type(False) if array.weakness else array)


def operand(x: Any) -> Any:
    """A sparse array as a Tensor. Anything else stays."""
    return x._tensor() if isinstance(x, JAXSparse) else narrowed_operand(x)


def result(x: Any, format: type[JAXSparse] | None = None) -> Any:
    """A Tensor as a sparse array: in this format if that can hold it, and otherwise as a BCOO."""
    if not isinstance(x, Tensor):
        return narrowed_result(x)
    refuse_if(
        max(x.sizes, default=0) > dtypes.extremes(narrowed_dtype(x.indices.dtype))[1],
        f"a sparse array of shape {x.shape} needs 64-bit indices. Set jax_enable_x64.",
    )
    x = Tensor(as_array(x.data, "sparse"), narrowed_result(x.indices), x.sizes, x.is_sorted, x.is_unique)
    return (format if format and format._holds(x) else BCOO)._of(x)


def _binary(function: Any, reflected: bool = False) -> Any:
    def method(self: JAXSparse, other: Any) -> Any:
        if not (is_array_like(other) or isinstance(other, JAXSparse)):
            return NotImplemented
        operands = (operand(self), operand(other))[:: -1 if reflected else 1]
        return result(function(*operands), type(self))

    return method


def _subtract(x: Any, y: Any) -> Any:
    dtype = tnp.result_type(*(each.data if isinstance(each, Tensor) else each for each in (x, y)))
    y = y.with_data(y.data.astype(dtype)) if isinstance(y, Tensor) else tnp.asarray(y, dtype)
    return arithmetic.add(x, arithmetic.negative(y))


def _traced(function: Any) -> Any:
    """A function of arrays, applied to operands that may be Tensors."""
    return lambda *operands: interpreter.apply("sparse", function, operands)


@public_methods()
class JAXSparse(abc.ABC):
    """The base of the sparse formats."""

    __array_ufunc__ = None  # NumPy then leaves `array @ sparse` to this class
    __hash__ = None  # type: ignore[assignment]
    _leaves: ClassVar[tuple[str, ...]]
    _static: ClassVar[tuple[str, ...]]
    data: Array

    @abc.abstractmethod
    def _tensor(self) -> Tensor: ...

    @classmethod
    @abc.abstractmethod
    def _of(cls, x: Tensor) -> Self: ...

    @classmethod
    def _holds(cls, x: Tensor) -> bool:
        return len(x.sizes) == len(x.shape) == 2

    @property
    @abc.abstractmethod
    def shape(self) -> Shape: ...

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(self, x) for x in self._leaves], tuple(getattr(self, x) for x in self._static)

    @classmethod
    def tree_unflatten(cls, aux_data: Sequence[Any], children: Sequence[Any]) -> Self:
        made = cls.__new__(cls)
        vars(made).update(zip(cls._leaves + cls._static, (*children, *aux_data), strict=True))
        return made

    dtype = property(lambda self: self.data.dtype)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    nse = property(lambda self: self.data.shape[getattr(self, "n_batch", 0)])
    T = property(lambda self: self.transpose())

    def __repr__(self) -> str:
        if not all(hasattr(x, "shape") for x in self.tree_flatten()[0]):
            return f"{type(self).__name__}(<invalid>)"
        counts = [f", {name}={n}" for name in ("n_batch", "n_dense") if (n := getattr(self, name, 0))]
        return f"{type(self).__name__}({self.dtype}{list(self.shape)}, nse={self.nse}{''.join(counts)})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise located(TypeError, f"expected a dense array, but got {self}. Use .todense().")

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def block_until_ready(self) -> Self:
        self.data.block_until_ready()
        return self

    @classmethod
    def fromdense(
        cls,
        mat: Any,
        *,
        nse: int | None = None,
        index_dtype: Any = np.int32,
        n_dense: int = 0,
        n_batch: int = 0,
    ) -> Self:
        """The first `nse` elements that are not zero, or all of them if the array is not traced."""
        name = f"{cls.__name__}.fromdense"
        x = layout.from_dense(
            name, as_array(mat, name), checked_capacity(name, nse), n_batch, n_dense, index_dtype
        )
        return cls._converted(name, x)

    @classmethod
    def _converted(cls, name: str, x: Tensor) -> Self:
        refuse_if(
            not cls._holds(x), f"{name}: expected two sparse axes, but got the shape {x.shape}. Use BCOO."
        )
        return result(x, cls)

    @classmethod
    def from_scipy_sparse(
        cls, mat: Any, *, index_dtype: Any = None, n_dense: int = 0, n_batch: int = 0
    ) -> Self:
        """A copy of the entries of a SciPy matrix."""
        name = f"{cls.__name__}.from_scipy_sparse"
        require_scipy(name, mat)
        coo = mat.tocoo()
        indices = np.stack([coo.row, coo.col], 1).astype(np.int32 if index_dtype is None else index_dtype)
        layout.require_layout(name, 2, n_batch, n_dense)
        x = Tensor(as_array(coo.data, name), as_array(indices, name), tuple(coo.shape))
        return cls._converted(name, layout.with_layout(x, n_batch, n_dense))

    def todense(self) -> Array:
        return layout.to_dense(self._tensor())

    def astype(self, dtype: Any) -> Self:
        return result(_traced(lambda x: x.astype(dtype))(self._tensor()), type(self))

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        order = range(self.ndim)[::-1] if axes is None else [n + self.ndim if n < 0 else n for n in axes]
        return result(shapes.transpose(self._tensor(), tuple(order)), type(self))

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return result(_traced(lambda x: x.reshape(*shape, order=order))(self._tensor()))

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        return result(_traced(lambda x: x.sum(*args, **kwargs))(self._tensor()))

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> Self:
        capacity = checked_capacity("sum_duplicates", nse)
        return result(layout.without_duplicates(self._tensor(), capacity, remove_zeros), type(self))

    def __getitem__(self, index: Any) -> Any:
        return result(_traced(lambda x: x[index])(self._tensor()))

    def __neg__(self) -> Self:
        return result(arithmetic.negative(self._tensor()), type(self))

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return result(arithmetic.map_entries(tnp.abs, self._tensor()), type(self))

    def __pow__(self, exponent: Any) -> Self:
        return result(_traced(lambda x: x**exponent)(self._tensor()), type(self))

    __add__ = __radd__ = _binary(arithmetic.add)
    __mul__ = __rmul__ = _binary(arithmetic.multiply)
    __sub__, __rsub__ = _binary(_subtract), _binary(_subtract, reflected=True)
    __truediv__ = _binary(arithmetic.divide)
    __matmul__, __rmatmul__ = _binary(arithmetic.matmul), _binary(arithmetic.matmul, reflected=True)


def checked_parts(name: str, args: Any, count: int, shape: Any) -> tuple[list[Array], Shape]:
    refuse_if(len(args) != count, f"{name}: expected {count} arrays, but got {len(args)}.")
    data, *indices = (as_array(x, name) for x in args)
    for index in indices:
        refuse_if(
            index.dtype not in dtypes.INTEGER, f"{name}: expected integer indices, but got {index.type}."
        )
    return [data, *indices], tuple(map(operator.index, shape))


def fitted(
    name: str, shape: Shape, batch: Shape, parts: Sequence[Array], cores: Sequence[Shape]
) -> list[Array]:
    """Arrays that have the batch axes, or ones in their place, and then these shapes."""
    for x, core in zip(parts, cores):
        fits = x.shape[len(batch) :] == core and all(n in (1, size) for n, size in zip(x.shape, batch))
        problem = f"arrays of the shapes {[x.shape for x in parts]} do not make one of the shape {shape}"
        refuse_if(not fits or x.ndim != len(batch + core), f"{name}: {problem}.")
    return [
        x if x.shape == batch + core else tnp.broadcast_to(x, batch + core) for x, core in zip(parts, cores)
    ]


class _Batched(JAXSparse):
    """A format with batch axes and dense axes, whose sizes are those of its leaves."""

    _static = ("_sizes", "indices_sorted", "unique_indices")
    _sizes: Shape
    indices: Array
    indices_sorted: bool
    unique_indices: bool
    n_batch: Any

    n_sparse = property(lambda self: len(self._sizes))
    n_dense = property(lambda self: len(self.data.shape) - self.n_batch - 1)

    @property
    def shape(self) -> Shape:
        return (*self.data.shape[: self.n_batch], *self._sizes, *self.data.shape[self.n_batch + 1 :])


@tree_util.register_pytree_node_class
@public_methods()
class BCOO(_Batched):
    """Batched coordinates: `data` is (batch, entries, dense), and `indices` (batch, entries, sparse)."""

    _leaves = ("data", "indices")
    n_batch = property(lambda self: len(self.indices.shape) - 2)

    def __init__(
        self, args: Any, *, shape: Sequence[int], indices_sorted: bool = False, unique_indices: bool = False
    ) -> None:
        (data, indices), shape = checked_parts("BCOO", args, 2, shape)
        first, (nse, count) = indices.ndim - 2, (0, 0, *indices.shape)[-2:]
        problem = f"indices of the shape {indices.shape} do not fit the shape {shape}"
        refuse_if(first < 0 or first + count > len(shape), f"BCOO: {problem}.")
        cores = (nse, *shape[first + count :]), (nse, count)
        self.data, self.indices = fitted("BCOO", shape, shape[:first], (data, indices), cores)
        self._sizes = shape[first : first + count]
        self.indices_sorted, self.unique_indices = indices_sorted, unique_indices

    def _tensor(self) -> Tensor:
        data, indices = (as_array(x, "BCOO") for x in (self.data, self.indices))
        return Tensor(data, indices, self._sizes, self.indices_sorted, self.unique_indices)

    @classmethod
    def _of(cls, x: Tensor) -> Self:
        return cls.tree_unflatten((x.sizes, x.is_sorted, x.is_unique), (x.data, x.indices))

    @classmethod
    def _holds(cls, x: Tensor) -> bool:
        return True

    def sort_indices(self) -> Self:
        return result(layout.sorted_entries(self._tensor()))

    def update_layout(
        self, *, n_batch: int | None = None, n_dense: int | None = None, on_inefficient: str | None = "error"
    ) -> Self:
        """The same array with other numbers of batch and dense axes. More of either takes more memory."""
        wanted = self.n_batch if n_batch is None else n_batch, self.n_dense if n_dense is None else n_dense
        layout.require_layout("update_layout", self.ndim, *wanted)
        problem = f'expected on_inefficient to be "error", "warn" or None, but got {on_inefficient!r}'
        refuse_if(on_inefficient not in ("error", "warn", None), f"update_layout: {problem}.")
        sparse = range(self.n_batch, self.n_batch + self.n_sparse)
        if any(self.shape[n] > 1 and not wanted[0] <= n < self.ndim - wanted[1] for n in sparse):
            message = (
                f"update_layout: n_batch={wanted[0]} and n_dense={wanted[1]} store {self} inefficiently."
            )
            if on_inefficient == "error":
                raise located(SparseEfficiencyError, f"{message} To allow that, pass on_inefficient=None.")
            if on_inefficient == "warn":
                warn(message, SparseEfficiencyWarning)
        return result(layout.with_layout(self._tensor(), *wanted))


@tree_util.register_pytree_node_class
@public_methods()
class BCSR(_Batched):
    """Batched compressed rows: `BCSR((data, indices, indptr), shape=...)`."""

    _leaves = ("data", "indices", "indptr")
    n_batch = property(lambda self: len(self.indices.shape) - 1)

    def __init__(
        self, args: Any, *, shape: Sequence[int], indices_sorted: bool = False, unique_indices: bool = False
    ) -> None:
        parts, shape = checked_parts("BCSR", args, 3, shape)
        first, entries = parts[1].ndim - 1, parts[1].shape[-1:]
        problem = f"indices of the shape {parts[1].shape} do not fit the shape {shape}"
        refuse_if(first < 0 or first + 2 > len(shape), f"BCSR: {problem}.")
        cores = entries + shape[first + 2 :], entries, (shape[first] + 1,)
        self.data, self.indices, self.indptr = fitted("BCSR", shape, shape[:first], parts, cores)
        self._sizes = shape[first : first + 2]
        self.indices_sorted, self.unique_indices = indices_sorted, unique_indices

    def _tensor(self) -> Tensor:
        data, indices, indptr = (as_array(x, "BCSR") for x in self.tree_flatten()[0])
        return compression.expanded(data, indices, indptr, self._sizes)

    @classmethod
    def _of(cls, x: Tensor) -> Self:
        return cls.tree_unflatten((x.sizes, False, False), compression.compressed(x))

    @classmethod
    def _holds(cls, x: Tensor) -> bool:
        return len(x.sizes) == 2

    @classmethod
    def from_bcoo(cls, arr: BCOO) -> Self:
        return cls._converted("BCSR.from_bcoo", arr._tensor())

    def to_bcoo(self) -> BCOO:
        return result(self._tensor())
