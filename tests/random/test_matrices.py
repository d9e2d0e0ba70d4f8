"""Multivariate normal vectors and orthogonal matrices."""

import numpy as np
import pytest
from scipy import stats

import tracejit
from tracejit import grad, jit, random, vmap

KEY = random.key(3)
N = 10_000
SIGNIFICANCE = 1e-3
MEAN, COV = np.array([1.0, -2, 0]), np.array([[4, 1, -1], [1, 2, 0.5], [-1, 0.5, 3]])


@pytest.mark.parametrize("method", ["cholesky", "eigh", "svd"])
def test_whitened_normal_vectors_are_independent_and_normal(method):
    covs = np.stack([COV, COV[::-1, ::-1]])
    one = random.multivariate_normal(KEY, MEAN, COV, (N,), method=method)
    two = jit(lambda covs: random.multivariate_normal(KEY, MEAN, covs, (N, 2), method=method))(covs)
    for x, cov in ((one, COV), (two[:, 1], covs[1])):
        white = np.linalg.solve(np.linalg.cholesky(cov), (np.asarray(x) - MEAN).T)
        assert stats.kstest(white.ravel(), stats.norm.cdf).pvalue > SIGNIFICANCE
        assert np.abs(np.cov(white) - np.eye(3)).max() < 5 / np.sqrt(N)


def test_a_singular_covariance():
    x = np.asarray(random.multivariate_normal(KEY, np.zeros(2), np.ones((2, 2)), (5,), np.float32, "svd"))
    assert x.dtype == np.float32 and x.std() > 0.1
    np.testing.assert_allclose(x[:, 0], x[:, 1], atol=1e-6)


def test_the_gradient_by_the_covariance():
    draw = lambda scale: random.multivariate_normal(KEY, 0 * MEAN, scale * COV).sum()
    np.testing.assert_allclose(grad(draw)(1.0), draw(1.0) / 2, 1e-12)


def test_orthogonal_matrices_are_uniform():
    q = np.asarray(random.orthogonal(KEY, 3, (N,)))
    np.testing.assert_allclose(q @ q.mT, np.broadcast_to(np.eye(3), q.shape), atol=2e-6)
    for entry in (q[:, 0, 0], q[:, 1, 2], q[:, 2, 2]):  # a coordinate on the sphere is uniform
        assert stats.kstest(entry, stats.uniform(-1, 2).cdf).pvalue > SIGNIFICANCE
    assert stats.binomtest(int((np.linalg.det(q) > 0).sum()), N).pvalue > SIGNIFICANCE


def test_rectangles_under_vmap_on_the_simulated_gpu():
    keys = random.split(KEY, 2)
    with tracejit.default_device("gpu-sim"):
        wide = np.asarray(jit(vmap(lambda key: random.orthogonal(key, 2, m=3)))(keys))
    np.testing.assert_allclose(wide @ wide.mT, [np.eye(2)] * 2, atol=1e-6)
    np.testing.assert_allclose(wide[1].T, random.orthogonal(keys[1], 3, m=2), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.multivariate_normal(KEY, MEAN, np.eye(2)), "end in 3 by 3"),
        (lambda: random.multivariate_normal(KEY, MEAN, COV, method="lu"), "expected method"),
        (lambda: random.multivariate_normal(KEY, np.ones((2, 3)), COV, (5,)), "batch of distributions"),
        (lambda: random.orthogonal(KEY, -1), "not negative"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
