"""Convolutions and reduce_window on each device, against sums written out in NumPy."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import agree, assert_same, every_way, normal, primitives, refuses
from tracejit import lax

ARRAYS = {"x": normal(2, 4, 7), "w": normal(2, 4, 3), "m": normal(6, 7), "i": np.int8([[[100, -90, 80]]])}
windows = np.lib.stride_tricks.sliding_window_view


def correlated(x, w, low=0, high=0, gap=1):
    spread = np.zeros((*x.shape[:2], (x.shape[2] - 1) * gap + 1))
    spread[..., ::gap] = x
    padded = np.pad(spread, [(0, 0), (0, 0), (low, high)])
    return np.einsum("nclk,ock->nol", windows(padded, w.shape[2], 2), w)


@every_way
def test_convolutions(compiled):
    table = """
    lax.conv(x, w, (2,), 'SAME') => ref(x, w, 1, 1)[..., ::2]
    lax.conv_with_general_padding(x, w, (1,), [(-2, 1)], (2,), (1,)) => ref(x, w, 0, 1, 2)[..., 2:]
    lax.conv_general_dilated(x, w[:, :2], (1,), 'VALID', feature_group_count=2)[:, 1:] \
        => ref(x[:, 2:], w[1:, :2])
    lax.conv_general_dilated(x, w, (1,), 'VALID', batch_group_count=2)[:, 1:] => ref(x[1:], w[1:])
    lax.conv_general_dilated(x.T, w.T, (1,), 'VALID', dimension_numbers=('WCN', 'WIO', 'NCW')) => ref(x, w)
    lax.conv_transpose(x.mT, w.T, (2,), 'VALID').mT => ref(x, w, 2, 2, 2)
    lax.conv(i, i, (1,), 'VALID', preferred_element_type='int32') => np.int32([[[24500]]])
    """
    agree(table, ARRAYS, compiled, ref=correlated, roundings=64)


@every_way
def test_any_reduction_of_windows(compiled):
    table = """
    lax.reduce_window(m, -inf, np.logaddexp, (6, 6)) => np.log(np.exp(windows(m, (6, 6))).sum((2, 3)))
    lax.reduce_window(m, 0.0, lambda a, b: lax.cond(a < b, lambda: b, lambda: a), (2, 2), (2, 1)) \
        => windows(m, (2, 2)).max((2, 3), initial=0)[::2]
    lax.reduce_window(m, m[0, 0], lax.min, (1, 3)) => windows(m, 3, 1).min(2, initial=m[0, 0])
    lax.reduce_window(m > -1, True, np.logical_and, (2, 2)) => windows(m > -1, (2, 2)).all((2, 3))
    lax.reduce_window(i, -128, lax.max, (1, 1, 2), None, 'SAME') => np.int8([[[100, 80, 80]]])
    lax.reduce_window((m, m), (0, 1), lambda a, b: (a[0] + b[0], a[1] * b[1]), (2, 1)) \
        => [m[1:] + m[:-1], m[1:] * m[:-1]]
    lax.reduce_window(m, 0, lax.add, (1, 1)) => m; lax.reduce_window(m, -inf, lax.max, (1, 1)) => m
    """
    agree(table, ARRAYS, compiled, windows=windows, roundings=64)


@pytest.mark.parametrize("device", ["cpu", "gpu-sim"])
def test_batched_derivatives_of_windows(device):
    def slopes(x):
        total = lambda x, *how: lax.reduce_window(x, *how, (34,)).sum()
        return [tracejit.grad(total)(x, *how) for how in ((-np.inf, tnp.logaddexp), (np.inf, lax.min))]

    x = normal(2, 34).round()
    with tracejit.default_device(device):
        found = tracejit.jit(tracejit.vmap(slopes))(x)
    assert_same(found, [np.exp(x) / np.exp(x).sum(1, keepdims=True), np.eye(34)[x.argmin(1)]])


@pytest.mark.parametrize(("initial", "computation"), [(0, lax.add), (1, lax.mul)])
def test_a_known_computation_is_one_reduction(initial, computation):
    found = primitives(lambda m: lax.reduce_window(m, initial, computation, (3, 3)), ARRAYS["m"])
    assert found[:2] == ["windows", "windows"] and len(found) == 3


def test_errors():
    table = """
    lax.conv(x, w[:, :3], (1,), 'SAME') => ValueError 4 features but the kernel expects 3
    lax.conv(x, m, (1,), 'SAME') => TypeError number of axes
    lax.conv(x, w, (1, 1), 'SAME') => ValueError strides
    lax.conv(x, w, (1,), 'FULL') => ValueError padding; lax.conv(x, w, (1,), (1, 1)) => ValueError pairs
    lax.conv(x, w, (1,), [(-4, -4)]) => ValueError removes
    lax.conv(x, w[..., :0], (1,), 'SAME') => ValueError empty
    lax.conv_general_dilated(x, w, (1,), 'SAME', (2,)) => ValueError conv_transpose
    lax.conv_general_dilated(x, w, (1,), 'SAME', dimension_numbers=('NCH', 'OIW', 'NCW')) => TypeError letters
    lax.conv_general_dilated(x, w[:, :1], (1,), 'SAME', feature_group_count=4) => ValueError output features
    lax.conv_general_dilated(x[:1], w, (1,), 'SAME', batch_group_count=2) => ValueError batch of 1
    lax.conv_general_dilated(x, w, (1,), 'SAME', feature_group_count=0) => ValueError group counts
    lax.reduce_window(m, m, lax.add, (1, 1)) => ValueError scalar
    lax.reduce_window(m, 0, lambda a, b: (a, b), (1, 1)) => TypeError computation
    """
    refuses(table, ARRAYS)
