"""`lax` and the ufuncs give JAX's values, eagerly and under `jit`, `vmap` and `grad`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import lax

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def ints(low, high, *shape, dtype=np.int32):
    return RNG.integers(low, high, shape).astype(dtype)


def assert_same(ours, theirs, exact_dtype=True):
    for x, y in zip(tracejit.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        x, y = np.asarray(x), np.asarray(y)
        assert x.shape == y.shape
        assert x.dtype == y.dtype or (not exact_dtype and x.dtype.kind == y.dtype.kind)
        if x.dtype.kind in "fc":
            np.testing.assert_allclose(x, y, rtol=2e-5, atol=2e-5)
        else:
            np.testing.assert_array_equal(x, y)


def on_jax(f, *args):
    return jax.jit(f, compiler_options={"xla_backend_optimization_level": 0})(*args)  # which compiles sooner


def compare(f, *args, modules=(lax, jax.lax), gradient=False, exact_dtype=True):
    """`f(module, *args)` for the arguments and for their reversals: eagerly, and as a compiled batch."""
    batch = [np.stack([x, np.flip(x)]) for x in args]
    by = tuple(n for n, x in enumerate(args) if x.dtype.kind == "f")

    def with_slopes(library, module):
        loss = lambda *args: library.numpy.sin(f(module, *args)).sum()
        return lambda *args: (f(module, *args), library.grad(loss, by)(*args) if gradient else ())

    ours, expected = with_slopes(tracejit, modules[0]), on_jax(jax.vmap(with_slopes(jax, modules[1])), *batch)
    assert_same(
        ours(*map(tnp.asarray, args)), jax.tree.map(lambda x: np.asarray(x)[0], expected), exact_dtype
    )
    assert_same(tracejit.jit(tracejit.vmap(ours))(*batch), expected, exact_dtype)


def test_element_wise_functions():
    unary = "acos asin atan atanh asinh sinh cosh tan cbrt exp2 floor ceil round is_finite reciprocal"
    binary = "atan2 nextafter eq ne lt le gt ge"

    def f(m, x, y):
        halves = m.round(8 * x) / 2
        return [
            *[getattr(m, name)(x) for name in [*unary.split(), "bessel_i0e", "bessel_i1e"]],
            *[getattr(m, name)(x, y) for name in binary.split()],
            m.acosh(2 + x),
            *[m.round(halves, method) for method in m.RoundingMethod],
        ]

    compare(f, np.tanh(floats(20)), floats(20))


@pytest.mark.parametrize("dtype", [np.int8, np.uint32])
def test_bits(dtype):
    def f(m, x, y):
        shifts = m.shift_left, m.shift_right_logical, m.shift_right_arithmetic
        reductions = m.reduce_and, m.reduce_or, m.reduce_xor, m.reduce_sum, m.reduce_prod, m.reduce_min
        return [
            *[shift(x, y) for shift in shifts],
            *[reduce(x, (0,)) for reduce in reductions],
            *[reduce(x > 3, (1,)) for reduce in reductions[:3]],
            *[reduce(x[:0], (0,)) for reduce in reductions],
            *[count(x) for count in (m.population_count, m.bitwise_not)],
        ]

    compare(f, ints(-300, 300, 7, 5, dtype=dtype), ints(-1, 34, 7, 5, dtype=dtype))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_reduce_precision_has_the_same_bits(dtype):
    x = RNG.integers(0, 256, 8000, np.uint8).view(dtype)
    x = np.concatenate([x, np.array([0, -0.0, np.inf, -np.inf, 1.5, 2.5, 65504], dtype)])
    for widths in [(8, 7), (4, 3), (2, 0), (1, 1)]:
        expected = np.asarray(jax.lax.reduce_precision(x, *widths))
        np.testing.assert_array_equal(np.asarray(lax.reduce_precision(x, *widths)), expected)
    compare(lambda m, x: m.reduce_precision(x, 5, 3), floats(9), gradient=True)


def test_special_functions():
    a, x = np.abs(floats(6)) + 1.5, np.abs(floats(6)) + 0.1

    def f(m, a, x):
        names = "igamma", "igammac", "igamma_grad_a", "zeta"
        return [*[getattr(m, name)(a, x) for name in names], m.polygamma(2.0, a), m.betainc(a, x, 1 / a)]

    assert_same(f(lax, a, x), on_jax(lambda *args: f(jax.lax, *args), a, x))


def test_shapes_and_transforms():
    def f(m, x):
        return [
            *(m.collapse(x, 1), m.collapse(x, 0, -1), m.expand_dims(x, (0, -1)), m.squeeze(x[:1], (0,))),
            *(m.split(x, (1, 0, 3), 2), m.stack([x, x], 1), m.unstack(x, 1), m.tile(x, (1, 2, 1))),
            *(m.broadcast_to_rank(x, 5), m.broadcast_like(x[0], x), m.batch_matmul(x, x.mT)),
            *(m.argmax(x, 1, np.int8), m.argmin(x, 0, np.uint32), m.reduce_max(x, (2, 0))),
            *(m.fft(x, "rfft", (3, 4)), m.fft(x + 1j, "irfft", (7,)), m.fft(x + 1j, m.FftType.IFFT, (4,))),
            *(m.approx_max_k(x, 2)[0], m.approx_min_k(x, 2, 1)[0], m.optimization_barrier({"x": x + 1j})),
            m.index_take(x, (np.array([5, -1]), np.array([0, 1])), (0, 2)),
        ]

    compare(f, floats(2, 3, 4))


WINDOWS = {  # the operand, the indices, the dimension numbers, and a window
    "elements": ((5, 4), (2, 3, 2), ((), (0, 1), (1, 0)), (1, 1)),
    "one window": ((6, 5), (2,), ((0, 1), (), (0, 1)), (2, 3)),
    "interleaved axes": ((6, 5, 4), (2, 3, 1), ((0, 2), (1,), (2,)), (3, 1, 2)),
    "batched": ((3, 6, 2), (4, 2, 3, 1), ((1,), (), (1,), (0, 2), (2, 1)), (1, 2, 1)),
    "no coordinates": ((4, 3), (2, 0), ((1, 2), (), ()), (2, 3)),
}


@pytest.mark.parametrize("case", WINDOWS)
def test_gather_and_scatter(case):
    shape, index_shape, numbers, window = WINDOWS[case]
    x, index = floats(*shape), ints(-1, 6, *index_shape)

    def read(m, x, index, mode="clip", **options):
        return m.gather(x, index, m.GatherDimensionNumbers(*numbers), window, mode=mode, **options)

    def write(m, name, x, index, updates, mode=None):
        return getattr(m, name)(x, index, updates, m.ScatterDimensionNumbers(*numbers), mode=mode)

    def smooth(m, x, index, updates):
        names = "scatter_add", "scatter_sub", "scatter_max", "scatter_min"
        modes = None, "clip", None, None  # JAX's derivative of a clipped extreme is infinite
        written = sum(write(m, name, x, index, updates, mode) for name, mode in zip(names, modes))
        return read(m, written, index) + read(m, x, index, "fill", fill_value=2.0)

    def others(m, x, index, updates):
        options = {"dimension_numbers": m.ScatterDimensionNumbers(*numbers), "update_shape": updates.shape}
        return [
            *(read(m, x, index, None), read(m, x, index, "drop"), read(m, x > 0, index, "fill")),
            *(write(m, "scatter", x, index, 0 * updates), write(m, "scatter_mul", x, index, updates)),
            m.scatter_apply(x, index, lambda v: 2 * v + 1, **options),
        ]

    updates = floats(*read(lax, x, index).shape)
    if case in ("interleaved axes", "batched"):
        compare(smooth, x, index, updates, gradient=True)
    compare(others, x, index, updates)


def test_reduce():
    def first_greatest(a, b):
        keep = a[0] >= b[0]
        return keep * a[0] + ~keep * b[0], keep * a[1] + ~keep * b[1]

    def f(m, x):
        places = m.broadcasted_iota(np.int32, x.shape, 1)
        return [
            m.reduce((x, places), (np.float32(-100), np.int32(0)), first_greatest, (1,)),
            m.reduce(x, np.float32(0), lambda a, b: a + b, (0, 1)),
            m.reduce(x[:, :0], np.float32(1), lambda a, b: a * b, (1,)),
            m.reduce(x, np.float32(0.5), m.max, (0,)),
        ]

    compare(f, floats(3, 75))


RAGGED = {  # both operands, the group sizes, and the dimension numbers
    "rows": ((11, 3), (4, 3, 2), [3, 0, 6, 1], ((((1,), (1,)), ((), ())), (0,), (0,))),
    "batch of rows": ((2, 3, 7), (2, 3, 4, 2), [[1, 6], [4, 2]], ((((1,), (1,)), ((0,), (3,))), (2,), (0,))),
    "contraction": ((3, 9), (9, 2), [2, 0, 5], ((((1,), (0,)), ((), ())), (1,), ())),
    "batch of contractions": (
        (2, 3, 5),
        (2, 5, 4),
        [[1, 4], [3, 1]],
        ((((2,), (1,)), ((0,), (0,))), (2,), ()),
    ),
    "batch": ((4, 3, 2), (4, 2, 5), [1, 3], ((((2,), (1,)), ((0,), (0,))), (0,), ())),
}


@pytest.mark.parametrize("case", RAGGED)
def test_ragged_dot(case):
    left, right, sizes, numbers = RAGGED[case]
    args = floats(*left), floats(*right), np.array(sizes, np.int32)
    ours, theirs = (
        lambda *args, m=m: m.ragged_dot_general(*args, m.RaggedDotDimensionNumbers(*numbers))
        for m in (lax, jax.lax)
    )
    expected = on_jax(theirs, *args)
    assert_same(ours(*args), expected)
    assert_same(tracejit.jit(ours)(*args), expected)


@pytest.mark.parametrize(
    ("layouts", "padding", "dilations"),
    [(None, "SAME", (None, (2, 1))), (("NHWC", "WHIO", "CNHW"), [(1, 2), (-1, 0)], ((2, 1), None))],
)
def test_patches_and_local_convolutions(layouts, padding, dilations):
    x, sizes, strides = floats(2, 5, 6, 4), (2, 3), (2, 1)
    patches = lambda m, x: m.conv_general_dilated_patches(x, sizes, strides, padding, *dilations, layouts)
    compare(patches, x, gradient=True)
    shape = patches(lax, x).shape
    w = floats(3, *shape[1:]) if layouts is None else floats(shape[3], shape[2], shape[0], 3)
    compare(
        lambda m, x, w: m.conv_general_dilated_local(x, w, strides, padding, sizes, *dilations, layouts), x, w
    )


@pytest.mark.parametrize("name", ["add", "subtract", "bitwise_and"])
def test_ufunc_methods(name):
    def f(m, x):
        u, index = getattr(m, name), np.array([0, 5, 2, 2, 3])
        return [
            *(
                u.reduce(x),
                u.reduce(x, 1, keepdims=True, initial=x.dtype.type(1), where=x > 0),
                u.accumulate(x, 1),
            ),
            *(u.reduceat(x, index, 1), u.outer(x[0], x[:2]), u.at(x[0], index, x[1, :5], inplace=False)),
        ]

    x = floats(3, 7) if "_" not in name else ints(0, 16, 3, 7)
    compare(f, x, modules=(tnp, jnp), exact_dtype=False)


def test_frompyfunc():
    def f(m, x):
        u = m.frompyfunc(lambda a, b: 0.5 * a - b, 2, 1, identity=1.0)
        parts = (
            u(x, x[0]),
            u.reduce(x, None),
            u.accumulate(x),
            u.at(x, (0, np.array([1, 1])), 2.0, inplace=False),
        )
        return sum(parts)

    compare(f, floats(3, 4), modules=(tnp, jnp), gradient=True)
