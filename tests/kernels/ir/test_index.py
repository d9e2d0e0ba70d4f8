"""Index expressions against the integer arithmetic that they stand for."""

import itertools
import random

import pytest

from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import INDEX, constant
from tracejit.kernels.ir.substitution import Substitution


@pytest.mark.parametrize("seed", range(100))
def test_simplification_keeps_values_and_bounds(seed):
    rng = random.Random(seed)
    axes = [index.axis(n, rng.choice([2, 3, 4, 6])) for n in range(3)]
    points = list(itertools.product(*(range(axis.size) for axis in axes)))
    pool = [(axis, [point[n] for point in points]) for n, axis in enumerate(axes)]
    for _ in range(10):
        (x, xs), (y, ys) = rng.choice(pool), rng.choice(pool)
        a, b, c, d = (rng.choice([-3, -1, 1, 2, 4, 6, 12]) for _ in range(4))
        mixed, values = index.affine([(x, a), (y, b)], c), [p * a + q * b + c for p, q in zip(xs, ys)]
        pool += [(index.floor_div(mixed, abs(d)), [v // abs(d) for v in values]), (mixed, values)]
        pool += [(index.modulo(mixed, abs(d)), [v % abs(d) for v in values])]
    for number, point in enumerate(points):
        at = Substitution({axis: constant(value, INDEX) for axis, value in zip(axes, point)})
        for expr, values in pool:
            assert at(expr).value == values[number]
            assert expr.low <= values[number] <= expr.high


def test_a_reshape_and_its_inverse_cancel():
    position = index.axis(0, 360)
    for shape in [(6, 60), (3, 4, 5, 6), (1, 360, 1), (8, 1, 45)]:
        assert index.flatten(index.unflatten(position, shape), shape) is position
