"""Permutations and choices have the right distributions, and the same values compiled and on the GPU."""

import numpy as np
import pytest
from scipy import stats

import tracejit
from tracejit import jit, random, vmap

KEYS = random.split(random.key(1), 6000)
CHANCES = np.array([0.5, 0.0, 0.2, 0.3])


def test_every_order_is_equally_likely():
    orders, counts = np.unique(
        jit(vmap(lambda key: random.permutation(key, 4)))(KEYS), return_counts=True, axis=0
    )
    assert len(orders) == 24 and (np.sort(orders) == np.arange(4)).all()
    assert stats.chisquare(counts).pvalue > 1e-3


def test_choices_follow_their_chances():
    counts = np.bincount(random.choice(KEYS[0], 4, (6000,), p=CHANCES * 3))
    assert counts[1] == 0 and stats.chisquare(counts[[0, 2, 3]], 6000 * CHANCES[[0, 2, 3]]).pvalue > 1e-3
    assert stats.chisquare(np.bincount(random.choice(KEYS[0], 7, (6000,)))).pvalue > 1e-3
    draws = jit(vmap(lambda key: random.choice(key, 4, (2,), False, CHANCES)))(KEYS)
    pairs, counts = np.unique(draws, return_counts=True, axis=0)
    first, second = CHANCES[pairs.T]
    assert len(pairs) == 6 and stats.chisquare(counts, 6000 * first * second / (1 - first)).pvalue > 1e-3


def test_compiled_draws_equal_eager_ones():
    table = np.arange(24).reshape(4, 6)

    def draws(key):
        rows = random.permutation(key, table, 1), random.permutation(key, table, 1, independent=True)
        return *rows, random.permutation(key, 300), random.choice(key, table, (2, 2), False, axis=1)

    eager = draws(KEYS[0])
    assert (np.diff(eager[0], axis=0) == 6).all() and (np.diff(eager[1], axis=0) != 6).any()
    assert (np.sort(eager[1]) == table).all() and eager[3].shape == (4, 2, 2)
    for device in ("cpu", "gpu-sim"):
        with tracejit.default_device(device):
            for got, expected in zip(jit(lambda: draws(random.split(random.key(1), 6000)[0]))(), eager):
                np.testing.assert_array_equal(got, expected, strict=True)


def test_errors():
    for call, kind, words in [
        (lambda key: random.permutation(key, 2.5), TypeError, "integer"),
        (lambda key: random.permutation(key, -1), ValueError, "negative"),
        (lambda key: random.choice(key, 0), ValueError, "1 from 0"),
        (lambda key: random.choice(key, 3, (4,), False), ValueError, "replace=True"),
        (lambda key: random.choice(key, 3, p=CHANCES), ValueError, "vector of 3"),
    ]:
        with pytest.raises(kind, match=words):
            call(KEYS[0])


@pytest.mark.parametrize("mode", [lambda f: f, jit, lambda f: lambda p: jit(vmap(f))(p[None])])
def test_a_negative_probability_is_refused_unless_it_is_rounding(mode):
    draw = mode(lambda p: random.choice(KEYS[0], 3, (50,), p=p))
    assert set(np.asarray(draw(np.array([0.5, 0.5, -1e-17]))).flat) == {0, 1}
    with pytest.raises(ValueError, match="expected p not to be negative"):
        draw(np.array([0.7, 0.5, -0.2]))
