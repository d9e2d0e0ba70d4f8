"""NumPy's and SciPy's own functions, given tracers and given arrays with data."""

import collections
import operator

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
import scipy.special
import scipy.stats

import tracejit
import tracejit.numpy as tnp
from tracejit import grad, jit, vmap
from tracejit.errors import TracerArrayConversionError

X = np.array([[0.5, 1.5, 2.0], [3.0, 0.25, 1.0]])
M = np.arange(6.0).reshape(3, 2)

CALLS = {
    "sin": np.sin,
    "abs": np.abs,
    "two results": lambda x: np.modf(x)[0],
    "list operand": lambda x: np.maximum(x, [1, 2, 0]),
    "ufunc dtype": lambda x: np.add(x, 1, dtype=np.float32),
    "reduce": np.add.reduce,
    "reduce, options": lambda x: np.maximum.reduce(x, 1, keepdims=True),
    "accumulate": np.multiply.accumulate,
    "outer": lambda x: np.subtract.outer(x, M[0]),
    "vecdot": lambda x: np.vecdot(x, x, axis=0),
    "sum": np.sum,
    "mean": lambda x: np.mean(x, axis=1, keepdims=True, out=None),
    "concatenate": lambda x: np.concatenate([X, x], axis=1),
    "where": lambda x: np.where(x > 1, x, 0),
    "clip": lambda x: np.clip(x, a_min=1, a_max=2),
    "einsum": lambda x: np.einsum("ij,jk", x, M),
    "norm": np.linalg.norm,
    "erf": scipy.special.erf,
    "digamma": scipy.special.digamma,
}
OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and_",
    "or_",
    "xor",
    "lshift",
    "rshift",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "matmul",
]


def test_numpy_functions_trace():
    results = jit(lambda x: {name: call(x) for name, call in CALLS.items()})(X)
    for name, call in CALLS.items():
        np.testing.assert_allclose(np.asarray(results[name]), call(X), rtol=1e-12, err_msg=name, strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_with_data_they_give_numpy_results(name):
    result, expected = CALLS[name](tnp.asarray(X)), CALLS[name](X)
    assert type(result) is type(expected)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_they_differentiate_and_map():
    def loss(x):
        return np.sum(np.sin(M.T @ x))

    np.testing.assert_allclose(vmap(grad(loss))(X), np.cos(X @ M) @ M.T, rtol=1e-12)


def test_an_ndarray_on_the_left_of_an_operator_gives_an_array():
    left, right = np.array([[7, 2], [3, 4]], np.int32), np.array([[1, 2], [5, 3]], np.int32)

    def every(x):
        return [*(getattr(operator, name)(left, x) for name in OPERATORS), *divmod(left, x)]

    for results in (every(tnp.asarray(right)), jit(every)(right)):
        for result, expected in zip(results, every(right), strict=True):
            assert isinstance(result, tracejit.Array)
            np.testing.assert_array_equal(result, expected)


def test_a_numpy_scalar_on_the_left_stays_weak():
    x = tnp.asarray([0.1])
    for result in (np.float64(2) * x, np.int64(2) ** x, np.float64(2) - x, np.float64(2) / x):
        assert isinstance(result, tracejit.Array) and result.dtype == np.float32
    assert (np.float64(0.1) == x).all() and not (np.float64(0.1) < x).any()


def test_what_an_array_cannot_hold_is_left_to_numpy():
    days = np.array([2], "timedelta64[D]") * tnp.asarray([3])
    np.testing.assert_array_equal(days, np.array([6], "timedelta64[D]"), strict=True)
    assert np.add(np.ma.array([1.0, 2.0], mask=[0, 1]), tnp.ones(2)).tolist() == [2.0, None]


def test_an_ndarray_is_updated_in_place():
    total = alias = np.ones((2, 3))
    total += tnp.asarray(X)
    total[0] *= tnp.asarray(2.0)
    assert total is alias
    np.testing.assert_array_equal(total, (X + 1) * [[2], [1]])
    np.add.at(total, tnp.asarray([1, 1]), tnp.ones(3))
    np.testing.assert_array_equal(total[1], X[1] + 3)


def test_out_is_written():
    out, x = np.zeros((2, 3)), tnp.asarray(X)
    assert np.sin(x, out=out, where=x > 1) is out
    np.testing.assert_array_equal(out, np.where(X > 1, np.sin(X), 0))
    assert np.cumsum(x, axis=1, out=out) is out
    np.testing.assert_array_equal(out, X.cumsum(1))


@pytest.mark.parametrize(
    "write",
    [lambda a, x: np.add(a, x, out=a), lambda a, x: np.sin(x, a), lambda a, x: np.cumsum(x, 0, out=a)],
)
def test_a_tracer_cannot_be_written_to_an_ndarray(write):
    with pytest.raises(TracerArrayConversionError, match="Remove out="):
        jit(lambda x: write(np.zeros((2, 3)), x))(X)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: np.sin(X, out=x),
        lambda x: np.cumsum(X, 0, out=x),
        lambda x: np.add.at(x, 0, 1),
        lambda x: np.copyto(x, 0),
        lambda x: np.fill_diagonal(x, 0),
    ],
)
def test_numpy_cannot_change_an_array(write):
    x = tnp.asarray(X)
    with pytest.raises((TypeError, ValueError), match=r"immutable|read-only"):
        write(x)
    np.testing.assert_array_equal(x, X)


def test_a_function_with_no_traced_form_needs_a_known_value():
    with pytest.raises(
        TracerArrayConversionError, match=r"(?s)airy: this call has no traced form.*dispatch.py"
    ):
        jit(scipy.special.airy)(X)
    result = jit(lambda x: x + scipy.special.airy(tnp.zeros(3, np.float64))[0])(X)
    np.testing.assert_allclose(result, X + scipy.special.airy(0.0)[0])


def test_questions_about_types_need_no_value():
    def ask(x):
        assert (np.shape(x), np.ndim(x), np.size(x, 1), np.iscomplexobj(x)) == ((2, 3), 2, 3, False)
        assert np.result_type(x, np.int8) == np.float64 and np.can_cast(x, np.float32) is False
        return x

    assert tracejit.eval_shape(ask, X).shape == (2, 3)


def test_like_asks_for_an_array():
    def make(x):
        made = [np.asarray([1, 1], like=x), np.ones(2, like=x), np.full(2, 1, like=x), np.eye(2, like=x)]
        assert all(isinstance(one, tracejit.Array) for one in made)
        return sum(made)

    assert make(tnp.asarray(X)).tolist() == jit(make)(X).tolist() == [[4, 3], [3, 4]]


def test_arrays_in_any_container():
    rows = list(tnp.asarray(X))
    for container in (tuple, collections.deque, collections.UserList):
        np.testing.assert_array_equal(np.stack(container(rows)), X)
    np.testing.assert_array_equal(np.block([[rows[0]], [rows[1]]]), X)


def test_another_library_gets_its_turn():
    class Other:
        def __array_function__(self, function, types, args, kwargs):
            return args[0][0] if set(types) == {Other, np.ndarray} else NotImplemented

    np.testing.assert_array_equal(np.concatenate([tnp.asarray(X), Other()]), X)


@pytest.mark.parametrize(
    "call",
    [
        scipy.linalg.pinv,
        scipy.special.softmax,
        scipy.special.logsumexp,
        scipy.stats.zscore,
        scipy.stats.norm.cdf,
        lambda x: scipy.sparse.csr_array(M) @ x,
        lambda x: scipy.optimize.minimize(lambda p: ((p - x[0]) ** 2).sum(), x[1]).x,
        lambda x: np.polyfit(x[0], x[1], 1),
        lambda x: np.histogram(x, bins=3)[0],
    ],
)
def test_scipy_and_numpy_routines_accept_arrays(call):
    np.testing.assert_allclose(call(tnp.asarray(X)), call(X), rtol=1e-6)


def test_an_array_on_the_gpu():
    x = tracejit.device_put(X, "gpu-sim")
    np.testing.assert_array_equal(np.sin(x), np.sin(X))
    assert str((X + x).device) == "gpu-sim"
