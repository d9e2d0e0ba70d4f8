"""The class `ufunc`, whose methods work for any function of scalars."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracejit.api.arguments import require_function
from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.api.inspection.shapes import eval_shape
from tracejit.control_flow import scan
from tracejit.numpy.arguments import Axis, one_axis, refuse_out, several_axes, static_int
from tracejit.numpy.elementwise import logic
from tracejit.numpy.elementwise.arithmetic import clip
from tracejit.numpy.index_values import non_negative_index, positions
from tracejit.numpy.indexing.reading import read
from tracejit.numpy.indexing.selection import index_operand
from tracejit.numpy.indexing.update_values import replacement_values
from tracejit.numpy.manipulation.joining import join
from tracejit.numpy.operands import ArrayLike, broadcasted, cast_with_warning, conform, shape_of
from tracejit.numpy.reducing.reductions import kept_shape, mask_for
from tracejit.numpy.ufuncs import folds
from tracejit.numpy.vectorizing import vectorize
from tracejit.primitives.views import move_axis, reshaped
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import array_method, as_user
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

Method = Callable[..., Array]


class ufunc(functools.partial):
    """An element-wise function with NumPy's methods `reduce`, `accumulate`, `reduceat`, `outer` and `at`.

    `func` takes `nin` scalars and returns `nout`. `call` is the same function on whole arrays, if there is
    one, and the other functions replace the methods of their names. See also `frompyfunc`.
    """

    # The base class forwards a call with no Python frame of its own.

    nin: int
    nout: int
    nargs: int
    identity: Any
    """The result of reducing no element, or None."""
    __name__: str
    _methods: dict[str, Method]
    _is_associative = False

    def __new__(
        cls,
        func: Callable[..., Any],
        /,
        nin: int,
        nout: int,
        *,
        name: str | None = None,
        nargs: int | None = None,
        identity: Any = None,
        call: Callable[..., Any] | None = None,
        reduce: Method | None = None,
        accumulate: Method | None = None,
        at: Method | None = None,
        reduceat: Method | None = None,
    ) -> Any:
        require_function(func, "ufunc")
        self = super().__new__(cls, as_user(call) if call else array_method(vectorize(as_user(func))))
        self.__name__, self.__doc__ = name or getattr(func, "__name__", "ufunc"), func.__doc__
        self.nin, self.nout = static_int("ufunc", nin, "nin"), static_int("ufunc", nout, "nout")
        self.nargs, self.identity = nargs or self.nin, identity
        given = {"reduce": reduce, "accumulate": accumulate, "at": at, "reduceat": reduceat}
        self._methods = {key: as_user(method) for key, method in given.items() if method}
        return self

    def __repr__(self) -> str:
        return f"<ufunc {self.__name__!r}>"

    def _binary(self, method: str, out: Any = None) -> str:
        """The name of a method that needs two operands and one result."""
        name = f"{self.__name__}.{method}"
        if (self.nin, self.nout) != (2, 1):
            problem = f"expected a ufunc of 2 operands and 1 result, but it has {self.nin} and {self.nout}."
            raise located(ValueError, f"{name}: {problem}")
        refuse_out(name, out)
        return name

    def _in_result_dtype(self, name: str, x: Array, dtype: Any) -> tuple[Array, folds.Combine]:
        """`x` in the dtype of the totals, and the function that keeps them in it."""
        if dtype is None:
            scalar = ShapeDtypeStruct((), x.dtype, weak_type=x.weakness)
            result = eval_shape(self.func, scalar, scalar)
            kind = result.dtype, result.weakness
        else:
            kind = dtypes.canonical(dtype, name), False
        return cast_with_warning(name, x, *kind), lambda a, b: conform(name, self.func(a, b), kind, a.shape)

    @array_method
    def reduce(
        self,
        a: ArrayLike,
        axis: Axis = 0,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        """Combine the elements along axes, or along all if `axis` is None, starting from `initial`."""
        name = self._binary("reduce", out)
        if method := self._methods.get("reduce"):
            return method(a, axis=axis, dtype=dtype, keepdims=keepdims, initial=initial, where=where)
        whole, combine = self._in_result_dtype(name, to_array(a, name), dtype)
        axes = tuple(sorted(several_axes(name, axis, whole.ndim)))
        x = folds.merged_in_front(whole, axes)
        mask = None if where is None else folds.merged_in_front(mask_for(name, where, whole), axes)
        if shape_of(initial):
            raise located(ValueError, f"{name}: expected a scalar as initial=, but got {shape_of(initial)}.")

        def filled(value: Any) -> Array:
            return broadcasted(name, cast_with_warning(name, to_array(value, name), x.dtype), x.shape[1:])

        if initial is None and (mask is not None or not len(x) or not self._is_associative):
            initial = self.identity
        if initial is None and (mask is not None or not len(x)):
            problem = "there may be no element to reduce, and the function has no identity. Pass initial=."
            raise located(ValueError, f"{name}: {problem}")
        if self._is_associative and len(x):
            x = x if mask is None else logic.where(mask, x, filled(self.identity))
            total = folds.reduce_in_pairs(combine, x)
            total = total if initial is None else combine(filled(initial), total)
        else:

            def step(total: Array, row: tuple[Array, Array | None]) -> tuple[Array, None]:
                new = combine(total, row[0])
                return new if row[1] is None else logic.where(row[1], new, total), None

            first, rest = (x[0], x[1:]) if initial is None else (filled(initial), x)
            total = scan(step, first, (rest, mask))[0]
        return reshaped(total, kept_shape(whole.shape, axes)) if keepdims else total

    @array_method
    def accumulate(self, a: ArrayLike, axis: int = 0, dtype: Any = None, out: None = None) -> Array:
        """The running results of `reduce` along an axis."""
        name = self._binary("accumulate", out)
        x = to_array(a, name)
        axis = one_axis(name, axis, x.ndim)
        if method := self._methods.get("accumulate"):
            return method(x, axis=axis, dtype=dtype)
        x, combine = self._in_result_dtype(name, x, dtype)
        if self._is_associative:
            return folds.accumulate_by_doubling(combine, x, axis)
        return move_axis(folds.accumulate_in_order(combine, move_axis(x, axis, 0)), 0, axis)

    @array_method
    def reduceat(
        self, a: ArrayLike, indices: Any, axis: int = 0, dtype: Any = None, out: None = None
    ) -> Array:
        """Reduce each slice from one index to the next, and from the last to the end of the axis.

        Where the next index is not greater, the result is the element at the index.
        """
        name = self._binary("reduceat", out)
        if method := self._methods.get("reduceat"):
            return method(a, indices, axis=axis, dtype=dtype)
        (x, combine), index = (
            self._in_result_dtype(name, to_array(a, name), dtype),
            index_operand(name, indices),
        )
        if index.ndim != 1:
            raise located(ValueError, f"{name}: expected a vector of indices, but got {index.type}.")
        axis = one_axis(name, axis, x.ndim)
        x = move_axis(x, axis, 0)
        totals = read(x, index, _out_of_bounds_mode(), name=name)
        if totals.size:
            starts = clip(non_negative_index(index, len(x)), 0, len(x))
            counts = clip(join([starts[1:], full(len(x), (1,), dtypes.INT64)], 0) - starts - 1, 0)
            fold = folds.segments_by_doubling if self._is_associative else folds.segments_in_order
            totals = fold(combine, x, totals, starts + 1, counts)
        return move_axis(totals, 0, axis)

    @array_method
    def outer(self, A: ArrayLike, B: ArrayLike, /) -> Array:
        """The function of every element of `A` with every element of `B`. The axes of `A` come first."""
        name = self._binary("outer")
        x, y = to_array(A, name), to_array(B, name)
        shape = x.shape + y.shape
        return self.func(
            broadcasted(name, reshaped(x, x.shape + (1,) * y.ndim), shape), broadcasted(name, y, shape)
        )

    @array_method
    def at(self, a: ArrayLike, indices: Any, b: ArrayLike | None = None, /, *, inplace: bool = True) -> Array:
        """A copy of `a` with `a[indices] = f(a[indices], b)`, applied each time that an index occurs.

        Arrays are immutable, so `inplace=False` is required.
        """
        name = f"{self.__name__}.at"
        if inplace:
            problem = "arrays are immutable. Pass inplace=False, and use the result."
            raise located(NotImplementedError, f"{name}: {problem}")
        if (self.nin, self.nout) != (1 + (b is not None), 1):
            problem = f"the function has {self.nin} operands and {self.nout} results"
            raise located(ValueError, f"{name}: {problem}, but got {'no ' * (b is None)}values.")
        x = to_array(a, name)
        if method := self._methods.get("at"):
            return method(x, indices, *([] if b is None else [b]))
        if b is None:
            return x.at[indices].apply(self.func)
        places = read(reshaped(positions(x.size), x.shape), indices, _out_of_bounds_mode(), x.size, name=name)
        values = broadcasted(name, to_array(b, name), places.shape)
        if not x.size:
            return x

        def step(flat: Array, update: tuple[Array, Array]) -> tuple[Array, None]:
            element = flat.at[update[0]]
            new = replacement_values(name, self.func(element.get(mode="clip"), update[1]), flat)
            return element.set(new, mode="drop"), None

        return reshaped(scan(step, x.ravel(), (places.ravel(), values.ravel()))[0], x.shape)

    def __reduce__(self) -> Any:
        return _restored, (self.func, vars(self))


def _restored(call: Callable[..., Any], attributes: dict[str, Any]) -> ufunc:
    self = functools.partial.__new__(ufunc, call)
    vars(self).update(attributes)
    return self


def _out_of_bounds_mode() -> str | None:
    return None if config.bad_index == "raise" else "fill"


def frompyfunc(func: Callable[..., Any], /, nin: int, nout: int, *, identity: Any = None) -> ufunc:
    """Make a `ufunc` of a function of scalars, which is traced. Its methods take the elements in order."""
    return ufunc(func, nin, nout, identity=identity)
