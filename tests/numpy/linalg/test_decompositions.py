import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.linalg.matrices import adjoint, assert_close, check, every_lowering, operands, random
from tests.numpy.tables import every_way, refuses
from tracejit.numpy import linalg


@every_lowering
def test_cholesky_and_qr(way, n, dtype, stack):
    table = """
        la.cholesky(p)
        la.cholesky(np.triu(p), upper=True, symmetrize_input=False) => la.cholesky(p, upper=True)
        tuple(la.qr(tall)); tuple(la.qr(tall, 'complete')); tuple(la.qr(wide)); la.qr(a, 'r')
        tuple(la.qr(tall, 'raw'))
    """
    check(table, operands(n, dtype, stack), way)


@pytest.mark.parametrize(("dtype", "stack"), [("float32", ()), ("complex128", (2,))])
def test_loops_on_a_gpu(dtype, stack):
    check("la.solve(a, b); la.cholesky(p); tuple(la.qr(tall))", operands(9, dtype, stack), "gpu")


def test_qr_of_extreme_matrices():
    a = operands(2)["a"]
    stack = np.stack([a * 1e200, a * 1e-200, a * 0, np.triu(a)])
    assert_close(tracejit.jit(linalg.qr)(stack).Q, np.linalg.qr(stack).Q)


@every_lowering
def test_spectra(way, n, dtype, stack):
    def run(p, a, tall, wide):
        svds = [linalg.svd(tall), linalg.svd(wide, False), linalg.svd(p - 9 * tnp.eye(n), hermitian=True)]
        return (
            linalg.eigh(p),
            linalg.eig(a),
            svds,
            linalg.eigvalsh(p),
            linalg.eigvals(a),
            linalg.svdvals(wide),
        )

    p, a, tall, wide = map(operands(n, dtype, stack).get, ["p", "a", "tall", "wide"])
    with tracejit.default_device("gpu-sim" if way == "gpu" else "cpu"):
        results = (run if way == "eager" else tracejit.jit(run))(p, a, tall, wide)
    (w, v), (z, x), svds, *values = tracejit.tree.map(np.asarray, results)
    assert_close([w, values[0], values[2]], [np.linalg.eigvalsh(p)] * 2 + [np.linalg.svdvals(wide)])
    assert_close([(v * w[..., None, :]) @ adjoint(v), x * z[..., None, :]], [p, a @ x])
    assert_close(np.linalg.norm(x, axis=-2), np.ones_like(w))
    assert_close([np.sort(abs(z)), np.sort(abs(values[1]))], [np.sort(abs(np.linalg.eigvals(a)))] * 2)
    for (u, s, vh), matrix in zip(svds, [tall, wide, p - 9 * np.eye(n, dtype=dtype)]):
        assert_close([s, (u[..., :n] * s[..., None, :]) @ vh], [np.linalg.svdvals(matrix), matrix])
        assert_close(adjoint(u) @ u, np.zeros_like(u[..., :1, :]) + np.eye(u.shape[-1], dtype=dtype))


@every_way
def test_options_and_empty_matrices(compiled):
    table = """
        la.eigvalsh(a, 'U', symmetrize_input=False) => la.eigvalsh(a, 'U')
        la.eigvalsh(a) => la.eigvalsh(a + a.T) / 2
        la.svd(a, False, subset_by_index=(1, 3)).S => la.svdvals(a)[1:]; la.svd(p, False, False, True)
        tuple(la.svd(a[:, :0])); tuple(la.qr(a[:, :0], 'complete')); tuple(la.eigh(a[:0, :0]))
        la.cholesky(a[:0, :0])
    """
    check(table, operands(3), "jit" if compiled else "eager")


@every_way
def test_nan_spoils_only_its_own_matrix(compiled):
    def run(a):
        return linalg.svd(a), linalg.eigh(a), linalg.eig(a)

    stack = random(3, 4, 4)
    stack[0, 2, 1], stack[1, 0, 0] = np.nan, np.inf
    for x in map(np.asarray, tracejit.tree.leaves((tracejit.jit(run) if compiled else run)(stack))):
        assert np.isnan(x[:2]).all()
        assert np.isfinite(x[2]).all()


def projections(a):
    """Functions of the decompositions that do not depend on the phases of the vectors."""
    u, s, vh = linalg.svd(a, full_matrices=False)
    return u @ vh, abs(u) ** 2, abs(vh) ** 2, s, linalg.svdvals(a)


def eigenspaces(p):
    values, vectors = linalg.eigh(p)
    return (vectors * tnp.log(values)) @ adjoint(vectors), linalg.eigvalsh(p)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    ("function", "name"),
    [
        (linalg.cholesky, "p"),
        (lambda p: linalg.cholesky(p, symmetrize_input=False), "p"),
        (linalg.qr, "tall"),
        (linalg.qr, "wide"),
        (eigenspaces, "p"),
        (projections, "tall"),
        (projections, "wide"),
        (lambda a: (linalg.eig(a), linalg.eigvals(a)), "a"),
    ],
)
def test_derivatives(function, name, dtype):
    tracejit.check_grads(function, (operands(3, dtype)[name],), 2)


def test_values_have_gradients_when_repeated():
    assert_close(
        tracejit.grad(lambda a: linalg.eigh(a)[0].sum() + linalg.svd(a)[1].sum())(np.eye(3)), 2 * np.eye(3)
    )


def test_vmap():
    p = operands(3, stack=(4,))["p"]
    for function in (linalg.cholesky, linalg.qr, linalg.eigh, linalg.svd, linalg.eig):
        assert_close(tracejit.vmap(function)(p), function(p))


def test_errors():
    table = """
        np.linalg.qr(a, 'x') => ValueError mode; np.linalg.eigh(a, 'x') => ValueError UPLO
        np.linalg.svd(v) => ValueError
        np.linalg.svd(tall, hermitian=True) => ValueError square
        np.linalg.svd(a, subset_by_index=(0, 1)) => ValueError
    """
    refuses(table, operands(3))
    for function in (linalg.svd, lambda a: linalg.qr(a, "raw")):
        with pytest.raises(NotImplementedError, match="no derivative"):
            tracejit.jvp(function, (random(3, 2),), (random(3, 2),))


def test_the_derivatives_of_a_complete_qr_are_those_of_its_reflections():
    tracejit.check_grads(lambda a: tuple(linalg.qr(a, "complete")), (random(2, 4, 2, dtype=complex),), 2)
