"""Eager calls: tapes for frequent ones, and kernels for any size."""

import warnings
from unittest import mock

import numpy as np
import pytest

import tracejit as tj
import tracejit.numpy as tnp
from tracejit import nn, random
from tracejit.execution.backends import compilation
from tracejit.scipy import special
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.short_path import CALLS_BEFORE_TAPE
from tracejit.trace.tracing.tapes import LARGE

CALLS = {
    "add": lambda x: x + x,
    "number": lambda x: 2.5 * x - 1,
    "broadcast": lambda x: x / x[0],
    "matmul": lambda x: x.T @ x,
    "row": lambda x: x[1],
    "element": lambda x: x[1, -1],
    "sum": lambda x: x.sum(axis=0),
    "mean": lambda x: x.mean(),
    "where": lambda x: tnp.where(x > 0, x, 0.0),
    "several": lambda x: tnp.frexp(x)[0],
    "constant": tnp.zeros_like,
    "softmax": nn.softmax,
    "gammaln": special.gammaln,
    "gradient": tj.grad(lambda x: (tnp.tanh(x @ x.T) ** 2).sum()),
}


def normal(*shape, dtype=np.float32, seed=0):
    return tnp.asarray(np.random.default_rng(seed).normal(size=shape).astype(dtype))


def warm(function, *args):
    for _ in range(CALLS_BEFORE_TAPE + 1):
        function(*args)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", CALLS)
def test_a_tape_gives_the_bits_of_the_first_call_and_binds_nothing(name, dtype):
    x = normal(5, 7, dtype=dtype)
    tj.clear_caches()
    first = CALLS[name](x)
    warm(CALLS[name], normal(5, 7, dtype=dtype, seed=1))
    with mock.patch.object(Primitive, "on_numpy", side_effect=AssertionError):
        later = CALLS[name](x)
    assert (later.type, later.weakness, later.tobytes()) == (first.type, first.weakness, first.tobytes())


def test_a_tape_tells_equal_numbers_apart():
    x = tnp.ones(3, np.int8)
    for _ in range(2 * CALLS_BEFORE_TAPE):
        assert [(x * n).dtype.kind for n in (1, 1.0, True)] == ["i", "f", "i"]
        assert [np.signbit(x * n).all() for n in (0.0, -0.0)] == [False, True]


def test_values_errors_warnings_and_settings_are_seen_at_each_call():
    x, z = tnp.arange(4.0), tnp.ones(2, np.complex64)
    for n in range(8):
        assert tnp.flatnonzero(x < n).size == min(n, 4)
        assert x[tnp.asarray(n % 4)] == n % 4
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            z.astype(np.float32)
        assert len(caught) == 1
    with pytest.raises(IndexError, match="index 9"):
        x[tnp.asarray(9)]
    warm(tnp.log, x - 1)
    with tj.debug_nans(), pytest.raises(FloatingPointError):
        tnp.log(x - 1)


def test_each_result_of_a_tape_can_be_donated():
    x = tnp.ones(3)
    warm(tnp.zeros_like, x)
    for _ in range(2):
        assert tj.jit(lambda y: y + 1, donate_argnums=0)(tnp.zeros_like(x)).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "function",
    [
        nn.gelu,
        nn.log_softmax,
        special.gammaln,
        lambda x: special.logsumexp(x, -1),
        lambda x: random.normal(random.key(3), x.shape),
        lambda x: random.bits(random.key(3), x.shape),
    ],
)
def test_a_new_shape_compiles_nothing(function):
    tj.clear_caches()
    with mock.patch.object(compilation, "code_for", wraps=compilation.code_for) as compiled:
        function(normal(3, 4))
    assert compiled.call_count == 1
    with mock.patch.object(compilation, "code_for", side_effect=AssertionError):
        for x in normal(9, 2), normal(2, 1, 5, 70), normal(6, 11).T:
            with tj.disable_jit():
                expected = function(x)
            np.testing.assert_allclose(function(x), expected, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize(
    "function", [tnp.tanh, lambda x: x.sum(0), lambda x: x.max(-1), lambda x: abs(x) ** 0.3]
)
def test_large_arrays_run_compiled_code(function):
    x = normal(LARGE // 500 + 1, 500)
    with tj.disable_jit():
        expected = function(x)
    tj.clear_caches()
    with mock.patch.object(compilation, "code_for", wraps=compilation.code_for) as compiled:
        np.testing.assert_allclose(function(x), expected, rtol=1e-5, atol=3e-5)
        function(normal(LARGE // 300 + 1, 300))
    assert compiled.call_count == 1
