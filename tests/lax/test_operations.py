"""The operations of lax, other than control flow, against NumPy."""

import mpmath
import numpy as np
import scipy.special

import tracejit
from tests.numpy.tables import agree, every_way, normal, refuses, slopes
from tracejit import lax

ARRAYS = {
    "x": normal(3, 4),
    "v": np.arange(1.0, 6),
    "n": np.array([-7, 7, 1, -2], np.int32),
    "t": normal(2, 3, 4),
}


def windows(x, shape):
    return np.lib.stride_tricks.sliding_window_view(x, shape)


@every_way
def test_elementwise(compiled):
    rows = [
        f"lax.{name}(v) => np.{name}(v)"
        for name in ("abs", "cos", "exp", "expm1", "log", "log1p", "sign", "sin", "sqrt", "square", "tanh")
    ]
    agree(rows, ARRAYS, compiled)
    table = """
        lax.add(x, n) => x + n; lax.sub(1, x) => 1 - x; lax.mul(n, 2) => n * 2; lax.neg(x) => -x
        lax.div(x, 2) => x / 2; lax.div(n, 2) => np.int32([-3, 3, 0, -1]); lax.rem(n, 2) => np.fmod(n, 2)
        lax.max(x, 0) => np.maximum(x, 0); lax.min(x, n) => np.minimum(x, n); lax.pow(v, v) => v ** v
        lax.integer_pow(x, 11) => x ** 11; lax.integer_pow(v, -3) => v ** -3; lax.rsqrt(v) => v ** -0.5
        lax.logistic(x) => special.expit(x); lax.erf(x) => special.erf(x); lax.erfc(x) => special.erfc(x)
        lax.erf_inv(v / 6) => special.erfinv(v / 6); lax.clamp(-1, x, 0.5) => x.clip(-1, 0.5)
        lax.select(x > 0, x, -x) => abs(x); lax.select_n(n, 10, 11, 12) => np.array([10, 12, 11, 10])
        lax.select_n(x > 0, -x, x) => abs(x)
        lax.convert_element_type(x * 9, 'int8') => (x * 9).astype('int8')
        lax.bitcast_convert_type(x, 'int64') => x.view('int64')
        lax.bitcast_convert_type(n, 'uint8') => n.view('uint8').reshape(4, 4)
        lax.bitcast_convert_type(n[:2], 'int64') => n.view('int64')[0]; lax.stop_gradient([x, n]) => [x, n]
        lax.dot(x, x.T) => x @ x.T; lax.dot(v, v, precision=lax.Precision.HIGHEST) => v @ v
        lax.dot_general(t, x, (([2], [1]), ([1], [0]))) => np.einsum('abc,bc->ba', t, x)
    """
    agree(table, ARRAYS, compiled, special=scipy.special)


@every_way
def test_layout(compiled):
    table = """
        lax.full((2,), 3) => np.full(2, 3); lax.full_like(x, 2) => x * 0 + 2
        lax.iota('int8', 3) => np.arange(3, dtype='int8')
        lax.broadcasted_iota(int, (2, 3), 0) => np.indices((2, 3))[0]
        lax.broadcast(v, (2,)) => np.stack([v, v]); lax.broadcast_in_dim(x, (4, 1, 3), (2, 0)) => x.T[:, None]
        lax.reshape(x, (12,), (1, 0)) => x.T.ravel(); lax.transpose(x, (1, 0)) => x.T
        lax.rev(x, [1]) => x[:, ::-1]; lax.concatenate([v, v], 0) => np.tile(v, 2)
        lax.slice(x, (1, 0), (3, 4), (1, 3)) => x[1:, ::3]
        lax.pad(v[:3], 9, [(1, -1, 1)]) => np.array([9.0, 1, 9, 2, 9])
        lax.pad(v, 0, [(-2, 1, 0)]) => np.array([3.0, 4, 5, 0])
        lax.slice_in_dim(x, -3, None, axis=1) => x[:, 1:]; lax.index_in_dim(x, -1, 1) => x[:, 3:]
        lax.index_in_dim(x, 1, keepdims=False) => x[1]
        lax.dynamic_slice(x, (n[2], n[1]), (2, 2)) => x[1:, 2:]
        lax.dynamic_slice(x, n[2:], (1, 1)) => x[1:2, 2:3]
        lax.dynamic_slice(x, (9, -3), (2, 2)) => x[1:, 1:3]
        lax.dynamic_slice(x, (n[0], 1), (2, 0)) => x[:2, :0]
        lax.dynamic_slice_in_dim(v, n[3], 2, allow_negative_indices=False) => v[:2]
        lax.dynamic_index_in_dim(x, n[1], 1, False) => x[:, 3]
        lax.dynamic_update_slice(v, -v[:2], [n[1]]) => np.array([1.0, 2, 3, -1, -2])
        lax.dynamic_update_slice(v, -v, [n[1]]) => -v
        lax.dynamic_update_slice_in_dim(v, -v[:2], -9, 0) => v * [-1, -1, 1, 1, 1]
        lax.dynamic_update_index_in_dim(x, x[0], n[3], 0) => x[[0, 0, 2]]
    """
    agree(table, ARRAYS, compiled, roundings=0)


@every_way
def test_windows(compiled):
    table = """
        lax.cumsum(n) => n.cumsum(dtype='int32'); lax.cumprod(x, 1, True) => x[:, ::-1].cumprod(1)[:, ::-1]
        lax.cummax(x) => np.maximum.accumulate(x); lax.cummin(x, 1) => np.minimum.accumulate(x, 1)
        lax.cumlogsumexp(v * 900) => np.logaddexp.accumulate(v * 900)
        lax.cumlogsumexp(x, 1, True) => np.logaddexp.accumulate(x[:, ::-1], 1)[:, ::-1]
        lax.reduce_window(x, -inf, lax.max, (2, 2), (1, 2)) => windows(x, (2, 2))[:, ::2].max((2, 3))
        lax.reduce_window(v, 0, lax.add, (2,), (2,), 'SAME') => np.array([3.0, 7, 5])
        lax.reduce_window(v, 0, lax.add, (2,), (2,), 'SAME_LOWER') => np.array([1.0, 5, 9])
        lax.reduce_window(v, 1, lambda a, b: a * b, (2,), None, [(1, 0)], (2,), (2,)) \
            => np.array([1.0, 2, 1, 6, 1, 12, 1, 20])
        lax.reduce_window(np.tile(x, (3, 3)), 0, lax.add, (6, 7), (2, 1)) \
            => windows(np.tile(x, (3, 3)), (6, 7))[::2].sum((2, 3))
        lax.reduce_window(v, 0, lax.add, (9,)) => v[:0]
    """
    agree(table, ARRAYS, compiled, windows=windows)


@every_way
def test_gamma_functions(compiled):
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [rng.uniform(0, 12, 300), 10 ** rng.uniform(-300, 300, 50), [1, 2, 1 + 1e-9, 2 - 1e-9, 0.5, 9.5, 10]]
    )
    with mpmath.workdps(40):
        exact = [float(mpmath.loggamma(value)) for value in x]
    np.testing.assert_allclose((tracejit.jit(lax.lgamma) if compiled else lax.lgamma)(x), exact, rtol=2e-15)
    edges = np.array([0.0, -0.0, -1, -7, np.inf, np.nan, -1e-300, -0.5])
    arrays = {"x": np.concatenate([x, edges, -np.arange(0.1, 30, 0.25)]), "f": np.float32([0.1, 3, 50])}
    table = """
        lax.lgamma(x) => special.gammaln(x); lax.lgamma(f) => special.gammaln(f)
        lax.digamma(x) => special.digamma(x)
    """
    agree(table, arrays, compiled, special=scipy.special, roundings=32)


def test_gradients():
    points = np.array([-2.3, -0.2, 0.3, 1, 2, 7.5, 40])
    np.testing.assert_allclose(slopes(lax.lgamma, points), scipy.special.digamma(points), rtol=1e-13)
    np.testing.assert_allclose(slopes(lax.lgamma, points, 2), scipy.special.polygamma(1, points), rtol=1e-13)
    assert slopes(lambda x: x * lax.stop_gradient(x), [3]).tolist() == [3]
    assert slopes(lambda x: lax.reduce_window(x, -np.inf, lax.max, (2,), (2,)), [1, 2, 4, 3]).tolist() == [
        0,
        1,
        1,
        0,
    ]
    assert slopes(lambda x: lax.pad(x[1:], x[0], [(1, 1, 1)]), [1, 2, 3]).tolist() == [3, 1, 1]


def test_errors():
    table = """
        lax.select(x, x, x) => TypeError bool; lax.select_n(x > 0, x, x, x) => ValueError
        lax.dot(t, t) => TypeError matrices; lax.dot_general(x, x, (1, 1)) => TypeError lhs_batch
        lax.integer_pow(n, -1) => ValueError; lax.slice(v, [0], [6]) => TypeError
        lax.dynamic_slice(v, [0], [6]) => TypeError fits
        lax.dynamic_slice(x, [0], [1, 1]) => TypeError each axis
        lax.dynamic_slice(v, [v[0]], [1]) => TypeError integer
        lax.pad(v, 0, [(-3, -3, 0)]) => ValueError removes; lax.broadcast_in_dim(v, (4,), (0,)) => TypeError
        lax.bitcast_convert_type(n, 'int64') => ValueError last axis
        lax.reduce_window(v, 0, lax.add, (2, 2)) => ValueError axis; lax.index_in_dim(v, 5) => IndexError
    """
    refuses(table, ARRAYS)


def test_mulhi_is_the_upper_half_of_the_exact_product():
    pairs = []
    for dtype in "int8", "uint16", "int32", "uint32", "int64", "uint64":
        limits = np.iinfo(dtype)
        values = np.random.default_rng(0).integers(limits.min, limits.max, 8, dtype)
        values[:3] = limits.min, limits.max, 1
        pairs.append((values[:, None], values))
    every = lambda pairs: [lax.mulhi(x, y) for x, y in pairs]
    for run in every, tracejit.jit(every):
        for high, (x, y) in zip(run(pairs), pairs):
            exact = x.astype(object) * y.astype(object) >> 8 * x.itemsize
            assert (high.dtype, high.tolist()) == (x.dtype, exact.tolist())


def test_complex_log1p_is_finite_where_the_size_of_its_argument_overflows():
    np.testing.assert_allclose(lax.log1p(np.complex64(3e38 + 3e38j)), np.log(3e38 + 3e38j), rtol=1e-6)
