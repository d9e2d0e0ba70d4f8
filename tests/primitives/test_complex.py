"""Complex operands: values, special values, batching, derivatives and their convention."""

import itertools

import numpy as np
import pytest

import tracejit
from tests.primitives.complex_table import FUNCTIONS, ROWS, WITHOUT_DERIVATIVES
from tracejit import check_grads, grad, jit, vmap
from tracejit.primitives import elementwise
from tracejit.primitives.complex_parts import conj, imag, real
from tracejit.primitives.higher_order.foreign import foreign_call
from tracejit.trace.arrays.conversion import copy_from_numpy

ALL_ROWS = ROWS | WITHOUT_DERIVATIVES


def operands(dtype, *leading):
    parts = np.random.default_rng(0).uniform(-1.5, 1.5, (2, 2, *leading, 5, 7))
    return [(x + 1j * y).astype(dtype) for x, y in parts]


def every_row(z, w):
    return {name: apply(z, w) for name, (apply, _) in ALL_ROWS.items()}


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("way", ["eager", "jit", "vmap", "gpu-sim"])
def test_values(way, dtype):
    z, w = operands(dtype)
    function = {"eager": every_row, "vmap": lambda z, w: vmap(every_row, (0, None))(z[None], w)}.get(
        way, every_row
    )
    with tracejit.default_device(way if way == "gpu-sim" else "cpu"):
        results = (function if way == "eager" else jit(function))(copy_from_numpy(z), copy_from_numpy(w))
    for name, (_, expected) in ALL_ROWS.items():
        wanted, got = expected(z.astype(complex), w.astype(complex)), np.asarray(results[name])
        assert got.real.dtype == z.real.dtype
        tolerance = 16 * np.finfo(dtype).eps
        np.testing.assert_allclose(got.reshape(wanted.shape), wanted, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "sin", "cos", "tan", "tanh"])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_branch_cuts_extremes_and_special_values(name, dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.tiny * 4, 1e-9, 0.7, 1, 2, 30, np.log(limits.max) + 0.1, limits.max / 2, np.inf]
    parts = [*sizes, *(-float(size) for size in sizes), np.nan]
    z = np.array([complex(x, y) for x, y in itertools.product(parts, parts)], dtype)
    primitive = next(p for p in FUNCTIONS if p.name == name)
    with np.errstate(all="ignore"):
        expected, got = FUNCTIONS[primitive](z), np.asarray(jit(lambda z: primitive(z))(z))
        for part in (np.real, np.imag):
            # Where the other part is NaN, C leaves the sign of a zero or an infinity open.
            x, y = (np.where(np.isnan(expected), abs(part(v)), part(v)) for v in (got, expected))
            close = (
                (x == y)
                | (np.isnan(x) & np.isnan(y))
                | (abs(x - y) <= 12 * limits.eps * abs(y) + limits.tiny)
            )
            assert close.all(), [(a, b, c) for a, b, c in zip(z[~close], got[~close], expected[~close])][:5]


def test_small_arguments_keep_their_digits():
    z = np.array([1e-12 - 3e-13j])
    for function in (elementwise.log1p, elementwise.expm1):
        for result in (function(copy_from_numpy(z)), jit(lambda z, f=function: f(z))(z)):
            np.testing.assert_allclose(np.asarray(result).view(float), z.view(float), rtol=1e-11)


def test_expm1_at_the_edges_and_log_on_the_unit_circle():
    z, near = np.array([800, np.inf, complex(-np.inf, np.inf)], complex), np.complex128(1 - 2**-52 + 1e-9j)
    for result in (elementwise.expm1(copy_from_numpy(z)), jit(lambda z: elementwise.expm1(z))(z)):
        np.testing.assert_array_equal(result, [np.inf, np.inf, -1])
    np.testing.assert_allclose(jit(lambda z: real(elementwise.log(z)))(near), np.log(near).real, rtol=1e-15)


@pytest.mark.parametrize("name", ROWS)
def test_derivatives_to_second_order(name):
    with tracejit.disable_jit():
        check_grads(ROWS[name][0], operands(np.complex128), 2)


def test_the_gradient_convention_is_jaxs():
    squared = lambda z: real(elementwise.mul(z, conj(z)))
    for transform in (lambda f: f, jit):
        assert transform(grad(squared))(3 + 4j) == 6 - 8j
        assert transform(grad(imag))(3 + 4j) == -1j
        assert transform(grad(lambda z: elementwise.mul(z, z), holomorphic=True))(3 + 4j) == 6 + 8j
    for jacobian in (tracejit.jacfwd, tracejit.jacrev):
        assert jacobian(lambda z: elementwise.mul(z, z), holomorphic=True)(1j) == 2j
    for derivative in (grad, tracejit.jacfwd, tracejit.jacrev):
        with pytest.raises(TypeError, match="holomorphic=True"):
            derivative(conj)(1j)


def test_a_callback_sees_complex_arrays():
    z = operands(np.complex64)[0]
    np.testing.assert_array_equal(jit(lambda z: tracejit.pure_callback(np.square, z, z))(z), z * z)


@pytest.mark.parametrize("transform", [lambda f: f, jit])
def test_a_foreign_call_updates_a_copy_of_what_lives_on(transform):
    def scaled(z, factor):
        count, step = (elementwise.convert(tracejit.numpy.asarray(n), dtype=np.dtype("i4")) for n in (35, 1))
        return *foreign_call(count, factor, z, step, routine="zscal", written=(2,)), z

    z = operands(np.complex128)[0]
    result, original = transform(scaled)(copy_from_numpy(z), copy_from_numpy(np.array(2j)))
    np.testing.assert_array_equal(result, 2j * z)
    np.testing.assert_array_equal(original, z)
