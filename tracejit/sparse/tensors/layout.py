"""`Tensor`, its conversions to and from dense arrays, and the order of its entries."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import tracejit.numpy as tnp
from tracejit.api.vmap import vmap
from tracejit.numpy.index_values import positions
from tracejit.sparse.patterns import known_value
from tracejit.sparse.validation import refuse_if
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import ConcretizationTypeError, located
from tracejit.trace.nodes import GetAttrKey
from tracejit.trace.pytrees import registry
from tracejit.trace.tracing.tracer import is_tracer, outside_trace
from tracejit.trace.types import Shape


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    """An array whose axes are some batch axes, then the sparse ones, and then some dense ones.

    `data` is (batch, entries, dense) and `indices` is (batch, entries, sparse axes). Duplicates add up, a
    negative index counts from the end, and an entry that is out of bounds is padding.
    """

    data: Array
    indices: Array
    sizes: Shape
    """Of the sparse axes. The other sizes are read from the leaves, so `vmap` and `scan` may change them."""
    is_sorted: bool = False
    is_unique: bool = False

    def __post_init__(self) -> None:
        if not self.sizes:  # with no index to be out of bounds, padding is a duplicate
            object.__setattr__(self, "is_unique", False)

    @property
    def n_batch(self) -> int:
        return len(self.indices.shape) - 2

    @property
    def batch(self) -> Shape:
        return tuple(self.data.shape[: self.n_batch])

    @property
    def dense(self) -> Shape:
        return tuple(self.data.shape[self.n_batch + 1 :])

    @property
    def shape(self) -> Shape:
        return self.batch + self.sizes + self.dense

    @property
    def nse(self) -> int:
        return self.indices.shape[-2]

    def with_data(self, data: Array) -> Tensor:
        return dataclasses.replace(self, data=data)

    def coordinates(self) -> tuple[list[Array], Array]:
        """The int64 index of each entry along each sparse axis, and whether it is inside them all."""
        found, inside = [], tnp.ones(self.indices.shape[:-1], bool)
        for axis, size in enumerate(self.sizes):
            index = self.indices[..., axis].astype(dtypes.INT64)
            found.append(tnp.where(index < 0, index + size, index))
            inside = inside & (found[-1] >= 0) & (found[-1] < size)
        return found, inside

    def masked(self, inside: Array) -> Array:
        """The data, with zeros for the other entries."""
        return tnp.where(inside[(..., *[None] * len(self.dense))], self.data, tnp.zeros((), self.data.dtype))

    def at(self, coordinates: Sequence[Array], inside: Array, sizes: Sequence[int]) -> Tensor:
        """The same values at other coordinates. Padding has the sizes as its own."""
        dtype = self.indices.dtype
        dtype = dtype if max(sizes, default=0) <= dtypes.extremes(dtype)[1] else dtypes.INT64
        columns = [
            tnp.where(inside, x, size).astype(dtype) for x, size in zip(coordinates, sizes, strict=True)
        ]
        indices = tnp.stack(columns, -1) if columns else tnp.zeros((*inside.shape, 0), dtype)
        return Tensor(self.masked(inside), indices, tuple(sizes))


registry.register(
    "sparse",
    Tensor,
    lambda x: (
        (x.data, x.indices),
        (x.sizes, x.is_sorted, x.is_unique),
        (GetAttrKey("data"), GetAttrKey("indices")),
    ),
    lambda static, leaves: Tensor(*leaves, *static),
)


def now_if_known(*indices: Array) -> AbstractContextManager[None]:
    """Work on indices that a trace has captured is done once, and not at every call."""
    return contextlib.nullcontext() if any(map(is_tracer, indices)) else outside_trace()


def raveled(coordinates: Sequence[Array], sizes: Sequence[int], like: Array) -> Array:
    """Row-major positions, with the shape of `like`."""
    refuse_if(math.prod(sizes) >= 2**63, f"expected fewer than 2**63 positions, but {sizes} has more.")
    keys = tnp.zeros(like.shape, dtypes.INT64)
    for index, size in zip(coordinates, sizes, strict=True):
        keys = keys * size + index
    return keys


def unraveled(keys: Array, sizes: Sequence[int]) -> list[Array]:
    return [keys // max(math.prod(sizes[n + 1 :]), 1) % max(size, 1) for n, size in enumerate(sizes)]


def keys_of(x: Tensor) -> Array:
    """The row-major position of each entry among the sparse axes. That of padding is their number."""
    coordinates, inside = x.coordinates()
    return tnp.where(inside, raveled(coordinates, x.sizes, inside), math.prod(x.sizes))


def over_batch(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    return over_batch(vmap(function), count - 1) if count else function


def require_layout(name: str, ndim: int, n_batch: int, n_dense: int) -> None:
    problem = f"n_batch={n_batch} and n_dense={n_dense} do not fit an array of {ndim} axes"
    refuse_if(min(n_batch, n_dense) < 0 or n_batch + n_dense > ndim, f"{name}: {problem}.")


def _unbatched(x: Tensor) -> Tensor:
    """The last batch axis as the first sparse one."""
    (*batch, size), (coordinates, inside) = x.batch, x.coordinates()
    y = x.at([positions(size)[:, None], *coordinates], inside, (size, *x.sizes))
    entries = (*batch, size * x.nse)
    data, indices = y.data.reshape(entries + x.dense), y.indices.reshape((*entries, len(y.sizes)))
    return Tensor(data, indices, y.sizes, False, x.is_unique)


def _undensed(x: Tensor) -> Tensor:
    """The first dense axis as the last sparse one."""
    (size, *dense), (coordinates, inside) = x.dense, x.coordinates()
    *repeated, inside = (tnp.repeat(each, size, -1) for each in (*coordinates, inside))
    y = x.with_data(x.data.reshape((*inside.shape, *dense)))
    y = y.at([*repeated, tnp.tile(positions(size), x.nse)], inside, (*x.sizes, size))
    return dataclasses.replace(y, is_unique=x.is_unique)


def _batched(x: Tensor) -> Tensor:
    """The first sparse axis as the last batch one. Each of its rows gets room for all the entries."""
    (first, *others), inside = x.coordinates()
    own = inside[..., None, :] & (first[..., None, :] == positions(x.sizes[0])[:, None])
    y = Tensor(tnp.expand_dims(x.data, x.n_batch), x.indices[..., None, :, :], x.sizes)
    return y.at([index[..., None, :] for index in others], own, x.sizes[1:])


def _densed(x: Tensor) -> Tensor:
    """The last sparse axis as the first dense one."""
    (*others, last), inside = x.coordinates()
    y = x.with_data(tnp.expand_dims(x.data, x.n_batch + 1))
    own = (last[..., None] == positions(x.sizes[-1]))[(..., *[None] * len(x.dense))]
    return y.with_data(tnp.where(own, y.data, tnp.zeros((), x.data.dtype))).at(others, inside, x.sizes[:-1])


def with_layout(x: Tensor, n_batch: int = 0, n_dense: int = 0) -> Tensor:
    """The same array with these numbers of batch and dense axes."""
    while x.n_batch > n_batch:
        x = _unbatched(x)
    while len(x.dense) > n_dense:
        x = _undensed(x)
    while x.n_batch < n_batch:
        x = _batched(x)
    while len(x.dense) < n_dense:
        x = _densed(x)
    return x


def to_dense(x: Tensor) -> Array:
    flat, size = with_layout(x, 0, len(x.dense)), math.prod(x.batch + x.sizes)
    total = tnp.zeros((size, *x.dense), x.data.dtype)
    return total.at[keys_of(flat)].add(flat.data, mode="drop").reshape(x.shape)


def _most(mask: Array) -> int | None:
    """The greatest count along the last axis, unless it depends on a traced argument."""
    count = known_value(mask.sum(-1).max(initial=0))
    return None if count is None else int(count)


def _first_where(mask: Array, count: int) -> Array:
    return tnp.nonzero(mask, size=count, fill_value=len(mask))[0]


def _taken(rows: Array, keys: Array) -> Array:
    return rows.at[keys].get(mode="fill", fill_value=rows.dtype.type(0))


def from_keys(data: Array, keys: Array, sizes: Shape, dtype: Any) -> Tensor:
    """The entries at these increasing positions, which may end with padding."""
    like = Tensor(data, tnp.zeros((*keys.shape, 0), dtype), ())
    x = like.at(unraveled(keys, sizes), keys < math.prod(sizes), sizes)
    return dataclasses.replace(x, is_sorted=True, is_unique=True)


def from_dense(name: str, x: Array, nse: int | None, n_batch: int, n_dense: int, index_dtype: Any) -> Tensor:
    """The first `nse` elements that are not zero, or all of them."""
    require_layout(name, x.ndim, n_batch, n_dense)
    sizes = x.shape[n_batch : x.ndim - n_dense]
    rows = x.reshape((*x.shape[:n_batch], math.prod(sizes), *x.shape[x.ndim - n_dense :]))
    stored = (rows != 0).any(tuple(range(n_batch + 1, rows.ndim)))
    count = _most(stored) if nse is None else nse
    if count is None:
        problem = "the number of entries depends on a traced array"
        raise located(ConcretizationTypeError, f"{name}: {problem}. Pass nse.")

    def convert(rows: Array, stored: Array) -> Tensor:
        keys = _first_where(stored, count)
        return from_keys(_taken(rows, keys), keys, sizes, index_dtype)

    return over_batch(convert, n_batch)(rows, stored)


def sorted_entries(x: Tensor) -> Tensor:
    def ordered(x: Tensor) -> Tensor:
        order = tnp.argsort(keys_of(x))
        return Tensor(x.data[order], x.indices[order], x.sizes, True, x.is_unique)

    return over_batch(ordered, x.n_batch)(x)


def without_duplicates(x: Tensor, nse: int | None = None, remove_zeros: bool = False) -> Tensor:
    """Sorted entries, with duplicates added up. If the indices are traced, `nse` defaults to the old one."""
    end, keys = math.prod(x.sizes), keys_of(x)
    if remove_zeros:
        keys = tnp.where((x.data != 0).any(tuple(range(keys.ndim, x.data.ndim))), keys, end)
    ordered = tnp.sort(keys, -1)
    is_new = (tnp.diff(ordered, prepend=-1) != 0) & (ordered < end)
    count = _most(is_new) if nse is None else nse
    count = x.nse if count is None else count

    def merged(data: Array, keys: Array, ordered: Array, is_new: Array) -> Tensor:
        distinct = ordered.at[_first_where(is_new, count)].get(mode="fill", fill_value=end)
        places = tnp.where(keys < end, tnp.searchsorted(distinct, keys), count)
        totals = tnp.zeros((count, *x.dense), data.dtype).at[places].add(data, mode="drop")
        return from_keys(totals, distinct, x.sizes, x.indices.dtype)

    return over_batch(merged, x.n_batch)(x.data, keys, ordered, is_new)


def distinct(x: Tensor) -> Tensor:
    """The same array with no duplicates, and with room for as many entries as it can need."""
    return x if x.is_unique else without_duplicates(x, min(x.nse, math.prod(x.sizes)))


def at_entries(x: Tensor, array: Array) -> Array:
    """What a dense array that broadcasts to `x` holds at each entry. Padding gets any element."""
    refuse_if(
        array.ndim > len(x.shape)
        or any(n not in (1, own) for n, own in zip(array.shape[::-1], x.shape[::-1])),
        f"cannot broadcast the shape {array.shape} to the sparse array's {x.shape}.",
    )
    if not array.size:
        return tnp.ones(x.data.shape, array.dtype)
    array = array.reshape((1,) * (len(x.shape) - array.ndim) + array.shape)
    coordinates, inside = x.coordinates()
    index = [
        positions(size)[(..., *[None] * (x.n_batch - n))] for n, size in enumerate(x.batch)
    ] + coordinates
    picked = array[None].at[(tnp.zeros(inside.shape, dtypes.INT64), *index)].get(mode="clip")
    return tnp.broadcast_to(picked, x.data.shape)
