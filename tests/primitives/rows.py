"""What a row of the table of operations is made of, and the data that its cases run on."""

import dataclasses
import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from tracejit.trace.dtypes import KEY

# Written out again, so that the table does not take the package's word for what it accepts.
BOOL, INT32, INT64, FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ["bool", "i4", "i8", "f2", "f4", "f8"])
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = tuple(np.dtype(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8))
FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
NUMBERS = INTEGERS + FLOATS
BITS = (BOOL, *INTEGERS)
ORDERED = (BOOL, *NUMBERS)
EVERY = (*ORDERED, KEY)

EMPTY, HOLLOW, SCALAR, TINY, SMALL = (0,), (3, 0, 2), (), (2, 3), (5, 19)
LINE, ODD = (1091,), (19, 83)
"""Whole vectors and then a tail at every width, and room for every pair of special values."""
RANK_8 = (2, 3, 1, 2, 3, 2, 1, 3)
LARGE = (331, 797)


def between(low, high):
    return lambda rng, shape: rng.uniform(low, high, shape)


def eighths(rng, shape):
    """Numbers whose sums, and sums of products, are exact in float32, whatever their order."""
    return rng.integers(-8, 9, shape) / 8


def factors(rng, shape):
    """Powers of two, most of them 1 or -1 in a large array, so that products are exact in any order."""
    scaled = rng.random(shape) < 40 / max(math.prod(shape), 50)
    return rng.choice([-1.0, 1.0], shape) * np.where(scaled, rng.choice([0.5, 2.0], shape), 1.0)


@dataclasses.dataclass(frozen=True)
class Operand:
    shape: tuple
    dtype: np.dtype
    draw: Callable = dataclasses.field(default=between(-3, 3))
    """(rng, shape) -> values for a float operand. Other dtypes are drawn from their whole range."""
    is_index: bool = False
    """An index always takes its values from `draw`, and never special ones."""
    has_derivative: bool = True


def index(shape, draw, dtype=INT64):
    return Operand(shape, dtype, draw, is_index=True)


@dataclasses.dataclass(frozen=True)
class Case:
    """One use of a primitive. Both functions return an array or a list of arrays."""

    apply: Callable
    expected: Callable
    """The same result from NumPy arrays, without tracejit."""
    operands: list
    label: str = ""

    def __str__(self):
        types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in self.operands)
        return f"({types}) {self.label}"


@dataclasses.dataclass(frozen=True)
class Row:
    primitive: object
    dtypes: tuple
    """Those accepted. Every other one must be refused."""
    cases: Callable
    """(shape, dtype) -> Cases. There may be none for a shape that the primitive has no meaning for."""
    ulps: int = 0
    """The error allowed in a float result. With 0 it must be exact."""
    least: float = 0
    """For sums that cancel: a smaller result is allowed the error of one of this size."""
    checked_by: str = ""
    """The primitive that makes this one's operands, and so is the one to refuse bad ones."""
    signed_zeros: bool = True
    """False where the sign of a zero depends on the order of evaluation."""
    derivatives: str = "both"
    """"both" modes, "reverse" only, "zero" although the value varies, or "none"."""

    @property
    def name(self):
        return self.primitive.name


def special_values(dtype, *, finite_extremes=True):
    if dtype in FLOATS:
        values = [np.nan, np.inf, -np.inf, 0.0, -0.0]
        if finite_extremes:
            limits = ml_dtypes.finfo(dtype)
            sizes = [limits.max, limits.tiny, limits.smallest_subnormal, 0.5, 1, 1.5, 2, 2.5, 3, 1e-4, 100]
            values += [sign * float(size) for size in sizes for sign in (1, -1)]
        return np.array(values).astype(dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.bits + 1, limits.max - 1, limits.max]
    values += [-1, -2, -7, limits.min + 1, limits.min] if limits.min else [limits.max // 2 + 1]
    return np.array(values, dtype)


def ordinary(operand, rng):
    shape, dtype = operand.shape, operand.dtype
    if operand.is_index or dtype in FLOATS:
        return np.asarray(operand.draw(rng, shape)).astype(dtype)
    if dtype == BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    bits = rng.integers(0, 2**64, shape, np.uint64)
    if dtype == KEY:
        return np.asarray(bits).view(KEY)
    # Half are small, or quotients, shifts and comparisons would nearly all come out the same.
    small = rng.integers(-9, 10, shape) if dtype.kind == "i" else rng.integers(0, 19, shape)
    return np.where(rng.random(shape) < 0.5, small.astype(dtype), bits.astype(dtype))


def ordinary_values(case, rng):
    return [ordinary(operand, rng) for operand in case.operands]


def crossed_values(case, rng):
    """For element-wise cases: every pair of special values meets, and the tail has some too."""
    arrays, stride = ordinary_values(case, rng), 1
    for operand, x in zip(case.operands, arrays):
        if x.dtype in NUMBERS and not operand.is_index:
            values, flat = special_values(x.dtype), x.reshape(-1)
            count = min(len(values) ** 2, x.size)
            flat[:count] = values[np.arange(count) // stride % len(values)]
            flat[-3:] = rng.choice(values, 3)
            stride *= len(values)
    return arrays


def sprinkled_values(case, rng):
    """For other cases: so few special values that most rows and columns have none, and some have several."""
    arrays = ordinary_values(case, rng)
    for operand, x in zip(case.operands, arrays):
        if x.dtype in NUMBERS and x.size and not operand.is_index:
            values = special_values(x.dtype, finite_extremes=False)
            places = rng.integers(0, x.size, min(2 * len(values), x.size // 8 + 1))
            x.reshape(-1)[places] = np.resize(rng.permutation(values), len(places))
    return arrays
