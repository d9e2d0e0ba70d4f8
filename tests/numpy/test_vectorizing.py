"""vectorize, apply_along_axis, fromfunction and piecewise."""

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import agree, every_way, normal, refuses, slopes

ARRAYS = {"v": normal(4), "m": normal(3, 4), "t": normal(2, 3, 4), "column": normal(3, 1)}


@every_way
def test_values(compiled):
    table = """
    np.vectorize(lambda a, b: a * b + 1)(column, v); np.vectorize(lambda a, b: (a + b, a - b))(m, 2.0)
    np.vectorize(lambda a, b: a @ b, signature='(m,n),(n)->(m)')(t, t[:1, 0])
    np.vectorize(lambda a: (a.sum(), a * 2), signature=' (n) -> (), (n)')(t)
    np.vectorize(lambda p, a, k: a * len(p) + k, excluded={0, 'k'})('abc', m, k=2)
    np.vectorize(lambda a, b: a - b)(m, b=v); np.vectorize(lambda a, b: a)(v, None)
    np.vectorize(lambda a: a + 1)(m[:0]) => m[:0]; np.vectorize(lambda a: a + 1)(v[:1, None])
    np.apply_along_axis(np.cumsum, 1, t); np.apply_along_axis(np.sum, 0, t); np.apply_along_axis(np.sum, 0, v)
    np.apply_along_axis(np.diag, 0, t); np.apply_along_axis(lambda r, a, b: r[:2] * a + b, -1, t, 2, b=3)
    np.fromfunction(lambda i, j, k: i * k - j, (2, 1), dtype=int, k=3)
    np.fromfunction(lambda i, j: i + j, (2, 3)) => np.add(*np.indices((2, 3), 'float32'))
    np.piecewise(m, [m < 0, m > 1], [lambda x: -x, 7]); np.piecewise(m, [m < 1, m < 0], [1, 2, np.exp])
    np.piecewise(v, v > 0, [lambda x, k: x * k], 3); np.piecewise(v[0], [v[0] < 0, v[0] >= 0], [1, 2])
    np.piecewise(np.arange(4), [np.arange(4) > 1], [lambda x: x / 2])
    """
    agree(table, ARRAYS, compiled)


def test_a_piece_that_is_not_picked_does_not_spoil_the_gradient():
    root = lambda x: tnp.piecewise(x, [x > 0], [tnp.sqrt, lambda v: 2 * v])
    np.testing.assert_allclose(slopes(root, [-4, 0, 4]), [2, 2, 0.25])


def test_vectorize_under_vmap():
    norms = tracejit.vmap(tnp.vectorize(lambda a: a @ a, signature="(n)->()"), 1)(ARRAYS["t"])
    np.testing.assert_allclose(norms, (ARRAYS["t"] ** 2).sum(-1).T)


def test_errors():
    table = """
    np.vectorize(abs, signature='n->n') => ValueError expected a signature
    np.vectorize(abs, excluded={-1}) => ValueError from 0 up
    np.vectorize(np.dot, signature='(n),(n)->()')(m) => ValueError names 2 arguments
    np.vectorize(np.dot, signature='(n),(n)->()')(m, column) => ValueError 'n' to have size 4
    np.vectorize(abs, signature='(m,n)->()')(v) => ValueError core axes
    np.vectorize(abs, signature='(n)->()')(m) => ValueError only the core axes
    np.vectorize(abs, signature='()->(),()')(m) => ValueError names 2 results
    np.vectorize(np.add)(m, m.T) => ValueError cannot broadcast
    np.apply_along_axis(abs, 2, m) => AxisError; np.piecewise(v, [v > 0], [1, 2, 3]) => ValueError got 3
    """
    refuses(table, ARRAYS)


def test_apply_over_axes_and_mask_indices():
    x = np.arange(24).reshape(2, 3, 4)
    assert (
        tnp.apply_over_axes(tnp.sum, x, (0, -1)).tolist() == np.apply_over_axes(np.sum, x, (0, -1)).tolist()
    )
    assert [index.tolist() for index in tnp.mask_indices(3, tnp.triu, 1)] == [[0, 0, 1], [1, 2, 2]]
