"""`grid_sample`: interpolating images at coordinates that are given as an array, and grids of those."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from tracejit.nn.functional.spatial.resizing import BICUBIC_SLOPE, cubic_weights
from tracejit.nn.functional.validation import float_operands, require_shape
from tracejit.numpy.arguments import require_choice, static_ints
from tracejit.numpy.elementwise.arithmetic import floor, rint
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import ArrayLike, broadcast_in_dim, cast, cast_like, constant, promoted, widened
from tracejit.primitives.elementwise import require_dtype
from tracejit.primitives.indexing import gather
from tracejit.primitives.views import iota, move_axis, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located

_NAME = "grid_sample"


def _brought_inside(place: Array, size: int, padding_mode: str, align_corners: bool) -> Array:
    """A position, in elements, as the padding mode moves it. At or past an edge it has no gradient."""
    if padding_mode == "zeros":
        return place
    if size == 1:
        return constant(0, place)
    if padding_mode == "reflection":
        edge, width = (0, size - 1) if align_corners else (-0.5, size)
        phase = (place - edge) % (2 * width)
        place = where(phase < width, phase, 2 * width - phase) + edge
    return where(place > 0, where(place < size - 1, place, size - 1), 0)


def _neighbours(
    coordinate: Array, size: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Array, Any]]:
    """The whole positions along one axis that contribute, with their weights."""
    inside = functools.partial(
        _brought_inside, size=size, padding_mode=padding_mode, align_corners=align_corners
    )
    place = (coordinate + 1) * ((size - 1) / 2) if align_corners else (coordinate + 1) * (size / 2) - 0.5
    if mode == "nearest":
        return [(rint(inside(place)), 1)]
    place = inside(place) if mode == "bilinear" else place
    below = floor(place)
    fraction = place - below
    if mode == "bilinear":
        return [(below, 1 - fraction), (below + 1, fraction)]
    distances = {-1: 1 + fraction, 0: fraction, 1: 1 - fraction, 2: 2 - fraction}
    return [
        (inside(below + n), cubic_weights(far, BICUBIC_SLOPE)[n in (-1, 2)]) for n, far in distances.items()
    ]


def _read(x: Array, places: tuple[Array, ...]) -> Array:
    """[N, C, *positions] from whole positions [N, *positions], with zeros outside the image."""
    shape, axes = places[0].shape, (0, *range(2, x.ndim))
    starts = [iota(shape=shape, axis=0), *[cast(position, dtypes.INT64) for position in places]]
    values = gather(x, *starts, axes=axes, sizes=(1,) * len(axes))
    values = move_axis(reshaped(values, (*shape, x.shape[1])), len(shape), 1)
    inside = [(position >= 0) & (position < size) for position, size in zip(places, x.shape[2:])]
    return where(broadcast_in_dim(functools.reduce(operator.and_, inside), values.shape, axes), values, 0)


def grid_sample(
    input: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Array:
    """Sample [N, C, H, W] at a grid [N, H', W', 2] of (x, y), or [N, C, D, H, W] at one of (x, y, z).

    Coordinates run from -1 to 1: between the outer edges of the image or, with `align_corners`, between
    the centres of its outer pixels. `mode` is "bilinear", "nearest" or, for images, "bicubic". Outside,
    `padding_mode` gives "zeros", the "border" or a "reflection".
    """
    require_choice(_NAME, "mode", mode, ("bilinear", "nearest", "bicubic"))
    require_choice(_NAME, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    x, points = promoted(_NAME, input, grid, floating=True, borrow=True)
    require_dtype(_NAME, x.type, dtypes.FLOATING)
    rank = x.ndim - 2
    ranks_fit = rank in (2, 3) and points.ndim == x.ndim
    if not ranks_fit or (points.shape[0], points.shape[-1]) != (x.shape[0], rank) or 0 in x.shape[2:]:
        raise located(
            ValueError,
            f"{_NAME}: expected an input (N, C, H, W) and a grid (N, H', W', 2), or (N, C, D, H, W) and "
            f"(N, D', H', W', 3), with an image that is not empty, but got {x.shape} and {points.shape}.",
        )
    if mode == "bicubic" and rank == 3:
        raise located(ValueError, f"{_NAME}: mode 'bicubic' needs an input (N, C, H, W), but got {x.shape}.")
    wide, points = widened(x), widened(points)
    neighbours = [
        _neighbours(points[..., rank - 1 - axis], size, mode, padding_mode, bool(align_corners))
        for axis, size in enumerate(x.shape[2:])
    ]
    terms = []
    for corner in itertools.product(*neighbours):
        places, weights = zip(*corner)
        term = _read(wide, places)
        terms.append(term if mode == "nearest" else term * functools.reduce(operator.mul, weights)[:, None])
    return cast_like(functools.reduce(operator.add, terms), x)


def affine_grid(theta: ArrayLike, size: Sequence[int], align_corners: bool | None = None) -> Array:
    """The grid at which `grid_sample` gives an image of `size`: `theta @ (x, y, 1)` for each of its pixels.

    `theta` is [N, 2, 3] for a size (N, C, H, W), or [N, 3, 4] for (N, C, D, H, W). Give both functions the
    same `align_corners`.
    """
    name = "affine_grid"
    ((matrices,), kind), sizes = float_operands(name, theta), static_ints(name, size, "a size")
    rank = len(sizes) - 2
    if rank not in (2, 3) or min(sizes) < 1:
        raise located(
            ValueError, f"{name}: expected a positive size (N, C, H, W) or (N, C, D, H, W), but got {sizes}."
        )
    require_shape(name, "theta", matrices, (sizes[0], rank, rank + 1), f"for the size {sizes}")
    shape = (sizes[0], *sizes[2:], rank)
    columns = [broadcast_in_dim(matrices[..., n], shape, (0, rank + 1)) for n in range(rank + 1)]
    grid = columns[rank]
    for axis, count in enumerate(sizes[2:]):
        width = max(count - 1, 1) if align_corners else count
        coordinates = cast_like(positions(count, 1 - count, 2), matrices) / width
        grid = grid + columns[rank - 1 - axis] * broadcast_in_dim(coordinates, shape, (axis + 1,))
    return cast(grid, *kind)
