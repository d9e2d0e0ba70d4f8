"""What an Array does by itself: conversions, text, copies and immutability."""

import copy
import ctypes
import operator
import pickle

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, kind_of, raises
from tracejit import debug, device_get, device_put, grad, jit, lax


def test_text():
    assert repr(tnp.asarray([1.0, 2.0])) == "Array([1., 2.], dtype=float32)"
    assert repr(tnp.sin(0.0)) == "Array(0., dtype=float64, weak_type=True)"
    assert repr(tnp.zeros((2, 0))) == "Array([], shape=(2, 0), dtype=float32)"
    assert f"{tnp.asarray(0.5):.2f} {tnp.arange(2)}" == "0.50 [0 1]"


def test_conversions_to_python():
    x = jit(lambda x: x + 1)(np.array([[1, 2]]))
    assert (x.tolist(), x.item(1), len(x), [int(v) for v in x[0]]) == ([[2, 3]], 3, 1, [2, 3])
    assert operator.index(x[0, 0]) == 2
    with raises(ValueError, "bool()", "int64[1,2]", ".any()"):
        bool(x)
    with raises(TypeError, "float()", "one element"):
        float(x)
    with raises(TypeError, "integer scalar"):
        range(tnp.asarray(2.0))
    for use in (len, iter):
        with raises(TypeError, "scalar"):
            use(x[0, 0])


@pytest.mark.parametrize("size", [3, 100_000])
def test_arrays_are_immutable(size):
    source = np.ones(size)
    copied = tnp.asarray(source)
    source[0] = 5
    for x in (copied, jit(tnp.abs)(copied)):
        with raises(TypeError, "immutable", ".at[i].set"):
            x[0] = 2
        with raises(ValueError, "read-only"):
            np.asarray(x)[0] = 2
        np.array(x)[0] = 2
        alias = x
        alias += 1
        assert x[0] == 1


def test_a_buffer_with_a_live_view_is_never_reused():
    function = jit(lambda x: x + tnp.zeros(100_000))
    view = np.asarray(function(1.0))[5:]
    for value in (2.0, 3.0, 4.0):
        function(value)
    assert (view == 1).all()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_the_value_and_the_weakness(duplicate):
    for x in (jit(tnp.sin)(1.0), tnp.arange(6).reshape(2, 3).T, tnp.ones(2, tnp.bfloat16)):
        twin = duplicate(x)
        assert kind_of(twin) == kind_of(x)
        assert_close(jit(lambda x: x.astype(np.float64))(twin), np.asarray(x, np.float64))


BLOCK = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
VIEWS = [
    lambda xp, x: xp.ones(64, "float32"),
    lambda xp, x: xp.broadcast_to(x[0, :, :1], (2, 3, 4)),
    lambda xp, x: x.T,
    lambda xp, x: x.astype(tnp.bfloat16).swapaxes(0, 1),
    lambda xp, x: x[::-1, :, ::2],
    lambda xp, x: x[:1, :1, :1][::-1, ::-1],
    lambda xp, x: x.T + 1,
    lambda xp, x: x[1, 2, 3],
    lambda xp, x: x[:0].T,
]


def assert_whole(got, expected):
    """As a library sees it that takes the address and the size."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.flags.c_contiguous and (not got.size or min(got.strides, default=1) > 0)
    assert ctypes.string_at(got.ctypes.data, got.nbytes) == expected.tobytes()


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("device", [None, "cpu", "gpu-sim"])
def test_data_that_leaves_is_contiguous(view, device):
    expected, seen = np.asarray(view(np, BLOCK)), []
    fresh = lambda: device_put(view(tnp, tnp.asarray(BLOCK)), device)
    for leave in (np.asarray, np.array, np.copy, device_get, lambda x: pickle.loads(pickle.dumps(x)).host):
        assert_whole(leave(fresh()), expected)
    assert_whole(np.asarray(fresh(), np.float64), expected.astype(np.float64))
    debug.callback(seen.append, fresh())
    assert seen[0].flags.c_contiguous and seen[0].tobytes() == expected.tobytes()
    if expected.dtype != tnp.bfloat16:
        assert_whole(np.from_dlpack(fresh()), expected)
        assert fresh().__buffer__(0).c_contiguous and bytes(fresh().__buffer__(0)) == expected.tobytes()


def test_data_that_leaves_a_transform_is_contiguous():
    x, seen = tnp.asarray(BLOCK), []
    assert_whole(device_get(jit(lambda x: x.T)(x)), BLOCK.T)
    grad(lambda x: seen.append(np.asarray(lax.stop_gradient(x).T)) or x.sum())(x)
    jit(lambda: seen.append(np.asarray(tnp.ones(64))))()
    assert_whole(seen[0], BLOCK.T)
    assert_whole(seen[1], np.ones(64, np.float32))


def test_device_get_makes_numpy_leaves_contiguous_too():
    got = device_get({"whole": BLOCK, "view": BLOCK.T})
    assert got["whole"] is BLOCK and got["view"].flags.c_contiguous
    assert got["view"].tobytes() == BLOCK.T.tobytes()


def test_a_view_is_copied_once_however_often_it_leaves():
    x = tnp.asarray(BLOCK).T
    first = np.asarray(x)
    jit(tnp.sum)(x)
    assert np.shares_memory(first, device_get(x)) and x.address == first.ctypes.data
