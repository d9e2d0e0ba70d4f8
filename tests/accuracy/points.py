"""Seeded points over the whole range of each float dtype."""

import dataclasses
import math

import ml_dtypes
import numpy as np

DTYPES = tuple(map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)))


@dataclasses.dataclass(frozen=True)
class Domain:
    """The open interval that one argument is drawn from. Its ends belong in a row's `limits`."""

    low: float = -math.inf
    high: float = math.inf
    marks: tuple = (0,)
    """Poles, corners, zeros and changes of method. Points crowd toward them and the ends, and avoid both."""
    whole: bool = False
    """The argument is a whole number, held as a float. Nothing is differentiated by it."""

    @property
    def anchors(self):
        inside = [x for x in self.marks if self.low < x < self.high]
        return [x for x in (self.low, *inside, self.high) if math.isfinite(x)] or [0]

    def draw(self, dtype, count, random):
        """Values of `dtype`, at distances from the anchors of every order of magnitude."""
        info = ml_dtypes.finfo(dtype)
        spans = [
            (info.minexp - info.nmant, info.maxexp),
            (-info.nmant - 2, info.nmant + 2),
            (-3, 3),
            # Where exponentials saturate, underflow and overflow.
            (1, math.log2(info.maxexp)),
        ]
        found = np.empty(0)
        while len(found) < count:
            # One exponent from each equal part of a span, so that few points leave no wide gap.
            parts = -(-count // len(spans))
            fractions = (np.arange(parts) + random.random((len(spans), parts))) / parts
            exponents = np.concatenate([low + (high - low) * f for (low, high), f in zip(spans, fractions)])
            with np.errstate(over="ignore"):
                offsets = random.choice([-1, 1], len(exponents)) * np.exp2(exponents)
                x = (random.choice(self.anchors, len(offsets)) + offsets).astype(dtype).astype(np.float64)
            x = np.rint(x) if self.whole else x[~np.isin(x, self.anchors)]
            found = np.concatenate([found, random.permutation(x[(x > self.low) & (x < self.high)])])
        return found[:count]

    def extremes(self, dtype):
        """The largest and the smallest numbers of `dtype` that lie inside."""
        info = ml_dtypes.finfo(dtype)
        sizes = [float(info.max)] if self.whole else [float(info.max), float(info.smallest_subnormal)]
        return [x for size in sizes for x in (size, -size) if self.low < x < self.high]


REAL, POSITIVE, UNIT = Domain(), Domain(0, marks=(1,)), Domain(0, 1, marks=(0.5,))


def holds(dtype, point):
    """Whether `dtype` holds each coordinate exactly."""
    with np.errstate(over="ignore"):
        return np.array_equal(np.array(point, float).astype(dtype).astype(float), point, equal_nan=True)


def draw_points(domains, dtype, count, random):
    columns = [domain.draw(dtype, count, random) for domain in domains]
    points = list(zip(*[column.tolist() for column in columns]))
    for position, domain in enumerate(domains):
        for point, x in zip(points, domain.extremes(dtype)):
            points.append((*point[:position], x, *point[position + 1 :]))
    return points
