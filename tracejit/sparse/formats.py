"""`CSR` and `COO`: a vector of values and a pattern, with the operators of a matrix."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

import tracejit.numpy as tnp
from tracejit.api.arguments import is_array_like
from tracejit.numpy.arguments import static_int
from tracejit.numpy.operands import promoted, shape_of, widened
from tracejit.primitives.views import reshaped
from tracejit.sparse import combining, dense, mapping, solving, validation
from tracejit.sparse.patterns import Fixed, Pattern, Varying
from tracejit.sparse.validation import checked_capacity, checked_numbers, is_scipy, refuse_if
from tracejit.trace.array import Array
from tracejit.trace.boundary import public_methods
from tracejit.trace.errors import located
from tracejit.trace.nodes import GetAttrKey
from tracejit.trace.pytrees import registry
from tracejit.trace.types import Shape


@public_methods()
class Matrix:
    """What the two formats share."""

    __slots__ = ("_data", "_held", "_pattern")
    __array_ufunc__ = None  # NumPy then leaves `array @ matrix` to this class
    _compressed: ClassVar[bool]
    _index_names: ClassVar[tuple[str, str]]
    _data: Array
    _pattern: Pattern
    _held: bool
    ndim = 2

    def _build(self, parts: Any, shape: Any) -> None:
        name = type(self).__name__
        if not isinstance(parts, tuple | list) or len(parts) != 3 or shape is None:
            raise located(
                TypeError,
                f"{name}: expected (data, {', '.join(self._index_names)}) and a shape. "
                f"To convert a matrix, use {name}.from_dense or {name}.from_scipy.",
            )
        shape, data = validation.checked_shape(name, shape), checked_numbers(name, parts[0])
        refuse_if(data.ndim != 1, f"{name}: expected a vector of values, but got {data.type}.")
        pattern = validation.checked_pattern(name, self._compressed, shape, parts[1:], len(data))
        self._data, self._pattern, self._held = data, pattern, False

    @classmethod
    def _of(cls, data: Any, pattern: Pattern) -> Self:
        matrix = cls.__new__(cls)
        matrix._data, matrix._pattern, matrix._held = data, pattern, False
        return matrix

    # As a pytree.

    def _flatten(self) -> tuple[Sequence[Any], Any, Sequence[Any]]:
        pattern = self._pattern
        if self._held or isinstance(pattern, Fixed):
            return (self._data,), pattern, (GetAttrKey("data"),)
        keys = [GetAttrKey(name) for name in ("data", *self._index_names)]
        return (self._data, *pattern.indices), pattern.shape, keys

    @classmethod
    def _unflatten(cls, static: Any, leaves: Sequence[Any]) -> Self:
        data, *indices = leaves
        if not indices:
            return cls._of(data, static)
        pattern = Varying(cls._compressed, static, *indices)
        pattern.is_valid = False
        return cls._of(data, pattern)

    def __differentiable__(self) -> Self:
        """The same matrix with its values as its only leaf, so that a gradient gets its pattern."""
        held = self._of(self._data, self._pattern)
        held._held = True
        return held

    # Attributes.

    @property
    def data(self) -> Array:
        """The value of each stored entry."""
        return self._data

    @property
    def shape(self) -> Shape:
        """(rows, columns)."""
        return self._pattern.shape

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the values."""
        return self._data.dtype

    @property
    def nse(self) -> int:
        """The number of stored entries, with duplicates and padding."""
        return self._pattern.nse

    def _index(self, number: int) -> Array:
        index = self._pattern.indices[number]
        return index.with_weak_type(False) if isinstance(self._pattern, Fixed) else index

    def _parts(self, name: str) -> combining.Parts:
        """The values and the pattern, which a transform or `tree.map` may have left in any state."""
        pattern, leaves = self._pattern, self._flatten()[0]
        nse = math.prod(shape_of(pattern.indices[0])[-1:])
        expected = [(nse,), (nse,), (pattern.shape[0] + 1 if self._compressed else nse,)][: len(leaves)]
        refuse_if(
            list(map(shape_of, leaves)) != expected,
            f"{name}: expected a {type(self).__name__} whose leaves have the shapes {expected}, but got "
            f"{list(map(shape_of, leaves))}. Use a batch of matrices through vmap.",
        )
        if isinstance(pattern, Varying):
            pattern = validation.checked_varying(name, pattern, nse)
        return checked_numbers(name, self._data), pattern

    def __repr__(self) -> str:
        if not all(map(is_array_like, self._flatten()[0])):
            return f"{type(self).__name__}(shape={self.shape}, leaves={list(self._flatten()[0])})"
        kind = "" if isinstance(self._pattern, Fixed) else ", varying"
        return f"{type(self).__name__}({tnp.result_type(self._data)}{list(self.shape)}, nse={self.nse}{kind})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise located(TypeError, f"expected a dense array, but got {self}. Use .todense() or .to_scipy().")

    # Conversions.

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        """A copy of a SciPy matrix or array of any format, with the entries of its `tocsr` or `tocoo`."""
        validation.require_scipy(f"{cls.__name__}.from_scipy", matrix)
        own: Any = cls
        if cls._compressed:
            csr = matrix.tocsr()
            return own((csr.data[: csr.nnz], csr.indices[: csr.nnz], csr.indptr), shape=csr.shape)
        coo = matrix.tocoo()
        return own((coo.data, coo.row, coo.col), shape=coo.shape)

    def to_scipy(self) -> Any:
        """A SciPy `csr_array` or `coo_array` with its own copy of the entries.

        Half precision becomes float32.
        """
        from scipy.sparse import coo_array, csr_array

        data, pattern = combining.made_fixed("to_scipy", *self._parts("to_scipy"), "Call it outside jit.")
        values, (first, second) = np.array(widened(data)), map(np.array, pattern.host)
        if self._compressed:
            return csr_array((values, first, second), self.shape)
        return coo_array((values, (first, second)), self.shape)

    @classmethod
    def from_dense(cls, x: Any, *, nse: int | None = None) -> Self:
        """The elements of `x` that are not zero. A traced `x` needs the capacity `nse`."""
        name = f"{cls.__name__}.from_dense"
        if is_scipy(x):
            raise located(TypeError, f"{name}: expected a dense matrix, but got SciPy's. Use from_scipy.")
        x = checked_numbers(name, x)
        refuse_if(x.ndim != 2, f"{name}: expected a matrix, but got {x.type}.")
        return cls._of(*combining.from_dense(name, x, cls._compressed, checked_capacity(name, nse)))

    def todense(self) -> Array:
        """The matrix as an Array, in which duplicates are added up."""
        return dense.to_dense(*self._parts("todense"))

    def tocsr(self) -> CSR:
        """The same entries as a CSR."""
        return CSR._of(*combining.rearranged(*self._parts("tocsr"), compressed=True))

    def tocoo(self) -> COO:
        """The same entries as a COO."""
        return COO._of(*combining.rearranged(*self._parts("tocoo"), compressed=False))

    def fixed(self) -> Self:
        """The same matrix with no padding, and a pattern that is part of its structure as a pytree."""
        return self._of(*combining.made_fixed("fixed", *self._parts("fixed"), "Call it outside jit."))

    def varying(self, nse: int | None = None) -> Self:
        """The same matrix with its indices as leaves, and room for `nse` entries.

        Matrices of one shape and `nse` then share a trace, a loop's carry, or a batch.
        """
        capacity = checked_capacity("varying", nse)
        return self._of(*combining.made_varying("varying", *self._parts("varying"), capacity))

    def with_data(self, data: Any) -> Self:
        """A matrix with this pattern and other values."""
        values = checked_numbers("with_data", data)
        refuse_if(
            values.shape != (self.nse,), f"with_data: expected {self.nse} values, but got {values.type}."
        )
        # Through `where`, so that an infinite slope at the padding adds nothing to a gradient.
        values, pattern = self._of(values, self._pattern)._parts("with_data")
        return self._of(pattern.without_padding(values), pattern)

    def astype(self, dtype: Any) -> Self:
        """The same entries in another dtype."""
        return self.with_data(self._parts("astype")[0].astype(dtype))

    def transpose(self) -> Self:
        """The transpose, in the same format."""
        return self._of(*combining.rearranged(*self._parts("transpose"), self._compressed, transposed=True))

    @property
    def T(self) -> Self:
        """The transpose, in the same format."""
        return self.transpose()

    def diagonal(self, k: int = 0) -> Array:
        """The main diagonal as a dense vector, or the one `k` places above it. A negative `k` is below."""
        return dense.diagonal(*self._parts("diagonal"), static_int("diagonal", k, "k"))

    def __spsolve__(self, b: Any) -> Array:
        """For `spsolve`, whose package is below this one."""
        return solving.solve("spsolve", *self._parts("spsolve"), checked_numbers("spsolve", b))

    # Sums.

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> Array:
        """The dense sum over one axis or both, in the dtype that `tracejit.numpy.sum` gives."""
        data, pattern = self._parts("sum")
        given = (0, 1) if axis is None else axis if isinstance(axis, tuple) else (axis,)
        axes = {int(n) % 2 for n in given if isinstance(n, int | np.integer) and -2 <= n < 2}
        refuse_if(
            not given or len(axes) != len(given), f"sum: expected the axis 0, 1 or both, but got {axis!r}."
        )
        shape = [1 if n in axes else size for n, size in enumerate(self.shape) if keepdims or n not in axes]
        total = (
            pattern.without_padding(data).sum() if len(axes) == 2 else dense.sums_along(data, pattern, *axes)
        )
        return reshaped(total, shape)

    def add(self, other: Any, *, nse: int | None = None) -> Self:
        """`self + other` for a sparse `other`, with room for `nse` entries."""
        if not isinstance(other := _converted(other), Matrix):
            raise located(TypeError, f"add: expected a sparse matrix, but got {type(other).__name__}. Use +.")
        self._require_shape("add", other.shape)
        (a, first), (b, second) = self._parts("add"), other._parts("add")
        a, b = promoted("add", a, b)
        return self._of(*combining.add("add", a, first, b, second, checked_capacity("add", nse)))

    def _require_shape(self, name: str, shape: Shape) -> None:
        refuse_if(shape != self.shape, f"{name}: expected equal shapes, but got {self.shape} and {shape}.")

    def __add__(self, other: Any) -> Any:
        if isinstance(other := _converted(other), Matrix):
            return self.add(other)
        if not is_array_like(other):
            return NotImplemented
        if isinstance(other, int | float) and other == 0:  # where Python's `sum` starts
            return self
        if not shape_of(other):
            problem = "a number added to a sparse matrix would fill it"
            raise located(
                TypeError, f"add: {problem}. Use .todense(), or .with_data() for the entries alone."
            )
        return self.todense() + other

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if not isinstance(other := _converted(other), Matrix) and not is_array_like(other):
            return NotImplemented
        # Promoted first: an unsigned operand would wrap at its own width.
        wide = tnp.result_type(self._data, other._data if isinstance(other, Matrix) else other)
        return self + -(other.astype(wide) if isinstance(other, Matrix) or shape_of(other) else other)

    def __rsub__(self, other: Any) -> Any:
        if isinstance(other := _converted(other), Matrix):
            return other - self
        if is_array_like(other):
            return -self.astype(tnp.result_type(self._data, other)) + other
        return NotImplemented

    # Scaling.

    def _scaled(self, name: str, operation: Callable[[Any, Any], Array], factor: Any) -> Self:
        if isinstance(factor, Matrix) or is_scipy(factor):
            problem = "expected a number or a dense array, but got a sparse matrix"
            raise located(TypeError, f"{name}: {problem}. For the matrix product use @.")
        if not is_array_like(factor):
            return NotImplemented
        data, pattern = self._parts(name)
        scaled = operation(data, dense.at_entries(name, factor, pattern))
        return self._of(pattern.without_padding(scaled).with_weak_type(False), pattern)

    def __mul__(self, factor: Any) -> Self:
        return self._scaled("multiply", tnp.multiply, factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Self:
        return self._scaled("divide", tnp.divide, divisor)

    def __neg__(self) -> Self:
        return self.with_data(-self._parts("negative")[0])

    def __pos__(self) -> Self:
        return self

    # Products.

    def __matmul__(self, other: Any) -> Any:
        return _product("matmul", self, other, None) if _is_operand(other) else NotImplemented

    def __rmatmul__(self, other: Any) -> Any:
        return _product("matmul", other, self, None) if _is_operand(other) else NotImplemented


class CSR(Matrix):
    """Compressed sparse rows: `CSR((data, indices, indptr), shape=(rows, columns))`.

    Row `r` has the values `data[indptr[r]:indptr[r + 1]]`, in the columns that `indices` gives. Columns may
    be unsorted, and duplicates add up.
    """

    __slots__ = ()
    _compressed, _index_names = True, ("indices", "indptr")

    def __init__(self, parts: Sequence[Any], shape: Sequence[int] | None = None) -> None:
        self._build(parts, shape)

    @property
    def indices(self) -> Array:
        """The column of each entry."""
        return self._index(0)

    @property
    def indptr(self) -> Array:
        """Where each row's entries start, and where those of the last one stop."""
        return self._index(1)


class COO(Matrix):
    """Coordinates: `COO((data, row, col), shape=(rows, columns))`, or SciPy's `(data, (row, col))`.

    Entries may be in any order, and duplicates add up.
    """

    __slots__ = ()
    _compressed, _index_names = False, ("row", "col")

    def __init__(self, parts: Sequence[Any], shape: Sequence[int] | None = None) -> None:
        nested = isinstance(parts, tuple | list) and len(parts) == 2 and isinstance(parts[1], tuple | list)
        self._build((parts[0], *parts[1]) if nested else parts, shape)

    @property
    def row(self) -> Array:
        """The row of each entry."""
        return self._index(0)

    @property
    def col(self) -> Array:
        """The column of each entry."""
        return self._index(1)


for _format in (CSR, COO):
    registry.register("sparse", _format, _format._flatten, _format._unflatten)
    registry.indexed[_format] = functools.partial(mapping.checked, _format._compressed)


def _is_operand(x: Any) -> bool:
    return isinstance(x, Matrix) or is_array_like(x) or is_scipy(x)


def _converted(x: Any) -> Any:
    return CSR.from_scipy(x) if is_scipy(x) else x


def _product(name: str, a: Any, b: Any, nse: int | None) -> Any:
    a, b = _converted(a), _converted(b)
    left, right = shape_of(a), shape_of(b)
    refuse_if(
        not left or not right or left[-1] != right[max(len(right) - 2, 0)],
        f"{name}: expected the columns of the first operand to match the rows of the second, "
        f"but got the shapes {left} and {right}. To scale a matrix use *.",
    )
    if isinstance(a, Matrix) and isinstance(b, Matrix):
        validation.checked_shape(name, (left[0], right[1]))
        (x, first), (y, second) = a._parts(name), b._parts(name)
        x, y = promoted(name, x, y)
        return a._of(*combining.multiply(name, x, first, y, second, nse))
    refuse_if(nse is not None, f"{name}: nse is for a sparse result, but this one is dense. Leave it out.")
    matrix, x = (a, b) if isinstance(a, Matrix) else (b, a)
    data, pattern = matrix._parts(name)
    return dense.product(name, data, pattern, x, on_left=matrix is b)


def structured_dot(a: Any, b: Any, *, nse: int | None = None) -> Any:
    """`a @ b`, where one or both are sparse. The gradient by a sparse operand has that operand's pattern.

    With a dense operand the result is dense. With two sparse ones it is sparse, in the format of `a`, and
    needs the capacity `nse` if either pattern is traced. SciPy's matrices are taken as constants.
    """
    if not (_is_operand(a) and _is_operand(b)) or (is_array_like(a) and is_array_like(b)):
        got = f"{type(a).__name__} and {type(b).__name__}"
        raise located(
            TypeError, f"structured_dot: expected a sparse matrix and another matrix, but got {got}."
        )
    return _product("structured_dot", a, b, checked_capacity("structured_dot", nse))
