"""Arguments as they really come."""

import array

import numpy as np
import pandas as pd
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import raises
from tracejit import grad, jit, lax, vmap

VALUES = np.arange(12.0).reshape(3, 4)


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), 1)
    moved[...] = x
    return moved


def mapped(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


LAYOUTS = {
    "fortran": lambda x, folder: np.array(x, order="F"),
    "reversed": lambda x, folder: np.flip(np.flip(x).copy()),
    "strided": lambda x, folder: np.stack([x, -x], -1)[..., 0],
    "read-only": lambda x, folder: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": lambda x, folder: unaligned(x),
    "swapped": lambda x, folder: x.astype(x.dtype.newbyteorder()),
    "mapped": mapped,
}
double = jit(lambda data: data * 2)
DOUBLES = {
    "first call": lambda x: jit(double.__wrapped__)(x),
    "fast path": lambda x: [double(y) for y in (VALUES, VALUES, VALUES, x)][-1],
    "captured": lambda x: jit(lambda: tnp.add(x, x))(),
    "grad": grad(lambda data: (data * data).sum()),
    "vmap": vmap(lambda data: data * 2),
    "scan": lambda x: lax.scan(lambda carry, row: (carry, row * 2), 0, x)[1],
    "loop": lambda x: lax.fori_loop(0, 1, lambda i, carry: carry * 2, x),
    "cond": lambda x: lax.cond(True, lambda x: x * 2, lambda x: x, x),
    "eager": lambda x: tnp.multiply(2, x),
    "asarray": lambda x: tnp.asarray([x, x]).sum(0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_values(layout, tmp_path):
    x = LAYOUTS[layout](VALUES, tmp_path)
    for name, function in DOUBLES.items():
        np.testing.assert_array_equal(function(x), 2 * VALUES, name, strict=True)
    np.testing.assert_array_equal(x, VALUES)
    assert not np.shares_memory(np.asarray(jit(lambda x: x)(x)), x)


def test_scalars_of_every_form():
    half = np.array(1.5, np.float32)
    for x in [half, half[()], half.astype(">f4"), unaligned(half), np.float16(1.5), np.float64(1.5)]:
        for function in [double, double, double, DOUBLES["grad"], DOUBLES["eager"]]:
            assert (function(x), function(x).dtype.name, function(x).shape) == (3, x.dtype.name, ())


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (VALUES.astype(object), "dtype object"),
        (VALUES.astype("U4"), "dtype <U4"),
        (VALUES.astype(int).astype("M8[D]"), "dtype datetime64[D]"),
        (np.ma.masked_less(VALUES, 3), ".filled("),
    ],
)
def test_an_unsupported_array_is_named(bad, problem):
    names = {"first call": "the argument data", "fast path": "the argument data", "scan": "xs"}
    names |= {"grad": "the argument data", "vmap": "the argument data", "loop": "the carry"}
    names |= {"cond": "the argument operands[0]", "eager": "the argument y", "asarray": "the argument a[0]"}
    for way, name in names.items():
        with raises(TypeError, problem, f"This is {name}."):
            DOUBLES[way](bad)
    with raises(TypeError, problem, "the argument data['b'][1]"):
        double({"a": VALUES, "b": [VALUES, bad]})
    with raises(TypeError, problem, "the argument arrays[1]"):
        tnp.concatenate([VALUES, bad])
    with raises(TypeError, problem):
        tracejit.shared([bad])


def test_asarray_reads_lists_buffers_and_pandas():
    table = pd.DataFrame({"a": [1, 2], "b": [0.5, 4.0]})
    for given, expected in [
        ([[1, 2.5], (np.float64(3), True)], [[1, 2.5], [3, 1]]),
        (array.array("i", [1, 2]), np.array([1, 2], np.int32)),
        (table["b"][::-1], [4, 0.5]),
        (table, [[1, 0.5], [2, 4]]),
        (table.convert_dtypes(), [[1, 0.5], [2, 4]]),
        (table.assign(a=[True, False]), [[1, 0.5], [0, 4]]),
        ([table["a"], table["b"]], [[1, 2], [0.5, 4]]),
    ]:
        np.testing.assert_array_equal(tnp.asarray(given), expected)
    with raises(TypeError, "dtype object", "the argument a"):
        tnp.asarray(table.assign(a=["x", "y"]))
    for function in (double, tnp.sum):
        with raises(TypeError, "DataFrame", "Wrap it in tracejit.numpy.asarray"):
            function(table)


def test_a_mask_behind_the_array_protocol_is_not_dropped():
    class Variable:
        def __array__(self, dtype=None, copy=None):
            return np.ma.masked_less(VALUES, 3)

    with raises(TypeError, "mask would be lost"):
        tnp.asarray(Variable())


def test_a_callable_object_whose_name_is_not_a_string():
    class Double:
        def __call__(self, x):
            return 2 * x

    double = Double()
    double.__name__ = double.__qualname__ = object()
    assert jit(vmap(double))(tnp.ones(1))[0] == grad(double)(1.0) == 2
