"""Running many cases at once, eagerly and as one compiled function, and comparing their results."""

import dataclasses
import zlib
from collections.abc import Callable

import ml_dtypes
import numpy as np

import tracejit
from tests.primitives.rows import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    KEY,
    LINE,
    ODD,
    crossed_values,
    ordinary_values,
    sprinkled_values,
)
from tracejit.trace.arrays.conversion import copy_from_numpy


@dataclasses.dataclass
class Trial:
    label: str
    function: Callable
    arrays: list
    expected: list


def generator(row):
    return np.random.default_rng(zlib.crc32(row.name.encode()))


def usual_dtype(row):
    return next((dtype for dtype in (FLOAT32, INT32) if dtype in row.dtypes), row.dtypes[0])


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def expected_results(case, arrays):
    with np.errstate(all="ignore"):
        return [np.asarray(x) for x in listed(case.expected(*arrays))]


def trials_of(row, shapes, dtypes, values=ordinary_values):
    rng = generator(row)
    drawn = [
        (case, values(case, rng)) for shape in shapes for dtype in dtypes for case in row.cases(shape, dtype)
    ]
    return [Trial(str(case), case.apply, arrays, expected_results(case, arrays)) for case, arrays in drawn]


def special_trials(row, dtypes):
    """Odd sizes, filled with NaN, infinities, signed zeros and extremes among ordinary values."""
    if row.primitive.family == "elementwise":
        return trials_of(row, [LINE], dtypes, crossed_values)
    return trials_of(row, [ODD], dtypes, sprinkled_values)


def together(trials):
    """One function that runs every trial, and its argument. The data is passed in, so nothing folds."""

    def run(operands):
        return [listed(trial.function(*arrays)) for trial, arrays in zip(trials, operands)]

    return run, [list(map(copy_from_numpy, trial.arrays)) for trial in trials]


def check(trials, mismatches, ways=("eager", "jit")):
    """`mismatches(got, expected)` marks the elements that are wrong."""
    assert trials
    run, operands = together(trials)
    failures = []
    for way in ways:
        for trial, results in zip(
            trials, (tracejit.jit(run) if way == "jit" else run)(operands), strict=True
        ):
            for number, (got, expected) in enumerate(zip(results, trial.expected, strict=True)):
                if problem := _problem(got.to_numpy(), expected, trial.arrays, mismatches):
                    failures.append(f"{way} {trial.label}, result {number}: {problem}")
    assert not failures, f"{len(failures)} wrong results:\n" + "\n".join(failures[:20])


def _problem(got, expected, arrays, mismatches):
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return f"got {got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}"
    with np.errstate(all="ignore"):
        wrong = np.asarray(mismatches(got, expected))
    if not wrong.any():
        return None
    place = tuple(np.argwhere(wrong)[0].tolist())
    operands = ", ".join(str(x[place]) for x in arrays if x.shape == got.shape)
    return f"{wrong.sum()} differ; at {place} [{operands}] got {got[place]}, not {expected[place]}"


def beyond_tolerance(row):
    """Integers, NaN and infinities must be exact, and other floats within the row's ulps."""

    def mismatches(got, expected):
        if got.dtype not in FLOATS:
            return got["key"] != expected["key"] if got.dtype == KEY else got != expected
        limits = ml_dtypes.finfo(got.dtype)
        got, expected = got.astype(FLOAT64), expected.astype(FLOAT64)
        binade = np.ldexp(1.0, np.frexp(np.maximum(np.abs(expected), row.least or float(limits.tiny)))[1] - 1)
        close = np.isfinite(expected) & (np.abs(got - expected) <= row.ulps * float(limits.eps) * binade)
        right = close | (got == expected) | (np.isnan(got) & np.isnan(expected))
        if row.signed_zeros:
            right &= (expected != 0) | (np.signbit(got) == np.signbit(expected))
        return ~right

    return mismatches
