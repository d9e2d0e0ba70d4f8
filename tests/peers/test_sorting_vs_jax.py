"""Shuffles draw JAX's numbers, and results with a `size` are filled as JAX fills them."""

import jax
import numpy as np
import pytest

import tracejit
from tests.numpy.tables import lines

ARRAYS = {
    "a": np.array([7, 3, 3, 9, 2, 7, 7, 4, 12]),
    "b": np.array([4, 8, 7, 4, 1]),
    "m": np.arange(24).reshape(4, 6),
    "p": np.array([0.1, 0.4, 0, 0.3, 0.2], np.float32),
}
TABLE = """
    random.permutation(key, 10); random.permutation(key, 2000); random.permutation(key, 0)
    random.permutation(key, a)
    random.permutation(key, m, 1); random.permutation(key, m, independent=True); random.choice(key, 9)
    random.choice(key, m, (2, 3), axis=1); random.choice(key, a, (2, 3), False)
    random.choice(key, b, (50,), p=p)
    random.choice(key, 5, (3,), False, p); random.choice(key, m, (2,), False); random.choice(key, 0, (0,))
    random.categorical(key, m / 9.0, 0, (3, 6), replace=False); lax.top_k(a, 5)[1]
    np.argsort(a, descending=True)
    np.stack(np.unique(a, True, False, True, size=9)); np.unique(a, True, size=9, fill_value=-1)[1]
    np.unique(a, False, True, size=3)[1]; np.unique_counts(a, size=3)[1]; np.unique(m % 4, axis=0, size=3)
    np.union1d(a, b, size=12); np.intersect1d(a, b, size=4); np.setdiff1d(a, b, size=6)
    np.setxor1d(a, b, size=9)
    np.stack(np.intersect1d(a, b, return_indices=True, size=4, fill_value=0))
    np.stack(np.intersect1d(a, b, return_indices=True, size=4)); np.extract(a > 5, a, size=7)
"""


@pytest.mark.parametrize("expression", lines(TABLE))
def test_same_values(expression):
    def run(package):
        names = {
            "np": package.numpy,
            "lax": package.lax,
            "random": package.random,
            "key": package.random.key(3),
        }
        return eval(expression, names | {name: package.numpy.asarray(x) for name, x in ARRAYS.items()})

    with jax.enable_x64(False):
        np.testing.assert_array_equal(run(tracejit), run(jax))
