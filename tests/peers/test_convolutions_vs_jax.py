"""lax's convolutions, reduce_window and scipy.signal beside JAX's: signatures, values and gradients."""

import inspect

import jax
import jax.scipy.signal
import numpy as np
import pytest

import tracejit
from tests.numpy.tables import assert_same, lines, normal

SHAPES = {
    "x": (4, 4, 7, 6),
    "w": (6, 4, 3, 2),
    "g": (6, 2, 2, 3),
    "s": (2, 5, 3),
    "k": (4, 3, 2),
    "m": (6, 7),
    "f": (3, 2),
}
ARRAYS = {name: normal(*shape, dtype=np.float32) for name, shape in SHAPES.items()}
ARRAYS["ties"] = ARRAYS["m"].round()

TABLE = """
lax.conv(x, w, (1, 1), 'VALID'); lax.conv(x, w, (2, 3), 'SAME'); lax.conv(x, w, (1, 2), 'SAME_LOWER')
lax.conv_with_general_padding(x, w, (2, 1), [(-1, 2), (3, -2)], (2, 3), (2, 1))
lax.conv_general_dilated(x, g, (1, 1), 'same', None, (2, 2), feature_group_count=2)
lax.conv_general_dilated(x, w[:4, :1], (2, 2), 'SAME', feature_group_count=4, precision='highest')
lax.conv_general_dilated(x, w, (1, 2), [(0, 1), (1, 0)], (2, 1), batch_group_count=2)
lax.conv_general_dilated(s, k, (2,), 'SAME', dimension_numbers=('NWC', 'WIO', 'CWN'))
lax.conv_general_dilated(x, w, (1, 2), 'SAME', dimension_numbers=('CNHW', 'WIHO', 'HNWC'))
lax.conv_general_dilated(m, m[:2], (), 'VALID'); lax.conv(x[None], w[None, :4], (1, 2, 1), 'SAME')
lax.conv_transpose(s, k, (2,), 'SAME'); lax.conv_transpose(s, k, (3,), 'SAME')
lax.conv_transpose(s, k, (5,), 'VALID'); lax.conv_transpose(s, k[:3], (2,), 'SAME', (2,))
lax.conv_transpose(s, k, (2,), [(1, 2)])
lax.conv_transpose(s, k, (2,), [(1, 2)], use_consistent_padding=True)
lax.conv_transpose(x, w[:4], (2, 1), 'VALID', (1, 2), ('NCHW', 'OIHW', 'NHWC'), True)
lax.conv_transpose(x, w.transpose(1, 2, 0, 3), (2, 3), 'SAME')
lax.reduce_window(ties, -np.inf, lax.max, (3, 2), (2, 1), 'SAME')
lax.reduce_window(ties, np.inf, lax.min, (2, 3), (1, 2), [(1, 0), (2, 1)])
lax.reduce_window(ties, -np.inf, lax.max, (6, 6), (1, 1), 'SAME')
lax.reduce_window(x, 0.0, lax.add, (1, 1, 3, 2), (1, 2, 2, 1), 'SAME_LOWER', (1, 1, 2, 1), (1, 1, 1, 3))
lax.reduce_window(m, 0.0, lax.add, (6, 7), (1, 2), 'SAME')
signal.convolve(m, f); signal.convolve(f, m, 'valid'); signal.correlate(m, f, 'same')
signal.convolve2d(m, f, 'same'); signal.correlate2d(m, f); signal.fftconvolve(m, f, 'same')
"""

# JAX has no reverse derivatives of these.
VALUES = """
lax.reduce_window(m, -np.inf, lax.max, (2, 2), (1, 2), [(-1, 1), (2, -1)], (2, 1), (1, 3))
lax.reduce_window(m, 1.0, lax.mul, (2, 3), (2, 1), 'SAME')
lax.reduce_window(m, 0.0, lax.max, (2, 2), (1, 1), 'SAME')
lax.reduce_window(m, -np.inf, library.numpy.logaddexp, (6, 6), (2, 1), 'SAME')
lax.reduce_window(m > 1, False, library.numpy.logical_or, (2, 2))
lax.reduce_window((m * 9).astype('int32'), np.int32(0), library.numpy.bitwise_xor, (2, 2))
lax.reduce_window((m, ties), (0.0, 1.0), lambda a, b: (a[0] + b[0], a[1] * b[1]), (2, 3))[1]
lax.conv((x * 30).astype('int8'), (w * 30).astype('int8'), (1, 1), 'SAME', None, 'int32')
lax.conv(x + 1j * x[::-1], w * 1j, (2, 2), 'VALID'); lax.conv(x[:, :, :2], w, (1, 1), 'VALID')
"""


def function_of(library, row):
    names = {"np": np, "library": library, "lax": library.lax, "signal": library.scipy.signal}
    return lambda arrays: eval(row, {**names, **arrays})


def used_by(row):
    return {name: ARRAYS[name] for name in sorted(compile(row, "row", "eval").co_names) if name in ARRAYS}


@pytest.mark.parametrize("row", lines(TABLE))
def test_values_and_gradients(row):
    def run(library):
        def both(arrays):
            result, pullback = library.vjp(function_of(library, row), arrays)
            return [result, *pullback(normal(*result.shape, dtype=np.float32))[0].values()]

        return library.jit(both)(used_by(row))

    assert_same(run(tracejit), run(jax), roundings=128)


@pytest.mark.parametrize("row", lines(VALUES))
def test_values(row):
    found, expected = (library.jit(function_of(library, row))(used_by(row)) for library in (tracejit, jax))
    assert_same(found, expected, roundings=128)


def test_dimension_numbers():
    for given in (None, ("NHWC", "HWIO", "NHWC"), ("CWHN", "OHIW", "HCNW")):
        found, expected = (x.lax.conv_dimension_numbers((1,) * 4, (1,) * 4, given) for x in (tracejit, jax))
        assert found._asdict() == expected._asdict()


def test_signatures():
    names = [f"lax.{name}" for name in tracejit.lax.__all__ if name.startswith("conv_")]
    names += ["lax.conv", "lax.reduce_window", *(f"signal.{name}" for name in tracejit.scipy.signal.__all__)]
    for name in names:
        found, expected = (inspect.signature(function_of(x, name)({})).parameters for x in (tracejit, jax))
        assert [(p.name, p.default) for p in found.values()] == [
            (p.name, p.default) for p in expected.values() if p.name != "out_sharding"
        ], name
