"""Layers that only move elements about: padding, patches as columns, and channels as pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracejit.lax import layout
from tracejit.nn.functional.spatial.geometry import (
    Sizes,
    per_axis,
    require_channels_first,
    sliding,
    window_counts,
)
from tracejit.nn.functional.validation import require_layout
from tracejit.numpy import padding as numpy_padding
from tracejit.numpy.arguments import require_choice, require_rank, static_ints
from tracejit.numpy.operands import ArrayLike, cast_like, conform, permuted, sliced, widened
from tracejit.primitives.views import reshaped
from tracejit.primitives.windows import overlap_add
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located

_NUMPY_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pad(
    input: ArrayLike, pad: Sequence[int], mode: str = "constant", value: ArrayLike | None = None
) -> Array:
    """Extend axes by (before, after) amounts, which are listed from the last axis backward. Negatives crop.

    New elements are `value` or 0 ("constant"), a mirror image about the edge element ("reflect"), that
    element ("replicate"), or the other end's ("circular").
    """
    x, amounts = to_array(input, "pad"), static_ints("pad", pad, "an amount")
    require_choice("pad", "mode", mode, list(_NUMPY_MODES))
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise located(
            ValueError, f"pad: expected two amounts for each of the last axes of {x.type}, but got {amounts}."
        )
    if mode != "constant" and value is not None and value != 0:
        raise located(ValueError, f"pad: mode {mode!r} takes no value, but got {value}.")
    pairs = [(0, 0)] * (x.ndim - len(amounts) // 2) + list(zip(amounts[::2], amounts[1::2]))[::-1]
    crops_first = mode in ("constant", "circular")
    x = layout.cropped(x, pairs) if crops_first else x
    widths = [(max(low, 0), max(high, 0)) for low, high in pairs]
    if mode == "constant":
        filler = conform("pad", 0 if value is None else value, (x.dtype, x.weakness))
        return layout.pad(x, filler, [(*pair, 0) for pair in widths])
    for axis, (size, pair) in enumerate(zip(x.shape, widths)):
        limit = {"reflect": max(size - 1, 0), "circular": size}.get(mode, math.inf if size else 0)
        if max(pair) > limit:
            raise located(
                ValueError,
                f"pad: mode {mode!r} can extend axis {axis} of {x.type} by at most {limit}, but got {pair}.",
            )
    x = numpy_padding.pad(x, widths, _NUMPY_MODES[mode])
    return x if crops_first else layout.cropped(x, pairs)


def unfold(
    input: ArrayLike, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Array:
    """The patches of [N, C, H, W] as columns: [N, C * kernel elements, patches]. N may be absent."""
    x = to_array(input, "unfold")
    require_channels_first("unfold", x, 2)
    over, first = sliding("unfold", x.shape, 2, kernel_size, stride, padding, dilation), x.ndim - 2
    count = math.prod(window_counts("unfold", x.shape, over))
    patches = permuted(over.of(x, False), (*range(first), first + 2, first + 3, first, first + 1))
    return reshaped(patches, (*x.shape[:-3], x.shape[-3] * math.prod(over.sizes), count))


def fold(
    input: ArrayLike,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Array:
    """Lay columns such as `unfold`'s on an image of `output_size`, and sum where they overlap."""
    x = to_array(input, "fold")
    expected = "(N, C * kernel elements, patches), with or without N"
    require_layout("fold", "an input", x, x.ndim in (2, 3), expected)
    first, sizes = x.ndim - 1, per_axis("fold", "output_size", output_size, 2)
    shape = (*x.shape[:-1], *sizes)
    over = sliding("fold", shape, 2, kernel_size, stride, padding, dilation)
    counts, (channels, rest) = window_counts("fold", shape, over), divmod(x.shape[-2], math.prod(over.sizes))
    if rest or x.shape[-1] != math.prod(counts):
        raise located(
            ValueError,
            f"fold: expected {math.prod(counts)} columns ({counts[0]} x {counts[1]} patches) whose length is "
            f"a multiple of {math.prod(over.sizes)} (the kernel's elements), but got the shape {x.shape}.",
        )
    y = reshaped(widened(x), (*x.shape[:-2], channels, *over.sizes, *counts))
    y = permuted(y, (*range(first), first + 2, first + 3, first, first + 1))
    for n in (1, 0):
        low, high = over.padding[n]
        y = overlap_add(y, first + n, low + sizes[n] + high, over.strides[n], over.dilations[n])
        y = sliced(y, first + n, low, low + sizes[n])
    return cast_like(y, x)


def pixel_shuffle(input: ArrayLike, upscale_factor: int) -> Array:
    """From [..., C * r * r, H, W] to [..., C, H * r, W * r]: r * r channels become a square of pixels."""
    x = to_array(input, "pixel_shuffle")
    (factor,) = per_axis("pixel_shuffle", "the factor", upscale_factor, 1)
    require_rank("pixel_shuffle", x, 3)
    *batch, channels, height, width = x.shape
    if channels % factor**2:
        raise located(
            ValueError,
            f"pixel_shuffle: input has {channels} channels but a factor of {factor} needs a multiple "
            f"of {factor**2}.",
        )
    squares = reshaped(x, (math.prod(batch) * channels // factor**2, factor, factor, height, width))
    shape = (*batch, channels // factor**2, height * factor, width * factor)
    return reshaped(permuted(squares, (0, 3, 1, 4, 2)), shape)


def pixel_unshuffle(input: ArrayLike, downscale_factor: int) -> Array:
    """The inverse of `pixel_shuffle`."""
    name = "pixel_unshuffle"
    x, (factor,) = to_array(input, name), per_axis(name, "the factor", downscale_factor, 1)
    require_rank(name, x, 3)
    *batch, channels, height, width = x.shape
    if height % factor or width % factor:
        raise located(ValueError, f"{name}: a factor of {factor} does not divide the size {(height, width)}.")
    height, width = height // factor, width // factor
    squares = reshaped(x, (math.prod(batch) * channels, height, factor, width, factor))
    return reshaped(permuted(squares, (0, 2, 4, 1, 3)), (*batch, channels * factor**2, height, width))


def channel_shuffle(input: ArrayLike, groups: int) -> Array:
    """Cut the channels of [N, C, *spatial] into `groups` runs, and interleave those."""
    name = "channel_shuffle"
    x, (count,) = to_array(input, name), per_axis(name, "groups", groups, 1)
    require_layout(name, "an input", x, x.ndim >= 3, "(N, C, L, ...)")
    if x.shape[1] % count:
        raise located(ValueError, f"{name}: cannot divide {x.shape[1]} channels into {count} groups.")
    runs = reshaped(x, (x.shape[0], count, x.shape[1] // count, math.prod(x.shape[2:])))
    return reshaped(permuted(runs, (0, 2, 1, 3)), x.shape)


native_channel_shuffle = channel_shuffle
