"""What primitives should compute, written with Python integers, NumPy and loops. None of it uses tracejit."""

import fractions
import itertools
import math
import string

import ml_dtypes
import numpy as np

from tests.primitives.rows import BFLOAT16, BOOL, FLOAT32, FLOAT64, FLOATS, INTEGERS

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def rounded(function):
    """Compute on floats in float64, and round once to the dtype of the first operand."""

    def expected(*operands):
        result = np.asarray(function(*[x.astype(FLOAT64) if x.dtype in FLOATS else x for x in operands]))
        return result if result.dtype == BOOL else result.astype(operands[0].dtype)

    return expected


def wrapped(function):
    """Compute on Python integers, and keep the low bits."""

    def expected(*operands):
        values = [function(*group) % 2**64 for group in zip(*(x.ravel().tolist() for x in operands))]
        return np.array(values, np.uint64).astype(operands[0].dtype).reshape(operands[0].shape)

    return expected


def by_kind(on_floats, on_integers):
    return lambda *xs: (wrapped(on_integers) if xs[0].dtype in INTEGERS else rounded(on_floats))(*xs)


def quotient(x, y):
    return y and abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def integer_power(x, y):
    return pow(x, abs(y), 2**64) if y >= 0 or abs(x) == 1 else 0


def float_power(x, y):
    # An array of exponents keeps NumPy from its short cuts for scalar ones, which differ at -0 and -inf.
    return np.float_power(np.append(x, 1), np.append(y, 1))[:-1].reshape(x.shape)


def popcount(x):
    return wrapped(lambda n: (n % 2 ** (8 * x.itemsize)).bit_count())(x)


def next_after(x, toward):
    """By counting through the bit patterns."""
    bits, wide, goal = x.view(f"u{x.itemsize}"), x.astype(FLOAT64), toward.astype(FLOAT64)
    stepped = np.where((goal > wide) == (wide > 0), bits + 1, bits - 1).view(x.dtype).astype(FLOAT64)
    least = np.copysign(float(ml_dtypes.finfo(x.dtype).smallest_subnormal), goal)
    unordered = np.isnan(wide) | np.isnan(goal)
    return np.select([unordered, wide == goal, wide == 0], [np.nan, goal, least], stepped).astype(x.dtype)


def _nearest_bfloat16(value):
    if not value or not math.isfinite(value):
        return value
    unit = fractions.Fraction(2) ** max(math.frexp(value)[1] - 8, -133)
    nearest = round(fractions.Fraction(value) / unit) * unit
    return math.copysign(math.inf if abs(nearest) >= 2**128 else nearest, value)


def converted(x, dtype):
    x = x.astype(FLOAT64) if x.dtype in FLOATS else x
    if dtype == BFLOAT16:  # ml_dtypes goes through float32, and so rounds twice
        return (
            np.array(list(map(_nearest_bfloat16, x.ravel().tolist())), FLOAT32).astype(dtype).reshape(x.shape)
        )
    if x.dtype == FLOAT64 and dtype in INTEGERS:
        limits = np.iinfo(dtype)
        whole = [0 if math.isnan(v) else int(min(max(v, limits.min), limits.max)) for v in x.ravel().tolist()]
        return np.array(whole, dtype).reshape(x.shape)
    return x.astype(dtype)


def padded(x, padding):
    for axis, (before, after, gap) in enumerate(padding):
        size = x.shape[axis]
        places = [0] * before + [n for n in range(1, size) for _ in range(gap)] + [size] * after
        x = np.insert(x, places, np.zeros((), x.dtype), axis)
    return x


def reduced(combine, x, axes):
    if combine in ("add", "mul"):
        return UFUNCS[combine].reduce(x, axes, x.dtype)
    if x.dtype in INTEGERS:
        low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    else:
        low, high = (False, True) if x.dtype == BOOL else (-np.inf, np.inf)
    return x.max(axes, initial=low) if combine == "max" else x.min(axes, initial=high)


def running(combine, x, axis, reverse):
    result = np.moveaxis(x, axis, 0).copy()
    view = result[::-1] if reverse else result
    for n in range(1, len(view)):
        view[n : n + 1] = UFUNCS[combine](view[n - 1 : n], view[n : n + 1])
    return np.moveaxis(result, 0, axis)


def contracted(x, y, contract, batch):
    left, right = list(string.ascii_lowercase[: x.ndim]), list(string.ascii_uppercase[: y.ndim])
    for one, other in zip(contract[0] + batch[0], contract[1] + batch[1]):
        right[other] = left[one]
    kept = [left[axis] for axis in batch[0]] + [n for n in left + right if (n in left) != (n in right)]
    return np.einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", x, y)


def _window(shape, axes, starts, sizes):
    window = [slice(None)] * len(shape)
    for axis, start, size in zip(axes, starts, sizes):
        window[axis] = slice(start, start + size)
    return tuple(window)


def _positions(starts):
    places = itertools.product(*map(range, starts[0].shape))
    return zip(places, zip(*(start.ravel().tolist() for start in starts)))


def gathered(x, starts, axes, sizes):
    window = tuple(sizes[axes.index(axis)] if axis in axes else size for axis, size in enumerate(x.shape))
    result = np.empty(starts[0].shape + window, x.dtype)
    for place, first in _positions(starts):
        first = [min(max(start, 0), x.shape[axis] - size) for start, axis, size in zip(first, axes, sizes)]
        result[place] = x[_window(x.shape, axes, first, sizes)]
    return result


def scattered(x, updates, starts, axes, combine):
    result, sizes = x.copy(), [updates.shape[starts[0].ndim + axis] for axis in axes]
    for place, first in _positions(starts):
        if all(0 <= start <= x.shape[axis] - size for start, axis, size in zip(first, axes, sizes)):
            window = _window(x.shape, axes, first, sizes)
            result[window] = (
                updates[place] if combine == "set" else UFUNCS[combine](result[window], updates[place])
            )
    return result


def scanned(step, carry, xs, reverse):
    """For a step whose y has the type of its x."""
    ys = np.empty_like(xs)
    for n in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[n] = step(carry, xs[n, ...])
    return [carry, ys]


def looped(step, state, count):
    for _ in range(count):
        state = step(*state)
    return list(state)
