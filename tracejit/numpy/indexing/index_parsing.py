"""Parsing a NumPy index: what it selects along each axis, and where each axis goes in the result."""

from __future__ import annotations

import dataclasses
import math
import operator
from typing import Any

import numpy as np

from tracejit.numpy.arguments import static_int
from tracejit.numpy.conversion import asarray
from tracejit.numpy.operands import common_shape
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.errors import ConcretizationTypeError, NonConcreteBooleanIndexError, located
from tracejit.trace.observation import recordings, tell
from tracejit.trace.pytrees.registry import register
from tracejit.trace.sizes import Dim, range_length, slice_indices
from tracejit.trace.tracing.tracer import current_trace
from tracejit.trace.types import Shape


@dataclasses.dataclass(slots=True)
class Progression:
    """The positions that a slice picks. Unlike those of a `range`, its start and length may be dynamic."""

    start: int
    length: int
    step: int

    @property
    def lowest(self) -> int:
        return (
            0
            if not self.length
            else self.start
            if self.step > 0
            else self.start + (self.length - 1) * self.step
        )

    @property
    def stop(self) -> int:
        """One past the highest."""
        return self.lowest + (self.length - 1) * abs(self.step) + 1 if self.length else 0


AxisIndex = Progression | int | np.ndarray | Array
"""The index along one axis: a slice, an integer, a constant index array, or a traced one."""

_SLICE = slice(None)


@dataclasses.dataclass
class ParsedIndex:
    """An index into an array of shape `source`, which has an extra axis of size 1 for each bool scalar."""

    source: Shape
    picks: list[AxisIndex]
    """One for each axis of `source`."""
    labels: list[int]
    """Which axis of the user's array each of those is, for error messages."""
    positions: Shape
    """The shape that the index arrays broadcast to."""
    first: int
    """How many sliced axes come before the axes of the index arrays in the result."""
    shape: Shape
    """The shape of the result."""
    unique: bool
    """Whether it is certain that no element is picked twice."""


@dataclasses.dataclass(frozen=True, eq=False)
class Slice:
    """`size` elements from `start`, `stride` apart. It is a pytree of `start`, which may be traced."""

    start: Any
    size: int
    stride: int


def ds(start: Any, size: int | None = None, stride: int | None = None) -> Any:
    """A slice for `x[...]` and `x.at[...]` with a fixed size, and a start that may be traced.

    `ds(i, n)` means `i : i + n`, `ds(n)` means `:n`, and `ds(None)` means `:`. A slice that overhangs its
    axis is out of bounds as a whole: where bad indices do not raise, it is moved to fit, or dropped.
    """
    if size is None:
        if start is None:
            return _SLICE
        start, size = 0, start
    size, stride = (
        static_int("ds", size, "the size"),
        static_int("ds", 1 if stride is None else stride, "the stride"),
    )
    if size < 0 or stride < 1:
        problem = f"expected a size of at least 0 and a stride of at least 1, but got {size} and {stride}."
        raise located(ValueError, f"ds: {problem}")
    first: Any = start if type(start) in (int, Dim) else asarray(start)
    if isinstance(first, Array) and (first.ndim or first.dtype not in dtypes.INTEGER):
        raise located(TypeError, f"ds: expected one integer as the start, but got {first.type}.")
    return Slice(first, size, stride)


register(
    "ds",
    Slice,
    lambda x: ((x.start,), (x.size, x.stride), None),
    lambda sizes, starts: Slice(*starts, *sizes),
)


def is_mask(entry: Any) -> bool:
    return isinstance(entry, Array | np.ndarray) and entry.dtype == dtypes.BOOL


def _entry(given: Any) -> Any:
    """One part of an index as None, Ellipsis, a slice, an int, or an array of integers or bools."""
    if given is None or given is Ellipsis or type(given) in (int, slice, Slice, Dim):
        return given
    if isinstance(given, bool | np.bool_):
        return np.asarray(given)
    if isinstance(given, list | tuple | range):
        given = asarray(given)
        if given.size == 0:
            return np.zeros(given.shape, np.int64)
        given = given.to_numpy() if isinstance(given, Concrete) else given
    elif isinstance(given, Concrete) and current_trace.get() is None:
        given = given.to_numpy()
    elif recordings and type(given) is np.ndarray and given.ndim and given.dtype.kind in "iu":
        # As an operand, it may change with no retracing.
        given = asarray(given) if tell("can_borrow", given) else given
    if isinstance(given, Array | np.ndarray):
        if given.dtype.kind not in "biu":
            raise located(
                TypeError,
                f"index: expected an array of integers or bools, but got {dtypes.name(given.dtype)}. "
                "Convert it with .astype(int).",
            )
        return (
            int(given) if isinstance(given, np.ndarray) and not given.ndim and not is_mask(given) else given
        )
    if hasattr(given, "__index__"):
        return operator.index(given)
    raise located(
        TypeError,
        f"index: expected integers, slices, None, ... or arrays of integers or bools, but got {given!r}.",
    )


def entries_of(index: Any, shape: Shape) -> list[Any]:
    """The parts of an index, with slices added for the axes that it leaves out.

    An Ellipsis stays in front of its slices: it separates index arrays even if it stands for no axis.
    """
    entries = [_entry(given) for given in (index if isinstance(index, tuple) else (index,))]
    used = sum([x.ndim if is_mask(x) else x is not None and x is not Ellipsis for x in entries])
    ellipses = [n for n, x in enumerate(entries) if x is Ellipsis]
    if len(ellipses) > 1:
        raise located(IndexError, f"index: expected at most one ..., but got {len(ellipses)}.")
    if used > len(shape):
        raise located(
            IndexError, f"index: expected at most {len(shape)} indices for the shape {shape}, but got {used}."
        )
    gap = ellipses[0] + 1 if ellipses else len(entries)
    entries[gap:gap] = [_SLICE] * (len(shape) - used)
    return entries


def _progression(bounds: slice, size: int) -> Progression:
    try:
        start, stop, step = slice_indices(bounds, size)
        return Progression(start, range_length(start, stop, step), step)
    except ConcretizationTypeError:
        raise located(
            IndexError,
            f"index: a slice's bounds fix the result's shape, so they cannot be traced, but got {bounds}. "
            "For a traced start and a fixed length, index with ds(start, size), or use lax.dynamic_slice.",
        ) from None
    except (TypeError, ValueError) as error:
        raise located(
            type(error), f"index: expected a slice of integers whose step is not 0, but got {bounds}."
        ) from None


def require_mask_shape(mask: Any, shape: Shape, axis: int) -> None:
    """As in NumPy, a size of 0 fits any axis."""
    expected = shape[axis : axis + mask.ndim]
    if any(size not in (0, length) for size, length in zip(mask.shape, expected)):
        raise located(
            IndexError, f"index: expected a mask of shape {expected} at axis {axis}, but got {mask.shape}."
        )


def _known_mask(mask: Array | np.ndarray) -> np.ndarray:
    try:
        return mask.concretize("a boolean index") if isinstance(mask, Array) else mask
    except ConcretizationTypeError:
        raise located(
            NonConcreteBooleanIndexError,
            f"index: the values of a mask fix the result's shape, but this one, of shape {mask.shape}, is "
            "traced. Use where(mask, x, y), a reduction's where=, or x.at[mask].set(scalar).",
        ) from None


def parse(entries: list[Any], shape: Shape) -> ParsedIndex:
    """Interpret the result of `entries_of` by NumPy's rules of basic and advanced indexing."""
    axes: list[tuple[int, AxisIndex, int]] = []  # size, pick and label
    sizes: list[int] = []  # of the result, without the positions
    advanced: list[int] = []  # which entries are neither slices nor new axes
    mask_counts: list[int] = []
    axis = first = place = 0
    for number, entry in enumerate(entries):
        if entry is None:
            sizes.append(1)
        elif type(entry) is slice:
            picked = _progression(entry, shape[axis])
            axes.append((shape[axis], picked, axis))
            sizes.append(picked.length)
            axis += 1
        elif entry is not Ellipsis:
            if not advanced:
                first, place = len(axes), len(sizes)
            advanced.append(number)
            if is_mask(entry):
                require_mask_shape(entry, shape, axis)
                mask = np.atleast_1d(_known_mask(entry))
                axes += zip(
                    shape[axis:] if entry.ndim else (1,), mask.nonzero(), range(axis, axis + mask.ndim)
                )
                mask_counts.append(int(np.count_nonzero(mask)))
                axis += entry.ndim
            else:
                axes.append((shape[axis], entry, axis))
                axis += 1
    if advanced and advanced[-1] - advanced[0] >= len(advanced):
        first = place = 0  # as in NumPy, index arrays that are not adjacent put their axes first
    picks = [pick for _, pick, _ in axes]
    shapes = [pick.shape for pick in picks if not isinstance(pick, Progression | int)]
    try:
        positions = common_shape("index", shapes)
    except ValueError:
        raise located(
            IndexError, f"index: expected index arrays that broadcast together, but got the shapes {shapes}."
        ) from None
    count = math.prod(positions)
    return ParsedIndex(
        source=tuple([size for size, _, _ in axes]),
        picks=picks,
        labels=[label for _, _, label in axes],
        positions=positions,
        first=first,
        shape=(*sizes[:place], *positions, *sizes[place:]),
        unique=count <= 1 or count in mask_counts,
    )
