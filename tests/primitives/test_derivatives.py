"""Derivatives of every primitive to second order, in both modes, eagerly and compiled.

Each order is checked against central differences of the one below, and the lowest is the NumPy oracle.
"""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.primitives import rows
from tests.primitives.rows import FLOAT64, FLOATS
from tests.primitives.table import for_rows
from tests.primitives.trials import Trial, check, expected_results, generator, listed
from tracejit import disable_jit, grad, jit, jvp, vjp
from tracejit.primitives import elementwise
from tracejit.trace.arrays.conversion import copy_from_numpy

STEP = 1e-6
TOLERANCE = 1e-6


def smooth_trials(row, shape, rng):
    """Each case as a function from its float operands to its float results, with its oracle."""
    for case in row.cases(shape, FLOAT64):
        arrays = rows.ordinary_values(case, rng)
        moving = [n for n, x in enumerate(case.operands) if x.dtype == FLOAT64 and x.has_derivative]
        for n in moving:  # away from ties and round numbers
            arrays[n] = np.asarray(arrays[n] + rng.uniform(-0.05, 0.05, arrays[n].shape))
        if all(y.dtype == FLOAT64 for y in expected_results(case, arrays)):
            yield _restricted(case, arrays, moving)
            if len(moving) > 1 and shape == rows.TINY:  # rules take other paths where a tangent is missing
                yield from (_restricted(case, arrays, [n]) for n in moving)


def _restricted(case, arrays, moving):
    def merged(xs, wrap):
        return [xs[moving.index(n)] if n in moving else wrap(x) for n, x in enumerate(arrays)]

    def function(*xs):
        return listed(case.apply(*merged(xs, copy_from_numpy)))

    def oracle(*xs):
        return expected_results(case, merged(xs, np.asarray))

    return f"{case} by {moving}", function, oracle, [arrays[n] for n in moving]


def differences(oracle, point, direction):
    ahead, behind = (
        oracle(*[np.asarray(x + h * t) for x, t in zip(point, direction)]) for h in (STEP, -STEP)
    )
    # The maximum of nothing is infinite on both sides, and does not move.
    ahead, behind = ([np.nan_to_num(np.asarray(y), nan=np.nan) for y in side] for side in (ahead, behind))
    return [np.asarray((a - b) / (2 * STEP)) for a, b in zip(ahead, behind)]


def inner(xs, ys):
    return sum((x * y).sum() for x, y in zip(xs, ys))


def derivative_trial(label, function, point, slopes, direction, rng, forward):
    """Reverse mode is checked through <cotangent, J direction>, which a wrong element would change."""
    weights = [rng.standard_normal(y.shape) for y in slopes]
    count = len(point)

    def both_modes(*args):
        xs, tangents, cotangents = args[:count], args[count : 2 * count], list(args[2 * count :])
        pulled = vjp(function, *xs)[1](cotangents)
        return [inner(pulled, tangents), *(jvp(function, xs, tangents)[1] if forward else [])]

    expected = [np.asarray(inner(weights, slopes)), *(slopes if forward else [])]
    return Trial(label, both_modes, [*point, *direction, *weights], expected)


def checked_trial(row, label, function, oracle, point, rng):
    direction = [rng.standard_normal(x.shape) for x in point]
    slopes = differences(oracle, point, direction)
    slopes = list(map(np.zeros_like, slopes)) if row.derivatives == "zero" else slopes
    return derivative_trial(label, function, point, slopes, direction, rng, row.derivatives != "reverse")


def too_far(got, expected):
    return ~(np.abs(got - expected) <= TOLERANCE * (1 + np.abs(expected)))


def has_float_results(row):
    return any(smooth_trials(row, rows.TINY, generator(row)))


smooth_rows = for_rows(
    lambda row: FLOAT64 in row.dtypes and row.derivatives != "none" and has_float_results(row)
)


@smooth_rows
def test_first_order(row):
    rng = generator(row)
    for shapes, ways in (
        ([rows.TINY], ["eager", "jit"]),
        ([rows.SCALAR, rows.HOLLOW, rows.RANK_8], ["eager"]),
    ):
        smooth = [parts for shape in shapes for parts in smooth_trials(row, shape, rng)]
        check([checked_trial(row, *parts, rng) for parts in smooth], too_far, ways)


@smooth_rows
@pytest.mark.sweep
def test_second_order(row):
    """Both modes of both modes: the trial of the first order is itself the function to differentiate."""
    rng, trials = generator(row), []
    for parts in smooth_trials(row, (4, 3), rng):
        first = checked_trial(row, *parts, rng)

        def eagerly(*xs, first=first):
            return first.function(*map(copy_from_numpy, xs))

        trials.append(checked_trial(row, first.label, first.function, eagerly, first.arrays, rng))
    check(trials, too_far)


@smooth_rows
def test_derivatives_of_narrow_floats_keep_their_dtype(row):
    rng = generator(row)
    for dtype in FLOATS[:3]:
        for case in row.cases(rows.TINY, dtype):
            arrays = rows.ordinary_values(case, rng)
            moving = [n for n, x in enumerate(case.operands) if x.dtype == dtype and x.has_derivative]
            _, function, _, point = _restricted(case, arrays, moving)
            if all(y.dtype in FLOATS for y in expected_results(case, arrays)):
                with disable_jit():
                    results, pull_back = vjp(function, *point)
                    assert [(x.shape, x.dtype) for x in pull_back(results)] == [
                        (x.shape, dtype) for x in point
                    ]


@pytest.mark.parametrize("transform", [lambda f: f, jit], ids=["eager", "jit"])
def test_derivatives_pass_through_conversions_between_floats(transform):
    """Rounding defeats finite differences, so these are points where nothing rounds."""

    def derivatives(x):
        results = []
        for dtype in FLOATS:
            cube = lambda x, dtype=dtype: (elementwise.convert(x, dtype=dtype) ** 3).sum()
            results.append([grad(cube)(x), jvp(grad(cube), (x,), (tnp.ones_like(x),))[1]])
        return results

    x = np.array([0.5, -1.0, 2.0])
    for first, second in transform(derivatives)(x):
        np.testing.assert_array_equal(np.asarray(first), 3 * x**2, strict=True)
        np.testing.assert_array_equal(np.asarray(second), 6 * x, strict=True)


@for_rows(lambda row: FLOAT64 in row.dtypes and row.derivatives != "none" and not has_float_results(row))
def test_results_that_are_not_floats_have_no_derivative(row):
    for case in row.cases(rows.TINY, FLOAT64):
        arrays = rows.ordinary_values(case, generator(row))
        gradient = grad(lambda xs, case=case: case.apply(*xs).astype(FLOAT64).sum())(arrays)
        assert not np.any(gradient)


@for_rows(
    lambda row: row.primitive.family == "elementwise" and FLOAT64 in row.dtypes and has_float_results(row)
)
def test_a_branch_that_is_not_picked_adds_nothing_at_any_singular_point(row):
    trials = []
    for case in row.cases(rows.LINE, FLOAT64):
        arrays = rows.crossed_values(case, generator(row))
        moving = [n for n, x in enumerate(arrays) if x.dtype == FLOAT64]
        _, function, _, point = _restricted(case, arrays, moving)

        def derivatives(picked, *xs, function=function):
            first = grad(lambda xs: tnp.where(picked, function(*xs)[0], 0.0).sum().astype(FLOAT64))
            second = grad(lambda xs: sum(slope.sum() for slope in first(xs)))
            return [*first(xs), *second(xs), *jvp(first, (xs,), (xs,))[1]]

        if expected_results(case, arrays)[0].dtype == FLOAT64:
            nothing = [np.zeros(rows.LINE)] * 3 * len(point)
            trials.append(Trial(str(case), derivatives, [np.zeros(rows.LINE, bool), *point], nothing))
    check(trials, np.not_equal)


def test_ties_share_the_derivative():
    x, starts = np.array([2.0, 1.0, 2.0, 1.0]), np.zeros(3, np.int64)
    functions = {
        "max": (lambda x: tnp.maximum(x[0], x[2]), [0.5, 0, 0.5, 0]),
        "min": (lambda x: tnp.minimum(x[1], x[3]), [0, 0.5, 0, 0.5]),
        "reduce_max": (tnp.max, [0.5, 0, 0.5, 0]),
        "reduce_min": (tnp.min, [0, 0.5, 0, 0.5]),
        "scatter max": (lambda x: x[:1].at[starts].max(x[1:])[0], [0.5, 0, 0.5, 0]),
        "scatter min": (lambda x: x[:1].at[starts].min(x[1:])[0], [0, 0.5, 0, 0.5]),
    }
    check(
        [Trial(name, grad(f), [x], [np.array(slopes)]) for name, (f, slopes) in functions.items()],
        np.not_equal,
    )
