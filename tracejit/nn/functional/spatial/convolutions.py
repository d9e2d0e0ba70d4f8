"""Convolutions and transposed convolutions, with channels before the spatial axes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.lax.convolutions import grouped_convolution
from tracejit.lax.sliding import margins, span
from tracejit.nn.functional.spatial.geometry import (
    Sizes,
    per_axis,
    require_channels_first,
    sliding,
    window_counts,
)
from tracejit.nn.functional.validation import require_layout
from tracejit.numpy.arguments import require_choice, static_int
from tracejit.numpy.manipulation.shapes import flip, swapaxes
from tracejit.numpy.operands import ArrayLike, broadcast_in_dim, permuted, promoted_for_matmul
from tracejit.numpy.products.precision import precision_options
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


def _operands(
    name: str, rank: int, given: Sequence[Any], groups: int, transposed: bool
) -> tuple[Array, Array, Array | None]:
    """The input, the weight and the bias in one dtype, once their shapes are seen to agree."""
    x, w, *rest = promoted_for_matmul(name, *(given[:2] if given[2] is None else given), borrow=True)
    require_channels_first(name, x, rank)
    if w.ndim != rank + 2 or 0 in w.shape[2:]:
        roles = "in_channels, out_channels / groups" if transposed else "out_channels, in_channels / groups"
        raise located(
            ValueError,
            f"{name}: expected a weight with {rank + 2} axes, ({roles}, *kernel_size), and a kernel that is "
            f"not empty, but got {w.shape}.",
        )
    if static_int(name, groups, "groups") < 1 or w.shape[0] % groups:
        side = "input" if transposed else "output"
        raise located(
            ValueError, f"{name}: weight has {w.shape[0]} {side} channels, which groups={groups} must divide."
        )
    whole, grouped = w.shape[0], w.shape[1] * groups
    inputs, outputs = (whole, grouped) if transposed else (grouped, whole)
    if x.shape[-rank - 1] != inputs:
        each = f" ({inputs // groups} in each of {groups} groups)" if groups > 1 else ""
        raise located(
            ValueError, f"{name}: input has {x.shape[-rank - 1]} channels but weight expects {inputs}{each}."
        )
    if rest and rest[0].shape != (outputs,):
        raise located(
            ValueError, f"{name}: bias has the shape {rest[0].shape} but weight gives {outputs} channels."
        )
    return x, w, rest[0] if rest else None


def _apply(name: str, x: Array, w: Array, bias: Array | None, groups: int, **options: Any) -> Array:
    batched = x.ndim == w.ndim
    y = grouped_convolution(
        x if batched else x[None], w, groups, **options, **precision_options(name, None, x)
    )
    y = y if bias is None else y + broadcast_in_dim(bias, y.shape, (1,))
    return y if batched else reshaped(y, y.shape[1:])


def _convolution(rank: int) -> Callable[..., Array]:
    name = f"conv{rank}d"

    def conv(
        input: ArrayLike,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Array:
        """Slide filters [out_channels, in_channels / groups, *kernel], unflipped, over [N, C, *spatial].

        N may be absent. `padding` is an amount of zeros for both ends, "valid" for none, or "same" for a
        result as large as the input.
        """
        x, w, b = _operands(name, rank, (input, weight, bias), groups, transposed=False)
        over = sliding(
            name, x.shape, rank, w.shape[2:], stride, 0 if isinstance(padding, str) else padding, dilation
        )
        if isinstance(padding, str):
            require_choice(name, "padding", padding, ("valid", "same"))
            if padding == "same" and max(over.strides) > 1:
                raise located(ValueError, f"{name}: padding='same' needs a stride of 1, but got {stride}.")
            spans = list(map(span, over.sizes, over.dilations))
            over = dataclasses.replace(
                over, padding=margins(name, padding, x.shape[-rank:], spans, over.strides)
            )
        window_counts(name, x.shape, over)
        steps = {"strides": over.strides, "kernel_dilation": over.dilations, "input_dilation": (1,) * rank}
        return _apply(name, x, w, b, groups, padding=over.padding, **steps)

    conv.__name__ = conv.__qualname__ = name
    return conv


def _transposed_convolution(rank: int) -> Callable[..., Array]:
    name = f"conv_transpose{rank}d"

    def conv_transpose(
        input: ArrayLike,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Array:
        """The gradient, by its input, of the convolution with these settings and this weight.

        The weight is [in_channels, out_channels / groups, *kernel]. `padding` crops both ends of the
        result, and `output_padding` lengthens its far end.
        """
        x, w, b = _operands(name, rank, (input, weight, bias), groups, transposed=True)
        over = sliding(name, x.shape, rank, w.shape[2:], stride, padding, dilation)
        extras = per_axis(name, "output_padding", output_padding, rank, 0)
        if any(extra >= max(steps) for extra, *steps in zip(extras, over.strides, over.dilations)):
            raise located(
                ValueError,
                f"{name}: output_padding must be less than the stride or the dilation, but got "
                f"{output_padding} with stride {stride} and dilation {dilation}.",
            )
        spans = list(map(span, over.sizes, over.dilations))
        ends = tuple(
            (k - 1 - low, k - 1 - high + n) for k, (low, high), n in zip(spans, over.padding, extras)
        )
        spread = map(span, x.shape[-rank:], over.strides)
        if any(length + sum(pair) < k for length, pair, k in zip(spread, ends, spans)):
            raise located(ValueError, f"{name}: padding={padding} crops away the whole result for {x.shape}.")
        inputs, outputs = w.shape[0] // groups, w.shape[1]
        w = swapaxes(reshaped(flip(w, range(2, w.ndim)), (groups, inputs, outputs, *over.sizes)), 1, 2)
        w = reshaped(w, (groups * outputs, inputs, *over.sizes))
        steps = {"strides": (1,) * rank, "kernel_dilation": over.dilations, "input_dilation": over.strides}
        return _apply(name, x, w, b, groups, padding=ends, **steps)

    conv_transpose.__name__ = conv_transpose.__qualname__ = name
    return conv_transpose


def conv_tbc(input: ArrayLike, weight: ArrayLike, bias: ArrayLike, pad: int = 0) -> Array:
    """`conv1d` of [time, batch, channels], by filters [kernel, in_channels, out_channels]."""
    name = "conv_tbc"
    x, w = to_array(input, name, borrow=True), to_array(weight, name, borrow=True)
    require_layout(name, "an input", x, x.ndim == 3, "(time, batch, channels)")
    fits = w.ndim == 3 and w.shape[1] == x.shape[2]
    require_layout(name, "a weight", w, fits, f"(kernel, {x.shape[2]}, out_channels)")
    x, w, b = _operands(name, 1, (permuted(x, (1, 2, 0)), permuted(w, (2, 1, 0)), bias), 1, transposed=False)
    over = sliding(name, x.shape, 1, w.shape[2:], 1, per_axis(name, "pad", pad, 1, 0), 1)
    window_counts(name, x.shape, over)
    steps = dict.fromkeys(("strides", "kernel_dilation", "input_dilation"), (1,))
    return permuted(_apply(name, x, w, b, 1, padding=over.padding, **steps), (2, 0, 1))


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))
