"""Complex numbers through the element-wise, creation, reduction and product functions."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import agree, complex_normal, evaluate, every_way, normal, refuses
from tracejit.primitives.indexing import scatter

ARRAYS = {
    "z": complex_normal(3, 4),
    "w": complex_normal(4),
    "c": complex_normal(4, dtype=np.complex64),
    "x": normal(4),
    "f": normal(4, dtype=np.float32),
    "t": np.array([1 + 2j, 1 + 3j, -5j, 1 + 3j, 0, -1j]),
    "s": np.array([complex(a, b) for a in (0, -2, np.inf, np.nan) for b in (0, 1, -np.inf, np.nan)]),
}


@every_way
def test_element_wise(compiled):
    table = """
    z.real; z.imag; x.imag; z.conj(); np.conj(x); np.angle(z); np.angle(c, True); np.angle(x); abs(z)
    abs(c); abs(s)
    abs(z * 1e300); np.sign(t); np.sign(c); np.sign(s); np.iscomplex(t); np.isreal(t); np.iscomplex(x)
    z * 2j + 1; f * 1j; x / (1 + 2j); c + x; c - 1.5; z ** 2; z ** -3; c ** 7; z ** 0.5; z ** 1.5; z ** w
    2 ** z; x ** 1j
    np.square(z); np.reciprocal(z); np.float_power(z, 2); np.round(9 * z); np.round(z, 2); np.rint(9 * c)
    np.sinc(z)
    np.logaddexp(z * 4j, w) => np.log(np.exp(z * 4j) + np.exp(w)); np.logaddexp(z + 999, w) => z + 999
    np.logaddexp2(z * 4j, x) => np.log2(2 ** (z * 4j) + 2 ** x)
    np.interp(x, np.arange(4.0), w); np.interp(x, np.arange(4.0), w, period=2.5)
    np.log10(z); np.log10(c); np.log10(t[:4])
    np.isnan(s); np.isinf(s); np.isfinite(s); np.nan_to_num(s, posinf=7)
    np.isclose(z, z + 1e-9j * x ** 8 * 1e4)
    np.isclose(s, s); np.isclose(s, s, equal_nan=True); np.array_equal(z, z.conj()); np.logical_not(t)
    t == 1 + 3j; t != 0; t < 1; t <= t[1]; t > t[0]; x < w; s[:, None] >= s; np.maximum(t, t[::-1])
    np.minimum(s, t[2])
    np.fmax(t, 1); np.where(x > 0, w, 1j); lax.complex(x, f) => x + 1j * f; lax.complex(f, 2) => f + 2j
    np.divide_no_nan(1, t) => np.where(t == 0, 0, 1 / t); np.multiply_no_nan(s, 0) => np.zeros_like(s)
    """
    agree(table, ARRAYS, compiled)


@every_way
def test_creation(compiled):
    table = """
    np.array([1, 2j]) => np.complex64([1, 2j]); np.asarray(1j) => np.complex64(1j); np.array([w[0], 1])
    np.array([1j], 'D')
    np.zeros(2, complex) => np.zeros(2, 'F'); np.ones(2, np.cdouble); np.full(2, 1j, np.csingle)
    np.full_like(c, 2j)
    np.eye(2, dtype=np.complex128); x.astype(np.complex64); t.astype(bool); np.complex64(2)
    np.arange(3, dtype='D')
    np.linspace(w[0], w[1], 5, retstep=True); np.linspace(0, 1j, 3) => np.complex64([0, 0.5j, 1j])
    np.logspace(w[0], 1, 3)
    np.geomspace(w[0], w[1], 4); np.geomspace(1, -1, 3, dtype='D'); z.view(np.float64); x.view('D')
    c.view('D')
    x[0].view('F'); c[0].view(np.int64); c.view(np.uint8); np.pad(w, 1, constant_values=2j); np.diag(w)
    np.tril(z)
    w.at[9].get(mode='fill') => np.complex128(nan); w.at[0].set(2j) => np.r_[2j, w[1:]]
    """
    agree(table, ARRAYS, compiled)


@every_way
def test_reductions_and_products(compiled):
    table = """
    z.sum(0); z.prod(); z.cumsum(1); z.cumprod(); z.mean(1); z.mean(where=x > 0); z.var(); c.std(ddof=1)
    t.all(); t.any()
    z.var(1, where=x > -1); np.var(x, dtype='D'); np.average(z, 1, x * x); np.cov(z)
    np.cov(z, aweights=x * x)
    np.corrcoef(z); np.count_nonzero(t); t.max(); t.min(); z.max(0, keepdims=True); t.argmax(); z.argmin(1)
    s.argmax()
    t.max(where=t.imag < 3, initial=-9); t.min(initial=-9j); np.nansum(s[::3][:3]); np.nanmean(s[:2])
    np.nanvar(s[[0, 1, 3]])
    np.nanmax(s); z @ w; np.vdot(w, c); np.vecdot(z, w); np.vecmat(w, z.T); np.matvec(z, w); np.inner(w, w)
    np.einsum('ij,j', z, x); np.outer(w, x); np.kron(w, w); np.trace(z); np.cross(w[:3], w[1:]); np.diff(z)
    np.gradient(w)
    np.trapezoid(z); np.polyval(w, x); np.poly(w); np.polyder(w); np.convolve(t, w)
    np.correlate(t, w, 'same')
    np.correlate(w, t, 'full')
    """
    agree(table, ARRAYS, compiled, roundings=64)


def test_a_mean_in_a_real_dtype_warns_and_drops_the_imaginary_part():
    with pytest.warns(np.exceptions.ComplexWarning):
        assert tnp.mean(np.array([1 + 2j, 2]), dtype="float32") == 1.5
    refuses("np.interp(w, x, x) => TypeError real; np.cov(x, dtype=int) => TypeError float", ARRAYS)


def test_questions_about_dtypes():
    assert tnp.iscomplexobj(1j) and tnp.iscomplexobj([1, tnp.ones(2, complex)]) and tnp.isrealobj(tnp.ones(2))
    assert tnp.isdtype(tnp.complex64, "complex floating") and tnp.isdtype(tnp.complex128, "numeric")
    assert tnp.issubdtype(tnp.complex64, tnp.inexact) and tnp.finfo(tnp.complex64).dtype == np.float32
    assert tnp.result_type(complex) == tnp.result_type(tnp.float32, 1j) == tnp.dtype(tnp.csingle)
    assert tnp.result_type(complex, tnp.float64) == tnp.result_type(1j) == np.complex128
    assert all(x.weak_type for x in (tnp.abs(3 + 4j), tnp.real(1j), tnp.arcsin(2j), tnp.angle(1j)))


def test_gradients_follow_the_convention_of_jax():
    z = 3 + 4j
    functions = [tnp.abs, tnp.real, tnp.imag, tnp.angle, lambda z: tnp.var(tnp.stack([z, -z]))]
    np.testing.assert_allclose(
        [tracejit.grad(f)(z) for f in functions], [0.6 - 0.8j, 1, -1j, -0.16 - 0.12j, 6 - 8j]
    )
    assert tracejit.grad(tnp.abs)(0j) == 0


@pytest.mark.parametrize("text", ["z.astype(float)", "np.array([1j], float)", "x.at[:].set(w)"])
def test_losing_the_imaginary_part_warns(text):
    with pytest.warns(np.exceptions.ComplexWarning, match="discards the imaginary part"):
        evaluate([text], ARRAYS)


def test_functions_of_real_numbers_refuse():
    unary = [
        "floor",
        "ceil",
        "trunc",
        "fabs",
        "cbrt",
        "frexp",
        "modf",
        "signbit",
        "isposinf",
        "isneginf",
        "spacing",
        "unwrap",
        "clip",
    ]
    binary = [
        "hypot",
        "arctan2",
        "copysign",
        "heaviside",
        "remainder",
        "floor_divide",
        "fmod",
    ]
    rows = [f"np.{name}(w)" for name in unary] + [f"np.{name}(w, x)" for name in binary]
    rows += ["np.ldexp(w, 1)", "lax.complex(w, x)", "np.arange(2j)", "np.asarray(1j, float)"]
    refuses(";".join(f"{row} => TypeError expected (a )?real" for row in rows), ARRAYS)
    refuses(
        "np.cov(z, dtype=float) => TypeError complex dtype; x[:3].view('D') => ValueError whole number",
        ARRAYS,
    )


def test_multiplying_at_no_positions_of_an_empty_array():
    z, nowhere = np.zeros((0, 3), np.complex64), np.zeros(0, int)
    multiply = lambda z, i: scatter(z, z[:, None], i, axes=(0,), combine="mul", unique=False)
    assert tracejit.jit(multiply)(z, nowhere).shape == (0, 3)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_the_real_part_of_a_square_cancels_exactly(dtype):
    scales = np.append(np.linspace(0.1, 7, 40), np.finfo(dtype).max / 1.5)
    z = tnp.asarray(np.outer([1 + 1j, 1 - 1j, -1 + 1j], scales).astype(dtype))
    squares = lambda z: (tnp.square(z), z**2)
    for y in (*squares(z), *tracejit.jit(squares)(z)):
        assert y.dtype == dtype and not np.asarray(y).real.any() and not np.signbit(np.asarray(y).real).any()
        w = np.asarray(z)[:, :-1]
        np.testing.assert_array_equal(np.asarray(y)[:, :-1].imag, 2 * w.real * w.imag)
    np.testing.assert_array_equal(tnp.square(dtype(3 + 2j)), 5 + 12j)
    np.testing.assert_array_equal(tracejit.grad(tnp.square, holomorphic=True)(dtype(3 + 3j)), 6 + 6j)
