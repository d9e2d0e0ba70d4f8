"""Derivatives of eigenvectors and singular vectors at repeated values, against differences in float64."""

import numpy as np
import pytest
import scipy.linalg

import tracejit.numpy as tnp
import tracejit.scipy.linalg
from tests.numpy.linalg.matrices import adjoint, random
from tracejit import grad, jit, jvp, lax, vmap
from tracejit.numpy import linalg

STEP = 1e-4


def with_values(values, shape, dtype, hermitian):
    """A diagonal matrix, whose values tie exactly, and a rotated one, whose values tie to rounding."""
    diagonal = np.eye(*shape) * np.pad(values, (0, shape[1] - len(values)))
    left, right = (np.linalg.qr(random(n, n, dtype=dtype, seed=seed)).Q for seed, n in enumerate(shape))
    return np.stack([diagonal, left @ diagonal @ adjoint(left if hermitian else right)]).astype(dtype)


def eigh(m, a):
    return m.linalg.eigh((a + a.conj().T) / 2)


def projector(v):
    return v @ v.conj().T


def top_pair(m, a):
    w, v = eigh(m, a)
    return w[-1] ** 2 * projector(v[:, -1:]) + w.sum()


def sorted_top(m, a):
    w, v = eigh(m, a)
    return projector(v[:, m.argsort(-w)][:, :1])


def truncated(m, a):
    u, s, vh = m.linalg.svd(a, full_matrices=False)
    return (u[:, :1] * s[:1]) @ vh[:1]


def polar(m, a):
    u, _, vh = m.linalg.svd(a, full_matrices=False)
    return u @ vh


def dominant(m, a):
    w, v = m.linalg.eig(a)
    return abs(v[:, m.argmax(w.real)] + 0.0) ** 2 + projector(v[:, m.argmax(w.real), None]).real


# Each row: a function of a NumPy-like module and a matrix, the values, the shape and the dtype.
HERMITIAN = [
    (top_pair, [5, 2, 2], (3, 3), "float32"),
    (top_pair, [5, 0, 0], (3, 3), "complex128"),
    (sorted_top, [5, 2, 2, 2], (4, 4), "float64"),
    (lambda m, a: projector(eigh(m, a)[1][:, :2]), [5, 5, 2, 2], (4, 4), "float64"),
    (lambda m, a: eigh(m, a)[0][-1] ** 2, [5, 2, 2], (3, 3), "float64"),
]
GENERAL = [
    (truncated, [5, 2, 2], (3, 3), "float32"),
    (truncated, [5, 0, 0], (4, 3), "complex128"),
    (truncated, [5, 2, 2, 0], (4, 5), "float64"),
    (polar, [2, 2, 2], (4, 3), "float64"),
]


def along_a_line(f, shape, dtype):
    direction = random(*shape, dtype=dtype, seed=7)
    weights = random(*np.shape(f(np, direction)), seed=8)
    return lambda m, a, t: (f(m, a + t * direction) * weights).real.sum()


def check(got, expected, dtype):
    np.testing.assert_allclose(got, expected, 3e-5 if dtype == "float32" else 2e-6)


@pytest.mark.parametrize("row", [*HERMITIAN, *GENERAL, (dominant, [5, 2, 2], (3, 3), "float64")])
def test_first_derivatives(row):
    f, values, shape, dtype = row
    stack, line = with_values(values, shape, dtype, row not in GENERAL), along_a_line(f, shape, dtype)
    expected = [(line(np, a, np.float64(STEP)) - line(np, a, np.float64(-STEP))) / (2 * STEP) for a in stack]
    reverse = lambda a: grad(lambda t: line(tnp, a, t))(0.0)
    check([reverse(a) for a in stack], expected, dtype)
    check([jvp(lambda t, a=a: line(tnp, a, t), (0.0,), (1.0,))[1] for a in stack], expected, dtype)
    if dtype == "float32":
        check(jit(vmap(reverse))(stack), expected, dtype)


@pytest.mark.parametrize("row", HERMITIAN[1:] + GENERAL[1:])
def test_second_derivatives(row):
    f, values, shape, dtype = row
    line = along_a_line(f, shape, dtype)
    for a in with_values(values, shape, dtype, row in HERMITIAN):
        expected = (line(np, a, STEP) - 2 * line(np, a, 0) + line(np, a, -STEP)) / STEP**2
        slope = grad(lambda t, a=a: line(tnp, a, t))
        np.testing.assert_allclose([grad(slope)(0.0), jvp(slope, (0.0,), (1.0,))[1]], expected, 1e-4)


def corner(a):
    v = linalg.eigh(a)[1][:, -1]
    return v[0] * v[1]


def through_calls(a):
    return jit(lambda w, v: v[0, -1] * v[1, -1] + 0 * w[-1])(*jit(linalg.eigh)(a))


@pytest.mark.parametrize(
    "f",
    [
        corner,
        through_calls,
        lambda a: corner(a) + 0 * (linalg.norm(w := linalg.eigvalsh(a)) + w @ w),
        lambda a: lax.cond(a[0, 0] > 0, corner, tnp.sum, a),
        lambda a: vmap(corner)(a[None])[0],
        lambda a: linalg.svd(a, hermitian=True).U[:2, 0].prod(),
    ],
)
def test_the_top_eigenvector(f):
    expected = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]]) / 6
    np.testing.assert_allclose(grad(f)(np.diag(np.float32([5, 2, 2]))), expected, 1e-6)


def test_the_small_values_of_a_graded_matrix_are_distinct():
    assert grad(lambda a: corner(-a))(np.diag(np.float32([1e-10, 2e-10, 1])))[0, 1] == pytest.approx(-5e9)


def logarithm(w, v):
    return ((v * tnp.log(w)) @ v.T).sum()


@pytest.mark.parametrize(
    "derivative",
    [
        grad(lambda a: logarithm(*linalg.eigh(a))),
        grad(lambda a: logarithm(*lax.map(linalg.eigh, a[None])[0], linalg.eigh(a)[1])),
        grad(lambda a: logarithm(linalg.eigvalsh(a), linalg.eigh(a)[1])),
        grad(lambda a: grad(lambda a: (linalg.eigvalsh(a) ** 2).sum())(a).sum()),
        lambda a: jvp(linalg.eigh, (a,), (tnp.ones_like(a),))[1][1],
        grad(lambda a: grad(lambda a: grad(corner)(a).sum())(a * np.array([5, 1, 1])).sum()),
    ],
)
def test_a_term_that_matters_is_never_left_out(derivative):
    assert not np.isfinite(derivative(np.eye(3))).all()


def test_a_generalized_problem():
    a, b, direction = np.diag([10.0, 2, 4]), np.diag([2.0, 1, 2]), np.ones((3, 3))
    f = lambda m, t: projector(m.eigh(a + t * direction, b + t * direction)[1][:, -1:]).sum()
    expected = (f(scipy.linalg, STEP) - f(scipy.linalg, -STEP)) / (2 * STEP)
    check(grad(lambda t: f(tracejit.scipy.linalg, t))(0.0), expected, "float64")
