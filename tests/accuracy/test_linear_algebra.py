"""Badly scaled and nearly singular matrices, against mpmath and against float64 at the scale of 1."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg

import tracejit.numpy as tnp
import tracejit.scipy.linalg as sl
from tests.numpy.linalg.matrices import random
from tracejit import check_grads, grad, hessian, jit, jvp, vmap
from tracejit.numpy import linalg
from tracejit.scipy.sparse.linalg import cg

eager = lambda f: f
both_ways = pytest.mark.parametrize("way", [eager, jit])


def exactly(function, a):
    with mpmath.workdps(80):
        result = function(mpmath.matrix(np.asarray(a, float).tolist()))
        return np.array(result.tolist(), float) if isinstance(result, mpmath.matrix) else float(result)


def assert_near(got, expected, dtype, roundings=100):
    tolerance = roundings * np.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(got, expected, 0, tolerance)


# Each row: the degree of homogeneity, and a function of a NumPy-like module and a matrix.
HOMOGENEOUS = [
    (-1, lambda m, a: m.linalg.pinv(a[:, :2])),
    (0, lambda m, a: m.linalg.lstsq(a[:, :2], a[:, 2])[0]),
    (1, lambda m, a: abs(m.linalg.eigvals(a)).max()),
    (0, lambda m, a: (abs(m.linalg.eig(a)[1]) ** 4).sum()),
    (0, lambda m, a: abs(m.linalg.eigh(a + a.T)[1])),
    (0, lambda m, a: abs(m.linalg.svd(a[:2], full_matrices=False)[2])),
    (-1, lambda m, a: m.linalg.inv(a)),
    (0.5, lambda m, a: m.linalg.cholesky(a + a.T)),
    (1, lambda m, a: m.linalg.qr(a)[1]),
    (0, lambda m, a: m.linalg.cond(a)),
]


@pytest.mark.parametrize(("dtype", "way"), [("float32", eager), ("float64", eager), ("float32", jit)])
def test_values_and_derivatives_at_every_scale(dtype, way):
    a, direction = random(3, 3) / 2 + np.diag([3, 5, 8]), random(3, 3, seed=1)
    exponents = np.finfo(dtype).maxexp * np.array([-7, -5, 0, 5, 7]) // 8
    stack, directions = (np.multiply.outer(2.0**exponents, x).astype(dtype) for x in (a, direction))
    for degree, f in HOMOGENEOUS if way is eager else HOMOGENEOUS[:3]:
        ours = lambda a, f=f: f(tnp, a)
        both = lambda a, da, ours=ours: (*jvp(ours, (a,), (da,)), grad(lambda a: ours(a).sum())(a))
        slope = (f(np, a + 1e-5 * direction) - f(np, a - 1e-5 * direction)) / 2e-5
        for exponent, value, tangent, gradient in zip(exponents, *way(vmap(both))(stack, directions)):
            unit = 2.0 ** (-degree * exponent)
            assert_near(np.asarray(value, float) * unit, f(np, a), dtype)
            np.testing.assert_allclose(np.asarray(tangent, float) * unit, slope, atol=1e-5)
            if degree >= 0:  # that of an inverse is out of range
                along = (np.asarray(gradient, float) * direction).sum() * 2.0 ** ((1 - degree) * exponent)
                assert along == pytest.approx(slope.sum(), abs=1e-5)


@pytest.mark.parametrize(
    ("n", "dtype", "way"),
    [(n, dtype, eager) for n in (2, 3, 4, 9) for dtype in ("float32", "float64")]
    + [(3, "float32", jit), (3, "float64", jit)],
)
def test_nearly_singular_determinants(n, dtype, way):
    rows = 2.0 ** np.linspace(-80, 80, n)[:, None]
    near = np.full((n, n), 1.7) + 1e-4 * np.eye(n)
    stack = np.stack([near, near * rows, near * rows.T, random(n, n) * rows]).astype(dtype)
    run = way(vmap(lambda a: (linalg.det(a), *linalg.slogdet(a), grad(linalg.det)(a))))
    tolerance = 1e-6 if dtype == "float32" else 1e-10
    for a, value, sign, logarithm, gradient in zip(stack, *run(stack)):
        with mpmath.workdps(120):
            exact = mpmath.matrix(a.tolist())
            expected, cofactors = float(mpmath.det(exact)), (mpmath.det(exact) * exact**-1).T.tolist()
        np.testing.assert_allclose(value, expected, tolerance)
        np.testing.assert_allclose([sign, logarithm], [np.sign(expected), np.log(abs(expected))], tolerance)
        np.testing.assert_allclose(gradient, np.array(cofactors, float), tolerance, np.finfo(dtype).tiny)


@both_ways
def test_a_determinant_whose_partial_products_are_out_of_range(way):
    diagonals = np.array(
        [[1e200, 1e200, 1e-200, 3e-200], [1e308, 1e308, 1e308, 0], [5e-324, 2.0**1000, 4, 1]]
    )
    got = way(linalg.det)(diagonals[..., None] * np.eye(4))
    np.testing.assert_allclose(got, [3, 0, 2.0**-72], 1e-15)


def test_a_long_product_of_pivots():
    assert linalg.det(np.diag([1.4] * 501 + [1 / 1.4] * 501)) == pytest.approx(1, 1e-12)


def test_the_second_derivative_of_a_singular_determinant():
    a, direction = np.ones((4, 4)) + np.diag([0, 0, 1, 1]), random(4, 4)
    along = lambda t: np.linalg.det(a + t * direction)
    expected = 2 * np.polyfit(range(-2, 3), [along(t) for t in range(-2, 3)], 4)[2]
    assert hessian(lambda t: linalg.det(a + t * direction))(0.0) == pytest.approx(expected, 1e-10)


@both_ways
def test_the_cross_product_of_nearly_parallel_vectors(way):
    x = np.float32([0.1, 0.2, 0.7])
    y = np.stack([x, x + np.float32([1e-6, 0, 0])])
    np.testing.assert_allclose(way(tnp.cross)(x, y), np.cross(x.astype(float), y.astype(float)), 1e-7)


def test_roots_of_huge_coefficients():
    np.testing.assert_allclose(np.sort(tnp.roots(np.float32([1, -3e15, 2e30]))), [1e15, 2e15], 1e-5)


def test_the_covariance_of_an_ill_conditioned_fit():
    x, y = np.arange(51.0, 56), np.array([1.0, 4, 9, 16, 26])
    got = tnp.polyfit(np.float32(x), np.float32(y), 2, cov="unscaled")[1]
    np.testing.assert_allclose(got, np.polyfit(x, y, 2, cov="unscaled")[1], 1e-2)


@both_ways
def test_the_tangent_of_a_hermitian_pseudo_inverse(way):
    f = way(lambda a, da: jvp(lambda a: linalg.pinv(a, hermitian=True), (a,), (da,))[1])
    got = f(np.float32([[2, 1], [1, 3]]), np.float32([[0, 1], [0, 0]]))
    np.testing.assert_allclose(got, [[0.12, -0.14], [-0.14, 0.08]], 1e-5)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: linalg.pinv(a, hermitian=True),
        lambda a: linalg.svd(a, hermitian=True).S,
        lambda a: [linalg.cholesky(a, upper=True, symmetrize_input=both) for both in (False, True)],
        lambda a: abs(linalg.eigh(a, "U", symmetrize_input=False).eigenvectors),
        lambda a: abs(sl.eigh(a, a.T, lower=False, type=2)[1]),
        lambda a: [sl.solve(a, a[0], assume_a="pos"), sl.cho_solve((a, False), a[0])],
    ],
)
def test_derivatives_read_what_values_read(f):
    check_grads(f, (random(3, 3, dtype=complex) + 6 * np.eye(3),), 1)


EXPONENTS = [
    [[1, 1e8], [0, -1]],
    [[0.5, 1e20], [1e-20, 0]],
    [[-1e8, 1e8], [1, -1]],
    [[-1e20, 1], [0, 1]],
    [[-49, 24], [-64, 31]],
    [[-70, 1e-6], [1e-6, -60]],
    [[1e-9, 1e-12], [0, 0]],
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_entry_of_an_exponential(dtype):
    stack = np.array(EXPONENTS, dtype)
    expected = [exactly(mpmath.expm, a) for a in stack]
    tolerance = 1e-5 if dtype == "float32" else 1e-12
    np.testing.assert_allclose([sl.expm(a, max_squarings=64) for a in stack], expected, tolerance)
    np.testing.assert_allclose(jit(vmap(sl.expm))(stack), expected, tolerance)


def test_the_derivative_of_a_badly_scaled_exponential():
    a, direction = np.array(EXPONENTS[0]), np.array([[0, 0], [1e-8, 0]])
    expected = exactly(mpmath.expm, np.block([[a, direction], [0 * a, a]]))[:2, 2:]
    np.testing.assert_allclose(jvp(sl.expm, (a,), (direction,))[1], expected, 1e-12)


@pytest.mark.parametrize(("dtype", "way"), [("float32", eager), ("float32", jit), ("float64", jit)])
def test_conjugate_gradients_at_every_scale(dtype, way):
    a, b = scipy.linalg.toeplitz([4.0, 1, 0, 0]), random(4)
    scales = [1e-37, 1e-25, 1e20, 1e37] if dtype == "float32" else [1e-300, 1e300]
    solve = way(vmap(lambda b: cg(a.astype(dtype), b, tol=1e-6)))
    for scale, x, info in zip(scales, *solve(np.outer(scales, b).astype(dtype))):
        assert_near(np.asarray(x, float) / scale, np.linalg.solve(a, b), "float32")
        assert info == 0


@both_ways
def test_info_is_scipys(way):
    a, b = np.diag(np.arange(1.0, 31)), np.ones(30)
    run = way(lambda b, steps: cg(a, b, maxiter=steps)[1])
    for side, steps in [(b, 3), (b, 100), (0 * b, 3)]:
        assert run(side, steps) == scipy.sparse.linalg.cg(a, side, maxiter=steps)[1]


@pytest.mark.parametrize("size", [2, 12])
def test_qr_near_the_largest_float(size):
    a = ((np.eye(size) + 0.1) * 2e38).astype(np.float32)
    for function in (linalg.qr, jit(linalg.qr)):
        for got, expected, unit in zip(function(a), np.linalg.qr(a.astype(float)), (1, 1e38)):
            np.testing.assert_allclose(np.asarray(got) / unit, expected / unit, atol=1e-5)
