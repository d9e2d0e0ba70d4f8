"""Sorts give NumPy's stable order, bit for bit, by every algorithm and on both targets."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import DTYPES, FLOATS, agree, every_way, normal, refuses
from tracejit import check_grads, grad, jit, lax, random, vmap

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40]


def awkward(shape, dtype):
    """Values from all of a dtype's range, with its extremes and many ties."""
    generator, dtype = np.random.default_rng(shape), np.dtype(dtype)
    if dtype in FLOATS:
        pool = np.array([*SPECIAL, *generator.standard_normal(shape[-1] // 3) * 100]).astype(dtype)
    elif dtype == np.bool_:
        pool = np.array([False, True])
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = np.append(
            np.array([least, most], dtype), generator.integers(least, most, shape[-1] // 3, dtype)
        )
    return generator.choice(pool, shape)


def stable_order(x):
    return np.argsort(x.astype(float) if x.dtype in FLOATS else x, kind="stable")


def check_sorts(arrays, transform):
    results = transform(lambda arrays: [lax.sort((x, tnp.indices(x.shape)[-1])) for x in arrays])(arrays)
    for x, (values, order) in zip(arrays, results):
        np.testing.assert_array_equal(order, stable_order(x), f"{x.dtype} {x.shape}")
        assert np.asarray(values).tobytes() == np.take_along_axis(x, stable_order(x), -1).tobytes()


@every_way
@pytest.mark.parametrize("shape", [(19, 3), (3, 21), (700,)], ids=["network", "ranks", "radix"])
def test_every_dtype(shape, compiled):
    check_sorts([awkward(shape, dtype) for dtype in DTYPES], jit if compiled else lambda f: f)


def test_lengths_around_each_change_of_algorithm():
    shapes = [(0,), (0, 300), (2, 0), (1,), (2,), (17, 12), (13,), (2, 256), (2, 3, 257), (70001,)]
    check_sorts([awkward(shape, np.float32) for shape in shapes], jit)


def test_a_radix_sort_of_a_narrow_range():
    check_sorts([np.arange(900)[::-1] % span - 7 for span in (1, 256, 257)], jit)


def test_on_the_gpu():
    cases = [
        ((5, 4), "float16"),
        ((3, 40), "uint64"),
        ((2, 257), "float32"),
        ((512,), "int8"),
        ((700,), "float64"),
    ]
    keys, x = awkward((2, 300), np.int8) // 64, awkward((2, 300), np.float32)
    with tracejit.default_device("gpu-sim"):
        check_sorts([awkward(*case) for case in cases], jit)
        order, (_, few), (_, many) = jit(lambda k, x: (tnp.lexsort(k), lax.top_k(x, 3), lax.top_k(x, 99)))(
            keys, x
        )
        np.testing.assert_array_equal(tnp.sort(tnp.asarray(x[0, :20])), np.sort(x[0, :20]))
    np.testing.assert_array_equal(order, np.lexsort(keys))
    np.testing.assert_array_equal(many, descending_order(x)[:, :99])
    np.testing.assert_array_equal(few, descending_order(x)[:, :3])


def descending_order(x):
    return np.lexsort([-x.astype(float), x == x])


@every_way
def test_functions(compiled):
    z = np.array([1 + 2j, complex(np.nan, 1), 1 - 1j, complex(0, np.nan), -3 + 0j, 5j], np.complex64)
    table = """
        np.sort(m); np.sort(m, 0); np.sort(m, None); np.sort(z); np.argsort(z); np.sort_complex(m)
        np.argsort(k, 0, kind="stable"); np.argsort(k, None, stable=True); m.argsort(0)
        m.sort(1) => np.sort(m, 1)
        np.sort(m, 1, descending=True) => np.sort(m, 1)[:, ::-1]; np.lexsort(k); np.lexsort((m, m > 0), 0)
        np.argsort(k, descending=True) => np.argsort(-k, stable=True); np.lexsort(k[:, :4])
        np.lexsort(k[:, :30])
        np.argsort(m, dtype=np.int8) => np.argsort(m).astype(np.int8); np.lexsort(k[0])
        np.partition(m, 2, 1)[:, 2]; np.argpartition(m, -2)[..., -2]; m.argpartition(1, 0)[1]
        lax.sort((k[0], k[1], k[2]), num_keys=2)[2] => k[2][np.lexsort(k[1::-1])]
        lax.sort_key_val(m[0, :, 0], z[2:], 0)[1] => z[2:][np.argsort(m[0, :, 0])]
        lax.top_k(m, 2, axis=1)[0] => np.sort(m, 1)[:, :1:-1]; lax.top_k(m, 0)[0] => m[..., :0]
    """
    agree(table, {"m": normal(3, 4, 5), "k": awkward((3, 300), np.int8) // 64, "z": z}, compiled)


@every_way
def test_top_k_takes_the_first_of_equals(compiled):
    cases = [(awkward((3, 90), dtype), k) for dtype in ("float32", "int32", "bool") for k in (1, 20, 90)]
    cases += [
        (awkward((2, 2999), "int16"), 40),
        (awkward((2, 1000), "float64"), 7),
        (np.arange(333)[None], 5),
    ]
    cases += [(np.full((3, 333), extreme, np.int32), 5) for extreme in (-(2**31), 2**31 - 1)]

    def tops(arrays):
        return [lax.top_k(x, k) for x, (_, k) in zip(arrays, cases)]

    for (x, k), (values, found) in zip(cases, (jit(tops) if compiled else tops)([x for x, _ in cases])):
        np.testing.assert_array_equal(found, descending_order(x)[:, :k], strict=True)
        np.testing.assert_array_equal(values, np.take_along_axis(x, np.asarray(found), -1), strict=True)


def test_random_keys_can_be_carried():
    keys = random.split(random.key(0), 300)
    for size in (3, 30, 300):
        got = jit(lax.sort_key_val)(-np.arange(size), keys[:size])[1]
        np.testing.assert_array_equal(random.key_data(got), random.key_data(keys[:size])[::-1])


@every_way
def test_batching(compiled):
    x, y = normal(6, 300), normal(300)

    def batched(x):
        return vmap(lambda x: (lax.sort_key_val(x, y)[1], lax.top_k(x, 2)[1]))(x), vmap(tnp.sort, 1, 1)(x)

    (carried, top), columns = (jit(batched) if compiled else batched)(x)
    np.testing.assert_array_equal(carried, y[np.argsort(x)])
    np.testing.assert_array_equal(top, np.argsort(-x)[:, :2])
    np.testing.assert_array_equal(columns, np.sort(x, 0))


def test_sorts_inside_loops():
    for x in (normal(9, 4), normal(9, 20), normal(9, 300)):
        np.testing.assert_array_equal(lax.map(tnp.sort, x), np.sort(x))


def test_derivatives():
    x, weights = normal(2, 300), normal(300)
    expected = weights[np.argsort(np.argsort(x))]
    np.testing.assert_array_equal(jit(grad(lambda x: (tnp.sort(x) * weights).sum()))(x), expected)
    check_grads(
        lambda x, y: (lax.sort_key_val(x**3, x * y, 0), lax.top_k(y**2, 2)[0]), (x[:, :3], x[:, 3:6]), 2
    )
    check_grads(lambda x: tnp.sort(x[0] + 1j * x[1]).imag, (x[:, :3],), 1)


def test_errors():
    table = """
        np.sort(x, 1) => AxisError sort; np.sort(x[0]) => AxisError scalar
        np.sort(x, kind="fast") => ValueError kind
        np.argsort(x, order="a") => TypeError fields; np.argsort(x, dtype=np.int8) => ValueError holds 299
        np.lexsort((x, x[1:])) => ValueError one shape; np.lexsort(()) => ValueError one or more
        np.partition(x, 300) => ValueError kth; lax.sort((x, x[1:])) => TypeError one shape
        lax.sort(x, num_keys=2) => ValueError num_keys; lax.top_k(x, 301) => ValueError top_k
        lax.top_k(x, -1) => ValueError top_k; lax.top_k(x * 1j, 1) => TypeError top_k
    """
    refuses(table, {"x": normal(300)})
