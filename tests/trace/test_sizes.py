"""Dynamic sizes, against the ints that they stand for."""

import itertools
import operator
import random

import pytest

from tracejit.trace import sizes
from tracejit.trace.boundary import as_library
from tracejit.trace.sizes.dims import evaluate
from tracejit.trace.sizes.patterns import ShapePattern
from tracejit.trace.sizes.scopes import SizeScope, Specialization, as_data, from_data

POINTS = list(itertools.product([2, 3, 4, 7, 16, 61], repeat=2))


def formula(rng, depth):
    if not depth:
        choice = rng.choice(["n", "m", "n", rng.randint(0, 9)])
        return lambda n, m: {"n": n, "m": m}.get(choice, choice)
    left, right, k = formula(rng, depth - 1), formula(rng, rng.randrange(depth)), rng.randint(1, 8)
    operation = rng.choice(
        [
            operator.add,
            operator.sub,
            operator.mul,
            lambda x, y: x // k,
            lambda x, y: x % k,
            lambda x, y: x // (abs(y) + 1),
            lambda x, y: sizes.minimum(abs(x), abs(y)),
            lambda x, y: sizes.maximum(abs(x), k),
            lambda x, y: sizes.range_length(*sizes.slice_indices(slice(x, y, k - 4 or None), 20 + abs(x))),
        ]
    )
    return lambda n, m: operation(left(n, m), right(n, m))


@as_library
def check_formula(seed):
    rng, scope = random.Random(seed), SizeScope()
    f, (n, m) = formula(rng, 3), map(scope.new_symbol, "nm")
    with scope.opened(example := rng.choice(POINTS)):
        size = f(n, m)
        low, high, is_large = sizes.least(size), sizes.greatest(size), size > 10
        cover = sizes.envelope([size, n])
    solve = ShapePattern(scope, [(n, m)]).solver()
    assert solve(example) == example
    for point in filter(solve, POINTS):
        at, expected = lambda symbol, point=point: point[symbol.number], f(*point)
        assert evaluate(size, at) == evaluate(from_data(as_data(size), scope), at) == expected
        assert low <= expected <= high and is_large == (expected > 10)
        assert evaluate(cover, at) >= max(expected, point[0])


def test_arithmetic_bounds_and_guards():
    for seed in range(400):
        check_formula(seed)


@as_library
def test_what_the_bounds_settle_needs_no_guard():
    scope = SizeScope()
    n, m = map(scope.new_symbol, "nm")
    with scope.opened([5, 7]):
        assert n * m > n and n != 1 and n // 2 < n and 0 <= n % 8 < 8 and (n + 63) // 64 * 64 >= n
        assert (n * m - 1) // m == n - 1 and (n * m + m) // (n + 1) == m and n // 2 + (n - n // 2) == n
    assert not scope.guards
    assert repr((2 * n * m - 1, (n + 1) // 2)) == "(2*n*m - 1, ((n + 1) // 2))"


@pytest.mark.parametrize(
    ("question", "fact"),
    [
        (lambda n, m: range(n), "n == 6"),
        (lambda n, m: n + 1 == m, "m == n + 1"),
        (lambda n, m: n % 2 == 0, "n % 2 == 0"),
        (lambda n, m: n * m == 42, "n == 6 and m == 7"),
    ],
)
def test_a_specialization_assumes_the_least(question, fact):
    scope = SizeScope()
    with pytest.raises(Specialization) as caught, scope.opened([6, 7]):
        question(*map(scope.new_symbol, "nm"))
    assert str(caught.value) == fact
