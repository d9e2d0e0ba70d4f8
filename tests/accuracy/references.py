"""Partial derivatives of an mpmath function, by differences in as many bits as they need."""

import functools
import itertools
import math

import mpmath as mp

_STEP_BITS = 64
"""A step is this many binary orders below the distance over which the function can change."""
_RESOLVED_BITS = 60
"""A difference must stand this far above its rounding noise."""


def partials(by, order):
    """The derivatives up to `order`, as sorted tuples of argument positions: (), (0,), (1,), (0, 0), ..."""
    return [p for k in range(order + 1) for p in itertools.combinations_with_replacement(by, k)]


def _step(x, anchors):
    reach = min([1, *(abs(mp.mpf(x) - anchor) for anchor in anchors if anchor != x)])
    return mp.ldexp(1, int(mp.mag(reach)) - _STEP_BITS)


def _differences(function, point, steps, wanted):
    """Each forward difference quotient, with a bound on its rounding noise."""

    @functools.cache
    def difference(partial, offsets):
        if not partial:
            value = mp.mpf(function(*[mp.mpf(x) + k * h for x, k, h in zip(point, offsets, steps)]))
            return value, mp.ldexp(abs(value), 4 - mp.mp.prec)
        position, rest = partial[0], partial[1:]
        moved = tuple(k + (i == position) for i, k in enumerate(offsets))
        (after, noise), (before, _) = difference(rest, moved), difference(rest, offsets)
        return (after - before) / steps[position], 2 * noise / steps[position]

    return {partial: difference(partial, (0,) * len(point)) for partial in wanted}


def derivatives(function, point, anchors, by, order, negligible):
    """For each partial up to `order`: its value, and how far it moves per relative change of the arguments.

    `anchors` has, for each argument, the places where the function may not be smooth. An error
    below `negligible` does not matter.
    """
    steps = [_step(x, near) for x, near in zip(point, anchors)]
    # Enough for x + step to be exact, and for the differences of a function that is not flat.
    spread = max(int(mp.mag(point[i] or 1) - mp.mag(steps[i])) for i in by)
    bits = max(spread, _STEP_BITS) + order * _STEP_BITS + _RESOLVED_BITS + 20
    while True:
        with mp.workprec(bits):
            found = _differences(function, point, steps, partials(by, order + 1))
            results, missing = {}, 0
            for partial in partials(by, order):
                value, noise = found[partial]
                above = [(found[tuple(sorted((*partial, i)))], abs(point[i])) for i in by]
                if abs(value) < 4 * sum(abs(slope) * steps[i] for i, ((slope, _), _) in zip(by, above)):
                    value = mp.mpf(0)  # all of it is the error of taking a finite step
                results[partial] = value, sum(abs(slope) * size for (slope, _), size in above)
                noise += mp.ldexp(sum(error * size for (_, error), size in above), -_RESOLVED_BITS)
                tolerated = max(mp.ldexp(abs(value), -_RESOLVED_BITS), negligible)
                if noise > tolerated:
                    missing = max(missing, math.ceil(mp.log(noise / tolerated, 2)))
        if not missing:
            return results
        bits = max(bits + missing + 8, 2 * bits)
