"""Maxima, means and norms of windows, of a fixed size or adapted to the size of the result."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.lax.arithmetic import div
from tracejit.lax.sliding import Sliding, WindowLayout, extreme_indices, reduce_each, span
from tracejit.nn.functional.spatial.geometry import (
    Sizes,
    named,
    per_axis,
    require_channels_first,
    sliding,
    window_counts,
)
from tracejit.nn.functional.validation import float_operands, require, require_layout, require_shape
from tracejit.nn.functional.validation import indices as as_indices
from tracejit.numpy.arguments import is_sequence, static_int, static_ints
from tracejit.numpy.elementwise.arithmetic import maximum, minimum
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import ArrayLike, as_float, broadcast_in_dim, cast, cast_like, widened
from tracejit.primitives.elementwise import require_dtype, stop_gradient
from tracejit.primitives.indexing import scatter
from tracejit.primitives.views import Axes, iota, move_axis, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import Shape


def _input(name: str, given: ArrayLike, rank: int) -> Array:
    x = to_array(given, name)
    require_dtype(name, x.type, dtypes.ORDERED)
    require_channels_first(name, x, rank)
    return x


def _stride(stride: Any, kernel_size: Any) -> Any:
    return kernel_size if stride is None or (is_sequence(stride) and not len(stride)) else stride


def _checked_windows(name: str, shape: Shape, over: Sliding, ceil_mode: bool) -> Sliding:
    """With `ceil_mode`, a last window may overhang the padding if it starts before the input's end."""
    if any(low > size // 2 for (low, _), size in zip(over.padding, over.sizes)):
        raise located(
            ValueError,
            f"{name}: padding may be at most half of kernel_size {over.sizes}, "
            f"but got {tuple(low for low, _ in over.padding)}.",
        )
    if ceil_mode:
        ends, spans = [], map(span, over.sizes, over.dilations)
        for axis, reach, stride, (low, high) in zip(over.axes, spans, over.strides, over.padding):
            length = low + shape[axis]
            last = max(min(-((reach - length - high) // stride), (length - 1) // stride), -1)
            ends.append((low, high if last < 0 else max(last * stride + reach - length, 0)))
        over = dataclasses.replace(over, padding=tuple(ends))
    window_counts(name, shape, over)
    return over


def _maxima(x: Array, over: WindowLayout, return_indices: bool) -> Any:
    result = reduce_each(x, "max", over)
    return (result, cast(extreme_indices(x, result, over), dtypes.INT64)) if return_indices else result


def _means(x: Array, over: WindowLayout, counts: Sequence[int | Array]) -> Array:
    """The sums of windows, divided by the product of their `counts` along each axis. Integers truncate."""
    sums = reduce_each(cast(x, dtypes.INT64) if x.dtype in dtypes.BITWISE else widened(x), "add", over)
    spread = [
        n if isinstance(n, int) else reshaped(cast_like(n, sums), (n.size, *[1] * (x.ndim - 1 - axis)))
        for n, axis in zip(counts, over.axes)
    ]
    return cast_like(div(sums, math.prod(spread)), x)


def _max_pool(rank: int) -> Callable[..., Any]:
    name = f"max_pool{rank}d"

    def max_pool(
        input: ArrayLike,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The maximum of each window of [N, C, *spatial] or [C, *spatial]. The stride defaults to the size.

        Indices count through the flattened spatial axes. Of a tie, the first has the index and the gradient.
        """
        x = _input(name, input, rank)
        over = sliding(name, x.shape, rank, kernel_size, _stride(stride, kernel_size), padding, dilation)
        return _maxima(x, _checked_windows(name, x.shape, over, ceil_mode), return_indices)

    return named(name, max_pool)


def _overlap(count: int, size: int, stride: int, first: int, low: int, high: int) -> int | Array:
    """How much of each of `count` windows, which start from `first`, lies between `low` and `high`."""
    if low <= first and first + (count - 1) * stride + size <= high:
        return size
    starts = positions(count, first, stride)
    return minimum(starts + size, high) - maximum(starts, low)


def _average(
    name: str, rank: int, input: ArrayLike, settings: Sequence[Any], include_pad: bool, divisor: int | None
) -> Array:
    x, (kernel_size, stride, padding, ceil_mode) = _input(name, input, rank), settings
    over = sliding(name, x.shape, rank, kernel_size, _stride(stride, kernel_size), padding, 1)
    over = _checked_windows(name, x.shape, over, ceil_mode)
    if divisor is not None:
        if static_int(name, divisor, "divisor_override") == 0:
            raise located(ValueError, f"{name}: expected a divisor_override that is not 0.")
        return _means(x, over, [int(divisor)])
    counts, shape = [], over.counts(x.shape)
    for axis, size, step, (low, _) in zip(over.axes, over.sizes, over.strides, over.padding):
        counted = low if include_pad else 0
        counts.append(_overlap(shape[axis], size, step, -low, -counted, x.shape[axis] + counted))
    return _means(x, over, counts)


def avg_pool1d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window of [N, C, L] or [C, L]. What `ceil_mode` lets overhang is never counted."""
    return _average(
        "avg_pool1d", 1, input, (kernel_size, stride, padding, ceil_mode), count_include_pad, None
    )


def _avg_pool(rank: int) -> Callable[..., Array]:
    name = f"avg_pool{rank}d"

    def avg_pool(
        input: ArrayLike,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Array:
        """The mean of each window of [N, C, *spatial] or [C, *spatial], or its sum over `divisor_override`.

        What `ceil_mode` lets overhang the padding is never counted.
        """
        settings = kernel_size, stride, padding, ceil_mode
        return _average(name, rank, input, settings, count_include_pad, divisor_override)

    return named(name, avg_pool)


def _power_sums_root(x: Array, over: Sliding, power: float) -> Array:
    elements, inner = over.of(x, 0), tuple(range(-len(over.axes), 0))
    counted = over.of(full(True, x.shape, dtypes.BOOL), False)
    sizes = where(counted, abs(stop_gradient(elements)), 0 if power > 0 else math.inf)
    # The largest power is then 1. The result is homogeneous, so the scale needs no derivative.
    scale = (sizes.max if power > 0 else sizes.min)(inner, keepdims=True)
    scale = where((scale > 0) & (scale < math.inf), scale, 1)
    total = where(counted, (elements / scale) ** power, 0).sum(inner)
    total = total * (math.prod(over.sizes) / cast_like(counted.sum(inner), total))
    return where(total == 0, 0, total ** (1 / power)) * reshaped(scale, total.shape)


def _lp_pool(rank: int) -> Callable[..., Array]:
    name = f"lp_pool{rank}d"

    def lp_pool(
        input: ArrayLike,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> Array:
        """`sum(x ** p) ** (1 / p)` over each window, for p = `norm_type`. A sum of 0 has the slope 0.

        An infinite p gives the extreme of `abs(x)`. Any other keeps signs, so an odd one may give NaN. The
        sum of a window that `ceil_mode` lets overhang is scaled up to the size of a whole one.
        """
        ((x,), kind), power = float_operands(name, input), float(norm_type)
        require_channels_first(name, x, rank)
        require(power != 0, power, f"{name}: expected a norm_type that is not 0, but got {{}}.")
        over = sliding(name, x.shape, rank, kernel_size, _stride(stride, kernel_size), 0, 1)
        over = _checked_windows(name, x.shape, over, ceil_mode)
        if math.isinf(power):
            return cast(reduce_each(abs(x), "max" if power > 0 else "min", over), *kind)
        return cast(_power_sums_root(x, over, power), *kind)

    return named(name, lp_pool)


@dataclasses.dataclass(frozen=True)
class _Uneven:
    """The windows of adaptive pooling: `counts` equal parts of each axis, each widened to whole elements."""

    axes: Axes
    lengths: Shape
    counts: Shape

    def bounds(self) -> list[tuple[Array, Array]]:
        return [
            (positions(count, 0, length) // count, positions(count, length + count - 1, length) // count)
            for length, count in zip(self.lengths, self.counts)
        ]

    def of(self, x: Array, fill: Any) -> Array:
        for axis, length, count, (starts, stops) in zip(self.axes, self.lengths, self.counts, self.bounds()):
            widest = max(
                (-(-(n + 1) * length // count) - n * length // count for n in range(count)), default=1
            )
            places = starts[:, None] + positions(widest)
            x = move_axis(x.take(places, axis, mode="clip"), axis + 1, x.ndim)
            x = where(broadcast_in_dim(places < stops[:, None], x.shape, (axis, x.ndim - 1)), x, fill)
        return x

    def stages(self) -> Sequence[_Uneven]:
        return [
            _Uneven((axis,), (n,), (count,)) for axis, n, count in zip(self.axes, self.lengths, self.counts)
        ]


def _adapted(name: str, x: Array, rank: int, output_size: Any) -> tuple[WindowLayout, Sequence[int | Array]]:
    """The windows that give `output_size`, and their sizes along each axis."""
    lengths, axes = x.shape[-rank:], tuple(range(x.ndim - rank, x.ndim))
    if is_sequence(output_size) and len(output_size) == rank:
        output_size = [length if size is None else size for size, length in zip(output_size, lengths)]
    counts = per_axis(name, "output_size", output_size, rank, 0)
    if all(count and length % count == 0 for length, count in zip(lengths, counts)):
        sizes = tuple(length // count for length, count in zip(lengths, counts))
        return sliding(name, x.shape, rank, sizes, sizes, 0, 1), sizes
    over = _Uneven(axes, lengths, counts)
    return over, [stops - starts for starts, stops in over.bounds()]


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    name = f"adaptive_max_pool{rank}d"

    def adaptive_max_pool(input: ArrayLike, output_size: Any, return_indices: bool = False) -> Any:
        """Max pooling with the windows that give `output_size`. A None there keeps the input's size."""
        x = _input(name, input, rank)
        return _maxima(x, _adapted(name, x, rank, output_size)[0], return_indices)

    return named(name, adaptive_max_pool)


def _adaptive_avg_pool(rank: int) -> Callable[..., Array]:
    name = f"adaptive_avg_pool{rank}d"

    def adaptive_avg_pool(input: ArrayLike, output_size: Any) -> Array:
        """Average pooling with the windows that give `output_size`. A None there keeps the input's size."""
        x = _input(name, as_float(name, input), rank)
        return _means(x, *_adapted(name, x, rank, output_size))

    return named(name, adaptive_avg_pool)


def _unpooled_size(name: str, x: Array, over: Sliding, output_size: Any) -> Shape:
    rank = len(over.axes)
    usual = tuple(
        (count - 1) * stride + size - sum(ends)
        for count, stride, size, ends in zip(x.shape[-rank:], over.strides, over.sizes, over.padding)
    )
    given = usual if output_size is None else static_ints(name, output_size, "output_size")
    sizes = given[-rank:]
    near = all(size > 0 and abs(size - n) < stride for size, n, stride in zip(sizes, usual, over.strides))
    if len(given) not in (rank, x.ndim, rank + 2) or not near:
        raise located(
            ValueError,
            f"{name}: expected a positive output_size less than a stride {over.strides} from {usual}, "
            f"but got {given}.",
        )
    return sizes


def _max_unpool(rank: int) -> Callable[..., Array]:
    name = f"max_unpool{rank}d"

    def max_unpool(
        input: ArrayLike,
        indices: ArrayLike,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Array:
        """Zeros, with each maximum put back where the indices from max pooling say that it was.

        Of values with the same index the last is kept, and only it has a gradient.
        """
        x, places = _input(name, input, rank), as_indices(name, "indices", indices)
        require_shape(name, "indices", places, x.shape, "like the input")
        over = sliding(name, x.shape, rank, kernel_size, _stride(stride, kernel_size), padding, 1)
        sizes = _unpooled_size(name, x, over, output_size)
        flat = math.prod(x.shape[:-rank]), math.prod(x.shape[-rank:])
        places, message = reshaped(places, flat), f"{name}: index {{}} is out of bounds for the size {sizes}."
        require((places >= 0) & (places < math.prod(sizes)), places, message, IndexError)
        blank = full(0, (flat[0], math.prod(sizes)), x.dtype, x.weakness)
        rows, values = iota(shape=flat, axis=0), reshaped(x, (*flat, 1, 1))
        result = scatter(blank, values, rows, places, axes=(0, 1), combine="set", unique=False)
        return reshaped(result, (*x.shape[:-rank], *sizes))

    return named(name, max_unpool)


def local_response_norm(
    input: ArrayLike, size: int, alpha: ArrayLike = 0.0001, beta: ArrayLike = 0.75, k: ArrayLike = 1.0
) -> Array:
    """`input / (k + alpha * m) ** beta`, with `m` the mean square of the `size` nearest channels."""
    name = "local_response_norm"
    x = as_float(name, input)
    require_dtype(name, x.type, dtypes.FLOATING)
    require_layout(name, "an input", x, x.ndim >= 3, "(N, C, L, ...)")
    (size,), wide = per_axis(name, "size", size, 1), widened(x)
    over = Sliding((1,), (size,), (1,), ((size // 2, (size - 1) // 2),), (1,), (1,))
    # Neither the squares nor the whole divisor need fit float32.
    double = wide.astype(dtypes.FLOAT64)
    root = cast_like((_means(double * double, over, [size]) * alpha + k) ** 0.5, wide)
    return cast_like(wide / root * root ** (1 - 2 * as_float(name, beta)), x)


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool2d, avg_pool3d = map(_avg_pool, (2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
