"""Fractional max pooling: windows of one size, at random steps that give a result of any smaller size."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.nn.functional.spatial.geometry import Sizes, named, per_axis, require_channels_first
from tracejit.nn.functional.validation import float_operands, parameter, require, require_key
from tracejit.numpy.arguments import is_sequence
from tracejit.numpy.elementwise.arithmetic import minimum
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.indexing.selection import take_along_axis
from tracejit.numpy.operands import ArrayLike, broadcast_in_dim, cast, cast_like
from tracejit.primitives.elementwise import stop_gradient
from tracejit.primitives.views import reshaped
from tracejit.random.uniforms import unit_uniform
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.types import Shape


def _counts(name: str, lengths: Shape, sizes: Shape, output_size: Any, output_ratio: Any) -> Shape:
    """The number of windows along each axis."""
    if output_size is not None:
        counts = per_axis(name, "output_size", output_size, len(lengths))
    else:
        ratios = list(output_ratio) if is_sequence(output_ratio) else [output_ratio] * len(lengths)
        if output_ratio is None or len(ratios) != len(lengths) or not all(0 < x <= 1 for x in ratios):
            raise located(
                ValueError,
                f"{name}: expected an output_size, or as output_ratio one number or {len(lengths)} "
                f"between 0 and 1, but got {output_ratio}.",
            )
        counts = tuple(int(length * ratio) for length, ratio in zip(lengths, ratios))
    if not all(0 < count <= length - size + 1 for count, length, size in zip(counts, lengths, sizes)):
        raise located(ValueError, f"{name}: {counts} windows of the size {sizes} do not fit in {lengths}.")
    return counts


def _starts(samples: Array, last: int, count: int) -> Array:
    """For each sample, where `count` windows start. They run from 0 to `last`, in steps that differ by 1."""
    numbers, phase = positions(count), samples[:, None]
    step = last / max(count - 1, 1)
    starts = cast((cast_like(numbers, samples) + phase) * step, dtypes.INT64) - cast(
        phase * step, dtypes.INT64
    )
    return where(numbers == count - 1, last, minimum(starts, last))


def _indices_of_maxima(planes: Array, samples: Array, lengths: Shape, sizes: Shape, counts: Shape) -> Array:
    """For [plane, element]: each window's first maximum or its last NaN, as [plane, window]."""
    rank = len(lengths)
    places: Any = 0
    shape = (planes.shape[0], *counts, *sizes)
    for axis, (length, size, count) in enumerate(zip(lengths, sizes, counts)):
        # PyTorch lists the samples of an image from its last axis, and those of a volume from its first.
        starts = _starts(samples[:, 1 - axis if rank == 2 else axis], length - size, count)
        along = broadcast_in_dim(starts[..., None] + positions(size), shape, (0, 1 + axis, 1 + rank + axis))
        places = places * length + along
    places = reshaped(places, (shape[0], math.prod(counts), math.prod(sizes)))
    values = take_along_axis(planes[:, None], places, 2, mode="clip")
    ranks = where(values == values.max(2, keepdims=True), places, planes.shape[1])
    best = where(values != values, -1 - places, ranks).min(2)
    return where(best < 0, -1 - best, best)


def _fractional_max_pool(rank: int) -> Callable[..., Any]:
    name = f"fractional_max_pool{rank}d"

    def fractional_max_pool(
        input: ArrayLike,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: ArrayLike | None = None,
        *,
        key: Any = None,
    ) -> Any:
        """Max pooling of [N, C, *spatial] to `output_size`, or to the share `output_ratio` of each size.

        N may be absent. Each channel's windows follow from one uniform number for each spatial axis. Those
        are drawn with `key`, or given as `_random_samples` of shape [N, C, spatial axes].
        """
        (x,), kind = float_operands(name, input)
        require_channels_first(name, x, rank)
        lengths, sizes = x.shape[-rank:], per_axis(name, "kernel_size", kernel_size, rank)
        counts = _counts(name, lengths, sizes, output_size, output_ratio)
        drawn = (*(1, *x.shape[:-rank])[-2:], rank)
        if _random_samples is None:
            require_key(name, "placing windows", key)
            samples = unit_uniform(name, key, drawn, dtypes.FLOAT32)
        else:
            samples = stop_gradient(parameter(name, "_random_samples", _random_samples, drawn, x))
            message = f"{name}: expected _random_samples between 0 and 1, but got {{}}."
            require((samples >= 0) & (samples <= 1), samples, message)
        planes = reshaped(x, (math.prod(drawn[:2]), math.prod(lengths)))
        samples = reshaped(samples, (planes.shape[0], rank))
        best = _indices_of_maxima(stop_gradient(planes), samples, lengths, sizes, counts)
        shape = (*x.shape[:-rank], *counts)
        result = cast(reshaped(take_along_axis(planes, best, 1, mode="clip"), shape), *kind)
        return (result, reshaped(best, shape)) if return_indices else result

    return named(name, fractional_max_pool)


fractional_max_pool2d, fractional_max_pool3d = map(_fractional_max_pool, (2, 3))
