"""Sweeps an element-wise function and its first two derivatives against mpmath, in every float dtype.

A test is `check(row)`. `ACCURACY_DENSITY=20` draws 20 times the points, and adds forward mode.
`ACCURACY_SEED` draws other points.
"""

import dataclasses
import os
import zlib
from collections.abc import Callable

import ml_dtypes
import mpmath as mp
import numpy as np

import tracejit
import tracejit.numpy as tnp
from tests.accuracy.points import DTYPES, REAL, draw_points, holds
from tests.accuracy.references import derivatives, partials

DENSITY = int(os.environ.get("ACCURACY_DENSITY", "1"))
SEED = int(os.environ.get("ACCURACY_SEED", "0"))
_REPORTED = 4
"""Failures shown for each dtype, mode and derivative."""


@dataclasses.dataclass(frozen=True)
class Row:
    """A function, and what is true of it.

    A result may be off by `ulps` units in its last place, plus what moving each argument by `ulps` units
    would do to it. Half precision computes in float32, so its arguments move by float32's units. An error
    below the least normal float32, or float64, is not counted.
    """

    name: str
    function: Callable
    """Of arrays of one shape and dtype."""
    exact: Callable
    """Of mpmath numbers. It should not cancel: write `log1p` and `expm1`."""
    domains: tuple = (REAL,)
    limits: dict = dataclasses.field(default_factory=dict)
    """End points, poles and corners: `{0: (0, inf, -inf)}` for `sqrt`. The values are in the order of
    `partials`: f, fx, fy, fxx, fxy, fyy. Those left off, or None, are not checked."""
    points: tuple = ()
    """Further points, at which the function is smooth to the right."""
    where: Callable = lambda *point: True
    """Which of the drawn points to keep."""
    ulps: float = 8
    double_ulps: float = 0
    """Replaces `ulps` in float64, where the narrower dtypes gain by computing in that."""
    order: int = 2
    order_at: Callable = lambda *point: 2
    """The highest derivative that is checked at a drawn point."""
    by: tuple | None = None
    """The positions to differentiate by. By default, all but the whole numbers."""
    count: int = 16
    """Points drawn for each dtype. A dtype is also checked at the other dtypes' points that it holds."""
    dtypes: tuple = DTYPES

    def __str__(self):
        return self.name

    @property
    def variables(self):
        return self.by or tuple(i for i, domain in enumerate(self.domains) if not domain.whole)


def _as_point(x):
    return tuple(map(float, x)) if isinstance(x, tuple) else (float(x),)


def _working(dtype):
    return np.finfo(np.float64 if dtype == np.float64 else np.float32)


def _references(row):
    """For each point, and each partial that is known there: its value, and its sensitivity."""
    random = np.random.default_rng([SEED, zlib.crc32(row.name.encode())])
    points = [p for dtype in row.dtypes for p in draw_points(row.domains, dtype, row.count * DENSITY, random)]
    anchors, negligible = [domain.anchors for domain in row.domains], mp.ldexp(1, -1030)
    found = {
        point: derivatives(
            row.exact, point, anchors, row.variables, min(row.order, row.order_at(*point)), negligible
        )
        for point in dict.fromkeys([*(p for p in points if row.where(*p)), *map(_as_point, row.points)])
    }
    for point, values in row.limits.items():
        known = zip(partials(row.variables, row.order), values)
        found[_as_point(point)] = {partial: (mp.mpf(y), 0) for partial, y in known if y is not None}
    return found


def _reverse(function, position):
    def slope(*args):
        result, pull = tracejit.vjp(
            lambda x: function(*args[:position], x, *args[position + 1 :]), args[position]
        )
        return pull(tnp.ones_like(result))[0]

    return slope


def _forward(function, position):
    def slope(*args):
        x = args[position]
        along = lambda x: function(*args[:position], x, *args[position + 1 :])
        return tracejit.jvp(along, (x,), (tnp.ones_like(x),))[1]

    return slope


def _with_derivatives(row, differentiate):
    functions = {(): row.function}
    for partial in partials(row.variables, row.order)[1:]:
        functions[partial] = differentiate(functions[partial[:-1]], partial[-1])
    return lambda *args: [function(*args) for function in functions.values()]


def _modes(row, compiled):
    for differentiate in (_reverse, _forward) if DENSITY > 1 else (_reverse,):
        function = _with_derivatives(row, differentiate)
        yield f"eager {differentiate.__name__[1:]}", function
        if compiled:
            yield f"jit {differentiate.__name__[1:]}", tracejit.jit(function)


def ulp_errors(results, exact, sensitivity, dtype):
    """Errors in units of the last place of `dtype`, each unit widened by the condition number."""
    info, working = ml_dtypes.finfo(dtype), _working(dtype)
    largest = float(info.max)
    with np.errstate(all="ignore"):
        near = np.array([float(y) for y in exact])
        moved = np.array([float(s * float(working.eps)) for s in sensitivity])
        unit = np.maximum(np.minimum(abs(near), largest) * float(info.eps), float(info.smallest_subnormal))
        # Past the largest number, a result may be infinite. A true infinity must be.
        error = abs(np.clip(results, -largest, largest) - np.clip(near, -largest, largest))
        errors = np.where(error < working.tiny, 0, error / (unit + np.minimum(moved, np.finfo(float).max)))
    special = np.array([not mp.isfinite(y) for y in exact], bool)
    same = (results == near) | (np.isnan(results) & np.isnan(near))
    return np.where(special, np.where(same, 0, np.inf), np.where(np.isnan(results), np.inf, errors))


def failures(row, compiled=DTYPES):
    """A line for each of the worst results that are out of bounds. `compiled` are the dtypes to jit too."""
    references, lines = _references(row), []
    for dtype in row.dtypes:
        points = [point for point in references if holds(dtype, point)]
        args = [tnp.asarray(np.array(column).astype(dtype)) for column in zip(*points)]
        allowed = max(row.ulps, row.double_ulps) if dtype == np.float64 else row.ulps
        for mode, function in _modes(row, dtype in compiled):
            for partial, result in zip(partials(row.variables, row.order), function(*args)):
                assert result.dtype == dtype, f"{row.name} of {dtype} gives {result.dtype}"
                known = [i for i, point in enumerate(points) if partial in references[point]]
                if not known:
                    continue
                exact, sensitivity = zip(*[references[points[i]][partial] for i in known])
                got = np.asarray(result).astype(np.float64)[known]
                errors = ulp_errors(got, exact, sensitivity, dtype)
                wrong = [i for i in np.argsort(-errors) if errors[i] > allowed]
                lines += [
                    f"{row.name} {dtype} {mode} d{list(partial)} at {points[known[i]]}: {got[i]:.9g}, not "
                    f"{mp.nstr(exact[i], 9)} ({errors[i]:.3g} ulps; {len(wrong)} of {len(known)} fail)"
                    for i in wrong[:_REPORTED]
                ]
    return lines


def check(row, compiled=DTYPES):
    lines = failures(row, compiled)
    assert not lines, "\n" + "\n".join(lines)
