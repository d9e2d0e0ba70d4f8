"""Windows that slide over several axes at once: where they lie, and their sums and extremes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Protocol

from tracejit.lax import layout
from tracejit.numpy.arguments import is_sequence, require_choice, static_ints
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import cast, cast_like, conform, constant, widened
from tracejit.numpy.reducing.reductions import reduce
from tracejit.primitives.higher_order.composite import composite
from tracejit.primitives.reductions import identity, spread
from tracejit.primitives.views import Axes, reshaped
from tracejit.primitives.windows import windows
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import Shape

Margins = tuple[tuple[int, int], ...]
"""The padding (low, high) of each axis."""

# A larger window is reduced one axis at a time, which costs the sum of its sides and not their product.
_JOINT_WINDOW = 32


def span(size: int, dilation: int) -> int:
    """The length that `size` elements cover when they are `dilation` apart."""
    return (size - 1) * dilation + 1 if size else 0


def positive_per_axis(name: str, role: str, given: Any, rank: int) -> Shape:
    """A positive integer for each of `rank` axes. None means ones."""
    values = (1,) * rank if given is None else static_ints(name, given, role)
    if len(values) != rank or min(values, default=1) < 1:
        raise located(
            ValueError,
            f"{name}: expected {role} to be {rank} positive integers, one per axis, but got {given}.",
        )
    return values


def margins(name: str, padding: Any, lengths: Shape, spans: Sequence[int], strides: Shape) -> Margins:
    """A (low, high) for each axis, from such pairs or from "VALID", "SAME" or "SAME_LOWER"."""
    if isinstance(padding, str):
        kind = padding.upper()
        require_choice(name, "padding", kind, ("VALID", "SAME", "SAME_LOWER"))
        totals = [
            0 if kind == "VALID" else max((-(-length // stride) - 1) * stride + reach - length, 0)
            for length, reach, stride in zip(lengths, spans, strides)
        ]
        lows = [(total + (kind == "SAME_LOWER")) // 2 for total in totals]
        return tuple((low, total - low) for low, total in zip(lows, totals))
    pairs = [static_ints(name, pair, "padding") for pair in padding] if is_sequence(padding) else [()]
    if len(pairs) != len(lengths) or any(len(pair) != 2 for pair in pairs):
        raise located(
            ValueError,
            f"{name}: expected padding to be 'VALID', 'SAME', 'SAME_LOWER' or {len(lengths)} pairs "
            f"(low, high), one per axis, but got {padding}.",
        )
    return tuple((low, high) for low, high in pairs)


def padtype_to_pads(
    in_shape: Sequence[int], window_shape: Sequence[int], window_strides: Sequence[int], padding: str
) -> list[tuple[int, int]]:
    """The (low, high) for each axis that the padding "VALID", "SAME" or "SAME_LOWER" means."""
    name = "padtype_to_pads"
    lengths, sizes = static_ints(name, in_shape, "a size"), static_ints(name, window_shape, "a size")
    return list(margins(name, padding, lengths, sizes, static_ints(name, window_strides, "a stride")))


class WindowLayout(Protocol):
    """A hashable description of windows over some axes."""

    @property
    def axes(self) -> Axes: ...

    def of(self, x: Array, fill: Any) -> Array:
        """The windows of `x`. Each of `axes` counts windows, and as many new last axes hold their elements.

        Elements in the padding are `fill`.
        """

    def stages(self) -> Sequence[WindowLayout]:
        """Simpler windows whose reductions, one after another, give the reduction of these."""


@dataclasses.dataclass(frozen=True)
class Sliding:
    """Windows of one size, evenly spaced. Every field has an entry for each of `axes`."""

    axes: Axes
    sizes: Shape
    strides: Shape
    padding: Margins
    dilations: Shape
    input_dilations: Shape

    def counts(self, shape: Shape) -> Shape:
        """The shape of a result with one element for each window."""
        result = list(shape)
        for axis, size, stride, ends, dilation, gap in zip(*vars(self).values()):
            result[axis] = max((span(shape[axis], gap) + sum(ends) - span(size, dilation)) // stride + 1, 0)
        return tuple(result)

    def padded(self, x: Array, fill: Any) -> Array:
        amounts = {n: (*ends, gap - 1) for n, ends, gap in zip(self.axes, self.padding, self.input_dilations)}
        filler = conform("pad", fill, (x.dtype, x.weakness))
        return layout.pad(x, filler, [amounts.get(axis, (0, 0, 0)) for axis in range(x.ndim)])

    def of(self, x: Array, fill: Any) -> Array:
        x = self.padded(x, fill)
        for axis, size, stride, dilation in zip(self.axes, self.sizes, self.strides, self.dilations):
            x = windows(x, axis=axis, size=size, stride=stride, dilation=dilation)
        return x

    def only(self, kept: Sequence[int]) -> Sliding:
        """The same windows along some of the axes, given by their places in `axes`."""
        fields: list[Any] = [tuple(field[n] for n in kept) for field in vars(self).values()]
        return Sliding(*fields)

    def stages(self) -> Sequence[Sliding]:
        if math.prod(self.sizes) <= _JOINT_WINDOW:
            return [self]
        return [self.only([n]) for n in range(len(self.axes))]


def _inner_axes(x: Array, over: WindowLayout) -> Axes:
    return tuple(range(x.ndim, x.ndim + len(over.axes)))


def _plain_reduction(x: Array, combine: str, over: WindowLayout) -> Array:
    result = widened(x)
    for stage in over.stages():
        elements = stage.of(result, full(identity(combine, result.dtype), (), result.dtype, result.weakness))
        result = reduce("reduce_window", combine, elements, _inner_axes(x, stage))
    return cast_like(result, x)


def _flat_indices(x: Array, over: WindowLayout) -> tuple[Array, int]:
    """The index of each window's elements in the flattened `over.axes`, and the index that marks padding."""
    shape = [size if axis in over.axes else 1 for axis, size in enumerate(x.shape)]
    count = math.prod(shape)
    numbers = cast(positions(count), dtypes.INT32 if count < 2**31 else dtypes.INT64)
    return over.of(reshaped(numbers, shape), count), count


def extreme_indices(x: Array, extremes: Array, over: WindowLayout) -> Array:
    """The flat index of each window's first extreme or, as in PyTorch, of its last NaN."""
    (places, nowhere), elements, inner = _flat_indices(x, over), over.of(x, False), _inner_axes(x, over)
    ranks = where(elements == spread(extremes, elements.shape, inner), places, nowhere)
    best = reduce("reduce_window", "min", where(elements != elements, -1 - places, ranks), inner)
    return where(best < 0, -1 - best, best)


def _extreme_tangent(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], combine: str, over: WindowLayout
) -> Array:
    (x,), elements = primals, over.of(tangents[0], 0)
    inner = _inner_axes(x, over)
    chosen = _flat_indices(x, over)[0] == spread(extreme_indices(x, result, over), elements.shape, inner)
    return reduce("reduce_window", "add", where(chosen, elements, constant(0, elements)), inner)


_extreme = composite("window_extreme", _extreme_tangent)(_plain_reduction)


def reduce_each(x: Array, combine: str, over: WindowLayout) -> Array:
    """The "add", "mul", "max" or "min" of each window. Of tied extremes, the first has the derivative."""
    differs = combine in ("max", "min") and x.dtype in dtypes.FLOATING
    return (_extreme if differs else _plain_reduction)(x, combine=combine, over=over)
