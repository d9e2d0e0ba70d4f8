"""insert, delete, r_ and c_."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import agree, every_way, normal, refuses

ARRAYS = {"v": normal(5), "m": normal(3, 4), "i": np.array([3, -4, 1]), "k": np.array(2)}


@every_way
def test_delete(compiled):
    table = """
    np.delete(v, 1); np.delete(v, -1); np.delete(m, 5); np.delete(m, 0, 1); np.delete(m, k, 0)
    np.delete(v, slice(None, None, -2)); np.delete(v, [0, 0, -1]); np.delete(v, []); np.delete(v, slice(9))
    np.delete(m, np.array([True, False, True]), 0); np.delete(v[:1], k - 2)
    np.delete(m, i, 1, assume_unique_indices=True) => np.delete(m, i, 1)
    """
    agree(table, ARRAYS, compiled)


@every_way
def test_insert(compiled):
    table = """
    np.insert(v, 1, 9); np.insert(v, 5, [1, 2]); np.insert(v, -5, v); np.insert(v, -k, v); np.insert(m, 2, 7)
    np.insert(m, 1, v[:3], 1); np.insert(m, k, v[:4], 0); np.insert(m, [1], m[:, :2], 1)
    np.insert(v, k + 3, 0)
    np.insert(v, i, v[:3]); np.insert(m, i, 0, 1); np.insert(v, [2, 2, 0, 5], [1, 2, 3, 4])
    np.insert(v, [], 1)
    np.insert(v, slice(1, 4, 2), [8, 9]); np.insert(i, 1, 2.7); np.insert(v[:0], [0], v)
    """
    agree(table, ARRAYS, compiled)


@every_way
def test_joining_by_index(compiled):
    table = """
    np.r_[v, 0, v]; np.r_[1:4, 7, i]; np.r_[m, m]; np.r_['1', m, m]; np.r_['0,2', v, v]; np.r_['1,2,0', v, v]
    np.r_['0,3,1', v, v]; np.r_['0,3,-2', v, v]; np.r_[[1, 2], k]; np.r_['r', v] => v[None]
    np.r_['c', v] => v[:, None]
    np.c_[v, v]; np.c_[m, v[:3]]; np.c_[0:3, i]; np.c_[1, 2]; np.c_[v]; np.c_['0', m, m]
    np.r_[-1:1:5j, 2] => np.float32([-1, -0.5, 0, 0.5, 1, 2]); np.r_[1, 2.5] => np.float32([1, 2.5])
    """
    agree(table, ARRAYS, compiled)


def test_gradients_and_batching():
    total = lambda x, new, at: (tnp.insert(tnp.delete(x, at), at, new) * tnp.arange(1, 5)).sum()
    found = tracejit.vmap(tracejit.grad(total, (0, 1)), (None, None, 0))(tnp.ones(4), 1.0, tnp.array([0, 2]))
    np.testing.assert_array_equal(found[0], [[0, 2, 3, 4], [1, 2, 0, 4]])
    np.testing.assert_array_equal(found[1], [1, 3])


def test_errors():
    table = """
    np.delete(v, 5) => IndexError -5 to 4; np.delete(v, [0, -6]) => IndexError got -6
    np.delete(v, k * 3) => IndexError
    np.delete(v, [True, False]) => ValueError mask of 5; np.delete(v, 1.5) => TypeError
    np.insert(v, 6, 0) => IndexError -5 to 5; np.insert(v, k * 3, 0) => IndexError
    np.insert(v, k * -3, 0) => IndexError
    np.insert(v, [[1]], 0) => ValueError vector; np.insert(v, [1, 2], v) => ValueError broadcast
    np.r_['x', v] => ValueError 1 to 3 integers
    """
    refuses(table, ARRAYS)
    with pytest.raises(tracejit.errors.ConcretizationTypeError, match="assume_unique_indices"):
        tracejit.jit(tnp.delete)(ARRAYS["v"], ARRAYS["i"])
