"""Convolutions in any layout, as transposes and reshapes around the `convolution` primitive."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracejit.lax.arithmetic import dot_general
from tracejit.lax.sliding import Margins, Sliding, margins, positive_per_axis, span
from tracejit.numpy.arguments import is_sequence, require_choice, static_int, static_ints
from tracejit.numpy.manipulation.shapes import flip, swapaxes
from tracejit.numpy.operands import ArrayLike, permuted, shape_of
from tracejit.numpy.products.matrix_products import as_preferred, matmul_operands
from tracejit.numpy.products.precision import precision_options
from tracejit.primitives.fused.convolution import convolution
from tracejit.primitives.views import inverse_permutation, move_axis, replaced, reshaped
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import Shape

Padding = str | Sequence[tuple[int, int]]


class ConvDimensionNumbers(NamedTuple):
    """The axes of the operands and of the result, each in a fixed order of roles.

    That is (batch, feature, *spatial), and for the kernel (output feature, input feature, *spatial).
    """

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


ConvGeneralDilatedDimensionNumbers = tuple[str, str, str] | ConvDimensionNumbers | None
"""The annotation for a convolution's `dimension_numbers`."""


def _layouts(
    name: str, lhs_shape: Sequence[int], rhs_shape: Sequence[int], given: Any
) -> ConvDimensionNumbers:
    rank = len(lhs_shape)
    if rank != len(rhs_shape) or rank < 2:
        raise located(
            TypeError,
            f"{name}: expected an input and a kernel with the same number of axes, at least 2, "
            f"but got the shapes {tuple(lhs_shape)} and {tuple(rhs_shape)}.",
        )
    if given is None:
        return ConvDimensionNumbers(*[tuple(range(rank))] * 3)
    specs: list[tuple[int, ...]] = []
    if isinstance(given, ConvDimensionNumbers):
        specs = [static_ints(name, spec, "an axis") for spec in given]
    elif is_sequence(given) and len(given) == 3 and all(isinstance(s, str) and len(s) == rank for s in given):
        spatial = "".join(letter for letter in given[1] if letter not in "OI")
        specs = [tuple(map(text.find, roles + spatial)) for text, roles in zip(given, ("NC", "OI", "NC"))]
    if not specs or any(sorted(spec) != list(range(rank)) for spec in specs):
        raise located(
            TypeError,
            f"{name}: expected dimension_numbers that name each of {rank} axes once, with the same spatial "
            f"letters throughout, such as ('NHWC', 'HWIO', 'NHWC') for 4 axes, but got {given}.",
        )
    return ConvDimensionNumbers(*specs)


def conv_dimension_numbers(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], dimension_numbers: Any
) -> ConvDimensionNumbers:
    """Layouts such as ("NHWC", "HWIO", "NHWC") as axes. None means ("NCHW", "OIHW", "NCHW") of any rank."""
    return _layouts("conv_dimension_numbers", lhs_shape, rhs_shape, dimension_numbers)


def _split(x: Array, axis: int, groups: int) -> Array:
    """`x` with one axis divided into groups, which a new first axis counts."""
    return move_axis(reshaped(x, replaced(x.shape, axis, groups, x.shape[axis] // groups)), axis, 0)


def grouped_convolution(x: Array, w: Array, groups: int, grouped_axis: int = 1, **options: Any) -> Array:
    """The primitive on [N, C, *spatial] and [O, C, *kernel], with one axis of `x`, and O, in groups."""
    result = move_axis(convolution(_split(x, grouped_axis, groups), _split(w, 0, groups), **options), 0, 1)
    return reshaped(result, (result.shape[0], w.shape[0], *result.shape[3:]))


def _require_groups(name: str, x: Array, w: Array, by_feature: int, by_batch: int) -> None:
    (batch, features), (outputs, inputs) = x.shape[:2], w.shape[:2]
    counts = f"feature_group_count={by_feature} and batch_group_count={by_batch}"
    if min(by_feature, by_batch) != 1:
        problem = f"expected positive group counts, at most one of them above 1, but got {counts}"
    elif features != inputs * by_feature:
        each = f" ({inputs} in each of {by_feature} groups)" if by_feature > 1 else ""
        problem = f"the input has {features} features but the kernel expects {inputs * by_feature}{each}"
    elif outputs % (by_feature * by_batch):
        problem = f"the kernel's {outputs} output features cannot be divided among {counts}"
    elif batch % by_batch:
        problem = f"a batch of {batch} cannot be divided among batch_group_count={by_batch}"
    else:
        return
    raise located(ValueError, f"{name}: {problem}.")


def _sliding(name: str, x: Array, sizes: Shape, strides: Any, padding: Any, dilations: Any) -> Sliding:
    """The windows of a convolution of [N, C, *spatial]."""
    rank = x.ndim - 2
    strides = positive_per_axis(name, "the strides", strides, rank)
    input_dilation = positive_per_axis(name, "lhs_dilation", dilations[0], rank)
    kernel_dilation = positive_per_axis(name, "rhs_dilation", dilations[1], rank)
    if isinstance(padding, str) and max(input_dilation, default=1) > 1:
        raise located(
            ValueError,
            f"{name}: with lhs_dilation, padding must be pairs (low, high), but got {padding!r}. "
            "For a transposed convolution with named padding, use conv_transpose.",
        )
    padding = margins(name, padding, x.shape[2:], list(map(span, sizes, kernel_dilation)), strides)
    if any(span(size, gap) + sum(ends) < 0 for size, gap, ends in zip(x.shape[2:], input_dilation, padding)):
        raise located(ValueError, f"{name}: the padding {padding} removes more than all of {x.shape[2:]}.")
    return Sliding(tuple(range(2, x.ndim)), sizes, strides, padding, kernel_dilation, input_dilation)


def _convolve(
    name: str,
    operands: tuple[ArrayLike, ArrayLike],
    strides: Any,
    padding: Any,
    precision: Any,
    preferred: Any,
    dilations: tuple[Any, Any] = (None, None),
    dimension_numbers: Any = None,
    group_counts: tuple[int, int] = (1, 1),
) -> Array:
    x, w = matmul_operands(name, operands, preferred)
    layouts = _layouts(name, x.shape, w.shape, dimension_numbers)
    x, w = permuted(x, layouts.lhs_spec), permuted(w, layouts.rhs_spec)
    by_feature, by_batch = (static_int(name, count, "a group count") for count in group_counts)
    _require_groups(name, x, w, by_feature, by_batch)
    if 0 in w.shape[2:]:
        raise located(ValueError, f"{name}: expected a window that is not empty, but got {w.shape[2:]}.")
    over = _sliding(name, x, w.shape[2:], strides, padding, dilations)
    result = grouped_convolution(
        x,
        w,
        by_feature * by_batch,
        0 if by_batch > 1 else 1,
        strides=over.strides,
        padding=over.padding,
        input_dilation=over.input_dilations,
        kernel_dilation=over.dilations,
        **precision_options(name, precision, x),
    )
    return as_preferred(permuted(result, inverse_permutation(layouts.out_spec)), preferred)


def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Slide the kernel `rhs` over `lhs`, unflipped, and sum the products over the window and the features.

    `padding` is "VALID", "SAME", "SAME_LOWER" or a (low, high) for each spatial axis, which crops if
    negative. A dilation spreads an operand's elements apart. With groups, each share of the output
    features sees only its own share of the input's features, or of its batch.
    """
    return _convolve(
        "conv_general_dilated",
        (lhs, rhs),
        window_strides,
        padding,
        precision,
        preferred_element_type,
        (lhs_dilation, rhs_dilation),
        dimension_numbers,
        (feature_group_count, batch_group_count),
    )


def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """`conv_general_dilated` of [N, C, *spatial] by [O, C, *window], with no dilation."""
    return _convolve("conv", (lhs, rhs), window_strides, padding, precision, preferred_element_type)


def conv_with_general_padding(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """`conv_general_dilated` of [N, C, *spatial] by [O, C, *window]."""
    name, dilations = "conv_with_general_padding", (lhs_dilation, rhs_dilation)
    return _convolve(name, (lhs, rhs), window_strides, padding, precision, preferred_element_type, dilations)


def _transposed_margins(kind: str, spans: Sequence[int], strides: Sequence[int]) -> Margins:
    """The padding that makes a length `stride` times as long, plus for "VALID" the kernel's overhang."""
    require_choice("conv_transpose", "padding", kind, ("SAME", "VALID"))
    result = []
    for reach, stride in zip(spans, strides):
        overhang = max(reach - stride, 0)
        cropped = overhang if kind == "SAME" else 0
        result.append((reach - 1 - cropped // 2, stride - 1 + overhang - (cropped + 1) // 2))
    return tuple(result)


def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    transpose_kernel: bool = False,
    precision: Any = None,
    preferred_element_type: Any = None,
    use_consistent_padding: bool = False,
) -> Array:
    """A convolution of `lhs` dilated by `strides`. Features come last by default.

    With `transpose_kernel` it is the gradient of the convolution by the same kernel. Pairs as `padding`
    pad the dilated input or, with `use_consistent_padding`, are the padding of that convolution.
    """
    name, rank = "conv_transpose", len(shape_of(lhs)) - 2
    if dimension_numbers is None:
        features_last = (0, rank + 1, *range(1, rank + 1))
        dimension_numbers = ConvDimensionNumbers(features_last, (rank + 1, rank, *range(rank)), features_last)
    layouts = _layouts(name, shape_of(lhs), shape_of(rhs), dimension_numbers)
    outputs, inputs, *spatial = layouts.rhs_spec
    strides = positive_per_axis(name, "the strides", strides, rank)
    dilation = positive_per_axis(name, "rhs_dilation", rhs_dilation, rank)
    spans = [span(shape_of(rhs)[axis], gap) for axis, gap in zip(spatial, dilation)]
    if isinstance(padding, str):
        padding = _transposed_margins(padding.upper(), spans, strides)
    elif use_consistent_padding:
        forward = margins(name, padding, strides, spans, strides)
        padding = [(reach - 1 - low, reach - 1 - high) for reach, (low, high) in zip(spans, forward)]
    if transpose_kernel:
        rhs = swapaxes(flip(rhs, spatial), outputs, inputs)
    return _convolve(
        name, (lhs, rhs), None, padding, precision, preferred_element_type, (strides, dilation), layouts
    )


def _patches(name: str, x: Array, filter_shape: Any, strides: Any, padding: Any, dilations: Any) -> Array:
    """[N, C, *spatial] as [N, C * window, *positions]."""
    sizes = positive_per_axis(name, "filter_shape", filter_shape, x.ndim - 2)
    over = _sliding(name, x, sizes, strides, padding, dilations)
    batch, features, *counts = over.counts(x.shape)
    shape = (batch, features * math.prod(sizes), *counts)
    if 0 in shape:
        return full(0, shape, x.dtype)
    windows = over.of(x, False)
    return reshaped(permuted(windows, (0, 1, *range(x.ndim, windows.ndim), *over.axes)), shape)


def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The windows that `conv_general_dilated` would see, each flattened into the feature axis.

    The input's features vary slowest there. Elements are copied, so `precision` changes nothing.
    """
    name = "conv_general_dilated_patches"
    x = to_array(lhs, name)
    layouts = _layouts(name, x.shape, x.shape, dimension_numbers)
    x, dilations = permuted(x, layouts.lhs_spec), (lhs_dilation, rhs_dilation)
    patches = _patches(name, x, filter_shape, window_strides, padding, dilations)
    return as_preferred(permuted(patches, inverse_permutation(layouts.out_spec)), preferred_element_type)


def conv_general_dilated_local(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    filter_shape: Sequence[int],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: Any = None,
) -> Array:
    """A convolution with a kernel of its own at each position: a locally connected layer.

    The spatial axes of `rhs` are those of the result, and its input features are a flattened window, as
    `conv_general_dilated_patches` gives it.
    """
    name = "conv_general_dilated_local"
    x, w = matmul_operands(name, (lhs, rhs), None)
    layouts = _layouts(name, x.shape, w.shape, dimension_numbers)
    x, w = permuted(x, layouts.lhs_spec), permuted(w, layouts.rhs_spec)
    patches = _patches(name, x, filter_shape, window_strides, padding, (lhs_dilation, rhs_dilation))
    if patches.shape[1:] != w.shape[1:]:
        problem = f"expected a kernel with (input features, *positions) of {patches.shape[1:]}"
        raise located(ValueError, f"{name}: {problem}, but got {w.shape[1:]}.")
    spatial = tuple(range(2, x.ndim))
    result = dot_general(patches, w, (((1,), (1,)), (spatial, spatial)), precision)
    result = permuted(result, (x.ndim - 2, x.ndim - 1, *range(x.ndim - 2)))
    return permuted(result, inverse_permutation(layouts.out_spec))
