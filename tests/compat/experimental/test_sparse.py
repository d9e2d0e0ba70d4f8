"""JAX's sparse formats, and the Tensors under them, against the same operations on dense arrays."""

import numpy as np
import pytest
import scipy.sparse

import tracejit.numpy as tnp
from tracejit import custom_jvp, eval_shape, grad, jit, lax, make_ir, nn, vmap
from tracejit.compat.experimental.sparse import functions as sparse
from tracejit.compat.experimental.sparse.functions import BCOO, BCSR, COO, CSC, CSR, sparsify, todense
from tracejit.trace.errors import ConcretizationTypeError

random = np.random.default_rng(0)
A, B = (random.integers(-3, 4, (2, 3, 4)) * (random.random((2, 3, 4)) < 0.5) / 2 for _ in range(2))
FULL = random.integers(1, 5, (2, 3, 4)) / 2
LAYOUTS = [(0, 0), (1, 0), (0, 1), (1, 1), (3, 0), (0, 3)]


def untidy(x, n_batch=0, n_dense=0):
    """With duplicates, negative indices, and padding that holds NaNs."""
    tidy = BCOO.fromdense(x, n_batch=n_batch, n_dense=n_dense)
    data, indices = np.asarray(tidy.data), np.asarray(tidy.indices)
    sizes = np.array(x.shape[n_batch : x.ndim - n_dense], indices.dtype)
    parts = [(3 * data, indices), (-2 * data, np.where(indices < sizes, indices - sizes, indices))]
    parts += [(data * np.nan, indices + sizes)] * bool(len(sizes))
    return BCOO([np.concatenate(each, n_batch) for each in zip(*parts)], shape=x.shape)


OPERATIONS = {
    "add": lambda x, y: x - y[:, :1] + x,
    "add dense": lambda x, y: FULL - x,
    "multiply": lambda x, y: x * y[0],
    "scale": lambda x, y: -2 * x * FULL[:, :1] / FULL[0],
    "elementwise": lambda x, y: tnp.tanh(abs(x)) + x**2 + nn.relu(y),
    "transpose": lambda x, y: x.transpose(0, 2, 1).reshape(2, 6, 2).T,
    "slice": lambda x, y: x[::-1, 1, 1::2],
    "sum": lambda x, y: x.sum((0, 2)) + y.sum(2).mean(0),
    "total": lambda x, y: x.sum(),
    "join": lambda x, y: tnp.concatenate([x, tnp.stack([y[0], x[1]])], 1),
    "matmul": lambda x, y: x @ FULL.transpose(0, 2, 1),
    "reflected matmul": lambda x, y: tnp.einsum("bki,bkj->bij", FULL[..., :2], x),
    "vector": lambda x, y: x @ FULL[0, 0],
    "sparse matmul": lambda x, y: x @ y.transpose(0, 2, 1),
    "todense": lambda x, y: tnp.cos(todense(x)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_in_every_layout(name):
    function = OPERATIONS[name]
    expected = function(tnp.asarray(A), tnp.asarray(B))
    for first, second in zip(LAYOUTS, [*LAYOUTS[:2], *LAYOUTS[:1:-1]]):
        got = sparsify(function)(untidy(A, *first), untidy(B, *second))
        assert isinstance(got, BCOO) == (
            name.split()[-1] not in "dense total matmul vector todense" or "sparse" in name
        )
        np.testing.assert_allclose(todense(got), expected, atol=1e-14, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_conversions(layout):
    x = untidy(A, *layout)
    for n_batch, n_dense in LAYOUTS:
        y = x.update_layout(n_batch=n_batch, n_dense=n_dense, on_inefficient=None)
        assert (y.n_batch, y.n_dense) == (n_batch, n_dense) and (y.todense() == A).all()
    assert (x.sort_indices().todense() == A).all() and (x.sum_duplicates().todense() == A).all()
    assert (sparse.bcoo_extract(x, A).todense() == A).all()


@pytest.mark.parametrize("format", [BCOO, BCSR, COO, CSC, CSR])
def test_matrices(format):
    a, v = A[0], FULL[0, 0]
    for x in (format.fromdense(a, nse=14), format.from_scipy_sparse(scipy.sparse.csr_array(a))):
        assert type(-x * 2) is format and x.shape == a.shape and x.dtype == a.dtype
        assert (x.T.todense() == a.T).all() and (x @ v == a @ v).all() and (v @ x.T == a @ v).all()
        assert ((x @ x.T - x @ x.T / 2).todense() == a @ a.T / 2).all()
    assert (format.fromdense(0 * a) @ v == 0).all()


def test_compiled_products_and_their_gradients():
    x, v = untidy(A[0]), FULL[0, 0]
    loss = lambda x, v: ((x @ v) ** 2).sum() + (FULL[0].T @ x).sum()
    expected = grad(loss, (0, 1))(A[0], v)
    by_x, by_v = jit(sparse.grad(loss, (0, 1)))(x, v)
    count = x.nse // 3
    np.testing.assert_allclose(by_x.data[:count], expected[0][np.nonzero(A[0])])
    assert not by_x.data[-count:].any()
    np.testing.assert_allclose([by_v, jit(grad(lambda v: loss(x, v)))(v)], [expected[1]] * 2)


def test_a_captured_matrix_is_sorted_while_tracing():
    for x in (untidy(A[0]), BCSR.fromdense(A[0])):
        names = {equation.primitive.name for equation in make_ir(lambda v, x=x: x @ v)(FULL[0, 0]).equations}
        assert names <= {"sparse_product", "gather", "reshape", "transpose"}


def test_vmap_maps_over_batch_axes():
    x = vmap(lambda a: BCOO.fromdense(a, nse=12))(A)
    assert (x.shape, x.n_batch) == (A.shape, 1)
    np.testing.assert_array_equal(vmap(lambda x: x @ FULL[0, 0])(x), A @ FULL[0, 0])


def test_traced_indices():
    x = untidy(A[0])
    assert eval_shape(lambda x: (x @ x.T).sum_duplicates(), x).shape == (3, 3)
    with pytest.raises(ConcretizationTypeError, match="Pass nse"):
        jit(BCOO.fromdense)(A)


def test_sparsify_goes_through_control_flow():
    def f(x, v):
        x = lax.cond(v[0] > 0, lambda: 2 * x, lambda: -x)
        v = lax.while_loop(lambda v: v.sum() < 20, lambda v: v + 1 + jit(tnp.dot)(x, v).sum() ** 2, v)
        return lax.scan(lambda total, row: (total + row @ v, row @ v), 0.0, x)

    v = FULL[0, 0]
    for got, expected in zip(sparsify(f)(BCOO.fromdense(A[0]), v), f(tnp.asarray(A[0]), v)):
        np.testing.assert_allclose(got, expected)


def test_spsolve_and_its_derivatives():
    a, b = A[0, :, :3] + 4 * np.eye(3), FULL[0, :, 0]
    x = BCSR.fromdense(a)
    solve = lambda data, b: sparse.spsolve(data, x.indices, x.indptr, b)
    np.testing.assert_allclose(solve(x.data, b), np.linalg.solve(a, b))
    by_data, by_b = grad(lambda *args: solve(*args)[0], (0, 1))(x.data, b)
    np.testing.assert_allclose(by_b, np.linalg.inv(a)[0], atol=1e-15)
    np.testing.assert_allclose(by_data, -np.outer(by_b, solve(x.data, b))[np.nonzero(a)], atol=1e-15)
    assert np.isnan(solve(0 * x.data, b)).all()


doubled = custom_jvp(lambda x: 2 * x)
doubled.defjvps(lambda t, y, x: t)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (sparsify(tnp.cos), NotImplementedError, "cos of a sparse array would be dense"),
        (sparsify(tnp.sort), NotImplementedError, "sort of a sparse array is not supported"),
        (sparsify(doubled), NotImplementedError, "custom derivative"),
        (lambda x: x / x, NotImplementedError, "would be dense"),
        (lambda x: x @ x, TypeError, "equal sizes"),
        (lambda x: x.update_layout(n_batch=1), sparse.SparseEfficiencyError, "inefficiently"),
        (lambda x: BCOO((x.data[1:], x.indices), shape=x.shape), ValueError, "do not make one"),
        (lambda x: BCOO((x.data, x.indices), shape=(2,)), ValueError, "do not fit"),
        (lambda x: BCOO((x.data, x.indices / 1), shape=x.shape), ValueError, "integer indices"),
        (lambda x: CSR.fromdense(A), ValueError, "two sparse axes"),
        (lambda x: sparse.bcoo_reshape(x, new_sizes=(5,)), ValueError, "cannot give"),
        (lambda x: sparse.bcoo_reduce_sum(x, axes=(3,)), ValueError, "distinct axes"),
        (np.asarray, TypeError, "todense"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(BCOO.fromdense(A))
