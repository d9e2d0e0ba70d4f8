"""Stacks of small matrices in the CPU's own kernel, against LAPACK, which eager calls run."""

import itertools
import re

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
import tracejit.scipy.linalg
from tests.numpy.linalg.matrices import assert_close, operands, random
from tracejit.numpy import linalg

scipy = tracejit.scipy.linalg


def routines(function, *args):
    report = tracejit.explain(function, *args)
    assert all(x.primitive.name != "foreign_call" for x in report.ir.all_equations())
    return [x.params["routine"] for x in report.kernels if x.operations == ("small_matrices",)]


def agrees(function, *args):
    assert_close(tracejit.jit(function)(*args), function(*args))


@pytest.mark.parametrize(("n", "dtype", "stack"), [(9, "float64", (3, 7)), (32, "float32", (9,))])
def test_factorizations(n, dtype, stack):
    def run(a, p, b, tall, wide, v):
        solved = tracejit.vjp(lambda b: linalg.solve(a, b), b)
        factors = [scipy.lu(tall), scipy.lu_factor(wide), linalg.cholesky(p), linalg.qr(tall, "complete")]
        return factors, solved[0], solved[1](b), scipy.solve_triangular(p, wide, trans=1)

    arrays = operands(n, dtype, stack)
    arrays["a"][..., 0, :, :] = arrays["p"][..., 0, :, :]  # one lane exchanges no rows
    agrees(lambda arrays: run(**arrays), arrays)


def test_a_bad_matrix_spoils_only_its_own_lane():
    def run(a):
        return linalg.inv(a), linalg.cholesky(a), linalg.det(a), linalg.qr(a, "raw")

    good = operands(9)["p"]
    stack = np.stack([np.full((9, 9), 49.0), good * 0, good, good, good * 1e300, good * 1e-300, -good, good])
    stack[2, 5, 3], stack[3, 0, 0] = np.nan, np.inf
    inverse, factor, det, (packed, weights) = tracejit.tree.map(np.asarray, tracejit.jit(run)(stack))
    assert not np.isfinite(inverse[:3]).all((1, 2)).any()
    np.testing.assert_array_equal(factor[[0, 1, 2, 6]], [np.tril(good * np.nan)] * 4)
    np.testing.assert_array_equal(det[:3], [0, 0, np.nan])
    assert np.isnan(packed[2:4]).any((1, 2)).all()
    assert_close([inverse[4] * 1e300, inverse[5] * 1e-300, inverse[7]], [np.linalg.inv(good)] * 3)
    assert_close([factor[7], weights[4:]], [np.linalg.cholesky(good), np.linalg.qr(stack[4:], "raw")[1]])


def test_constant_operands_and_pivots_out_of_range():
    a, pivots = operands(9, stack=(9,))["a"], np.random.default_rng(0).integers(-2, 12, (9, 9), np.int32)
    agrees(lambda a: linalg.solve(a, tnp.ones((9, 9, 1))), a)
    agrees(lambda x: tracejit.lax.linalg.lu_pivots_to_permutation(x, 10), pivots)


def hard_matrices(n, dtype):
    """Random ones first. The rest are singular, repeated, graded, or near the ends of the range."""
    rng, info, x = np.random.default_rng(n), np.finfo(dtype), random(40, n, n)
    q, grades = np.linalg.qr(x).Q, 10 ** rng.uniform(-8, 8, (40, n, 1))
    families = [x, x[:, :, :1] * x[:, :1], (q * rng.integers(0, 3, (40, 1, n))) @ q.mT, np.round(x), x * 0]
    families += [np.eye(n) + x * grades * 1e-10, grades * x * grades.mT, x * (info.max / 16), x * info.tiny]
    return np.concatenate(families).astype(dtype)


@pytest.mark.parametrize(("n", "dtype"), [(2, "float64"), (3, "float32"), (3, "float64")])
def test_spectra(n, dtype):
    def run(a):
        return linalg.svd(a), linalg.eigh(a, symmetrize_input=False)

    a = hard_matrices(n, dtype)
    a[-1, 0, 1], a[-2, 1, 0], a[-3] = np.nan, np.inf, np.diag([1e15, 1e-25, 1][:n])
    a[-4] = np.eye(n) * 1e-30 + np.eye(n, k=1) * 1e30
    results, expected = tracejit.jit(run)(a), run(a[:40])
    assert all(np.isnan(x[-2:]).all() for x in map(np.asarray, tracejit.tree.leaves(results)))
    (u, s, vh), (w, v) = tracejit.tree.map(lambda x: np.asarray(x)[:-2], results)
    assert_close([x[:40] for x in (u, s, vh, w, v)], expected, "the signs are LAPACK's")
    assert (np.diff(s) <= 0).all()
    assert (np.diff(w) >= 0).all()
    assert not np.signbit(s).any()
    np.testing.assert_array_equal([s[-1, ::-1], w[-1]], [np.sort(a[-3].diagonal())] * 2)
    np.testing.assert_array_equal(w[-2], a[-4].diagonal())
    a, eye = a[:-2], np.zeros_like(u) + np.eye(n, dtype=dtype)
    assert_close([u.mT @ u, vh @ vh.mT, v.mT @ v], [eye] * 3)
    for matrix, left, values, right in (a, u, s, vh), (np.tril(a) + np.tril(a, -1).mT, v, w, v.mT):
        size = np.maximum(abs(matrix).max((1, 2), keepdims=True), np.finfo(dtype).tiny)
        assert_close((left * (values[:, None] / size)) @ right, matrix / size)


def test_the_vectors_of_equal_values_come_in_the_same_order():
    a = np.array([np.diag(x) for x in itertools.product([-2.0, 1, 2], repeat=3)])
    agrees(lambda a: (linalg.svd(a), linalg.eigh(a)), a)


def test_rows_are_exchanged_without_masked_stores():
    report = tracejit.explain(linalg.solve, random(64, 12, 12), random(64, 12, 1), target="avx2")
    assert "vfnmadd" in report.assembly
    assert "maskmov" not in report.assembly


def test_gradients_of_spectra():
    def loss(a):
        u, s, vh = linalg.svd(a)
        return (u @ vh * a).sum() + s[:, 0].sum()

    agrees(tracejit.grad(loss), operands(2, stack=(20,))["p"])


def test_dynamic_stacks():
    def run(a, b):
        return linalg.solve(a, b), linalg.eigvalsh(a[:, :2, :2])

    compiled = tracejit.jit(run, dynamic_shapes={"a": "batch, 9, 9", "b": "batch, 9, 2"})
    for count in (19, 2):
        arrays = operands(9, stack=(count,))
        assert_close(compiled(arrays["a"], arrays["b"]), run(arrays["a"], arrays["b"]))


def test_which_kernels_run():
    arrays, tiny = operands(12, stack=(64,)), random(64, 3, 3)
    assert routines(linalg.solve, arrays["a"], arrays["b"]) == ["solve"]
    assert routines(lambda a: linalg.svd(a)[1], tiny) == ["svd"]
    assert routines(tracejit.vmap(linalg.eigvalsh), tiny) == ["eigh"]


def test_the_code_is_vectorized_and_does_not_grow():
    small, large = (tracejit.explain(linalg.cholesky, random(64, n, n)).mlir for n in (17, 31))
    assert re.search(r"math.fma.*vector<", small)
    assert large.count("math.fma") == small.count("math.fma")
